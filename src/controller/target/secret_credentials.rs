//! From a ClusterTarget and its Secrets to a transport.

use std::sync::Arc;

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Reason, auth::Auth, manifest::SourceKind},
    cluster::Transport,
    controller::{Context, Error, runtime::sources::SourceCache},
    credentials::{self, Input},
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
        let (key, spec) = (Key::of(target), &target.spec);
        let (name, cloud_name) =
            (&spec.secret_ref.name, spec.auth.as_ref().and_then(Auth::cloud_secret).map(|own| &own.name));
        let wanted: Vec<_> =
            std::iter::once(name).chain(cloud_name).map(|name| (SourceKind::Secret, name)).collect();
        let secrets = self.secrets.refresh(&context.sources, &key, wanted, waker).await?;
        let inputs = Some((
            target.generation(),
            secrets.values().map(|secret| secret.resource_version.clone()).collect(),
        ));
        if self.made_from == inputs {
            return Ok(false);
        }
        let secret = |name: &String| secrets.get(&(SourceKind::Secret, name.clone()));
        let settings = match secret(name) {
            _ if spec.suspended() => Err(super::connection::suspension()),
            Some(own) => credentials::read(&Input {
                spec,
                namespace: &key.namespace,
                secret: own,
                cloud_secret: cloud_name.and_then(secret),
                policy: &context.settings.credentials,
            }),
            None => Err(Blocker::new(Reason::SecretNotFound, format!("Secret {name} not found"))),
        };
        self.transport = settings.and_then(|settings| match &self.transport {
            Ok(same) if same.settings == settings => Ok(same.clone()),
            _ => Transport::new(settings, &context.transport_options, trouble.clone())
                .map(Arc::new)
                .map_err(|error| Blocker::new(Reason::CredentialsInvalid, format!("Secret {name}: {error}"))),
        });
        self.made_from = inputs;
        Ok(true)
    }
}
