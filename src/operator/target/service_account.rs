//! `auth.serviceAccount`: getting an account on the target, keeping its token fresh, and giving it up.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{Client, ResourceExt};
use tokio::time::Instant;

use super::token_store::{Record, TokenStore};
use crate::{
    api::{Blocker, ClusterTarget, Key, Reason, ServiceAccount},
    delivery::Error,
    object::{Digest, sha256_hex},
    operator::context::Context,
    target::{
        self, Account, Address, Cause, ConnectionSettings, Login, Transport, Trust, Validity, credentials,
    },
    task::{Backoff, RetryPolicy, Waker},
    text::SecretText,
};

/// How long a new account's rights may take to come into force.
const RBAC_DEADLINE: Duration = Duration::from_secs(5);
/// For each credential that a deleted target tries to remove its account with.
const REMOVAL_DEADLINE: Duration = Duration::from_secs(5);

pub struct ServiceAccountAuth {
    context: Arc<Context>,
    trouble: Waker,
    store: TokenStore,
    storage: Storage,
    record: Option<Record>,
    /// Signed in as the account in `record`.
    transport: Option<Arc<Transport>>,
}

#[derive(PartialEq)]
enum Storage {
    Unread,
    Current,
    Behind,
}

impl ServiceAccountAuth {
    pub fn new(context: Arc<Context>, key: Key, trouble: Waker) -> Self {
        let store = TokenStore::new(context.client.clone(), context.client.default_namespace(), key);
        Self { context, trouble, store, storage: Storage::Unread, record: None, transport: None }
    }

    pub async fn load(&mut self, target: &ClusterTarget) -> Result<(), Error> {
        let had_account = target.status.as_ref().is_some_and(|status| status.service_account.is_some());
        if self.storage == Storage::Unread && (account_spec(target).is_some() || had_account) {
            self.record = self.store.load().await?;
            self.storage = Storage::Current;
        }
        Ok(())
    }

    pub async fn save(&mut self) -> Result<(), Error> {
        if self.storage == Storage::Behind {
            match &self.record {
                Some(record) => self.store.store(record).await?,
                None => self.store.clear().await?,
            }
            self.storage = Storage::Current;
        }
        Ok(())
    }

    pub fn account(&self) -> Option<&Account> {
        self.record.as_ref().map(|record| &record.account)
    }

    pub fn validity(&self) -> Option<Validity> {
        self.record.as_ref().map(|record| record.validity)
    }

    /// The account's transport, if there is a token for the account and the server that are asked for now.
    pub fn transport(&mut self, target: &ClusterTarget, from_secret: &Transport) -> Option<Arc<Transport>> {
        let address = &from_secret.settings.address;
        let record = self.record.as_ref().filter(|record| {
            Some(&record.account) == wanted(target).as_ref()
                && record.binding_digest == binding_digest(target, address)
        })?;
        if self.transport.as_ref().is_none_or(|transport| transport.settings.address != *address) {
            self.transport = self.sign_in(address, record);
        }
        self.transport.clone()
    }

    /// Adds why the stored token is not used, if there is one and the Secret's credential does not work.
    pub fn explain(&self, target: &ClusterTarget, from_secret: &Transport, mut blocker: Blocker) -> Blocker {
        let binding = binding_digest(target, &from_secret.settings.address);
        if matches!(blocker.reason, Reason::Unauthorized | Reason::CredentialsIncomplete)
            && account_spec(target).is_some()
            && self.record.as_ref().is_some_and(|record| record.binding_digest != binding)
        {
            blocker.message += "; the stored token of auth.serviceAccount is not used, because this ClusterTarget \
                was recreated (for example by a restore) or has a different server or CA; put a working credential into \
                the Secret once more";
        }
        blocker
    }

