//! Approvals and undos: what to ask of the operator, and asking it.

use std::{collections::BTreeMap, time::Duration};

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::Instant;

use super::{is_current, read, rollout_of};
use crate::{
    api::{
        ManagedManifest,
        condition::{Condition, READY, some_of},
        rollout::{APPROVE_ANNOTATION, RevisionRecord, RolloutStatus, StageState, UNDO_ANNOTATION},
    },
    cli::{Error, output::print},
    plan::rollout::history,
};

/// How long to wait for a status that refers to the last edit.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Request {
    annotations: BTreeMap<&'static str, String>,
    /// What to tell the user.
    description: String,
}

/// A request names what it is about, so it needs no precondition: it does nothing if that has changed.
pub async fn send(
    api: &Api<ManagedManifest>,
    name: &str,
    decide: impl AsyncFnOnce(&ManagedManifest) -> Result<Request, Error>,
) -> Result<(), Error> {
    let deadline = Instant::now() + PATIENCE;
    let mut manifest = read(api, name).await?;
    while !is_current(&manifest) {
        if Instant::now() >= deadline {
            return Err(Error::Input(
                "the operator has not looked at the last edit; check that it runs".to_owned(),
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        manifest = read(api, name).await?;
    }
    let Request { annotations, description } = decide(&manifest).await?;
    let patch = Patch::Merge(json!({"metadata": {"uid": manifest.uid(), "annotations": annotations}}));
    let patched = api.patch_metadata(name, &PatchParams::default(), &patch).await;
    patched.map_err(|error| Error::Api(format!("annotate ManagedManifest {name}"), error.into()))?;
    print(&format!("{name}: {description}\n"))
}

pub fn approval(manifest: &ManagedManifest, expected: Option<u32>) -> Result<Request, Error> {
    let rollout = rollout_of(manifest)?;
    let newest = newest(rollout)?;
    if let Some(expected) = expected.filter(|expected| *expected != newest.revision) {
        return Err(Error::Input(format!("the newest revision is {}, not {expected}", newest.revision)));
    }
    let Some(stage) = rollout.stages.iter().find(|stage| stage.state == StageState::AwaitingApproval) else {
        let ready = manifest.status.as_ref().and_then(|status| Condition::find(&status.conditions, READY));
        let state = ready.map(|ready| format!("; the manifest is {}: {}", ready.reason, ready.message));
        return Err(Error::Input(format!("nothing waits for approval{}", state.unwrap_or_default())));
    };
    Ok(Request {
        annotations: [(APPROVE_ANNOTATION, newest.request(&stage.name))].into(),
        description: format!("approved revision {} for stage {}", newest.revision, stage.name),
    })
}

pub fn undo(manifest: &ManagedManifest, to: Option<u32>) -> Result<Request, Error> {
    let rollout = rollout_of(manifest)?;
    let newest = newest(rollout)?;
    let earlier =
        rollout.history.iter().map(|record| record.revision).filter(|number| *number < newest.revision);
    let choices = match some_of(earlier) {
        none if none.is_empty() => "no earlier revision is kept".to_owned(),
        numbers => format!("the earlier revisions that are kept are {numbers}"),
    };
    let refuse = |cause: String| Err(Error::Input(format!("{cause}; {choices}")));
    let to = match to.or_else(|| history::previous(rollout)) {
        None => return refuse("there is no good revision to return to".to_owned()),
        Some(to) if rollout.record(to).is_none() => return refuse(format!("there is no revision {to}")),
        Some(to) if to == newest.revision => return refuse(format!("revision {to} is the newest one")),
        Some(to) => to,
    };
    Ok(Request {
        annotations: [(UNDO_ANNOTATION, newest.request(to))].into(),
        description: format!("returning all targets to revision {to}, until the next edit"),
    })
}

fn newest(rollout: &RolloutStatus) -> Result<&RevisionRecord, Error> {
    rollout.history.last().ok_or_else(|| Error::Input("this manifest has no revision yet".to_owned()))
}
