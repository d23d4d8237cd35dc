//! Delivery: making one target hold what one manifest wants.
//!
//! ```text
//! gates ─▶ converge ─▶ look at each object ─▶ write ahead ─▶ apply by stage ─▶ remove ─▶ status
//!
//! teardown: orphan, hand over, or remove until the deadline
//! ```

mod apply;
mod converge;
mod filling;
mod gates;
mod item;
mod ledger;
mod pass;
mod peers;
mod remove;
mod retry;
mod teardown;

use std::sync::Arc;

pub use self::filling::Filling;
use self::{
    converge::Memory,
    filling::Filler,
    ledger::Ledger,
    pass::{Cues, Held, Pass},
    remove::{Removals, Terms},
    teardown::Teardown,
};
use super::{
    Context, Error,
    manifest::{resolve::Rendering, suspension},
    runtime::{
        runner::Reconcile,
        store::{IndexKey, Store, manager_of},
    },
};
use crate::{
    api::{Blocker, Delivery, FINALIZER, Key, Lifecycle, Reason},
    plan::report::{Findings, Report},
    task::{Alarm, Waker},
};

const UNREGISTERED: &str = "its ClusterTarget is gone";

pub struct Reconciler {
    context: Arc<Context>,
    key: Key,
    cues: Cues,
    /// What was learned about the objects. Good for one connection only.
    memory: Option<Memory>,
    /// The watches that the last pass used.
    watches: Held,
    filler: Filler,
    removals: Removals,
    teardown: Option<Teardown>,
}

impl Reconcile for Reconciler {
    type Resource = Delivery;

    fn store(context: &Context) -> &Store<Delivery> {
        &context.deliveries
    }

    fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        let cues = Cues { wishes: waker.child(), recoveries: Arc::default(), waker };
        Self {
            filler: Filler::new(context.clone(), key.clone(), cues.wishes.clone()),
            context,
            key,
            cues,
            memory: None,
            watches: Held::default(),
            removals: Removals::default(),
            teardown: None,
        }
    }

    async fn reconcile(&mut self, delivery: Arc<Delivery>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
        self.cues.wishes.reset();
        if delivery.is_deleting() {
            self.rest();
            return self.tear_down(delivery, alarm).await;
        }
        let delivery = context.deliveries.set_finalizer(delivery, true).await?;
        if self.awaits_predecessor(&delivery) {
            return Ok(());
        }
        let manifest = delivery.manifest_key();
        let mut ledger = Ledger::open(context.clone(), delivery);
        let report = match context.renderings.get(&manifest, &self.cues.wishes) {
            Some(rendering) => self.deliver(&rendering, &mut ledger, alarm).await?,
            None if context.manifests.get(&manifest, &self.cues.waker).is_some() => None,
            None => {
                let message = format!("ManagedManifest {} not found", manifest.name);
                Some(self.blocked(Blocker::new(Reason::WaitingForSource, message)))
            }
        };
        match report {
            Some(report) => ledger.save(report).await,
            None => Ok(()),
        }
    }
}

impl Reconciler {
    /// `None` if there is nothing to report, because what this pass needs is about to change.
    async fn deliver(
        &mut self,
        rendering: &Arc<Rendering>,
        ledger: &mut Ledger,
        alarm: &Alarm,
    ) -> Result<Option<Report>, Error> {
        let (context, key) = (self.context.clone(), ledger.delivery().target_key());
        if rendering.manifest.is_deleting() {
            return Ok(None);
        }
        let target = context.targets.get(&key, &self.cues.wishes);
        let selected = rendering.selects(&key.name, target.as_deref());
        ledger.follow(rendering, selected.then(|| rendering.revision_for(target.as_deref())));
        let Some(target) = target else {
            return Ok(Some(self.blocked(unregistered(rendering, selected, ledger))));
        };
        let connection = context.connections.get(&key, &self.cues.waker);
        let cluster = match &connection {
            _ if rendering.manifest.spec.suspended() => Some(Err(suspension())),
            connection => connection.as_ref().map(|connection| connection.open(&target)),
        };
        let Some(Ok(cluster)) = cluster else {
            // Others on that cluster need to know what this Delivery wants, even while it waits.
            self.filler.fill(rendering, &target, None, alarm).await.ok();
            // Without a connection, the first attempt to connect is under way, and there is nothing new to say.
            let unreadable =
                rendering.content.as_ref().err().filter(|_| selected && !rendering.manifest.spec.suspended());
            return Ok(unreadable
                .cloned()
                .or(cluster.and_then(Result::err))
                .map(|blocker| self.blocked(blocker)));
        };
        let pass = Pass::new(&context, rendering, &target, cluster, self.cues.clone(), alarm);
        let report = tokio::select! {
            biased;
            () = interruption(&pass, self.key.clone()) => None,
            report = self.work(&pass, selected, ledger) => Some(report?),
        };
        self.watches = pass.into_watches();
        // What an interrupted pass did apply is not applied again.
        Ok(report
            .or_else(|| ledger.has_changed().then(|| Blocker::new(Reason::Progressing, "applying").into())))
    }

