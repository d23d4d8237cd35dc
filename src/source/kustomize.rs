//! Builds a folder that has a kustomization, with the real Kustomize.
//!
//! ```text
//! checkout ─▶ inputs (only the files that are referred to) ─▶ decrypt ── socket ──▶ server ─▶ sandbox
//! ```
//!
//! Kustomize follows a reference to any folder that it can see. So every reference is resolved here first, and
//! Kustomize gets a copy of the files, with no links and with kustomizations that were written here.

mod inputs;
mod references;
pub mod server;
mod stand_in;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use k8s_openapi::ByteString;
use tokio::{sync::OnceCell, time::timeout};

pub use self::inputs::{FILE_NAMES, Inputs, OutsideFiles, PreparedInputs, is_kustomization};
use self::server::{Failure, Request};
use super::checkout::FileSet;
use crate::{
    api::{Blocker, Reason, printable},
    sandbox::{Endpoint, Tool},
    task::{Limits, WeakMap},
};

/// A little longer than the renderer's own deadline.
const DEADLINE: Duration = Duration::from_secs(70);
const HIDDEN: &str =
    "Kustomize fails because of a secret value, so its message is not shown; run `kustomize build` to see it";

#[derive(Clone)]
pub struct Kustomize {
    endpoint: Endpoint,
    limits: &'static Limits,
    /// By the digest of their inputs.
    builds: Arc<WeakMap<String, Build>>,
}

/// While it is held, the same inputs are not built again.
#[derive(Default)]
pub struct Build(OnceCell<Result<Bytes, Blocker>>);

impl Kustomize {
    pub fn new(endpoint: Endpoint, limits: &'static Limits) -> Self {
        Self { endpoint, limits, builds: Arc::default() }
    }

    /// The objects as YAML.
    pub async fn build(&self, inputs: &PreparedInputs) -> Result<(Bytes, Arc<Build>), Blocker> {
        let build = self.builds.get_or_insert_with(inputs.digest.clone(), Build::default);
        let objects = build.0.get_or_init(|| self.build_anew(inputs)).await.clone()?;
        Ok((objects, build))
    }

    async fn build_anew(&self, inputs: &PreparedInputs) -> Result<Bytes, Blocker> {
        let folder = inputs.source.folder();
        let failure = match self.run(folder, inputs.files.clone()).await {
            Ok(objects) => {
                tracing::info!(folder = printable(folder), "built a kustomization");
                return Ok(objects);
            }
            // Its message may quote any value, so only that of a run without the secret ones is shown.
            Err(quoting @ Failure::Kustomize(_)) => {
                let source = inputs.source.clone();
                match self.limits.run_blocking(move || source.stand_ins()).await {
                    public if public == inputs.files => quoting,
                    public => self
                        .run(folder, public)
                        .await
                        .err()
                        .unwrap_or_else(|| Failure::Other(HIDDEN.to_owned())),
                }
            }
            Err(failure) => failure,
        };
        let is_transient = matches!(failure, Failure::Transient(_));
        let message = match failure {
            Failure::Kustomize(message) => describe(&message),
            Failure::Other(message) | Failure::Transient(message) => message,
        };
        Err(Blocker::new(Reason::RenderFailed, message).transient_if(is_transient))
    }

    async fn run(&self, folder: &str, files: FileSet) -> Result<Bytes, Failure> {
        let lost = |error| Failure::Transient(format!("cannot reach the renderer: {error}"));
        let mut channel = self.endpoint.connect(Tool::Kustomize, self.limits).await.map_err(lost)?;
        let files = files.into_iter().map(|(path, bytes)| (path, ByteString(bytes.into())));
        let request = Request { folder: folder.to_owned(), files: files.collect() };
        let exchange = async {
            channel.send(request).await?;
            channel.receive::<Result<ByteString, Failure>>().await
        };
        match timeout(DEADLINE, exchange).await {
            Ok(Ok(result)) => result.map(|objects| objects.0.into()),
            Ok(Err(error)) => Err(lost(error)),
            Err(_) => Err(Failure::Transient("the renderer does not answer in time".to_owned())),
        }
    }
}

fn describe(message: &str) -> String {
    const MAX_SHOWN_BYTES: usize = 700;
    if message.contains("--enable-helm") {
        return references::NO_CHARTS.to_owned();
    }
    if message.contains("external plugins disabled") {
        return "it uses a Kustomize plugin, which whenready does not run; build it in CI, and deliver the result"
            .to_owned();
    }
    let message = printable(&message.split_whitespace().collect::<Vec<_>>().join(" "));
    // Each folder on the way adds to the front of the message, and the cause comes last.
    match message.ceil_char_boundary(message.len().saturating_sub(MAX_SHOWN_BYTES)) {
        0 => format!("Kustomize: {message}"),
        start => format!("Kustomize: …{}", &message[start..]),
    }
}
