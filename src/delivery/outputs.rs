//! Reads the values of `outputs` on a target, and follows them by watch.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::{
    api::{Blocker, Reason, manifest::source::SourceKind},
    engine::{Applier, Follower, Found, Session},
    health::QueryError,
    manifest::{OutputQuery, Outputs},
    source::SourceData,
    task::Alarm,
};

/// By their names. They may be a Secret's.
pub type OutputValues = Arc<BTreeMap<String, String>>;

/// Dropping it ends the watches.
pub struct OutputReader {
    applier: Arc<Applier>,
    follower: Follower<Result<OutputValues, Blocker>>,
}

impl OutputReader {
    pub fn new(session: Session, applier: Arc<Applier>) -> Self {
        Self { follower: Follower::new(session, &applier.waker), applier }
    }

    pub fn is_for(&self, session: &Session) -> bool {
        self.follower.session.is_same(session)
    }

    /// Unless it is to read `afresh`, it sends no request while no watch has reported a change.
    pub async fn read(
        &mut self,
        outputs: &Outputs,
        afresh: bool,
        alarm: &Alarm,
    ) -> Result<OutputValues, Blocker> {
        if let Some(result) = self.follower.current(alarm).filter(|_| !afresh) {
            return result;
        }
        self.follower.start_round();
        let mut values = BTreeMap::new();
        for value in &outputs.values {
            match self.read_one(value, outputs.destination.kind).await {
                Ok(text) => drop(values.insert(value.name.clone(), text)),
                Err(blocker) => {
                    return self
                        .follower
                        .finish_round(Err(blocker.within(format_args!("output {}", value.name))), alarm);
                }
            }
        }
        self.follower.finish_round(Ok(Arc::new(values)), alarm)
    }

    async fn read_one(&mut self, value: &OutputQuery, destination: SourceKind) -> Result<String, Blocker> {
        let waiting = |message: String| Blocker::new(Reason::WaitingForOutput, message);
        let Found { id, live, .. } =
            self.follower.read(&value.from, &value.version).await.map_err(waiting)?;
        let is_sensitive = self.applier.is_sensitive(&id, &live);
        if is_sensitive && destination != SourceKind::Secret {
            return Err(Blocker::invalid(format!(
                "{id} may hold a value from a Secret, so it needs secretName, not configMapName"
            )));
        }
        let mut object = live.json().clone();
        if id.is_secret() {
            let data = SourceData::of_object(SourceKind::Secret, &object);
            let texts = data.iter().filter_map(|(key, bytes)| Some((key, str::from_utf8(bytes).ok()?)));
            object["stringData"] = texts.collect::<Value>();
        }
        value.query.run(&object).map_err(|error| match error {
            QueryError::NotThere(_) if is_sensitive => waiting(format!("{id} does not have the value yet")),
            QueryError::NotThere(cause) => waiting(format!("{id} does not have the value yet: {cause}")),
            QueryError::TooLarge => Blocker::invalid(
                "the expression goes over its cost limit, or its result is larger than 256 KiB",
            ),
        })
    }
}
