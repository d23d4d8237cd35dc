//! The health of a live object, with the requests and the CPU work that it takes.

use std::sync::Arc;

use tokio::time::Instant;

use super::session::ObjectSession;
use crate::{
    api::{Blocker, Reason},
    health::{self, CelCheck, ExpectedStatus, Health},
    object::{Live, ObjectId},
    target::{self, Cause},
};

/// An object is ready, or this is why not.
pub type ObjectStatus = Result<(), Blocker>;

/// By the object's CEL rule if it has one, and otherwise by the built-in rules.
pub async fn assess(
    api: ObjectSession<'_>,
    check: Option<&Arc<CelCheck>>,
    live: Live,
    sensitive: bool,
) -> Result<ObjectStatus, target::Error> {
    let health = match check {
        Some(check) => check.assess_if_cheap(&live).ok_or(check),
        None => Ok(health::assess(&api.id().group, &api.id().kind, &live)),
    };
    drop(live);
    let health = match health {
        Ok(health) => health,
        Err(costly) => match Box::pin(assess_in_turn(api, costly.clone())).await? {
            Some(health) => health,
            None => return Ok(Err(Blocker::new(Reason::Progressing, "not found"))),
        },
    };
    status_of(api, &health, sensitive).await
}

/// Costly evaluations take turns on half a core, and each rule has one place in the queue. To keep the queue
/// small, a rule has only one object of each target waiting, which is read again and held as text. Returns
/// `None` if the object is gone by then.
async fn assess_in_turn(
    api: ObjectSession<'_>,
    check: Arc<CelCheck>,
) -> Result<Option<Health>, target::Error> {
    let (limits, rule) = (api.limits(), check.digest);
    let _reading = limits.checks_by_target.acquire((rule, api.server()), 1).await;
    let Some(text) = api.get().await?.map(|live| live.json().to_string()) else { return Ok(None) };
    let _queued = limits.checks_by_rule.acquire(rule, 1).await;
    let turn = limits.checks.acquire().await;
    let started = Instant::now();
    let assess = move || serde_json::from_str(&text).ok().map(|live| check.assess(&live));
    let (health, turn) = limits.run_blocking(move || (assess(), turn)).await;
    let pause = started.elapsed();
    tokio::spawn(async move {
        tokio::time::sleep(pause).await;
        drop(turn);
    });
    Ok(health)
}

/// Looks up what the object alone cannot tell: which status its kind gets, or whether its
/// StorageClass waits for a consumer.
pub async fn status_of(
    api: ObjectSession<'_>,
    health: &Health,
    sensitive: bool,
) -> Result<ObjectStatus, target::Error> {
    if let Health::Unbound { class } = health {
        return Box::pin(status_of_unbound_claim(api, class)).await;
    }
    let expected = match health {
        Health::Unreported { .. } => api.expected_status().await?,
        _ => ExpectedStatus::None,
    };
    Ok(health.status(expected, sensitive))
}

async fn status_of_unbound_claim(api: ObjectSession<'_>, class: &str) -> Result<ObjectStatus, target::Error> {
    let message = match api.storage_class(class).await {
        Ok(Some(class)) if class.json()["volumeBindingMode"] == "WaitForFirstConsumer" => return Ok(Ok(())),
        Ok(Some(_)) => "not bound",
        Ok(None) => "not bound, and its StorageClass does not exist",
        Err(error) if error.cause() == Cause::Forbidden => {
            "not bound, and the credentials may not read its StorageClass"
        }
        Err(error) => return Err(error),
    };
    Ok(Err(Blocker::new(Reason::Progressing, message)))
}

/// Whether the object may become ready without a change of its own, so that no watch on it would tell.
pub fn needs_polling(id: &ObjectId, status: &ObjectStatus) -> bool {
    status.is_err() && id.group_kind() == ("", "PersistentVolumeClaim")
}
