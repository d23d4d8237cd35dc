//! Taking objects that are no longer wanted off the target.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map},
    time::Duration,
};

use futures::StreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::{
    ledger::Ledger,
    pass::Pass,
    peers::{self, Neighbours},
    retry::{Attempt, Failure, Retry},
};
use crate::{
    api::{Blocker, Lifecycle, Reason, condition::some_of},
    cluster::{self, Cause, Guard, KindState, ObjectApi},
    controller::Error,
    object::{Gvk, Live, ObjectId},
    plan::{
        inventory::{Entry, Inventory},
        ownership,
        removal::{self, KeepReason, Removal, RemovalPolicy},
        report::Findings,
        retry::RetryPolicy,
    },
    task::concurrently,
    telemetry::Operation,
};

/// Reading, acting and reading again, with room for an object that changes in between.
const MAX_TRIES: usize = 5;

pub struct Terms {
    pub grace: Duration,
    /// The manifest's setting that keeps its objects, if it has one.
    pub kept_by: Option<KeepReason>,
    /// Whether there is time to wait for another manifest to take an object over.
    pub patient: bool,
    /// A deadline runs, so nothing backs off for long.
    pub hurried: bool,
    /// Manifests that depend on this one and leave too go first.
    pub after_dependents: bool,
}

impl Terms {
    /// For a Delivery that stays, and so has all the time it needs.
    pub fn lasting(kept_by: Option<KeepReason>) -> Self {
        Self { grace: removal::GRACE, kept_by, patient: true, hurried: false, after_dependents: false }
    }
}

/// The objects on their way out.
#[derive(Default)]
pub struct Removals(HashMap<ObjectId, Leaving>);

struct Leaving {
    since: Instant,
    retry: Option<Retry>,
}

enum Fate {
    /// Seen gone, or not ours.
    Gone,
    /// Deleted just now, and seen gone.
    Deleted,
    Kept(KeepReason),
    /// Left to the other manifests that hold it.
    Withdrawn,
    AwaitsHeir(String),
    /// Left to the next pass, which is due already.
    Undecided,
}

impl Removals {
    pub async fn run(
        &mut self,
        pass: &Pass<'_>,
        ledger: &mut Ledger,
        terms: &Terms,
        findings: &mut Findings,
    ) -> Result<(), Error> {
        let waves = self.due(pass, &ledger.inventory, terms, findings);
        if waves.is_empty() {
            return Ok(());
        }
        if !is_current(pass).await? {
            waves.values().flatten().for_each(|id| findings.lingering(id, deleting("about to be removed")));
            return Ok(());
        }
        let wanted = ledger.inventory.entries.values().filter(|entry| !entry.is_removed());
        let wanted_uids = &wanted.filter_map(|entry| entry.uid.clone()).collect();
        let mut tally = Tally::default();
        for ids in waves.into_values() {
            let remaining: Vec<_> = ledger
                .inventory
                .removed()
                .map(|(id, _)| id)
                .filter(|id| !tally.awaiting.contains(*id))
                .collect();
            if let Some(first) = ids
                .first()
                .and_then(|id| removal::must_go_first(id, &remaining))
                .filter(|_| terms.kept_by.is_none())
            {
                ids.iter()
                    .for_each(|id| findings.lingering(id, deleting(format!("waits until {first} is gone"))));
            } else {
                let remover = Remover { pass, terms, neighbours: Neighbours::gather(pass), wanted_uids };
                self.wave(&remover, ids, &mut ledger.inventory, &mut tally, findings).await;
            }
        }
        tally.publish(pass);
        Ok(())
    }

    /// The objects to act on now, by wave. The others go into `findings`.
    fn due(
        &mut self,
        pass: &Pass<'_>,
        inventory: &Inventory,
        terms: &Terms,
        findings: &mut Findings,
    ) -> BTreeMap<u8, Vec<ObjectId>> {
        self.0.retain(|id, _| inventory.entries.get(id).is_some_and(Entry::is_removed));
        let dependent = (terms.after_dependents && terms.kept_by.is_none())
            .then(|| peers::leaving_dependent(pass))
            .flatten();
        let (now, mut waves) = (Instant::now(), BTreeMap::<_, Vec<_>>::new());
        for (id, holder) in inventory.removed() {
            let leaving = self.0.entry(id.clone()).or_insert(Leaving { since: now, retry: None });
            let blocker = match (holder, &dependent) {
                (Some(holder), _) => Some(deleting(format!("its removal is held until {holder} is applied"))),
                (_, Some(dependent)) => Some(deleting(format!("waits until {dependent} is removed"))),
                _ if !pass.alarm.has_reached(leaving.since + terms.grace) => {
                    Some(deleting("about to be removed"))
                }
                _ => leaving.retry.as_ref().and_then(|retry| retry.holds(pass)),
            };
            match blocker {
                Some(blocker) => findings.lingering(id, blocker),
                None => waves.entry(removal::wave(id)).or_default().push(id.clone()),
            }
        }
        waves
    }

