//! Helm hooks: which steps an event has, and what each step needs next.
//!
//! ```text
//! crds/ ─▶ pre-install or pre-upgrade ─▶ objects ─▶ post-install or post-upgrade
//!                           pre-delete ─▶ removal ─▶ post-delete
//! ```
//!
//! A step is recorded in the Delivery before it starts, and its object is annotated with the ID of the run. So
//! a step that was cut short can tell its own object from one that an earlier run has left.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::annotations::{HOOK_ANNOTATION, Hook, runs_to_completion};
use crate::{
    api::{HookEvent, HookProgress, ReleaseStatus},
    engine::{Claim, Entry, Inventory},
    helm::content::ReleaseContent,
    object::{Digest, Live, Manager, ObjectId, Origin, Stage},
    target::{JobOutcome, Observed},
};

pub const RUN_ANNOTATION: &str = "whenready.dev/hook-run";
/// Helm gives up after this long. whenready reports it and goes on waiting, since a migration may be under way.
pub const OVERDUE_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Run(&'a Hook),
    Delete(&'a Hook),
}

impl<'a> Step<'a> {
    pub fn hook(self) -> &'a Hook {
        let (Self::Run(hook) | Self::Delete(hook)) = self;
        hook
    }
}

/// A hook may need those before it, so none is deleted until all have succeeded.
pub fn steps(hooks: &[Hook], event: HookEvent) -> Vec<Step<'_>> {
    let hooks = hooks.iter().filter(|hook| hook.rules.events.contains(&event));
    let deleted = hooks.clone().rev().filter(|hook| hook.rules.delete_on_success);
    hooks.map(Step::Run).chain(deleted.map(Step::Delete)).collect()
}

/// What the object of the last of these steps is annotated with. Hooks may share a name, and each of them runs.
pub fn mark(run: &str, steps: &[Step<'_>]) -> String {
    let Some((Step::Run(last), earlier)) = steps.split_last() else { return run.to_owned() };
    match earlier.iter().filter(|step| step.hook().object.id == last.object.id).count() {
        0 => run.to_owned(),
        repeats => format!("{run}-{repeats}"),
    }
}

/// The deletions that follow when the last of `attempted` has failed.
pub fn cleanup<'a>(attempted: &[Step<'a>]) -> Vec<Step<'a>> {
    let Some((failed, earlier)) = attempted.split_last() else { return Vec::new() };
    let failed = Some(failed.hook()).filter(|hook| hook.rules.delete_on_failure);
    let earlier = earlier.iter().map(|step| step.hook()).filter(|hook| hook.rules.delete_on_success);
    failed.into_iter().chain(earlier).map(Step::Delete).collect()
}

#[derive(Debug, PartialEq, Eq)]
pub enum HookAction {
    Apply(Origin),
    Delete,
    AwaitDeletion,
    /// With how long it has been running.
    AwaitOutcome(Duration),
    Done,
    Failed,
    /// Something that is no hook has its name, and must not be deleted for it.
    Refuse,
}

