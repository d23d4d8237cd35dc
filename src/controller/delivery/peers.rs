//! What other Deliveries want on the same cluster.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{Filling, apply::Apply, pass::Pass};
use crate::{
    api::{Delivery, Key, Lifecycle, manifest::AdoptionPolicy},
    controller::{
        Context,
        manifest::resolve::Content,
        runtime::store::{IndexKey, manager_of},
    },
    object::{Live, Manager, ObjectId, fields, live::Owner},
    plan::{claim::Claim, inventory::Inventory},
    render::Objects,
    task::Waker,
};

/// What a Delivery wants on its target.
enum Wish {
    Nothing,
    These(Arc<Objects>),
    /// Its manifest cannot be read or filled in just now, so it goes on wanting what it has, and what
    /// the template names.
    AsBefore(Option<Arc<Content>>),
    /// Its manifest has not been looked at yet.
    Unknown,
}

fn wish(context: &Context, delivery: &Delivery, waker: &Waker) -> Wish {
    let (key, name) = (delivery.manifest_key(), &delivery.spec.target_name);
    let Some(rendering) = context.renderings.get(&key, waker) else {
        return context.manifests.get(&key, waker).map_or(Wish::Nothing, |_| Wish::Unknown);
    };
    let target = context.targets.get(&delivery.target_key(), waker);
    let content = match &rendering.content {
        _ if !rendering.wants(name, target.as_deref()) => return Wish::Nothing,
        Ok(content) => content,
        Err(_) => return Wish::AsBefore(None),
    };
    if let Some(objects) = content.template.fixed() {
        return Wish::These(objects.clone());
    }
    let filling = context.fillings.get(&Key::of(delivery), waker);
    match filling.filter(|filling| filling.revision == rendering.revision_for(target.as_deref())) {
        Some(Filling { objects: Ok(objects), .. }) => Wish::These(objects),
        None if target.is_some() => Wish::Unknown,
        _ => Wish::AsBefore(Some(content.clone())),
    }
}

fn describe(delivery: &Delivery) -> String {
    format!("ManagedManifest {}", delivery.manifest_key())
}

/// Names the Delivery behind `manager`, if it exists and wants other values than `apply` does.
pub fn rival(apply: &Apply<'_>, manager: &Manager, live: &Live) -> Option<String> {
    let context = apply.pass.context;
    if !context.settings.sees(manager.namespace()) {
        let takes_over = apply.pass.spec().adoption_policy == Some(AdoptionPolicy::TakeOver);
        return (!takes_over).then(|| format!("{manager}, of a namespace that this operator cannot see,"));
    }
    let delivery = context.deliveries.find(&IndexKey::ManagedAs(manager.clone()), apply.signal).pop()?;
    let disagrees = match wish(context, &delivery, apply.signal) {
        Wish::Nothing => false,
        Wish::AsBefore(_) | Wish::Unknown => true,
        Wish::These(objects) => {
            let theirs = objects.get(apply.handle.id)?;
            let mut wanted = theirs.content();
            theirs.ignored.iter().for_each(|path| drop(wanted.pointer_mut(path).map(Value::take)));
            !fields::disagreements(live.owner(manager)?.fields(), &apply.object.content(), &wanted).is_empty()
        }
    };
    disagrees.then(|| describe(&delivery))
}

/// The other Deliveries to the same cluster, under any target name.
pub struct Neighbours<'a> {
    pass: &'a Pass<'a>,
    deliveries: Vec<(Manager, Arc<Delivery>, Wish)>,
}

impl<'a> Neighbours<'a> {
    pub fn gather(pass: &'a Pass<'a>) -> Self {
        let Context { targets, deliveries, .. } = pass.context;
        let names = pass.cluster.id.as_deref().into_iter().chain([pass.cluster.transport.server()]);
        let aliases =
            names.flat_map(|name| targets.find(&IndexKey::OnCluster(name.to_owned()), &pass.cues.waker));
        let aliases = aliases.map(|target| Key::of(&*target)).chain([pass.manifest.sibling(&pass.target)]);
        let all = aliases.flat_map(|target| deliveries.find(&IndexKey::ToTarget(target), &pass.cues.waker));
        let all: BTreeMap<_, _> = all.map(|delivery| (Key::of(&*delivery), delivery)).collect();
        let others = all.into_values().filter_map(|delivery| {
            let manager = manager_of(&delivery.manifest_key(), &delivery.spec.target_name);
            let wish = (manager != pass.manager).then(|| wish(pass.context, &delivery, &pass.cues.wishes))?;
            Some((manager, delivery, wish))
        });
        Self { pass, deliveries: others.collect() }
    }

    pub fn claim(&self, id: &ObjectId, live: &Live) -> Claim {
        let context = self.pass.context;
        // The live object says who holds it, so of two that let go at once, the second sees that it is last.
        for manager in live.owners().filter_map(Owner::whenready).filter(|own| *own != self.pass.manager) {
            let holders =
                context.deliveries.find(&IndexKey::ManagedAs(manager.clone()), &self.pass.cues.waker);
            if !context.settings.sees(manager.namespace())
                || holders.iter().any(|own| Inventory::lists(own.inventory(), id))
            {
                return Claim::Held;
            }
        }
        let heir = self.deliveries.iter().find(|(_, delivery, wish)| match wish {
            Wish::Nothing => false,
            Wish::These(objects) => objects.get(id).is_some(),
            Wish::AsBefore(content) => {
                Inventory::lists(delivery.inventory(), id)
                    || content.as_ref().is_some_and(|own| own.template.names(id))
            }
            Wish::Unknown => true,
        });
        heir.map_or(Claim::None, |(_, delivery, _)| Claim::Wanted(delivery.manifest_key()))
    }
}

/// A manifest that depends on this one and is leaving the target too, so it goes first.
pub fn leaving_dependent(pass: &Pass<'_>) -> Option<String> {
    let Context { manifests, deliveries, renderings, .. } = pass.context;
    if pass.rendering.in_cycle {
        return None;
    }
    let dependents = manifests.find(&IndexKey::DependsOn(pass.manifest.clone()), &pass.cues.waker);
    dependents.iter().find_map(|dependent| {
        let key = Key::of(&**dependent);
        let is_leaving = dependent.is_deleting()
            || renderings
                .get(&key, &pass.cues.waker)
                .is_some_and(|own| !own.wants(&pass.target, Some(pass.resource)));
        let own = deliveries.find(&IndexKey::ManagedAs(manager_of(&key, &pass.target)), &pass.cues.waker);
        own.iter()
            .find(|delivery| is_leaving && !delivery.inventory().is_empty())
            .map(|delivery| describe(delivery))
    })
}
