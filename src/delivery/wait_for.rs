//! `waitFor`: somebody else's objects that must exist and be healthy before a revision is applied.

use std::sync::Arc;

use crate::{
    api::{Blocker, Reason},
    engine::{Applier, Follower, Found, Session, health},
    manifest::{self, Revision},
    object::ObjectId,
    task::Alarm,
};

/// One revision's wait on one cluster. Dropping it ends the watches.
pub struct WaitFor {
    revision: Arc<Revision>,
    applier: Arc<Applier>,
    follower: Follower<Blocker>,
}

impl WaitFor {
    pub fn new(session: Session, revision: Arc<Revision>, applier: Arc<Applier>) -> Self {
        Self { follower: Follower::new(session, &applier.waker), revision, applier }
    }

    pub fn is_for(&self, session: &Session, revision: &Revision) -> bool {
        self.follower.is_for(session) && self.revision.id == revision.id
    }

    /// Sends no request while nothing has changed since the last check.
    pub async fn check(&mut self, alarm: &Alarm) -> Result<(), Blocker> {
        if let Some(blocker) = self.follower.current(alarm) {
            return Err(blocker);
        }
        self.follower.start_round();
        for (id, version) in manifest::awaited(&self.revision.spec)? {
            if let Err(message) = self.check_object(&id, &version).await {
                return Err(self
                    .follower
                    .finish_round(Blocker::new(Reason::WaitingForObject, message), alarm));
            }
        }
        Ok(())
    }

    async fn check_object(&mut self, id: &ObjectId, version: &str) -> Result<(), String> {
        let Found { kind, id, live } = self.follower.read(id, version).await?;
        let sensitive = self.applier.is_sensitive(&id, &live);
        let api = self.follower.session.object(&kind, &id);
        let assessment = health::assess(api, self.revision.checks.get(&id), live, sensitive).await;
        if assessment.as_ref().map_or(true, |assessment| assessment.needs_polling) {
            self.follower.retry_soon();
        }
        let assessment = assessment.map_err(|error| format!("{id}: {}", error.describe(id.is_secret())))?;
        assessment.status.map(drop).map_err(|blocker| format!("{id}: {}", blocker.message))
    }
}