    async fn wave(
        &mut self,
        remover: &Remover<'_>,
        ids: Vec<ObjectId>,
        inventory: &mut Inventory,
        tally: &mut Tally,
        findings: &mut Findings,
    ) {
        let (pass, mut kinds, mut jobs) = (remover.pass, HashMap::new(), Vec::new());
        for id in ids {
            let (Some(entry), Some(leaving)) = (inventory.entries.get(&id), self.0.get_mut(&id)) else {
                continue;
            };
            if let hash_map::Entry::Vacant(slot) = kinds.entry(id.at_version(&entry.version)) {
                let kind = pass.cluster.locate(slot.key()).await;
                slot.insert(kind);
            }
            jobs.push((id, entry.clone(), Attempt::after(leaving.retry.take(), pass)));
        }
        let kinds = &kinds;
        let mut results = concurrently(jobs.into_iter().map(|(id, entry, attempt)| async move {
            let gvk = id.at_version(&entry.version);
            (remover.remove(&id, &entry, &gvk, &kinds[&gvk]).await, id, attempt)
        }));
        // Each result counts at once, so that a deadline finds only what is really left.
        while let Some((result, id, attempt)) = results.next().await {
            match result {
                Ok(Fate::AwaitsHeir(heir)) => {
                    findings.note(&id, deleting(format!("waits for {heir} to take it over")));
                    tally.awaiting.insert(id);
                }
                Ok(Fate::Undecided) => findings.lingering(&id, deleting("about to be removed")),
                Ok(fate) => {
                    attempt.worked(pass);
                    inventory.entries.remove(&id);
                    tally.add(id, &fate);
                }
                Err(failure) => {
                    let failure =
                        if remover.terms.hurried { failure.at_pace(RetryPolicy::Fast) } else { failure };
                    let retry = attempt.failed(failure, pass);
                    findings.lingering(&id, retry.blocker.clone());
                    self.0.entry(id).and_modify(|leaving| leaving.retry = Some(retry));
                }
            }
        }
    }
}

/// The caches may be behind an edit that wants the objects again, or that keeps them.
async fn is_current(pass: &Pass<'_>) -> Result<bool, Error> {
    let (rendered, manifest) =
        (&pass.rendering.manifest, pass.context.manifests.fetch(&pass.manifest).await?);
    if manifest.is_none_or(|own| {
        (&own.metadata.uid, own.generation()) != (&rendered.metadata.uid, rendered.generation())
    }) {
        return Ok(false);
    }
    if rendered.is_deleting() {
        return Ok(true);
    }
    if !pass.context.sources.are_current(&pass.manifest, &pass.rendering.sources).await? {
        return Ok(false);
    }
    if rendered.spec.target_ref.is_some() && pass.rendering.is_fixed() {
        return Ok(true);
    }
    let (cached, target) =
        (pass.resource, pass.context.targets.fetch(&pass.manifest.sibling(&pass.target)).await?);
    Ok(target.is_some_and(|own| {
        (&own.metadata.labels, own.generation()) == (&cached.metadata.labels, cached.generation())
    }))
}

struct Remover<'a> {
    pass: &'a Pass<'a>,
    terms: &'a Terms,
    neighbours: Neighbours<'a>,
    /// One object can be served under two groups, and be dropped under one of them.
    wanted_uids: &'a HashSet<String>,
}

