//! From the files to a plan. Whatever only an edit can fix is found here, before the wait for the cluster begins.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use serde_json::json;

use super::Args;
use crate::{
    api::{
        Blocker, ClusterTarget, ClusterTargetSpec, Key, ManagedManifest, Reason,
        manifest::source::{NameRef, SourceKind},
        printable, some_of,
    },
    cli::{
        downloads::{Downloads, LocalSiblings},
        error::Error,
        files::{self, Found},
        plain,
        target_values::UNNAMED,
    },
    delivery::{apply_record::Flags, dependencies},
    manifest::{Archive, Choice, TargetFacts, has_name},
    source::gather::gather,
    standalone::{Events, Manifest, Plan, Verb},
    task::{Backoff, Limits, RetryPolicy},
};

/// The plan has no sources yet. It comes with the objects among which to look for them.
pub async fn read(args: &Args, verb: Verb, namespace: Option<&str>) -> Result<(Plan, Vec<Found>), Error> {
    let (resources, found) = match &args.name {
        Some(name) => (vec![of_plain_objects(name, args, verb, namespace).await?], Vec::new()),
        None => of_files(args, namespace).await?,
    };
    let target = target(args, &found)?;
    if verb == Verb::Apply {
        require_known_target(args, &target, &resources, &found)?;
    }
    let plain_namespace = args.name.as_ref().and_then(|_| {
        let default = (verb == Verb::Apply).then(|| "default".to_owned());
        resources.first()?.spec.default_namespace.clone().or(default)
    });
    let mut by_name = BTreeMap::new();
    for resource in resources {
        if let Some(twin) = by_name.insert(resource.name_any(), resource) {
            return Err(Error::Input(format!(
                "the files have two ManagedManifests named {}",
                twin.name_any()
            )));
        }
    }
    let mut manifests = Vec::new();
    for (name, resource) in &by_name {
        let prepared = dependencies::check(name, |name| by_name.get(name))
            .and_then(|()| prepare(resource.clone(), &by_name, &target, args, verb));
        manifests.push(prepared.map_err(|blocker| blocker.within(name))?);
    }
    let renderer = args.helm.renderer(Limits::without_grace());
    Ok((
        Plan {
            verb,
            manifests,
            target,
            record_namespace: args.record_namespace.clone(),
            flags: Flags { plain_namespace, target: args.target.clone() },
            approves_removal: args.approve_removal,
            renderer,
        },
        found,
    ))
}

async fn of_plain_objects(
    name: &str,
    args: &Args,
    verb: Verb,
    namespace: Option<&str>,
) -> Result<ManagedManifest, Error> {
    let mut flags = args.spec.clone();
    flags.default_namespace = flags.default_namespace.or(namespace.map(str::to_owned));
    let objects = match verb {
        Verb::Delete if args.files.is_empty() => Vec::new(),
        _ => plain::objects(&args.files, &flags).await?,
    };
    let mut spec = flags.fields();
    spec["manifests"] = objects.into_iter().map(|found| found.object).collect();
    let spec =
        serde_json::from_str(&json!(spec).to_string()).map_err(|error| Error::Input(error.to_string()))?;
    Ok(ManagedManifest::new(name, spec))
}

async fn of_files(args: &Args, namespace: Option<&str>) -> Result<(Vec<ManagedManifest>, Vec<Found>), Error> {
    let mut found = args.files.objects_of_every_input().await?;
    files::require_valid(&found)?;
    namespace.inspect(|namespace| files::set_default_namespace(&mut found, namespace));
    let resources = found.iter().filter_map(Found::resource).collect::<Result<Vec<ManagedManifest>, _>>()?;
    if resources.is_empty() {
        return Err(Error::Input(
            "the files hold no ManagedManifest; for plain objects, add --name NAME".to_owned(),
        ));
    }
    resources.iter().try_for_each(|manifest| require_same_namespace(manifest, &found))?;
    let unused: Vec<_> = found.iter().filter(|found| !is_used(found, &resources)).collect();
    if !unused.is_empty() {
        let names = unused.iter().map(|found| {
            format!("{} {}", found.object["kind"].as_str().unwrap_or_default(), found.key("").name)
        });
        note(&format!("no manifest includes or reads {}, so that is not delivered", some_of(names)));
    }
    Ok((resources, found))
}

