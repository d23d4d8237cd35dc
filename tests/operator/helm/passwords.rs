//! A chart's generated values change, and its hooks run, only when the user asks for that.

use crate::support::{charts::*, *};

const RECORD: &str = "Secret/whenready.release.web";

const SECRETS: &str = r#"
{{- $password := randAlphaNum 24 }}
{{- $ca := genCA "ca" 1 }}
{{- $certificate := genSignedCert "web" nil nil 1 $ca }}
apiVersion: v1
kind: Secret
metadata:
  name: password
  annotations: {time: {{ now | unixEpoch | quote }}}
stringData:
  password: {{ $password | quote }}
  url: db://web:{{ $password }}@db?metrics={{ .Capabilities.APIVersions.Has "GROUP/v1" }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}"#;

/// Besides its secrets, it has a pre-install key and a ConfigMap for each other hook.
fn chart(case: &Case) -> Chart {
    let asks = r#"{{ .Capabilities.APIVersions.Has "GROUP/v1" }} {{ .Release.IsInstall }}"#;
    let key = secret("key", &[("key", "{{ randAlphaNum 24 }}")]);
    web("1.0.0")
        .file("templates/main.yaml", config_map_template("main", &asks.replace("GROUP", &case.group())))
        .file("templates/secrets.yaml", SECRETS.replace("GROUP", &case.group()))
        .file("templates/key.yaml", hook(key, "pre-install", 0, ""))
        .file("templates/installed.yaml", hook(config_map("installed", ""), "post-install", 0, ""))
        .file("templates/upgraded.yaml", hook(config_map("upgraded", ""), "pre-upgrade,post-upgrade", 0, ""))
}

fn installed() -> Case {
    let case = Case::new();
    case.store_chart(&chart(&case));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    case
}

/// It changes if anything is generated again, or if any hook runs again.
fn generated(case: &Case) -> Value {
    let secret = case.away.get("Secret/password").with("data: {url: null}");
    let hooks = ["Secret/key", "ConfigMap/installed", "ConfigMap/upgraded"];
    let hooks = hooks.map(|hook| case.away.try_get(hook).map(|hook| hook["metadata"]["uid"].clone()));
    json!([secret["data"], secret["metadata"]["annotations"], hooks])
}

fn decoded(secret: &Value, key: &str) -> String {
    let bytes =
        base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text(&secret["data"][key]));
    String::from_utf8(bytes.unwrap()).unwrap()
}

fn record(case: &Case) -> Value {
    serde_json::from_str(&decoded(&case.away.until_exists(RECORD), "record")).unwrap()
}

/// Deletes the ClusterTarget until its Delivery and the stored render are gone, as a generator does.
fn unregister(case: &Case) {
    case.home.delete("ClusterTarget/prod");
    until("the Delivery is gone", || require(case.home.list("Delivery").is_empty(), "it is not"));
    case.home.until_gone("ClusterTarget/prod");
    case.expect_stored("render", 0);
}

fn declare_for_all(case: &Case, helm: &str) {
    case.home.apply(case.chart_manifest(helm, "targetSelector: {}").with("spec: {targetRef: null}"));
}

#[test]
fn a_new_api_changes_only_what_depends_on_it() {
    let case = installed();
    let before = generated(&case);
    case.define("Monitor", false);
    case.away.until("ConfigMap/main", |main| main["data"]["key"] == "true true");
    let secret = case.away.until("Secret/password", |secret| decoded(secret, "url").ends_with("true"));
    case.expect("web", "Ready", "");
    assert_eq!(decoded(&secret, "url"), format!("db://web:{}@db?metrics=true", decoded(&secret, "password")));
    assert_eq!((generated(&case), record(&case)["revision"].take()), (before, json!(1)));
}

#[test]
fn a_render_that_cannot_keep_the_values_changes_nothing_until_it_is_asked_for() {
    let case = Case::new();
    let mixed = format!(
        "{{{{ randAlphaNum 24 }}}} metrics {{{{ .Capabilities.APIVersions.Has \"{}/v1\" }}}}",
        case.group()
    );
    case.store_chart(&web("1.0.0").file("templates/main.yaml", config_map_template("main", &mixed)));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    let before = case.value("main");
    case.define("Monitor", false);
    case.expect(
        "web",
        "RenderFailed",
        "/data/key of the ConfigMap in web/templates/main.yaml has generated text",
    );
    case.expect_repair();
    assert_eq!(case.value("main"), before);

    whenready(&case, "reconcile web --render", "").success();
    whenready(&case, "wait web", "").success();
    assert!(case.value("main").ends_with("true"));
}