impl Remover<'_> {
    async fn remove(
        &self,
        id: &ObjectId,
        entry: &Entry,
        gvk: &Gvk,
        kind: &Result<KindState, cluster::Error>,
    ) -> Result<Fate, Failure> {
        let waiting = |message: String| Failure::new(Reason::Deleting, message, RetryPolicy::Normal);
        let resource = match kind {
            Ok(KindState::Served(resource)) if resource.namespaced != id.namespace.is_empty() => resource,
            // A kind with another scope is another definition.
            Ok(KindState::Served(_) | KindState::Gone) => return Ok(Fate::Gone),
            Ok(KindState::NotServed) => {
                return Err(waiting("its kind is defined, but no version of it is served".to_owned()));
            }
            Err(error) => return Err(waiting(format!("cannot discover {}: {error}", gvk.api_version()))),
        };
        let (handle, mut deleted) = (self.pass.cluster.object(resource, id), false);
        for _ in 0..MAX_TRIES {
            let refused = |error: &cluster::Error| {
                waiting(format!("cannot be removed: {}", error.describe(entry.sensitive)))
            };
            let live = handle.get().await.map_err(|error| refused(&error))?;
            let Some(live) = live.filter(|live| !self.wanted_uids.contains(live.uid())) else {
                return Ok(if deleted { Fate::Deleted } else { Fate::Gone });
            };
            let (manager, claim) = (&self.pass.manager, self.neighbours.claim(id, &live));
            let Terms { kept_by, patient, grace, hurried, .. } = *self.terms;
            let policy =
                RemovalPolicy { keep_all: kept_by, grace, awaits_successor: patient, has_deadline: hurried };
            let acted = match removal::decide(id, entry, &live, manager, claim, policy) {
                Removal::Forget => return Ok(if deleted { Fate::Deleted } else { Fate::Gone }),
                Removal::AwaitSuccessor(heir) => {
                    return Ok(Fate::AwaitsHeir(format!("ManagedManifest {heir}")));
                }
                Removal::Delete if live.is_deleting() => {
                    let message = match some_of(live.finalizers()) {
                        none if none.is_empty() => "being deleted".to_owned(),
                        finalizers => format!("being deleted; held by the finalizers {finalizers}"),
                    };
                    return Err(waiting(message).at_pace(RetryPolicy::Fast));
                }
                // This pass may have been slow, and the object be wanted again by now.
                Removal::Delete if self.pass.cues.wishes.has_fired() => return Ok(Fate::Undecided),
                Removal::Delete => handle.delete(&live).await.map(|()| None),
                Removal::Withdraw => self.withdraw(handle, &live).await.map(|_| Some(Fate::Withdrawn)),
                Removal::Keep { reason: why, remove_label: unlabel } => handle
                    .merge_patch(&ownership::disown(&live, manager, unlabel))
                    .await
                    .map(|_| Some(Fate::Kept(why))),
            };
            match acted {
                Ok(Some(fate)) => return Ok(fate),
                Ok(None) => {
                    deleted = true;
                    self.pass.context.metrics.count_objects(Operation::Deleted, 1);
                    tracing::info!(object = %id, "deleted");
                }
                Err(error) if matches!(error.cause(), Cause::Outdated | Cause::ObjectMissing) => {}
                Err(error) => return Err(refused(&error)),
            }
        }
        Err(waiting("it keeps changing".to_owned()))
    }

    async fn withdraw(&self, handle: ObjectApi<'_>, live: &Live) -> Result<Live, cluster::Error> {
        let gvk = &handle.resource.gvk;
        let nothing =
            json!({"apiVersion": gvk.api_version(), "kind": gvk.kind, "metadata": {"name": handle.id.name}});
        match handle.apply(nothing, &self.pass.manager, Guard::Unchanged(live), false).await {
            // The object cannot do without some of our fields, so they stay.
            Err(error) if error.cause() == Cause::Invalid => {
                handle.merge_patch(&ownership::disown(live, &self.pass.manager, false)).await
            }
            result => result,
        }
    }
}

/// What one pass removed, for its events.
#[derive(Default)]
struct Tally {
    deleted: Vec<ObjectId>,
    kept: BTreeMap<KeepReason, Vec<ObjectId>>,
    awaiting: HashSet<ObjectId>,
}

impl Tally {
    fn add(&mut self, id: ObjectId, fate: &Fate) {
        match fate {
            Fate::Deleted => self.deleted.push(id),
            Fate::Kept(why) => self.kept.entry(*why).or_default().push(id),
            Fate::Withdrawn => self.kept.entry(KeepReason::HeldByAnother).or_default().push(id),
            Fate::Gone | Fate::AwaitsHeir(_) | Fate::Undecided => {}
        }
    }

    fn publish(self, pass: &Pass<'_>) {
        let publish = |reason, what: String| {
            pass.context.events.publish(
                &*pass.rendering.manifest,
                reason,
                &format!("target {}: {what}", pass.target),
            );
        };
        if !self.deleted.is_empty() {
            publish(Reason::Pruned, format!("deleted {}", some_of(self.deleted)));
        }
        for (why, ids) in self.kept {
            pass.context.metrics.count_objects(Operation::Kept, ids.len());
            publish(Reason::Kept, format!("kept {}, because {why}", some_of(ids)));
        }
    }
}

fn deleting(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::Deleting, message)
}
