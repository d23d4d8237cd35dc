//! A ClusterTarget's `auth`: credentials that renew themselves.

use std::time::Duration;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::patterns::{DATA_KEY_PATTERN, DURATION_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, duration_or};

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.aws), has(self.gcp), has(self.azure)].filter(x, x).size() <= 1")
    .message("set at most one of aws, gcp and azure"))]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// Authenticates to an EKS cluster with tokens that the operator generates. Settings that are missing
    /// here are taken from the kubeconfig's `exec` section in the Secret.
    pub aws: Option<Aws>,
    /// Authenticates to a GKE cluster with tokens that the operator requests.
    pub gcp: Option<Gcp>,
    /// Authenticates to an AKS cluster with Entra tokens that the operator requests. Settings that are
    /// missing here are taken from the kubeconfig's `exec` section in the Secret.
    pub azure: Option<Azure>,
    /// Uses the credentials once to create a ServiceAccount on the cluster, and then uses that account's
    /// token, which is renewed automatically. The ServiceAccount is deleted when the ClusterTarget is
    /// deleted.
    pub service_account: Option<ServiceAccount>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Aws {
    /// The cluster's name in EKS.
    pub cluster_name: Option<String>,
    /// The cluster's AWS region. Default: the region in the API server's address, or else `us-east-1`.
    pub region: Option<String>,
    /// The ARN of an IAM role to assume before generating a token.
    #[serde(default, rename = "roleARN")]
    pub role_arn: Option<String>,
    /// The external ID that is required to assume the role.
    #[serde(default, rename = "externalID")]
    pub external_id: Option<String>,
    /// A Secret that contains `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or an AWS credentials file. If
    /// this is not set, the operator's own cloud identity is used, provided that its
    /// `--cloud-identity-namespaces` flag lists this namespace.
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gcp {
    /// A Secret that contains the JSON key of a Google service account. If this is not set, the operator's
    /// own cloud identity is used, provided that its `--cloud-identity-namespaces` flag lists this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The Entra tenant ID. Default: `AZURE_TENANT_ID` from the credentials' Secret, or from the operator's
    /// environment if its own identity is used.
    #[serde(default, rename = "tenantID", skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<String>,
    /// The client ID of the Entra application. Default: `AZURE_CLIENT_ID` from the credentials' Secret, or
    /// from the operator's environment if its own identity is used.
    #[serde(default, rename = "clientID", skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// A Secret that contains `AZURE_CLIENT_SECRET`. If this is not set, the operator's own cloud identity is
    /// used, provided that its `--cloud-identity-namespaces` flag lists this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudSecretRef {
    /// The Secret's name. This can be the same Secret that contains the cluster's address.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// The key that contains the credentials file, JSON key or client secret. Default: the key is detected
    /// automatically.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub key: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccount {
    /// The ClusterRole to bind the ServiceAccount to, such as `cluster-admin`.
    #[schemars(length(min = 1, max = 253))]
    pub cluster_role: String,
    /// The ServiceAccount's name. Default: a name derived from the ClusterTarget's name.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// The ServiceAccount's namespace, which is created if it does not exist. Default: `kube-system`.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// How long each token is valid, at least `10m`. A token is renewed after a third of this time. If it
    /// expires during an outage, you must put new credentials in the Secret. Default: `168h`.
    #[schemars(length(max = 32), pattern(DURATION_PATTERN))]
    pub token_lifetime: Option<String>,
}

impl Auth {
    /// The Secret that the cloud block names.
    pub fn cloud_secret(&self) -> Option<&CloudSecretRef> {
        let aws = self.aws.as_ref().map(|aws| &aws.secret_ref);
        aws.or(self.gcp.as_ref().map(|gcp| &gcp.secret_ref))
            .or(self.azure.as_ref().map(|azure| &azure.secret_ref))?
            .as_ref()
    }
}

impl ServiceAccount {
    /// Within what an API server accepts.
    pub fn token_lifetime(&self) -> Duration {
        let asked = duration_or(self.token_lifetime.as_deref(), DEFAULT_TOKEN_LIFETIME);
        asked.clamp(Duration::from_mins(10), Duration::from_secs(u32::MAX.into()))
    }
}
