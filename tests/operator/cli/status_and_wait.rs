//! `status`, `wait`, and the command line as a kubectl plugin.

use crate::support::*;

#[test]
fn status_follows_the_chain_down_to_the_root_cause_and_says_what_to_do() {
    let case = Case::new();
    assert!(whenready(&case, "status -n kube-public", "").success().contains("No targets or manifests"));
    case.home.apply(target("later"));
    case.declare("base", &[case.custom_object("Widget", "a\x1b[2J")], "");
    case.declare("app", &[], "dependsOn: [{name: base}]");
    case.declare("far", &[], "targetRef: {name: later}");
    case.deliver("fine", &[], "");
    case.expect("app", "WaitingForDependency", "Widget");
    case.expect("far", "WaitingForTarget", "Secret");
    case.expect("base", "WaitingForKind", "");
    case.expect_target("later", "SecretNotFound", "");
    case.expect_target("prod", "Connected", "");
    let shown = whenready(&case, "status", "").success();
    let chain = "\n  └ ManagedManifest base: WaitingForKind: ";
    for expected in [
        chain,
        "\n    └ Widget ",
        "      → Install its CRD",
        "WaitingForTarget      waits for target later\n",
        "\nfine      True",
    ] {
        assert!(shown.contains(expected) && !shown.contains('\x1b'), "{expected} in\n{shown}");
    }
    assert!(whenready(&case, "status -A", "").success().contains(&format!("{}/app", case.name)));
    let json: Value = serde_json::from_str(&whenready(&case, "status -o json", "").success()).unwrap();
    assert_eq!(json["manifests"][2]["causes"][0]["reason"], "SecretNotFound");
    let root = &json["manifests"][0]["causes"][0]["causes"][0];
    assert_eq!(
        (&root["kind"], &root["reason"], &json["targets"][1]["ready"]),
        (&json!("Widget"), &json!("WaitingForKind"), &json!(true))
    );
}

#[test]
fn status_watch_prints_each_change() {
    let case = Case::bare();
    case.home.apply(target("prod"));
    let watching = Process::spawn(
        HOME.server.tool(BINARY).args(["status", "--watch", "-ojson", "-n", &case.name]),
        &scratch("watch").join("out"),
    );
    let shows =
        |reason: &str| until("it is shown", || require(watching.log().contains(reason), watching.log()));
    shows("SecretNotFound");
    case.home.apply(credentials("prod", &case.proxy.url()));
    shows("Connected");
    assert!(watching.log().lines().next().is_some_and(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[test]
fn wait_shows_progress_and_ends_when_ready() {
    let case = Case::bare();
    let mut waiting = Process::spawn(
        HOME.server.tool(BINARY).args(["wait", "m", "-n", &case.name]),
        &scratch("wait").join("out"),
    );
    let shows = |words: &str| until("it is shown", || require(waiting.log().contains(words), waiting.log()));
    shows("m: Pending: it does not exist");
    case.declare("m", &[config_map("a", "1")], "");
    shows("m: WaitingForTarget");
    let case = case.connected();
    assert!(until("it has ended", || waiting.exited().ok_or("it runs".into())).success());
    assert_eq!(case.value("a"), "1");
}

#[test]
fn wait_fails_with_the_blocker_on_a_timeout_and_at_once_on_a_stall() {
    let case = Case::new();
    assert!(whenready(&case, "wait --timeout 0", "").stderr.contains("no ManagedManifest"));
    case.declare("waiting", &[case.custom_object("Widget", "a")], "");
    case.declare("stalled", &[invalid("a")], "");
    case.expect("waiting", "WaitingForKind", "");
    for (arguments, expected) in [
        ("wait waiting --timeout 1s", "timed out: waiting: WaitingForKind"),
        ("wait --timeout 1h", "stalled: stalled: ApplyFailed"),
    ] {
        let output = whenready(&case, arguments, "");
        assert!(
            output.code == 1
                && output.stderr.contains(expected)
                && output.stderr.matches("error:").count() == 1
                && output.stderr.contains('→'),
            "{output:?}"
        );
    }
}

#[test]
fn wait_does_not_take_ready_for_an_older_source_or_target() {
    let mut case = Case::new();
    case.home.apply(config_map("source", &config_map("a", "1").to_string()));
    case.deliver("m", &[], "manifestsFrom: [{configMapRef: {name: source}}]");
    case.operator.kill();
    case.home.apply(config_map("source", &config_map("a", "2").to_string()));
    let output = whenready(&case, "wait m --timeout 0", "");
    assert!(output.code == 1 && output.stderr.contains("ConfigMap source has changed"), "{output:?}");
    case.operator.start();
    whenready(&case, "wait managedmanifest.whenready.dev/m", "").success();
    assert_eq!(case.value("a"), "2");

    case.operator.kill();
    case.home.patch("ClusterTarget/prod", "spec: {variables: {a: b}}");
    assert!(whenready(&case, "wait m --timeout 0", "").stderr.contains("target prod has changed"));
}

#[test]
fn it_works_as_a_kubectl_plugin_with_kubectls_flags_and_completes() {
    let (case, folder) = (Case::new(), scratch("path"));
    std::os::unix::fs::symlink(BINARY, folder.join("kubectl-whenready")).unwrap();
    let plugin = |context: &str| {
        let mut kubectl = tool("kubectl");
        kubectl.env("PATH", &folder).args([
            "whenready",
            "status",
            "--context",
            context,
            "-n",
            &case.name,
            "--kubeconfig",
        ]);
        run(kubectl.arg(HOME.server.kubeconfig_path()), "")
    };
    assert!(plugin("main").success().contains("prod"));
    assert!(plugin("other").stderr.contains("other"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(tool(BINARY).args(["completions", shell]), "").success().contains("validate"));
    }
}

#[test]
fn https_proxy_and_no_proxy_are_honoured_and_the_password_is_never_shown() {
    let closed = Port::reserve();
    let status = |scheme: &str, no_proxy: &str| {
        let mut command = HOME.server.tool(BINARY);
        command
            .env("HTTPS_PROXY", format!("{scheme}user:hunter2@127.0.0.1:{}", closed.number))
            .env("NO_PROXY", no_proxy);
        let output = run(command.arg("status"), "");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
        output
    };
    assert_eq!(status("http://", "127.0.0.0/8").code, 0);
    assert!(status("http://", "example.test").stderr.contains("refused"));
    for scheme in ["ftp://", ""] {
        assert!(status(scheme, "example.test").stderr.contains("must start with http://"));
    }
}
