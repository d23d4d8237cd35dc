//! Which manifests and targets the command line has chosen.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt};

use super::snapshot::Snapshot;
use crate::{
    api::Key,
    cli::{Error, names::suggestion},
};

/// `None` stands for all of that kind.
#[derive(Default)]
pub struct Scope {
    pub manifests: Option<BTreeSet<Key>>,
    pub targets: Option<BTreeSet<Key>>,
    /// One manifest and one target were chosen by name.
    is_one_delivery: bool,
}

impl Scope {
    /// A name that no resource has is an error.
    pub fn named(snapshot: &Snapshot, manifests: &[String], targets: &[String]) -> Result<Self, Error> {
        let is_only_a_target = |name: &&String| {
            snapshot.targets.iter().any(|target| target.name_any() == **name)
                && snapshot.manifests.iter().all(|manifest| manifest.name_any() != **name)
        };
        if let Some(name) = manifests.iter().find(is_only_a_target) {
            return Err(Error::Input(format!("{name} is a ClusterTarget; to see it, use --target {name}")));
        }
        Ok(Self {
            manifests: keys(&snapshot.manifests, manifests)?,
            targets: keys(&snapshot.targets, targets)?,
            is_one_delivery: manifests.len() == 1 && targets.len() == 1,
        })
    }

    /// Keeps the resources that match a label selector. If none of one kind does, the selector was meant for the other.
    pub fn with_labels(mut self, manifests: BTreeSet<Key>, targets: BTreeSet<Key>) -> Self {
        let matches_nothing = manifests.is_empty() && targets.is_empty();
        for (chosen, mut matching) in [(&mut self.manifests, manifests), (&mut self.targets, targets)] {
            if matches_nothing || !matching.is_empty() {
                matching.retain(|key| chosen.as_ref().is_none_or(|chosen| chosen.contains(key)));
                *chosen = Some(matching);
            }
        }
        self
    }

    pub fn is_everything(&self) -> bool {
        self.manifests.is_none() && self.targets.is_none()
    }

    pub fn has_manifest(&self, key: &Key) -> bool {
        self.manifests.as_ref().is_none_or(|keys| keys.contains(key))
    }

    pub fn has_target(&self, key: &Key) -> bool {
        self.targets.as_ref().is_none_or(|keys| keys.contains(key))
    }

    /// The manifest's key and the target's name.
    pub fn one_delivery(&self) -> Option<(&Key, &str)> {
        let manifest =
            self.manifests.as_ref().filter(|keys| self.is_one_delivery && keys.len() == 1)?.first()?;
        Some((manifest, &self.targets.as_ref()?.first()?.name))
    }
}

fn keys<K: Resource<DynamicType = ()>>(all: &[K], names: &[String]) -> Result<Option<BTreeSet<Key>>, Error> {
    if let Some(name) = names.iter().find(|name| all.iter().all(|resource| resource.name_any() != **name)) {
        let hint = suggestion(name, all.iter().map(ResourceExt::name_any));
        return Err(Error::Input(format!("{} {name} not found{hint}", K::kind(&()))));
    }
    let chosen = all.iter().filter(|resource| names.contains(&resource.name_any()));
    Ok((!names.is_empty()).then(|| chosen.map(Key::of).collect()))
}
