//! The end of a Delivery. It always comes, and removes objects only if their manifest is going too.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Resource, ResourceExt, api::PartialObjectMeta};
use tokio::time::Instant;

use super::{Reconciler, UNREGISTERED, ledger::Ledger, pass::Pass, remove::Terms};
use crate::{
    api::{
        Blocker, Delivery, FINALIZER, Key, Lifecycle, ManagedManifest, Reason, crd,
        manifest::ManagedManifestSpec,
    },
    cluster::Cluster,
    controller::{
        Context, Error,
        manifest::{is_owned_by, new_delivery, resolve::Rendering},
        runtime::store::{IndexKey, StoredKind, manager_of},
    },
    plan::{
        removal::GRACE,
        report::{Findings, Report},
    },
    task::{Alarm, Waker},
};

/// How long a teardown waits for another manifest to take an object over.
const HEIR_PATIENCE: Duration = Duration::from_secs(15);

pub struct Teardown {
    started: Instant,
    /// The manifest, once it is certain that its objects are to go.
    condemned: Option<Arc<ManagedManifest>>,
    /// Serves until the deadline, even if the target loses its credentials meanwhile.
    cluster: Option<Arc<Cluster>>,
}

/// Why a Delivery is being deleted.
enum Occasion {
    /// Its manifest or its namespace is being deleted.
    Teardown(ManagedManifest),
    /// It alone was deleted.
    Replacement(ManagedManifest),
    /// Nothing says that the objects should go.
    Orphaning(Option<ManagedManifest>, &'static str),
}

enum Progress {
    Done,
    /// With what to report, if anything.
    Pending(Option<Report>),
}

impl Reconciler {
    pub(super) async fn tear_down(&mut self, delivery: Arc<Delivery>, alarm: &Alarm) -> Result<(), Error> {
        if !delivery.has_finalizer(FINALIZER) {
            return Ok(());
        }
        let context = self.context.clone();
        let mut ledger = Ledger::open(context.clone(), delivery);
        let mut teardown = self.teardown.take().unwrap_or(Teardown {
            started: Instant::now(),
            condemned: None,
            cluster: None,
        });
        let progress = self.advance(&mut teardown, &mut ledger, alarm).await;
        self.teardown = Some(teardown);
        match progress? {
            Progress::Done => {
                context.deliveries.set_finalizer(ledger.delivery().clone(), false).await.map(drop)
            }
            Progress::Pending(Some(report)) => ledger.save(report).await,
            Progress::Pending(None) => Ok(()),
        }
    }

    async fn advance(
        &mut self,
        teardown: &mut Teardown,
        ledger: &mut Ledger,
        alarm: &Alarm,
    ) -> Result<Progress, Error> {
        if !ledger.inventory.entries.values().any(|entry| entry.sent) {
            return Ok(Progress::Done);
        }
        let (context, key) = (self.context.clone(), ledger.delivery().manifest_key());
        // The policy and the timeout may be edited while the deletion runs.
        let rendering = context.renderings.get(&key, &self.cues.wishes);
        let manifest =
            rendering.as_ref().map(|own| own.manifest.clone()).or_else(|| teardown.condemned.clone());
        let timeout =
            manifest.as_ref().map_or(&ManagedManifestSpec::default(), |own| &own.spec).deletion_timeout();
        let deadline = teardown.started + timeout;

        if teardown.condemned.is_none() {
            match occasion(&context, ledger.delivery()).await {
                Ok(Occasion::Teardown(manifest)) => teardown.condemned = Some(Arc::new(manifest)),
                Ok(Occasion::Replacement(manifest)) => {
                    return self.hand_over(&manifest, ledger.delivery()).await;
                }
                Ok(Occasion::Orphaning(manifest, why)) => {
                    ledger.orphan(manifest.as_ref(), why);
                    return Ok(Progress::Done);
                }
                Err(error) if !alarm.has_reached(deadline) => return Err(error),
                Err(error) => {
                    ledger.abandon(
                        manifest.as_deref(),
                        &format!("it is unclear why its Delivery was deleted: {error}"),
                    );
                    return Ok(Progress::Done);
                }
            }
        }
        let cleaned = match &rendering {
            Some(rendering) => {
                let cleaning = self.clean(rendering, teardown, ledger, alarm);
                tokio::time::timeout_at(deadline, cleaning).await.ok()
            }
            None => None,
        };
        let progress = cleaned.unwrap_or(Ok(Progress::Pending(None)));
        if matches!(progress, Ok(Progress::Done)) || !alarm.has_reached(deadline) {
            return progress;
        }
        let last_word = match progress {
            Ok(Progress::Pending(Some(report))) => report.verdict.ready.err().map(|blocker| blocker.message),
            _ => ledger.delivery().ready().map(|ready| ready.message.clone()),
        };
        let why = format!("spec.deletionTimeout ran out: {}", last_word.unwrap_or_default());
        ledger.abandon(manifest.as_deref().or(teardown.condemned.as_deref()), &why);
        Ok(Progress::Done)
    }

