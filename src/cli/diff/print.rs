//! Prints the [`ChangeSet`]s of the dry runs, with a change that is equal on several targets once, and a summary.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::{simulate::DryRun, text};
use crate::{
    api::{Blocker, Delivery, Reason, counted, printable, some_of},
    cli::{
        error::Error,
        names::{generalised, targets},
        output::{BOLD, grouped, paint, print},
    },
    engine::{Change, ChangeKind, ChangeSet, Inventory, OverwrittenField, Preview},
    object::{Digest, Live, Manager, ObjectId, Owner},
};

/// What a line of the output is about.
#[derive(Clone)]
pub struct Subject {
    /// Such as `manifest base`.
    resource: String,
    target: Option<String>,
}

impl Subject {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { resource: format!("{kind} {name}"), target: None }
    }

    pub fn on(&self, target: &str) -> Self {
        Self { resource: self.resource.clone(), target: Some(printable(target)) }
    }
}

struct Entry {
    subject: Subject,
    headline: String,
    body: String,
}

#[derive(Default)]
pub struct Printer {
    entries: Vec<Entry>,
    created: usize,
    changed: usize,
    pruned: usize,
    hooks: usize,
    pending: usize,
    errors: usize,
    /// The targets that those counts are about.
    affected: BTreeSet<String>,
}

/// What all changes to one object come to.
#[derive(Default)]
struct NetChange {
    preview: Option<Box<Preview>>,
    is_recreated: bool,
    overwritten: Vec<OverwrittenField>,
    warnings: BTreeSet<String>,
    sensitive: bool,
    /// The last change, unless it was an apply.
    last: Option<ChangeKind>,
}

impl NetChange {
    fn add(&mut self, kind: ChangeKind, sensitive: bool) {
        self.sensitive |= sensitive;
        self.last = None;
        match kind {
            ChangeKind::Applied(preview) | ChangeKind::Repaired(preview) => {
                match (&mut self.preview, preview) {
                    (Some(first), Some(next)) => first.after = next.after,
                    (first, next) => *first = next.or(first.take()),
                }
            }
            ChangeKind::Drifted(_) => {}
            ChangeKind::DeletedToRecreate => self.is_recreated = true,
            ChangeKind::Overwrote(fields) => self.overwritten.extend(fields),
            ChangeKind::Warned(warning) => drop(self.warnings.insert(warning)),
            kind => self.last = Some(kind),
        }
    }
}

impl Printer {
    pub fn note(&mut self, subject: &Subject, headline: &str) {
        self.add(subject, headline.to_owned(), String::new());
    }

    fn add(&mut self, subject: &Subject, headline: String, body: String) {
        self.entries.push(Entry { subject: subject.clone(), headline, body });
    }

    fn difference(&mut self, subject: &Subject, headline: String, body: String) {
        self.affected.extend(subject.target.clone());
        self.add(subject, headline, body);
    }

    pub fn blocker(&mut self, subject: &Subject, blocker: &Blocker) {
        let (count, word) = if blocker.reason.is_fault() {
            (&mut self.errors, "error")
        } else {
            (&mut self.pending, "pending")
        };
        *count += 1;
        self.difference(subject, format!("{word}: {}", blocker.message), String::new());
    }

    pub fn other_change(&mut self, subject: &Subject, headline: String) {
        self.changed += 1;
        self.difference(subject, headline, String::new());
    }

    pub fn dry_run(&mut self, subject: &Subject, dry_run: &mut DryRun<'_>) {
        let outputs = match dry_run
            .blocker
            .take()
            .or(dry_run.postponed.take())
            .map_or_else(|| dry_run.output_changes(), Err)
        {
            Ok(outputs) => outputs,
            Err(blocker) => return self.blocker(subject, &blocker),
        };
        let work = &mut dry_run.state.work;
        self.hooks(subject, &work.planned_hooks);
        work.notices
            .iter()
            .filter(|(reason, _)| *reason == Reason::Kept)
            .for_each(|(_, note)| self.note(subject, note));
        outputs.into_iter().for_each(|headline| self.other_change(subject, headline));
        self.changes(subject, &dry_run.before, std::mem::take(&mut work.changes), work.public_lines.as_ref());
    }

    fn hooks(&mut self, subject: &Subject, hooks: &[String]) {
        self.hooks += hooks.len();
        hooks.iter().for_each(|hook| self.difference(subject, format!("run the {hook}"), String::new()));
    }

