//! `whenready health`

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    error::Error,
    files::{self, Found},
    output::{GREEN, RED, YELLOW, paint, print},
};
use crate::{
    api::{Blocker, ManagedManifest, Reason, printable},
    health::{self, CelChecks, Definition, Health, Passed, Rule},
    object::{Live, ObjectId},
};

/// Say how the health of objects is judged, and by which rule
///
/// It needs no cluster: pipe `kubectl get -o yaml` into it. CRDs among the files are used as those of a target would
/// be, and so are the healthChecks of ManagedManifests.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
}

pub async fn run(args: &Args) -> Result<(), Error> {
    let all = args.files.objects().await?;
    let mut checks = Vec::new();
    for found in &all {
        if let Some(manifest) = found.resource::<ManagedManifest>() {
            let manifest = manifest?;
            let compiled = CelChecks::compile(&manifest.spec.health_checks).map_err(Blocker::from);
            checks.push((manifest.metadata.name, compiled.map_err(|blocker| blocker.within(&found.place))?));
        }
    }
    let crds: Vec<_> = all.iter().map(|found| &found.object).filter(|object| is_crd(object)).collect();
    // Those that were only given to judge the others by have no status.
    let is_helper = |found: &&Found| {
        found.object["status"].is_null()
            && (is_crd(&found.object) || found.object["kind"] == "ManagedManifest")
    };
    let has_others = !all.iter().all(|found| is_helper(&found));
    for found in all.iter().filter(|found| !(has_others && is_helper(found))) {
        let (id, version) = identify(found)?;
        let live = Live::deserialize(&found.object)
            .map_err(|error| Error::Input(format!("{}: {error}", found.place)))?;
        let own_check = checks.iter().find_map(|(name, checks)| Some((name, checks.get(&id)?)));
        let (health, rule) = match own_check {
            Some((name, check)) => (
                check.assess(&live),
                format!("healthChecks of ManagedManifest {}", name.as_deref().unwrap_or_default()),
            ),
            None => judge(&id, version, &live, &crds),
        };
        let (verdict, cause) = describe(&health, id.is_secret() || live.is_marked_sensitive());
        let cause = cause.map(|cause| format!(": {}", printable(&cause))).unwrap_or_default();
        print(&format!("{}: {verdict}{cause}\n  rule: {}\n", printable(&id.to_string()), printable(&rule)))?;
    }
    Ok(())
}

fn is_crd(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

fn identify(found: &Found) -> Result<(ObjectId, &str), Error> {
    let text = |pointer| found.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let (group, version) = text("/apiVersion").rsplit_once('/').unwrap_or(("", text("/apiVersion")));
    if version.is_empty() || text("/kind").is_empty() {
        return Err(Error::Input(format!("{}: an object needs an apiVersion and a kind", found.place)));
    }
    Ok((ObjectId::new(group, text("/kind"), text("/metadata/namespace"), text("/metadata/name")), version))
}

fn judge(id: &ObjectId, version: &str, live: &Live, crds: &[&Value]) -> (Health, String) {
    let crd =
        crds.iter().find(|crd| crd["spec"]["group"] == *id.group && crd["spec"]["names"]["kind"] == *id.kind);
    let definition = crd.map(|crd| Definition::of_crd(crd, version)).unwrap_or_default();
    let verdict = health::assess(&id.group, &id.kind, live).settle(live, &definition, Timestamp::now());
    let rule = match verdict.rule {
        Rule::Definition if crd.is_none() => {
            "none, because it has no status and its CRD is not among the files".into()
        }
        rule => rule.to_string(),
    };
    (verdict.health, rule)
}

fn describe(health: &Health, sensitive: bool) -> (String, Option<String>) {
    match health.status(sensitive) {
        Ok(Passed::Healthy) => (paint(GREEN, "Healthy"), None),
        Ok(Passed::Unknown) => (paint(YELLOW, "Unknown"), Some("it does not block Ready".to_owned())),
        Err(Blocker { reason, message, .. }) => (
            paint(if reason == Reason::Unhealthy { RED } else { YELLOW }, &reason.to_string()),
            Some(message),
        ),
    }
}
