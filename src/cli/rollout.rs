//! `whenready rollout`

mod print;
mod request;

use std::{io::IsTerminal, process::ExitCode};

use kube::Api;

use self::request::{is_current, read, rollout_of};
use super::{
    arguments::manifest_name,
    error::Error,
    management,
    output::print,
    status::snapshot::{ChangeWatcher, deliveries_of},
};
use crate::api::{ManagedManifest, Readiness};

/// Follow and steer the rollout of a manifest
///
/// The commands set annotations that name a revision. They never change the spec, and the next edit ends them.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show how far each stage is, and what holds it
    Status {
        #[command(flatten)]
        manifest: Name,
        /// Keep showing changes until the manifest is Ready. Fails if it is rolled back or invalid
        #[arg(short, long)]
        watch: bool,
    },
    /// List the revisions that are kept
    History(Name),
    /// Approve what is waiting now: a held removal, or else a stage
    Approve {
        #[command(flatten)]
        manifest: Name,
        /// Fail unless this is the newest revision
        #[arg(long, value_name = "N")]
        revision: Option<u32>,
    },
    /// Return all targets to an earlier revision at once
    Undo {
        #[command(flatten)]
        manifest: Name,
        /// The revision. Default: the last good one
        #[arg(long, value_name = "N")]
        to: Option<u32>,
    },
}

#[derive(clap::Args)]
struct Name {
    /// The ManagedManifest
    #[arg(value_parser = manifest_name)]
    name: String,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<ExitCode, Error> {
    let client = cluster.connect().await?;
    let api = Api::<ManagedManifest>::default_namespaced(client.clone());
    match args.command {
        Command::Status { manifest, watch: true } => {
            return watch(&api, &manifest.name, ChangeWatcher::new(&client, api.namespace())).await;
        }
        Command::Status { manifest, watch: false } => {
            print(&print::status(&read(&api, &manifest.name).await?)?)?;
        }
        Command::History(manifest) => {
            print(&print::history(rollout_of(&read(&api, &manifest.name).await?)?))?;
        }
        Command::Approve { manifest, revision } => {
            request::send(&api, &manifest.name, async |manifest| {
                request::approval(manifest, &deliveries_of(&client, manifest).await?, revision)
            })
            .await?;
        }
        Command::Undo { manifest, to } => {
            request::send(&api, &manifest.name, async |manifest| request::undo(manifest, to)).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn watch(
    api: &Api<ManagedManifest>,
    name: &str,
    mut changes: ChangeWatcher,
) -> Result<ExitCode, Error> {
    let mut shown = String::new();
    loop {
        let manifest = read(api, name).await?;
        if let Some(status) = manifest.status.as_ref().filter(|_| is_current(&manifest)) {
            let text = print::status(&manifest)?;
            if text != shown {
                let separator = if std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "\n" };
                print(&format!("{}{text}", if shown.is_empty() { "" } else { separator }))?;
                shown = text;
            }
            match Readiness::read(&status.conditions).map(|readiness| readiness.ready) {
                Some(Ok(_)) => return Ok(ExitCode::SUCCESS),
                Some(Err(blocker)) if blocker.stalled => return Ok(ExitCode::FAILURE),
                _ => {}
            }
        }
        changes.changed().await;
    }
}