    fn changes(
        &mut self,
        subject: &Subject,
        before: &Delivery,
        changes: ChangeSet,
        public: Option<&HashSet<Digest>>,
    ) {
        let (mut objects, inventory) =
            (BTreeMap::<ObjectId, NetChange>::new(), Inventory::parse(before.inventory()));
        for Change { id, kind, sensitive } in changes {
            // An earlier version of the chart may have put the Secret's value into an object that is only now adopted.
            let is_unknown = public.is_some() && inventory.get(&id).is_none_or(|entry| entry.uid.is_none());
            let was_there = matches!(&kind, ChangeKind::Applied(Some(preview)) if preview.before.is_some());
            objects.entry(id).or_default().add(kind, sensitive || (is_unknown && was_there));
        }
        let (manager, nothing) = (Manager::of(before), HashSet::new());
        objects
            .into_iter()
            .for_each(|(id, change)| self.change(subject, &manager, &id, change, public.unwrap_or(&nothing)));
    }

    fn change(
        &mut self,
        subject: &Subject,
        manager: &Manager,
        id: &ObjectId,
        change: NetChange,
        public: &HashSet<Digest>,
    ) {
        if !change.overwritten.is_empty() {
            self.note(
                subject,
                &format!("warning: {id} existed before; this overwrites {}", some_of(&change.overwritten)),
            );
        }
        for warning in &change.warnings {
            self.note(subject, &format!("warning: {id}: {warning}"));
        }
        let released = |why: String| format!("keep {id} but stop managing it, because {why}");
        let (count, headline, body) = match (change.last, change.preview) {
            (Some(ChangeKind::Blocked(blocker)), _) => return self.blocker(subject, &blocker.within(id)),
            (Some(ChangeKind::Released(reason)), _) => {
                (&mut self.changed, released(reason.to_string()), String::new())
            }
            (Some(ChangeKind::AwaitsSuccessor(successor)), _) => (
                &mut self.changed,
                released(format!("the manifest {} takes it over", successor.name)),
                String::new(),
            ),
            (Some(ChangeKind::Pruned), _) => (&mut self.pruned, format!("prune {id}"), String::new()),
            _ if change.is_recreated => (
                &mut self.changed,
                format!("change {id}"),
                "  it would be deleted and created again\n".to_owned(),
            ),
            (_, Some(preview)) => {
                let Preview { before, after } = *preview;
                // Another manifest may have put a Secret's value there.
                let is_shared = before
                    .iter()
                    .flat_map(Live::owners)
                    .filter_map(Owner::whenready)
                    .any(|other| other != *manager);
                let is_masked =
                    change.sensitive || is_shared || before.as_ref().is_some_and(Live::is_marked_sensitive);
                let old = before.as_ref().map_or(&Value::Null, Live::json);
                let Some(diff) = text::diff(old, after.json(), is_masked.then_some(public)) else {
                    return;
                };
                match before {
                    Some(_) => (&mut self.changed, format!("change {id}"), diff),
                    None => (&mut self.created, format!("create {id}"), diff),
                }
            }
            (_, None) => return,
        };
        *count += 1;
        self.difference(subject, headline, body);
    }

    pub fn finish(self) -> Result<Outcome, Error> {
        let Self { entries, created, changed, pruned, hooks, pending, errors, affected } = self;
        let keyed = entries.into_iter().map(|entry| {
            let target = entry.subject.target.as_deref();
            let texts = [&entry.headline, &entry.body].map(|text| generalised(text, target));
            ((entry.subject.resource.clone(), target.is_some(), texts), entry)
        });
        for ((resource, _, [headline, body]), group) in grouped(keyed) {
            let (headline, body) =
                if let [only] = &group[..] { (&only.headline, &only.body) } else { (&headline, &body) };
            let names: Vec<_> = group.iter().filter_map(|entry| entry.subject.target.as_ref()).collect();
            let place =
                if names.is_empty() { String::new() } else { format!(", {}", targets(&names, usize::MAX)) };
            let line = format!("{}{place}: {}", printable(&resource), printable(headline));
            print(&format!("{}\n{body}", paint(BOLD, &line)))?;
        }
        if created + changed + pruned + hooks + pending + errors == 0 {
            return Ok(Outcome::Same);
        }
        let hooks = if hooks == 0 { String::new() } else { format!("{} to run, ", counted(hooks, "hook")) };
        let errors_text = counted(errors, "error");
        let place = if affected.is_empty() {
            String::new()
        } else {
            format!(", on {}", counted(affected.len(), "target"))
        };
        print(&format!(
            "\n{created} to create, {changed} to change, {pruned} to prune, {hooks}{pending} pending, {errors_text}{place}\n"
        ))?;
        Ok(if errors == 0 { Outcome::Differs } else { Outcome::Fails })
    }
}

/// Its value is the exit code of `diff`.
#[derive(PartialEq, Eq)]
pub enum Outcome {
    Same,
    Differs,
    Fails,
}

pub enum Section {
    Suspended,
    Warning(String),
    /// A change on the management cluster.
    Change(String),
    Blocked(Blocker),
    /// An index into `dry_runs`.
    DryRun(usize),
}
