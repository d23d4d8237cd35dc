//! Decrypts files that SOPS has encrypted for age keys, and refuses ciphertext that would be delivered.
//!
//! No error quotes a value or a key.

mod cipher;
mod dotenv;
mod file;
mod keyring;
mod tree;

use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::keyring::KEY_SUFFIX;
use self::{
    cipher::DataKey,
    keyring::Keyring,
    tree::{Decryption, Entries},
};
use super::{
    data::{Sources, existing_source},
    files::{File, Handling},
};
use crate::{
    api::{Blocker, Reason, manifest::source::SourceKind},
    object::escape_for_yaml,
    text::{
        Location, MAX_BYTES, MAX_OBJECT_BYTES, Problem, TOO_DEEP,
        documents::{decode, documents_with, located},
        yaml::{Document, Merges},
    },
};

/// The limit on the encrypted files of one source together.
const MAX_ENCRYPTED_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(
        "it is encrypted with SOPS, and ciphertext is never delivered; read it from a source that has decrypt"
    )]
    Encrypted,
    #[error("Secret {0} has no entry whose name ends in .agekey")]
    NoKeys(String),
    #[error("Secret {0} has more than 256 age keys")]
    TooManyKeys(String),
    #[error(
        "Secret {secret}, key {entry}, line {line} is not an age private key, which starts with AGE-SECRET-KEY-"
    )]
    NotAKey { secret: String, entry: String, line: usize },
    #[error("it is not encrypted for any key in Secret {0}")]
    WrongKey(String),
    #[error("it is not encrypted for an age key, which is the only kind that whenready supports")]
    NotAge,
    #[error("it is encrypted for several key groups, which whenready does not support")]
    KeyGroups,
    #[error(
        "it has a SopsSecret, which stays encrypted, among other documents; encrypt that in a file of its own"
    )]
    MixedWithSopsSecret,
    #[error(
        "it is an encrypted INI file, which whenready does not support; encrypt it with --input-type binary"
    )]
    Ini,
    #[error("its sops section is damaged")]
    Metadata,
    #[error("the value at {0} is encrypted, but its document has lost its sops section")]
    NoMetadata(String),
    #[error("the value at {0} cannot be decrypted, so it was changed or moved without sops")]
    Value(String),
    #[error("its MAC does not match, so it was changed without sops")]
    Mac,
    #[error("the value at {0} is neither UTF-8 text, a finite number nor a boolean")]
    NotJson(String),
    #[error("the encrypted files of the source are larger than 8 MiB together")]
    TooLarge,
    #[error("it is larger than 3 MiB once it is decrypted, and no object can hold that")]
    FileTooLarge,
    #[error("line {0} is not YAML or JSON as sops writes it")]
    Syntax(usize),
    #[error("the keys that lead to a value are longer than 4 KiB together")]
    PathTooLong,
    #[error("{TOO_DEEP}")]
    TooDeep,
}

impl From<Error> for Blocker {
    fn from(error: Error) -> Self {
        Self::new(Reason::DecryptionFailed, error.to_string())
    }
}

/// The `sops` section, which each document of an encrypted file repeats.
#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    age: Option<Vec<keyring::WrappedKey>>,
    #[serde(default)]
    key_groups: Option<Vec<serde::de::IgnoredAny>>,
    lastmodified: String,
    mac: String,
    #[serde(default)]
    mac_only_encrypted: bool,
}

/// Fails for an object, or a map of values, that is still encrypted.
pub fn require_plain(fields: &Map<String, Value>, place: &Location) -> Result<(), Problem> {
    let error = match fields.get("sops") {
        _ if is_decrypted_by_target(fields.get("kind").and_then(Value::as_str)) => None,
        Some(section) if section["mac"].as_str().is_some_and(cipher::is_ciphertext) => Some(Error::Encrypted),
        // A chart may have settings of this name, but an object has no such field.
        Some(_) if fields.contains_key("apiVersion") => Some(Error::Metadata),
        _ => find_ciphertext(fields).map(Error::NoMetadata),
    };
    error.map_or(Ok(()), |error| Err(Problem::at(place, error.into())))
}

/// The path of a value that nobody can decrypt. A nested map with its own section is for somebody else to decrypt.
fn find_ciphertext(fields: &Map<String, Value>) -> Option<String> {
    fn below(value: &Value) -> Option<String> {
        match value {
            Value::String(text) if cipher::is_ciphertext(text) => Some(String::new()),
            Value::Array(items) => items.iter().find_map(below),
            Value::Object(fields) if !fields.contains_key("sops") => {
                find_ciphertext(fields).map(|path| format!(".{path}"))
            }
            _ => None,
        }
    }
    fields.iter().find_map(|(key, value)| below(value).map(|path| format!("{key}{path}")))
}

