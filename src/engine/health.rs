//! The health of a live object, with the requests and the CPU work that it takes.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::session::ObjectSession;
use crate::{
    api::{Blocker, Reason},
    health::{self, CelCheck, Health, Passed, Report, Verdict},
    object::Live,
    target::{self, Cause},
};

/// An object is ready, or this is why not.
pub type ObjectStatus = Result<Passed, Blocker>;

#[derive(Clone)]
pub struct Assessment {
    pub status: ObjectStatus,
    /// The status may change though the object does not, so that no watch would tell.
    pub needs_polling: bool,
}

impl Assessment {
    fn of(health: &Health, sensitive: bool) -> Self {
        Self { status: health.status(sensitive), needs_polling: *health == Health::Awaited }
    }

    pub fn blocked(reason: Reason, message: impl Into<String>) -> Self {
        Self { status: Err(Blocker::new(reason, message)), needs_polling: false }
    }
}

/// By the object's CEL rule if it has one, and otherwise by the built-in rules.
pub async fn assess(
    api: ObjectSession<'_>,
    check: Option<&Arc<CelCheck>>,
    live: Live,
    sensitive: bool,
) -> Result<Assessment, target::Error> {
    let (group, kind) = api.id().group_kind();
    let health = match check {
        Some(check) => check.assess_if_cheap(&live).ok_or(check),
        None => Ok(match health::assess(group, kind, &live) {
            verdict @ Verdict { health: Health::Undecided(_), .. } => {
                verdict.settle(&live, &*api.definition().await?, Timestamp::now()).health
            }
            decided => decided.health,
        }),
    };
    drop(live);
    let health = match health {
        Ok(health) => health,
        Err(costly) => match Box::pin(assess_in_turn(api, costly.clone())).await? {
            Some(health) => health,
            None => return Ok(Assessment::blocked(Reason::Progressing, "not found")),
        },
    };
    match health {
        Health::Unbound { class } => Box::pin(assess_unbound_claim(api, &class)).await,
        health => Ok(Assessment::of(&health, sensitive)),
    }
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

/// Looks up what a watch's summary of the object cannot tell: which status its kind gets, or whether its StorageClass
/// waits for a consumer. Returns `None` if it takes the whole object.
pub async fn assess_summary(
    api: ObjectSession<'_>,
    health: &Health,
    sensitive: bool,
) -> Result<Option<Assessment>, target::Error> {
    match health {
        Health::Unbound { class } => Box::pin(assess_unbound_claim(api, class)).await.map(Some),
        Health::Undecided(report) => {
            let definition = api.definition().await?;
            let is_enough = matches!(report, Report::Missing { .. }) || !definition.has_requirements();
            Ok(is_enough.then(|| Assessment::of(&definition.decide(*report, Timestamp::now()), sensitive)))
        }
        _ => Ok(Some(Assessment::of(health, sensitive))),
    }
}

async fn assess_unbound_claim(api: ObjectSession<'_>, class: &str) -> Result<Assessment, target::Error> {
    let message = match api.storage_class(class).await {
        Ok(Some(class)) if class.json()["volumeBindingMode"] == "WaitForFirstConsumer" => {
            return Ok(Assessment::of(&Health::Healthy, false));
        }
        Ok(Some(_)) => "not bound",
        Ok(None) => "not bound, and its StorageClass does not exist",
        Err(error) if error.cause() == Cause::Forbidden => {
            "not bound, and the credentials may not read its StorageClass"
        }
        Err(error) => return Err(error),
    };
    Ok(Assessment { needs_polling: true, ..Assessment::blocked(Reason::Progressing, message) })
}
