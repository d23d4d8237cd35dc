//! Checking a pull request: `render`, the notes of `validate`, and `diff --prune`.

use crate::support::{apply::*, charts::*, *};

fn fleet(spec: &str, objects: &[Value]) -> Vec<Value> {
    let spec = json!({"targetRef": null, "targetSelector": {"matchLabels": {"fleet": "a"}}}).with(spec);
    let member = |name, zone| {
        target(name)
            .with(json!({"metadata": {"labels": {"fleet": "a"}}, "spec": {"variables": {"zone": zone}}}))
    };
    let mut resource = manifest("m", "", objects).with("spec: {targetRef: null}");
    resource["spec"] = resource["spec"].take().with(spec);
    vec![resource, member("oslo", "north"), member("rome", "south"), target("apart")]
}

#[test]
fn each_target_gets_a_folder_and_no_secrets_value_is_shown() {
    let chart = web("1.0.0")
        .file("templates/password.yaml", RANDOM_PASSWORD)
        .file("templates/public.yaml", config_map_template("public", "visible"))
        .file("templates/hook.yaml", hook(job("migrate", "a"), "pre-upgrade", 0, ""));
    let spec = "{helm: {chartFrom: {configMapRef: {name: chart}}, valuesFrom: [{secretRef: {name: values}}]}, variablesFrom: [{secretRef: {name: vars}}]}";
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "role");
    let objects = [
        config_map("zone", "<< var.zone >>"),
        config_map("token", "<< var.token >>"),
        secret("inline", &[("a", "hunter2")]),
        role,
    ];
    let mut files = fleet(spec, &objects);
    files.push(chart.config_map("chart"));
    let secrets =
        [secret("values", &[("values.yaml", "key: hunter2")]), secret("vars", &[("token", "hunter2")])];

    for files in [[&files[..], &secrets].concat(), files] {
        let folder = scratch("render").join("out");
        let render = || {
            run(
                standalone("render --output-dir", &[])
                    .arg(&folder)
                    .arg("-f")
                    .arg(file("all.yaml", stream(&files))),
                "",
            )
        };
        let output = render();
        assert_eq!(
            (output.code, output.stderr.contains("Secret values cannot be read")),
            (0, files.len() == 5),
            "{output:?}"
        );
        assert_eq!(folder.read_dir().unwrap().count(), 2);
        for (name, zone) in [("oslo", "north"), ("rome", "south")] {
            let printed = std::fs::read_to_string(folder.join(name).join("m.yaml")).unwrap();
            assert!(!printed.contains("hunter2") && !printed.contains(&base64("hunter2")), "{printed}");
            let all = documents(&printed);
            let find = |name: &str| all.iter().find(|object| object["metadata"]["name"] == name).unwrap();
            assert_eq!(
                ["zone", "token", "public"].map(|name| &find(name)["data"]["key"]),
                [zone, "***", "visible"]
            );
            assert_eq!(find("password")["data"]["password"], "***");
            assert_eq!(
                ["migrate", "role"].map(|name| &find(name)["metadata"]["namespace"]),
                [&json!("default"), &Value::Null]
            );
        }
        fails(&render(), "is not empty");
    }
}

