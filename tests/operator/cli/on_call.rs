//! The command line with a fleet: filters, groups, the matrix, and the commands that steer.

use crate::support::*;

const EVERY_TARGET: &str = "{targetRef: null, targetSelector: {}}";

/// The targets `t0` to `t5` work. `dead` has no Secret.
fn fleet() -> Case {
    let case = Case::bare();
    case.home.apply(credentials("t", &case.proxy.url()));
    for n in 0..6 {
        let labels = json!({"metadata": {"labels": {"tier": if n == 0 { "staging" } else { "production" }}}});
        case.home.apply(target(&format!("t{n}")).with("spec: {secretRef: {name: t}}").with(labels));
    }
    case.home.apply(target("dead"));
    case
}

fn until_status(case: &Case, arguments: &str, expected: &str) {
    let expected = expected.replace("NS", &case.name);
    let parts: Vec<_> = expected.split('…').map(regex::escape).collect();
    let pattern = regex::Regex::new(&format!("^{}$", parts.join("[^\n]*"))).unwrap();
    until(format!("`{arguments}` prints\n{expected}\n"), || {
        let shown = whenready(case, arguments, "").success();
        require(pattern.is_match(&shown), format!("\n{shown}"))
    });
}

#[test]
fn status_shows_a_dead_target_once_and_groups_equal_causes() {
    let case = fleet();
    ["a", "b", "c", "d"].iter().for_each(|name| case.declare(name, &[], EVERY_TARGET));
    let widgets = case.manifest("widgets", &[config_map("a", "1"), case.custom_object("Widget", "w")], "");
    case.home.apply(widgets.with(
        "{metadata: {labels: {app: shop}}, spec: {targetRef: null, targetSelector: {matchLabels: {tier: production}}}}",
    ));
    until_status(
        &case,
        "status",
        "\
TARGET       READY  REASON            MESSAGE
dead         False  SecretNotFound    Secret dead not found
  → Create the Secret…
6 targets    True   Connected
  t0, t1, t2, t3, t4, t5

MANIFEST     READY  REASON            MESSAGE
4 manifests  False  WaitingForTarget  waits for target dead
  a, b, c, d
widgets      False  WaitingForKind    target t1: Widget …
  └ Widget …w on 5 targets (t1, t2, t3, t4, t5): WaitingForKind: …
    → Install its CRD…
",
    );
    until_status(
        &case,
        "status -o matrix",
        "      a
      │ b
      │ │ c
      │ │ │ d
      │ │ │ │ widgets
dead  ~ ~ ~ ~ ·  SecretNotFound
t0    ✓ ✓ ✓ ✓ ·
t1    ✓ ✓ ✓ ✓ ~
t2    ✓ ✓ ✓ ✓ ~
t3    ✓ ✓ ✓ ✓ ~
t4    ✓ ✓ ✓ ✓ ~
t5    ✓ ✓ ✓ ✓ ~

✓ ready…
",
    );
    until_status(
        &case,
        "status widgets --target t2",
        "\
TARGET … MESSAGE
t2 … Connected …

MANIFEST … MESSAGE
widgets … WaitingForKind …
  └ Widget …w on target t2: …
    → …

OBJECT … MESSAGE
Widget …w … False  WaitingForKind …
ConfigMap NS/a … True   Healthy
",
    );

    let names = |arguments: &str| {
        let shown: Value =
            serde_json::from_str(&whenready(&case, &format!("status -ojson {arguments}"), "").success())
                .unwrap();
        let nodes = ["targets", "manifests"].into_iter().flat_map(|kind| shown[kind].as_array().unwrap());
        nodes
            .map(|node| format!("{}{}", text(&node["name"]), if node["ready"] == true { "" } else { "!" }))
            .collect::<Vec<_>>()
            .join(" ")
    };
    ["ClusterTarget/dead", "ManagedManifest/widgets"]
        .iter()
        .for_each(|resource| drop(case.home.patch(resource, "metadata: {labels: {team: x}}")));
    for (arguments, expected) in [
        ("-l team=x --not-ready", "dead! a! b! c! d! widgets!"),
        ("widgets", "t1 t2 t3 t4 t5 widgets!"),
        ("-l app=shop", "t1 t2 t3 t4 t5 widgets!"),
        ("--target t0", "t0 a b c d"),
        ("-l tier=staging", "t0 a b c d"),
        ("--not-ready a", "dead! a!"),
        ("--not-ready --target t1", "widgets!"),
        ("-l app=none", ""),
    ] {
        assert_eq!(names(arguments), expected, "{arguments}");
    }
    assert_eq!(whenready(&case, "status --not-ready --target t0", "").success(), "Everything is ready.\n");
    assert!(whenready(&case, "status widgets --target t0", "").success().contains("does not select"));
    case.declare("nowhere", &[], "targetRef: {name: none}");
    case.expect("nowhere", "WaitingForTarget", "");
    assert!(whenready(&case, "status -o matrix", "").success().contains("\nnowhere: WaitingForTarget"));
    for (arguments, cause) in [
        ("status widgtes", "ManagedManifest widgtes not found; did you mean widgets?"),
        ("status dead", "use --target dead"),
        ("status --target deda", "did you mean dead?"),
        ("status -l a=(", "unable to parse requirement"),
    ] {
        let output = whenready(&case, arguments, "");
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
    }
}

