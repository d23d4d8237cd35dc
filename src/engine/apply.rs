//! Applies one object, and follows [`crate::plan::apply`] through each refusal.

use serde_json::json;

use super::{Applier, retry::Failure, session::ObjectSession};
use crate::{
    api::{Reason, condition::some_of, manifest::ConflictPolicy},
    cluster::{self, Guard, plain_path},
    object::{Desired, Live, Manager, Observed, Origin},
    plan::{
        apply::{self, ApplyPolicy, Assumption, Remedy},
        claim::{self, Rival},
        inventory::Entry,
        ownership, removal,
        retry::RetryPolicy,
    },
    task::Waker,
};

/// Enough for every remedy in turn, and for an object that changes under us a few times.
const MAX_TRIES: usize = 8;

pub struct Apply<'a> {
    pub applier: &'a Applier,
    pub api: ObjectSession<'a>,
    pub object: &'a Desired,
    pub entry: &'a Entry,
    pub policy: ApplyPolicy,
    /// Fires when another manifest changes in a way that may end a conflict.
    pub waker: &'a Waker,
}

pub enum ApplyError {
    Request(cluster::Error),
    Blocked(Failure),
    /// The recorded object is gone. The inventory must say so before another is created.
    Gone,
    /// The same, because this apply deleted it.
    DeletedToRecreate,
}

impl From<cluster::Error> for ApplyError {
    fn from(error: cluster::Error) -> Self {
        Self::Request(error)
    }
}

fn blocked(reason: Reason, message: impl Into<String>, policy: RetryPolicy) -> ApplyError {
    ApplyError::Blocked(Failure::new(reason, message, policy))
}

impl Apply<'_> {
    pub async fn run(&self, observed: Option<&Observed>) -> Result<Live, ApplyError> {
        let manager = &self.applier.manager;
        let mut assumption = match Assumption::initial(self.object, self.entry, observed, self.policy) {
            Some(assumption) => assumption,
            None => self.read().await?,
        };
        let mut force = false;
        for _ in 0..MAX_TRIES {
            let body = assumption.body(self.object, self.entry, manager, self.policy);
            let error = match self.api.apply(body, manager, self.guard(&assumption), force).await {
                Ok(live) => return Ok(live),
                Err(error) => error,
            };
            match (assumption.remedy(error.as_refusal(), self.policy), assumption.live()) {
                (Remedy::Read, _) => {
                    assumption = self.read().await?;
                    force = false;
                }
                (Remedy::Force, _) => force = true,
                (Remedy::DropPrecondition, _) => assumption = Assumption::NotFoundUnguarded,
                (Remedy::ForceIfUncontested, Some(live)) => {
                    self.require_uncontested(&error, live)?;
                    force = true;
                }
                (Remedy::ClaimBlockingFields, Some(live)) => {
                    let body = assumption.body(self.object, self.entry, manager, self.policy);
                    let may_force = self.policy.conflict == ConflictPolicy::Force;
                    let Some(patch) = ownership::claim_blocking_fields(&body, live, manager, may_force)
                    else {
                        return Err(Box::pin(self.recreate(error, live)).await);
                    };
                    assumption = Assumption::BlockingFieldsClaimed(self.api.patch_metadata(&patch).await?);
                }
                (Remedy::Recreate, Some(live)) => return Err(Box::pin(self.recreate(error, live)).await),
                _ => return Err(error.into()),
            }
        }
        Err(blocked(Reason::Progressing, "it keeps changing", RetryPolicy::Normal))
    }

    /// The precondition that makes the server refuse the apply if the assumption is wrong.
    fn guard<'b>(&self, assumption: &'b Assumption) -> Guard<'b> {
        match assumption {
            Assumption::New | Assumption::NotFound => Guard::Absent,
            Assumption::NotFoundUnguarded => Guard::None,
            Assumption::Watched { uid, .. } => Guard::Uid(uid),
            // The body holds the live values of ignored fields, which must not have changed since.
            Assumption::Read(live) | Assumption::BlockingFieldsClaimed(live) => {
                if self.object.ignored.is_empty() { Guard::Uid(live.uid()) } else { Guard::Unchanged(live) }
            }
        }
    }

    /// Reads the live object and, under `TakeOver`, inherits the fields of the tool that created it.
    async fn read(&self) -> Result<Assumption, ApplyError> {
        let live = self.api.get().await?;
        if self.entry.uid.as_deref().is_some_and(|uid| live.as_ref().is_none_or(|live| live.uid() != uid)) {
            return Err(ApplyError::Gone);
        }
        let Some(live) = live else { return Ok(Assumption::NotFound) };
        if live.is_deleting() {
            return Err(blocked(Reason::Progressing, "waits for its deletion to finish", RetryPolicy::Fast));
        }
        if self.policy.takes_over(apply::origin(self.entry, &live))
            && let Some(patch) = ownership::take_over(&live, &self.applier.manager)
        {
            return Ok(Assumption::Read(self.api.patch_metadata(&patch).await?));
        }
        Ok(Assumption::Read(live))
    }

    /// Fails with `Conflict` unless the fields that `error` names may be taken by force.
    fn require_uncontested(&self, error: &cluster::Error, live: &Live) -> Result<(), ApplyError> {
        let id = self.api.id();
        let rival_behind = |name: &str| match Manager::parse(name) {
            Some(manager) => {
                let state = self.applier.peers.manager_state(&manager, id, self.waker);
                claim::rival(id, self.object, live, &manager, state, self.policy.adoption)
            }
            None => (self.policy.conflict == ConflictPolicy::Fail).then(|| Rival::Foreign(name.to_owned())),
        };
        let Some((name, rival)) = error.conflicts().find_map(|(name, _)| Some((name, rival_behind(name)?)))
        else {
            return Ok(());
        };
        let paths = error.conflicts().filter(|(owner, _)| *owner == name).map(|(_, path)| path);
        let paths = paths.map(|path| if self.entry.sensitive { plain_path(path) } else { path });
        let message = format!("{rival} wants another value for {}", some_of(paths));
        Err(blocked(Reason::Conflict, message, RetryPolicy::Slow))
    }

    /// Deletes an object that cannot be changed, if it asks for that and its replacement would be accepted.
    async fn recreate(&self, error: cluster::Error, live: &Live) -> ApplyError {
        if !self.object.recreate || !error.is_only_about_immutability() {
            return error.into();
        }
        if let Some(reason) = removal::protection(self.api.id(), self.entry, live) {
            let message = format!("a field cannot change, and the object is not recreated because {reason}");
            return blocked(Reason::ApplyFailed, message, RetryPolicy::Slow);
        }
        let mut body = self.object.body(Origin::Created);
        body["metadata"]["namespace"] = json!(self.api.id().namespace);
        if let Err(error) = self.api.could_create(&body).await {
            return error.into();
        }
        if self.applier.goal_changed.has_fired() {
            return blocked(Reason::Progressing, "about to be recreated", RetryPolicy::Normal);
        }
        self.api.delete(live).await.map_or_else(ApplyError::from, |()| ApplyError::DeletedToRecreate)
    }
}
