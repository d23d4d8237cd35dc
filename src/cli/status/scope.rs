//! Which manifests and targets the command line has chosen.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt};

use super::snapshot::Snapshot;
use crate::{
    api::Key,
    cli::{error::Error, names::suggestion},
};

/// `None` means that nothing was chosen in that way.
#[derive(Default)]
pub struct Scope {
    manifests: Option<BTreeSet<Key>>,
    targets: Option<BTreeSet<Key>>,
    labelled: Option<Labelled>,
}

/// The resources that match a label selector.
pub struct Labelled {
    pub manifests: BTreeSet<Key>,
    pub targets: BTreeSet<Key>,
}

impl Scope {
    /// A name that no resource has is an error.
    pub fn new(
        snapshot: &Snapshot,
        manifests: &[String],
        targets: &[String],
        labelled: Option<Labelled>,
    ) -> Result<Self, Error> {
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
            labelled,
        })
    }

    /// One manifest, on one target or on all.
    pub fn of(manifest: Key, target: Option<Key>) -> Self {
        Self { manifests: Some([manifest].into()), targets: target.map(|key| [key].into()), labelled: None }
    }

    pub fn is_everything(&self) -> bool {
        self.manifests.is_none() && self.targets.is_none() && self.labelled.is_none()
    }

    /// Whether this manifest's state on this target is of interest. The labels of either one are enough.
    pub fn includes(&self, manifest: &Key, target: &Key) -> bool {
        allows(self.manifests.as_ref(), manifest)
            && allows(self.targets.as_ref(), target)
            && self
                .labelled
                .as_ref()
                .is_none_or(|it| it.manifests.contains(manifest) || it.targets.contains(target))
    }

    /// Whether the manifest is of interest as a whole, on whichever targets.
    pub fn includes_manifest(&self, key: &Key) -> bool {
        self.targets.is_none()
            && allows(self.manifests.as_ref(), key)
            && allows(self.labelled.as_ref().map(|it| &it.manifests), key)
    }

    /// Whether the target is of interest even if no manifest in scope selects it.
    pub fn includes_target(&self, key: &Key) -> bool {
        (self.manifests.is_none() || self.targets.is_some())
            && allows(self.targets.as_ref(), key)
            && allows(self.labelled.as_ref().map(|it| &it.targets), key)
    }

    /// The keys of the manifest and the target, if exactly one of each was named.
    pub fn one_delivery(&self) -> Option<(&Key, &Key)> {
        fn only(keys: Option<&BTreeSet<Key>>) -> Option<&Key> {
            keys.filter(|keys| keys.len() == 1)?.first()
        }
        only(self.manifests.as_ref()).zip(only(self.targets.as_ref()))
    }
}

fn allows(chosen: Option<&BTreeSet<Key>>, key: &Key) -> bool {
    chosen.is_none_or(|keys| keys.contains(key))
}

fn keys<K: Resource<DynamicType = ()>>(all: &[K], names: &[String]) -> Result<Option<BTreeSet<Key>>, Error> {
    if let Some(name) = names.iter().find(|name| all.iter().all(|resource| resource.name_any() != **name)) {
        let hint = suggestion(name, all.iter().map(ResourceExt::name_any));
        return Err(Error::Input(format!("{} {name} not found{hint}", K::kind(&()))));
    }
    let chosen = all.iter().filter(|resource| names.contains(&resource.name_any()));
    Ok((!names.is_empty()).then(|| chosen.map(Key::of).collect()))
}