#[test]
fn targets_come_from_the_files_the_flags_or_a_reader_of_the_management_cluster() {
    let (case, files) = (
        Case::bare(),
        fleet("variablesFrom: [{secretRef: {name: vars}}]", &[config_map("a", "<< var.zone >>")]),
    );
    let render =
        |arguments: &str, files: &[Value]| run(&mut standalone(&format!("render {arguments}"), files), "");
    let zones = |output: Output| {
        documents(&output.success())
            .iter()
            .map(|object| text(&object["data"]["key"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(zones(render("--target rome", &files)), ["south"]);
    assert_eq!(zones(render("--var zone=west", &files[..1])), ["west"]);
    fails(&render("--target olso", &files), "ClusterTarget olso not found; did you mean oslo?");
    fails(&render("--target apart", &files), "no manifest in the files selects");

    files[1..].iter().for_each(|target| drop(case.home.apply(target)));
    case.home.apply(secret("vars", &[("a", "b")]));
    case.home.apply(object("v1", "ServiceAccount", "ci"));
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "ci");
    case.home.apply(
        rbac("Role").with("rules: [{apiGroups: [whenready.dev], resources: ['*'], verbs: [get, list]}]"),
    );
    let binding = "{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ci}, subjects: [{kind: ServiceAccount, name: ci}]}";
    case.home.apply(rbac("RoleBinding").with(binding));
    let config =
        file("config", kubeconfig(&HOME.server.url(), &json!({"token": case.home.token("ci")})).to_string());
    let arguments = format!("-n {} --kubeconfig {}", case.name, config.display());
    let output = until("the role has arrived", || {
        Some(render(&arguments, &files[..1])).filter(|it| it.code == 0).ok_or(String::new())
    });
    assert!(output.stderr.contains("Secret vars cannot be read"), "{output:?}");
    assert_eq!(zones(output), ["north", "south"]);
    let optional =
        fleet("variablesFrom: [{configMapRef: {name: extra}, optional: true}]", &[config_map("a", "")]);
    let output = render(&arguments, &optional[..1]);
    assert!(
        output.code == 0 && output.stderr.contains("ConfigMap extra may exist, but cannot be read"),
        "{output:?}"
    );
}

#[test]
fn validate_notes_an_unknown_dependency_and_refuses_a_cycle() {
    let depending =
        |name, other: &str| manifest(name, "a", &[]).with(json!({"spec": {"dependsOn": [{"name": other}]}}));
    let printed = run(
        &mut standalone(
            "validate",
            &[depending("issuers", "cert-manger"), manifest("cert-manager", "a", &[])],
        ),
        "",
    )
    .success();
    assert!(
        printed.starts_with("note: ")
            && printed.contains("cert-manger is not among the files; did you mean cert-manager?"),
        "{printed}"
    );
    let output = run(&mut standalone("validate", &[depending("a", "b"), depending("b", "a")]), "");
    assert!(output.code == 1 && output.stdout.contains("cycle"), "{output:?}");
}

#[test]
fn diff_with_prune_shows_what_deleting_the_missing_manifests_then_does() {
    let case = Case::new();
    let labelled =
        |name, objects: &[Value]| case.manifest(name, objects, "").with("metadata: {labels: {repo: a}}");
    case.store_chart(
        &web("1.0.0").file("templates/a.yaml", hook(config_map("bye", ""), "pre-delete", 0, "")),
    );
    case.home.apply(case.chart_manifest("", "").with("metadata: {labels: {repo: a}}"));
    case.home.apply(labelled("old", &[config_map("gone", ""), config_map("moved", "")]));
    case.deliver("apart", &[config_map("apart", "")], "");
    ["web", "old"].into_iter().for_each(|name| drop(case.expect(name, "Ready", "")));

    let files = [labelled("new", &[config_map("moved", "")])];
    let output = whenready(&case, "diff --prune -l repo=a -f -", stream(&files));
    for words in [
        "manifest old: delete the manifest",
        "prune ConfigMap NS/gone",
        "keep ConfigMap NS/moved but stop managing it, because the manifest new takes it over",
        "run the pre-delete hook ConfigMap bye",
        "prune ConfigMap NS/main",
        "2 to prune",
    ] {
        assert!(
            output.code == 1 && output.stdout.contains(&words.replace("NS", &case.name)),
            "{words} in {}",
            output.stdout
        );
    }
    assert!(!output.stdout.contains("apart") && case.away.list("ConfigMap").len() == 4, "{output:?}");
    assert_eq!(whenready(&case, "diff --prune -f -", stream(&files)).code, 2);
}
