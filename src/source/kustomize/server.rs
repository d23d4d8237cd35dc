//! The renderer's side of a build.

use std::{collections::BTreeMap, fs, io, path::Path, time::Duration};

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use tokio::time::timeout;

use crate::{
    sandbox::{Channel, Sandbox, find_program},
    source::checkout::join,
    task::Limits,
};

const DEADLINE: Duration = Duration::from_mins(1);
/// The folder in the sandbox that stands for the root of the source.
const ROOT: &str = "source";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub folder: String,
    pub files: BTreeMap<String, ByteString>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Failure {
    /// Kustomize's own words, which may quote any file.
    Kustomize(String),
    /// This is always safe to show.
    Other(String),
    /// The same, for a failure that says nothing about the files.
    Transient(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory};
        match error.kind() {
            AlreadyExists | InvalidFilename | InvalidInput | IsADirectory | NotADirectory => {
                Self::Other(format!("its files cannot be copied for Kustomize: {error}"))
            }
            _ => Self::Transient(format!("cannot run Kustomize: {error}")),
        }
    }
}

/// Builds one folder. If the operator closes the connection, Kustomize is killed and the files are removed.
pub async fn serve(mut channel: Channel, kustomize: &Path, limits: &'static Limits) -> io::Result<()> {
    let request = timeout(DEADLINE, channel.receive()).await??;
    let result = tokio::select! {
        result = timeout(DEADLINE, build(kustomize, request, limits)) => result,
        closed = channel.receive::<IgnoredAny>() => return closed.map(drop),
    };
    let result = result.unwrap_or_else(|_| Err(Failure::Other("Kustomize takes more than 60 s".to_owned())));
    timeout(DEADLINE, channel.send(result)).await?
}

async fn build(kustomize: &Path, request: Request, limits: &'static Limits) -> Result<ByteString, Failure> {
    let kustomize = find_program(kustomize).ok_or_else(|| {
        Failure::Transient(format!(
            "{} was not found; install Kustomize 5 from https://kubectl.docs.kubernetes.io/installation/kustomize/, or set --kustomize to it",
            kustomize.display()
        ))
    })?;
    let Request { folder, files } = request;
    let mut run = Sandbox::new(&kustomize, None)?;
    let root = run.path(ROOT);
    let written = root.clone();
    limits.run_blocking(move || write_all(&written, files)).await?;
    run.command.args(["build", "--output=objects.yaml", &format!("./{ROOT}/{folder}")]);
    let root = format!("{}/", root.canonicalize()?.display());
    run.run().await?.map_err(|failed| match failed.message() {
        Some(error) if error.starts_with("write objects.yaml: file too large") => {
            Failure::Other("Kustomize's output is larger than 32 MiB".to_owned())
        }
        Some(error) => Failure::Kustomize(error.replace(&root, "").replace(root.trim_end_matches('/'), ".")),
        None => Failure::Other(failed.explain("Kustomize")),
    })?;
    Ok(ByteString(limits.run_blocking(move || fs::read(run.path("objects.yaml"))).await?))
}

fn write_all(root: &Path, files: BTreeMap<String, ByteString>) -> io::Result<()> {
    for (path, content) in files {
        let path = root.join(join("", &path).map_err(io::Error::other)?);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, content.0)?;
    }
    Ok(())
}
