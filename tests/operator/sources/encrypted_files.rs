//! A generator gets the bytes that `sops decrypt` prints. `SEED=N` gives other files.

use std::fmt::Write;

use fastrand::Rng;

use crate::support::{git::*, sops::AgeKey, *};

/// Texts are made of these, and `~` parts them.
const PIECES: &str = "a~word~é~😀~ ~\n~\n~\r~\u{1}~\u{a0}~:~#~-~?~'~\"~\\~[~,~&~>~%~---~1~.5~e3~0x~1:20~yes~null~2001-02-03~a\tb";
const OTHERS: [&str; 12] =
    ["0", "-7", "1.5", "1e21", "12345678.5", "0.00001", "1e-7", "true", "null", "{}", "[]", "\"\""];

fn random_text(random: &mut Rng) -> Value {
    let pieces: Vec<_> = PIECES.split('~').collect();
    let text: String = (0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]).collect();
    // In a list, SOPS writes such a text as YAML that it cannot read again.
    if text.contains('\n') && text.starts_with([' ', '\n']) { format!("a{text}").into() } else { text.into() }
}

fn random_value(random: &mut Rng, depth: usize) -> Value {
    match random.usize(..depth.min(1) * 2 + 4) {
        0 => serde_json::from_str(OTHERS[random.usize(..OTHERS.len())]).unwrap(),
        1..4 => random_text(random),
        4 => (0..random.usize(1..4)).map(|_| random_value(random, depth - 1)).collect(),
        _ => random_map(random, depth - 1),
    }
}

fn random_map(random: &mut Rng, depth: usize) -> Value {
    let entry = |_| {
        let key = match random.usize(..12) {
            0 => "open_unencrypted".to_owned(),
            1 => "long".repeat(40),
            _ => text(&random_text(random)).to_owned(),
        };
        (key, random_value(random, depth))
    };
    (0..4).map(entry).collect()
}

/// Block style, with comments above and beside the values. SOPS loses or moves some of those at the start of a list's item,
/// below an unusual key and beside a block of text, so there are none.
fn commented(value: &Value, random: &mut Rng, indent: &str, may_comment: bool, yaml: &mut String) {
    let entries: Vec<_> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (format!("{}:", json!(key)), value)).collect()
        }
        _ => value.as_array().into_iter().flatten().map(|item| ("-".to_owned(), item)).collect(),
    };
    for (index, (start, value)) in entries.into_iter().enumerate() {
        let is_usual = start.len() < 100 && !start.contains('\\');
        let [above, beside] = ["# above", " # beside"]
            .map(|text| if is_usual && (may_comment || index > 0) && random.bool() { text } else { "" });
        if value.to_string().len() > 2 && (value.is_object() || value.is_array()) {
            writeln!(yaml, "{indent}{above}\n{indent}{start}").unwrap();
            commented(value, random, &format!("{indent}  "), is_usual && start != "-", yaml);
        } else {
            let beside = if value.as_str().is_some_and(|text| !text.contains('\n')) { beside } else { "" };
            writeln!(yaml, "{indent}{above}\n{indent}{start} {value}{beside}").unwrap();
        }
    }
}

const WRITTEN: &str = "# The top.

base: &base {day: 2001-02-03, script: \" a\\nb\"}
merged:
  <<: *base
  inner:
    a: 1
    # The end of inner.
  # The end of merged.
list:
  # The first.
  - a: 1
  # The second.
  - b
  # The end of the list.
---
# Nothing else.
---
a: 1
";

#[test]
fn a_generator_gets_what_sops_decrypt_prints() {
    let (case, key, mut random) = (GitCase::new(), AgeKey::new(), Rng::with_seed(seed()));
    case.home.apply(key.secret());
    let mut plain = vec![
        ("written.yml".to_owned(), WRITTEN.to_owned()),
        ("a.env".to_owned(), "# above\nA=1\n#\nB_unencrypted=a\\nb\nC=\n".to_owned()),
        ("empty.txt".to_owned(), String::new()),
    ];
    for number in 0..20 {
        let (value, mut yaml) = (random_map(&mut random, 3), String::new());
        commented(&value, &mut random, "", true, &mut yaml);
        plain.extend([(format!("{number}.yaml"), yaml), (format!("{number}.json"), value.to_string())]);
    }
    let mut expected = Vec::new();
    for (name, content) in &plain {
        let encrypted = key.encrypt_as(name, &[], content);
        expected.push((name.clone(), key.decrypt_as(name, &encrypted)));
        let saved = if random.bool() { encrypted.replace('\n', "\r\n") } else { encrypted };
        case.repository().write(&format!("app/{name}"), saved);
    }
    let binary = [0, 159, 146, 150, 255];
    case.repository().write("app/keystore.p12", key.encrypt_bytes(&binary));
    let files: Vec<_> = plain.iter().map(|(name, _)| &**name).chain(["keystore.p12"]).collect();
    let generator = json!({"name": "main", "files": files, "options": {"disableNameSuffixHash": true}});
    case.repository()
        .write("app/kustomization.yaml", json!({"configMapGenerator": [generator]}).to_string())
        .commit();
    case.follow("", "decrypt: {secretRef: {name: keys}}");
    case.expect("m", "Ready", "");

    let delivered = case.away.get("ConfigMap/main");
    for (name, content) in expected {
        let actual = text(&delivered["data"][&name]);
        assert!(actual == content, "{name} is\n{actual}\nand not\n{content}");
    }
    assert_eq!(delivered["binaryData"]["keystore.p12"], base64(binary));

    let changed = key.encrypt_as("a.yaml", &[], "a: 1\nb_unencrypted: old").replace(": old", ": new");
    case.repository().write("app/0.yaml", changed).commit();
    case.expect("m", "DecryptionFailed", "app/0.yaml: its MAC does not match");
}
