//! Applying one object: never over one that we have not seen, and by force only when allowed.

use serde_json::{Value, json};

use super::{pass::Pass, peers, retry::Failure};
use crate::{
    api::{
        Reason,
        condition::some_of,
        manifest::{AdoptionPolicy, ConflictPolicy},
    },
    cluster::{self, Cause, Guard, ObjectApi, plain_path},
    object::{Desired, Live, Manager, Observed, Origin},
    plan::{self, ignore, inventory::Entry, ownership, removal, retry::RetryPolicy},
    task::Waker,
    telemetry::Operation,
};

/// Enough for every cure in turn, and for an object that changes under us a few times.
const MAX_TRIES: usize = 8;

pub struct Apply<'a> {
    pub pass: &'a Pass<'a>,
    pub handle: ObjectApi<'a>,
    pub object: &'a Desired,
    pub entry: &'a Entry,
    /// To be woken by whatever may mend a refusal.
    pub signal: &'a Waker,
}

pub enum Refusal {
    Request(cluster::Error),
    Because(Failure),
    /// The recorded object is gone. The inventory must say so before another is created.
    Vanished,
}

impl From<cluster::Error> for Refusal {
    fn from(error: cluster::Error) -> Self {
        Self::Request(error)
    }
}

/// What the next request takes the live object to be.
enum Basis<'a> {
    /// Not there, unless the server says otherwise. This makes a first delivery one request.
    Unseen,
    /// As a watch last showed it.
    Sighted(&'a str, Origin),
    Read(Option<Live>),
}

