//! What the command line makes of charts.

use crate::support::{charts::*, *};

#[test]
fn diff_uses_the_stored_render_until_the_values_change() {
    let case = Case::new();
    let server = ChartServer::start();
    let chart = web("1.0.0").file("templates/password.yaml", RANDOM_PASSWORD);
    server.publish([&chart.file("templates/hook.yaml", hook(job("migrate", "a"), "pre-upgrade", 0, ""))]);
    case.home.apply(ChartServer::credentials("login"));
    let manifest = |key: &str| {
        let helm = json!({"chartFrom": null, "repo": server.url(), "chart": "web", "version": "1.x", "secretRef": {"name": "login"}, "values": {"key": key}});
        case.chart_manifest(helm, "")
    };
    let first = whenready(&case, "diff -f -", manifest("a"));
    assert!(
        first.code == 1 && first.stdout.contains("2 to create") && !first.stdout.contains("hook"),
        "{first:?}"
    );

    case.home.apply(manifest("a"));
    case.expect("web", "Ready", "");
    assert_eq!(whenready(&case, "diff -f -", manifest("a")).success(), "");
    let edit = whenready(&case, "diff -f -", manifest("b"));
    for words in
        ["run the pre-upgrade hook Job migrate", "+  key: b", "2 to change, 0 to prune, 1 hook to run"]
    {
        assert!(edit.stdout.contains(words), "{edit:?}");
    }
    assert!(!edit.stdout.contains(&password(&case.away)) && case.away.list("Job").is_empty());

    assert!(whenready(&case, "status", "").success().contains("(chart web 1.0.0)"));
    let table =
        run(HOME.server.tool("kubectl").args(["get", "managedmanifests", "-n", &case.name]), "").success();
    assert!(
        table.split_whitespace().collect::<Vec<_>>().join(" ").contains("web prod 1 web 1.0.0 True"),
        "{table}"
    );
}

#[test]
fn validate_renders_a_chart_that_is_at_hand_and_downloads_only_when_asked() {
    let case = Case::bare();
    let chart = web("1.0.0").file("values.schema.json", r#"{"properties": {"key": {"type": "string"}}}"#);
    let validate = |arguments: &str, helm: Value, spec: &str| {
        let files =
            [chart.config_map("chart"), ChartServer::credentials("login"), case.chart_manifest(helm, spec)];
        let output = whenready(&case, arguments, stream(&files));
        format!("{} {}", output.code, output.stdout)
    };
    assert_eq!(validate("validate -f -", json!({}), ""), "0 3 objects, 0 errors\n");
    assert!(validate("validate -f -", json!({"values": {"key": 7}}), "").contains("want string"));
    assert!(
        validate("validate -f -", json!({}), "patches: [{target: {name: a}, patch: {}}]")
            .contains("matches no object")
    );
    for (helm, words) in [
        (json!({"hooks": false}), "must be one of"),
        (json!({"version": "1.0.0"}), "chart and version are only for repo"),
        (json!({"valuesFrom": [{"secretRef": {"name": "none"}}]}), "the chart is not rendered"),
    ] {
        assert!(validate("validate -f -", helm, "").contains(words), "{words}");
    }

    assert!(validate("validate --helm=none -f -", json!({}), "").starts_with("0 note"));

    let server = ChartServer::start();
    server.publish([&chart]);
    let remote = json!({"chartFrom": null, "repo": server.url(), "chart": "web", "version": "*", "secretRef": {"name": "login"}, "values": {"key": 7}});
    let offline = validate("validate -f -", remote.clone(), "patches: [{target: {name: main}, patch: {}}]");
    assert!(
        offline.starts_with("0 note") && offline.contains("--fetch") && server.requests("") == 0,
        "{offline}"
    );
    assert!(validate("validate --fetch -f -", remote, "").contains("want string"));
}

#[test]
fn wrap_leaves_out_the_hooks_that_must_not_run_at_install() {
    let hooks = ["pre-install,pre-delete", "test", "pre-delete", "post-rollback"];
    let input =
        hooks.map(|events| hook(job(&events.replace(',', "-and-"), "a"), events, 0, "")).join("\n---\n");
    let flags = "wrap m --target prod --depends-on a,b --prune false --deletion-policy Orphan --adoption-policy TakeOver -f -";
    let output = run(tool(BINARY).args(flags.split(' ')), input);
    assert_eq!(output.stderr.matches("warning: left out Job").count(), 3);
    let mut spec = documents(&output.success()).remove(0)["spec"].take();
    let objects = documents(text(&spec["yaml"].take()));
    assert_eq!(
        objects.iter().map(|object| text(&object["metadata"]["name"])).collect::<Vec<_>>(),
        ["pre-install-and-pre-delete"]
    );
    let expected = "{targetRef: {name: prod}, dependsOn: [{name: a}, {name: b}], prune: false, deletionPolicy: Orphan, adoptionPolicy: TakeOver, yaml: null}";
    assert_eq!(spec, documents(expected)[0]);
}

#[test]
fn diff_fails_if_a_render_is_due_and_helm_cannot_make_it() {
    let case = Case::new();
    case.store_chart(&web("1.0.0"));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    let requested = annotated(case.chart_manifest("", ""), "render", "now");
    let output = whenready(&case, "diff --helm /missing/helm -f -", stream(&[requested]));
    assert!(output.code == 2 && output.stdout.contains("/missing/helm was not found"), "{output:?}");
}
