//! The command line. It works as `kubectl whenready` too.

mod apply;
mod arguments;
mod control;
mod crds;
mod diff;
mod downloads;
mod error;
mod files;
mod health;
mod lease;
mod management;
mod names;
mod output;
mod plain;
mod release;
mod render;
mod renderer;
mod rollout;
mod run;
mod status;
mod target_values;
mod ui;
mod validate;
mod wait;
mod wrap;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::{control::Action, error::Error, output::print};
use crate::api::printable;

/// Threads need a large stack, because the CEL parser recurses once for each bracket, with large frames.
pub(crate) const THREAD_STACK_BYTES: usize = 16 << 20;

/// Applies manifests to other clusters the moment they can take them.
#[derive(Parser)]
#[command(version, bin_name = "whenready")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: management::Connector,
}

#[derive(Subcommand)]
enum Command {
    Apply(apply::ApplyArgs),
    Delete(apply::DeleteArgs),
    Status(status::Args),
    Ui(ui::Args),
    Wait(wait::Args),
    Rollout(rollout::Args),
    /// Stop applying, repairing and pruning, for manifests or for whole targets
    Suspend(control::Args),
    /// Undo `suspend`
    Resume(control::Args),
    /// Hold back all changes to targets for a time. Drift is still repaired
    Freeze(control::FreezeArgs),
    /// Undo `freeze`
    Unfreeze(control::Targets),
    /// Apply everything again now, under any drift policy
    Reconcile(control::ReconcileArgs),
    Diff(diff::Args),
    Render(render::Args),
    Validate(validate::Args),
    Health(health::Args),
    Wrap(wrap::Args),
    Run(run::Args),
    Renderer(renderer::Args),
    #[command(hide = true)]
    Sandbox(renderer::SandboxArgs),
    Crds(crds::Args),
    Release(release::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the `whenready` command with the process's arguments.
#[must_use]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // For `diff`, as for kubectl's, 1 means that there are differences.
    let failure = ExitCode::from(if matches!(cli.command, Command::Diff(_)) { 2 } else { 1 });
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // The work is mostly waiting. More threads on a large node would only cost memory.
        .worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)))
        // Each target may have a thread that hangs in a DNS lookup. `run_blocking` limits the CPU work.
        .max_blocking_threads(4096)
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build();
    let result = runtime.map_err(|error| Error::Io("start".to_owned(), error)).and_then(|runtime| {
        let result = runtime.block_on(execute(cli));
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&error.to_string()));
        failure
    })
}

async fn execute(Cli { command, cluster }: Cli) -> Result<ExitCode, Error> {
    match command {
        Command::Apply(args) => return apply::apply(args, &cluster).await,
        Command::Delete(args) => return apply::delete(args, &cluster).await,
        Command::Render(args) => render::run(&args, &cluster).await?,
        Command::Wait(args) => return wait::run(args, &cluster).await,
        Command::Rollout(args) => return rollout::run(args, &cluster).await,
        Command::Diff(args) => return diff::run(args, &cluster).await,
        Command::Validate(args) => return validate::run(&args).await,
        Command::Health(args) => health::run(&args).await?,
        Command::Ui(args) => ui::run(args, &cluster).await?,
        Command::Status(args) => status::run(args, &cluster).await?,
        Command::Suspend(args) => control::run(Action::Suspend, &args, &cluster).await?,
        Command::Resume(args) => control::run(Action::Resume, &args, &cluster).await?,
        Command::Reconcile(args) => control::run(args.action(), &args.subjects, &cluster).await?,
        Command::Freeze(args) => control::freeze(Some(args.end()?), &args.targets, &cluster).await?,
        Command::Unfreeze(targets) => control::freeze(None, &targets, &cluster).await?,
        Command::Wrap(args) => wrap::run(&args, cluster.namespace.as_deref()).await?,
        Command::Run(args) => run::run(args, &cluster).await?,
        Command::Renderer(args) => renderer::run(args).await?,
        Command::Sandbox(args) => return Err(renderer::run_sandboxed(&args)),
        Command::Crds(args) => crds::run(&args)?,
        Command::Release(args) => release::run(&args, &cluster).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "whenready", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
