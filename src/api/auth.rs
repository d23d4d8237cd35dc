//! A ClusterTarget's `auth`: credentials that renew themselves.

use std::time::Duration;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DATA_KEY_PATTERN, DURATION_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN, duration_or};

const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("[has(self.aws), has(self.gcp), has(self.azure)].filter(x, x).size() <= 1")
    .message("set at most one of aws, gcp and azure"))]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// Mint EKS tokens. An `exec` stanza in the Secret supplies what is missing here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws: Option<Aws>,
    /// Mint GKE tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gcp: Option<Gcp>,
    /// Mint AKS (Entra) tokens. An `exec` stanza in the Secret supplies what is missing here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub azure: Option<Azure>,
    /// Use the credential once, to create an account on the cluster whose token renews itself. The
    /// account is removed with the ClusterTarget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccount>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Aws {
    /// The cluster's name in EKS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// Default: the region in the server's address, or `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// A role to assume first.
    #[serde(default, rename = "roleARN", skip_serializing_if = "Option::is_none")]
    pub role_arn: Option<String>,
    /// The external ID that the role asks for.
    #[serde(default, rename = "externalID", skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// A Secret with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or a credentials file. Without it,
    /// the operator's own identity, if this namespace is granted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gcp {
    /// A Secret with a service account's JSON key. Without it, the operator's own identity, if this
    /// namespace is granted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Azure {
    /// The Entra tenant. Default: `AZURE_TENANT_ID` beside the credential.
    #[serde(default, rename = "tenantID", skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<String>,
    /// The application. Default: `AZURE_CLIENT_ID` beside the credential.
    #[serde(default, rename = "clientID", skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// A Secret with `AZURE_CLIENT_SECRET`. Without it, the operator's own identity, if this namespace
    /// is granted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<CloudSecretRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudSecretRef {
    /// The Secret's name. It may be the one that has the cluster's address.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// The key of the credentials file, JSON key or client secret. Default: it is recognised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceAccount {
    /// The ClusterRole to bind the account to, such as `cluster-admin`.
    #[schemars(length(min = 1, max = 253))]
    pub cluster_role: String,
    /// The account's name. Default: made from the ClusterTarget's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub name: Option<String>,
    /// The account's namespace, which is created if it is missing. Default: `kube-system`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// How long each token lasts. It is renewed after a third of that, and an outage that outlasts it
    /// needs a fresh credential in the Secret. Default: `168h`. At least `10m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
