//! Prints the [`ChangeSet`] of a dry run, and counts what it has printed.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use serde_json::Value;

use super::text;
use crate::{
    api::{
        Blocker,
        condition::{counted, printable, some_of},
    },
    cli::{
        Error,
        output::{Colour, print},
    },
    engine::{Change, ChangeKind, ChangeSet, OverwrittenField, Preview},
    object::{Live, Manager, ObjectId, live::Owner},
};

#[derive(Default)]
pub struct Printer {
    created: usize,
    changed: usize,
    pruned: usize,
    hooks: usize,
    pending: usize,
    errors: usize,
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
            ChangeKind::DeletedToRecreate => self.is_recreated = true,
            ChangeKind::Overwrote(fields) => self.overwritten.extend(fields),
            ChangeKind::Warned(warning) => drop(self.warnings.insert(warning)),
            kind => self.last = Some(kind),
        }
    }
}

impl Printer {
    pub fn note(subject: &str, headline: &str) -> Result<(), Error> {
        print(&format!("{}\n", Colour::Bold.paint(&printable(&format!("{subject}: {headline}")))))
    }

    pub fn blocker(&mut self, subject: &str, blocker: &Blocker) -> Result<(), Error> {
        let (count, word) = if blocker.reason.is_fault() {
            (&mut self.errors, "error")
        } else {
            (&mut self.pending, "pending")
        };
        *count += 1;
        Self::note(subject, &format!("{word}: {}", blocker.message))
    }

    pub fn other_change(&mut self, subject: &str, headline: &str) -> Result<(), Error> {
        self.changed += 1;
        Self::note(subject, headline)
    }

    pub fn hooks(&mut self, subject: &str, hooks: &[String]) -> Result<(), Error> {
        self.hooks += hooks.len();
        hooks.iter().try_for_each(|hook| Self::note(subject, &format!("run the {hook}")))
    }

    pub fn changes(&mut self, subject: &str, manager: &Manager, changes: ChangeSet) -> Result<(), Error> {
        let mut objects = BTreeMap::<ObjectId, NetChange>::new();
        for Change { id, kind, sensitive } in changes {
            objects.entry(id).or_default().add(kind, sensitive);
        }
        objects.into_iter().try_for_each(|(id, change)| self.change(subject, manager, &id, change))
    }

    fn change(
        &mut self,
        subject: &str,
        manager: &Manager,
        id: &ObjectId,
        change: NetChange,
    ) -> Result<(), Error> {
        if !change.overwritten.is_empty() {
            Self::note(
                subject,
                &format!("warning: {id} existed before; this overwrites {}", some_of(&change.overwritten)),
            )?;
        }
        for warning in &change.warnings {
            Self::note(subject, &format!("warning: {id}: {warning}"))?;
        }
        let released = |why: String| format!("keep {id} and let go of it, because {why}");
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
                let Some(diff) = text::diff(old, after.json(), is_masked) else {
                    return Ok(());
                };
                match before {
                    Some(_) => (&mut self.changed, format!("change {id}"), diff),
                    None => (&mut self.created, format!("create {id}"), diff),
                }
            }
            (_, None) => return Ok(()),
        };
        *count += 1;
        Self::note(subject, &headline)?;
        print(&body)
    }

    pub fn finish(self) -> Result<ExitCode, Error> {
        let Self { created, changed, pruned, hooks, pending, errors } = self;
        if created + changed + pruned + hooks + pending + errors == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        let hooks = if hooks == 0 { String::new() } else { format!("{} to run, ", counted(hooks, "hook")) };
        let errors_text = counted(errors, "error");
        print(&format!(
            "\n{created} to create, {changed} to change, {pruned} to prune, {hooks}{pending} pending, {errors_text}\n"
        ))?;
        Ok(ExitCode::from(if errors == 0 { 1 } else { 2 }))
    }
}
