//! Collects the files that a kustomization refers to, directly or through other kustomizations.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::{Map, Value};

use super::{
    references::{self, Role},
    stand_in,
};
use crate::{
    api::{Blocker, Reason},
    object::escape_for_yaml,
    source::{
        checkout::{self, Checkout, FileSet, Node, child, file_name, join},
        part::digest_of,
        sops::{Decrypter, Format},
    },
    text::{
        LocationRoot, MAX_BYTES, MAX_OBJECT_BYTES,
        documents::{decode, documents},
    },
};

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// Kustomize reads no file outside the folder of its kustomization, so such a file is copied into this subfolder.
const COPIES: &str = "_outside";
const MAX_NESTING: usize = 32;

/// Whether a kustomization may name a file outside its own folder, as it may in Flux.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutsideFiles {
    Allowed,
    Refused,
}

/// The files as they are in the source, apart from the kustomizations.
#[derive(Clone, Default)]
pub struct Inputs {
    folder: String,
    /// By their paths in the copy.
    files: BTreeMap<String, Input>,
}

#[derive(Clone)]
struct Input {
    bytes: Bytes,
    role: Role,
    /// Its path in the source.
    origin: String,
}

/// What Kustomize gets.
pub struct PreparedInputs {
    /// It is not keyed, so it is only stored beside the output.
    pub digest: String,
    /// Some file was decrypted, and Kustomize may have put its values anywhere.
    pub is_sensitive: bool,
    pub(super) files: FileSet,
    pub(super) source: Inputs,
}

