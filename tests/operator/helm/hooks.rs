//! Installs, upgrades and uninstalls do what Helm does, hooks included.

use std::{collections::BTreeMap, sync::mpsc::Receiver, time::Instant};

use crate::support::{charts::*, *};

const KINDS: [&str; 4] = ["ConfigMap", "Job", "ServiceAccount", "Deployment"];

fn chart(case: &Case, version: u32) -> Chart {
    let account = || object("v1", "ServiceAccount", "setup");
    let kept = config_map("kept", "").with("metadata: {annotations: {helm.sh/resource-policy: keep}}");
    let facts = "{{ .Release.Name }} {{ .Release.IsUpgrade }} {{ .Chart.Version }} {{ .Capabilities.KubeVersion }} \
        {{ .Capabilities.APIVersions.Has \"apps/v1/Scale\" }} {{ .Capabilities.APIVersions.Has \"policy/v1beta1\" }}";
    let widget = format!(
        "{{{{ if .Capabilities.APIVersions.Has \"{}/v1/Widget\" }}}}\n{:#}\n{{{{ end }}}}",
        case.group(),
        case.custom_object("Widget", "a")
    );
    let changes = "pre-install,pre-upgrade";
    [
        ("main", config_map_template("main", facts)),
        ("only", config_map_template(&format!("only-in-{version}"), "{{ toJson .Values | b64enc }}")),
        ("kept", format!("{kept:#}")),
        ("widget", widget),
        ("migrate", hook(job("migrate", "a"), changes, 5, "")),
        ("setup-job", hook(job("setup", "a"), changes, -1, "before-hook-creation,hook-succeeded")),
        ("setup-the-account", hook(account(), changes, -1, "hook-succeeded")),
        ("announce", hook(job("announce", "a"), "post-install", 0, "")),
        ("b-check", hook(job("check", "a"), "post-install, post-upgrade", 0, "hook-succeeded")),
        ("drain", hook(job("drain", "a"), "pre-delete", 0, "hook-succeeded")),
        ("note", hook(config_map("note", ""), "post-delete", 0, "")),
        ("test", hook(job("test", "a"), "test", 0, "")),
        ("rollback", hook(job("rollback", "a"), "pre-rollback", 0, "")),
    ]
    .into_iter()
    .fold(Chart::new("web", &format!("{version}.0.0")), |chart, (name, text)| {
        chart.file(&format!("templates/{name}.yaml"), text)
    })
    .file("values.yaml", "{dropped: a, nested: {a: 1, b: 2}}")
    .file("crds/widget.yaml", definition(&case.group(), "Widget", false).to_string())
}

/// What happens in one namespace. It also stands in for the Job controller.
struct Witness {
    api: Api,
    watches: [Receiver<(Instant, Value)>; 3],
    /// By resource version, which orders the events of all kinds.
    events: BTreeMap<u64, String>,
}

impl Witness {
    fn new(api: &Api) -> Self {
        Self {
            api: api.clone(),
            watches: [0, 1, 2].map(|index| api.watch(KINDS[index])),
            events: BTreeMap::new(),
        }
    }

    /// Takes in the events so far, and calls `on_event` for each that is about a hook or the ConfigMap `main`.
    fn follow(&mut self, mut on_event: impl FnMut()) {
        for (_, event) in self.watches.iter().flat_map(Receiver::try_iter) {
            let (object, metadata) = (&event["object"], &event["object"]["metadata"]);
            let name = text(&metadata["name"]);
            if metadata["annotations"]["helm.sh/hook"].is_string() || name == "main" {
                let line = format!("{} {} {name}", text(&event["type"]), text(&object["kind"]));
                self.events.insert(text(&metadata["resourceVersion"]).parse().unwrap(), line);
                on_event();
            }
            if event["type"] == "ADDED" && object["kind"] == "Job" && name != "end" {
                end_job(&self.api, name, true);
            }
        }
    }

    /// The events since the last call, and the objects as they are now, without what names the tool.
    fn testimony(&mut self, case: &Case) -> (Vec<String>, Vec<Value>) {
        // When these have come through the watches, all events before them have.
        let markers = [config_map("end", ""), job("end", "a"), object("v1", "ServiceAccount", "end")];
        for marker in &markers {
            self.api.apply(hook(marker.clone(), "test", 0, ""));
            self.api.delete(&format!("{}/end", text(&marker["kind"])));
        }
        until("the watches have caught up", || {
            self.follow_quietly();
            require(
                self.events
                    .values()
                    .filter(|line| line.starts_with("DELETED") && line.ends_with(" end"))
                    .count()
                    == 3,
                "not yet",
            )
        });
        let events = std::mem::take(&mut self.events).into_values().filter(|line| !line.ends_with(" end"));
        let kinds = KINDS.map(str::to_owned).into_iter().chain([format!("Widget.{}", case.group())]);
        let objects =
            kinds.flat_map(|kind| self.api.list(&kind)).filter(|object| object["binaryData"].is_null());
        let essence = |object: Value| {
            json!([object["metadata"]["name"], object["data"], object["spec"]["template"]["spec"]])
        };
        (events.collect(), objects.map(essence).collect())
    }

