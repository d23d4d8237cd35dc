//! The command line.

mod connect;
mod crds;
mod release;
mod run;

use std::{io::Write, process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};

use crate::{api::condition::printable, telemetry::logs::cause};

/// The CEL parser recurses once for each bracket, with large frames.
pub(crate) const THREAD_STACK_BYTES: usize = 16 << 20;

/// Applies manifests to other clusters the moment they can take them.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Crds(crds::Args),
    Release(release::Args),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot find the management cluster: {0}")]
    Config(String),
    #[error("cannot {0}: {cause}", cause = cause(&**.1))]
    Api(String, Box<kube::Error>),
    #[error("cannot {0}: {1}")]
    Io(String, std::io::Error),
    #[error(transparent)]
    Controller(#[from] crate::controller::Error),
}

/// Runs the `whenready` command with the process's arguments.
#[must_use]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // The work is mostly waiting. More threads on a large node would only cost memory.
        .worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)))
        .max_blocking_threads(8)
        .thread_stack_size(THREAD_STACK_BYTES)
        .enable_all()
        .build();
    let result = runtime.map_err(|error| Error::Io("start".to_owned(), error)).and_then(|runtime| {
        let result = runtime.block_on(async {
            match command {
                Command::Run(args) => run::run(args).await,
                Command::Crds(args) => crds::run(&args),
                Command::Release(args) => release::run(args).await,
            }
        });
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

/// Prints to standard output. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<(), Error> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::Io("print".to_owned(), error))
        }
        _ => Ok(()),
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let sane = parsed
        .map(Duration::from)
        .filter(|own| (Duration::from_secs(1)..=Duration::from_hours(24 * 365)).contains(own));
    sane.ok_or_else(|| "expected a duration from 1s to a year, such as 30s or 1h30m".to_owned())
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_valid = crate::object::ObjectId::parse("v1", "Namespace", text, text).is_ok();
    is_valid.then(|| text.to_owned()).ok_or("expected at most 63 lower-case letters, digits and dashes")
}