fn is_used(found: &Found, manifests: &[ManagedManifest]) -> bool {
    let key = found.key("");
    let reads = |kind, manifest: &ManagedManifest| {
        let mut secrets =
            manifest.spec.remotes().flat_map(|remote| [remote.credentials, remote.verify]).flatten();
        has_name(manifest.spec.source_patterns(), kind, &key.name)
            || (kind == SourceKind::Secret && secrets.any(|name| name == key.name))
    };
    let kinds = [SourceKind::ConfigMap, SourceKind::Secret];
    found.object["apiVersion"] == "whenready.dev/v1alpha1"
        || kinds
            .into_iter()
            .any(|kind| found.is("v1", &kind.to_string()) && manifests.iter().any(|it| reads(kind, it)))
}

fn target(args: &Args, found: &[Found]) -> Result<ClusterTarget, Error> {
    let mut target =
        ClusterTarget::new(args.target.as_deref().unwrap_or(UNNAMED), ClusterTargetSpec::default());
    let mut named = found.iter().filter(|found| Some(found.key("").name) == args.target);
    if let Some(given) = named.find_map(Found::resource::<ClusterTarget>).transpose()? {
        (target.metadata.labels, target.spec.variables) = (given.metadata.labels, given.spec.variables);
    }
    args.values.set_on(&mut target);
    Ok(target)
}

/// A mistyped name would switch the overrides off, and prune what they add.
fn require_known_target(
    args: &Args,
    target: &ClusterTarget,
    manifests: &[ManagedManifest],
    found: &[Found],
) -> Result<(), Error> {
    let targets = found.iter().filter(|found| found.is("whenready.dev/v1alpha1", "ClusterTarget"));
    let names: Vec<_> = targets.map(|found| found.key("").name).collect();
    let is_described =
        !target.labels().is_empty() || args.target.as_ref().is_some_and(|name| names.contains(name));
    if is_described || names.is_empty() || manifests.iter().all(|manifest| manifest.spec.overrides.is_empty())
    {
        return Ok(());
    }
    Err(Error::Input(format!(
        "spec.overrides needs to know the cluster; set --target to a ClusterTarget of the files ({}), or describe another with --label",
        some_of(names.into_iter())
    )))
}

/// An optional source that is absent is no error, so one in the wrong namespace would be dropped without a word.
fn require_same_namespace(manifest: &ManagedManifest, found: &[Found]) -> Result<(), Error> {
    let own = Key::of(manifest);
    for (kind, name) in manifest.spec.optional_sources() {
        let named = found.iter().filter(|found| found.is("v1", &kind.to_string())).map(|found| found.key(""));
        let namespaces: Vec<_> = named.filter(|key| key.name == *name).map(|key| key.namespace).collect();
        if !namespaces.is_empty() && !namespaces.contains(&own.namespace) {
            return Err(Error::Input(format!(
                "{}: it reads the {kind} {name}, which the files have in another namespace; give both the same one",
                own.name
            )));
        }
    }
    Ok(())
}

/// Points the manifest at the one target, and takes out what needs an operator.
fn prepare(
    mut resource: ManagedManifest,
    all: &BTreeMap<String, ManagedManifest>,
    target: &ClusterTarget,
    args: &Args,
    verb: Verb,
) -> Result<Manifest, Blocker> {
    let name = resource.name_any();
    let local: BTreeSet<_> = resource.local_dependencies().cloned().collect();
    let spec = &mut resource.spec;
    let refusal = if spec.suspended() {
        Some("spec.suspend is true; remove that field, or leave the manifest out")
    } else if verb == Verb::Apply
        && spec.depends_on.iter().any(|dependency| !local.contains(&dependency.name))
    {
        Some("spec.dependsOn names a manifest in another namespace, which needs an operator")
    } else {
        None
    };
    refusal.map_or(Ok(()), |message| Err(Blocker::invalid(message)))?;

    let notes = [
        (
            spec.rollout.take().is_some(),
            "spec.rollout needs an operator, so this cluster gets the change at once",
        ),
        (spec.notify.take().is_some(), "spec.notify needs an operator, so nobody is notified"),
        (spec.outputs.take().is_some(), "spec.outputs needs an operator, so no outputs are written"),
        (
            !spec.overrides.is_empty() && args.target.is_none() && target.labels().is_empty(),
            "spec.overrides goes by --target and --label, and neither is set",
        ),
    ];
    for (_, message) in notes.into_iter().filter(|(applies, _)| *applies && verb == Verb::Apply) {
        note(&format!("{name}: {message}"));
    }
    (spec.target_ref, spec.target_selector) = (Some(NameRef { name: target.name_any() }), None);
    spec.depends_on
        .retain(|dependency| local.contains(&dependency.name) && all.contains_key(&dependency.name));
    spec.depends_on.iter_mut().for_each(|dependency| dependency.namespace = None);
    let elsewhere = local.into_iter().filter(|name| !all.contains_key(name)).collect();
    Manifest::new(resource, elsewhere).ok_or_else(|| Blocker::invalid("the system has no random numbers"))
}

