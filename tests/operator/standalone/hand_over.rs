//! `apply`, `render` and the operator agree, and the operator takes over from `apply`.

use crate::support::{apply::*, charts::*, *};

/// The manifest has the case's name, because its record is in `kube-system`.
fn files(case: &Case, objects: &[Value]) -> Vec<Value> {
    let chart = web("1.0.0")
        .file("templates/password.yaml", RANDOM_PASSWORD)
        .file("templates/random.yaml", config_map_template("random", "{{ randAlpha 9 }}"))
        .file(
            "templates/hook.yaml",
            hook(config_map("hook", ""), "pre-install,pre-upgrade,post-install,post-upgrade", 0, ""),
        );
    let resource = case.manifest(&case.name, objects, "helm: {chartFrom: {configMapRef: {name: chart}}}");
    vec![chart.config_map("chart"), resource]
}

fn command(verb: &str, files: &[Value]) -> std::process::Command {
    let mut command = standalone(verb, files);
    command.env("KUBECONFIG", kubeconfig_file(&AWAY.url()));
    command
}

fn declare(case: &Case, files: &[Value]) {
    files.iter().for_each(|file| drop(case.home.apply(file)));
}

/// Each object's UID and content, without the record of the release.
fn snapshot(api: &Api) -> Vec<Value> {
    let all = ["ConfigMap", "Secret"].into_iter().flat_map(|kind| api.list(kind));
    all.map(|object| json!([object["metadata"]["name"], object["metadata"]["uid"], object["data"]])).collect()
}

#[test]
fn the_operator_takes_over_without_a_change_and_prunes_what_apply_has_created() {
    let case = Case::new();
    let finished = job("once", "a").with("spec: {ttlSecondsAfterFinished: 0}");
    let kept = [config_map("own", "1").with("data: {dropped: a}"), secret("own", &[("a", "b")]), finished];
    let first = files(&case, &[&kept[..], &[config_map("old", "")]].concat());
    let running = Running::start(&mut command("apply", &first));
    running_job(&case.away, "once");
    end_job(&case.away, "once", true);
    running.ends_with(0);
    case.away.until_gone("Job/once");
    let (before, hooks, jobs) = (snapshot(&case.away), case.writes("/hook"), case.writes("/jobs/"));
    diff(&case, &first, 0, &[]);
    let (hooks, jobs) = (hooks.max(case.writes("/hook")), jobs.max(case.writes("/jobs/")));

    declare(&case, &first);
    case.expect(&case.name, "Ready", "");
    assert_eq!(
        (snapshot(&case.away), case.writes("/hook"), case.writes("/jobs/"), case.renders()),
        (before, hooks, jobs, 0)
    );
    assert!(!case.away.get("ConfigMap/own")["metadata"]["managedFields"].to_string().contains("apply:"));
    for verb in ["apply", "delete"] {
        fails(
            &run(&mut command(verb, &first), ""),
            &format!("taken it over as ManagedManifest {0}/{0}", case.name),
        );
    }

    declare(&case, &files(&case, &[config_map("own", "2")]));
    case.away.until_gone("ConfigMap/old");
    assert_eq!(case.away.get("ConfigMap/own")["data"], json!({"key": "2"}));
    case.remove(&case.name);
    assert!(case.away.list("Secret").is_empty());
    let left = AWAY.api().within("kube-system").try_get(&format!("Secret/whenready.apply.{}", case.name));
    assert_eq!(left, None);
}

#[test]
fn it_waits_for_a_run_and_then_prunes_what_its_own_manifest_never_had() {
    let case = Case::new();
    let with = |objects: &[Value]| [case.manifest(&case.name, objects, "")];
    let mut running =
        Running::start(&mut command("apply", &with(&[config_map("main", "1"), job("gate", "a")])));
    running.until_printed("Job");
    declare(&case, &with(&[config_map("main", "2")]));
    case.expect(&case.name, "Progressing", "waiting for `whenready apply` to end");
    assert_eq!(case.value("main"), "1");
    end_job(&case.away, "gate", true);
    running.ends_with(0);
    case.expect(&case.name, "Ready", "");
    assert_eq!((case.value("main"), case.away.try_get("Job/gate")), ("2".to_owned(), None));
}

#[test]
fn a_name_alone_is_no_reason_to_take_over_and_a_shared_object_outlives_either() {
    let case = Case::new();
    let with = |names: &[&str]| {
        let objects =
            names.iter().map(|name| config_map(name, "")).chain([object("v1", "Namespace", &case.name)]);
        [case.manifest(&case.name, &objects.collect::<Vec<_>>(), "")]
    };
    run(&mut command("apply", &with(&["theirs", "shared"])), "").success();
    declare(&case, &with(&["ours"]));
    case.expect(&case.name, "Ready", "");
    case.deliver("other", &[config_map("shared", "")], "");
    case.remove("other");
    case.remove(&case.name);
    assert_eq!(case.away.list("ConfigMap").len(), 2);

    case.deliver("other", &[config_map("shared", "")], "");
    run(&mut command("delete", &with(&[])), "").success();
    assert!(
        case.away.try_get("ConfigMap/theirs").is_none() && case.away.try_get("ConfigMap/shared").is_some()
    );
}

#[test]
fn the_same_files_give_the_same_objects_through_apply_the_operator_and_render() {
    let (case, site) = (Case::new(), Site::new());
    let chart = web("1.0.0").file("templates/a.yaml", format!("{:#}", object("v1", "ServiceAccount", "a")));
    let spec = "
helm: {chartFrom: {configMapRef: {name: chart}}, values: {key: << target.name >>}}
manifestsFrom: [{configMapRef: {name: more}}]
variables: {size: small}
overrides: [{targets: [prod], variables: {size: large}}]
patches: [{target: {name: main}, patch: {metadata: {labels: {patched: 'yes'}}}}]";
    let more =
        object("v1", "ConfigMap", "more").with(json!({"data": {"a.yaml": config_map("b", "2").to_string()}}));
    let files = |resource: Value| [chart.config_map("chart"), more.clone(), resource];
    let objects = [config_map("a", "<< var.size >>")];
    declare(&case, &files(case.manifest("m", &objects, spec)));
    case.expect("m", "Ready", "");
    site.run("apply --target prod", &files(site.manifest("m", &objects, spec))).success();

    let contents = |api: &Api| {
        let all = ["ConfigMap", "ServiceAccount"].into_iter().flat_map(|kind| api.list(kind));
        let own = "metadata: {namespace: null, uid: null, resourceVersion: null, managedFields: null, creationTimestamp: null}";
        all.map(|object| object.with(own)).collect::<Vec<_>>()
    };
    assert_eq!(contents(&site.api).len(), 4);
    assert_eq!(contents(&site.api), contents(&case.away));

    let reference = case.away.create_namespace(&format!("{}-rendered", case.name));
    let resource = case
        .manifest("m", &objects, spec)
        .with(format!("spec: {{defaultNamespace: {}-rendered}}", case.name));
    let printed = whenready(&case, "render --target prod -f -", stream(&files(resource))).success();
    for object in documents(&printed) {
        reference.apply(object.with("metadata: {labels: {whenready.dev/managed: created}}"));
    }
    assert_eq!(contents(&reference), contents(&case.away));
}
