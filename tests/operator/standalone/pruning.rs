//! What a later run removes, and what it does not.

use crate::support::{apply::*, charts::*, *};

fn numbered(count: usize) -> Vec<Value> {
    (0..count).map(|number| config_map(&format!("n{number:02}"), "")).collect()
}

#[test]
fn a_removal_past_the_limit_needs_approval_and_a_dry_run_says_so() {
    let site = Site::new();
    site.api.apply(config_map("n00", ""));
    site.apply(&[site.manifest("m", &numbered(14), "")]);
    let (files, writes) = ([site.manifest("m", &[config_map("new", "1")], "")], site.writes("/secrets"));
    let printed = site.run("apply --dry-run", &files).success();
    for words in [
        "manifest m: create ConfigMap",
        "+  key: '1'",
        "needs --approve-removal: it would delete 13 of 14",
        "1 to create, 1 to change, 13 to prune",
    ] {
        assert!(printed.replace('"', "'").contains(words), "{words} in {printed}");
    }
    assert_eq!((site.names("ConfigMap").len(), site.writes("/secrets")), (14, writes));

    fails(&site.run("apply", &files), "to allow this, add --approve-removal");
    assert_eq!(site.names("ConfigMap").len(), 15);
    assert!(site.run("apply --approve-removal", &files).success().contains("because it existed before"));
    assert_eq!(site.names("ConfigMap"), ["n00", "new"]);
    assert_eq!(site.run("apply --dry-run", &files).success(), "");
}

#[test]
fn an_object_may_move_between_manifests_and_stays_while_another_run_has_it() {
    let site = Site::new();
    let (moved, shared) = (config_map("moved", ""), config_map("shared", ""));
    site.apply(&[site.manifest("a", &[moved.clone(), shared.clone()], "")]);
    site.apply(&[site.manifest("other", &[shared], "")]);
    let uids = || ["moved", "shared"].map(|name| site.api.uid(&format!("ConfigMap/{name}")));
    let (before, files) = (uids(), [site.manifest("a", &[], ""), site.manifest("b", &[moved], "")]);
    site.apply(&files);
    let writes = site.writes("");
    site.apply(&files);
    assert_eq!((uids(), site.writes("")), (before, writes));

    let rival = site.manifest("rival", &[config_map("shared", "different")], "");
    let mut running = Running::start(&mut site.command("apply", &[rival]));
    running.until_printed("of `whenready apply`, sets a different value");
    running.0.signal(Signal::INT);
    running.ends_with(130);
    site.run("delete --name rival", &[]).success();
    assert_eq!(site.value("shared"), "");
    site.run("delete --name other", &[]).success();
    assert_eq!(site.names("ConfigMap"), ["moved"]);
}

#[test]
fn delete_runs_the_hooks_and_leaves_no_record() {
    let site = Site::new();
    let chart = |version| {
        web(version).file("templates/drain.yaml", hook(job("drain", "a"), "pre-delete", 0, "hook-succeeded"))
    };
    site.apply(&site.chart(&chart("1.0.0"), &[]));
    let files = site.chart(&chart("2.0.0"), &[]);
    site.apply(&files);
    assert_eq!(site.names("Secret").len(), 3, "the record, the release's record and one render");

    fails(&site.run("delete --name web", &[]), "it was applied with a chart");
    let running = Running::start(&mut site.command("delete", &files[1..]));
    running_job(&site.api, "drain");
    assert_eq!(site.names("ConfigMap"), ["main"]);
    end_job(&site.api, "drain", true);
    assert!(running.ends_with(0).contains("web: Deleted"));
    assert!(site.names("ConfigMap").is_empty() && site.names("Secret").is_empty());
    assert!(site.run("delete", &files).success().contains("nothing was deleted"));
}

#[test]
fn a_deletion_keeps_the_policy_that_was_last_applied() {
    let site = Site::new();
    let with_policy =
        |name, policy| site.manifest(name, &[config_map(name, "")], format!("deletionPolicy: {policy}"));
    site.apply(&[with_policy("kept", "Orphan"), with_policy("asked", "Confirm")]);
    fails(&site.run("delete --name asked", &[]), "add --approve-removal");
    site.run("delete --name kept", &[]).success();
    assert_eq!(site.names("ConfigMap"), ["asked", "kept"]);
    site.run("delete --name asked --approve-removal", &[]).success();
    assert_eq!(site.names("ConfigMap"), ["kept"]);
}

#[test]
fn a_damaged_record_or_that_of_another_manifest_deletes_nothing() {
    let site = Site::new();
    site.run("apply -n one", &[site.manifest("m", &numbered(2), "")]).success();
    let (record, files) = ("Secret/whenready.apply.m", [site.manifest("m", &numbered(1), "")]);
    fails(&site.run("apply -n two", &files), "a manifest of this name in the namespace one");

    let whole = text(&site.api.get(record)["data"]["record"]).to_owned();
    for damaged in [json!(whole[..40]), json!(format!("{}AAAA{}", &whole[..60], &whole[64..])), Value::Null] {
        site.api.patch(record, json!({"data": {"record": damaged}}));
        for verb in ["apply", "delete", "apply --dry-run"] {
            fails(&site.run(verb, &files), "is damaged, so nothing was changed");
        }
    }
    site.api.delete(record);
    site.apply(&files);
    assert_eq!(site.names("ConfigMap"), ["n00", "n01"]);
    site.run("delete", &files).success();
    assert_eq!(site.names("ConfigMap"), ["n01"]);
}

#[test]
fn a_name_that_is_used_again_with_other_flags_removes_nothing() {
    let (site, other) = (Site::new(), Site::new());
    let plain = |verb: &str, namespace: &str| {
        site.run(&format!("{verb} --name m -n {namespace}"), &[config_map("a", "")])
    };
    plain("apply", &site.name).success();
    for verb in ["apply", "delete"] {
        fails(&plain(verb, &other.name), &format!("it was applied with -n {}", site.name));
    }
    let from_manifest = [site.manifest("m", &[config_map("b", "")], "")];
    fails(&site.run("apply", &from_manifest), "it was applied with --name");
    assert_eq!((site.names("ConfigMap"), other.names("ConfigMap")), (vec!["a".to_owned()], vec![]));

    site.run("apply --approve-removal --target prod", &from_manifest).success();
    fails(&plain("apply", &site.name), "it was applied from a ManagedManifest");
    for arguments in ["apply", "apply --target prd"] {
        fails(&site.run(arguments, &from_manifest), "it was applied with --target prod");
    }
    assert_eq!(site.names("ConfigMap"), ["b"]);
}

#[test]
fn a_slip_that_would_switch_content_off_is_refused() {
    let site = Site::new();
    let manifest = site.manifest("m", &[], "overrides: [{targets: [prod], variables: {a: b}}]");
    let target = target("prod");
    fails(&site.run("apply --target prd", &[manifest, target]), "a ClusterTarget of the files (prod)");

    let manifest = site.manifest("m", &[], "variablesFrom: [{configMapRef: {name: more}, optional: true}]");
    let elsewhere = config_map("more", "").with("metadata: {namespace: elsewhere}");
    fails(&site.run("apply", &[manifest, elsewhere]), "which the files have in another namespace");
}
