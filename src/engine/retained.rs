//! Which objects of earlier content are still repaired, although the goal does not have them.

use std::{collections::BTreeMap, sync::Arc};

use super::inventory::Inventory;
use crate::{
    manifest::Objects,
    object::{Desired, Mode, ObjectId},
};

/// The content that a cluster was given before the goal.
#[derive(Clone, Default)]
pub struct Retained {
    /// The last content that was wanted as a whole.
    pub last: Option<Arc<Objects>>,
    /// Newest first.
    pub earlier: Vec<Arc<Objects>>,
    /// Something else is about to write these.
    pub except: Vec<ObjectId>,
}

impl Retained {
    /// For a whole goal, which replaces the last content. Of that, too, only held objects are repaired.
    #[must_use]
    pub fn without_last(mut self) -> Self {
        self.earlier.splice(..0, self.last.take());
        self
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let contents = |retained: &Self| {
            retained.last.iter().chain(&retained.earlier).map(|objects| objects.digest()).collect::<Vec<_>>()
        };
        contents(self) == contents(other) && self.except == other.except
    }

    /// By their identities in the inventory. A repair only ever restores what was last sent: it creates nothing new,
    /// reverts no newer content, deletes nothing, and undoes no removal that is under way.
    pub fn select(&self, wanted: &Objects, inventory: &Inventory) -> BTreeMap<ObjectId, Arc<Desired>> {
        let last = self.last.iter().map(|objects| (objects, true));
        let mut selected = BTreeMap::new();
        for (objects, is_last) in last.chain(self.earlier.iter().map(|objects| (objects, false))) {
            for object in objects.as_slice().iter().filter(|object| object.mode != Mode::Absent) {
                let id = inventory.last_identity(object);
                let is_repaired = inventory.get(&id).is_some_and(|entry| {
                    let stays = if entry.is_removed() { entry.held } else { is_last };
                    stays && entry.digest.is_none_or(|digest| digest == object.digest)
                });
                if is_repaired && wanted.get(&id).is_none() && !self.except.contains(&object.id) {
                    selected.entry(id).or_insert_with(|| object.clone());
                }
            }
        }
        selected
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::tests::objects;

    fn content(value: &str) -> Arc<Objects> {
        let object = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "value": value});
        Arc::new(objects(json!({"manifests": [object]})))
    }

    #[test]
    fn only_what_was_last_sent_and_is_to_stay_is_repaired() {
        let (old, new) = (content("old"), content("new"));
        let digest = |objects: &Objects| format!("digest={}", objects.as_slice()[0].digest);
        let as_last = Retained { last: Some(old.clone()), ..Retained::default() };
        let as_earlier = Retained { earlier: vec![old.clone()], ..Retained::default() };
        let as_hook = Retained { except: vec![old.as_slice()[0].id.clone()], ..as_last.clone() };
        for (retained, words, expected) in [
            (&as_last, digest(&old), true),
            (&as_last, "changed=1".to_owned(), true),
            (&as_last, digest(&new), false),
            (&as_hook, digest(&old), false),
            (&as_earlier, "changed=1".to_owned(), false),
            (&as_earlier, format!("{} removed=1 held", digest(&old)), true),
            (&as_earlier, format!("{} removed=1", digest(&old)), false),
        ] {
            let inventory = Inventory::parse(&[format!("/A/default/a v1 sent {words}")]);
            assert_eq!(
                retained.select(&Objects::default(), &inventory).len(),
                usize::from(expected),
                "{words}"
            );
            assert!(retained.select(&new, &inventory).is_empty());
        }
        assert!(as_last.select(&Objects::default(), &Inventory::default()).is_empty());
    }
}
