//! Bringing the wanted objects onto the target.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use tokio::time::Instant;

use super::{
    gates,
    item::{Item, Recollection, Site},
    ledger::Ledger,
    pass::Pass,
    retry::Kinds,
};
use crate::{
    api::{Blocker, Reason},
    cluster::{Cluster, ServedKind},
    controller::Error,
    object::{Desired, Gvk, ObjectId, Stage},
    plan::{action, inventory::Inventory, report::Findings},
    render::{Objects, require_same},
    task::concurrently,
};

/// What earlier passes have learned, so that this one need not ask again.
pub struct Memory {
    cluster: Weak<Cluster>,
    wanted: Weak<Objects>,
    reconcile_request: Option<String>,
    kinds: Kinds,
    objects: HashMap<ObjectId, Recollection>,
    resync_at: Instant,
}

impl Memory {
    /// Drops what a new connection or a changed manifest has made doubtful.
    pub fn renew<'a>(slot: &'a mut Option<Self>, pass: &Pass<'_>, objects: &Arc<Objects>) -> &'a mut Self {
        let (cluster, wanted) = (Arc::downgrade(pass.cluster), Arc::downgrade(objects));
        slot.take_if(|memory| !memory.cluster.ptr_eq(&cluster));
        let memory = slot.get_or_insert_with(|| Self {
            cluster,
            wanted: Weak::new(),
            reconcile_request: None,
            kinds: Kinds::default(),
            objects: HashMap::new(),
            resync_at: next_resync(pass.context.settings.resync_interval),
        });
        if !memory.wanted.ptr_eq(&wanted) || memory.reconcile_request != pass.reconcile_request {
            memory.objects.values_mut().for_each(Recollection::forget_conclusions);
            memory.kinds = Kinds::default();
            (memory.wanted, memory.reconcile_request) = (wanted, pass.reconcile_request.clone());
        }
        memory
    }
}

fn next_resync(interval: Duration) -> Instant {
    Instant::now() + interval.mul_f64(0.9 + fastrand::f64() / 5.0)
}

/// The inner error holds back the whole manifest. What holds back one object goes into `findings`.
pub async fn run(
    pass: &Pass<'_>,
    objects: &Objects,
    ledger: &mut Ledger,
    memory: &mut Memory,
    findings: &mut Findings,
) -> Result<Result<(), Blocker>, Error> {
    if !ledger.is_admitted()
        && let Err(blocker) = gates::check(pass, &mut memory.kinds).await
    {
        return Ok(Err(blocker));
    }
    ledger.admit();
    let sites = find_sites(pass, objects, &mut memory.kinds).await;
    let wanted = match follow(objects, &sites, &mut ledger.inventory) {
        Ok(wanted) => wanted,
        Err(blocker) => return Ok(Err(blocker)),
    };
    ledger.honour_reconcile_request(pass);

    let mut recollections = std::mem::take(&mut memory.objects);
    let mut items: Vec<_> = wanted
        .into_iter()
        .map(|(id, object)| {
            let entry = ledger.inventory.entries.get(&id).cloned().unwrap_or_default();
            Item::new(
                pass,
                object,
                &sites[&object.gvk()],
                entry,
                recollections.remove(&id).unwrap_or_default(),
                id,
            )
        })
        .collect();
    let resync = pass.alarm.has_reached(memory.resync_at);
    if resync {
        memory.resync_at = next_resync(pass.context.settings.resync_interval);
        pass.alarm.set(memory.resync_at);
    }

    concurrently(items.iter_mut().map(|item| item.plan(resync))).count().await;
    items.iter().for_each(|item| record(item, &mut ledger.inventory));
    let due = items.iter().filter(|item| item.is_due()).count();
    if due > 0 {
        if let Err(blocker) = confirm_identity(pass).await {
            return Ok(Err(blocker));
        }
        ledger.write_ahead(due).await?;
        for stage in [Stage::Definitions, Stage::Configuration, Stage::Rest, Stage::Interceptors] {
            apply_stage(&mut items, stage, &mut ledger.inventory).await;
        }
    }
    for item in items {
        let (id, recollection) = item.finish(findings);
        memory.objects.extend(recollection.map(|recollection| (id, recollection)));
    }
    Ok(Ok(()))
}

async fn find_sites(
    pass: &Pass<'_>,
    objects: &Objects,
    kinds: &mut Kinds,
) -> HashMap<Gvk, Result<Site, Blocker>> {
    let mut homes = HashMap::<Gvk, Option<&str>>::new();
    for object in objects.iter() {
        homes
            .entry(object.gvk())
            .or_insert(Some(&object.id.namespace))
            .take_if(|own| *own != object.id.namespace);
    }
    let mut sites = HashMap::new();
    for (gvk, home) in homes {
        let site = |resource: Arc<ServedKind>| Site {
            watch: pass.watch_managed(&resource, home.filter(|_| resource.namespaced)),
            resource,
        };
        let found = kinds.resolve(&gvk, pass).await.map(site);
        sites.insert(gvk, found);
    }
    sites
}

/// Gives each object its identity on this target, and brings the inventory in line.
fn follow<'a>(
    objects: &'a Objects,
    sites: &HashMap<Gvk, Result<Site, Blocker>>,
    inventory: &mut Inventory,
) -> Result<BTreeMap<ObjectId, &'a Desired>, Blocker> {
    let mut wanted = BTreeMap::new();
    for object in objects.iter() {
        let id = match &sites[&object.gvk()] {
            Ok(site) => object.id.scoped(site.resource.namespaced),
            Err(_) => inventory.last_identity(object),
        };
        // Two namespaces in the text do not make two cluster-scoped objects.
        if let Some(first) = wanted.insert(id, object) {
            require_same(first, object)?;
        }
    }
    let mut next = inventory.clone();
    next.follow(wanted.iter().map(|(id, object)| (id, *object)));
    if !next.fits() {
        return Err(Blocker::invalid(
            "the list of objects, old and new, does not fit into a Delivery; split the manifest",
        ));
    }
    *inventory = next;
    Ok(wanted)
}

/// Another cluster may have taken the address since the target last looked.
async fn confirm_identity(pass: &Pass<'_>) -> Result<(), Blocker> {
    if pass.resource.spec.cluster_id.is_none() || pass.cluster.is_itself().await {
        return Ok(());
    }
    pass.alarm.set(Instant::now() + Duration::from_secs(1));
    Err(Blocker::new(
        Reason::WaitingForTarget,
        format!("target {}: its clusterID cannot be confirmed", pass.target),
    ))
}

async fn apply_stage(items: &mut [Item<'_>], stage: Stage, inventory: &mut Inventory) {
    let mut due: Vec<_> = items.iter_mut().filter(|item| item.is_due() && item.id.stage() == stage).collect();
    if due.is_empty() {
        return;
    }
    for item in &mut due {
        if let Some(workload) = action::missing_backend(item.object, &inventory.entries) {
            item.postpone(Blocker::new(Reason::Progressing, format!("waits until {workload} is applied")));
        }
    }
    let mut applied = concurrently(due.into_iter().map(async |item| {
        item.apply().await;
        item
    }));
    while let Some(item) = applied.next().await {
        record(item, inventory);
    }
}

fn record(item: &Item<'_>, inventory: &mut Inventory) {
    if let Some(entry) = inventory.entries.get_mut(&item.id).filter(|entry| **entry != item.entry) {
        entry.clone_from(&item.entry);
    }
}