    async fn clean(
        &mut self,
        rendering: &Arc<Rendering>,
        teardown: &mut Teardown,
        ledger: &mut Ledger,
        alarm: &Alarm,
    ) -> Result<Progress, Error> {
        let (context, manifest) = (self.context.clone(), &*rendering.manifest);
        let kept_by = crate::plan::removal::RemovalPolicy::for_leaving(&manifest.spec).keep_all;
        let orphans = kept_by.is_some();
        let key = ledger.delivery().target_key();
        let target = context.targets.get(&key, &self.cues.wishes);
        ledger.follow(rendering, Some(rendering.revision_for(target.as_deref())));
        if manifest.spec.suspended() {
            return Ok(orphaned(ledger, manifest, "the ManagedManifest is suspended"));
        }
        let target = match target {
            Some(target) if target.spec.suspended() => {
                return Ok(orphaned(ledger, manifest, "the ClusterTarget is suspended"));
            }
            Some(target) => target,
            None if orphans => return Ok(orphaned(ledger, manifest, "spec.deletionPolicy is Orphan")),
            None => {
                ledger.abandon(Some(manifest), UNREGISTERED);
                return Ok(Progress::Done);
            }
        };
        context.connections.get(&key, &self.cues.waker);
        // A pass that hangs on a dead connection must not sit out a new one.
        let relinked = Waker::default();
        let Some(connection) = context.connections.get(&key, &relinked) else {
            return Ok(Progress::Pending(None));
        };
        let cluster = match &connection.cluster {
            Ok(cluster) => Ok(cluster),
            // The address may lead to another cluster by now.
            Err(blocker) if blocker.reason == Reason::ClusterMismatch => Err(blocker),
            Err(blocker) => {
                connection.cleanup_connection.as_ref().or(teardown.cluster.as_ref()).ok_or(blocker)
            }
        };
        let cluster = match cluster {
            Ok(cluster) => cluster.clone(),
            Err(_) if orphans => return Ok(orphaned(ledger, manifest, "spec.deletionPolicy is Orphan")),
            Err(blocker) => {
                let waiting =
                    Blocker::new(Reason::Deleting, format!("waits for the cluster: {}", blocker.message));
                return Ok(Progress::Pending(Some(waiting.into())));
            }
        };
        teardown.cluster = Some(cluster.clone());

        let pass = Pass::new(&context, rendering, &target, &cluster, self.cues.clone(), alarm);
        ledger.bind(&pass);
        ledger.inventory.remove_all();
        let half = manifest.spec.deletion_timeout() / 2;
        let terms = Terms {
            grace: if orphans { Duration::ZERO } else { GRACE.min(half) },
            kept_by,
            patient: !alarm.has_reached(teardown.started + HEIR_PATIENCE.min(half)),
            hurried: true,
            after_dependents: true,
        };
        let mut findings = Findings::default();
        tokio::select! {
            result = self.removals.run(&pass, ledger, &terms, &mut findings) => result?,
            () = relinked.woken() => return Ok(Progress::Pending(None)),
        }
        if orphans || ledger.inventory.entries.is_empty() {
            return Ok(orphaned(ledger, manifest, "spec.deletionPolicy is Orphan"));
        }
        Ok(Progress::Pending(Some(findings.into_teardown_report())))
    }

    /// Passes the inventory on. It is never only in memory, so a crash in between loses nothing.
    async fn hand_over(
        &self,
        manifest: &ManagedManifest,
        delivery: &Arc<Delivery>,
    ) -> Result<Progress, Error> {
        let (store, target) = (&self.context.deliveries, &delivery.spec.target_name);
        let siblings =
            store.find(&IndexKey::ManagedAs(manager_of(&delivery.manifest_key(), target)), &self.cues.waker);
        let Some(heir) = siblings.into_iter().find(|sibling| !sibling.is_deleting()) else {
            store.create(&new_delivery(manifest, target, &delivery.uid().unwrap_or_default())).await?;
            return Ok(Progress::Pending(None));
        };
        let ledger_of = |delivery| Ledger::open(self.context.clone(), delivery);
        ledger_of(heir).inherit(ledger_of(delivery.clone())).await?;
        Ok(Progress::Done)
    }
}

fn orphaned(ledger: &mut Ledger, manifest: &ManagedManifest, why: &str) -> Progress {
    ledger.orphan(Some(manifest), why);
    Progress::Done
}

/// Reads past the caches, because each of these deletions reaches its cache at another time.
async fn occasion(context: &Context, delivery: &Delivery) -> Result<Occasion, Error> {
    let key = delivery.manifest_key();
    let manifest = context.manifests.fetch(&key).await?;
    // After the manifest: if its deletion is due to a CRD's, that one shows by now.
    for name in crd::names() {
        if is_going::<CustomResourceDefinition>(context, name).await? {
            return Ok(Occasion::Orphaning(manifest, "whenready's CRDs are being deleted"));
        }
    }
    let Some(manifest) = manifest else {
        return Ok(Occasion::Orphaning(None, "its ManagedManifest is gone"));
    };
    if !manifest.is_deleting() && !is_going::<Namespace>(context, &key.namespace).await? {
        return Ok(Occasion::Replacement(manifest));
    }
    // The garbage collector takes the owner off the Delivery, and then its finalizer off the manifest.
    let current = context.deliveries.fetch(&Key::of(delivery)).await?;
    if manifest.has_finalizer("orphan") || !current.is_some_and(|current| is_owned_by(&current, &manifest)) {
        return Ok(Occasion::Orphaning(
            Some(manifest),
            "the ManagedManifest was deleted with --cascade=orphan",
        ));
    }
    Ok(Occasion::Teardown(manifest))
}

async fn is_going<K>(context: &Context, name: &str) -> Result<bool, Error>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug,
{
    let found = Api::<PartialObjectMeta<K>>::all(context.client.clone()).get_opt(name).await;
    Ok(found.map_err(Error::during("read a CRD or a namespace"))?.is_none_or(|found| found.is_deleting()))
}