/// Reads the sources, and checks the result. With `events`, a download that fails is tried again.
pub async fn complete(
    plan: &mut Plan,
    found: &[Found],
    args: &Args,
    events: Option<&Events>,
) -> Result<(), Blocker> {
    let Plan { verb, manifests, target, renderer, .. } = plan;
    let (fetcher, verb, target) = (&args.files.kustomize.fetcher(renderer.limits), *verb, &*target);
    let reads = manifests.iter_mut().map(|Manifest { resource, archive, .. }| async move {
        let (spec, key, mut backoff) = (&resource.spec, Key::of(resource), Backoff::default());
        // A deletion needs the sources only for the patches of its hooks, and goes on without them.
        if verb == Verb::Delete
            && (spec.helm.is_none() || (spec.patches.is_empty() && spec.overrides.is_empty()))
        {
            return Ok(());
        }
        let named = Choice::named(spec, &Choice::all(spec, [target], |_| true));
        loop {
            let siblings = &mut LocalSiblings { namespace: &key.namespace, files: found, cluster: None };
            let downloads = &mut Downloads { fetcher: Some(fetcher), stored_chart: None };
            let gathered = gather(resource, &named, siblings, downloads).await;
            let gathered = gathered.map_err(|error| Blocker::invalid(error.to_string()))?;
            let Some((_, blocker)) = gathered.missing.into_iter().next() else {
                *archive = Some(Archive::new(resource, gathered.sources, gathered.artifacts));
                return Ok(());
            };
            match events.filter(|_| !blocker.stalled && blocker.reason != Reason::WaitingForSource) {
                _ if verb == Verb::Delete => return Ok(()),
                Some(events) => events.status(&key.name, blocker),
                None => return Err(with_advice(blocker).within(&key.name)),
            }
            backoff.wait(RetryPolicy::CostlyButTransient).await;
        }
    });
    futures::future::try_join_all(reads).await?;
    let mut checked = plan.manifests.iter().filter(|_| verb == Verb::Apply);
    checked.try_for_each(|manifest| {
        check(plan, manifest, args).map_err(|cause| with_advice(cause).within(manifest.name()))
    })
}

fn check(plan: &Plan, manifest: &Manifest, args: &Args) -> Result<(), Blocker> {
    let (bundle, target) = (plan.bundle(manifest)?, &plan.target);
    let uses_name =
        bundle.template.uses_target_name() || Choice::of(&manifest.resource.spec, target).uses_target_name();
    if uses_name && args.target.is_none() {
        return Err(Blocker::invalid("it uses the placeholder target.name; set --target"));
    }
    bundle
        .warnings()
        .for_each(|warning| note(&format!("{}: {}", manifest.name(), Blocker::from(warning).message)));
    if bundle.chart.is_some() {
        plan.renderer.require_helm()?;
    }
    if bundle.template.fixed().is_none() && bundle.spec.target_config_maps().next().is_none() {
        let facts = TargetFacts { is_incomplete: true, ..TargetFacts::default() };
        bundle.content_for(&target.name_any(), &bundle.template.target_values(target), &facts)?;
    }
    Ok(())
}

fn with_advice(mut blocker: Blocker) -> Blocker {
    blocker.message += match blocker.reason {
        Reason::WaitingForSource => "; without an operator, ConfigMaps and Secrets come from the files",
        Reason::WaitingForVariable => "; --var and --label give the target's values",
        _ => "",
    };
    blocker
}

fn note(message: &str) {
    eprintln!("note: {}", printable(message));
}
