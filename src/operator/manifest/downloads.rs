//! Keeps a manifest's chart, URLs and OCI artifacts downloaded and stored.
//!
//! A download runs in the background, so that a slow registry holds up no edit, suspension or deletion. One that
//! has succeeded is used until another does, and a restart finds it in storage.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{ByteString, jiff::Timestamp};
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::{
    api::{
        Address, Blocker, DEFAULT_INTERVAL, Key, Lifecycle, ManagedManifest, Reason, Remote,
        manifest::source::SourceKind,
    },
    manifest::MAX_SOURCE_BYTES,
    object::{Digest, DigestKey},
    operator::{
        context::Context,
        error::Error,
        runtime::{blobs::Lease, sources::SourceCache},
    },
    source::{Artifact, Artifacts, Download, Fetch, SourceData, Sources, fetch, stored},
    task::{Alarm, Backoff, RetryPolicy, Waker},
};

/// Clusters hold it, so it only ever gains fields.
#[derive(Serialize, Deserialize)]
pub struct StoredDownload {
    remote: Remote,
    bytes: ByteString,
    identity: String,
    /// In milliseconds. If the operator stops before it has deleted the one before, the later one counts.
    time: i64,
}

impl StoredDownload {
    /// Stored downloads are named by this, so its construction must never change.
    pub fn id(key: &DigestKey, manifest: &Key, remote: &Remote, sha256: &str) -> Digest {
        key.digest([&manifest.to_string(), &serde_json::to_string(remote).unwrap_or_default(), sha256])
    }

    pub fn to_download(&self) -> Download {
        Download {
            artifact: Artifact::new(self.bytes.0.clone().into()),
            identity: self.identity.clone(),
            etag: None,
        }
    }
}

pub struct Downloads {
    context: Arc<Context>,
    manifest: Key,
    waker: Waker,
    credentials: SourceCache,
    /// `None` until storage has been read.
    slots: Option<BTreeMap<Remote, Slot>>,
    /// One at a time, so that a manifest cannot take much more memory than its limit.
    running: Option<Running>,
}

type Stored = (Download, Lease<StoredDownload>);

#[derive(Default)]
struct Slot {
    stored: Option<Stored>,
    failure: Option<Blocker>,
    backoff: Backoff,
    /// When it was last asked for, or found in storage.
    checked_at: Option<Instant>,
    retry_at: Option<Instant>,
    /// The version of the credentials and the `whenready.dev/reconcile` annotation at that time.
    trigger: Option<(Option<String>, String)>,
}

struct Running {
    remote: Remote,
    result: oneshot::Receiver<Result<Stored, Blocker>>,
    task: AbortOnDropHandle<()>,
}

pub enum DownloadState {
    Complete(Artifacts),
    /// The first try is under way.
    Pending(Blocker),
    Failed(Blocker),
}

impl Downloads {
    pub fn new(context: Arc<Context>, manifest: Key, waker: Waker) -> Self {
        Self { context, manifest, waker, credentials: SourceCache::default(), slots: None, running: None }
    }

    /// Starts what is due, and never waits for it. The waker fires when it has finished.
    pub async fn refresh(
        &mut self,
        manifest: &ManagedManifest,
        alarm: &Alarm,
    ) -> Result<DownloadState, Error> {
        let remotes: Vec<_> = manifest.spec.remotes().collect();
        if self.slots.is_none() {
            self.slots = Some(self.restore().await?);
        }
        let wanted = manifest.spec.credentials();
        let secrets =
            self.credentials.refresh(&self.context.sources, &self.manifest, wanted, &self.waker).await?;
        let is_active = !manifest.is_deleting() && !manifest.spec.suspended();
        if self.running.as_ref().is_some_and(|running| !is_active || !remotes.contains(&running.remote)) {
            self.cancel().await;
        }
        let mut slots = self.slots.take().unwrap_or_default();
        slots.retain(|remote, _| remotes.contains(remote));
        self.take_result(manifest, &mut slots);

        let mut artifacts = Artifacts::new();
        let mut obstacle = None;
        for remote in remotes {
            if artifacts.values().map(|artifact| artifact.bytes.len()).sum::<usize>() > MAX_SOURCE_BYTES {
                obstacle = Some(DownloadState::Failed(Blocker::invalid(
                    "the downloads are larger than 48 MiB together",
                )));
                break;
            }
            let slot = slots.entry(remote.clone()).or_default();
            if is_active {
                self.start_if_due(manifest, &remote, slot, &secrets, alarm);
            }
            let waiting = Blocker::new(Reason::WaitingForSource, format!("downloading {}", remote.address));
            match (&slot.stored, slot.failure.clone()) {
                (Some((download, _)), _) => _ = artifacts.insert(remote, download.artifact.clone()),
                (None, None) if is_active => _ = obstacle.get_or_insert(DownloadState::Pending(waiting)),
                (None, failure) => {
                    _ = obstacle.get_or_insert(DownloadState::Failed(failure.unwrap_or(waiting)));
                }
            }
        }
        self.slots = Some(slots);
        Ok(obstacle.unwrap_or(DownloadState::Complete(artifacts)))
    }

    /// Afterwards, nothing more is handed to storage.
    pub async fn stop(&mut self) {
        self.slots = None;
        self.cancel().await;
    }

