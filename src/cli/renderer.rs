//! `whenready renderer`, and the flags of the commands that use one.

use std::{
    ffi::OsString,
    io,
    os::{fd::AsFd, unix::fs::FileTypeExt},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use super::error::Error;
use crate::{
    helm::{self, Renderer},
    sandbox::{Channel, Endpoint, Tool, restrict},
    source::{
        Fetcher, SourceHosts,
        kustomize::{self, Kustomize},
    },
    task::Limits,
};

/// For the first message on a connection.
const GREETING_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, clap::Args)]
pub struct HelmArgs {
    /// The Helm 4 program that renders charts
    #[arg(long, env = "WHENREADY_HELM", value_name = "PATH", default_value = "helm")]
    pub helm: PathBuf,
}

impl HelmArgs {
    pub fn renderer(&self, limits: &'static Limits) -> Renderer {
        Renderer { helm: Endpoint::Child(self.helm.clone()), limits }
    }
}

#[derive(Clone, clap::Args)]
pub struct KustomizeArgs {
    /// The Kustomize 5 program that builds folders with a kustomization
    #[arg(long, env = "WHENREADY_KUSTOMIZE", value_name = "PATH", default_value = "kustomize")]
    pub kustomize: PathBuf,
}

impl KustomizeArgs {
    /// For a command, which may download from any host.
    pub fn fetcher(&self, limits: &'static Limits) -> Fetcher {
        Fetcher::new(limits, SourceHosts::default(), self.builder(limits))
    }

    pub fn builder(&self, limits: &'static Limits) -> Kustomize {
        Kustomize::new(Endpoint::Child(self.kustomize.clone()), limits)
    }
}

/// Render charts and build kustomizations for an operator, in a container that has no credentials
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    programs: Programs,
    /// The Unix socket to listen on. Without it, serve one render on the socket that is standard input
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

#[derive(Clone, clap::Args)]
struct Programs {
    #[command(flatten)]
    helm: HelmArgs,
    #[command(flatten)]
    kustomize: KustomizeArgs,
}

impl Programs {
    async fn serve(&self, listener: UnixListener, limits: &'static Limits) -> io::Result<()> {
        loop {
            let ((stream, _), programs) = (listener.accept().await?, self.clone());
            let channel = Channel::new(stream, Some(limits.renders.acquire().await));
            tokio::spawn(async move {
                // The operator has gone, or has lost interest.
                programs.serve_one(channel, limits).await.ok();
            });
        }
    }

    async fn serve_one(&self, mut channel: Channel, limits: &'static Limits) -> io::Result<()> {
        let tool = timeout(GREETING_DEADLINE, channel.receive()).await??;
        channel.send(()).await?;
        match tool {
            Tool::Helm => helm::renderer::server::serve(channel, &self.helm.helm, limits).await,
            Tool::Kustomize => kustomize::server::serve(channel, &self.kustomize.kustomize, limits).await,
        }
    }
}

/// Run a program with the restrictions that the renderer puts on Helm and Kustomize
#[derive(clap::Args)]
pub struct SandboxArgs {
    /// The one TCP port that it may connect to
    #[arg(long)]
    port: Option<u16>,
    program: PathBuf,
    arguments: Vec<OsString>,
}

pub async fn run(Args { programs, socket }: Args) -> Result<(), Error> {
    let Some(socket) = socket else {
        let serve = async {
            programs.serve_one(Channel::new(standard_input()?, None), Limits::without_grace()).await
        };
        return serve
            .await
            .map_err(|error| Error::Io("serve the socket that is standard input".to_owned(), error));
    };
    let serve = async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = programs.serve(listen(&socket)?, Limits::without_grace()) => result,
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
