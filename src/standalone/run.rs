//! A run from its first connection to the release of its locks.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    connection::Connection,
    events::{Event, Events},
    locks::{self, Locks, Slot, unwritable},
    member::{Finished, Worker},
    plan::{Manifest, Plan, Verb},
    record::{Context, TargetRecord},
};
use crate::{
    api::{Blocker, Readiness},
    delivery::apply_record::{ApplyRecord, Lock, RecordStore, StoredRecord},
    engine::{Report, Session},
    target::{Cluster, Flow},
    task::{Backoff, RetryPolicy},
};

/// A lock that stays behind only makes the next run wait.
const RELEASE_DEADLINE: Duration = Duration::from_secs(5);

pub struct Run<'a> {
    plan: &'a Plan,
    connection: Connection,
    lock: Lock,
    events: Events,
    started: Instant,
    /// Where it has last tried to take a lock.
    locked: Mutex<Option<RecordStore>>,
}

impl<'a> Run<'a> {
    pub fn new(plan: &'a Plan, connection: Connection, lock: Lock, events: Events) -> Self {
        Self { plan, connection, lock, events, started: Instant::now(), locked: Mutex::default() }
    }

    /// Returns when all manifests are Ready or deleted, or when waiting cannot help. It may be cancelled at any point.
    pub async fn complete(&mut self) -> Result<(), Blocker> {
        let mut backoff = Backoff::default();
        loop {
            let cluster = self.connection.wait(&self.events).await?;
            self.events.send(Event::Connected(cluster.transport.server().to_owned()));
            let result = tokio::select! {
                result = self.attempt(&cluster) => result,
                blocker = self.connection.lost(&cluster) => Err(blocker),
            };
            cluster.close();
            match result {
                Err(blocker) if !blocker.stalled => self.events.send(Event::Waiting(blocker)),
                result => return result,
            }
            backoff.wait(RetryPolicy::Fast).await;
        }
    }

    /// For when [`Self::complete`] has returned or was cancelled.
    pub async fn release_locks(self) {
        let Some(store) = self.locked.into_inner() else { return };
        self.connection.fence().open_until(Instant::now() + RELEASE_DEADLINE);
        let releases =
            self.plan.manifests.iter().map(|manifest| locks::release(&store, &self.lock, manifest));
        timeout(RELEASE_DEADLINE, futures::future::join_all(releases)).await.ok();
    }

    async fn attempt(&self, cluster: &Arc<Cluster>) -> Result<(), Blocker> {
        let (fence, events) = (self.connection.fence(), &self.events);
        let store = &RecordStore::new(
            Session::new(cluster.clone(), Flow::default(), false),
            &self.plan.record_namespace,
        );
        let context = Context { store, lock: &self.lock, fence, events, renderer: &self.plan.renderer };
        let stored = store.list().await.map_err(unwritable)?;
        let find = |manifest: &Manifest| {
            let id = ApplyRecord::secret_id(&self.plan.record_namespace, &manifest.name());
            stored.iter().find(|stored| stored.id == id).cloned()
        };
        let mut own = BTreeMap::new();
        for manifest in &self.plan.manifests {
            if let Some(stored) = find(manifest) {
                self.plan.check(manifest, &stored)?;
                own.insert(manifest.name(), stored);
            }
        }
        let others = stored.iter().filter_map(|stored| stored.record.clone());
        let others: Vec<_> = others.filter(|record| !self.plan.has(&record.name)).collect();

        // A lock is a write too, so a run that may have nothing to do takes none until it has to write.
        if self.plan.verb == Verb::Apply
            && self.plan.manifests.iter().all(|manifest| seems_done(own.get(&manifest.name())))
        {
            let slots =
                own.iter().map(|(name, stored)| (name.clone(), Slot::new(Some(stored.clone()).into())));
            fence.open_until(Instant::now());
            fence.refused.reset();
            let delivery = self.deliver(cluster, context, slots.collect(), others.clone());
            tokio::select! {
                biased;
                () = fence.refused.woken() => {}
                result = delivery => if !fence.refused.has_fired() { return result },
            }
        }

        let (locks, start) =
            (Locks { store, lock: &self.lock, fence, events, held: Mutex::default() }, Instant::now());
        *self.locked.lock() = Some(store.clone());
        fence.open_until(start + locks.term());
        fence.refused.reset();
        let work = async {
            for manifest in &self.plan.manifests {
                if !locks.acquire(self.plan, manifest, own.remove(&manifest.name())).await? {
                    let namespace = &self.plan.record_namespace;
                    let message =
                        format!("nothing was deleted, because the namespace {namespace} has no record of it");
                    let readiness = Readiness { applied: true, ready: Ok(message) };
                    events.status(&manifest.name(), Report::from(readiness));
                }
            }
            let slots = locks.held.lock().clone();
            self.deliver(cluster, context, slots, others).await
        };
        tokio::select! {
            result = work => result,
            blocker = locks.keep(start) => Err(blocker),
        }
    }

    async fn deliver(
        &self,
        cluster: &Arc<Cluster>,
        context: Context<'_>,
        slots: BTreeMap<String, Slot>,
        mut records: Vec<ApplyRecord>,
    ) -> Result<(), Blocker> {
        for slot in slots.values() {
            records.extend(slot.lock().await.as_ref().and_then(|stored| stored.record.clone()));
        }
        let finished = &Finished { count: slots.len(), done: Mutex::default() };
        let workers = self.plan.members(cluster, &records).into_iter().map(|member| {
            let record = TargetRecord {
                context,
                slot: slots[&member.manifest.name()].clone(),
                flags: (self.plan.verb == Verb::Apply).then_some(&self.plan.flags),
                namespace: member.manifest.resource.namespace(),
                deletion_policy: member.resolved.manifest.spec.deletion_policy,
                fleet: member.fleet.clone(),
                delivery: member.delivery.clone(),
            };
            let session = Session::new(cluster.clone(), Flow::default(), false);
            Worker { member, record, session, verb: self.plan.verb, started: self.started }.run(finished)
        });
        workers.collect::<FuturesUnordered<_>>().next().await.unwrap_or(Ok(()))
    }
}

fn seems_done(stored: Option<&StoredRecord>) -> bool {
    stored.is_some_and(|stored| {
        stored.lock().is_none() && stored.record.as_ref().is_some_and(|record| record.is_ready)
    })
}
