//! Runs `helm template` in the sandbox, and reads what it has written.

use std::{fs, io, path::Path};

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::mpsc;

use super::{
    errors::not_found,
    protocol::{Failure, Output, Request},
    stub::{PendingLookup, Stub},
};
use crate::{
    helm::{hooks::annotations::HookRules, package::skeleton::Skeleton, render::Document},
    sandbox::{Failed, Sandbox, find_program},
    source::tarball,
    task::Limits,
    text::{MAX_BYTES, MAX_OBJECT_BYTES, documents},
};

/// What a document adds to a message beside its path and its content.
const DOCUMENT_OVERHEAD: usize = 32;

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Other(format!("cannot run Helm: {error}"))
    }
}

pub async fn render(
    helm: &Path,
    mut request: Request,
    lookups: mpsc::Sender<PendingLookup>,
    limits: &'static Limits,
) -> Result<Output, Failure> {
    let helm = find_program(helm).ok_or_else(|| Failure::Other(not_found(helm)))?;
    let archive = bytes::Bytes::from(std::mem::take(&mut request.chart.0));
    let mut discovery = request.discovery.take();
    let mut bytes_left = MAX_BYTES;
    let mut output = Output::default();

    let whole = archive.clone();
    let skeleton = limits.run_blocking(move || Skeleton::of(&whole)).await;
    if let Some(skeleton) = skeleton.map_err(|error| Failure::Other(error.to_string()))? {
        let mut run = prepare(&helm, &skeleton.archive, &request, None)?;
        run.command.args((!request.skips_crds).then_some("--include-crds"));
        run.command.args(request.skips_schema.then_some("--skip-schema-validation"));
        run.command
            .args(discovery.as_ref().map(|found| format!("--kube-version={}", found.version.git_version)));
        output.crds = finish(run, limits, &mut bytes_left).await?;
        output.crds.sort_by_cached_key(|document| skeleton.rank(&document.path));
    }
    if let Some(discovery) = &mut discovery {
        let definitions =
            output.crds.iter().filter_map(|document| serde_json::from_str(document.json.get()).ok());
        definitions.for_each(|definition| discovery.add_definition(&definition));
    }

    let stub = match discovery {
        Some(discovery) => Some(Stub::start(discovery, lookups).await?),
        None => None,
    };
    let archive = match request.later_revision {
        Some(revision) => with_revision(&archive, revision)?.into(),
        None => archive,
    };
    let mut run = prepare(&helm, &archive, &request, stub.as_ref())?;
    run.command.arg("--skip-schema-validation");
    run.command.args(request.is_upgrade.then_some("--is-upgrade"));
    output.templates = finish(run, limits, &mut bytes_left).await?;
    Ok(output)
}

/// `helm template` has no flag for `.Release.Revision`. But all templates share one `.Release`, and Helm runs the one with the
/// deepest path first, so that can set it.
fn with_revision(archive: &[u8], revision: u32) -> io::Result<Vec<u8>> {
    let path = format!("chart/templates/{}revision.yaml", "a/".repeat(100));
    tarball::prepend(
        &path,
        format!(r#"{{{{ $_ := set .Release "Revision" {revision} }}}}"#).as_bytes(),
        archive,
    )
}

/// One run of `helm template`.
fn prepare(helm: &Path, archive: &[u8], request: &Request, stub: Option<&Stub>) -> io::Result<Sandbox> {
    let mut run = Sandbox::new(helm, stub.map(|stub| stub.port))?;
    // Unlike a folder, an archive cannot have links that lead out of it.
    fs::write(run.path("chart.tgz"), archive)?;
    fs::write(run.path("values.json"), &request.values)?;
    run.command.args(["template", "--values=values.json", "--output-dir=out"]);
    // Helm 3 would silently ignore the cluster's capabilities. It does not have this flag, so it fails instead.
    run.command.arg("--color=never");
    run.command.arg(format!("--name-template={}", request.release_name)).arg("./chart.tgz");
    run.command.arg(format!("--namespace={}", request.namespace));
    if let Some(stub) = stub {
        fs::write(run.path("kubeconfig"), stub.kubeconfig().to_string())?;
        // Together with `--output-dir`, this gives the cluster's capabilities and `lookup`, and does not ask
        // the cluster about the objects. That is a side effect, which is one reason why Helm is pinned.
        run.command.args(["--dry-run=server", "--kubeconfig=kubeconfig", "--burst-limit=1000"]);
    }
    Ok(run)
}

async fn finish(
    mut run: Sandbox,
    limits: &'static Limits,
    bytes_left: &mut usize,
) -> Result<Vec<Document>, Failure> {
    run.run().await?.map_err(|failed| explain(&failed))?;
    let mut reader = Reader { documents: Vec::new(), bytes_left: *bytes_left };
    let reader = limits.run_blocking(move || reader.read_all(&run.path("out")).map(|()| reader)).await?;
    *bytes_left = reader.bytes_left;
    Ok(reader.documents)
}

fn explain(failed: &Failed) -> Failure {
    match failed.message() {
        Some(error) if error.starts_with("write out/") && error.contains(": file too large") => {
            Failure::Other(too_large())
        }
        Some(error) if error.trim_end() == "unknown flag: --color" => Failure::HelmTooOld,
        Some(error) => Failure::Helm(error.to_owned()),
        None => Failure::Other(failed.explain("Helm")),
    }
}

fn too_large() -> String {
    "its output is larger than 32 MiB".to_owned()
}

struct Reader {
    documents: Vec<Document>,
    bytes_left: usize,
}

impl Reader {
    /// Helm makes no folder if the chart gives no objects.
    fn read_all(&mut self, root: &Path) -> Result<(), Failure> {
        let mut pending: Vec<_> = root.is_dir().then(|| root.to_owned()).into_iter().collect();
        let mut files = Vec::new();
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() { &mut pending } else { &mut files }.push(entry.path());
            }
        }
        // Helm compares the paths as text.
        files.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        files
            .iter()
            .try_for_each(|file| self.read(file, &file.strip_prefix(root).unwrap_or(file).to_string_lossy()))
    }

    fn read(&mut self, file: &Path, path: &str) -> Result<(), Failure> {
        let content = fs::read(file)?;
        // Helm writes a line of its own before a file of `crds/`, which may start with a byte-order mark.
        let content = String::from_utf8_lossy(&content).replace("\n\u{feff}", "\n");
        for document in documents::documents(&content, MAX_BYTES) {
            let document = document
                .map_err(|error| Failure::Other(format!("the output of {path} is invalid: {error}")))?;
            if is_test(&document.json) {
                continue;
            }
            let size = document.json.len() + 2 * path.len() + DOCUMENT_OVERHEAD;
            self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(|| Failure::Other(too_large()))?;
            let json = RawValue::from_string(document.json).map_err(io::Error::from)?;
            self.documents.push(Document { path: path.to_owned(), json });
        }
        Ok(())
    }
}

/// `--skip-tests` would also drop a hook that has other events beside `test`.
fn is_test(json: &str) -> bool {
    #[derive(Deserialize)]
    struct Head<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    let metadata = serde_json::from_str::<Head<'_>>(json).ok().map(|head| head.metadata.get());
    let metadata =
        metadata.filter(|json| json.len() <= MAX_OBJECT_BYTES).and_then(|json| json.parse::<Value>().ok());
    HookRules::of(&json!({"metadata": metadata})).is_some_and(|rules| rules.is_test)
}
