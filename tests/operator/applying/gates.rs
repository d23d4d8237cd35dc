//! While `dependsOn` or `waitFor` holds back an edit, what was admitted before is still repaired.

use crate::support::*;

const GATE: &str = "waitFor: [{apiVersion: v1, kind: ConfigMap, name: gate}]";

/// The Secrets in the operator's namespace that hold revisions of the case's manifests.
fn stored_revisions(case: &Case) -> Vec<Value> {
    let prefix = format!("{}/", case.name);
    let is_ours = |secret: &Value| {
        text(&secret["metadata"]["annotations"]["whenready.dev/manifest"]).starts_with(&prefix)
    };
    case.home.within("whenready").list("Secret").into_iter().filter(is_ours).collect()
}

#[track_caller]
fn expect_stored_revisions(case: &Case, count: usize) {
    until(format!("{count} revisions are stored"), || {
        let stored = stored_revisions(case).len();
        require(stored == count, stored)
    });
}

/// Changes and then deletes a ConfigMap, and sees `value` come back each time.
#[track_caller]
fn expect_repairs(case: &Case, name: &str, value: &str) {
    let object = format!("ConfigMap/{name}");
    case.away.patch(&object, "data: {key: drifted}");
    case.away.until(&object, |live| live["data"]["key"] == value);
    case.away.delete(&object);
    case.away.until(&object, |live| live["data"]["key"] == value);
}

#[test]
fn the_admitted_revision_is_repaired_while_an_edit_waits_and_also_after_a_restart() {
    let mut case = Case::new();
    case.home.apply(secret("values", &[("a", "hunter1")]));
    let spec = json!({"variablesFrom": [{"secretRef": {"name": "values"}}]});
    case.deliver("m", &[config_map("a", "<< var.a >>"), config_map("dropped", "old")], &spec);
    expect_stored_revisions(&case, 1);

    case.declare("m", &[config_map("a", "new"), config_map("added", "")], spec.with(GATE));
    case.expect("m", "WaitingForObject", "gate");
    case.home.apply(secret("values", &[("a", "hunter2")]));
    expect_repairs(&case, "a", "hunter1");

    case.operator.kill();
    case.away.patch("ConfigMap/dropped", "data: {key: drifted}");
    case.operator.restart();
    case.away.until("ConfigMap/dropped", |live| live["data"]["key"] == "old");
    expect_repairs(&case, "a", "hunter1");
    case.expect("m", "WaitingForObject", "gate");
    assert!(case.away.try_get("ConfigMap/added").is_none());
    assert!(!case.all_output().contains("hunter"));

    case.away.apply(config_map("gate", ""));
    case.expect("m", "Ready", "");
    assert_eq!(case.value("a"), "new");
    assert!(case.away.try_get("ConfigMap/dropped").is_none());
    expect_stored_revisions(&case, 1);
    case.remove("m");
    assert!(stored_revisions(&case).is_empty());
}

#[test]
fn a_change_of_the_target_waits_for_a_dependency_too_and_the_old_values_are_repaired() {
    let mut case = Case::new();
    case.home.patch("ClusterTarget/prod", "spec: {variables: {zone: a}}");
    case.deliver("base", &[], "");
    case.deliver("app", &[config_map("app", "<< var.zone >>")], "dependsOn: [{name: base}]");
    case.declare("base", &[invalid("base")], "");
    case.expect("base", "ApplyFailed", "");

    case.operator.kill();
    case.home.patch("ClusterTarget/prod", "spec: {variables: {zone: b}}");
    case.operator.restart();
    case.expect("app", "WaitingForDependency", "base");
    expect_repairs(&case, "app", "a");

    case.deliver("base", &[], "");
    case.away.until("ConfigMap/app", |live| live["data"]["key"] == "b");
}

#[test]
fn a_revision_larger_than_one_secret_is_stored_and_a_damaged_one_changes_nothing() {
    let mut case = Case::new();
    let mut random = fastrand::Rng::with_seed(seed());
    for name in ["one", "two"] {
        let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(800_000).collect();
        case.home.apply(config_map(name, &config_map(name, &noise).to_string()));
    }
    let spec =
        json!({"manifestsFrom": [{"configMapRef": {"name": "one"}}, {"configMapRef": {"name": "two"}}]});
    case.deliver("m", &[config_map("a", "old")], &spec);
    case.declare("m", &[config_map("a", "new")], json!({"dependsOn": [{"name": "missing"}]}));
    case.expect("m", "WaitingForDependency", "");
    expect_stored_revisions(&case, 3);
    case.operator.restart();
    expect_repairs(&case, "a", "old");

    let second_part =
        stored_revisions(&case).into_iter().find(|secret| text(&secret["metadata"]["name"]).ends_with("-1"));
    let name = format!("Secret/{}", text(&second_part.unwrap()["metadata"]["name"]));
    case.home.within("whenready").patch(&name, json!({"data": {"archive": base64("damaged")}}));
    let writes = case.writes("configmaps");
    case.operator.restart();
    until("the damage is logged", || require(case.operator.log().contains("is damaged"), "it is not"));
    case.expect("m", "WaitingForDependency", "");
    assert_eq!(case.writes("configmaps"), writes);

    // The manifest goes away behind the operator's back.
    case.operator.kill();
    case.home.patch("ManagedManifest/m", "metadata: {finalizers: null}");
    case.remove("m");
    case.operator.restart();
    expect_stored_revisions(&case, 0);
}

#[test]
fn a_label_on_a_source_makes_no_new_revision_so_a_closed_gate_does_not_matter() {
    let case = Case::new();
    case.away.apply(config_map("gate", ""));
    case.home.apply(config_map("source", &config_map("a", "1").to_string()));
    case.deliver("m", &[], json!({"manifestsFrom": [{"configMapRef": {"name": "source"}}]}).with(GATE));
    let before = case.delivery("m");
    case.away.delete("ConfigMap/gate");

    let source = case.home.patch("ConfigMap/source", "metadata: {labels: {team: a}}");
    let version = &source["metadata"]["resourceVersion"];
    let manifest = case.home.until("ManagedManifest/m", |manifest| {
        manifest["status"]["sources"][0]["resourceVersion"] == *version
    });
    assert!(has_reason(&manifest, "Ready"), "{manifest}");
    assert_eq!(case.delivery("m"), before);
}

#[test]
fn a_new_edit_cancels_the_applies_of_the_old_one() {
    let case = Case::new();
    let webhook = HangingWebhook::install(&AWAY, &case.name);
    let stuck: Vec<_> = (0..60).map(|number| hooked(config_map(&format!("stuck-{number}"), ""))).collect();
    case.declare("m", &stuck, "");
    until("applies hang", || require(webhook.connections() > 0, "none does"));

    case.declare("m", &[config_map("a", "new")], "");
    case.away.until_exists("ConfigMap/a");
    // Had the old applies gone on, they would have held up the new one until the webhook timed out.
    assert!(!case.all_output().contains("WaitingForWebhook"));
    case.expect("m", "Ready", "");
    assert!(case.writes("stuck-") <= 16, "the queued applies were sent");
}
