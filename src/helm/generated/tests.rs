use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use super::*;

fn documents(objects: &[Value]) -> Vec<Document> {
    objects
        .iter()
        .map(|object| Document { path: "a.yaml".to_owned(), json: to_raw_value(object).unwrap() })
        .collect()
}

fn object(kind: &str, name: &str, data: &Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "data": data})
}

fn secret(password: &str) -> Value {
    object("Secret", "login", &json!({"password": STANDARD.encode(password)}))
}

fn map(value: impl Into<Value>) -> Value {
    object("ConfigMap", "settings", &json!({"key": value.into()}))
}

/// `chart` gets the random text of one render, and whether the cluster has changed.
fn refreshed(chart: impl Fn(&str, bool) -> Vec<Value>) -> Result<Vec<Value>, String> {
    let comparison = Comparison::new(&documents(&chart("first", true)), &documents(&chart("second", true)));
    let mut found = Found::default();
    found.add(r#"{"kind": "SecretList", "items": [{"metadata": {"name": "login"}}, {"metadata": {"name": "settings"}}]}"#);
    let kept = comparison.and_then(|it| it.keep_stored(&documents(&chart("old", false)), &found));
    let kept = kept.map_err(|blocker| blocker.message)?.unwrap_or_else(|| documents(&chart("first", true)));
    Ok(Object::all(&kept).unwrap().iter().map(Object::content).collect())
}

#[test]
fn the_result_is_what_the_chart_would_give_for_the_old_random_text() {
    type Chart = fn(&str, bool) -> Vec<Value>;
    let charts: [Chart; 10] = [
        |random, _| {
            vec![map(match random {
                "first" => "Thu Dec 31 23:10:01 UTC",
                "second" => "Thu Dec 31 23:10:02 UTC",
                _ => "Mon Jun 1 08:00:00 UTC",
            })]
        },
        |random, is_new| vec![secret(random), map(is_new)],
        |random, is_new| vec![secret(random), map(format!("db://app:{random}@db?metrics={is_new}"))],
        |random, is_new| {
            [secret(random)].into_iter().chain(is_new.then(|| map(STANDARD.encode(random)))).collect()
        },
        |random, is_new| {
            let file = STANDARD
                .encode(format!("password: {random}\n{}", if is_new { "" } else { "legacy: true\n" }));
            vec![secret(random), object("Secret", "file", &json!({"file": file}))]
        },
        |random, is_new| vec![object("Job", &format!("migrate-{random}"), &json!(is_new))],
        |random, is_new| {
            let env = [
                is_new.then(|| json!({"name": "A", "value": "a"})),
                Some(json!({"name": "B", "value": random})),
            ];
            vec![map(env.into_iter().flatten().collect::<Value>())]
        },
        |random, is_new| {
            let arguments = [is_new.then(|| "--metrics".to_owned()), Some(format!("--token={random}"))];
            vec![map(arguments.into_iter().flatten().collect::<Value>())]
        },
        |random, _| {
            let same_second = if random == "old" { "before" } else { "today" };
            vec![map(format!("-----BEGIN KEY-----\n{same_second}\n{random}\n-----END KEY-----\n"))]
        },
        |random, _| {
            vec![map(match random {
                "first" => ["a", "b", "c"],
                "second" => ["a", "c", "b"],
                _ => ["b", "c", "a"],
            })]
        },
    ];
    for chart in charts {
        assert_eq!(refreshed(chart), Ok(chart("old", true)));
    }
}

#[test]
fn a_checksum_is_kept_unless_the_secret_changes_beside_its_password() {
    for changes in [false, true] {
        let chart = |random: &str, is_new: bool| {
            let data = json!({"password": random, "metrics": (changes && is_new).to_string()});
            let checksum = crate::object::sha256_hex([data.to_string().as_bytes()]);
            let template = json!({"metadata": {"annotations": {"checksum/secret": checksum}}});
            vec![
                json!({"kind": "Deployment", "spec": {"template": template}}),
                json!({"kind": "Secret", "stringData": data}),
                map(is_new.to_string()),
            ]
        };
        let result = refreshed(chart).unwrap();
        assert_eq!(result[1..], chart("old", true)[1..]);
        assert_eq!(result[0] != chart("old", false)[0], changes);
    }
}

#[test]
fn a_result_that_might_be_inconsistent_is_refused_without_quoting_a_value() {
    type Chart = fn(&str, bool) -> Vec<Value>;
    let charts: [(Chart, _); 6] = [
        (
            |random, is_new| vec![map(format!("password: {random}\nversion: 1.3{}", u8::from(is_new)))],
            "text that would change",
        ),
        (
            |random, is_new| vec![map(format!("--token={random} --metrics={}", u8::from(is_new)))],
            "text that would change",
        ),
        (
            |random, is_new| vec![map(format!("--token={random}{}", if is_new { "" } else { " --legacy" }))],
            "text that would change",
        ),
        (
            |random, is_new| vec![map(format!("password: {random}\nmetrics: {is_new}"))],
            "/data/key of the ConfigMap in a.yaml has generated text beside text that would change",
        ),
        (
            |random, is_new| {
                [secret(random)].into_iter().chain(is_new.then(|| map(random.to_uppercase()))).collect()
            },
            "/data/key of the ConfigMap in a.yaml is generated, and has no earlier value",
        ),
        (|random, _| (random == "first").then(|| map("")).into_iter().collect(), "other objects each time"),
    ];
    for (chart, cause) in charts {
        let message = refreshed(chart).unwrap_err();
        assert!(
            message.contains(cause) && !message.contains("first") && !message.contains("old"),
            "{message}"
        );
    }
}

#[test]
fn a_new_value_is_generated_if_nothing_is_kept_that_it_could_contradict() {
    assert_eq!(
        refreshed(|random, is_new| is_new.then(|| secret(random)).into_iter().collect()),
        Ok(vec![secret("first")])
    );
}

#[test]
fn a_value_that_is_lost_is_not_generated_again_unasked() {
    let comparison =
        Comparison::new(&documents(&[secret("first")]), &documents(&[secret("second")])).unwrap();
    assert!(comparison.keep(vec![None], Allowance { values: false, names: false }).is_err());
}

#[test]
fn an_object_that_the_chart_leaves_out_once_it_finds_it_stays() {
    let chart = |random: &str, is_new: bool| if is_new { Vec::new() } else { vec![secret(random), map("")] };
    assert_eq!(refreshed(chart), Ok(vec![secret("old")]));
}
