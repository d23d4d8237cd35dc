use serde_json::{Value, json};

use super::*;
use crate::text::yaml;

fn parse(fields: &str) -> Value {
    let fields = fields
        .replace("READY", "conditions: [{type: Ready, status: 'True'}]")
        .replace("OLD", "metadata: {creationTimestamp: '1970-01-01T00:00:00Z'}");
    serde_json::from_str(&yaml::to_json(&format!("{{{fields}}}"), 1, 9999).unwrap().unwrap().json).unwrap()
}

/// `subject` turns the first column into a group, a kind and its definition.
fn check(table: &str, subject: impl Fn(&str) -> (&str, &str, Definition)) {
    let mut wrong = Vec::new();
    for case in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let [first, fields, expected] = case.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let ((group, kind, definition), mut object) = (subject(first), parse(fields));
        object["metadata"]["generation"] = json!(2);
        let now = Timestamp::from_second(3600).unwrap();
        let live = Live::of(object);
        let actual = match assess(group, kind, &live).settle(&live, &definition, now).health.status(false) {
            Ok(passed) => format!("{passed:?}"),
            Err(blocker) => format!("{}: {}", blocker.reason, blocker.message),
        };
        wrong.extend((actual != expected).then(|| format!("{case}\n  but it is {actual}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_kinds_of_kubernetes_have_their_own_rules() {
    check(include_str!("tests/builtin.txt"), |first| {
        let (group, kind) = first.split_once('/').unwrap();
        (group, kind, Definition::default())
    });
}

#[test]
fn a_custom_resource_is_judged_by_the_conventions() {
    check(include_str!("tests/conventions.txt"), |kind| ("a.io", kind, Definition::default()));
}

#[test]
fn a_crd_says_what_a_status_must_have() {
    check(include_str!("tests/definitions.txt"), |version| {
        let crd = parse(&format!("spec: {{names: {{kind: Thing}}, versions: [{{name: v1, {version}}}]}}"));
        ("a.io", "Thing", Definition::of_crd(&crd, "v1"))
    });
}

#[test]
fn a_controllers_words_about_secret_content_are_not_repeated() {
    let object = parse("status: {conditions: [{type: Ready, message: bad key hunter2}]}");
    let health = assess("a.io", "Issuer", &Live::of(object)).health;
    assert_eq!(health.status(true).unwrap_err().message, "Ready is not True");
}
