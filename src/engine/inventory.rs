//! The record of what a Delivery has sent to its target.
//!
//! Two invariants make it safe to kill the operator at any instant. An entry says `sent`, and has
//! no `digest`, before the apply that it covers goes out. And it leaves only when its object was
//! seen gone or released.

pub mod entry;

use std::collections::{BTreeMap, HashSet};

use self::entry::{Counted, Edit, Entry};
use crate::object::{Desired, ObjectId};

/// What fits into a Delivery beside the rest of its status.
const MAX_BYTES: usize = 1_350_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// Boxed, because about half of the slots in a tree are empty.
    entries: BTreeMap<ObjectId, Box<Entry>>,
    /// Lines that this version cannot read. They are kept, and never acted on.
    unreadable: Vec<String>,
    generation: u64,
}

impl Inventory {
    pub fn parse(lines: &[String]) -> Self {
        let mut inventory = Self::default();
        for line in lines {
            match entry::parse(line) {
                Some((id, entry)) => drop(inventory.entries.insert(id, Box::new(entry))),
                None => inventory.unreadable.push(line.clone()),
            }
        }
        inventory
    }

    pub fn lines(&self) -> Vec<String> {
        self.entries
            .iter()
            .map(|(id, entry)| entry::format(id, entry))
            .chain(self.unreadable.iter().cloned())
            .collect()
    }

    /// The lines of the Jobs that have a TTL and were seen to end.
    pub fn finished_job_lines(&self) -> impl Iterator<Item = String> {
        let finished =
            self.entries.iter().filter(|(_, entry)| entry.outcome.is_some() && !entry.is_removed());
        finished.map(|(id, entry)| entry::format(id, entry))
    }