/// `run` is the step's [`mark`].
pub fn decide(
    step: Step<'_>,
    live: Option<&Live>,
    run: &str,
    manager: &Manager,
    now: Timestamp,
) -> HookAction {
    let Hook { object, rules } = step.hook();
    let id = &object.id;
    let Some(live) = live else {
        return if matches!(step, Step::Run(_)) {
            HookAction::Apply(Origin::Created)
        } else {
            HookAction::Done
        };
    };
    let mark = live.annotation(RUN_ANNOTATION);
    let delete = if live.is_deleting() { HookAction::AwaitDeletion } else { HookAction::Delete };
    if let Step::Delete(_) = step {
        let is_of_this_run = mark.is_some_and(|mark| mark.split('-').next() == Some(run));
        return if is_of_this_run && !id.holds_data() { delete } else { HookAction::Done };
    }
    let outcome = outcome(id, live);
    if mark == Some(run) {
        return match outcome {
            Some(JobOutcome::Complete) => HookAction::Done,
            Some(JobOutcome::Failed) => HookAction::Failed,
            None => HookAction::AwaitOutcome(running_time(live, now)),
        };
    }
    let is_ours = live.origin() == Some(Origin::Created) && live.owner(manager).is_some();
    // Under Helm, a Job that an interrupted or failed run has left fails every later run.
    let is_leftover = outcome == Some(JobOutcome::Failed)
        || (runs_to_completion(id) && mark.is_some() && (outcome.is_none() || rules.delete_on_success));
    let may_delete = is_ours || mark.is_some() || live.annotation(HOOK_ANNOTATION).is_some();
    if live.is_deleting() {
        HookAction::AwaitDeletion
    } else if id.holds_data() {
        HookAction::Apply(live.origin().unwrap_or(Origin::Adopted))
    } else if !may_delete {
        HookAction::Refuse
    } else if rules.delete_before_creation || is_leftover {
        HookAction::Delete
    } else {
        HookAction::Apply(live.origin().unwrap_or(Origin::Adopted))
    }
}

fn outcome(id: &ObjectId, live: &Live) -> Option<JobOutcome> {
    match (id.group_kind(), live.json()["status"]["phase"].as_str()) {
        (("batch", "Job"), _) => Observed::of(&id.group, &id.kind, live).outcome,
        (("", "Pod"), Some("Failed")) => Some(JobOutcome::Failed),
        (("", "Pod"), phase) if phase != Some("Succeeded") => None,
        _ => Some(JobOutcome::Complete),
    }
}

fn running_time(live: &Live, now: Timestamp) -> Duration {
    let times = [&live.json()["status"]["startTime"], &live.json()["metadata"]["creationTimestamp"]];
    let started = times.into_iter().find_map(|time| time.as_str()?.parse::<Timestamp>().ok());
    started.and_then(|started| now.duration_since(started).try_into().ok()).unwrap_or_default()
}

/// Delete hooks do not run if a workload stays, because they might destroy its data. A custom resource often
/// stands for one. `None` while that depends on a manifest whose objects are not known yet.
pub fn has_lasting_workload<'a>(
    entries: impl IntoIterator<Item = (&'a ObjectId, &'a Entry)>,
    claim: impl Fn(&ObjectId) -> Claim,
) -> Option<bool> {
    let mut is_known = true;
    for (id, entry) in
        entries.into_iter().filter(|(id, entry)| entry.sent && (id.is_workload() || id.is_custom()))
    {
        if entry.origin == Some(Origin::Adopted) || (id.is_workload() && entry.orphan) {
            return Some(true);
        }
        match claim(id) {
            Claim::None => {}
            Claim::Undecided(_) | Claim::Unrendered(_) => is_known = false,
            Claim::Wanted(_) | Claim::Held => return Some(true),
        }
    }
    is_known.then_some(false)
}

/// A digest of the UIDs of the chart's webhook configurations and APIServices. If one is created anew, it has
/// lost the CA that a post-hook may have put into it.
pub fn webhook_uids(release: &ReleaseContent, inventory: &Inventory) -> Option<String> {
    let ids = release.chart_objects.iter().map(|object| &object.id).filter(|id| {
        id.stage() == Stage::Interceptors && release.hooks.iter().all(|hook| hook.object.id != **id)
    });
    let uids: Vec<_> = ids.filter_map(|id| inventory.get(&id.scoped(false))?.uid.as_ref()).collect();
    (!uids.is_empty()).then(|| Digest::of(uids).to_string())
}

