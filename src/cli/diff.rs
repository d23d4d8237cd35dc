//! `whenready diff` delivers as the operator does, but as a dry run.
//!
//! ```text
//! files over the management cluster ─▶ Deliveries as they would be ─▶ dry run ─▶ text
//! (inputs.rs)                          (deliveries.rs)                (simulate.rs) (print.rs)
//! ```

mod deliveries;
mod generators;
mod inputs;
pub mod print;
pub mod safeguards;
mod sign_in;
pub mod simulate;
pub mod text;

use std::process::ExitCode;

use self::{
    deliveries::Proposal,
    inputs::ProposedState,
    print::{Printer, Section},
};
use super::{error::Error, files, management};

/// Show what each target would create, change and prune, by server dry run
///
/// Sources and ClusterTargets among the files stand in for those in the cluster. It signs in to the
/// targets, and downloads and renders charts, from here.
/// Exits with 0 for no differences, 1 for some, and 2 for an error.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: files::FileArgs,
    #[command(flatten)]
    inputs: inputs::Args,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<ExitCode, Error> {
    let found = args.files.objects().await?;
    files::require_valid(&found)?;
    let mut inputs =
        ProposedState::read(cluster.connect_as_user().await?, &found, &args.inputs, &args.files.kustomize)
            .await?;
    let generated = inputs.run_generators().await?;
    let mut proposal = Proposal::build(&inputs).await?;
    simulate::run(&mut proposal.dry_runs).await?;
    let safeguards = safeguards::notes(&inputs, &proposal.dry_runs);

    let mut printer = Printer::default();
    for (subject, outcome) in generated.into_iter().chain(proposal.sections) {
        match outcome {
            Section::Suspended => printer.note(&subject, "suspended, so nothing changes"),
            Section::Warning(message) => printer.note(&subject, &format!("warning: {message}")),
            Section::Change(headline) => printer.other_change(&subject, headline),
            Section::Blocked(blocker) => printer.blocker(&subject, &blocker),
            Section::DryRun(index) => printer.dry_run(&subject, &mut proposal.dry_runs[index]),
        }
    }
    safeguards.iter().for_each(|(subject, note)| printer.note(subject, note));
    Ok(ExitCode::from(printer.finish()? as u8))
}
