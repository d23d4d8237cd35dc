//! A Secret's value in a live object reaches no status, whichever manifest looks at that object.

use crate::support::*;

const FROM_SECRET: &str = "variablesFrom: [{secretRef: {name: hidden}}]";

fn case() -> Case {
    let case = Case::new();
    case.home.apply(secret("hidden", &[("a", "hunter2")]));
    case
}

#[test]
fn a_manifest_that_shares_or_waits_for_the_object_does_not_repeat_its_conditions() {
    let case = case();
    let kind = case.define("Issuer", true);
    let issuer = |name| case.custom_object("Issuer", name);
    case.declare(
        "owner",
        &[issuer("hidden").with("spec: {key: '<< var.a >>'}"), issuer("plain")],
        FROM_SECRET,
    );
    for (name, key) in [("hidden", "hunter2"), ("plain", "public")] {
        case.away.until_exists(&format!("{kind}/{name}"));
        let condition = json!({"type": "Ready", "status": "False", "message": format!("bad key {key}")});
        case.away.patch(&format!("{kind}/{name}/status"), json!({"status": {"conditions": [condition]}}));
    }
    let wait_for = |name| json!({"waitFor": [{"apiVersion": format!("{}/v1", case.group()), "kind": "Issuer", "name": name}]});
    let check = json!({"healthChecks": [{"group": case.group(), "kind": "Issuer", "ready": "self.spec[self.spec.key]"}]});
    case.declare("waits", &[], wait_for("hidden"));
    case.expect("waits", "WaitingForObject", "Ready is not True");
    case.declare("checks", &[], wait_for("hidden").with(check));
    case.expect("checks", "WaitingForObject", "health check is not true");
    case.declare("shares", &[issuer("hidden")], "");
    case.expect("shares", "Progressing", "Ready is not True");
    case.declare("plain", &[], wait_for("plain"));
    case.expect("plain", "WaitingForObject", "bad key public");
    assert!(!case.all_output().contains("hunter2"));
}

#[test]
fn a_refusal_that_quotes_the_live_object_is_withheld_from_a_sharer_and_after_an_edit() {
    let case = case();
    let with_container = |name: &str, image: &str| {
        job("a", "a")
            .with(json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}}}))
    };
    case.declare("owner", &[with_container("a", "<< var.a >>")], FROM_SECRET);
    case.away.until_exists("Job/a");
    let sharer = [case.manifest("sharer", &[with_container("b", "b")], "")];
    let shown = diff(&case, &sharer, 2, &["details withheld"]);
    case.home.apply(&sharer[0]);
    case.expect("sharer", "ApplyFailed", "details withheld");
    case.declare("owner", &[with_container("a", "plain")], "");
    case.expect("owner", "ApplyFailed", "details withheld");
    assert!(!(shown + &case.all_output()).contains("hunter2"));
}

#[test]
fn a_finalizer_is_not_named_if_a_secret_may_be_in_its_name() {
    let case = case();
    let held =
        |name, by| config_map(name, "").with(format!("metadata: {{finalizers: ['example.test/{by}']}}"));
    for (name, by, words) in
        [("hidden", "<< var.a >>", "held by 1 finalizer"), ("plain", "a", "example.test/a")]
    {
        case.deliver(name, &[held(name, by)], json!({"deletionTimeout": "8s"}).with(FROM_SECRET));
        case.remove(name);
        case.expect_event("Warning", "Abandoned", words);
    }
    assert!(!case.all_output().contains("hunter2"));
}
