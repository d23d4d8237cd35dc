//! `-f`: files, folders and standard input, read by the operator's own code.

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{error::Error, renderer::KustomizeArgs, validate::schema::Schemas};
use crate::{
    api::{Blocker, Key, manifest::source::SourceKind},
    source::{
        Decrypter, SourceData, Sources,
        checkout::{Checkout, Disk},
        files::is_manifest_file,
        kustomize::{self, Inputs, Kustomize, OutsideFiles},
    },
    task::Limits,
    text::{Location, LocationRoot, MAX_BYTES, Reader, documents},
};

#[derive(clap::Args)]
pub struct FileArgs {
    /// A file, a folder with a kustomization or with .yaml, .yml and .json files, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE|DIR|-", required = true)]
    files: Vec<PathBuf>,
    /// Read the folders within folders too
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    pub kustomize: KustomizeArgs,
}

pub struct File {
    pub name: String,
    pub text: String,
}

/// One object of a file.
pub struct Found {
    pub file: Arc<File>,
    /// As in `all.yaml, document 2, line 17`.
    pub place: Location,
    pub object: Value,
}

impl FileArgs {
    pub fn new(files: Vec<PathBuf>, recursive: bool, kustomize: KustomizeArgs) -> Self {
        Self { files, recursive, kustomize }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn reads_standard_input(&self) -> bool {
        self.files.iter().any(|path| path == "-")
    }

    /// Returns the objects of all files, or an error if there are none.
    pub async fn objects(&self) -> Result<Vec<Found>, Error> {
        let all = self.each_file().await?.into_iter().collect::<Result<Vec<_>, _>>()?;
        Some(all.into_iter().flatten().collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or_else(nothing)
    }

    /// Like [`Self::objects`], but no `-f` may be without objects, and no file in a folder may be blank. Either
    /// is far more often the output of a command that failed than a wish to prune.
    pub async fn objects_of_every_input(&self) -> Result<Vec<Found>, Error> {
        let is_empty = |path: &Path| Error::Input(format!("{} holds no objects", display_name(path)));
        let (mut all, kustomize) = (Vec::new(), self.kustomize.builder(Limits::without_grace()));
        for input in &self.files {
            let mut paths = Vec::new();
            self.expand(input, &mut paths)?;
            let count_before = all.len();
            for path in &paths {
                let bytes = content(path, &kustomize).await??;
                if documents::decode(&bytes, MAX_BYTES).is_ok_and(|text| text.trim().is_empty()) {
                    return Err(is_empty(path));
                }
                all.extend(objects_of(path, &bytes)?);
            }
            if all.len() == count_before {
                return Err(is_empty(input));
            }
        }
        Ok(all)
    }

    /// The objects of each file and each kustomization, or what is wrong with it.
    pub async fn each_file(&self) -> Result<Vec<Result<Vec<Found>, Blocker>>, Error> {
        let (mut paths, mut all) = (Vec::new(), Vec::new());
        self.files.iter().try_for_each(|path| self.expand(path, &mut paths))?;
        let kustomize = self.kustomize.builder(Limits::without_grace());
        for path in &paths {
            all.push(content(path, &kustomize).await?.and_then(|bytes| objects_of(path, &bytes)));
        }
        Ok(all)
    }

    /// A folder with a kustomization counts as one file.
    fn expand(&self, path: &Path, paths: &mut Vec<PathBuf>) -> Result<(), Error> {
        if !path.is_dir() || kustomize::FILE_NAMES.iter().any(|name| path.join(name).exists()) {
            paths.push(path.to_owned());
            return Ok(());
        }
        let entries =
            std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<_> =
            entries.map_err(|error| Error::Io(format!("read {}", path.display()), error))?;
        entries.sort();
        let is_wanted = |entry: &&PathBuf| {
            if entry.is_dir() { self.recursive && !entry.is_symlink() } else { is_manifest_file(entry) }
        };
        entries.iter().filter(is_wanted).try_for_each(|entry| self.expand(entry, paths))
    }
}

/// The inner error is why a folder cannot be built.
async fn content(path: &Path, kustomize: &Kustomize) -> Result<Result<Vec<u8>, Blocker>, Error> {
    if path == "-" || !path.is_dir() {
        return read(path).map(Ok);
    }
    let folder = path.canonicalize().map_err(|error| Error::Io(format!("read {}", path.display()), error))?;
    Ok(build(&folder, kustomize).await.map_err(|blocker| blocker.within(path.display())))
}

/// A folder in a Git repository is built as the operator would build it from there.
async fn build(folder: &Path, kustomize: &Kustomize) -> Result<Vec<u8>, Blocker> {
    let (root, outside) = match folder.ancestors().find(|ancestor| ancestor.join(".git").exists()) {
        Some(repository) => (repository, OutsideFiles::Allowed),
        None => (Path::new("/"), OutsideFiles::Refused),
    };
    let inputs = {
        let mut disk = Disk(root.to_owned());
        let mut checkout = Checkout::new(&mut disk);
        let folder = checkout.require(&folder.strip_prefix(root).unwrap_or(folder).to_string_lossy())?;
        Inputs::collect(&mut checkout, &folder, outside)?.prepare(Decrypter::new(None, &Sources::new())?)?
    };
    Ok(kustomize.build(&inputs).await?.0.into())
}

pub fn nothing() -> Error {
    Error::Input("the input holds no objects".to_owned())
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let limit = MAX_BYTES as u64 + 1;
    let read = if path == "-" {
        std::io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    read.map(|_| bytes).map_err(|error| Error::Io(format!("read {}", path.display()), error))
}

fn display_name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn objects_of(path: &Path, bytes: &[u8]) -> Result<Vec<Found>, Blocker> {
    let name = if path.is_dir() { format!("the build of {}", path.display()) } else { display_name(path) };
    let text =
        documents::decode(bytes, MAX_BYTES).map_err(|error| Blocker::invalid(format!("{name}: {error}")))?;
    let file = Arc::new(File { name, text });
    let mut found = Vec::new();
    Reader::new().text(
        &file.text,
        &LocationRoot::File(file.name.as_str().into()).into(),
        &mut |object, place| {
            found.push(Found { file: file.clone(), place: place.clone(), object });
            Ok(())
        },
    )?;
    Ok(found)
}

impl Found {
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.object["apiVersion"] == api_version && self.object["kind"] == kind
    }

    pub fn key(&self, default_namespace: &str) -> Key {
        let field = |name| self.object["metadata"][name].as_str().filter(|text| !text.is_empty());
        Key {
            namespace: field("namespace").unwrap_or(default_namespace).to_owned(),
            name: field("name").unwrap_or_default().to_owned(),
        }
    }

    /// Parses the object as `K`, or returns `None` if it is of another kind.
    pub fn resource<K: kube::Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
    ) -> Option<Result<K, Blocker>> {
        // An API server reads a null as "not set", except inside objects, values and patches.
        fn drop_nulls(value: &mut Value) {
            if let Value::Object(map) = value {
                map.retain(|_, child| !child.is_null());
                map.iter_mut()
                    .filter(|(name, _)| !["manifests", "values", "patch"].contains(&name.as_str()))
                    .for_each(|(_, child)| drop_nulls(child));
            } else if let Value::Array(list) = value {
                list.iter_mut().for_each(drop_nulls);
            }
        }
        let mut object = self.is(&K::api_version(&()), &K::kind(&())).then(|| self.object.clone())?;
        drop_nulls(&mut object);
        let unreadable = |_| {
            Blocker::invalid(format!(
                "{}: not a valid {}; `whenready validate` says why",
                self.place,
                K::kind(&())
            ))
        };
        Some(serde_json::from_str(&object.to_string()).map_err(unreadable))
    }
}

pub fn set_default_namespace(all: &mut [Found], namespace: &str) {
    for found in all.iter_mut().filter(|found| found.key("").namespace.is_empty()) {
        if let Some(Value::Object(metadata)) = found.object.get_mut("metadata") {
            metadata.insert("namespace".to_owned(), namespace.into());
        }
    }
}

/// Fails for the first of whenready's resources that an API server would refuse.
pub fn require_valid(all: &[Found]) -> Result<(), Blocker> {
    let schemas = Schemas::default();
    all.iter().try_for_each(|found| {
        schemas
            .check(&found.object)
            .pop()
            .map_or(Ok(()), |problem| Err(Blocker::from(problem).within(&found.place)))
    })
}

/// A ConfigMap or a Secret among the objects.
pub fn source(all: &[Found], kind: SourceKind, key: &Key, default_namespace: &str) -> Option<SourceData> {
    let found = all
        .iter()
        .rfind(|found| found.is("v1", &kind.to_string()) && found.key(default_namespace) == *key)?;
    Some(SourceData::of_object(kind, &found.object))
}
