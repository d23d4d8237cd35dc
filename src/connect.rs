//! From a ClusterTarget and its Secrets to a connection. The operator and `whenready diff` both use this.

use std::sync::Arc;

use crate::{
    api::{Blocker, ClusterTarget, Key, Reason, auth::Auth, manifest::SourceKind},
    cluster::{Transport, TransportOptions},
    credentials::{self, ConnectionSettings, Input, NO_CREDENTIAL, Policy},
    render::Sources,
    task::Waker,
};

/// The Secrets that [`settings`] needs, in the ClusterTarget's namespace.
pub fn secrets(target: &ClusterTarget) -> Vec<(SourceKind, &String)> {
    let names = [Some(&target.spec.secret_ref.name), cloud_secret(target)];
    names.into_iter().flatten().map(|name| (SourceKind::Secret, name)).collect()
}

fn cloud_secret(target: &ClusterTarget) -> Option<&String> {
    target.spec.auth.as_ref().and_then(Auth::cloud_secret).map(|reference| &reference.name)
}

/// A Secret that does not exist is absent from `secrets`.
pub fn settings(
    target: &ClusterTarget,
    secrets: &Sources,
    policy: &Policy,
) -> Result<ConnectionSettings, Blocker> {
    let find = |name: &String| secrets.get(&(SourceKind::Secret, name.clone()));
    let name = &target.spec.secret_ref.name;
    credentials::read(&Input {
        spec: &target.spec,
        namespace: &Key::of(target).namespace,
        secret: find(name)
            .ok_or_else(|| Blocker::new(Reason::SecretNotFound, format!("Secret {name} not found")))?,
        cloud_secret: cloud_secret(target).and_then(find),
        policy,
    })
}

/// Sends no request. `on_trouble` fires when a later one suggests that the cluster has gone away.
pub fn transport(
    target: &ClusterTarget,
    settings: ConnectionSettings,
    options: &TransportOptions,
    on_trouble: Waker,
) -> Result<Arc<Transport>, Blocker> {
    let transport = Transport::new(settings, options, on_trouble);
    transport
        .map(Arc::new)
        .map_err(|error| about_secret(target, Reason::CredentialsInvalid, error.to_string()))
}

/// The Secret gives only an address, and there is no token of `auth.serviceAccount` either.
pub fn no_credential(target: &ClusterTarget) -> Blocker {
    about_secret(target, Reason::CredentialsIncomplete, NO_CREDENTIAL)
}

fn about_secret(target: &ClusterTarget, reason: Reason, message: impl Into<String>) -> Blocker {
    Blocker::new(reason, message).within(format_args!("Secret {}", target.spec.secret_ref.name))
}

/// Checks `spec.clusterID`. An ID that cannot be read fails too, because whoever sets one needs to be sure.
pub fn check_cluster_id(target: &ClusterTarget, id: Option<&str>) -> Result<(), Blocker> {
    let message = match (target.spec.cluster_id.as_deref(), id) {
        (Some(pinned), Some(id)) if pinned != id => {
            format!("the cluster's ID is {id}, and spec.clusterID is {pinned}")
        }
        (Some(_), None) => {
            "spec.clusterID cannot be checked: the credentials may not get the kube-system namespace".into()
        }
        _ => return Ok(()),
    };
    Err(Blocker::new(Reason::ClusterMismatch, message))
}
