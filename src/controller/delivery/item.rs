//! One wanted object through one pass: look at it, apply it if need be, and judge its health.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    apply::{Apply, Refusal},
    pass::Pass,
    retry::{Attempt, Failure, Retry},
};
use crate::{
    api::{Blocker, Reason, manifest::DriftPolicy},
    cluster::{self, Cached, ObjectApi, ServedKind, Watch},
    health::{self, Health, cel::CelCheck},
    object::{Desired, Live, ObjectId, Observed, Origin, live::is_later},
    plan::{
        action::{self, Action, Presence},
        drift::{self, RepairBackoff},
        ignore,
        inventory::Entry,
        report::Findings,
        retry::RetryPolicy,
    },
    task::{Waker, run_blocking},
    telemetry::Operation,
};

/// How often an object that no watch shows is read.
pub const POLL_INTERVAL: Duration = Duration::from_secs(10);

/// Where the objects of one kind are.
pub struct Site {
    pub resource: Arc<ServedKind>,
    pub watch: Arc<Watch>,
}

/// What the last pass leaves for the next. Empty for an object that is in order.
#[derive(Default)]
pub struct Recollection {
    answer: Option<Answer>,
    retry: Option<Retry>,
    /// With what the other side last changed.
    fight: Option<(RepairBackoff, Option<String>)>,
    /// The verdict that took the whole object, and the version that it is for.
    inspection: Option<(String, State)>,
}

/// The server's last answer, kept until the watch has caught up with it.
struct Answer {
    observed: Option<Observed>,
    until: Instant,
    /// Fires when the watch hears of the object.
    superseded: Waker,
}

type State = Result<(), Blocker>;

impl Recollection {
    pub fn forget_conclusions(&mut self) {
        *self = Self { answer: self.answer.take(), ..Self::default() };
    }
}

pub struct Item<'a> {
    pub id: ObjectId,
    pub object: &'a Desired,
    pub entry: Entry,
    pass: &'a Pass<'a>,
    site: &'a Result<Site, Blocker>,
    check: Option<&'a Arc<CelCheck>>,
    recollection: Recollection,
    due: Option<Due>,
    state: State,
}

/// An apply that is about to go out.
struct Due {
    attempt: Attempt,
    observed: Option<Observed>,
    is_repair: bool,
}

impl<'a> Item<'a> {
    pub fn new(
        pass: &'a Pass<'a>,
        object: &'a Desired,
        site: &'a Result<Site, Blocker>,
        entry: Entry,
        recollection: Recollection,
        id: ObjectId,
    ) -> Self {
        Self { check: pass.check(&id), id, object, entry, pass, site, recollection, due: None, state: Ok(()) }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some()
    }

    pub fn postpone(&mut self, blocker: Blocker) {
        (self.due, self.state) = (None, Err(blocker));
    }

    /// Decides what the object needs. If that is an apply, the entry is made ready to be written ahead.
    pub async fn plan(&mut self, resync: bool) {
        let begun = self.site.as_ref().map_err(Blocker::clone);
        match begun.and_then(|site| Ok((site, Retry::begin(&mut self.recollection.retry, self.pass)?))) {
            Err(blocker) => self.state = Err(blocker),
            Ok((site, attempt)) => match self.decide(site, resync).await {
                Ok(Decision::Settled(state)) => {
                    attempt.worked(self.pass);
                    self.state = state;
                }
                Ok(Decision::Apply { observed, is_repair }) => {
                    self.entry.sent = true;
                    self.due = Some(Due { attempt, observed, is_repair });
                }
                Err(error) => self.fail(site, attempt, self.failure(&error)),
            },
        }
    }

    async fn decide(&mut self, site: &Site, resync: bool) -> Result<Decision, cluster::Error> {
        let policy = self.pass.spec().drift_policy.unwrap_or_default();
        let found = self.look(site).await?;
        let is_recorded =
            |observed: &&Observed| self.entry.uid.as_ref().is_none_or(|uid| *uid == observed.uid);
        let seen = if let Some(observed) = found.as_ref().filter(is_recorded) {
            self.note_outcome(observed);
            Presence::Present(observed)
        } else {
            let last = self.entry.uid.as_ref().and_then(|uid| site.watch.departed(uid));
            last.iter().for_each(|observed| self.note_outcome(observed));
            if last.is_some() { Presence::Deleted } else { Presence::Missing }
        };
        let is_repair =
            match (action::decide(self.object, &self.entry, seen, &self.pass.manager, policy), &seen) {
                (Action::LeaveAbsent(state), _) => return Ok(Decision::Settled(state)),
                (Action::AwaitDeletion, _) => {
                    return Ok(Decision::Settled(Err(Blocker::new(
                        Reason::Progressing,
                        "waits for its deletion to finish",
                    ))));
                }
                (Action::CheckHealth, _) if resync && policy == DriftPolicy::Repair => false,
                (step @ (Action::CheckHealth | Action::ReportDrift), Presence::Present(observed)) => {
                    return self
                        .judge(site, observed, step == Action::ReportDrift)
                        .await
                        .map(Decision::Settled);
                }
                (step, _) => step == Action::Repair,
            };
        if is_repair && let Some(blocker) = self.hold_fire(site).await? {
            return Ok(Decision::Settled(Err(blocker)));
        }
        if self.entry.uid.is_some() && !matches!(seen, Presence::Present(_)) {
            self.entry.forget_object();
        }
        Ok(Decision::Apply { observed: found, is_repair })
    }

