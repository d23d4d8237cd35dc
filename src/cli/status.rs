//! `whenready status`

mod advice;
pub mod overview;
pub mod snapshot;

use std::io::IsTerminal;

use self::snapshot::{ChangeWatcher, Snapshot};
use super::{Error, management, output::print};
use crate::api::condition::printable;

/// Show targets and manifests, and for each that is not ready, the root cause and what to do
#[derive(clap::Args)]
pub struct Args {
    /// In all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// With --watch, json gives one line for each change
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    let namespace = (!args.all_namespaces).then(|| client.default_namespace());
    let show = |snapshot: &Snapshot| {
        let overview = overview::of(snapshot);
        match args.output {
            OutputFormat::Json if args.watch => format!("{}\n", serde_json::json!(overview)),
            OutputFormat::Json => format!("{:#}\n", serde_json::json!(overview)),
            OutputFormat::Text => overview.render(namespace),
        }
    };
    let mut shown = show(&Snapshot::read(&client, namespace).await?);
    print(&shown)?;
    if !args.watch {
        return Ok(());
    }
    let mut changes = ChangeWatcher::new(&client, namespace);
    let redraws = args.output == OutputFormat::Text && std::io::stdout().is_terminal();
    loop {
        changes.changed().await;
        match Snapshot::read(&client, namespace).await.map(|snapshot| show(&snapshot)) {
            Ok(text) if text == shown => {}
            Ok(text) => {
                let divider = if args.output == OutputFormat::Json { "" } else { "\n" };
                print(&format!("{}{text}", if redraws { "\x1b[H\x1b[2J" } else { divider }))?;
                shown = text;
            }
            Err(error) => eprintln!("warning: {}", printable(&error.to_string())),
        }
    }
}
