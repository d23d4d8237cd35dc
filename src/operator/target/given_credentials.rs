//! Keeps the transport up to date that a ClusterTarget's Secrets, its local ServiceAccount or its owner describe.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::ObjectMeta;

use crate::{
    api::{Blocker, ClusterTarget, Key, Lifecycle, Origin, Reason, manifest::source::SourceKind},
    delivery::Error,
    object::ObjectId,
    operator::{
        context::Context,
        runtime::metadata::{MetadataWatch, Query},
    },
    source::SourceData,
    target::{
        Cached, ConnectionSettings, Grant, Secrets, ServedKind, Transport, Watch, WatchScope, connect,
        no_shared_account,
    },
    task::Waker,
};

pub struct GivenCredentials {
    pub transport: Result<Arc<Transport>, Blocker>,
    /// Fires when a Secret that was last read changes. Their content is not kept.
    secrets_changed: Waker,
    /// Keeps the UID of the ServiceAccount of `spec.local`.
    account: Option<MetadataWatch<String>>,
    /// On the owner's connection, for the ServiceAccount that the cluster is shared as.
    shared_account: Option<Arc<Watch>>,
    /// The owner's first attempt to connect is under way, so there is nothing to report yet.
    pub awaits_owner: bool,
    /// The generation and the inputs that `transport` was made from.
    made_from: Option<(i64, Versions)>,
}

#[derive(PartialEq)]
enum Versions {
    Secrets([Option<String>; 2]),
    /// A token is only valid for the account with this UID.
    Account(String),
    /// The same, with what the owner grants.
    Shared(String, Grant),
    Unusable(Blocker),
}

impl GivenCredentials {
    pub fn new() -> Self {
        Self {
            transport: Err(Blocker::new(Reason::SecretNotFound, "the Secret has not been read yet")),
            secrets_changed: Waker::default(),
            account: None,
            shared_account: None,
            awaits_owner: false,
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
        self.account.take_if(|_| target.spec.local.is_none());
        // It is held until the new one has been asked for, so that it does not start over.
        let _last_watch = self.shared_account.take();
        self.awaits_owner = false;
        let policy = &context.settings.credentials;
        let (versions, settings) = match locate(context, target) {
            Ok((Origin::Secret(reference), key)) => {
                let is_same_spec =
                    self.made_from.as_ref().is_some_and(|(generation, _)| *generation == target.generation());
                if is_same_spec && !self.secrets_changed.has_fired() {
                    return Ok(false);
                }
                let changed = waker.child();
                let read = |key| context.sources.read(SourceKind::Secret, key, &changed);
                let secrets = Secrets {
                    credentials: read(key).await?,
                    cloud: match connect::cloud_secret(target) {
                        Some(key) => read(key).await?,
                        None => None,
                    },
                };
                self.secrets_changed = changed;
                let version = |secret: &Option<SourceData>| Some(secret.as_ref()?.resource_version.clone());
                let versions = Versions::Secrets([&secrets.credentials, &secrets.cloud].map(version));
                if self.is_made_from(target, &versions) {
                    return Ok(false);
                }
                (versions, connect::settings(target, reference, &secrets, policy))
            }
            Ok((Origin::Local(_), key)) => match self.account_uid(context, &key, waker).await {
                Ok(uid) => (
                    Versions::Account(uid),
                    context
                        .transport_options
                        .local
                        .as_ref()
                        .map(|local| connect::local_settings(local, key.clone()))
                        .ok_or_else(|| connect::no_account(&key)),
                ),
                Err(blocker) => (Versions::Unusable(blocker.clone()), Err(blocker)),
            },
            Ok((Origin::Shared(_), key)) => match self.share(context, target, &key, waker).await {
                Ok((versions, settings)) => (versions, Ok(settings)),
                Err(blocker) => (Versions::Unusable(blocker.clone()), Err(blocker)),
            },
            Err(blocker) => (Versions::Unusable(blocker.clone()), Err(blocker)),
        };
        if self.is_made_from(target, &versions) {
            return Ok(false);
        }
        let settings = if target.spec.suspended() { Err(super::connection::suspension()) } else { settings };
        self.transport = settings.and_then(|settings| match self.reusable(&settings, &versions) {
            Some(same) => Ok(same.clone()),
            None => connect::transport(target, settings, &context.transport_options, trouble.clone()),
        });
        self.made_from = Some((target.generation(), versions));
        Ok(true)
    }

    fn is_made_from(&self, target: &ClusterTarget, versions: &Versions) -> bool {
        self.made_from
            .as_ref()
            .is_some_and(|(generation, old)| *generation == target.generation() && old == versions)
    }

    fn reusable(&self, settings: &ConnectionSettings, versions: &Versions) -> Option<&Arc<Transport>> {
        let (_, old) = self.made_from.as_ref()?;
        let is_new_account =
            matches!(versions, Versions::Account(_) | Versions::Shared(..)) && old != versions;
        self.transport.as_ref().ok().filter(|same| same.has(settings) && !is_new_account)
    }

    async fn share(
        &mut self,
        context: &Context,
        target: &ClusterTarget,
        owner: &Key,
        waker: &Waker,
    ) -> Result<(Versions, ConnectionSettings), Blocker> {
        let (_, account) = connect::shared_account(target, owner, context.targets.get(owner, waker))?;
        let connection = context.connections.get(owner, waker);
        self.awaits_owner = connection.is_none();
        // The owner's message may name its Secret.
        let cluster = connection
            .map_or(Err(Reason::Progressing), |connection| connection.cluster.map_err(|cause| cause.reason));
        let cluster = cluster.map_err(|reason| {
            Blocker::new(
                Reason::Unreachable,
                format!("the owner's ClusterTarget {owner} is not connected: {reason}"),
            )
        })?;
        let grant = connect::grant(&cluster, account.clone())?;
        let id = ObjectId::new("", "ServiceAccount", &account.namespace, &account.name);
        let watch = self
            .shared_account
            .insert(cluster.watches.watch(&ServedKind::of::<ServiceAccount>(), WatchScope::One(id)));
        watch.synced().await;
        let uid = match watch.get(&account.namespace, &account.name, waker) {
            Cached::Present(found) => found.uid,
            Cached::Absent => return Err(no_shared_account(&account)),
            // The owner may not watch it, so only a refused token shows that it is gone.
            Cached::Unknown => String::new(),
        };
        Ok((Versions::Shared(uid, grant.clone()), connect::shared_settings(grant)))
    }

    async fn account_uid(
        &mut self,
        context: &Context,
        account: &Key,
        waker: &Waker,
    ) -> Result<String, Blocker> {
        let query = Query::of::<ServiceAccount>().within(&account.namespace).named(&account.name);
        let uid = |metadata: &ObjectMeta| metadata.uid.clone().unwrap_or_default();
        let accounts = MetadataWatch::follow(&mut self.account, &context.client, query, uid, waker).await?;
        accounts.get(account).cloned().ok_or_else(|| connect::no_account(account))
    }
}

fn locate<'a>(context: &Context, target: &'a ClusterTarget) -> Result<(Origin<'a>, Key), Blocker> {
    let (origin, key) = context.settings.credentials.locate(target)?;
    if matches!(origin, Origin::Secret(_)) && !context.settings.serves(&key.namespace) {
        let message =
            format!("the operator's --namespaces does not list the Secret's namespace {}", key.namespace);
        return Err(Blocker::new(Reason::CredentialsNotAllowed, message));
    }
    Ok((origin, key))
}
