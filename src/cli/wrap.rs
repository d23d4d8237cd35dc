//! `whenready wrap`

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{
    arguments::{label, resource_name},
    error::Error,
    files,
    output::{print, yaml},
    plain,
};
use crate::{api::manifest::source::SourceKind, object::sha256_hex, text::MAX_BYTES};

/// Plain `kubectl apply` copies each object into an annotation, which holds 256 KiB.
/// `INLINE_BYTES` and `CHUNK_BYTES` keep each object within that limit.
const INLINE_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 180 << 10;
const SOURCE_BYTES: usize = 1 << 20;
const KEY: &str = "objects.yaml.gz";

/// Turn plain objects, such as the output of `helm template`, into a ManagedManifest
///
/// Secrets go into a Secret, and large input into gzipped ConfigMaps, so that plain `kubectl apply` takes the result.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("destination").required(true)))]
pub struct Args {
    /// The ManagedManifest's name
    #[arg(value_parser = resource_name)]
    name: String,
    /// The ClusterTarget to deliver to
    #[arg(long, group = "destination", value_name = "NAME", value_parser = resource_name)]
    target: Option<String>,
    /// Instead: the labels of the ClusterTargets to deliver to
    #[arg(short = 'l', long, group = "destination", value_name = "KEY=VALUE,…", value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    #[command(flatten)]
    spec: plain::SpecArgs,
    #[command(flatten)]
    files: files::FileArgs,
}

pub async fn run(args: &Args, namespace: Option<&str>) -> Result<(), Error> {
    let (mut secrets, mut others) = (Vec::new(), Vec::new());
    for found in plain::objects(&args.files, &args.spec).await? {
        if found.is("v1", "Secret") { &mut secrets } else { &mut others }
            .push(format!("---\n{}", yaml(&found.object)));
    }
    let size = |documents: &[String]| documents.iter().map(String::len).sum::<usize>();
    if size(&secrets) + size(&others) > MAX_BYTES {
        return Err(Error::Input(
            "the objects are larger than the 32 MiB that one manifest holds".to_owned(),
        ));
    }
    let mut spec = args.spec.fields();
    match &args.target {
        Some(name) => spec["targetRef"] = json!({"name": name}),
        None => {
            spec["targetSelector"] = json!({"matchLabels": args.selector.iter().cloned().collect::<Value>()});
        }
    }
    if !others.is_empty() && size(&others) <= INLINE_BYTES {
        spec["yaml"] = json!(std::mem::take(&mut others).concat());
    }
    let mut resources = Vec::new();
    let mut references = Vec::new();
    for (kind, documents) in [(SourceKind::ConfigMap, others), (SourceKind::Secret, secrets)] {
        for (number, packed) in (1..).zip(pack(&documents)?) {
            let name = format!(
                "{}-objects-{number}",
                args.name[..args.name.len().min(240)].trim_end_matches(['.', '-'])
            );
            let (field, reference) = match kind {
                SourceKind::ConfigMap => {
                    ("binaryData", json!({"configMapRef": {"name": name}, "sha256": sha256_hex([&*packed])}))
                }
                // A digest would let readers of the manifest test guesses at the Secrets.
                SourceKind::Secret => ("data", json!({"secretRef": {"name": name}})),
            };
            let data = json!({KEY: STANDARD.encode(packed)});
            resources
                .push(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: data}));
            references.push(reference);
        }
    }
    if !references.is_empty() {
        spec["manifestsFrom"] = json!(references);
    }
    resources.push(json!({
        "apiVersion": "whenready.dev/v1alpha1",
        "kind": "ManagedManifest",
        "metadata": {"name": args.name},
        "spec": spec,
    }));
    resources.into_iter().try_for_each(|mut resource| {
        if let Some(namespace) = namespace {
            resource["metadata"]["namespace"] = json!(namespace);
        }
        print(&format!("---\n{}", yaml(&resource)))
    })
}

/// Gzips the documents, and halves them until each part is small enough.
fn pack(documents: &[String]) -> Result<Vec<Vec<u8>>, Error> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let packed = encoder.write_all(documents.concat().as_bytes()).and_then(|()| encoder.finish());
    let packed = packed.map_err(|error| Error::Io("compress".to_owned(), error))?;
    if packed.len() <= CHUNK_BYTES {
        return Ok(vec![packed]);
    }
    match documents {
        [_] if packed.len() >= SOURCE_BYTES => {
            Err(Error::Input("one object is larger than 1 MiB even when gzipped".to_owned()))
        }
        [_] => {
            eprintln!("warning: one object is too large for plain `kubectl apply`; add --server-side");
            Ok(vec![packed])
        }
        _ => {
            let (first, second) = documents.split_at(documents.len() / 2);
            Ok([pack(first)?, pack(second)?].concat())
        }
    }
}