    async fn cancel(&mut self) {
        if let Some(Running { task, .. }) = self.running.take() {
            task.abort();
            task.await.ok();
        }
    }

    /// Whether it knows which of the stored downloads are still wanted.
    pub fn is_restored(&self) -> bool {
        self.slots.is_some()
    }

    async fn restore(&self) -> Result<BTreeMap<Remote, Slot>, Error> {
        let store = &self.context.storage.downloads;
        let mut found = Vec::new();
        for id in store.ids(&self.manifest) {
            let lease = store.lease(&self.manifest, id);
            found.extend(
                store.load(&self.manifest, id, stored::decode).await?.map(|download| (download, lease)),
            );
        }
        found.sort_by_key(|(download, _)| download.time);
        let slots = found.into_iter().map(|(found, lease)| {
            let download = found.to_download();
            (
                found.remote.clone(),
                Slot { stored: Some((download, lease)), checked_at: Some(Instant::now()), ..Slot::default() },
            )
        });
        Ok(slots.collect())
    }

    fn take_result(&mut self, manifest: &ManagedManifest, slots: &mut BTreeMap<Remote, Slot>) {
        let Some(running) = &mut self.running else { return };
        let result = match running.result.try_recv() {
            Ok(result) => result,
            Err(oneshot::error::TryRecvError::Empty) => return,
            Err(oneshot::error::TryRecvError::Closed) => {
                Err(Blocker::new(Reason::FetchFailed, "the download panicked"))
            }
        };
        let slot = slots.entry(running.remote.clone()).or_default();
        self.running = None;
        slot.checked_at = Some(Instant::now());
        match result {
            Ok(stored) => {
                (slot.stored, slot.failure, slot.retry_at, slot.backoff) =
                    (Some(stored), None, None, Backoff::default());
            }
            Err(blocker) => {
                // The status goes on telling of the last download, so only an event shows this.
                if slot.stored.is_some() && slot.failure.as_ref() != Some(&blocker) {
                    let message = format!("{}; the last successful download is still used", blocker.message);
                    self.context.events.publish(manifest, blocker.reason, &message);
                }
                slot.failure = Some(blocker);
                slot.retry_at = Some(slot.backoff.next_try(RetryPolicy::Costly));
            }
        }
    }

    fn start_if_due(
        &mut self,
        manifest: &ManagedManifest,
        remote: &Remote,
        slot: &mut Slot,
        secrets: &Sources,
        alarm: &Alarm,
    ) {
        let credentials = remote
            .credentials
            .as_ref()
            .map(|name| secrets.get(&(SourceKind::Secret, name.clone())).ok_or(name));
        let credentials = match credentials.transpose() {
            Ok(credentials) => credentials,
            Err(name) => {
                slot.failure =
                    Some(Blocker::new(Reason::WaitingForSource, format!("Secret {name} not found")));
                return;
            }
        };
        let trigger = (
            credentials.map(|secret| secret.resource_version.clone()),
            manifest.reconcile_request().to_owned(),
        );
        let is_triggered = *slot.trigger.get_or_insert_with(|| trigger.clone()) != trigger;
        let may_change = slot.stored.is_none() || fetch::may_change(remote);
        let due = slot.retry_at.or(slot.checked_at.map(|at| at + interval(manifest, remote)));
        if may_change
            && self.running.is_none()
            && (is_triggered || due.is_none_or(|at| alarm.is_due_or_set(at)))
        {
            slot.trigger = Some(trigger);
            let known = slot.stored.as_ref().map(|(download, _)| download.clone());
            self.running = Some(self.start(remote, credentials.cloned(), known));
        }
    }

    fn start(&self, remote: &Remote, credentials: Option<SourceData>, known: Option<Download>) -> Running {
        let (context, manifest, waker) = (self.context.clone(), self.manifest.clone(), self.waker.clone());
        let hosts = context.settings.source_hosts.clone();
        let fetch = Fetch {
            limits: context.limits,
            namespace: manifest.namespace.clone(),
            remote: remote.clone(),
            credentials,
            hosts,
            known,
        };
        let (respond, result) = oneshot::channel();
        let work = async move {
            respond.send(fetch_and_store(&context, &manifest, fetch).await).ok();
            waker.wake();
        };
        Running {
            remote: remote.clone(),
            result,
            task: AbortOnDropHandle::new(tokio::spawn(work.in_current_span())),
        }
    }
}

fn interval(manifest: &ManagedManifest, remote: &Remote) -> Duration {
    let helm = manifest.spec.helm.as_ref().filter(|_| matches!(remote.address, Address::Chart { .. }));
    helm.map_or(DEFAULT_INTERVAL, |helm| helm.interval())
}

async fn fetch_and_store(context: &Context, manifest: &Key, fetch: Fetch) -> Result<Stored, Blocker> {
    let remote = fetch.remote.clone();
    let download = fetch.run().await?;
    let id = StoredDownload::id(&context.digest_key, manifest, &remote, &download.artifact.sha256);
    let Download { artifact, identity, .. } = download.clone();
    let encode = move || {
        let time = Timestamp::now().as_millisecond();
        stored::encode(&StoredDownload { remote, bytes: ByteString(artifact.bytes.to_vec()), identity, time })
    };
    let lease = context.storage.downloads.save(manifest, id, encode).await;
    Ok((download, lease.map_err(|error| Blocker::new(Reason::FetchFailed, error.to_string()))?))
}