    /// Rises whenever the inventory may have changed, so that nobody has to compare it to find out.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Entry> {
        self.entries.get(id).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ObjectId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (id, &**entry))
    }

    /// Whether this very content is the last that was applied.
    pub fn has_applied(&self, object: &Desired) -> bool {
        self.get(&self.last_identity(object)).is_some_and(|entry| entry.digest == Some(object.digest))
    }

    pub fn has_applied_any(&self) -> bool {
        self.iter().any(|(_, entry)| entry.uid.is_some())
    }

    /// The same for stored lines, of which it reads as few as it can.
    pub fn lists_applied(lines: &[String]) -> bool {
        lines.iter().filter_map(|line| entry::parse(line)).any(|(_, entry)| entry.uid.is_some())
    }

    /// Whether any of its objects may be on the cluster.
    pub fn has_sent(&self) -> bool {
        self.entries.values().any(|entry| entry.sent)
    }

    /// Takes in what was learned about the live object. What the manifest says about it stays as it is,
    /// because that may have changed meanwhile. Returns whether the entry changed.
    pub fn record(&mut self, id: &ObjectId, learned: Entry) -> bool {
        let Some(entry) = self.entries.get_mut(id).map(Box::as_mut) else { return false };
        let learned = Entry {
            orphan: entry.orphan,
            sensitive: entry.sensitive,
            counted: entry.counted,
            held: entry.held,
            mode: entry.mode,
            edit: if entry.is_removed() { entry.edit } else { learned.edit },
            ..learned
        };
        let has_changed = *entry != learned;
        if has_changed {
            *entry = learned;
            self.generation += 1;
        }
        has_changed
    }

    /// The object was seen gone, or was released.
    pub fn remove(&mut self, id: &ObjectId) {
        self.entries.remove(id);
        self.generation += 1;
    }

    /// Drops everything. Returns the objects that may be on the cluster.
    pub fn clear(&mut self) -> Vec<ObjectId> {
        let old = std::mem::replace(self, Self { generation: self.generation + 1, ..Self::default() });
        old.entries.into_iter().filter(|(_, entry)| entry.sent).map(|(id, _)| id).collect()
    }

    pub fn mark_orphans(&mut self, is_orphan: impl Fn(&ObjectId) -> bool) {
        for (_, entry) in self.entries.iter_mut().filter(|(id, entry)| !entry.orphan && is_orphan(id)) {
            entry.orphan = true;
            self.generation += 1;
        }
    }

    /// Makes every object count as not applied.
    pub fn forget_digests(&mut self) {
        for entry in self.entries.values_mut() {
            entry.digest = None;
            entry.outcome = None;
        }
        self.generation += 1;
    }

    /// The entry for `id` in stored lines, without parsing them all.
    pub fn find(lines: &[String], id: &ObjectId) -> Option<Entry> {
        let prefix = entry::identity(id) + " ";
        Some(entry::parse(lines.iter().find(|line| line.starts_with(&prefix))?)?.1)
    }

    /// Whether it will still fit into its Delivery once everything is applied.
    pub fn fits(&self) -> bool {
        let size = |(id, entry): (&ObjectId, &Entry)| {
            stored_bytes(&entry::identity(id)) + entry.version.len() + entry::MAX_WORDS_BYTES
        };
        self.iter().map(size).sum::<usize>() <= MAX_BYTES
    }

    /// The identity of an object whose scope discovery cannot tell now: as it was when it could.
    pub fn last_identity(&self, object: &Desired) -> ObjectId {
        Some(object.id.scoped(false))
            .filter(|id| self.entries.contains_key(id))
            .unwrap_or_else(|| object.id.clone())
    }

    /// Takes in the manifest's current objects, each with its identity on the target.
    pub fn set_wanted<'a>(&mut self, wanted: impl IntoIterator<Item = (&'a ObjectId, &'a Desired)>) {
        let this_edit = self.next_edit();
        let listed = self.add_wanted(wanted);
        self.remove_where(this_edit, |id| !listed.contains(id));
    }

    fn next_edit(&self) -> u32 {
        let latest = self.entries.values().filter_map(|entry| entry.edit).map(Edit::number).max();
        latest.unwrap_or(0).saturating_add(1)
    }

    /// Takes in some of the manifest's objects, and leaves the other entries as they are. Returns their IDs.
    pub fn add_wanted<'a>(
        &mut self,
        wanted: impl IntoIterator<Item = (&'a ObjectId, &'a Desired)>,
    ) -> HashSet<&'a ObjectId> {
        let this_edit = self.next_edit();
        self.generation += 1;

        let mut listed = HashSet::new();
        for (id, object) in wanted {
            // An entry made while the scope was unknown becomes the cluster-scoped one.
            if *id != object.id && self.entries.get(&object.id).is_some_and(|entry| !entry.sent) {
                let provisional = self.entries.remove(&object.id).unwrap_or_default();
                self.entries.entry(id.clone()).or_insert(provisional);
            }
            let is_new = !self.entries.contains_key(id);
            let entry = self.entries.entry(id.clone()).or_default();
            if is_new || entry.is_removed() || entry.digest.is_some_and(|digest| digest != object.digest) {
                entry.edit = Some(Edit::Changed(this_edit));
                entry.digest = None;
                entry.outcome = None;
            }
            (entry.counted, entry.held) = (None, false);
            entry.version.clone_from(&object.version);
            entry.mode = object.mode;
            entry.orphan = object.orphan;
            entry.sensitive |= object.sensitive;
            listed.insert(id);
        }
        listed
    }

    /// Nothing is wanted any more.
    pub fn remove_all(&mut self) {
        if !self.entries.values().all(|entry| entry.is_removed()) {
            self.remove_where(1, |_| true);
        }
    }

    fn remove_where(&mut self, edit: u32, unwanted: impl Fn(&ObjectId) -> bool) {
        self.generation += 1;
        self.entries.retain(|id, entry| entry.sent || !unwanted(id));
        let sent = self.sent_count();
        for (_, entry) in self.entries.iter_mut().filter(|(id, entry)| unwanted(id) && !entry.is_removed()) {
            entry.edit = Some(Edit::Removed(edit));
            entry.counted = Some(Counted::Among(sent));
        }
    }

    /// The removed entries, each with the object that it waits for: one that was added or changed
    /// with or after its removal and is not applied yet. It may be the replacement.
    pub fn removed(&self) -> impl Iterator<Item = (&ObjectId, Option<&ObjectId>)> {
        let changes = self.entries.iter().filter(|(_, entry)| !entry.is_removed());
        let latest = changes.filter_map(|(id, entry)| Some((entry.edit?.number(), id))).max();
        self.entries.iter().filter_map(move |(id, entry)| match entry.edit? {
            Edit::Removed(since) => {
                Some((id, latest.filter(|(edit, _)| *edit >= since).map(|(_, holder)| holder)))
            }
            Edit::Changed(_) => None,
        })
    }

    /// How many objects may be on the cluster.
    pub fn sent_count(&self) -> usize {
        self.entries.values().filter(|entry| entry.sent).count()
    }

    /// The removed entries that count against a limit.
    pub fn unapproved_removals(&self) -> impl Iterator<Item = (&ObjectId, &Entry)> {
        self.iter().filter(|(_, entry)| entry.is_removed() && entry.counted != Some(Counted::Approved))
    }

    /// Sets which of the removals that count against a limit are held. Returns whether that is news.
    pub fn hold_removals(&mut self, is_held: impl Fn(&ObjectId) -> bool) -> bool {
        let before = self.generation;
        for (id, entry) in &mut self.entries {
            let held = entry.is_removed() && entry.counted != Some(Counted::Approved) && is_held(id);
            self.generation += u64::from(std::mem::replace(&mut entry.held, held) != held);
        }
        self.generation != before
    }

    /// These removed objects were gone before anything deleted them, so they do not count as having been there.
    pub fn drop_gone(&mut self, ids: &[ObjectId]) {
        if ids.is_empty() {
            return;
        }
        ids.iter().for_each(|id| self.remove(id));
        for entry in self.entries.values_mut() {
            if let Some(Counted::Among(count)) = &mut entry.counted {
                *count = count.saturating_sub(ids.len());
            }
        }
    }

    pub fn approve_removals(&mut self) {
        for entry in self.entries.values_mut().filter(|entry| entry.is_removed()) {
            entry.counted = Some(Counted::Approved);
        }
        self.generation += 1;
    }

    /// Takes over the entries of a Delivery that this one replaces.
    pub fn inherit(&mut self, predecessor: &Self) {
        for (id, inherited) in &predecessor.entries {
            let entry = self.entries.entry(id.clone()).or_default();
            if !entry.sent {
                entry.clone_from(inherited);
            }
        }
        let new = predecessor.unreadable.iter().filter(|line| !self.unreadable.contains(line));
        self.unreadable.extend(new.cloned().collect::<Vec<_>>());
        self.generation += 1;
    }
}

