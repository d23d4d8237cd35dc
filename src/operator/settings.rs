//! What the flags of `whenready run` set.

use std::time::Duration;

use crate::{
    api::{ManagedManifest, RemovalLimit},
    engine::RemovalLimits,
    helm::Renderer,
    source::Fetcher,
    target::Policy,
    task::Limits,
};

#[derive(Clone)]
pub struct OperatorSettings {
    pub limits: &'static Limits,
    pub credentials: Policy,
    pub resync_interval: Duration,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub renderer: Renderer,
    pub fetcher: Fetcher,
    /// For manifests that do not set these fields.
    pub removal_limit: RemovalLimit,
    /// The Secrets in its own namespace that name the receivers for resources without `spec.notify`.
    pub notify: Vec<String>,
    /// How long a fault lasts before they are told.
    pub fault_delay: Duration,
}

impl OperatorSettings {
    pub fn limits_of(&self, manifest: &ManagedManifest) -> RemovalLimits {
        RemovalLimits::new(manifest.spec.removal_limit, self.removal_limit)
    }

    pub fn serves(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|served| served == namespace)
    }
}
