//! `whenready validate`

mod lines;
pub mod schema;

use std::process::ExitCode;

use kube::ResourceExt;

use super::{
    Error,
    files::{self, Found},
    output::{Colour, print},
};
use crate::{
    api::{
        Blocker, ClusterTarget, Key, ManagedManifest, Reason,
        condition::{counted, printable},
        manifest::{ManagedManifestSpec, SourceKind},
        target::ClusterTargetSpec,
    },
    credentials::{self, Input, Policy},
    health::cel::CelChecks,
    object::DigestKey,
    plan::dependencies,
    render::{self, Location, Problem, Sources, Template, substitute::Variables},
};

/// Check files offline, by the operator's own reading code
///
/// ConfigMaps, Secrets and ClusterTargets among the files are used as they would be in a cluster.
/// What is not among them is noted, and is no error.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
}

pub fn run(args: &Args) -> Result<ExitCode, Error> {
    let mut all = Vec::new();
    let mut problems = Vec::new();
    for file in args.files.each_file()? {
        match file {
            Ok(found) => all.extend(found),
            Err(blocker) => problems.push(blocker),
        }
    }
    if all.is_empty() && problems.is_empty() {
        return Err(files::nothing());
    }
    let schemas = schema::Schemas::default();
    let files = Files::new(&all);
    for found in &all {
        problems
            .extend(files.check(found, &schemas).into_iter().map(|problem| lines::locate(found, problem)));
    }
    for problem in &problems {
        let label = match problem.reason {
            _ if is_error(problem) => Colour::Red.paint("error"),
            Reason::NotAPlaceholder => Colour::Yellow.paint("warning"),
            _ => Colour::Yellow.paint("note"),
        };
        print(&format!("{label}: {}\n", printable(&problem.message)))?;
    }
    let errors = problems.iter().filter(|problem| is_error(problem)).count();
    print(&format!("{}, {}\n", counted(all.len(), "object"), counted(errors, "error")))?;
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_error(blocker: &Blocker) -> bool {
    blocker.reason.is_fault() && blocker.reason != Reason::NotAPlaceholder
}

/// Objects without a namespace are all in the same one.
struct Files<'a> {
    all: &'a [Found],
    targets: Vec<ClusterTarget>,
    manifests: Vec<ManagedManifest>,
}

impl<'a> Files<'a> {
    fn new(all: &'a [Found]) -> Self {
        let targets = all.iter().filter_map(|found| found.resource()?.ok()).collect();
        Self { all, targets, manifests: all.iter().filter_map(|found| found.resource()?.ok()).collect() }
    }

    fn check(&self, found: &Found, schemas: &schema::Schemas) -> Vec<Problem> {
        let spec = &ManagedManifestSpec::default();
        let whole = &Location::field("");
        let as_object =
            Template::default().add(found.object.clone(), spec, &DigestKey::new(b""), whole, false);
        let problems: Vec<_> = as_object.err().into_iter().chain(schemas.check(&found.object)).collect();
        if !problems.is_empty() {
            return problems;
        }
        match (found.resource(), found.resource()) {
            (Some(manifest), _) => {
                manifest.map_or_else(|blocker| vec![blocker.into()], |manifest| self.check_manifest(manifest))
            }
            (_, Some(target)) => target
                .map_err(Problem::from)
                .and_then(|target| self.check_target(&target))
                .err()
                .into_iter()
                .collect(),
            (None, None) => Vec::new(),
        }
    }

    fn check_target(&self, target: &ClusterTarget) -> Result<(), Problem> {
        let key = Key::of(target);
        let spec = &target.spec;
        let secret = |name| files::source(self.all, SourceKind::Secret, &key.sibling(name), "");
        let Some(target_secret) = secret(&spec.secret_ref.name) else { return Ok(()) };
        let cloud_secret = spec.auth.as_ref().and_then(|auth| secret(&auth.cloud_secret()?.name));
        // What the operator's flags allow is not known here.
        let policy = &Policy {
            allow_insecure_tls: true,
            cloud_identity_namespaces: vec![key.namespace.clone()],
            ..Policy::default()
        };
        credentials::read_with_location(&Input {
            spec,
            namespace: &key.namespace,
            secret: &target_secret,
            cloud_secret: cloud_secret.as_ref(),
            policy,
        })
        .map(drop)
    }

    fn check_manifest(&self, mut manifest: ManagedManifest) -> Vec<Problem> {
        let key = Key::of(&manifest);
        let mut sources = Sources::new();
        let mut problems = Vec::new();
        for (kind, name) in manifest.spec.sources() {
            match files::source(self.all, kind, &key.sibling(name), "") {
                Some(data) => drop(sources.insert((kind, name.clone()), data)),
                None => problems.push(
                    Blocker::new(
                        Reason::WaitingForSource,
                        format!("{kind} {name} is not among the files, so it is not checked"),
                    )
                    .into(),
                ),
            }
        }
        let spec = &mut manifest.spec;
        let has = |kind, name: &String| sources.contains_key(&(kind, name.clone()));
        if !problems.is_empty() {
            spec.manifests.get_or_insert_default();
        }
        spec.manifests_from
            .retain(|source| source.reference().is_some_and(|(kind, reference)| has(kind, &reference.name)));
        spec.variables_from.retain(|source| source.reference().is_some_and(|(kind, name)| has(kind, name)));

        let depends_on = |name: &str| {
            let manifest = self.manifests.iter().find(|manifest| Key::of(*manifest) == key.sibling(name));
            manifest
                .iter()
                .flat_map(|manifest| &manifest.spec.depends_on)
                .map(|next| next.name.clone())
                .collect()
        };
        if let Err(cycle) = dependencies::check(&key.name, depends_on) {
            problems.push(Problem::about(Location::field("spec.dependsOn"), cycle));
        }
        problems.extend(CelChecks::compile(&spec.health_checks).err());
        problems.extend(render::awaited(spec).err());
        let digest_key = &DigestKey::new(b"");
        let template = match render::read(spec, &sources, digest_key) {
            Ok(template) => template,
            Err(mut problem) => {
                // The remaining sources are all among the files, so waiting would not help.
                problem.cause = Blocker::invalid(problem.cause.message);
                problems.push(problem);
                return problems;
            }
        };
        problems.extend(template.warnings.iter().cloned());
        let is_selected = |target: &&ClusterTarget| {
            Key::of(*target).namespace == key.namespace
                && spec.selects(&target.name_any(), Some(target.labels()))
        };
        let default_target = ClusterTarget::new(
            spec.target_ref.as_ref().map_or("target", |reference| &reference.name),
            ClusterTargetSpec::default(),
        );
        let mut targets: Vec<_> = self.targets.iter().filter(is_selected).collect();
        targets.extend(targets.is_empty().then_some(&default_target));
        problems.extend(targets.into_iter().find_map(|target| {
            let name = target.name_any();
            let values = template.target_values(target);
            template
                .fill(&Variables::of(spec, &sources, &name, &values, &[]), spec, digest_key, |_, _| {})
                .err()
        }));
        problems
    }
}
