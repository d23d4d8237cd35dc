//! ClusterTarget: a cluster, and the credentials for it.

use std::{collections::BTreeMap, fmt};

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    auth::Auth,
    condition::{Condition, HasConditions, READY},
    notify::{NotificationStatus, Receiver},
    patterns::{DATA_KEY_PATTERN, NAME_PATTERN, NAMESPACE_PATTERN},
    share::{Share, SharedFrom},
    window::Window,
};

const ONE_ORIGIN: &str = "set exactly one of secretRef and local";
const SHARED_ALONE: &str = "context, server, tlsServerName, auth and share cannot be used with sharedFrom";
const LOCAL_ALONE: &str = "context, server, tlsServerName and auth cannot be used with local";

/// The cluster's address and the credentials to authenticate with.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "whenready.dev",
    version = "v1alpha1",
    kind = "ClusterTarget",
    namespaced,
    category = "whenready",
    status = "ClusterTargetStatus",
    doc = "A cluster that ManagedManifests can be applied to. Neither the cluster nor its Secret has to exist yet. Deleting a ClusterTarget does not delete the objects that were applied to the cluster.",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.serverVersion"),
    printcolumn(name = "Server", type_ = "string", json_path = ".status.server", priority = "1")
)]
#[x_kube(validation = Rule::new("[has(self.secretRef), has(self.local), has(self.sharedFrom)].exists_one(x, x)").message(ONE_ORIGIN))]
#[x_kube(validation = Rule::new("!has(self.sharedFrom) || !(has(self.context) || has(self.server) || has(self.tlsServerName) || has(self.auth) || has(self.share))")
    .message(SHARED_ALONE))]
#[x_kube(validation = Rule::new("!has(self.local) || !(has(self.context) || has(self.server) || has(self.tlsServerName) || has(self.auth))")
    .message(LOCAL_ALONE))]
#[serde(rename_all = "camelCase")]
pub struct ClusterTargetSpec {
    /// The Secret that contains the cluster's credentials. It does not have to exist yet. Set either this or
    /// `local`.
    pub secret_ref: Option<CredentialsRef>,
    /// Targets the cluster that the operator itself runs in. The operator's `--local-target-namespaces` flag
    /// must list this namespace.
    pub local: Option<Local>,
    /// The operator sets this on the ClusterTargets that it keeps for `share`. It grants nothing unless the owner's
    /// `share` lists this namespace.
    pub shared_from: Option<SharedFrom>,
    /// Lets other namespaces use this cluster, each with only the permissions of a ServiceAccount on it. The operator's
    /// `--fleet-namespaces` flag must list this namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub share: Vec<Share>,
    /// The kubeconfig context to use. Default: the kubeconfig's current context, or its only context.
    pub context: Option<String>,
    /// The API server's address. It overrides the address in the Secret, if the Secret has one.
    #[schemars(length(max = 2048))]
    #[x_kube(validation = Rule::new("!self.startsWith('http://')").message("credentials are never sent over plain HTTP"))]
    pub server: Option<String>,
    /// The server name to verify in the API server's certificate, if it differs from the host in the address.
    pub tls_server_name: Option<String>,
    /// Authenticates with credentials that are renewed automatically. If this is not set, the token or client
    /// certificate in the Secret is used as it is.
    pub auth: Option<Auth>,
    /// The number of nodes that must be Ready before anything is first applied to the cluster. Default: 0.
    #[schemars(range(max = 100_000))]
    pub min_ready_nodes: Option<u32>,
    /// The expected UID of the cluster's `kube-system` namespace. If the cluster has a different UID, the
    /// target reports the reason `ClusterMismatch` and nothing is applied to it.
    #[serde(default, rename = "clusterID")]
    #[schemars(length(min = 1))]
    pub cluster_id: Option<String>,
    /// Values for the `<< var.NAME >>` placeholders in the manifests that are applied to this cluster. They
    /// override a manifest's own variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub variables: BTreeMap<String, String>,
    /// The times at which this cluster takes changes. Outside them, it keeps the content that it has, and drift is still
    /// repaired. Default: at all times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
    /// Until this time, such as `2027-01-04T08:00:00Z`, the cluster is treated as it is outside its `windows`.
    #[schemars(length(max = 64), extend("format" = "date-time"))]
    pub frozen_until: Option<String>,
    /// Who is told when this cluster fails, and when it recovers. An empty list means nobody. Default: the operator's
    /// receivers.
    #[schemars(length(max = 8))]
    pub notify: Option<Vec<Receiver>>,
    /// If true, nothing is sent to this cluster. If a manifest is deleted while the target is suspended, its
    /// objects stay on the cluster. Default: false.
    pub suspend: Option<bool>,
}

