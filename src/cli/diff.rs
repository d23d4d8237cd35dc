//! `whenready diff`

mod inputs;
mod preview;
mod text;

use std::{collections::BTreeSet, process::ExitCode};

use kube::ResourceExt;

use self::{
    inputs::Inputs,
    preview::{Change, Preview},
};
use super::{
    Error, connect, dns_label, files,
    output::{Colour, print},
    validate::schema::Schemas,
};
use crate::{
    api::{
        Blocker, Key, ManagedManifest, Reason,
        condition::{counted, printable},
    },
    object::DigestKey,
    plan::report::no_targets,
    render::{self, Sources, Template},
};

/// Show what each target would create, change and prune, by server dry run
///
/// Sources and ClusterTargets among the files stand in for those in the cluster. It signs in to the
/// targets from here, with their Secrets. Exits with 0 for no differences, 1 for some, and 2 for an error.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::Options,
    /// Honour credentials that ask to skip TLS verification
    #[arg(long)]
    allow_insecure_tls: bool,
    /// For targets that use the operator's cloud identity, use the one in this environment
    #[arg(long)]
    use_own_cloud_identity: bool,
    /// Where the operator keeps the tokens of auth.serviceAccount
    #[arg(long, value_name = "NAMESPACE", default_value = "whenready", value_parser = dns_label)]
    operator_namespace: String,
}

/// A manifest of the files, and what it reads as.
struct Proposal {
    manifest: ManagedManifest,
    sources: Sources,
    template: Result<Template, Blocker>,
}

pub async fn run(args: Args, cluster: &connect::Options) -> Result<ExitCode, Error> {
    let found = args.files.objects()?;
    let schemas = Schemas::default();
    if let Some(problem) =
        found.iter().find_map(|own| Some(Blocker::from(schemas.check(&own.object).pop()?).within(&own.place)))
    {
        return Err(problem.into());
    }
    let inputs = Inputs { client: cluster.connect().await?, found: &found, args: &args };
    let mut proposals = Vec::new();
    for manifest in inputs.in_files::<ManagedManifest>()? {
        let sources = inputs.sources(&manifest).await?;
        let template = render::read(&manifest.spec, &sources, &DigestKey::new(b"")).map_err(Blocker::from);
        proposals.push(Proposal { manifest, sources, template });
    }
    if proposals.is_empty() {
        return Err(Error::Input(
            "the input holds no ManagedManifest; `whenready wrap` makes one".to_owned(),
        ));
    }
    let mut report = Totals::default();
    for proposal in &proposals {
        preview_all(&inputs, proposal, &proposals, &mut report).await?;
    }
    report.finish()
}

async fn preview_all(
    inputs: &Inputs<'_>,
    proposal: &Proposal,
    all: &[Proposal],
    report: &mut Totals,
) -> Result<(), Error> {
    let (key, spec) = (Key::of(&proposal.manifest), &proposal.manifest.spec);
    let subject = format!("manifest {}", key.name);
    let template = match &proposal.template {
        _ if spec.suspended() => {
            return report.add(&subject, Change::Note("suspended, so nothing changes".to_owned()));
        }
        Ok(template) => template,
        Err(blocker) => return report.add(&subject, blocker.clone().into()),
    };
    let (targets, deliveries) = (inputs.targets(&key.namespace).await?, inputs.deliveries(&key).await?);
    let selected = targets
        .values()
        .filter(|own| spec.selects(&own.name_any(), Some(own.labels())))
        .map(ResourceExt::name_any);
    let selected: BTreeSet<_> = selected.chain(spec.target_ref.iter().map(|own| own.name.clone())).collect();
    if selected.is_empty() {
        report.add(&subject, no_targets().into())?;
    }
    for name in selected.iter().chain(deliveries.keys().filter(|name| !selected.contains(*name))) {
        let subject = format!("{subject}, target {name}");
        let connected = match targets.get(name) {
            Some(target) if target.spec.suspended() => {
                Err(Change::Note("suspended, so nothing changes".to_owned()))
            }
            Some(target) => {
                inputs.connect(target).await?.map(|cluster| (target, cluster)).map_err(Change::from)
            }
            None if selected.contains(name) => {
                Err(Blocker::new(Reason::WaitingForTarget, "ClusterTarget not found").into())
            }
            None => continue,
        };
        let changes = match connected {
            Ok((target, cluster)) => {
                let wanted = selected.contains(name).then_some(template);
                Preview::new(&cluster, proposal, target, deliveries.get(name), all).changes(wanted).await
            }
            Err(change) => vec![change],
        };
        changes.into_iter().try_for_each(|change| report.add(&subject, change))?;
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    created: usize,
    changed: usize,
    pruned: usize,
    pending: usize,
    errors: usize,
}

impl Totals {
    fn add(&mut self, subject: &str, change: Change) -> Result<(), Error> {
        let mut ignored = 0;
        let (count, headline, body) = match change {
            Change::Create(id, diff) => (&mut self.created, format!("create {id}"), diff),
            Change::Update(id, diff) => (&mut self.changed, format!("change {id}"), diff),
            Change::Release(id, why) => {
                (&mut self.changed, format!("keep {id} and let go of it, because {why}"), String::new())
            }
            Change::Prune(id) => (&mut self.pruned, format!("prune {id}"), String::new()),
            Change::Pending(why) => (&mut self.pending, format!("pending: {why}"), String::new()),
            Change::Error(why) => (&mut self.errors, format!("error: {why}"), String::new()),
            Change::Note(note) => (&mut ignored, note, String::new()),
        };
        *count += 1;
        print(&format!("{}\n{body}", Colour::Bold.paint(&printable(&format!("{subject}: {headline}")))))
    }

    fn finish(self) -> Result<ExitCode, Error> {
        let Self { created, changed, pruned, pending, errors } = self;
        if created + changed + pruned + pending + errors == 0 {
            return Ok(ExitCode::SUCCESS);
        }
        print(&format!(
            "\n{created} to create, {changed} to change, {pruned} to prune, {pending} pending, {}\n",
            counted(errors, "error")
        ))?;
        Ok(ExitCode::from(if errors == 0 { 1 } else { 2 }))
    }
}