/// Several operators have such a kind, and decrypt it with a key that only the target has.
fn is_decrypted_by_target(kind: Option<&str>) -> bool {
    kind.is_some_and(|kind| kind.ends_with("SopsSecret"))
}

/// What Kustomize reads a file as.
#[derive(Clone, Copy)]
pub enum Format<'a> {
    Objects,
    /// The input of a generator, which may be any file, with its name.
    Data(&'a str),
}

/// Decrypts the files of one source.
pub struct Decrypter {
    /// `None` if the source has no `decrypt`.
    keyring: Option<Keyring>,
    bytes_left: usize,
}

impl Decrypter {
    /// `secret` is the name of the one with the keys.
    pub fn new(secret: Option<&String>, sources: &Sources) -> Result<Self, Blocker> {
        let read = |name: &String| {
            Keyring::read(name, existing_source(sources, SourceKind::Secret, name)?).map_err(Blocker::from)
        };
        Ok(Self { keyring: secret.map(read).transpose()?, bytes_left: MAX_ENCRYPTED_BYTES })
    }

    /// For a file that Kustomize is to read. `None` if it is not encrypted.
    pub fn open_input(
        &mut self,
        format: Format<'_>,
        bytes: &[u8],
        place: &Location,
    ) -> Result<Option<Vec<u8>>, Problem> {
        let text = decode(bytes, MAX_BYTES).unwrap_or_default();
        let has = |start: &str| text.contains(&format!("{start}{}", cipher::PREFIX));
        let fail = |error: Error| Problem::at(place, error.into());
        let has_section = ["mac: ", "mac\": \"", "mac\":\"", "mac: \"", "mac: '"].into_iter().any(has);
        let (name, keyring) = match (format, &self.keyring) {
            _ if !has("") => return Ok(None),
            (Format::Objects, None) => {
                let parsed = documents_with(Merges::Resolve, &text, MAX_OBJECT_BYTES).map_while(Result::ok);
                let mut objects = parsed.filter_map(|document| serde_json::from_str(&document.json).ok());
                return objects.try_for_each(|fields| require_plain(&fields, place)).map(|()| None);
            }
            (Format::Objects, Some(_)) => {
                let file = File { place: place.clone(), bytes: bytes.into(), handling: Handling::PLAIN };
                return Ok(Some(self.open(file)?.bytes.into_owned()));
            }
            _ if text.lines().any(|line| line.trim() == "[sops]") => return Err(fail(Error::Ini)),
            _ if !has_section && !has("sops_mac=") => return Ok(None),
            (Format::Data(_), None) => return Err(fail(Error::Encrypted)),
            (Format::Data(name), Some(keyring)) => (name, keyring),
        };
        self.bytes_left = self.bytes_left.checked_sub(text.len()).ok_or_else(|| fail(Error::TooLarge))?;
        if has("sops_mac=") {
            return dotenv::decrypt(&text, keyring).map(|plain| Some(plain.into_bytes())).map_err(fail);
        }
        let first =
            located(documents_with(Merges::Keep, &text, MAX_ENCRYPTED_BYTES), place).next().transpose()?;
        first.map_or(Ok(None), |(first, _)| decrypt_file(name, &text, &first, keyring)).map_err(fail)
    }

    /// A file that is not encrypted stays as it is.
    pub fn open<'a>(&mut self, file: File<'a>) -> Result<File<'a>, Problem> {
        let Some(keyring) = &self.keyring else { return Ok(file) };
        let place = &file.place;
        let text = decode(&file.bytes, MAX_BYTES).map_err(|error| Problem::invalid(place, error))?;
        if !text.contains(cipher::PREFIX) {
            return Ok(file);
        }
        let mut spend = |bytes: usize| {
            let left = self.bytes_left.checked_sub(bytes);
            left.map(|left| self.bytes_left = left).ok_or_else(|| Problem::at(place, Error::TooLarge.into()))
        };
        spend(text.len())?;
        let (mut documents, mut counted) = (Vec::new(), text.len());
        // SOPS takes `<<` for an ordinary key, so it is part of the path that a value is bound to.
        for found in located(documents_with(Merges::Keep, &text, MAX_ENCRYPTED_BYTES), place) {
            let (document, _) = found?;
            // Aliases can make it larger than its text.
            spend(document.json.len().saturating_sub(counted))?;
            counted = counted.saturating_sub(document.json.len());
            documents.push(document);
        }
        let plain = decrypt(&documents, keyring).map_err(|error| Problem::at(place, error.into()))?;
        let plain = whole_file(&plain).filter(|_| text.trim_start().starts_with('{')).unwrap_or(plain);
        Ok(File {
            bytes: plain.into_bytes().into(),
            handling: Handling { is_sensitive: true, ..file.handling },
            place: file.place,
        })
    }
}