    fn follow_quietly(&mut self) {
        self.follow(|| {});
    }
}

fn same_as_helm(kills: bool) {
    let mut case = Case::new();
    // The management cluster has a namespace of the same name, so it serves as Helm's cluster.
    let (mut theirs, mut ours) = (Witness::new(&case.home), Witness::new(&case.away));
    let values = json!({"dropped": null, "nested": {"b": [10_000_000, "on", "é"]}});
    let file = "nested: {b: replaced, c: yes}\n---\nsecond: 1.0\nbreaks: \"\\x85\\u2028\"";
    let file_path = scratch("values").join("values.yaml");
    std::fs::write(&file_path, file).unwrap();
    case.home.apply(secret("values", &[("values.yaml", file)]));
    // Helm does not wait for what it creates from `crds/`, so its capabilities would depend on a race.
    case.home.apply(definition(&case.group(), "Widget", false));
    case.home.until_exists(&format!("Widget.{}", case.group()));
    for version in [Some(1), Some(2), None] {
        let chart = version.map(|version| chart(&case, version));
        let mut helm = HOME.server.tool("helm");
        match &chart {
            Some(chart) => helm
                .args(["upgrade", "--install", "--skip-crds", "web"])
                .arg(chart.package())
                .arg("-f")
                .arg(&file_path)
                .args(["-f", "-"]),
            None => helm.args(["uninstall", "web"]),
        };
        std::thread::scope(|threads| {
            let running = threads.spawn(|| run(helm.args(["-n", &case.name]), values.to_string()).success());
            until("Helm is done", || {
                theirs.follow_quietly();
                require(running.is_finished(), "it is running")
            });
        });
        let expected = theirs.testimony(&case);

        match &chart {
            Some(chart) => {
                let name = format!("chart-{}", version.unwrap());
                case.home.apply(chart.config_map(&name));
                let helm = json!({"chartFrom": {"configMapRef": {"name": name}}, "valuesFrom": [{"secretRef": {"name": "values"}}]});
                let mut manifest = case.chart_manifest(helm, "");
                manifest["spec"]["helm"]["values"] = values.clone();
                case.home.apply(manifest);
            }
            None => case.home.delete("ManagedManifest/web"),
        }
        until("whenready is done", || {
            ours.follow(|| {
                if kills {
                    case.operator.restart();
                }
            });
            let manifest = case.home.try_get("ManagedManifest/web");
            require(
                manifest.as_ref().is_none_or(|manifest| chart.is_some() && has_reason(manifest, "Ready")),
                json!(manifest),
            )
        });
        assert_eq!(ours.testimony(&case), expected, "version {version:?}");
        assert!(expected.0.len() > 4, "{expected:?}");
    }
    case.away.get(&format!("CustomResourceDefinition/widgets.{}", case.group()));
    case.expect_stored("render", 0);
}

#[test]
fn an_install_an_upgrade_and_an_uninstall_do_what_helm_does() {
    same_as_helm(false);
}

#[test]
fn they_do_so_also_if_the_operator_is_killed_at_each_step() {
    same_as_helm(true);
}

#[test]
fn a_hook_that_fails_holds_back_the_upgrade_and_is_run_again_from_the_start() {
    let case = Case::new();
    let account = hook(object("v1", "ServiceAccount", "migrate"), "pre-upgrade", -1, "hook-succeeded");
    let chart = web("1.0.0").file("templates/account.yaml", account);
    case.store_chart(
        &chart.file("templates/job.yaml", hook(job("migrate", "a"), "pre-upgrade", 0, "hook-succeeded")),
    );
    case.declare_chart("", "");
    case.expect("web", "Ready", "");

    case.declare_chart("values: {key: new}", "");
    let first = running_job(&case.away, "migrate");
    let first_account = case.away.uid("ServiceAccount/migrate");
    case.expect("web", "Progressing", "pre-upgrade hook Job migrate: it is running");
    end_job(&case.away, "migrate", false);
    case.expect("web", "HookFailed", "pre-upgrade hook Job migrate: Failed is True: exit code 3");
    assert_ne!(running_job(&case.away, "migrate"), first);
    assert_ne!(case.away.uid("ServiceAccount/migrate"), first_account);
    assert_eq!(case.value("main"), "default");

    case.away.patch("Job/migrate/status", "status: {startTime: '2020-01-01T00:00:00Z'}");
    case.expect("web", "HookFailed", "has not finished after 5 minutes");
    end_job(&case.away, "migrate", true);
    case.expect("web", "Ready", "");
    assert_eq!((case.value("main"), case.renders()), ("new".to_owned(), 2));
}