    fn sign_in(&self, address: &Address, record: &Record) -> Option<Arc<Transport>> {
        let settings = ConnectionSettings { address: address.clone(), login: Login::Missing };
        let transport =
            Transport::new(settings, &self.context.transport_options, self.trouble.clone()).ok()?;
        transport.set_token(credentials::bearer(record.token.expose())?);
        Some(Arc::new(transport))
    }

    /// With the Secret's own credential, makes the account what the spec says. Returns the transport to use.
    pub async fn set_up(
        &mut self,
        target: &ClusterTarget,
        from_secret: &Arc<Transport>,
    ) -> Result<Arc<Transport>, Blocker> {
        let wanted = wanted(target);
        if let Some(old) = self.account().filter(|old| Some(*old) != wanted.as_ref()).cloned() {
            match from_secret.remove_account(&old).await {
                Ok(()) => {}
                Err(error) if wanted.is_some() => return Err(refusal(&error)),
                Err(error) => self.record_leftover(target, &old, &error.describe(false)),
            }
            self.record = None;
            self.transport = None;
            self.storage = Storage::Behind;
        }
        let (Some(account), Some(account_spec)) = (wanted, account_spec(target)) else {
            return Ok(from_secret.clone());
        };
        let address = &from_secret.settings.address;
        let lifetime = account_spec.token_lifetime();
        let setup = async {
            from_secret.create_account(&account).await?;
            let (token, validity) = from_secret.request_token(&account, lifetime).await?;
            let record = Record { account, binding_digest: binding_digest(target, address), token, validity };
            let transport = self.sign_in(address, &record).ok_or(target::Error::NotKubernetes)?;
            wait_until_usable(&transport, &record.account, lifetime).await.map(|()| (record, transport))
        };
        let (record, transport) = setup.await.map_err(|error| refusal(&error))?;
        self.record = Some(record);
        self.transport = Some(transport.clone());
        self.storage = Storage::Behind;
        Ok(transport)
    }

    /// A failure is tried again at the next heartbeat, and warned of before the token runs out.
    pub async fn renew_if_due(&mut self, target: &ClusterTarget) {
        let (Some(record), Some(transport), Some(account_spec)) =
            (&mut self.record, &self.transport, account_spec(target))
        else {
            return;
        };
        let lifetime = account_spec.token_lifetime();
        let now = Timestamp::now();
        let is_too_long = record.validity.until.duration_since(now).unsigned_abs() > lifetime * 2;
        if now < record.validity.renew_at() && !is_too_long {
            return;
        }
        match transport.request_token(&record.account, lifetime).await {
            Ok((token, validity)) => {
                if let Some(header) = credentials::bearer(token.expose()) {
                    transport.set_token(header);
                }
                record.token = token;
                record.validity = validity;
                self.storage = Storage::Behind;
            }
            Err(error) => tracing::warn!(error = error.describe(false), "cannot renew the token"),
        }
    }

    /// For a target that is being deleted. It tries once, because the deletion must end.
    pub async fn remove(
        &mut self,
        target: &ClusterTarget,
        from_secret: Option<&Arc<Transport>>,
    ) -> Result<(), Error> {
        let Some(account) = self.account().cloned().or_else(|| wanted(target)) else { return Ok(()) };
        let as_account = match from_secret {
            Some(from_secret) => self.transport(target, from_secret),
            None => self.transport.clone(),
        };
        let from_secret = from_secret.filter(|from_secret| from_secret.settings.login != Login::Missing);
        let mut outcome = Err("the ClusterTarget is suspended or has no credentials".to_owned());
        for transport in from_secret.into_iter().chain(&as_account).filter(|_| !target.spec.suspended()) {
            let removal = async {
                let id = transport.identify().await.map_err(|error| error.describe(false))?;
                crate::target::check_cluster_id(target, id.as_deref()).map_err(|blocker| blocker.message)?;
                transport.remove_account(&account).await.map_err(|error| error.describe(false))
            };
            outcome = tokio::time::timeout(REMOVAL_DEADLINE, removal)
                .await
                .unwrap_or_else(|_| Err("no answer in time".to_owned()));
            if outcome.is_ok() {
                break;
            }
        }
        if let (Some(_), Err(why)) = (self.record.take(), outcome) {
            self.record_leftover(target, &account, &why);
        }
        self.storage = Storage::Behind;
        self.save().await
    }