/// One document, apart from its `sops` section.
struct Parts<'a> {
    document: &'a Document,
    entries: Entries<'a>,
    /// `None` unless it is encrypted.
    metadata: Option<Metadata>,
}

impl<'a> Parts<'a> {
    fn of(document: &'a Document) -> Result<Self, Error> {
        let mut entries = Entries::parse(&document.json).unwrap_or_default();
        let section = entries.remove("sops").filter(|json| json.contains(cipher::PREFIX));
        let metadata = section.map(serde_json::from_str).transpose().map_err(|_| Error::Metadata)?;
        Ok(Self { document, entries, metadata })
    }

    fn mac(&self) -> Option<&String> {
        self.metadata.as_ref().map(|metadata| &metadata.mac)
    }

    fn stays_encrypted(&self) -> bool {
        is_decrypted_by_target(self.entries.get("kind").and_then(|json| serde_json::from_str(json).ok()))
    }
}

/// Gives YAML with each document on the line where it began, so that later messages point into the user's file.
fn decrypt(documents: &[Document], keyring: &Keyring) -> Result<String, Error> {
    let all = documents.iter().map(Parts::of).collect::<Result<Vec<_>, _>>()?;
    let (mut text, mut line) = (String::new(), 1);
    // One MAC covers all documents that were encrypted together. Several files may have been joined since.
    for group in all.chunk_by(|a, b| a.mac() == b.mac()) {
        for (Parts { document, entries, metadata }, flow) in group.iter().zip(decrypt_group(group, keyring)?)
        {
            // SOPS gives an empty document a section too.
            if metadata.is_some() && entries.is_empty() && all.len() > 1 {
                continue;
            }
            let separator = if text.is_empty() { "" } else { "\n---\n" };
            line += separator.matches('\n').count();
            text.extend([
                separator,
                &"\n".repeat(document.line.saturating_sub(line)),
                &escape_for_yaml(flow),
            ]);
            line = line.max(document.line);
        }
    }
    Ok(text)
}

/// `None` if it is for the target to decrypt.
fn decrypt_file(
    name: &str,
    text: &str,
    first: &Document,
    keyring: &Keyring,
) -> Result<Option<Vec<u8>>, Error> {
    let first = Parts::of(first)?;
    if first.stays_encrypted() {
        return Ok(None);
    }
    let metadata = first.metadata.as_ref().ok_or(Error::Metadata)?;
    file::decrypt(name, text, Decryption::new(&data_key(metadata, keyring)?, metadata)).map(Some)
}

/// The documents all have the same MAC, or none.
fn decrypt_group(group: &[Parts<'_>], keyring: &Keyring) -> Result<Vec<String>, Error> {
    let metadata = group.first().and_then(|first| first.metadata.as_ref());
    let Some(metadata) = metadata.filter(|_| !group.iter().all(Parts::stays_encrypted)) else {
        return group.iter().map(|parts| tree::unchanged(&parts.document.json)).collect();
    };
    if group.iter().any(Parts::stays_encrypted) {
        return Err(Error::MixedWithSopsSecret);
    }
    let key = data_key(metadata, keyring)?;
    let mut decryption = Decryption::new(&key, metadata);
    let plain = group.iter().map(|parts| decryption.document(&parts.entries)).collect::<Result<_, _>>()?;
    decryption.verify().map(|()| plain)
}

fn data_key(metadata: &Metadata, keyring: &Keyring) -> Result<DataKey, Error> {
    if metadata.key_groups.as_ref().is_some_and(|groups| !groups.is_empty()) {
        return Err(Error::KeyGroups);
    }
    keyring.unwrap_key(metadata.age.as_deref().filter(|age| !age.is_empty()).ok_or(Error::NotAge)?)
}

/// SOPS encrypts a file whose extension it does not know as a whole, and writes JSON with the one key `data`.
fn whole_file(plain: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Whole {
        data: String,
    }
    serde_json::from_str(plain).ok().map(|Whole { data }| data)
}