impl Apply<'_> {
    pub async fn run(&self, observed: Option<&Observed>) -> Result<Live, Refusal> {
        let spec = self.pass.spec();
        let may_force = spec.conflict_policy != Some(ConflictPolicy::Fail);
        let mut basis = match observed.map(|observed| (observed, observed.origin.or(self.entry.origin))) {
            None => Basis::Unseen,
            Some((observed, Some(origin)))
                if self.object.ignored.is_empty() && !self.takes_over(origin) && !observed.deleting =>
            {
                Basis::Sighted(&observed.uid, origin)
            }
            Some(_) => self.read().await?,
        };
        let (mut force, mut cured, mut guards_absence) = (false, false, true);
        for _ in 0..MAX_TRIES {
            let (body, guard) = self.request(&basis, guards_absence);
            let error = match self.handle.apply(body, &self.pass.manager, guard, force).await {
                Ok(live) => return Ok(live),
                Err(error) => error,
            };
            let is_foreign = || error.conflicts().all(|(manager, _)| Manager::parse(manager).is_none());
            match (error.cause(), &basis) {
                (Cause::Outdated, _) => (basis, force) = (self.read().await?, false),
                (Cause::FieldConflict, Basis::Sighted(..)) if may_force && is_foreign() => force = true,
                (Cause::FieldConflict, Basis::Read(Some(live))) => {
                    force = self.settle(&error, live, may_force).map(|()| true)?;
                }
                // Some aggregated API servers refuse the guard itself.
                (_, Basis::Read(None))
                    if guards_absence
                        && matches!(
                            error.as_refusal(),
                            plan::apply::Refusal::ResourceVersion
                                | plan::apply::Refusal::Invalid { mentions_resource_version: true }
                        ) =>
                {
                    guards_absence = false;
                }
                (Cause::Invalid, Basis::Read(Some(live))) if error.code() == Some(422) => {
                    let (body, _) = self.request(&basis, true);
                    match ownership::claim_leftovers(&body, live, &self.pass.manager, may_force)
                        .filter(|_| !cured)
                    {
                        Some(patch) => {
                            (basis, cured) =
                                (Basis::Read(Some(self.handle.merge_patch(&patch).await?)), true);
                        }
                        None => return Err(self.recreate(error, live).await),
                    }
                }
                (_, Basis::Read(_)) => return Err(error.into()),
                (cause, _)
                    if cause == Cause::FieldConflict
                        || error.code() == Some(422)
                        || matches!(
                            error.as_refusal(),
                            plan::apply::Refusal::ResourceVersion
                                | plan::apply::Refusal::Invalid { mentions_resource_version: true }
                        ) =>
                {
                    basis = self.read().await?;
                }
                _ => return Err(error.into()),
            }
        }
        Err(Refusal::Because(Failure::new(Reason::Progressing, "it keeps changing", RetryPolicy::Normal)))
    }

    fn takes_over(&self, origin: Origin) -> bool {
        origin == Origin::Adopted && self.pass.spec().adoption_policy == Some(AdoptionPolicy::TakeOver)
    }

    async fn read(&self) -> Result<Basis<'static>, Refusal> {
        let live = self.handle.get().await?;
        if self.entry.uid.as_deref().is_some_and(|uid| live.as_ref().is_none_or(|live| live.uid() != uid)) {
            return Err(Refusal::Vanished);
        }
        let Some(live) = live else { return Ok(Basis::Read(None)) };
        if live.is_deleting() {
            return Err(Refusal::Because(Failure::new(
                Reason::Progressing,
                "waits for its deletion to finish",
                RetryPolicy::Fast,
            )));
        }
        let inherits = self.takes_over(crate::plan::apply::origin(self.entry, &live));
        Ok(Basis::Read(Some(
            match inherits.then(|| ownership::take_over(&live, &self.pass.manager)).flatten() {
                Some(patch) => self.handle.merge_patch(&patch).await?,
                None => live,
            },
        )))
    }

    fn request<'b>(&self, basis: &'b Basis<'_>, guards_absence: bool) -> (Value, Guard<'b>) {
        let live = match basis {
            Basis::Unseen | Basis::Read(None) => {
                return (
                    self.object.body(Origin::Created),
                    if guards_absence { Guard::Absent } else { Guard::None },
                );
            }
            Basis::Sighted(uid, origin) => return (self.object.body(*origin), Guard::Uid(uid)),
            Basis::Read(Some(live)) => live,
        };
        let origin = crate::plan::apply::origin(self.entry, live);
        let mut body = self.object.body(if self.takes_over(origin) { Origin::Created } else { origin });
        if self.object.ignored.is_empty() {
            return (body, Guard::Uid(live.uid()));
        }
        ignore::leave_to_others(&mut body, &self.object.ignored, live, &self.pass.manager);
        (body, Guard::Unchanged(live))
    }

    /// `Ok` if the fields in conflict may be taken by force.
    fn settle(&self, error: &cluster::Error, live: &Live, may_force: bool) -> Result<(), Refusal> {
        let conflict = |manager: &str, who: &str| {
            let paths = error.conflicts().filter(|(own, _)| *own == manager).map(|(_, path)| path);
            let paths = paths.map(|path| if self.object.sensitive { plain_path(path) } else { path });
            let message = format!("{who} wants another value for {}", some_of(paths));
            Refusal::Because(Failure::new(Reason::Conflict, message, RetryPolicy::Slow))
        };
        for (name, _) in error.conflicts() {
            match Manager::parse(name) {
                Some(manager) => {
                    if let Some(rival) = peers::rival(self, &manager, live) {
                        return Err(conflict(name, &rival));
                    }
                }
                None if may_force => {}
                None => return Err(conflict(name, &format!("the field manager {name}"))),
            }
        }
        Ok(())
    }

    /// Deletes an object that cannot be changed, if it asks for that and its successor would be accepted.
    async fn recreate(&self, error: cluster::Error, live: &Live) -> Refusal {
        if !self.object.recreate || !error.is_only_about_immutability() {
            return error.into();
        }
        let protection = removal::protection(self.handle.id, self.entry, live);
        if let Some(why) = protection {
            let message = format!("a field cannot change, and the object is not recreated because {why}");
            return Refusal::Because(Failure::new(Reason::ApplyFailed, message, RetryPolicy::Slow));
        }
        let mut body = self.object.body(Origin::Created);
        body["metadata"]["namespace"] = json!(self.handle.id.namespace);
        if let Err(error) =
            async { self.handle.could_create(&body).await.and(Ok(self.handle))?.delete(live).await }.await
        {
            return error.into();
        }
        self.pass.context.metrics.count_objects(Operation::Deleted, 1);
        let message = format!("target {}: deleted {} to recreate it", self.pass.target, self.handle.id);
        self.pass.context.events.publish(&*self.pass.rendering.manifest, Reason::Pruned, &message);
        Refusal::Vanished
    }
}
