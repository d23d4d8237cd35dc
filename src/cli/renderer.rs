//! `whenready renderer`, and the flags of the commands that use one.

use std::{
    ffi::OsString,
    io,
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::{Path, PathBuf},
};

use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
};

use super::error::Error;
use crate::{
    helm::{Helm, Renderer, renderer::server},
    sandbox::restrict,
    task::Limits,
};

#[derive(clap::Args)]
pub struct HelmArgs {
    /// The Helm 4 program that renders charts
    #[arg(long, env = "WHENREADY_HELM", value_name = "PATH", default_value = "helm")]
    pub helm: PathBuf,
}

impl HelmArgs {
    pub fn renderer(&self, limits: &'static Limits) -> Renderer {
        Renderer { helm: Helm::Child(self.helm.clone()), limits }
    }
}

/// Render charts for an operator, in a container that has no credentials
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    helm: HelmArgs,
    /// The Unix socket to listen on. Without it, serve one render on the socket that is standard input
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

/// Run a program with the restrictions that the renderer puts on Helm
#[derive(clap::Args)]
pub struct SandboxArgs {
    /// The one TCP port that it may connect to
    #[arg(long)]
    port: Option<u16>,
    program: PathBuf,
    arguments: Vec<OsString>,
}

pub async fn run(Args { helm: HelmArgs { helm }, socket }: Args) -> Result<(), Error> {
    let Some(socket) = socket else {
        let serve = async { server::serve_one(standard_input()?, &helm, Limits::without_grace()).await };
        return serve
            .await
            .map_err(|error| Error::Io("serve the socket that is standard input".to_owned(), error));
    };
    let serve = async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = server::serve(listen(&socket)?, helm, Limits::without_grace()) => result,
            _ = terminate.recv() => Ok(()),
        }
    };
    serve.await.map_err(|error| Error::Io(format!("listen on {}", socket.display()), error))
}

/// Returns only if it fails.
pub fn run_sandboxed(SandboxArgs { port, program, arguments }: &SandboxArgs) -> Error {
    let Err(error) = restrict::exec(program, arguments, *port);
    Error::Io(format!("run {} in the sandbox", program.display()), error)
}

fn standard_input() -> io::Result<UnixStream> {
    let stream = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // This fails for anything but a socket.
    stream.local_addr()?;
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}

/// A container that restarts finds the socket of its last run.
fn listen(path: &Path) -> io::Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket()) {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}