    fn note_outcome(&mut self, observed: &Observed) {
        if self.object.expires && self.entry.digest.is_some() {
            self.entry.outcome = observed.outcome.or(self.entry.outcome);
        }
    }

    /// The latest that is known of whatever has the object's name.
    async fn look(&mut self, site: &Site) -> Result<Option<Observed>, cluster::Error> {
        if self.entry.uid.is_some() {
            site.watch.settled().await;
        }
        let cached = site.watch.get(&self.id.namespace, &self.id.name, &self.pass.cues.waker);
        let answer = self.recollection.answer.take().filter(|answer| match (&cached, &answer.observed) {
            (Cached::Present(cached), Some(own)) => is_later(&own.resource_version, &cached.resource_version),
            _ => !answer.superseded.has_fired(),
        });
        match (answer.filter(|answer| !self.pass.alarm.has_reached(answer.until)), cached) {
            (Some(answer), _) => Ok(self.recollection.answer.insert(answer).observed.clone()),
            (None, Cached::Present(observed)) => Ok(Some(observed)),
            // A first apply finds out by itself, in the same request.
            (None, _) if self.entry.uid.is_none() => Ok(None),
            // The watch cannot tell a deleted object from one that lost its label.
            (None, _) => {
                let superseded = self.listen(site);
                let live = self.handle(site).get().await?;
                Ok(self.remember(live.map(|live| self.observe(&live)), superseded))
            }
        }
    }

    fn listen(&self, site: &Site) -> Waker {
        let waker = self.pass.cues.waker.child();
        site.watch.get(&self.id.namespace, &self.id.name, &waker);
        waker
    }

    fn remember(&mut self, observed: Option<Observed>, superseded: Waker) -> Option<Observed> {
        let until = Instant::now() + POLL_INTERVAL;
        self.pass.alarm.set(until);
        self.recollection.answer.insert(Answer { observed, until, superseded }).observed.clone()
    }

    /// Pauses the repairs of an object that another controller keeps changing back.
    async fn hold_fire(&mut self, site: &Site) -> Result<Option<Blocker>, cluster::Error> {
        let now = Instant::now();
        let (mut fight, mut change) =
            self.recollection.fight.take().unwrap_or_else(|| (RepairBackoff::new(now), None));
        let until = fight.pause_until(now);
        if until.is_some() && change.is_none() {
            let live = self.handle(site).get().await?;
            change = live.map_or_else(|| Some("it was deleted".to_owned()), |live| self.differences(&live));
        }
        // Without a difference there is nobody to fight with.
        let until = until.filter(|_| change.is_some());
        self.recollection.fight = Some((fight, change));
        until.into_iter().for_each(|until| self.pass.alarm.set(until));
        Ok(until.and_then(|_| self.fight_report()))
    }

    fn fight_report(&self) -> Option<Blocker> {
        let change = self.recollection.fight.as_ref()?.1.as_ref()?;
        Some(Blocker::new(Reason::Drifted, format!("{change}, again and again; repairs are slowed down")))
    }

    fn differences(&self, live: &Live) -> Option<String> {
        let mut body = self.object.body(self.entry.origin.or(live.origin()).unwrap_or(Origin::Created));
        ignore::leave_to_others(&mut body, &self.object.ignored, live, &self.pass.manager);
        drift::explain(&body, live, &self.pass.manager)
    }

    /// The state of an object that is there and is not to be applied.
    async fn judge(
        &mut self,
        site: &Site,
        observed: &Observed,
        explain: bool,
    ) -> Result<State, cluster::Error> {
        if let Some((fight, _)) = &self.recollection.fight {
            match fight.active_until(Instant::now()) {
                Some(end) => self.pass.alarm.set(end),
                None => self.recollection.fight = None,
            }
        }
        if let Some(blocker) = self.fight_report() {
            return Ok(Err(blocker));
        }
        let handle = self.handle(site);
        if !explain && self.check.is_none() {
            return verdict(handle, &observed.health, self.object.sensitive).await;
        }
        if let Some((_, state)) =
            self.recollection.inspection.as_ref().filter(|(of, _)| *of == observed.resource_version)
        {
            return Ok(state.clone());
        }
        let state = match handle.get().await? {
            None => Err(Blocker::new(Reason::Progressing, "not found")),
            Some(live) => match explain.then(|| self.differences(&live)).flatten() {
                Some(change) => Err(Blocker::new(Reason::Drifted, change)),
                None => assess(handle, self.check, live, self.object.sensitive).await?,
            },
        };
        Ok(self.recollection.inspection.insert((observed.resource_version.clone(), state)).1.clone())
    }

