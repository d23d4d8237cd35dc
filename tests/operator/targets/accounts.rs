//! `auth.serviceAccount`: a short-lived credential is traded for an account that renews itself.

use crate::support::{stand_ins::*, *};

const KINDS: [&str; 5] = ["ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"];

/// Registers the target `name`, with a fresh bootstrap token that belongs to the case.
fn register_with_account(case: &Case, name: &str, block: &str) {
    let (token, _) = LEDGER.lock().issue(&case.name);
    let block = json!({"clusterRole": "cluster-admin", "namespace": case.name}).with(block);
    let values = [("host", &*case.proxy.url()), ("ca", &pki::AUTHORITY.pem()), ("token", &token)];
    case.register(name, &values, json!({"auth": {"serviceAccount": block}}));
}

/// What is on the cluster for the target `name`.
fn traces(case: &Case, name: &str) -> Vec<String> {
    let all = KINDS.iter().flat_map(|kind| {
        case.away
            .list(kind)
            .into_iter()
            .map(move |object| format!("{kind}/{}", text(&object["metadata"]["name"])))
    });
    all.filter(|trace| trace.contains("/whenready") && trace.contains(name)).collect()
}

fn stored(case: &Case) -> Option<Value> {
    let mut secrets = HOME.server.api().within("whenready").list("Secret").into_iter();
    secrets.find(|secret| {
        text(&secret["metadata"]["annotations"]["whenready.dev/target"]).starts_with(&case.name)
    })
}

#[test]
fn the_account_outlives_the_bootstrap_token_and_a_restart_and_goes_with_its_target() {
    let mut case = Case::custom(&CLOUD.server, |_, _| {});
    register_with_account(&case, "lasting", "");
    case.deliver_through("lasting");
    assert!(case.expect_target("lasting", "Connected", "")["status"]["credentialsExpireAt"].is_string());
    assert_eq!(traces(&case, "lasting").len(), 6);

    revoke(&case.name);
    case.operator.restart();
    case.remove("lasting");
    assert!(case.away.list("ConfigMap").is_empty());
    case.home.delete("Secret/lasting");
    case.home.delete("ClusterTarget/lasting");
    case.home.until_gone("ClusterTarget/lasting");
    until("nothing is left", || {
        require(traces(&case, "lasting").is_empty(), json!(traces(&case, "lasting")))
    });
    assert!(stored(&case).is_none() && !case.all_output().contains("eyJ"));
}

#[test]
fn a_narrow_account_renews_its_own_token_and_removes_itself() {
    let mut case = Case::custom(&CLOUD.server, |_, _| {});
    case.away.apply(object("v1", "ServiceAccount", "existing"));
    register_with_account(&case, "narrow", "{clusterRole: view, name: existing, tokenLifetime: 1m}");
    case.expect_target("narrow", "Connected", "");
    revoke(&case.name);

    // Instead of waiting for minutes, the record is made to look old.
    case.operator.kill();
    let record_of = |secret: &Value| -> Value {
        serde_json::from_slice(
            &base64::Engine::decode(
                &base64::engine::general_purpose::STANDARD,
                text(&secret["data"]["record"]),
            )
            .unwrap(),
        )
        .unwrap()
    };
    let (secret, vault) = (stored(&case).unwrap(), HOME.server.api().within("whenready"));
    let old = record_of(&secret).with("from: 0");
    vault.patch(
        &format!("Secret/{}", text(&secret["metadata"]["name"])),
        json!({"data": {"record": base64(old.to_string())}}),
    );
    case.operator.start();
    until("the token is renewed", || {
        require(record_of(&stored(&case).unwrap())["token"] != old["token"], "it is not")
    });

    case.home.delete("ClusterTarget/narrow");
    case.home.until_gone("ClusterTarget/narrow");
    until("nothing is left", || require(traces(&case, "narrow").is_empty(), json!(traces(&case, "narrow"))));
    case.away.get("ServiceAccount/existing");
}

#[test]
fn a_changed_block_replaces_the_account_and_a_removed_one_removes_it() {
    let case = Case::custom(&CLOUD.server, |_, _| {});
    register_with_account(&case, "changing", "clusterRole: view");
    case.declare("m", &[config_map("a", "1")], "targetRef: {name: changing}");
    case.expect("m", "Forbidden", "system:serviceaccount:");
    register_with_account(&case, "changing", "");
    case.expect("m", "Ready", "");

    case.home.patch("ClusterTarget/changing", "spec: {auth: null}");
    assert!(case.expect_target("changing", "Connected", "")["status"]["serviceAccount"].is_null());
    assert!(traces(&case, "changing").is_empty() && stored(&case).is_none());
}

#[test]
fn the_stored_token_goes_to_no_other_server() {
    let (case, gateway) = (Case::custom(&CLOUD.server, |_, _| {}), Gateway::new(&CLOUD.server));
    register_with_account(&case, "tied", "");
    case.expect_target("tied", "Connected", "");
    case.home.patch("Secret/tied", "data: {token: null}");
    case.deliver_through("tied");
    case.home.patch("ClusterTarget/tied", json!({"spec": {"server": gateway.url()}}));
    case.expect_target("tied", "CredentialsIncomplete", "no token");
    assert_eq!(gateway.requests(), 0);
}

#[test]
fn a_restored_target_says_why_it_needs_a_credential_again() {
    let mut case = Case::custom(&CLOUD.server, |_, _| {});
    register_with_account(&case, "restored", "");
    let backup = case.expect_target("restored", "Connected", "");
    revoke(&case.name);
    case.operator.kill();
    whenready(&case, "release", "").success();
    case.home.delete("ClusterTarget/restored");
    case.home.apply(target("restored").with(json!({"spec": backup["spec"]})));
    case.operator.restart();
    case.expect_target("restored", "Unauthorized", "was recreated (for example by a restore)");
    register_with_account(&case, "restored", "");
    case.deliver_through("restored");
}

#[test]
fn a_missing_namespace_for_the_account_is_created() {
    let case = Case::custom(&CLOUD.server, |_, _| {});
    register_with_account(&case, "housed", &format!("namespace: {}-own", case.name));
    let status = case.expect_target("housed", "Connected", "")["status"].take();
    assert!(text(&status["serviceAccount"]).starts_with(&format!("{}-own/", case.name)), "{status}");
}