impl ClusterTargetSpec {
    pub fn suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    /// Repeats the CRD's rules, for files that no API server has checked.
    pub fn origin(&self) -> Result<Origin<'_>, &'static str> {
        let Self { context, server, tls_server_name, auth, .. } = self;
        let has_overrides =
            [context, server, tls_server_name].into_iter().any(Option::is_some) || auth.is_some();
        match (&self.secret_ref, &self.local, &self.shared_from) {
            (Some(reference), None, None) => Ok(Origin::Secret(reference)),
            (None, Some(_), None) if has_overrides => Err(LOCAL_ALONE),
            (None, Some(local), None) => Ok(Origin::Local(local)),
            (None, None, Some(_)) if has_overrides || !self.share.is_empty() => Err(SHARED_ALONE),
            (None, None, Some(owner)) => Ok(Origin::Shared(owner)),
            _ => Err(ONE_ORIGIN),
        }
    }
}

/// Where the credentials of a target come from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Secret(&'a CredentialsRef),
    Local(&'a Local),
    Shared(&'a SharedFrom),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Local {
    /// The ServiceAccount in this namespace whose permissions are used. It does not have to exist yet, and it
    /// cannot be the operator's own ServiceAccount.
    #[schemars(length(max = 253), pattern(NAME_PATTERN))]
    pub service_account_name: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("!(has(self.key) && has(self.keys))").message("set key or keys, not both"))]
#[serde(rename_all = "camelCase")]
pub struct CredentialsRef {
    /// The Secret's name.
    // A TargetGenerator's template has no name.
    #[serde(default)]
    #[schemars(!default, length(max = 253), pattern(NAME_PATTERN))]
    pub name: String,
    /// The Secret's namespace. To use a different namespace, the operator's `--fleet-namespaces` flag must
    /// list the ClusterTarget's namespace. Default: the ClusterTarget's namespace.
    #[schemars(length(max = 63), pattern(NAMESPACE_PATTERN))]
    pub namespace: Option<String>,
    /// The key that contains the kubeconfig. This is only needed if the Secret contains several kubeconfigs.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub key: Option<String>,
    /// The keys to read if the Secret stores the address and credentials as separate values instead of a
    /// kubeconfig. This is only needed if the keys have unusual names.
    pub keys: Option<LooseKeys>,
}

impl fmt::Display for CredentialsRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "Secret {namespace}/{}", self.name),
            None => write!(f, "Secret {}", self.name),
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LooseKeys {
    /// The key that contains the API server's address.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub server: Option<String>,
    /// The key that contains the CA certificate.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub ca: Option<String>,
    /// The key that contains the bearer token.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub token: Option<String>,
    /// The key that contains the client certificate.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub client_cert: Option<String>,
    /// The key that contains the client certificate's private key.
    #[schemars(length(max = 253), pattern(DATA_KEY_PATTERN))]
    pub client_key: Option<String>,
}

/// The most recently observed state of the cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterTargetStatus {
    /// `Ready` is true while the cluster responds and accepts the credentials. `Degraded` is present while
    /// the cluster's responses are too large. `Shared` is true while every namespace in `spec.share` has its
    /// ClusterTarget.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The `metadata.generation` that this status refers to. It is -1 until the operator first reconciles the
    /// resource.
    #[serde(default)]
    pub observed_generation: i64,
    /// The API server's address.
    pub server: Option<String>,
    /// The Kubernetes version of the cluster that the operator last connected to.
    pub server_version: Option<String>,
    /// The UID of the `kube-system` namespace of the cluster that the operator last connected to.
    #[serde(default, rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// The time when the credentials in use expire, if they state one. This is not set for cloud tokens,
    /// which are obtained as needed.
    #[schemars(extend("format" = "date-time"))]
    pub credentials_expire_at: Option<String>,
    /// The ServiceAccount that `auth.serviceAccount` created on the cluster, as `NAMESPACE/NAME`.
    pub service_account: Option<String>,
    /// What the receivers in `spec.notify` have been told, and what is still to be sent.
    pub notifications: Option<NotificationStatus>,
}

impl ClusterTarget {
    pub fn is_connected(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| Condition::find(&status.conditions, READY))
            .is_some_and(Condition::holds)
    }

    /// Whether it is connected now, or was last connected to the cluster that has one of these identifiers.
    pub fn has_signed_in(&self, cluster_identifiers: &[String]) -> bool {
        let last_id = self.status.as_ref().and_then(|status| status.cluster_id.as_ref());
        self.is_connected() || last_id.is_some_and(|id| cluster_identifiers.contains(id))
    }

    /// The ID and the address of its cluster, as far as its status has them.
    pub fn cluster_identifiers(&self) -> Vec<String> {
        self.status
            .iter()
            .flat_map(|status| [&status.cluster_id, &status.server])
            .flatten()
            .cloned()
            .collect()
    }
}

impl HasConditions for ClusterTarget {
    fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}
