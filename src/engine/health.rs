//! The health of a live object, with the requests and the CPU work that it takes.

use std::sync::Arc;

use super::session::ObjectSession;
use crate::{
    api::Blocker,
    cluster,
    health::{self, Health, cel::CelCheck},
    object::Live,
    task::run_blocking,
};

/// An object is ready, or this is why not.
pub type ObjectStatus = Result<(), Blocker>;

/// By the object's CEL rule if it has one, and otherwise by the built-in rules.
pub async fn assess(
    api: ObjectSession<'_>,
    check: Option<&Arc<CelCheck>>,
    live: Live,
    sensitive: bool,
) -> Result<ObjectStatus, cluster::Error> {
    let health = match check.cloned() {
        Some(check) => run_blocking(move || check.assess(&live)).await,
        None => health::assess(&api.id().group, &api.id().kind, &live),
    };
    status_of(api, &health, sensitive).await
}

/// An object without a `Ready` condition is ready only if its kind never gets one.
pub async fn status_of(
    api: ObjectSession<'_>,
    health: &Health,
    sensitive: bool,
) -> Result<ObjectStatus, cluster::Error> {
    let expects_ready = *health == Health::Unreported && api.expects_ready().await?;
    Ok(health.status(expects_ready, sensitive))
}