    async fn work(&mut self, pass: &Pass<'_>, selected: bool, ledger: &mut Ledger) -> Result<Report, Error> {
        let mut findings = Findings::default();
        ledger.bind(pass);
        let terms = if selected {
            let filling = self.filler.fill(pass.rendering, pass.resource, Some(pass.cluster), pass.alarm);
            let held = match filling.await {
                Ok(objects) => {
                    let memory = Memory::renew(&mut self.memory, pass, &objects);
                    converge::run(pass, &objects, ledger, memory, &mut findings).await?
                }
                Err(blocker) => Err(blocker),
            };
            if let Err(blocker) = held {
                return Ok(blocker.into());
            }
            Terms::lasting(crate::plan::removal::RemovalPolicy::for_prune(pass.spec()).keep_all)
        } else {
            self.memory = None;
            ledger.inventory.remove_all();
            Terms {
                after_dependents: true,
                ..Terms::lasting(crate::plan::removal::RemovalPolicy::for_leaving(pass.spec()).keep_all)
            }
        };
        self.removals.run(pass, ledger, &terms, &mut findings).await?;
        Ok(findings.into_report())
    }

    /// A Delivery that replaces another starts when it has inherited the inventory.
    fn awaits_predecessor(&self, delivery: &Delivery) -> bool {
        let manager = manager_of(&delivery.manifest_key(), &delivery.spec.target_name);
        let siblings = self.context.deliveries.find(&IndexKey::ManagedAs(manager), &self.cues.waker);
        siblings.iter().any(|sibling| sibling.is_deleting() && sibling.has_finalizer(FINALIZER))
    }

    fn blocked(&mut self, blocker: Blocker) -> Report {
        self.rest();
        blocker.into()
    }

    fn rest(&mut self) {
        (self.memory, self.watches) = (None, Held::default());
    }
}

/// A target that is deleted is not thereby deselected: its objects stay.
fn unregistered(rendering: &Rendering, selected: bool, ledger: &mut Ledger) -> Blocker {
    let manifest = Some(&*rendering.manifest);
    match rendering.manifest.spec.target_ref {
        _ if rendering.manifest.spec.suspended() => return suspension(),
        _ if selected => {}
        Some(_) => ledger.abandon(manifest, UNREGISTERED),
        None => ledger.orphan(manifest, UNREGISTERED),
    }
    Blocker::new(
        Reason::WaitingForTarget,
        format!("target {}: ClusterTarget not found", ledger.delivery().spec.target_name),
    )
}

/// Ends when a pass must stop at once. The inventory was written ahead, so it may stop anywhere.
async fn interruption(pass: &Pass<'_>, delivery: Key) {
    let waker = Waker::default();
    loop {
        waker.reset();
        let is_deleted = pass.context.deliveries.get(&delivery, &waker).is_none_or(|own| own.is_deleting());
        let rendering = pass.context.renderings.get(&pass.manifest, &waker);
        if is_deleted || rendering.is_none_or(|rendering| rendering.manifest.spec.suspended()) {
            return;
        }
        tokio::select! {
            () = pass.cluster.closed() => return,
            () = waker.woken() => {}
        }
    }
}
