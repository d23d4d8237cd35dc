//! `whenready validate`

mod lines;
pub mod manifest;
pub mod schema;

use std::process::ExitCode;

use super::{
    error::Error,
    files::{self, Found},
    output::{RED, YELLOW, paint, print},
    renderer::HelmArgs,
};
use crate::{
    api::{
        Blocker, ClusterTarget, Key, ManagedManifest, ManagedManifestSpec, Origin, Reason, TargetGenerator,
        counted, manifest::source::SourceKind, printable,
    },
    helm::Renderer,
    manifest::Template,
    object::DigestKey,
    operator::Generator,
    source::{Fetcher, Handling},
    target::{Input, Policy, connect, credentials},
    task::Limits,
    text::{Location, Problem},
};

/// Check files offline, by the operator's own reading code
///
/// ConfigMaps, Secrets and ClusterTargets among the files are used as they would be in a cluster.
/// What is not among them is noted, and is no error. Charts are rendered with Helm's default capabilities.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
    /// Download charts, URLs, OCI artifacts and commits, to check them too
    #[arg(long)]
    fetch: bool,
    #[command(flatten)]
    helm: HelmArgs,
}

pub async fn run(args: &Args) -> Result<ExitCode, Error> {
    let mut all = Vec::new();
    let mut problems = Vec::new();
    for file in args.files.each_file().await? {
        match file {
            Ok(found) => all.extend(found),
            Err(blocker) => problems.push(blocker),
        }
    }
    if all.is_empty() && problems.is_empty() {
        return Err(files::nothing());
    }
    let schemas = schema::Schemas::default();
    let files = Files::new(&all, args);
    for found in &all {
        problems.extend(
            files.check(found, &schemas).await?.into_iter().map(|problem| lines::locate(found, problem)),
        );
    }
    for problem in &problems {
        let label = match problem.reason {
            _ if is_error(problem) => paint(RED, "error"),
            Reason::SchemaNotChecked => paint(YELLOW, "warning"),
            _ => paint(YELLOW, "note"),
        };
        print(&format!("{label}: {}\n", printable(&problem.message)))?;
    }
    let errors = problems.iter().filter(|problem| is_error(problem)).count();
    print(&format!("{}, {}\n", counted(all.len(), "object"), counted(errors, "error")))?;
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn is_error(blocker: &Blocker) -> bool {
    blocker.reason.is_fault() && blocker.reason != Reason::SchemaNotChecked
}

/// Objects without a namespace are all in the same one.
struct Files<'a> {
    all: &'a [Found],
    renderer: Renderer,
    /// `None` without `--fetch`.
    fetcher: Option<Fetcher>,
    targets: Vec<ClusterTarget>,
    manifests: Vec<ManagedManifest>,
}

impl<'a> Files<'a> {
    fn new(all: &'a [Found], args: &'a Args) -> Self {
        let targets = all.iter().filter_map(|found| found.resource()?.ok()).collect();
        let limits = Limits::without_grace();
        Self {
            all,
            renderer: args.helm.renderer(limits),
            fetcher: args.fetch.then(|| args.files.kustomize.fetcher(limits)),
            targets,
            manifests: all.iter().filter_map(|found| found.resource()?.ok()).collect(),
        }
    }

    async fn check(&self, found: &Found, schemas: &schema::Schemas) -> Result<Vec<Problem>, Error> {
        let spec = &ManagedManifestSpec::default();
        let whole = &Location::field("");
        let as_object =
            Template::default().add(found.object.clone(), spec, &DigestKey::new(b""), whole, Handling::PLAIN);
        let problems: Vec<_> = as_object.err().into_iter().chain(schemas.check(&found.object)).collect();
        if !problems.is_empty() {
            return Ok(problems);
        }
        let result = if let Some(manifest) = found.resource::<ManagedManifest>() {
            match manifest {
                Ok(manifest) => return self.check_manifest(manifest).await,
                Err(blocker) => Err(blocker.into()),
            }
        } else if let Some(target) = found.resource::<ClusterTarget>() {
            target.map_err(Problem::from).and_then(|target| self.check_target(&target))
        } else if let Some(generator) = found.resource::<TargetGenerator>() {
            generator.and_then(|generator| Generator::new(&generator).map(drop)).map_err(Problem::from)
        } else {
            Ok(())
        };
        Ok(result.err().into_iter().collect())
    }

    fn check_target(&self, target: &ClusterTarget) -> Result<(), Problem> {
        let key = Key::of(target);
        let spec = &target.spec;
        spec.check_schedule().and_then(|()| target.check_share()).map_err(Blocker::invalid)?;
        let Origin::Secret(reference) = spec.origin().map_err(Blocker::invalid)? else { return Ok(()) };
        let secret = |key: Key| files::source(self.all, SourceKind::Secret, &key, "");
        let namespace = reference.namespace.as_ref().unwrap_or(&key.namespace).clone();
        let Some(target_secret) = secret(Key { namespace, name: reference.name.clone() }) else {
            return Ok(());
        };
        let cloud_secret = connect::cloud_secret(target).and_then(secret);
        // What the operator's flags allow is not known here.
        let policy = &Policy {
            allow_insecure_tls: true,
            cloud_identity_namespaces: vec![key.namespace.clone()],
            ..Policy::default()
        };
        credentials::read_with_location(&Input {
            spec,
            namespace: &key.namespace,
            reference,
            secret: &target_secret,
            cloud_secret: cloud_secret.as_ref(),
            policy,
        })
        .map(drop)
    }
}
