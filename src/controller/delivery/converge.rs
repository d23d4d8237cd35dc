//! Bringing the wanted objects onto the target.

use std::{
    collections::{BTreeMap, HashMap, hash_map},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures::StreamExt;

use super::{
    gates,
    item::{Item, Recollection, Site},
    ledger::Ledger,
    pass::Pass,
    retry::Kinds,
};
use crate::{
    api::{Blocker, Reason},
    cluster::{Cluster, Scope},
    controller::{
        Error, concurrently,
        rendering::{Content, Rendering},
    },
    manifest::require_same,
    object::{Desired, Gvk, ObjectId, Stage},
    plan::{inventory::Inventory, report::Findings, step},
};

/// What earlier passes have learned, so that this one need not ask again.
pub struct Memory {
    cluster: Weak<Cluster>,
    rendering: Weak<Rendering>,
    reconcile_request: Option<String>,
    kinds: Kinds,
    objects: HashMap<ObjectId, Recollection>,
    resync_at: Instant,
}

impl Memory {
    /// Drops what a new connection or a changed manifest has made doubtful.
    pub fn renew<'a>(slot: &'a mut Option<Self>, pass: &Pass<'_>) -> &'a mut Self {
        let (cluster, rendering) = (Arc::downgrade(pass.cluster), Arc::downgrade(pass.rendering));
        slot.take_if(|memory| !memory.cluster.ptr_eq(&cluster));
        let memory = slot.get_or_insert_with(|| Self {
            cluster,
            rendering: Weak::new(),
            reconcile_request: None,
            kinds: Kinds::default(),
            objects: HashMap::new(),
            resync_at: next_resync(pass.context.settings.resync_interval),
        });
        if !memory.rendering.ptr_eq(&rendering) || memory.reconcile_request != pass.reconcile_request {
            memory.objects.values_mut().for_each(Recollection::forget_conclusions);
            memory.kinds = Kinds::default();
            (memory.rendering, memory.reconcile_request) = (rendering, pass.reconcile_request.clone());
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
    content: &Content,
    ledger: &mut Ledger,
    memory: &mut Memory,
    findings: &mut Findings,
) -> Result<Result<(), Blocker>, Error> {
    let is_applied =
        ledger.delivery().verdict_on(&pass.rendering.revision).is_some_and(|verdict| verdict.applied);
    if !is_applied && let Err(blocker) = gates::check(pass, content, &mut memory.kinds).await {
        return Ok(Err(blocker));
    }
    let sites = find_sites(pass, content, &mut memory.kinds).await;
    let wanted = match follow(content, &sites, &mut ledger.inventory) {
        Ok(wanted) => wanted,
        Err(blocker) => return Ok(Err(blocker)),
    };
    ledger.honour_reconcile_request(pass);

    let mut recollections = std::mem::take(&mut memory.objects);
    let mut items: Vec<_> = wanted
        .into_iter()
        .map(|(id, object)| {
            let entry = ledger.inventory.entries.get(&id).cloned().unwrap_or_default();
            let (site, check) = (&sites[&object.gvk()], content.checks.get(&id));
            Item::new(pass, object, site, check, entry, recollections.remove(&id).unwrap_or_default(), id)
        })
        .collect();
    let resync = pass.alarm.has_reached(memory.resync_at);
    if resync {
        memory.resync_at = next_resync(pass.context.settings.resync_interval);
        pass.alarm.set(memory.resync_at);
    }

    concurrently(items.iter_mut().map(|item| item.plan(resync))).count().await;
    record(&items, &mut ledger.inventory);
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
    content: &Content,
    kinds: &mut Kinds,
) -> HashMap<Gvk, Result<Site, Blocker>> {
    let mut sites = HashMap::new();
    for object in content.objects.iter() {
        if let hash_map::Entry::Vacant(slot) = sites.entry(object.gvk()) {
            let resource = kinds.resolve(slot.key(), pass).await;
            slot.insert(
                resource.map(|resource| Site { watch: pass.watch(&resource, Scope::Managed), resource }),
            );
        }
    }
    sites
}

/// Gives each object its identity on this target, and brings the inventory in line.
fn follow<'a>(
    content: &'a Content,
    sites: &HashMap<Gvk, Result<Site, Blocker>>,
    inventory: &mut Inventory,
) -> Result<BTreeMap<ObjectId, &'a Desired>, Blocker> {
    let mut wanted = BTreeMap::new();
    for object in content.objects.iter() {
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
    if !pass.is_pinned || pass.cluster.is_itself().await {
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
        if let Some(workload) = step::missing_backend(item.object, &inventory.entries) {
            item.postpone(Blocker::new(Reason::Progressing, format!("waits until {workload} is applied")));
        }
    }
    concurrently(due.into_iter().map(Item::apply)).count().await;
    record(items, inventory);
}

fn record(items: &[Item<'_>], inventory: &mut Inventory) {
    for item in items {
        if let Some(entry) = inventory.entries.get_mut(&item.id).filter(|entry| **entry != item.entry) {
            entry.clone_from(&item.entry);
        }
    }
}
