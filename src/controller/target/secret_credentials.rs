//! Keeps the transport that a ClusterTarget's Secrets describe up to date.

use std::sync::Arc;

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Reason},
    cluster::Transport,
    connect,
    controller::{Context, Error, runtime::sources::SourceCache},
    task::Waker,
};

/// The connection that the Secrets describe.
pub struct SecretCredentials {
    pub transport: Result<Arc<Transport>, Blocker>,
    secrets: SourceCache,
    /// The generation and the Secret versions that `transport` was made from.
    made_from: Option<(i64, Vec<String>)>,
}

impl SecretCredentials {
    pub fn new() -> Self {
        Self {
            transport: Err(Blocker::new(Reason::SecretNotFound, "not read yet")),
            secrets: SourceCache::default(),
            made_from: None,
        }
    }

    /// Tells whether an input has changed. The transport stays if the settings come out the same.
    pub async fn refresh(
        &mut self,
        context: &Context,
        target: &ClusterTarget,
        waker: &Waker,
        trouble: &Waker,
    ) -> Result<bool, Error> {
        let secrets =
            self.secrets.refresh(&context.sources, &Key::of(target), connect::secrets(target), waker).await?;
        let versions = secrets.values().map(|secret| secret.resource_version.clone());
        let inputs = Some((target.generation(), versions.collect()));
        if self.made_from == inputs {
            return Ok(false);
        }
        let settings = if target.spec.suspended() {
            Err(super::connection::suspension())
        } else {
            connect::settings(target, &secrets, &context.settings.credentials)
        };
        self.transport = settings.and_then(|settings| match &self.transport {
            Ok(same) if same.settings == settings => Ok(same.clone()),
            _ => connect::transport(target, settings, &context.transport_options, trouble.clone()),
        });
        self.made_from = inputs;
        Ok(true)
    }
}