/// The length of a text in JSON as the API server writes it.
pub fn stored_bytes(text: &str) -> usize {
    let bytes = |byte| match byte {
        b'<' | b'>' | b'&' | 0..0x20 => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    text.bytes().map(bytes).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::tests::objects;

    fn id(name: &str) -> ObjectId {
        ObjectId::new("", "ConfigMap", "default", name)
    }

    /// An edit of the manifest to these names, after which all but `failing` are applied.
    fn edit(inventory: &mut Inventory, names: &[&str], failing: &[&str]) {
        let manifests: Vec<_> = names
            .iter()
            .map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}))
            .collect();
        let objects = objects(json!({"manifests": manifests}));
        inventory.set_wanted(objects.iter().map(|object| (&object.id, object)));
        for object in objects.iter() {
            let entry = inventory.entries.get_mut(&object.id).unwrap();
            entry.sent = true;
            if !failing.contains(&object.id.name.as_str()) {
                (entry.digest, entry.edit) = (Some(object.digest), None);
            }
        }
    }

    fn holder(inventory: &Inventory, name: &str) -> Option<String> {
        inventory.removed().find(|(id, _)| id.name == name).unwrap().1.map(|id| id.name.to_string())
    }

    #[test]
    fn names_count_at_the_length_at_which_they_are_stored() {
        let fits = |name: &str| {
            let entry = Entry { version: "v1".into(), ..Entry::default() };
            let entries = (0..5000).map(|number| (id(&format!("{name}{number}")), Box::new(entry.clone())));
            Inventory { entries: entries.collect(), ..Inventory::default() }.fits()
        };
        assert!(fits(&"a".repeat(95)));
        for name in ["a".repeat(110), " ".repeat(40), "é".repeat(20), "<".repeat(20), "\"".repeat(60)] {
            assert!(!fits(&name), "{name}");
        }
    }

    #[test]
    fn stored_lines_open_whole() {
        let lines = [
            "/Namespace//a v1 sent adopted uid=u1 digest=00000000000000ff fields=0123456789abcdef orphan",
            "batch/Job/ns/a v1 sent created uid=u2 removed=2 sensitive complete",
            "batch/Job/ns/b v1 sent removed=2 of=40",
            "batch/Job/ns/c v1 create-only sent removed=2 approved",
            "batch/Job/ns/d v1 absent",
            "batch/Job/ns/e v1 patch sent orphan",
            "rbac.authorization.k8s.io/Role/ns/system:a%20b v1 changed=3",
            "something from a later version",
        ]
        .map(String::from);
        let inventory = Inventory::parse(&lines);
        assert_eq!(inventory.lines(), lines);
        let role = ObjectId::new("rbac.authorization.k8s.io", "Role", "ns", "system:a b");
        assert_eq!(inventory.entries[&role].edit, Some(Edit::Changed(3)));
        assert!(Inventory::find(&lines, &role).is_some() && Inventory::find(&lines, &id("a")).is_none());
    }

    #[test]
    fn a_removal_waits_for_what_came_with_it_or_after_it() {
        let mut inventory = Inventory::default();
        edit(&mut inventory, &["old"], &[]);
        edit(&mut inventory, &["new"], &["new"]);
        assert_eq!(holder(&inventory, "old").as_deref(), Some("new"));
        edit(&mut inventory, &["newer"], &["newer"]);
        assert_eq!(holder(&inventory, "old").as_deref(), Some("newer"));
        edit(&mut inventory, &["newer"], &[]);
        assert_eq!(holder(&inventory, "old"), None);
    }

    #[test]
    fn what_failed_before_a_removal_does_not_hold_it() {
        let mut inventory = Inventory::default();
        edit(&mut inventory, &["valid", "invalid"], &["invalid"]);
        edit(&mut inventory, &["invalid"], &["invalid"]);
        assert_eq!(holder(&inventory, "valid"), None);
    }

    #[test]
    fn a_cluster_scoped_object_keeps_its_entry_while_its_kind_is_not_served() {
        let issuer =
            json!({"apiVersion": "a.io/v1", "kind": "Issuer", "metadata": {"name": "a", "namespace": "x"}});
        let objects = objects(json!({"manifests": [issuer]}));
        let object = objects.iter().next().unwrap();
        let (mut inventory, scoped) = (Inventory::default(), object.id.scoped(false));
        inventory.set_wanted([(&inventory.last_identity(object), object)]);
        inventory.set_wanted([(&scoped, object)]);
        assert_eq!(inventory.lines(), ["a.io/Issuer//a v1 changed=1"]);
        assert_eq!(inventory.last_identity(object), scoped);
    }
}