#[test]
fn diff_shows_an_equal_change_once_and_ends_with_a_summary() {
    let case = fleet();
    case.home.delete("ClusterTarget/dead");
    case.deliver("m", &[config_map("same", "1")], EVERY_TARGET);
    let objects =
        [config_map("same", "1"), config_map("<< target.name >>", "1"), case.custom_object("Widget", "a")];
    let expected = [
        "manifest m, 6 targets (t0, t1, t2, t3, t4, t5): pending: Widget",
        "manifest m, 6 targets (t0, t1, t2, t3, t4, t5): create ConfigMap NS/<target>",
    ];
    let shown = diff(&case, &[case.manifest("m", &objects, EVERY_TARGET)], 1, &expected);
    assert_eq!(shown.matches("pending: Widget").count(), 1);
    assert!(
        shown.ends_with("\n6 to create, 0 to change, 0 to prune, 6 pending, 0 errors, on 6 targets\n"),
        "{shown}"
    );

    case.home.apply(credentials("other", &HOME.server.url()));
    case.home.apply(target("other"));
    let pair = "{targetRef: null, targetSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [production]}]}}";
    let expected = ["manifest n, 2 targets (other, t0): create ConfigMap NS/b"];
    let shown = diff(&case, &[case.manifest("n", &[config_map("b", "new")], pair)], 1, &expected);
    assert_eq!(shown.matches("key: new").count(), 1, "{shown}");
}

#[test]
fn wait_selects_by_label_or_by_file_and_suggests_a_name() {
    let case = Case::new();
    let labelled = case.manifest("issuers", &[config_map("a", "1")], "").with("metadata: {labels: {app: a}}");
    let never = case.manifest("never", &[case.custom_object("Widget", "a")], "");
    case.home.apply(stream(&[labelled.clone(), never.clone()]));
    assert!(!whenready(&case, "wait -l app=a", "").success().contains("never"));
    whenready(&case, "wait -f -", stream(&[target("prod"), labelled.clone()])).success();
    for (arguments, input, cause) in [
        ("-f -", stream(&[labelled.clone(), never]), "timed out: never: "),
        ("-f -", target("prod").to_string(), "the files hold no ManagedManifest"),
        ("-f -", labelled.with("metadata: {namespace: other}").to_string(), "its namespace is other"),
        ("-l app=b", String::new(), "that matches app=b"),
        ("-l app=(", String::new(), "unable to parse requirement"),
        ("isuers", String::new(), "it does not exist; did you mean issuers?"),
        ("issuers --target prd", String::new(), "did you mean prod?"),
    ] {
        let output = whenready(&case, &format!("wait --timeout 0 {arguments}"), input);
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
    }
}