#[test]
fn a_running_hook_is_replaced_by_an_edit_and_not_by_a_new_api() {
    let case = Case::new();
    let asks = format!("{{{{ .Capabilities.APIVersions.Has \"{}/v1\" }}}}", case.group());
    let migrate = hook(job("migrate", "{{ .Values.key }}"), "pre-install", 0, "hook-succeeded,hook-failed");
    case.store_chart(
        &web("1.0.0")
            .file("templates/main.yaml", config_map_template("main", &asks))
            .file("templates/job.yaml", migrate),
    );
    case.declare_chart("", "");
    let stuck = running_job(&case.away, "migrate");
    case.declare_chart("values: {key: fixed}", "");
    case.away.until("Job/migrate", |job| job["metadata"]["uid"] != stuck);
    let uid = running_job(&case.away, "migrate");

    // The other manifest is delivered when the operator has seen the API.
    case.define("Widget", false);
    case.deliver("other", &[case.custom_object("Widget", "a")], "");
    assert_eq!((case.away.uid("Job/migrate"), case.renders()), (uid, 2));
    until("the chart has seen the API", || {
        let running = case.away.try_get("Job/migrate").filter(|job| job["status"]["conditions"].is_null());
        if running.is_some() {
            end_job(&case.away, "migrate", true);
        }
        require(
            case.away.try_get("ConfigMap/main").is_some_and(|main| main["data"]["key"] == "true"),
            "not yet",
        )
    });
}

#[test]
fn post_hooks_run_if_the_manifest_lists_an_object_of_the_chart_too() {
    let case = Case::new();
    case.store_chart(
        &web("1.0.0").file("templates/job.yaml", hook(job("after", "a"), "post-install", 0, "")),
    );
    case.home.apply(secret("values", &[("values.yaml", "{}")]));
    case.declare_chart(
        "valuesFrom: [{secretRef: {name: values}}]",
        json!({"manifests": [config_map("main", "default")]}),
    );
    case.expect("web", "Progressing", "post-install hook Job after");
}

#[test]
fn a_hook_that_its_ttl_removes_runs_once_and_again_when_its_webhook_is_recreated() {
    let case = Case::new();
    let webhook = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &case.name);
    let patch = hook(
        job("patch", "a").with("spec: {ttlSecondsAfterFinished: 0}"),
        "post-install,post-upgrade",
        0,
        "",
    );
    case.store_chart(
        &web("1.0.0")
            .file("templates/webhook.yaml", format!("{webhook:#}"))
            .file("templates/patch.yaml", patch),
    );
    case.declare_chart("", "");
    for _ in 0..2 {
        running_job(&case.away, "patch");
        case.expect("web", "Progressing", "hook Job patch");
        end_job(&case.away, "patch", true);
        case.expect("web", "Ready", "");
        case.away.until_gone("Job/patch");
        case.expect_repair();
        assert!(case.away.try_get("Job/patch").is_none());
        case.away.delete(&format!("ValidatingWebhookConfiguration/{}", case.name));
    }
    assert_eq!(case.renders(), 1);
}

#[test]
fn a_hook_never_replaces_an_object_that_is_not_a_hook() {
    let case = Case::new();
    case.away.apply(config_map("theirs", "precious"));
    case.store_chart(
        &web("1.0.0").file("templates/hook.yaml", hook(config_map("theirs", ""), "pre-install", 0, "")),
    );
    case.declare_chart("", "");
    case.expect("web", "HookFailed", "ConfigMap theirs: an object of this name exists and is not a hook");
    case.declare_chart("hooks: Skip", "");
    case.expect("web", "Ready", "");
    assert_eq!(case.value("theirs"), "precious");
}

#[test]
fn a_helm_release_is_taken_over_as_an_upgrade_and_nothing_is_recreated() {
    let case = Case::new();
    let chart = web("1.0.0")
        .file("templates/app.yaml", format!("{:#}", deployment("app")))
        .file("templates/once.yaml", hook(config_map("once", ""), "pre-install", 0, ""));
    run(AWAY.tool("helm").args(["install", "web", "-n", &case.name]).arg(chart.package()), "").success();
    let state = || {
        let app = case.away.get("Deployment/app");
        json!([
            app["metadata"]["uid"],
            app["spec"],
            case.away.uid("ConfigMap/main"),
            case.away.uid("ConfigMap/once")
        ])
    };
    let before = state();
    case.store_chart(&chart);
    let diff = whenready(&case, "diff -f -", case.chart_manifest("", "adoptionPolicy: TakeOver")).stdout;
    let changes: Vec<_> =
        diff.lines().filter(|line| line.starts_with("- ") || line.starts_with("+ ")).collect();
    let names_a_tool = |line: &&str| {
        ["helm.sh/", ": Helm", "annotations:", "whenready.dev/managed"]
            .iter()
            .any(|words| line.contains(words))
    };
    assert!(!changes.is_empty() && changes.iter().all(names_a_tool), "{diff}");
    case.declare_chart("", "adoptionPolicy: TakeOver");
    case.home.until("ManagedManifest/web", |manifest| holds(manifest, "Applied"));
    case.away.delete("Secret/sh.helm.release.v1.web.v1");
    assert_eq!(state(), before);
    case.remove("web");
    assert!(case.away.try_get("Deployment/app").is_none());
}
