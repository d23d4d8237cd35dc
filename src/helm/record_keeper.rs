//! Reads and writes the [`Record`] of a release on its target.
//!
//! A release works without its record, so no failure to write one holds anything up.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use tokio::time::{Instant, timeout};

use super::{record::Record, release::Release};
use crate::{
    engine::Session,
    object::{Live, Manager},
    target::{Cause, Error, Guard, Propagation, ServedKind},
    task::{Alarm, Backoff, RetryPolicy},
};

/// A webhook on Secrets may hang.
const DEADLINE: Duration = Duration::from_secs(5);
/// A record is not watched, so one that somebody has deleted is noticed after this long.
const RECHECK_INTERVAL: Duration = Duration::from_hours(1);

/// `None` if there is none that the credentials may read.
pub async fn read(session: &Session, release: &str) -> Result<Option<Record>, Error> {
    match secret(session, release).await {
        Err(error) if error.cause() == Cause::Forbidden => Ok(None),
        result => Ok(result?.as_ref().and_then(Record::from_secret)),
    }
}

/// A record that stays behind does no harm, because it counts only while objects of its release exist.
pub async fn delete(session: &Session, release: &str) {
    let (kind, id) = (ServedKind::of::<Secret>(), Record::secret_id(release));
    let deletion = async {
        match secret(session, release).await?.filter(Record::is_record) {
            Some(live) if session.confirm_cluster_id().await => {
                session.object(&kind, &id).delete(&live, Propagation::Background).await
            }
            _ => Ok(()),
        }
    };
    match timeout(DEADLINE, deletion).await.unwrap_or(Err(Error::Timeout)) {
        Err(error) if error.cause() != Cause::Forbidden => tracing::warn!(%error, "cannot delete {id}"),
        _ => {}
    }
}

async fn secret(session: &Session, release: &str) -> Result<Option<Live>, Error> {
    session.object(&ServedKind::of::<Secret>(), &Record::secret_id(release)).get().await
}

/// Keeps the record of one release current, for one session.
pub struct RecordKeeper {
    session: Session,
    release: String,
    /// What the target is known to have.
    stored: Option<Record>,
    /// What the last try was for, with when to try that again.
    tried: Option<(Option<Record>, Instant)>,
    backoff: Backoff,
    has_complained: bool,
}

enum Failure {
    Request(Error),
    NameTaken,
}

impl RecordKeeper {
    pub fn new(session: Session, release: String) -> Self {
        Self {
            session,
            release,
            stored: None,
            tried: None,
            backoff: Backoff::default(),
            has_complained: false,
        }
    }

    pub fn is_for(&self, session: &Session, release: &str) -> bool {
        self.session.is_same(session) && self.release == release
    }

    /// Sends no request if nothing has changed. Returns the first failure that the user should hear about.
    pub async fn sync(&mut self, release: &mut Release, alarm: &Alarm) -> Option<String> {
        if let Some((tried, again_at)) = &self.tried
            && *tried == release.record(self.stored.as_ref())
            && !alarm.is_due_or_set(*again_at)
        {
            return None;
        }
        let result =
            timeout(DEADLINE, self.write(release)).await.unwrap_or(Err(Failure::Request(Error::Timeout)));
        let again_at = if result.is_ok() {
            self.backoff = Backoff::default();
            Instant::now() + RECHECK_INTERVAL
        } else {
            self.backoff.next_try(RetryPolicy::Costly)
        };
        alarm.set(again_at);
        self.tried = Some((release.record(self.stored.as_ref()), again_at));

        let cause = match result.err()? {
            Failure::NameTaken => "a Secret of another type has that name".to_owned(),
            Failure::Request(error) if matches!(error.cause(), Cause::Forbidden | Cause::Denied) => {
                error.describe(true)
            }
            // The namespace may be among the release's objects, and other failures pass.
            Failure::Request(_) => return None,
        };
        let is_first = !std::mem::replace(&mut self.has_complained, true);
        is_first.then(|| format!("cannot write {}: {cause}", Record::secret_id(&self.release)))
    }

    async fn write(&mut self, release: &mut Release) -> Result<(), Failure> {
        let live = secret(&self.session, &self.release).await.map_err(Failure::Request)?;
        if live.as_ref().is_some_and(|live| !Record::is_record(live)) {
            return Err(Failure::NameTaken);
        }
        self.stored = live.as_ref().and_then(Record::from_secret);
        self.stored.iter().for_each(|stored| release.count_after(stored));
        let Some(record) =
            release.record(self.stored.as_ref()).filter(|record| Some(record) != self.stored.as_ref())
        else {
            return Ok(());
        };
        if !self.session.confirm_cluster_id().await {
            return Err(Failure::Request(Error::outdated()));
        }
        let (kind, id) = (ServedKind::of::<Secret>(), Record::secret_id(&self.release));
        let guard = live.as_ref().map_or(Guard::Absent, |live| Guard::Uid(live.uid()));
        let api = self.session.object(&kind, &id);
        api.apply(record.to_secret(&id), &Manager::of_records(), guard, true)
            .await
            .map_err(Failure::Request)?;
        self.stored = Some(record);
        Ok(())
    }
}