#[test]
fn reconcile_applies_the_stored_render_and_only_render_upgrades() {
    let case = installed();
    let (before, writes) = (generated(&case), case.writes("secrets/password"));
    for (count, subject) in [(1, "web"), (2, "--target prod")] {
        whenready(&case, &format!("reconcile {subject}"), "").success();
        until("it is applied again", || {
            require(case.writes("secrets/password") >= writes + count, "it is not")
        });
        case.expect("web", "Ready", "");
    }
    assert_eq!((generated(&case), case.renders()), (before.clone(), 1));

    let first = (password(&case.away), case.away.uid("Secret/key"));
    whenready(&case, "reconcile web --render", "").success();
    whenready(&case, "wait web", "").success();
    assert!(password(&case.away) != first.0 && case.away.uid("Secret/key") == first.1);
    assert!(case.away.try_get("ConfigMap/upgraded").is_some());
    assert_eq!((case.value("main"), record(&case)["revision"].take()), ("false false".to_owned(), json!(2)));

    // A GitOps tool may take the annotation away again.
    let upgraded = generated(&case);
    case.home.patch("ManagedManifest/web", "metadata: {annotations: {whenready.dev/render: null}}");
    whenready(&case, "wait web", "").success();
    assert_eq!((generated(&case), case.renders()), (upgraded, 2));

    case.deliver("plain", &[], "");
    assert!(whenready(&case, "reconcile plain --render", "").stderr.contains("has no chart to render"));
    assert_eq!(whenready(&case, "reconcile --target prod --render", "").code, 2);
}

#[test]
fn a_requested_render_waits_for_approval_and_an_undo_does_not_repeat_an_older_one() {
    let case = Case::new();
    case.store_chart(&chart(&case));
    case.declare_chart("", "rollout: {stages: [{name: all, selector: {}, approval: Manual}]}");
    let approve = || {
        case.expect("web", "AwaitingApproval", "");
        whenready(&case, "rollout approve web", "").success();
        case.expect("web", "Ready", "");
    };
    approve();
    for _ in 0..2 {
        let before = generated(&case);
        whenready(&case, "reconcile web", "").success();
        whenready(&case, "reconcile web --render", "").success();
        case.expect("web", "AwaitingApproval", "");
        case.expect_repair();
        assert_eq!(generated(&case), before);
        approve();
        assert_ne!(generated(&case), before);
    }
    let before = generated(&case);
    whenready(&case, "rollout undo web --to 2", "").success();
    until("it is back", || require(case.delivery("web")["status"]["rollout"]["revision"] == 2, "it is not"));
    case.expect_repair();
    assert_eq!((generated(&case), case.renders()), (before, 3));
}

#[test]
fn a_generated_target_that_comes_back_is_not_installed_again() {
    let case = Case::bare();
    let source = credentials("prod", &case.proxy.url()).with("metadata: {labels: {fleet: fleet}}");
    case.home.apply(stream(&[generator("fleet"), source.clone()]));
    case.store_chart(&chart(&case));
    declare_for_all(&case, "");
    case.expect("web", "Ready", "");
    let before = generated(&case);
    let leave = || {
        case.home.delete("Secret/prod");
        until("the Delivery is gone", || require(case.home.list("Delivery").is_empty(), "it is not"));
        case.expect_stored("render", 0);
        case.expect("web", "NoTargets", "");
    };

    leave();
    case.home.apply(&source);
    case.expect("web", "Ready", "");
    assert_eq!((generated(&case), case.value("main")), (before, "false true".to_owned()));

    // An edit in the meantime is an upgrade.
    let key = case.away.uid("Secret/key");
    leave();
    declare_for_all(&case, "values: {key: new}");
    case.home.apply(&source);
    case.expect("web", "Ready", "");
    assert!(case.away.try_get("ConfigMap/upgraded").is_some() && case.away.uid("Secret/key") == key);
    assert_eq!(record(&case)["revision"], 2);
}

#[test]
fn an_install_goes_on_where_it_was_when_its_target_comes_back() {
    let case = Case::new();
    case.store_chart(&chart(&case).file("templates/job.yaml", hook(job("seed", "a"), "post-install", 1, "")));
    declare_for_all(&case, "");
    let (job, before) = (running_job(&case.away, "seed"), generated(&case));
    unregister(&case);
    case.home.apply(target("prod"));
    case.expect("web", "Progressing", "post-install hook Job seed");
    end_job(&case.away, "seed", true);
    case.expect("web", "Ready", "");
    assert_eq!((case.away.uid("Job/seed"), generated(&case)), (job, before));
}