    fn record_leftover(&self, target: &ClusterTarget, account: &Account, why: &str) {
        let Account { id, namespace, name, .. } = account;
        let message = format!(
            "left the ServiceAccount {namespace}/{name} on the cluster: {why}; delete the ClusterRoleBinding {id}:self to remove it"
        );
        self.context.events.publish(target, Reason::Abandoned, &message);
    }
}

/// For somebody other than the operator: the account's token, if there is one and they may read it.
pub async fn stored_token(
    client: &Client,
    operator_namespace: &str,
    target: &ClusterTarget,
    address: &Address,
) -> Option<SecretText> {
    account_spec(target)?;
    let record = TokenStore::new(client.clone(), operator_namespace, Key::of(target)).load().await.ok()??;
    (record.binding_digest == binding_digest(target, address)).then_some(record.token)
}

/// Renewing proves both the token and the rights that it will need.
async fn wait_until_usable(
    transport: &Transport,
    account: &Account,
    lifetime: Duration,
) -> Result<(), target::Error> {
    let deadline = Instant::now() + RBAC_DEADLINE;
    let mut backoff = Backoff::default();
    loop {
        match transport.request_token(account, lifetime).await {
            Err(error) if matches!(error.code(), Some(401 | 403)) && Instant::now() < deadline => {
                backoff.wait(RetryPolicy::Fast).await;
            }
            result => return result.map(drop),
        }
    }
}

fn refusal(error: &target::Error) -> Blocker {
    let is_refused = error.code() == Some(401)
        || matches!(error.cause(), Cause::Forbidden | Cause::Denied | Cause::Invalid);
    let reason = if is_refused { Reason::Unauthorized } else { Reason::Unreachable };
    Blocker::new(reason, format!("cannot set up auth.serviceAccount: {}", error.describe(false)))
}

fn account_spec(target: &ClusterTarget) -> Option<&ServiceAccount> {
    target.spec.auth.as_ref()?.service_account.as_ref()
}

/// The account's name is made of other names, so that a target restored from a backup finds its account again.
fn wanted(target: &ClusterTarget) -> Option<Account> {
    let account_spec = account_spec(target)?;
    let key = Key::of(target);
    let readable = key.name.replace('.', "-");
    let suffix = format!(
        "{}-{}",
        &readable[..readable.floor_char_boundary(30)],
        Digest::of([&key.namespace, &key.name])
    );
    Some(Account {
        id: format!("whenready:{suffix}"),
        namespace: account_spec.namespace.clone().unwrap_or_else(|| "kube-system".to_owned()),
        name: account_spec.name.clone().unwrap_or_else(|| format!("whenready-{suffix}")),
        role: account_spec.cluster_role.clone(),
    })
}

/// It covers the UID, so that whoever later gets a namespace of the same name does not get the token.
fn binding_digest(target: &ClusterTarget, address: &Address) -> String {
    let uid = target.uid().unwrap_or_default();
    let name = address.server_name.as_ref().map(|name| name.to_str()).unwrap_or_default();
    let trust: Vec<&[u8]> = match &address.trust {
        Trust::SystemRoots => vec![b"system"],
        Trust::Anybody => vec![b"anybody"],
        Trust::Authorities(certificates) => certificates.iter().map(AsRef::as_ref).collect(),
    };
    // This keeps all 256 bits, because users choose the parts and could search for a collision.
    let parts = [uid.as_bytes(), b"\n", address.server.as_bytes(), b"\n", name.as_bytes(), b"\n"];
    sha256_hex(parts.into_iter().chain(trust))
}