pub fn is_kustomization(checkout: &mut Checkout<'_>, found: &Node) -> Result<bool, checkout::Error> {
    for name in FILE_NAMES.iter().filter(|_| found.is_folder) {
        if checkout.find(&child(&found.path, name)?)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Inputs {
    pub fn collect(
        checkout: &mut Checkout<'_>,
        folder: &Node,
        outside: OutsideFiles,
    ) -> Result<Self, Blocker> {
        let inputs = Self { folder: folder.path.clone(), ..Self::default() };
        let mut collector =
            Collector { checkout, outside, inputs, visited: BTreeSet::new(), copies: 0, bytes: 0 };
        collector.visit(folder, 0)?;
        Ok(collector.inputs)
    }

    pub fn prepare(self, mut decrypter: Decrypter) -> Result<PreparedInputs, Blocker> {
        let (mut files, mut is_sensitive) = (FileSet::new(), false);
        for (path, Input { bytes, role, origin }) in &self.files {
            let format = match role {
                Role::Data { .. } | Role::Env { .. } => Format::Data(path),
                Role::Resource | Role::Plugin | Role::Document => Format::Objects,
            };
            let plain =
                decrypter.open_input(format, bytes, &LocationRoot::File(origin.as_str().into()).into())?;
            is_sensitive |= plain.is_some();
            files.insert(path.clone(), plain.map_or_else(|| bytes.clone(), Bytes::from));
        }
        Ok(PreparedInputs {
            digest: format!("{} {}", digest_of(&files), self.folder),
            is_sensitive,
            files,
            source: self,
        })
    }

    pub(super) fn folder(&self) -> &str {
        &self.folder
    }

    pub(super) fn stand_ins(&self) -> FileSet {
        self.files
            .iter()
            .map(|(path, input)| (path.clone(), stand_in::of(input.role, &input.bytes)))
            .collect()
    }
}

struct Collector<'a, 'b> {
    checkout: &'a mut Checkout<'b>,
    outside: OutsideFiles,
    inputs: Inputs,
    visited: BTreeSet<String>,
    copies: usize,
    /// What has been written or parsed. Aliases and repeats can make that far more than what was read.
    bytes: usize,
}

fn refusal(message: impl Into<String>) -> Blocker {
    Blocker::new(Reason::RenderFailed, message)
}

impl Collector<'_, '_> {
    fn visit(&mut self, folder: &Node, depth: usize) -> Result<(), Blocker> {
        if depth > MAX_NESTING {
            return Err(refusal("its kustomizations are nested more than 32 deep"));
        }
        // Kustomize tells of a cycle itself.
        if !self.visited.insert(folder.path.clone()) {
            return Ok(());
        }
        let mut found = Vec::new();
        for name in FILE_NAMES {
            found.extend(self.checkout.read_in(folder, name)?.map(|bytes| (name, bytes)));
        }
        let (path, bytes) = match &*found {
            [(name, bytes)] => (child(&folder.path, name)?, bytes),
            [] => return Err(refusal(format!("the folder {} has no kustomization.yaml", folder.path))),
            _ => return Err(refusal(format!("the folder {} has several kustomizations", folder.path))),
        };
        let here = |blocker: Blocker| blocker.within(&path);
        let mut kustomization = parse(bytes).map_err(refusal).map_err(here)?;
        let mut folders = Vec::new();
        for (role, text) in references::all(&mut kustomization).map_err(refusal).map_err(here)? {
            folders.extend(self.follow(folder, role, text).map_err(here)?.map(|found| (role, found)));
        }
        let bytes = escape_for_yaml(Value::from(kustomization).to_string()).into();
        self.add(path.clone(), Input { bytes, role: Role::Document, origin: path })?;
        for (role, found) in folders {
            self.visit(&found, depth + 1)?;
            if role == Role::Plugin {
                let prefix = child(&found.path, "")?;
                let below = self
                    .inputs
                    .files
                    .range(prefix.clone()..)
                    .take_while(|(path, _)| path.starts_with(&prefix));
                let below: Vec<_> = below.map(|(_, input)| input.bytes.clone()).collect();
                below.iter().try_for_each(|bytes| self.add_files_of_plugin(folder, bytes))?;
            }
        }
        Ok(())
    }

    /// Rewrites a reference for the copy. Returns the folder that it names, or else adds the file.
    fn follow(&mut self, folder: &Node, role: Role, text: &mut String) -> Result<Option<Node>, Blocker> {
        let is_inline = text.contains('\n') || text.starts_with(['{', '[']);
        if is_inline && role == Role::Plugin {
            self.add_files_of_plugin(folder, text.as_bytes())?;
        }
        // Kustomize would try such a plugin as a folder too.
        let stays = is_inline && !text.starts_with('/') && !text.split('/').any(|part| part == "..");
        match role {
            Role::Document if is_inline || text.is_empty() => return Ok(None),
            Role::Plugin if stays => return Ok(None),
            _ => {}
        }
        let (key, written) = match (role, text.split_once('=')) {
            (Role::Data { .. }, Some((key, path))) => (format!("{key}="), path),
            _ => (String::new(), text.as_str()),
        };
        let path = join(&folder.path, written)?;
        let found = self.checkout.find(&path)?.ok_or_else(|| not_found(written))?;
        if found.is_folder {
            if !matches!(role, Role::Resource | Role::Plugin) {
                return Err(refusal(format!("{written} is a folder, and not a file")));
            }
            *text = relative(&folder.path, &found.path);
            return Ok(Some(found));
        }
        let bytes = self.add_file(folder, role, &path, &found).map(|(name, bytes)| {
            *text = key + &name;
            bytes
        })?;
        if role == Role::Plugin {
            self.add_files_of_plugin(folder, &bytes)?;
        }
        Ok(None)
    }

    /// `path` is how it was named. Returns its path from `folder` in the copy, and its content.
    fn add_file(
        &mut self,
        folder: &Node,
        role: Role,
        path: &str,
        file: &Node,
    ) -> Result<(String, Bytes), Blocker> {
        let is_outside = |path: &str| relative(&folder.path, path).starts_with("../");
        if self.outside == OutsideFiles::Refused && is_outside(&file.path) {
            return Err(refusal(format!(
                "{} is outside its folder, which is allowed only within a Git repository",
                relative(&folder.path, &file.path)
            )));
        }
        let name = if is_outside(path) {
            self.copies += 1;
            format!("{COPIES}/{}/{}", self.copies, file_name(path))
        } else {
            relative(&folder.path, path).split_off("./".len())
        };
        // Kustomize would take it for one that has been checked.
        if FILE_NAMES.iter().any(|known| known.eq_ignore_ascii_case(file_name(path))) {
            return Err(refusal(format!("{path} cannot be used as a file; name its folder instead")));
        }
        let (bytes, copy) = (self.checkout.read(file)?, child(&folder.path, &name)?);
        self.add(copy, Input { bytes: bytes.clone(), role, origin: file.path.clone() })
            .map(|()| (name, bytes))
    }

    /// A built-in plugin reads files only within `folder`, through fields that differ by its kind.
    fn add_files_of_plugin(&mut self, folder: &Node, configuration: &[u8]) -> Result<(), Blocker> {
        self.spend(configuration.len())?;
        let text = decode(configuration, MAX_BYTES).unwrap_or_default();
        for document in documents(&text, MAX_OBJECT_BYTES).map_while(Result::ok) {
            self.spend(document.json.len())?;
            let plugin: Value = document.json.parse().unwrap_or_default();
            let is_secret = plugin["kind"] == "SecretGenerator";
            let replacements = plugin["replacements"].as_array().into_iter().flatten();
            let named = [
                (Role::Data { is_secret }, &plugin["files"]),
                (Role::Env { is_secret }, &plugin["envs"]),
                (Role::Document, &plugin["path"]),
                (Role::Document, &plugin["paths"]),
                (Role::Document, &plugin["targetFilePath"]),
            ];
            for (role, value) in
                named.into_iter().chain(replacements.map(|one| (Role::Document, &one["path"])))
            {
                let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                for text in values.iter().filter_map(Value::as_str) {
                    let path = join(&folder.path, text.split_once('=').map_or(text, |(_, path)| path));
                    let Ok(path) = path else { continue };
                    if let Some(file) =
                        self.checkout.find(&path).ok().flatten().filter(|found| !found.is_folder)
                    {
                        if relative(&folder.path, &path).starts_with("../") {
                            return Err(refusal(format!(
                                "a plugin names {text}, which is outside the folder; move it there, or use patches"
                            )));
                        }
                        self.add_file(folder, role, &path, &file)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, path: String, input: Input) -> Result<(), Blocker> {
        self.spend(input.bytes.len() + path.len())?;
        match self.inputs.files.get(&path) {
            Some(other) if other.bytes != input.bytes => {
                return Err(refusal(format!(
                    "{path} is in the way of a file that whenready has to copy there"
                )));
            }
            // It stays secret, whatever else it is used for.
            Some(Input { role: Role::Data { is_secret: true } | Role::Env { is_secret: true }, .. }) => {}
            _ => drop(self.inputs.files.insert(path, input)),
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<(), checkout::Error> {
        const OVERHEAD: usize = 64;
        self.bytes += bytes + OVERHEAD;
        if self.bytes > MAX_BYTES { Err(checkout::Error::TooLarge) } else { Ok(()) }
    }
}

/// An empty file gives no fields, for Kustomize to refuse.
fn parse(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let text = decode(bytes, MAX_OBJECT_BYTES).map_err(|error| error.to_string())?;
    let first = documents(&text, MAX_OBJECT_BYTES).next().transpose();
    let first = first.map_err(|error| format!("line {}: {error}", error.line))?;
    first.map_or(Ok(Map::new()), |first| {
        serde_json::from_str(&first.json).map_err(|_| "it is not a map".to_owned())
    })
}

fn not_found(written: &str) -> Blocker {
    let first = written.split('/').next().unwrap_or_default();
    let is_host = written.contains('/') && !first.starts_with('.') && first.contains('.');
    if is_host || first.contains(':') || written.contains("?ref=") {
        // The address may have a token in it.
        return refusal(
            "it refers to a remote base or a URL, which whenready does not let Kustomize fetch; commit the files, or add an entry for them to manifestsFrom",
        );
    }
    refusal(format!("{written} does not exist"))
}

/// The way from one folder to a path. It starts with `./` or `../`, so that Kustomize never takes it for a URL.
fn relative(from: &str, to: &str) -> String {
    let [from, to] =
        [from, to].map(|path| path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>());
    let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let start = if shared == from.len() { "./".to_owned() } else { "../".repeat(from.len() - shared) };
    start + &to[shared..].join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::checkout::Memory;

    fn collect(kustomization: &str) -> Result<Inputs, String> {
        let files = [
            ("app/kustomization.yaml", kustomization),
            ("app/unused.yaml", ""),
            ("app/a.yaml", ""),
            ("base/kustomization.yml", "resources: [b.yaml]"),
            ("base/b.yaml", ""),
        ];
        let mut tree = Memory(files.map(|(path, text)| (path.to_owned(), text.to_owned().into())).into());
        let folder = Node { path: "app".to_owned(), is_folder: true };
        Inputs::collect(&mut Checkout::new(&mut tree), &folder, OutsideFiles::Allowed)
            .map_err(|error| error.message)
    }

    #[test]
    fn only_what_is_referred_to_is_copied() {
        let inputs =
            collect("Resources: [x/../../base/, ./a.yaml]\npatches: [{path: ../base/b.yaml}]").unwrap();
        assert_eq!(
            inputs.files.keys().collect::<Vec<_>>(),
            [
                "app/_outside/1/b.yaml",
                "app/a.yaml",
                "app/kustomization.yaml",
                "base/b.yaml",
                "base/kustomization.yml"
            ]
        );
        assert_eq!(
            inputs.files["app/kustomization.yaml"].bytes,
            r#"{"Resources":["../base","a.yaml"],"patches":[{"path":"_outside/1/b.yaml"}]}"#
        );
    }

    #[test]
    fn no_reference_leads_out_of_the_copy() {
        for (kustomization, cause) in [
            ("resources: [../../etc]", "../../etc leads outside the source"),
            ("components: [/etc]", "/etc leads outside the source"),
            ("BASES: [../..]", "leads outside"),
            ("transformers: [\"{a: b}/../../../etc\"]", "leads outside"),
            ("generators: [\"/etc/\\n/..\"]", "leads outside"),
            ("re\u{17f}ources: [/etc]", "unknown field"),
            ("secretGenerator: [{files: [a=/etc/hostname]}]", "leads outside"),
            ("configMapGenerator: [{files: [kustomization.yaml]}]", "cannot be used as a file"),
            ("configMapGenerator: [{files: [../base/kustomization.yml]}]", "cannot be used as a file"),
            ("resources: ['https://me:hunter2@example.test/a']", "remote base"),
            ("resources: [example.test/a/b?ref=v1]", "remote base"),
            ("helmCharts: [{name: a}]", "spec.helm"),
            ("transformers: ['{path: ../base/b.yaml}']", "outside the folder"),
            (
                &format!(
                    "{{transformers: [{}], metadata: {{a: {}}}}}",
                    "., ".repeat(100),
                    "a".repeat(1 << 20)
                ),
                "32 MiB",
            ),
        ] {
            let message = collect(kustomization).err().unwrap();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{kustomization}: {message}");
        }
    }
}
