use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{Reason, manifest::source::SourceKind},
    object::{Desired, DigestKey, ObjectId},
    source::{Artifacts, SourceData, Sources},
    text::{TOO_DEEP, TOO_LARGE},
};

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

fn read_spec(mut spec: Value, sources: &Sources) -> Result<Objects, Blocker> {
    spec["targetRef"] = json!({"name": "t"});
    read::template(
        &revision::tests::key("m"),
        &serde_json::from_str(&spec.to_string()).unwrap(),
        sources,
        &Artifacts::new(),
        &DigestKey::new(b"key"),
    )
    .map(|template| Objects::clone(template.fixed().unwrap()))
    .map_err(Blocker::from)
}

/// The objects of a valid spec, for the tests of other modules too.
pub fn objects(spec: Value) -> Objects {
    read_spec(spec, &Sources::new()).unwrap()
}

fn from_secret(bytes: impl AsRef<[u8]>) -> Result<Objects, Blocker> {
    let sources = Sources::from([((SourceKind::Secret, "s".into()), SourceData::of(&[("k", bytes)]))]);
    read_spec(json!({"manifestsFrom": [{"secretRef": {"name": "s"}}]}), &sources)
}

fn content(text: impl AsRef<[u8]>) -> Vec<Value> {
    from_secret(text).unwrap().iter().map(Desired::content).collect()
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    from_secret(text).err().unwrap().message
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_object_is_found_by_its_identity_and_the_first_of_a_name_by_a_cluster_scoped_one() {
    let listed = [("Role", "z", "b"), ("Role", "m", "a"), ("Role", "b", "a"), ("Job", "a", "a")];
    let objects = objects(json!({"manifests": listed.map(|(kind, namespace, name)| {
        json!({"apiVersion": "x.test/v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}})
    })}));
    for (kind, namespace, name, found_in) in [
        ("Role", "b", "a", Some("b")),
        ("Role", "z", "b", Some("z")),
        ("Role", "a", "a", None),
        ("Role", "", "a", Some("m")),
        ("Job", "", "a", Some("a")),
        ("Job", "", "b", None),
    ] {
        let found = objects.get(&ObjectId::new("x.test", kind, namespace, name));
        assert_eq!(found.map(|object| &*object.id.namespace), found_in, "{kind} {namespace}/{name}");
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = format!("{CONFIG_MAP}data:\n  script: |\n    é\n    b\n");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        format!("# head\n---\n--- # empty\n{clean}---\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.trim_end().into(),
        gzip(&utf16),
        utf16,
    ];
    for variant in variants {
        assert_eq!(content(variant), content(&clean));
    }
}

#[test]
fn an_exported_object_loses_what_its_server_set() {
    let exported = json!({
        "apiVersion": "v1", "kind": "Secret", "status": {},
        "metadata": {
            "name": "a", "namespace": "b", "uid": "1", "resourceVersion": "2", "creationTimestamp": null,
            "managedFields": [], "ownerReferences": [{"uid": "3"}], "labels": {"whenready.dev/managed": "created"},
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
        },
        "data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new"},
    });
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "a"},
        "data": {"a": "bmV3", "b": "b2xk"},
    });
    assert_eq!(content(exported.to_string()), [expected]);
}

#[test]
fn a_refusal_names_source_document_and_line() {
    let cases = [
        ("a: [\n", "document 2, line 5: invalid YAML: unclosed bracket '['"),
        ("# c\nkind: A\napiVersion: v1\n", "document 2, line 6: the object has no metadata.name"),
        ("- a\n", "document 2, line 5: expected an object with apiVersion, kind and metadata"),
        ("kind: List\nitems: [7]\n", "document 2, line 5, items[0]: the object has no kind"),
        (
            "{kind: A, apiVersion: v1, metadata: {name: 7}}",
            "document 2, line 5: metadata.name must be a string",
        ),
        ("a: 1\n...\nb: 2\n", "document 2, line 7: another document starts here without a --- line"),
        ("a: &a [*a]\n", "document 2, line 5: a YAML alias refers to a node that contains the alias itself"),
        ("```yaml\n", "document 2, line 5: invalid YAML: unexpected character (the document has a Markdown"),
        (
            "a:\u{a0}1\nb: 2\n",
            "document 2, line 6: invalid YAML: mapping values are not allowed in this context (the document has a no-break",
        ),
        ("--- a: 1\n", "document 2, line 5: only a comment may follow --- on its line"),
    ];
    for (text, expected) in cases {
        let message = refusal(format!("{CONFIG_MAP}---\n{text}"));
        assert!(message.starts_with(&format!("Secret s, key k, {expected}")), "{message}");
    }
}

#[test]
fn a_misspelled_deletion_policy_is_refused_rather_than_ignored() {
    let text = "{apiVersion: v1, kind: A, metadata: {name: a, annotations: {whenready.dev/deletion-policy: orphan}}}";
    assert!(refusal(text).ends_with("whenready.dev/deletion-policy must be Delete or Orphan"));
}