impl ReleaseStatus {
    /// A release whose pre-hooks come next, without its render. `run` is random, here and below.
    pub fn new(release: String, is_upgrade: bool, run: String, previous: Option<&Self>) -> Self {
        let event = if is_upgrade { HookEvent::PreUpgrade } else { HookEvent::PreInstall };
        let previous = previous.filter(|previous| previous.release == release);
        Self {
            revision: previous.map_or(1, |previous| previous.revision.max(1)) + u32::from(is_upgrade),
            installed: is_upgrade,
            applied: previous.is_some_and(|previous| previous.applied),
            hooks: Some(HookProgress { event, run, step: 0 }),
            release,
            ..Self::default()
        }
    }

    /// Whether the next render of this release is an upgrade.
    pub fn has_installed(&self, release: &str) -> bool {
        self.installed && self.release == release && self.event() != Some(HookEvent::PostDelete)
    }

    pub fn event(&self) -> Option<HookEvent> {
        self.hooks.as_ref().map(|progress| progress.event)
    }

    pub fn is_being_deleted(&self) -> bool {
        self.event().is_some_and(HookEvent::is_delete)
    }

    pub fn start(&mut self, event: HookEvent, run: String) {
        self.hooks = Some(HookProgress { event, run, step: 0 });
    }

    /// All steps of the current event are done.
    pub fn finish_event(&mut self, run: String) {
        self.applied = true;
        match self.event() {
            Some(HookEvent::PreInstall) => self.start(HookEvent::PostInstall, run),
            Some(HookEvent::PreUpgrade) => self.start(HookEvent::PostUpgrade, run),
            Some(HookEvent::PreDelete) => self.start(HookEvent::PostDelete, run),
            Some(HookEvent::PostInstall | HookEvent::PostUpgrade) => {
                (self.hooks, self.installed) = (None, true);
            }
            Some(HookEvent::PostDelete) | None => self.hooks = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::Key, helm::hooks::annotations::HookRules, manifest::revision::tests::revision};

    fn hook(kind: &str, name: &str, policy: &str) -> Hook {
        let api_version = if kind == "Job" { "batch/v1" } else { "v1" };
        let mut annotations = json!({HOOK_ANNOTATION: "pre-install, Pre-Upgrade"});
        if !policy.is_empty() {
            annotations["helm.sh/hook-delete-policy"] = json!(policy);
        }
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}});
        let desired =
            revision(&json!({"manifests": [object]})).template.fixed().unwrap().as_slice()[0].clone();
        Hook { object: desired, rules: HookRules::of(&object).unwrap().into() }
    }

    fn show(steps: &[Step<'_>]) -> String {
        let sign = |step: &Step<'_>| if matches!(step, Step::Run(_)) { '+' } else { '-' };
        steps
            .iter()
            .flat_map(|step| [sign(step).to_string(), step.hook().object.id.name.to_string()])
            .collect()
    }

    #[test]
    fn hooks_are_deleted_after_all_have_run_or_one_has_failed() {
        let hooks = [
            hook("Secret", "a", "hook-succeeded"),
            hook("Job", "b", ""),
            hook("Job", "c", "hook-succeeded,hook-failed"),
        ];
        let all = steps(&hooks, HookEvent::PreUpgrade);
        assert_eq!(show(&all), "+a+b+c-c-a");
        assert_eq!(show(&cleanup(&all[..2])), "-a");
        assert_eq!(show(&cleanup(&all[..3])), "-c-a");
        assert_eq!(show(&steps(&hooks, HookEvent::PostInstall)), "");
    }

    #[test]
    fn each_hook_of_one_name_has_its_own_mark() {
        let hooks = [hook("Job", "a", "hook-succeeded"), hook("Secret", "a", ""), hook("Job", "a", "")];
        let all = steps(&hooks, HookEvent::PreInstall);
        assert_eq!([1, 2, 3, 4].map(|count| mark("run", &all[..count])), ["run", "run", "run-1", "run"]);
    }

    #[test]
    fn the_items_of_a_list_stay_together_and_its_jobs_come_last() {
        let rules = [(); 2].map(|()| hook("List", "same", "").rules);
        let item = |kind, name, list: usize| Hook { rules: rules[list].clone(), ..hook(kind, name, "") };
        let mut hooks =
            [item("Job", "d", 0), item("Secret", "c", 0), item("Secret", "b", 1), item("Job", "a", 1)];
        crate::helm::hooks::annotations::sort(&mut hooks);
        assert_eq!(show(&steps(&hooks, HookEvent::PreInstall)), "+c+d+b+a");
    }

    #[test]
    fn a_workload_lasts_if_it_was_adopted_is_kept_or_is_claimed() {
        let other = || Key { namespace: "a".to_owned(), name: "b".to_owned() };
        for (group, kind, origin, orphan, claim, expected) in [
            ("apps", "Deployment", Origin::Created, false, Claim::None, Some(false)),
            ("apps", "Deployment", Origin::Adopted, false, Claim::None, Some(true)),
            ("apps", "Deployment", Origin::Created, true, Claim::None, Some(true)),
            ("apps", "Deployment", Origin::Created, false, Claim::Wanted(other()), Some(true)),
            ("apps", "Deployment", Origin::Created, false, Claim::Undecided(other()), None),
            ("a.io", "Database", Origin::Adopted, false, Claim::None, Some(true)),
            ("", "ConfigMap", Origin::Adopted, true, Claim::Held, Some(false)),
        ] {
            let entry = Entry { sent: true, origin: Some(origin), orphan, ..Entry::default() };
            let lasts =
                has_lasting_workload([(&ObjectId::new(group, kind, "a", "a"), &entry)], |_| claim.clone());
            assert_eq!(lasts, expected, "{kind} {entry:?} {claim:?}");
        }
    }

    #[test]
    fn a_step_acts_on_what_has_the_hooks_name() {
        use HookAction::{Apply, AwaitOutcome, Delete, Done, Failed, Refuse};
        let live = |run: &str, ending: &str| {
            let annotations =
                if run.is_empty() { Value::Null } else { json!({HOOK_ANNOTATION: "", RUN_ANNOTATION: run}) };
            let status = json!({"startTime": "1970-01-01T00:00:00Z", "conditions": [{"type": ending, "status": "True"}]});
            Live::of(json!({"metadata": {"annotations": annotations}, "status": status}))
        };
        let minute = Duration::from_mins(1);
        for (kind, policy, live, to_run, to_delete) in [
            ("Job", "", None, Apply(Origin::Created), Done),
            ("Job", "", Some(live("this", "")), AwaitOutcome(minute), Delete),
            ("Job", "", Some(live("this", "Complete")), Done, Delete),
            ("Job", "", Some(live("this", "Failed")), Failed, Delete),
            ("Job", "", Some(live("earlier", "Complete")), Delete, Done),
            ("Job", "", Some(live("this-1", "Complete")), Delete, Delete),
            ("Job", "hook-failed", Some(live("earlier", "Complete")), Apply(Origin::Adopted), Done),
            ("Job", "hook-succeeded", Some(live("earlier", "Failed")), Delete, Done),
            ("Job", "hook-succeeded", Some(live("earlier", "Complete")), Delete, Done),
            ("Job", "hook-failed", Some(live("earlier", "")), Delete, Done),
            ("Secret", "", Some(live("", "")), Refuse, Done),
            ("Namespace", "", Some(live("earlier", "")), Apply(Origin::Adopted), Done),
            ("PersistentVolumeClaim", "", Some(live("this", "")), Done, Done),
        ] {
            let hook = hook(kind, "a", policy);
            let manager = Manager::new("ns", "m", "t");
            let decide = |step| decide(step, live.as_ref(), "this", &manager, Timestamp::UNIX_EPOCH + minute);
            assert_eq!(
                (decide(Step::Run(&hook)), decide(Step::Delete(&hook))),
                (to_run, to_delete),
                "{kind} {policy}"
            );
        }
    }
}
