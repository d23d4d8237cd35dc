//! The management cluster's etcd is restored from a snapshot while the operator runs.

use crate::support::*;

fn go_back_and_on(namespace: &str, bump: bool) {
    let mut management = Management::start(BINARY);
    let operator = management.operator();
    let (home, away) = (management.server.api(), AWAY.api().create_namespace(namespace));
    let deliver = |name: &str, objects: &[Value]| {
        home.apply(manifest(name, "prod", objects).with(json!({"spec": {"defaultNamespace": namespace}})));
        expect(&home, &format!("ManagedManifest/{name}"), "Ready", "");
    };
    let expect_value = |name: &str, value: &str| {
        away.until(&format!("ConfigMap/{name}"), |live| live["data"]["key"] == value)
    };
    home.apply(credentials("prod", &AWAY.url()));
    home.apply(target("prod"));
    deliver("m", &[config_map("a", "1")]);
    deliver("deleted", &[config_map("deleted", "1")]);
    let uid = away.uid("ConfigMap/a");
    let snapshot = management.server.snapshot();

    deliver("m", &[config_map("a", "2")]);
    deliver("m", &[config_map("a", "3"), config_map("later", "1")]);
    home.delete("ManagedManifest/deleted");
    home.until_gone("ManagedManifest/deleted");
    management.server.restore(snapshot, bump);

    expect_value("a", "1");
    expect_value("deleted", "1");
    assert!(operator.log().contains("restored from a backup"));
    // These edits have generations that the operator has seen before, with other content.
    for value in ["4", "5"] {
        deliver("m", &[config_map("a", value)]);
        assert_eq!(away.get("ConfigMap/a")["data"]["key"], value);
    }
    assert_eq!(away.uid("ConfigMap/a"), uid);
    home.delete("ManagedManifest/m");
    home.until_gone("ManagedManifest/m");
    assert!(away.try_get("ConfigMap/a").is_none());
    // No restored inventory lists it, so it is not ours to delete.
    expect_value("later", "1");
}

#[test]
fn with_the_revision_bumped_the_targets_go_back_and_later_edits_and_teardowns_work() {
    go_back_and_on("restore-bumped", true);
}

/// Restoring only the resources gives the operator the same to go by as restoring etcd while it is stopped.
#[test]
fn content_that_was_applied_within_the_same_second_goes_back_too_whatever_the_drift_policy() {
    for policy in ["Repair", "Report", "Ignore"] {
        let mut case = Case::new();
        let spec = format!("driftPolicy: {policy}");
        let applied_at =
            |case: &Case| case.away.get("Secret/a")["metadata"]["managedFields"][0]["time"].take();
        let mut round = 0;
        let (older, backup) = until("two applies fall within one second", || {
            round += 1;
            let older = format!("older-{round}");
            case.deliver("m", &[secret("a", &[("key", &older)])], &spec);
            let (backup, first) = (case.delivery("m"), applied_at(&case));
            case.deliver("m", &[secret("a", &[("key", "newer")])], &spec);
            require(applied_at(&case) == first, "they did not").map(|()| (older, backup))
        });
        case.operator.kill();
        case.declare("m", &[secret("a", &[("key", &older)])], &spec);
        let delivery = format!("Delivery/{}/status", text(&backup["metadata"]["name"]));
        case.home.patch(&delivery, json!({"status": backup["status"]}));
        case.operator.restart();
        case.away.until("Secret/a", |live| live["data"]["key"] == base64(&older));
        case.expect("m", "Ready", "");
    }
}

#[test]
fn without_the_bump_they_do_too() {
    go_back_and_on("restore-plain", false);
}