#[test]
fn a_restore_of_the_manifest_alone_changes_nothing() {
    let mut case = installed();
    let before = generated(&case);
    case.operator.kill();
    whenready(&case, "release", "").success();
    case.remove("web");
    until("the Delivery is gone", || require(case.home.list("Delivery").is_empty(), "it is not"));
    case.operator.restart();
    case.expect_stored("render", 0);

    assert_eq!(whenready(&case, "diff -f -", case.chart_manifest("", "")).success(), "");
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    assert_eq!(generated(&case), before);
}

#[test]
fn a_lost_password_is_not_replaced_unasked_and_a_record_without_objects_does_not_count() {
    let case = Case::new();
    case.store_chart(&chart(&case));
    declare_for_all(&case, "");
    case.expect("web", "Ready", "");
    let key = case.away.uid("Secret/key");
    unregister(&case);
    case.away.delete("Secret/password");
    case.home.apply(target("prod"));
    case.expect("web", "RenderFailed", "is generated, and has no earlier value");
    assert!(case.away.try_get("Secret/password").is_none());

    case.away.delete("ConfigMap/main");
    case.expect("web", "Ready", "");
    assert_ne!(case.away.uid("Secret/key"), key);
}

#[test]
fn the_record_is_written_for_an_existing_release_and_goes_with_the_release() {
    let mut case = installed();
    let (before, written) = (generated(&case), record(&case));
    case.operator.kill();
    case.away.delete(RECORD);
    let delivery = format!("Delivery/{}/status", text(&case.delivery("web")["metadata"]["name"]));
    case.home.patch(&delivery, "status: {helm: {revision: null}}");
    case.operator.restart();
    assert_eq!((record(&case), generated(&case), case.renders()), (written, before, 0));

    case.remove("web");
    assert!(case.away.try_get(RECORD).is_none());
}

#[test]
fn credentials_that_may_not_touch_the_record_still_work() {
    let (case, gateway) = (Case::bare(), Gateway::new(&AWAY));
    let forbidden =
        json!({"kind": "Status", "status": "Failure", "code": 403, "message": "cannot get"}).to_string();
    gateway.inject(move |_, path| {
        http::Response::builder()
            .status(403)
            .body(forbidden.clone())
            .ok()
            .filter(|_| path.contains("whenready.release"))
    });
    case.home.apply(stream(&[credentials("prod", &gateway.url()), target("prod")]));
    case.store_chart(&chart(&case));
    declare_for_all(&case, "");
    case.expect("web", "Ready", "");
    case.expect_event("Warning", "ReleaseNotRecorded", "the credentials lack the permission");

    let before = generated(&case);
    unregister(&case);
    case.home.apply(target("prod"));
    case.expect("web", "Ready", "");
    assert_eq!(generated(&case), before);
    case.remove("web");
    assert!(case.away.try_get("Secret/password").is_none());
}

#[test]
fn somebody_elses_secret_with_the_records_name_is_left_alone() {
    let case = Case::new();
    let theirs = case.away.apply(secret("whenready.release.web", &[("record", "theirs")]));
    case.store_chart(&web("1.0.0"));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    case.expect_event("Warning", "ReleaseNotRecorded", "a Secret of another type has that name");
    case.remove("web");
    assert_eq!(case.away.get(RECORD), theirs);
}

#[test]
fn a_renamed_manifest_takes_the_release_over_as_it_is() {
    let case = installed();
    let before = generated(&case);
    case.home.apply(case.chart_manifest("releaseName: web", "").with("metadata: {name: renamed}"));
    case.expect("renamed", "Ready", "");
    case.remove("web");
    assert_eq!((generated(&case), record(&case)["revision"].take()), (before, json!(1)));
}

#[test]
fn a_release_that_moves_over_from_helm_keeps_its_passwords() {
    let case = Case::new();
    let chart = chart(&case);
    run(AWAY.tool("helm").args(["install", "web", "-n", &case.name]).arg(chart.package()), "").success();
    let before = case.away.get("Secret/password")["data"].take();
    case.store_chart(&chart);
    case.declare_chart("", "adoptionPolicy: TakeOver");
    case.expect("web", "Ready", "");
    assert_eq!(case.away.get("Secret/password")["data"], before);
    assert!(case.away.try_get("ConfigMap/upgraded").is_some());
}

