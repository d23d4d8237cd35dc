//! Rewrites a document value by value, in the order of the file, which is the order that its MAC has.

use aws_lc_rs::digest::{Context, SHA256, SHA512, digest};
use serde::Deserialize;
use serde_json::{Number, Value, value::RawValue};
use serde_with::{Map, serde_as};

use super::{
    Error, Metadata,
    cipher::{DataKey, is_ciphertext},
};
use crate::{
    object::hex,
    text::{MAX_DEPTH, yaml::MERGE_KEY},
};

/// Each encrypted value is bound to its path, so decrypting it costs that much.
const MAX_PATH_BYTES: usize = 4 << 10;

/// The entries of a map, in their order.
#[serde_as]
#[derive(Default, Deserialize)]
pub struct Entries<'a>(
    #[serde(borrow)]
    #[serde_as(as = "Map<_, _>")]
    Vec<(String, &'a RawValue)>,
);

impl<'a> Entries<'a> {
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.get())
    }

    pub fn remove(&mut self, key: &str) -> Option<&'a str> {
        let value = self.get(key);
        self.0.retain(|(name, _)| name != key);
        value
    }
}

/// Gets a scalar with the keys that lead to it, and returns its replacement. `None` drops an item of a list.
type Visit<'a> = dyn FnMut(Value, &[&str]) -> Result<Option<Value>, Error> + 'a;

/// Writes YAML in flow style, which is JSON unless it has a merge key.
fn rewrite(json: &str, path: &[&str], depth: usize, visit: &mut Visit<'_>) -> Result<Option<String>, Error> {
    if depth > MAX_DEPTH + 2 {
        return Err(Error::TooDeep);
    }
    if let Some(entries) = Entries::parse(json) {
        return rewrite_map(&entries, path, depth, visit).map(Some);
    }
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        let items = items.iter().filter_map(|item| rewrite(item.get(), path, depth + 1, visit).transpose());
        return Ok(Some(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(","))));
    }
    let scalar = serde_json::from_str(json).map_err(|_| Error::NotJson(path.join(".")))?;
    Ok(visit(scalar, path)?.map(|scalar| scalar.to_string()))
}

fn rewrite_map(
    entries: &Entries<'_>,
    path: &[&str],
    depth: usize,
    visit: &mut Visit<'_>,
) -> Result<String, Error> {
    let entries = entries.0.iter().map(|(key, value)| {
        let (key, written) = if key == MERGE_KEY {
            ("<<", "<<".to_owned())
        } else {
            (&**key, Value::from(&**key).to_string())
        };
        let path = [path, &[key]].concat();
        let value = rewrite(value.get(), &path, depth + 1, visit)?;
        Ok(format!("{written}: {}", value.ok_or_else(|| Error::Value(path.join(".")))?))
    });
    Ok(format!("{{{}}}", entries.collect::<Result<Vec<_>, _>>()?.join(",")))
}

/// A document that is not to be decrypted.
pub fn unchanged(json: &str) -> Result<String, Error> {
    if !json.contains(&Value::from(MERGE_KEY).to_string()) {
        return Ok(json.to_owned());
    }
    Ok(rewrite(json, &[], 0, &mut |scalar, _| Ok(Some(scalar)))?.unwrap_or_default())
}

/// Decrypts the documents that one MAC covers. None of them may be used before [`Self::verify`] has passed.
pub struct Decryption<'a> {
    key: &'a DataKey,
    metadata: &'a Metadata,
    hash: Context,
}

impl<'a> Decryption<'a> {
    pub fn new(key: &'a DataKey, metadata: &'a Metadata) -> Self {
        let mut hash = Context::new(&SHA512);
        if metadata.mac_only_encrypted {
            hash.update(digest(&SHA256, b"sops").as_ref());
        }
        Self { key, metadata, hash }
    }

    pub fn document(&mut self, entries: &Entries<'_>) -> Result<String, Error> {
        rewrite_map(entries, &[], 0, &mut |scalar, path| match scalar {
            Value::String(text) if is_ciphertext(&text) => {
                // A comment in a list is written as one of its items.
                self.value(&text, path).map(|(value, kind)| (kind != "comment").then_some(value))
            }
            plain => {
                self.readable(&plain);
                Ok(Some(plain))
            }
        })
    }

    /// Takes note of a value that is not encrypted.
    pub fn readable(&mut self, scalar: &Value) {
        if !self.metadata.mac_only_encrypted {
            self.hash.update(as_hashed(scalar).as_bytes());
        }
    }

    /// The plaintext with the name of its type. SOPS leaves an empty value as it is.
    pub fn bytes<'c>(&mut self, ciphertext: &'c str, path: &[&str]) -> Result<(Vec<u8>, &'c str), Error> {
        let (plain, kind) =
            if ciphertext.is_empty() { (Vec::new(), "str") } else { self.open(ciphertext, path)? };
        if kind != "comment" {
            self.hash.update(&plain);
        }
        Ok((plain, kind))
    }

    pub fn value<'c>(&mut self, ciphertext: &'c str, path: &[&str]) -> Result<(Value, &'c str), Error> {
        let (plain, kind) = self.bytes(ciphertext, path)?;
        let not_json = || Error::NotJson(path.join("."));
        let text = String::from_utf8(plain).map_err(|_| not_json())?;
        // Neither the value's tag nor the MAC covers the type.
        let value = match (kind, &*text) {
            ("str" | "bytes" | "comment", _) => text.into(),
            ("time", _) if text.parse::<jiff::Timestamp>().is_ok() => text.into(),
            ("int" | "float", _) => Value::Number(text.parse::<Number>().map_err(|_| not_json())?),
            ("bool", "True" | "true") => true.into(),
            ("bool", "False" | "false") => false.into(),
            _ => return Err(Error::Value(path.join("."))),
        };
        Ok((value, kind))
    }

    /// `None` unless it is encrypted for that place. No MAC covers a comment.
    pub fn comment(&self, text: &str, path: &[&str]) -> Option<String> {
        String::from_utf8(self.open(text, path).ok()?.0).ok()
    }

    fn open<'c>(&self, ciphertext: &'c str, path: &[&str]) -> Result<(Vec<u8>, &'c str), Error> {
        if path.iter().map(|key| key.len()).sum::<usize>() > MAX_PATH_BYTES {
            return Err(Error::PathTooLong);
        }
        self.key.decrypt(ciphertext, &(path.join(":") + ":")).ok_or_else(|| Error::Value(path.join(".")))
    }

    pub fn verify(self) -> Result<(), Error> {
        let (stored, _) =
            self.key.decrypt(&self.metadata.mac, &self.metadata.lastmodified).ok_or(Error::Mac)?;
        let actual = hex(self.hash.finish().as_ref()).to_ascii_uppercase();
        if stored == actual.as_bytes() { Ok(()) } else { Err(Error::Mac) }
    }
}

/// How SOPS spells a value for the MAC.
fn as_hashed(scalar: &Value) -> String {
    match scalar {
        Value::String(text) => text.clone(),
        Value::Bool(true) => "True".to_owned(),
        Value::Bool(false) => "False".to_owned(),
        // Like Go's format `f`, and unlike JSON, `Display` writes no exponent.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}