#[test]
fn wait_does_not_pass_before_the_files_have_been_applied() {
    let case = Case::new();
    let files = |inline: &str, sourced: &str, tier: &str| {
        let spec = "manifestsFrom: [{configMapRef: {name: source}}]";
        stream(&[
            case.manifest("m", &[config_map("inline", inline)], spec),
            config_map("source", &config_map("sourced", sourced).to_string()),
            target("prod").with(json!({"metadata": {"labels": {"tier": tier}}})),
        ])
    };
    case.home.apply(files("1", "1", "a"));
    whenready(&case, "wait -f -", files("1", "1", "a")).success();
    for (edited, cause) in [
        (files("2", "1", "a"), "ManagedManifest m differs in spec.manifests"),
        (files("2", "2", "a"), "ConfigMap source has other content"),
        (files("2", "2", "b"), "ClusterTarget prod differs in the label tier"),
    ] {
        let output = whenready(&case, "wait --timeout 0 -f -", &edited);
        assert!(output.code == 1 && output.stderr.contains(cause), "{output:?}");
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| whenready(&case, "wait -f -", &edited).success());
            case.home.apply(&edited);
            waiting.join().unwrap();
        });
    }
    assert_eq!([case.value("inline"), case.value("sourced")], ["2", "2"]);
}

#[test]
fn wait_draws_a_progress_bar_only_on_a_terminal() {
    let case = Case::new();
    case.deliver("ready", &[], "");
    let arguments = format!("wait -n {} --timeout 0 ready missing", case.name);
    let mut terminal = HOME.server.tool("/usr/bin/script");
    let shown =
        run(terminal.env("TERM", "xterm").args(["-qc", &format!("'{BINARY}' {arguments}"), "/dev/null"]), "")
            .stdout;
    assert!(shown.contains("[##########..........] 1/2 Ready"), "{shown:?}");
    let plain = run(HOME.server.tool(BINARY).args(arguments.split(' ')), "").stdout;
    assert!(plain.lines().count() == 2 && !plain.contains(['\x1b', '\r', '#']), "{plain:?}");
}

#[test]
fn an_old_status_is_not_trusted_while_the_lease_shows_that_no_operator_runs() {
    let mut case = Case::with_values(&["leaderElect=true"]).connected();
    case.deliver("m", &[config_map("a", "1")], "");
    let expect_missing = |case: &Case| {
        let output = until("wait fails", || {
            let output = whenready(case, "wait m --timeout 0", "");
            require(output.code == 1, &output.stdout).map(|()| output)
        });
        assert!(output.stderr.contains("no operator is running"), "{output:?}");
        assert!(whenready(case, "status", "").success().starts_with("These statuses may be out of date"));
        assert!(whenready(case, "status -ojson", "").success().contains(r#""warning": "no operator"#));
    };
    let expect_running = |case: &Case| {
        whenready(case, "wait m", "").success();
        assert!(!whenready(case, "status", "").success().contains("out of date"));
    };
    for signal in [Signal::TERM, Signal::KILL] {
        expect_running(&case);
        case.operator.process.as_ref().unwrap().signal(signal);
        expect_missing(&case);
        if signal == Signal::TERM {
            case.operator.restart();
        }
    }
    // Another operator's namespace is not affected, and neither is one that no longer has leader election.
    let other = Case::new();
    other.deliver("m", &[], "");
    expect_running(&other);
    case.upgrade(&[]);
    expect_running(&case);
}

#[test]
fn suspend_resume_and_reconcile_steer_manifests_and_targets() {
    let case = Case::new();
    case.deliver("issuers", &[config_map("a", "1")], "driftPolicy: Ignore");
    let typo = whenready(&case, "suspend issuers isuers", "");
    assert!(typo.code == 1 && typo.stderr.contains("did you mean issuers?"), "{typo:?}");
    assert!(case.home.get("ManagedManifest/issuers")["spec"]["suspend"].is_null());
    assert_eq!(whenready(&case, "suspend", "").code, 2);

    for (selection, subject) in
        [("issuers", "ManagedManifest issuers"), ("--target prod", "ClusterTarget prod")]
    {
        let says = |verb: &str, outcome: &str| {
            assert_eq!(
                whenready(&case, &format!("{verb} {selection}"), "").success(),
                format!("{subject} {outcome}\n")
            );
        };
        says("suspend", "suspended");
        case.expect("issuers", "Suspended", "");
        says("resume", "resumed");
        case.expect("issuers", "Ready", "");
        says("resume", "was not suspended");
        case.away.patch("ConfigMap/a", "data: {key: edited}");
        says("reconcile", "has been asked to reconcile");
        case.away.until("ConfigMap/a", |object| object["data"]["key"] == "1");
    }
}
