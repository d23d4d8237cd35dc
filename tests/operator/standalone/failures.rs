//! Each way to fail gives its cause and its exit code.

use crate::support::{apply::*, charts::*, *};

/// A run is stopped once it has shown the cause, because a busy machine may need any time to get there.
fn interrupt_at(site: &Site, files: &[Value], words: &str, signal: Signal, code: i32) -> String {
    let mut running = Running::start(&mut site.command("apply", files));
    running.until_printed(words);
    running.0.signal(signal);
    let log = running.ends_with(code);
    log.split_once("error: interrupted: ").unwrap().1.to_owned()
}

#[test]
fn a_timeout_names_what_was_awaited() {
    let site = Site::new();
    let files = [site.manifest("m", &[deployment("a"), object("example.test/v1", "Unknown", "b")], "")];
    until("a run gets far enough in its time", || {
        let output = site.run("apply --timeout 2s", &files);
        fails(&output, "error: timed out: ");
        let causes = ["m: WaitingForKind: ", "Install its CRD", "Deployment"];
        require(causes.iter().all(|words| output.stderr.contains(words)), output.stderr)
    });
    let output = run(
        standalone("apply --timeout 1s --kubeconfig none", &files).env("KUBECONFIG", &site.kubeconfig),
        "",
    );
    fails(&output, "error: timed out: CredentialsIncomplete: the kubeconfig: cannot read none");
}

#[test]
fn a_refused_object_ends_the_run_at_once_and_is_named_without_a_secrets_value() {
    let site = Site::new();
    let apply = |object| site.run("apply --timeout 1h", &[site.manifest("m", &[object], "")]);
    fails(
        &apply(invalid("bad")),
        &format!("error: m: ConfigMap {}/bad: ConfigMap \"bad\" is invalid", site.name),
    );
    let output = apply(secret("s", &[("a", "b")]).with("metadata: {labels: {a: hunter2 and more}}"));
    fails(&output, "the API server finds it invalid at metadata.labels");
    assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
}

#[test]
fn ctrl_c_names_what_was_awaited_and_frees_the_lock() {
    let site = Site::new();
    let cause =
        interrupt_at(&site, &[site.manifest("m", &[deployment("a")], "")], "Deployment", Signal::INT, 130);
    assert!(cause.starts_with("m: Progressing: Deployment"), "{cause}");
    assert!(!site.apply(&[site.manifest("m", &[], "")]).contains("another run"));
    assert!(site.names("Deployment").is_empty());
}

#[test]
fn a_failed_hook_is_named_and_the_next_run_tries_it_again() {
    let site = Site::new();
    let files = site
        .chart(&web("1.0.0").file("templates/a.yaml", hook(job("setup", "a"), "pre-install", 0, "")), &[]);
    let cause = std::thread::scope(|scope| {
        scope.spawn(|| {
            running_job(&site.api, "setup");
            end_job(&site.api, "setup", false);
        });
        interrupt_at(&site, &files, "HookFailed", Signal::TERM, 143)
    });
    assert!(
        cause.starts_with("web: HookFailed: pre-install hook Job setup") && cause.contains("exit code 3"),
        "{cause}"
    );
    assert!(site.names("ConfigMap").is_empty());

    site.api.delete("Job/setup");
    let running = Running::start(&mut site.command("apply", &files));
    running_job(&site.api, "setup");
    end_job(&site.api, "setup", true);
    running.ends_with(0);
    assert_eq!(site.value("main"), "default");
}

#[test]
fn what_only_an_edit_can_fix_fails_before_the_cluster_is_awaited() {
    let with =
        |spec: &str| manifest("m", "a", &[config_map("a", "")]).with(json!({"spec": json!({}).with(spec)}));
    let refusal = |files: &[Value], words: &str| {
        let mut command = standalone("apply --kubeconfig none", files);
        fails(&run(command.env("WHENREADY_HELM", "helm").env("WHENREADY_KUSTOMIZE", "kustomize"), ""), words);
    };
    for (spec, words) in [
        ("manifests: [{kind: ConfigMap}]", "spec.manifests[0]"),
        ("manifestsFrom: [{configMapRef: {name: absent}}]", "ConfigMaps and Secrets come from the files"),
        ("dependsOn: [{name: m}]", "cycle"),
        ("dependsOn: [{name: a, namespace: b}]", "needs an operator"),
        ("suspend: true", "spec.suspend is true"),
        ("unknown: 1", "spec.unknown"),
    ] {
        refusal(&[with(spec)], words);
    }
    refusal(&[with(""), with("")], "two ManagedManifests named m");
    let chart = [with("helm: {chartFrom: {configMapRef: {name: chart}}}"), web("1.0.0").config_map("chart")];
    refusal(&chart, "helm was not found; install Helm 4 from https://helm.sh/");
    let folder = file("kustomization.yaml", "configMapGenerator: [{name: a}]");
    let mut command = standalone("apply --kubeconfig none --name m -f", &[]);
    let output = run(command.arg(folder.parent().unwrap()).env("WHENREADY_KUSTOMIZE", "kustomize"), "");
    fails(&output, "kustomize was not found; install Kustomize 5 from https://");
}

#[test]
fn what_is_not_carried_out_gets_a_note() {
    let site = Site::new();
    let outputs = "{configMapName: out, values: [{name: a, from: {apiVersion: v1, kind: ConfigMap, name: a}, value: self.data.key}]}";
    let resource = site.manifest(
        "m",
        &[config_map("a", "")],
        format!("{{rollout: {{stages: []}}, outputs: {outputs}}}"),
    );
    let output = site.run("apply", &[resource, deployment("beside")]);
    for words in [
        "spec.rollout needs an operator",
        "spec.outputs needs an operator",
        "Deployment beside, so that is not delivered",
    ] {
        assert!(output.code == 0 && output.stderr.contains(words), "{words} in {output:?}");
    }
}

#[test]
fn helm_3_is_refused_because_it_would_render_for_another_cluster() {
    let site = Site::new();
    let files = site.chart(&web("1.0.0"), &[]);
    for mut command in [
        site.command("apply", &files),
        standalone("render --target unused", &[&files[..], &[target("unused")]].concat()),
    ] {
        let output = run(command.env("WHENREADY_HELM", installed("helm3").join("helm")), "");
        fails(&output, "this version of Helm is too old; install Helm 4 from https://helm.sh/");
        assert!(!output.stderr.contains("timed out"), "{output:?}");
    }
    assert!(site.names("ConfigMap").is_empty());
}