    pub async fn apply(&mut self) {
        let (Some(Due { attempt, observed, is_repair }), Ok(site)) = (self.due.take(), self.site) else {
            return;
        };
        let superseded = self.listen(site);
        let (pass, object) = (self.pass, self.object);
        let apply =
            Apply { pass, handle: self.handle(site), object, entry: &self.entry, signal: &attempt.signal };
        let failure = match apply.run(observed.as_ref()).await {
            Ok(live) => {
                attempt.worked(pass);
                let observed = self.record(&live, is_repair);
                self.remember(Some(observed.clone()), superseded);
                match self.judge(site, &observed, false).await {
                    Ok(state) => return self.state = state,
                    Err(error) => self.failure(&error),
                }
            }
            Err(Refusal::Request(error)) => self.failure(&error),
            Err(Refusal::Because(failure)) => failure,
            Err(Refusal::Vanished) => {
                self.entry.forget_object();
                self.recollection.answer = None;
                Failure::new(Reason::Progressing, "creating it anew", RetryPolicy::Normal)
            }
        };
        self.fail(site, attempt, failure);
    }

    fn record(&mut self, live: &Live, is_repair: bool) -> Observed {
        let observed = self.observe(live);
        self.entry.uid = Some(observed.uid.clone());
        self.entry.origin = observed.origin;
        self.entry.fingerprint = observed.fingerprint(&self.pass.manager);
        (self.entry.digest, self.entry.edit) = (Some(self.object.digest), None);
        self.note_outcome(&observed);
        if let (true, Some((fight, _))) = (is_repair, &mut self.recollection.fight) {
            fight.repaired(Instant::now());
        }
        tracing::debug!(object = %self.id, is_repair, "applied");
        self.pass
            .context
            .metrics
            .count_objects(if is_repair { Operation::Repaired } else { Operation::Applied }, 1);
        observed
    }

    fn fail(&mut self, site: &Site, attempt: Attempt, failure: Failure) {
        if failure.is_lasting() {
            site.watch.get(&self.id.namespace, &self.id.name, &attempt.signal);
        }
        self.state = Err(self.recollection.retry.insert(attempt.failed(failure, self.pass)).blocker.clone());
    }

    pub fn finish(self, findings: &mut Findings) -> (ObjectId, Option<Recollection>) {
        let is_applied = self.site.is_ok() && self.entry.digest == Some(self.object.digest);
        // Until its kind is served, nobody knows whether the object has a namespace.
        let unscoped = (self.site.is_err() && !self.entry.sent).then(|| self.id.scoped(false));
        findings.wanted(unscoped.as_ref().unwrap_or(&self.id), is_applied, self.state);
        let Recollection { answer, retry, fight, inspection } = &self.recollection;
        let is_empty = answer.is_none() && retry.is_none() && fight.is_none() && inspection.is_none();
        (self.id, (!is_empty).then_some(self.recollection))
    }

    fn handle<'s>(&'s self, site: &'s Site) -> ObjectApi<'s> {
        self.pass.cluster.object(&site.resource, &self.id)
    }

    fn observe(&self, live: &Live) -> Observed {
        Observed::of(&self.id.group, &self.id.kind, live)
    }

    fn failure(&self, error: &cluster::Error) -> Failure {
        Failure::of_request(error, &self.id, &self.object.version, self.object.sensitive)
    }
}

enum Decision {
    Settled(State),
    Apply { observed: Option<Observed>, is_repair: bool },
}

/// The health of an object that was read, by its CEL rule if it has one.
pub async fn assess(
    handle: ObjectApi<'_>,
    check: Option<&Arc<CelCheck>>,
    live: Live,
    sensitive: bool,
) -> Result<State, cluster::Error> {
    let health = match check.cloned() {
        Some(check) => run_blocking(move || check.assess(&live)).await,
        None => health::assess(&handle.id.group, &handle.id.kind, &live),
    };
    verdict(handle, &health, sensitive).await
}

async fn verdict(handle: ObjectApi<'_>, health: &Health, sensitive: bool) -> Result<State, cluster::Error> {
    let expects_ready = *health == Health::Unreported && handle.expects_ready().await?;
    Ok(health.verdict(expects_ready, sensitive))
}
