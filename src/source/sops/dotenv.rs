//! An encrypted `.env` file. It has a `KEY=VALUE` on each line, and its `sops` section flattened into such lines.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Error, Metadata, cipher::is_ciphertext, data_key, keyring::Keyring, tree::Decryption};

pub fn decrypt(text: &str, keyring: &Keyring) -> Result<String, Error> {
    let (section, lines): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with("sops_"));
    let metadata = metadata(&section.into_iter().filter_map(entry).collect())?;
    let key = data_key(&metadata, keyring)?;
    let mut decryption = Decryption::new(&key, &metadata);
    let mut plain = String::new();
    for line in lines {
        let line = match (line.strip_prefix('#'), entry(line)) {
            (Some(comment), _) => {
                format!("#{}", decryption.comment(comment, &[]).as_deref().unwrap_or(comment))
            }
            (None, Some((name, value))) if is_ciphertext(&value) => {
                match decryption.value(&value, &[name])? {
                    (Value::String(value), "str") => format!("{name}={value}"),
                    _ => return Err(Error::Value(name.to_owned())),
                }
            }
            (None, Some((_, value))) => {
                decryption.readable(&value.into());
                line.to_owned()
            }
            (None, None) => continue,
        };
        plain.extend([&line.replace('\n', "\\n"), "\n"]);
    }
    decryption.verify().map(|()| plain)
}

fn entry(line: &str) -> Option<(&str, String)> {
    line.split_once('=').map(|(key, value)| (key, value.replace("\\n", "\n")))
}

fn metadata(section: &HashMap<&str, String>) -> Result<Metadata, Error> {
    let age = (0..).map_while(|index| {
        let field = |name| section.get(&*format!("sops_age__list_{index}__map_{name}"));
        Some(json!({"recipient": field("recipient")?, "enc": field("enc")?}))
    });
    let key_groups = section.keys().filter(|key| key.starts_with("sops_key_groups"));
    let metadata = json!({
        "age": age.collect::<Vec<_>>(),
        "key_groups": key_groups.collect::<Vec<_>>(),
        "lastmodified": section.get("sops_lastmodified"),
        "mac": section.get("sops_mac"),
        "mac_only_encrypted": section.get("sops_mac_only_encrypted").is_some_and(|value| value == "true"),
    });
    serde_json::from_value(metadata).map_err(|_| Error::Metadata)
}
