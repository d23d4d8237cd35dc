//! Reads the values of `outputs` on a target, and follows them by watch.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{Blocker, Reason, manifest::source::SourceKind},
    engine::{Applier, Follower, Found, Session},
    health::QueryError,
    manifest::Outputs,
    source,
    task::Alarm,
};

/// By their names. They may be a Secret's.
pub type OutputValues = Arc<BTreeMap<String, String>>;

/// Dropping it ends the watches.
pub struct OutputReader {
    /// The name of the revision that `outputs` come from.
    revision: String,
    pub outputs: Outputs,
    applier: Arc<Applier>,
    follower: Follower<Result<OutputValues, Blocker>>,
}

impl OutputReader {
    pub fn new(revision: String, outputs: Outputs, session: Session, applier: Arc<Applier>) -> Self {
        Self { revision, outputs, follower: Follower::new(session, &applier.waker), applier }
    }

    pub fn is_for(&self, session: &Session, revision: &str) -> bool {
        self.follower.is_for(session) && self.revision == revision
    }

    /// Unless it is to read `afresh`, it sends no request while no watch has reported a change.
    pub async fn read(&mut self, afresh: bool, alarm: &Alarm) -> Result<OutputValues, Blocker> {
        if let Some(result) = self.follower.current(alarm).filter(|_| !afresh) {
            return result;
        }
        self.follower.start_round();
        let mut values = BTreeMap::new();
        for index in 0..self.outputs.values.len() {
            match self.read_one(index).await {
                Ok(text) => drop(values.insert(self.outputs.values[index].name.clone(), text)),
                Err(blocker) => {
                    return self.follower.finish_round(
                        Err(blocker.within(format_args!("output {}", self.outputs.values[index].name))),
                        alarm,
                    );
                }
            }
        }
        self.follower.finish_round(Ok(Arc::new(values)), alarm)
    }

    async fn read_one(&mut self, index: usize) -> Result<String, Blocker> {
        let (value, destination) = (&self.outputs.values[index], self.outputs.destination.kind);
        let waiting = |message: String| Blocker::new(Reason::WaitingForOutput, message);
        let Found { id, live, .. } =
            self.follower.read(&value.from, &value.version).await.map_err(waiting)?;
        let is_sensitive = self.applier.is_sensitive(&id, &live);
        if is_sensitive && destination != SourceKind::Secret {
            return Err(Blocker::invalid(format!(
                "{id} may hold a value from a Secret, so it needs secretName, not configMapName"
            )));
        }
        let object = source::with_string_data(&live);
        value.query.run(&object).map_err(|error| match error {
            QueryError::NotThere(_) if is_sensitive => waiting(format!("{id} does not have the value yet")),
            QueryError::NotThere(cause) => waiting(format!("{id} does not have the value yet: {cause}")),
            QueryError::TooLarge => Blocker::invalid(
                "the expression goes over its cost limit, or its result is larger than 256 KiB",
            ),
        })
    }
}
