//! The records that a run has locked. The connection's fence is open only while those locks are known to hold.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    events::Events,
    plan::{Manifest, Plan, Verb},
};
use crate::{
    api::{Blocker, Reason},
    delivery::apply_record::{ApplyRecord, Lock, LockObserver, RecordStore, StoredRecord},
    target::{Cause, Error, Fence},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// `None` once the record is deleted. Whoever writes it holds this meanwhile.
pub type Slot = Arc<tokio::sync::Mutex<Option<StoredRecord>>>;

pub struct Locks<'a> {
    pub store: &'a RecordStore,
    pub lock: &'a Lock,
    pub fence: &'a Fence,
    pub events: &'a Events,
    pub held: Mutex<BTreeMap<String, Slot>>,
}

impl Locks<'_> {
    /// Another run waits for the whole duration, so a write that starts within this time has the rest to land.
    pub fn term(&self) -> Duration {
        Duration::from_secs(self.lock.seconds) * 2 / 3
    }

    /// Returns false if there is no record to delete. `stored` may be out of date.
    pub async fn acquire(
        &self,
        plan: &Plan,
        manifest: &Manifest,
        mut stored: Option<StoredRecord>,
    ) -> Result<bool, Blocker> {
        let (name, mut observer) = (manifest.name(), LockObserver::default());
        let locked = loop {
            let result = match stored {
                None if plan.verb == Verb::Delete => {
                    match self.store.read(&name).await.map_err(unwritable)? {
                        None => return Ok(false),
                        Some(_) => Err(Error::outdated()),
                    }
                }
                None => self.store.create(&manifest.new_record(&plan.flags), self.lock).await,
                Some(mut stored) => {
                    plan.check(manifest, &stored)?;
                    if let Some(holder) =
                        observer.holder(&stored).filter(|holder| *holder != self.lock.holder)
                    {
                        let message = format!("waiting for another run, which {holder} has started");
                        self.events.status(&name, Blocker::new(Reason::Progressing, message));
                        sleep(POLL_INTERVAL).await;
                        Err(Error::outdated())
                    } else {
                        self.store.update(&mut stored, None, Some(self.lock)).await.map(|()| stored)
                    }
                }
            };
            match result {
                Err(error) if matches!(error.cause(), Cause::Outdated | Cause::ObjectMissing) => {}
                result => break result.map_err(unwritable)?,
            }
            stored = self.store.read(&name).await.map_err(unwritable)?;
        };
        self.held.lock().insert(name, Arc::new(Some(locked).into()));
        Ok(true)
    }

    /// Renews them all until that fails. The fence has been opened for one term from `start`.
    pub async fn keep(&self, mut start: Instant) -> Blocker {
        loop {
            tokio::time::sleep_until(start + self.term() / 3).await;
            let end = std::mem::replace(&mut start, Instant::now()) + self.term();
            let slots: Vec<_> = self.held.lock().values().cloned().collect();
            let renewals = futures::future::try_join_all(slots.iter().map(|slot| self.renew(slot)));
            match timeout_at(end, renewals).await.unwrap_or(Err(Error::Timeout)) {
                Ok(_) if Instant::now() < end => self.fence.open_until(start + self.term()),
                result => return unwritable(result.err().unwrap_or(Error::Timeout)),
            }
        }
    }

    async fn renew(&self, slot: &Slot) -> Result<(), Error> {
        match &mut *slot.lock().await {
            Some(stored) => self.store.update(stored, None, Some(self.lock)).await,
            None => Ok(()),
        }
    }
}

/// Removes the lock if this run has it, with the renders that the record no longer names. A record of nothing goes too.
pub async fn release(store: &RecordStore, lock: &Lock, manifest: &Manifest) -> Result<(), Error> {
    let is_ours = |stored: &StoredRecord| stored.lock().is_some_and(|found| found.holder == lock.holder);
    let Some(mut stored) = store.read(&manifest.name()).await?.filter(is_ours) else { return Ok(()) };
    let Some(ApplyRecord { status, is_ready, .. }) = &stored.record else { return Ok(()) };
    let ended = status.delivered.iter().filter_map(|content| content.ended_release.as_deref());
    let mut renders: Vec<_> = status.helm.iter().chain(ended).map(|release| &release.render).collect();
    renders.extend(status.delivered.iter().filter_map(|content| content.render.as_ref()));
    store.delete_renders(&manifest.name(), &renders).await?;
    if status.inventory.is_empty() && status.helm.is_none() && !is_ready {
        store.delete(&stored).await
    } else {
        store.update(&mut stored, None, None).await
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
pub fn unwritable(error: Error) -> Blocker {
    let (reason, hint) = match error.cause() {
        Cause::Forbidden => (Reason::Forbidden, "; --record-namespace names the namespace for it"),
        Cause::NamespaceMissing => (Reason::WaitingForNamespace, ""),
        _ => (Reason::Progressing, ""),
    };
    // A refusal that names the cause does not quote the Secret.
    let cause = error.describe(!matches!(error.cause(), Cause::Forbidden | Cause::NamespaceMissing));
    Blocker::new(reason, format!("cannot keep a record on the cluster: {cause}{hint}"))
}