#[test]
fn an_object_may_repeat_only_with_the_same_content() {
    assert_eq!(content(format!("{CONFIG_MAP}---\n{CONFIG_MAP}")).len(), 1);
    let message = refusal(format!("{CONFIG_MAP}---\n{CONFIG_MAP}data: {{a: b}}"));
    assert!(
        message.contains("listed twice") && message.contains("line 1") && message.contains("line 5"),
        "{message}"
    );
}

#[test]
fn bombs_are_refused() {
    let levels: Vec<_> =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}, *a{0}]", n - 1)).collect();
    assert!(refusal(format!("{CONFIG_MAP}a0: &a0 lol\n{}", levels.join("\n"))).ends_with(TOO_LARGE));
    assert!(refusal(gzip(&vec![b' '; 1 << 20]).repeat(4000)).ends_with(TOO_LARGE));
}

#[test]
fn the_limits_are_exact() {
    let many = |n| (0..n).map(|i| CONFIG_MAP.replace("name: a", &format!("name: a{i}"))).collect::<Vec<_>>();
    assert_eq!(content(many(5000).join("---\n")).len(), 5000);
    assert_eq!(refusal(many(5001).join("---\n")), "the manifest has more than 5000 objects");

    let nest = |levels: usize| format!("{}{}", "[".repeat(levels - 1), "]".repeat(levels - 1));
    let yaml = |levels| format!("{CONFIG_MAP}a: {}", nest(levels));
    let json = |levels| {
        format!(r#"{{"apiVersion":"v1","kind":"A","metadata":{{"name":"a"}},"a":{}}}"#, nest(levels))
    };
    assert_eq!((content(yaml(100)).len(), content(json(100)).len()), (1, 1));
    for levels in [101, 200, 100_000] {
        assert!(refusal(yaml(levels)).ends_with(TOO_DEEP));
        assert!(refusal(json(levels)).ends_with(TOO_DEEP));
    }
}

#[test]
fn a_source_that_is_not_there_yet_is_waited_for() {
    let sources = Sources::from([(
        (SourceKind::ConfigMap, "c".into()),
        SourceData::of(&[("empty", "# nothing\n"), ("full", CONFIG_MAP)]),
    )]);
    let wait = |source: Value| {
        let blocker = read_spec(json!({"manifestsFrom": [source]}), &sources).err()?;
        assert_eq!((blocker.reason, blocker.stalled), (Reason::WaitingForSource, false));
        Some(blocker.message)
    };
    let key = |key| json!({"configMapRef": {"name": "c", "key": key}});
    let pinned = |sha256: &str| json!({"configMapRef": {"name": "c", "key": "full"}, "sha256": sha256});
    assert_eq!(wait(json!({"secretRef": {"name": "c"}})).unwrap(), "Secret c not found");
    assert_eq!(wait(key("other")).unwrap(), "ConfigMap c has no key other");
    assert_eq!(wait(key("empty")).unwrap(), "ConfigMap c holds no objects");
    assert_eq!(wait(pinned("00")).unwrap(), "ConfigMap c does not have the content with sha256 00");
    assert_eq!(wait(pinned(&crate::object::sha256_hex([CONFIG_MAP.as_bytes()]))), None);
}

#[test]
fn only_an_empty_list_means_no_objects() {
    assert_eq!(objects(json!({"manifests": []})).iter().count(), 0);
    assert_eq!(
        read_spec(json!({"yaml": "\n"}), &Sources::new()).err().unwrap().reason,
        Reason::WaitingForSource
    );
}

#[test]
fn the_digest_of_secret_content_needs_the_key() {
    let digest = |kind: &str, key: &[u8]| {
        let spec = json!({"targetRef": {"name": "t"}, "yaml": CONFIG_MAP.replace("ConfigMap", kind)});
        let objects = read::template(
            &revision::tests::key("m"),
            &serde_json::from_value(spec).unwrap(),
            &Sources::new(),
            &Artifacts::new(),
            &DigestKey::new(key),
        );
        objects.unwrap().fixed().unwrap().iter().next().unwrap().digest
    };
    assert_ne!(digest("Secret", b"1"), digest("Secret", b"2"));
    assert_eq!(digest("ConfigMap", b"1"), digest("ConfigMap", b"2"));
}

proptest! {
    #[test]
    fn no_text_panics_or_comes_back_in_a_message(
        before in r#"[-a:\[\]{},&*!|>'"%@<# \n\t\\.0é]{0,24}"#,
        after in r#"[-a\[\]{},&*!|>'"%@<# \n\t\\.0é]{0,12}"#,
    ) {
        if let Err(blocker) = from_secret(format!("{CONFIG_MAP}data:\n  a: {before}hunter2{after}")) {
            prop_assert!(!blocker.message.contains("hunter2"), "{}", blocker.message);
        }
    }
}
