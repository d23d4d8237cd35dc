//! While an edit cannot be delivered, the last good content is repaired, also after a restart.

use crate::support::{charts::*, *};

/// `edit` is made once while the operator runs and once while it is down, and `undo` follows each time.
#[track_caller]
fn expect_repairs_during(case: &mut Case, reason: &str, edit: impl Fn(&Case), undo: impl Fn(&Case)) {
    let before = case.value("main");
    for is_down in [false, true] {
        if is_down {
            case.operator.kill();
        }
        edit(case);
        if is_down {
            case.operator.restart();
        }
        case.expect("web", reason, "");
        for _ in 0..2 {
            case.expect_repair();
            assert_eq!(case.value("main"), before, "{reason}");
            case.expect("web", reason, "");
            case.operator.restart();
        }
        undo(case);
        case.expect("web", "Ready", "");
    }
}

#[test]
fn an_edit_that_cannot_be_read() {
    let mut case = Case::new();
    let good = |case: &Case| {
        case.home.apply(config_map("source", &config_map("main", "<< var.zone >>").to_string()));
        case.home.patch("ClusterTarget/prod", "spec: {variables: {zone: a}}");
        case.declare("web", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    };
    good(&case);
    case.expect("web", "Ready", "");
    expect_repairs_during(
        &mut case,
        "InvalidManifest",
        |case| drop(case.home.apply(config_map("source", "a: [b"))),
        good,
    );
    expect_repairs_during(&mut case, "WaitingForSource", |case| case.home.delete("ConfigMap/source"), good);
    let unset = |case: &Case| drop(case.home.patch("ClusterTarget/prod", "spec: {variables: null}"));
    expect_repairs_during(&mut case, "WaitingForVariable", unset, good);
    case.expect_stored("revision", 1);
}

#[test]
fn an_edit_that_the_target_shows_to_be_contradictory() {
    let mut case = Case::new();
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", &case.name);
    let twice = ["a", "b"]
        .map(|name| role.clone().with(json!({"metadata": {"namespace": name, "labels": {name: ""}}})));
    let good = |case: &Case| case.declare("web", &[config_map("main", "1")], "");
    good(&case);
    case.expect("web", "Ready", "");
    expect_repairs_during(&mut case, "InvalidManifest", |case| case.declare("web", &twice, ""), good);
}

#[test]
fn an_edit_that_cannot_be_downloaded_or_rendered() {
    let (mut case, server) = (Case::new(), ChartServer::start());
    let chart = web("1.0.0").file("values.schema.json", r#"{"properties": {"key": {"type": "string"}}}"#);
    server.publish([&chart.file("templates/password.yaml", RANDOM_PASSWORD)]);
    case.home.apply(ChartServer::credentials("login"));
    let declare = |case: &Case, version, helm| case.declare_remote_chart(server.url(), version, helm);
    let good = |case: &Case| declare(case, "1.0.0", "");
    good(&case);
    case.expect("web", "Ready", "");
    let first = password(&case.away);
    expect_repairs_during(&mut case, "FetchFailed", |case| declare(case, "9.9.9", ""), good);
    expect_repairs_during(&mut case, "RenderFailed", |case| declare(case, "1.0.0", "values: {key: 7}"), good);
    assert_eq!(password(&case.away), first);
}

#[test]
fn an_edit_that_waits_for_its_pre_hooks() {
    let mut case = Case::new();
    case.store_chart(
        &web("1.0.0").file("templates/job.yaml", hook(job("migrate", "a"), "pre-upgrade", 0, "")),
    );
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    case.declare_chart("values: {key: new}", "");
    let job = running_job(&case.away, "migrate");
    for _ in 0..2 {
        case.expect_repair();
        case.expect("web", "Progressing", "pre-upgrade hook Job migrate");
        assert_eq!((case.value("main"), case.away.uid("Job/migrate")), ("default".to_owned(), job.clone()));
        case.operator.restart();
    }
    end_job(&case.away, "migrate", true);
    case.expect("web", "Ready", "");
    assert_eq!(case.value("main"), "new");
    case.expect_stored("render", 1);
}
