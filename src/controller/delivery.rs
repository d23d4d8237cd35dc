//! Delivery: making one target hold what one manifest wants.
//!
//! ```text
//! gates ─▶ converge ─▶ look at each object ─▶ write ahead ─▶ apply by stage ─▶ remove ─▶ status
//!
//! teardown: orphan, hand over, or remove until the deadline
//! ```

mod apply;
mod converge;
mod gates;
mod item;
mod ledger;
mod pass;
mod peers;
mod remove;
mod retry;
mod teardown;

use std::sync::Arc;

use self::{
    converge::Memory,
    ledger::Ledger,
    pass::{Held, Pass},
    remove::{Removals, Terms},
    teardown::Teardown,
};
use super::{
    Context, Error,
    manifest::suspension,
    rendering::Rendering,
    runner::Reconcile,
    store::{Store, Term, manager_of},
};
use crate::{
    api::{Blocker, Delivery, Key, Lifecycle, Reason, manifest::DeletionPolicy},
    cluster::Cluster,
    fleet::Link,
    plan::report::{Findings, Report},
    wake::{Alarm, Waker},
};

pub struct Reconciler {
    context: Arc<Context>,
    key: Key,
    waker: Waker,
    /// What was learned about the objects. Good for one connection only.
    memory: Option<Memory>,
    /// The watches that the last pass used.
    watches: Held,
    removals: Removals,
    teardown: Option<Teardown>,
}

impl Reconcile for Reconciler {
    type Resource = Delivery;

    fn store(context: &Context) -> &Store<Delivery> {
        &context.deliveries
    }

    fn new(context: Arc<Context>, key: Key, waker: Waker) -> Self {
        Self {
            context,
            key,
            waker,
            memory: None,
            watches: Held::default(),
            removals: Removals::default(),
            teardown: None,
        }
    }

    async fn reconcile(&mut self, delivery: Arc<Delivery>, alarm: &Alarm) -> Result<(), Error> {
        let context = self.context.clone();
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
        let report = match context.renderings.get(&manifest, &self.waker) {
            Some(rendering) => {
                ledger.speak_of(&rendering);
                self.deliver(&rendering, &mut ledger, alarm).await?
            }
            None if context.manifests.get(&manifest, &self.waker).is_some() => None,
            None => self.blocked(Blocker::new(
                Reason::WaitingForSource,
                format!("ManagedManifest {} not found", manifest.name),
            )),
        };
        match report {
            Some(report) => ledger.save(report).await,
            None => Ok(()),
        }
    }
}

/// What a Delivery finds in place of its target.
enum Destination {
    Linked(Link),
    /// The first attempt to connect is under way. There is nothing new to say yet.
    Connecting,
    Unregistered,
}

impl Reconciler {
    /// `None` if there is nothing to report, because what this pass needs is about to change.
    async fn deliver(
        &mut self,
        rendering: &Arc<Rendering>,
        ledger: &mut Ledger,
        alarm: &Alarm,
    ) -> Result<Option<Report>, Error> {
        let (spec, target) = (&rendering.manifest.spec, ledger.delivery().target_key());
        if rendering.manifest.is_deleting() {
            return Ok(None);
        }
        if spec.suspended() {
            return Ok(self.blocked(suspension()));
        }
        let selected = rendering.selects(&target.name);
        if !selected {
            ledger.inventory.remove_all();
        }
        let link = match self.destination(&target) {
            Destination::Linked(link) => link,
            Destination::Connecting => return Ok(None),
            Destination::Unregistered => {
                if !selected {
                    ledger.abandon(Some(&rendering.manifest), UNREGISTERED);
                }
                let message = format!("target {}: ClusterTarget not found", target.name);
                return Ok(self.blocked(Blocker::new(Reason::WaitingForTarget, message)));
            }
        };
        let cluster = match (&rendering.content, link.open()) {
            (Err(blocker), _) if selected => return Ok(self.blocked(blocker.clone())),
            (_, Err(blocker)) => return Ok(self.blocked(blocker)),
            (_, Ok(cluster)) => cluster,
        };
        let context = self.context.clone();
        let pass = Pass::new(&context, rendering, &link.target, cluster, self.waker.clone(), alarm);
        let report = tokio::select! {
            biased;
            () = interruption(&context, &self.key.clone(), &ledger.delivery().manifest_key(), cluster) => None,
            report = self.work(&pass, ledger) => Some(report?),
        };
        self.watches = pass.into_watches();
        Ok(report)
    }

    async fn work(&mut self, pass: &Pass<'_>, ledger: &mut Ledger) -> Result<Report, Error> {
        let (spec, mut findings) = (&pass.rendering.manifest.spec, Findings::default());
        ledger.bind(pass);
        let terms = match &pass.rendering.content {
            Ok(content) if pass.rendering.selects(&pass.target) => {
                let memory = Memory::renew(&mut self.memory, pass);
                if let Err(blocker) = converge::run(pass, content, ledger, memory, &mut findings).await? {
                    return Ok(blocker.into());
                }
                Terms::lasting((spec.prune == Some(false)).then_some("spec.prune is false"))
            }
            _ => {
                self.memory = None;
                let orphans = spec.deletion_policy == Some(DeletionPolicy::Orphan);
                Terms { after_dependents: true, ..Terms::lasting(orphans.then_some(remove::ORPHAN_POLICY)) }
            }
        };
        self.removals.run(pass, ledger, &terms, &mut findings).await?;
        Ok(findings.into_report())
    }

    fn destination(&self, target: &Key) -> Destination {
        match self.context.fleet.get(target, &self.waker) {
            Some(link) => Destination::Linked(link),
            None if self.context.targets.get(target, &self.waker).is_some() => Destination::Connecting,
            None => Destination::Unregistered,
        }
    }

    /// A Delivery that replaces another starts when it has inherited the inventory.
    fn awaits_predecessor(&self, delivery: &Delivery) -> bool {
        let manager = manager_of(&delivery.manifest_key(), &delivery.spec.target_name);
        let siblings = self.context.deliveries.find(&Term::ManagedAs(manager), &self.waker);
        siblings.iter().any(|sibling| sibling.is_deleting() && sibling.has_finalizer(crate::api::FINALIZER))
    }

    #[expect(clippy::unnecessary_wraps, reason = "every caller returns it as its report")]
    fn blocked(&mut self, blocker: Blocker) -> Option<Report> {
        self.rest();
        Some(blocker.into())
    }

    fn rest(&mut self) {
        (self.memory, self.watches) = (None, Held::default());
    }
}

const UNREGISTERED: &str = "its ClusterTarget is gone";

/// Ends when a pass must stop at once. The inventory was written ahead, so it may stop anywhere.
fn interruption<'a>(
    context: &'a Context,
    key: &Key,
    manifest: &Key,
    cluster: &'a Cluster,
) -> impl Future<Output = ()> + use<'a> {
    let (key, manifest, waker) = (key.clone(), manifest.clone(), Waker::default());
    async move {
        loop {
            waker.reset();
            let is_deleted =
                context.deliveries.get(&key, &waker).is_none_or(|delivery| delivery.is_deleting());
            let rendering = context.renderings.get(&manifest, &waker);
            if is_deleted || rendering.is_none_or(|rendering| rendering.manifest.spec.suspended()) {
                return;
            }
            tokio::select! {
                () = cluster.closed() => return,
                () = waker.woken() => {}
            }
        }
    }
}
