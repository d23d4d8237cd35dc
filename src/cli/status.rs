//! `whenready status`

mod advice;
pub mod matrix;
pub mod node;
mod objects;
pub mod overview;
pub mod scope;
pub mod snapshot;
pub mod table;

use std::{collections::BTreeSet, io::IsTerminal};

use kube::Client;

use self::{
    overview::Fleet,
    scope::{Labelled, Scope},
    snapshot::{ChangeWatcher, Snapshot, labelled},
};
use super::{
    arguments::{manifest_name, resource_name},
    error::Error,
    lease::LeaseArgs,
    management,
    output::{RED, paint, print},
};
use crate::api::{ClusterTarget, Key, ManagedManifest, printable};

/// Show targets and manifests, and for each that is not ready, the root cause and what to do
///
/// With one NAME and one --target, it also lists the objects with their health.
#[derive(clap::Args)]
pub struct Args {
    /// Show only these ManagedManifests and their targets
    #[arg(value_name = "NAME", value_parser = manifest_name)]
    names: Vec<String>,
    /// Show only this ClusterTarget, and each manifest's state on it. It may be repeated
    #[arg(long = "target", value_name = "TARGET", value_parser = resource_name)]
    targets: Vec<String>,
    /// Show the manifests with these labels and their targets, and the targets with these labels and their manifests
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,
    /// Leave out what is ready
    #[arg(long)]
    not_ready: bool,
    /// In all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Show it again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// With --watch, json gives one line for each change
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    lease: LeaseArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
    /// A row for each target, and a column for each manifest
    Matrix,
}

pub async fn run(args: Args, cluster: &management::Connector) -> Result<(), Error> {
    let client = cluster.connect().await?;
    let namespace = (!args.all_namespaces).then(|| client.default_namespace());
    let mut shown = read(&client, namespace, &args).await?;
    print(&shown)?;
    if !args.watch {
        return Ok(());
    }
    let mut changes = ChangeWatcher::new(&client, namespace);
    let redraws = args.output != OutputFormat::Json && std::io::stdout().is_terminal();
    loop {
        changes.changed().await;
        match read(&client, namespace, &args).await {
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

async fn read(client: &Client, namespace: Option<&str>, args: &Args) -> Result<String, Error> {
    let (snapshot, leases) = tokio::join!(Snapshot::read(client, namespace), args.lease.read(client));
    let snapshot = snapshot?;
    let labelled = match &args.selector {
        None => None,
        Some(selector) => Some(Labelled {
            manifests: labelled::<ManagedManifest>(client, namespace, selector).await?,
            targets: labelled::<ClusterTarget>(client, namespace, selector).await?,
        }),
    };
    let scope = Scope::new(&snapshot, &args.names, &args.targets, labelled)?;
    let keys = snapshot.manifests.iter().map(Key::of).chain(snapshot.targets.iter().map(Key::of));
    let namespaces: BTreeSet<_> = keys.map(|key| key.namespace).collect();
    let warning = namespaces.iter().find_map(|namespace| leases.missing_operator(namespace));
    Ok(render(&snapshot, &scope, warning, namespace, args))
}

fn render(
    snapshot: &Snapshot,
    scope: &Scope,
    warning: Option<String>,
    namespace: Option<&str>,
    args: &Args,
) -> String {
    let fleet = Fleet::new(snapshot, scope);
    let mut overview = overview::Overview { warning, ..fleet.overview() };
    let is_empty =
        overview.targets.is_empty() && overview.manifests.is_empty() && overview.generators.is_empty();
    if args.not_ready {
        overview.drop_ready();
    }
    let body = match args.output {
        OutputFormat::Json if args.watch => return format!("{}\n", serde_json::json!(overview)),
        OutputFormat::Json => return format!("{:#}\n", serde_json::json!(overview)),
        OutputFormat::Text => table::render(&overview, namespace.is_none()),
        OutputFormat::Matrix => matrix::render(&fleet, namespace.is_none(), args.not_ready),
    };
    let tables = || table::render(&overview, namespace.is_none());
    // A manifest without any target has no cell in the matrix.
    let body = if body.is_empty() { tables() } else { body };
    let body = match namespace {
        _ if !body.is_empty() => body,
        _ if !is_empty && overview.warning.is_some() => {
            "Everything was ready when the operator stopped.\n".to_owned()
        }
        _ if !is_empty => "Everything is ready.\n".to_owned(),
        _ if !scope.is_everything() => "No target or manifest matches.\n".to_owned(),
        Some(namespace) => format!("No targets or manifests in the namespace {namespace}. Try -A.\n"),
        None => "No targets or manifests.\n".to_owned(),
    };
    let body = match scope.one_delivery().filter(|_| fleet.manifests().next().is_none()) {
        Some((manifest, target)) => {
            format!("The manifest {} does not select the target {}.\n", manifest.name, target.name)
        }
        None => body,
    };
    match &overview.warning {
        Some(warning) => {
            format!(
                "{}\n\n{body}",
                paint(RED, &format!("These statuses may be out of date, because {warning}."))
            )
        }
        None => body,
    }
}