#[test]
fn a_secret_that_the_chart_renders_only_while_it_is_missing_is_not_pruned() {
    let case = Case::new();
    let once = format!(
        "{{{{ if not (lookup \"v1\" \"Secret\" .Release.Namespace \"password\") }}}}{RANDOM_PASSWORD}\n{{{{ end }}}}"
    );
    let asks = format!("{{{{ .Capabilities.APIVersions.Has \"{}/v1\" }}}}", case.group());
    let chart = web("1.0.0").file("templates/main.yaml", config_map_template("main", &asks));
    case.store_chart(&chart.file("templates/once.yaml", once));
    case.declare_chart("", "");
    let first = password(&case.away);
    case.define("Monitor", false);
    case.away.until("ConfigMap/main", |main| main["data"]["key"] == "true");
    case.expect("web", "Ready", "2 objects");
    assert_eq!(password(&case.away), first);

    // The chart is taken out by mistake, and put back.
    case.declare("web", &[], "removalLimit: {objects: 0}");
    case.expect("web", "RemovalHeld", "");
    case.declare_chart("", "");
    case.expect("web", "Ready", "2 objects");
    assert_eq!(password(&case.away), first);
}

#[test]
fn a_status_from_a_backup_does_not_undo_or_repeat_a_later_upgrade() {
    let mut management = Management::start(BINARY);
    let mut case = Case::bare();
    (case.home, case.operator) =
        (management.server.api().create_namespace(&case.name), management.operator());
    let mut case = case.connected();
    case.store_chart(&chart(&case));
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    for (revision, is_applied_again) in [(2, true), (3, false)] {
        let snapshot = management.server.snapshot();
        let values = format!("values: {{key: {revision}}}");
        case.declare_chart(&values, "");
        case.expect("web", "Ready", "");
        let before = generated(&case);

        case.operator.kill();
        management.server.restore(snapshot, true);
        if is_applied_again {
            case.declare_chart(&values, "");
        }
        case.operator.restart();
        until("it has caught up", || {
            let status = case.delivery("web")["status"].take();
            require(
                status["helm"]["revision"] == revision && status["conditions"][0]["status"] == "True",
                status,
            )
        });
        assert_eq!(generated(&case), before);
    }
}

#[test]
fn an_edit_that_is_taken_back_during_its_pre_hooks_keeps_the_password() {
    let case = Case::new();
    let job = hook(job("migrate", "a"), "pre-upgrade", 1, "");
    case.store_chart(
        &chart(&case)
            .file("templates/job.yaml", format!("{{{{ if .Values.migrate }}}}\n{job}\n{{{{ end }}}}")),
    );
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    let first = password(&case.away);
    case.declare_chart("values: {migrate: true}", "");
    running_job(&case.away, "migrate");
    case.declare_chart("", "");
    case.expect("web", "Ready", "");
    assert_eq!(password(&case.away), first);
}

#[test]
fn a_chart_that_is_only_packaged_again_is_no_upgrade() {
    let case = installed();
    let (before, inputs) = (generated(&case), record(&case)["inputs"].take());
    let mut archive = std::fs::read(chart(&case).package()).unwrap();
    // This is the time in gzip's header.
    archive[4] ^= 1;
    let archive = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, archive);
    case.home.apply(object("v1", "ConfigMap", "chart").with(json!({"binaryData": {"chart.tgz": archive}})));
    until("it is rendered again", || require(record(&case)["inputs"] != inputs, "it is not"));
    case.expect("web", "Ready", "");
    assert_eq!((generated(&case), record(&case)["revision"].take()), (before, json!(1)));
}

#[test]
fn an_undo_cancels_a_requested_render_whose_hook_has_not_finished() {
    let case = Case::new();
    case.store_chart(
        &chart(&case).file("templates/job.yaml", hook(job("migrate", "a"), "pre-upgrade", 1, "")),
    );
    case.declare_chart("", "rollout: {}");
    case.expect("web", "Ready", "");
    let first = password(&case.away);
    whenready(&case, "reconcile web --render", "").success();
    running_job(&case.away, "migrate");
    whenready(&case, "rollout undo web", "").success();
    until("it is Ready on the old revision", || require(holds(&case.delivery("web"), "Ready"), "it is not"));
    end_job(&case.away, "migrate", true);
    case.expect_repair();
    assert_eq!((password(&case.away), case.renders()), (first, 2));
}
