//! A ClusterTarget's connection: getting it, losing it, and finding another cluster behind it.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::support::*;

fn offer(case: &Case, config: &Value) {
    case.home.apply(secret("prod", &[("value", &config.to_string())]));
    case.home.apply(target("prod"));
}

#[test]
fn a_client_certificate_works_and_so_does_a_token_with_a_trailing_newline() {
    let (case, own) = (Case::bare(), pki::AUTHORITY.client());
    let certificate = json!({"client-certificate-data": STANDARD.encode(own.certificate), "client-key-data": STANDARD.encode(own.key)});
    for user in [certificate, json!({"token": format!("{OPERATOR_TOKEN}\n")})] {
        offer(&case, &json!({"clusters": []}));
        case.expect_target("prod", "CredentialsIncomplete", "");
        offer(&case, &kubeconfig(&case.proxy.url(), &user));
        case.deliver("m", &[config_map("a", &user.to_string().len().to_string())], "");
    }
    let status = &case.expect_target("prod", "Connected", "")["status"];
    assert_eq!(status["clusterID"], *case.away.uid("Namespace/kube-system"));
    assert!(
        text(&status["serverVersion"]).starts_with("v1.") && status["server"] == *case.proxy.url(),
        "{status}"
    );
}

#[test]
fn a_kubeconfig_can_neither_run_a_program_nor_read_a_file() {
    let (case, folder) = (Case::bare(), scratch("loot"));
    std::fs::write(folder.join("token"), OPERATOR_TOKEN).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [folder.join("ran")]});
    for (user, words) in
        [(json!({"exec": exec}), "exec"), (json!({"tokenFile": folder.join("token")}), "tokenFile")]
    {
        offer(&case, &kubeconfig(&case.proxy.url(), &user));
        case.expect_target("prod", "CredentialsNotAllowed", words);
    }
    assert!(!folder.join("ran").exists());
    assert_eq!(case.proxy.connections(), 0);
}

#[test]
fn nothing_is_ready_on_a_cluster_that_is_down_or_hangs() {
    let mut case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "");
    for mode in [Mode::Down, Mode::Hanging] {
        case.proxy.set(mode);
        case.expect_target("prod", "Unreachable", "");
        case.expect("m", "WaitingForTarget", "target prod: https://");
        case.proxy.set(Mode::Open);
        case.expect("m", "Ready", "");
    }
    assert_eq!(case.writes(""), 1);
}

#[test]
fn a_deleted_secret_stops_all_applying() {
    let case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "");
    case.home.delete("Secret/prod");
    case.expect("m", "WaitingForTarget", "Secret prod not found");
    case.declare("m", &[config_map("a", "2")], "");
    case.expect("m", "WaitingForTarget", "");
    assert_eq!(case.value("a"), "1");
}

#[test]
fn a_cluster_rebuilt_at_the_same_address_gets_everything_again() {
    let mut case = Case::new();
    case.deliver("m", &[config_map("a", "1")], "driftPolicy: Ignore");
    let (old, new) = (case.away.uid("Namespace/kube-system"), case.home.uid("Namespace/kube-system"));
    case.proxy.redirect(&HOME.server);
    case.home.until_exists("ConfigMap/a");
    case.expect_event("Warning", "ClusterReplaced", &format!("was {old}, and is {new}"));
    case.expect("m", "Ready", "");
    assert_eq!(case.delivery("m")["status"]["clusterID"], *new);
    assert_eq!(case.value("a"), "1");
}

#[test]
fn a_pinned_target_gives_another_cluster_nothing() {
    let mut case = Case::new();
    case.home
        .apply(target("prod").with(json!({"spec": {"clusterID": case.away.uid("Namespace/kube-system")}})));
    case.deliver("m", &[config_map("a", "1")], "");
    case.proxy.redirect(&HOME.server);
    case.declare("m", &[config_map("a", "2")], "");
    case.expect_target("prod", "ClusterMismatch", &case.home.uid("Namespace/kube-system"));
    case.expect("m", "WaitingForTarget", "spec.clusterID");
    assert!(case.home.try_get("ConfigMap/a").is_none());
}

#[test]
fn credentials_confined_to_one_namespace_are_enough() {
    let case = Case::bare();
    case.away.apply(format!(
        "{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: narrow}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: narrow}}
rules: [{{apiGroups: [''], resources: [configmaps], verbs: [get, create, patch, delete]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: narrow}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: narrow}}
subjects: [{{kind: ServiceAccount, name: narrow, namespace: {}}}]",
        case.name
    ));
    offer(&case, &kubeconfig(&case.proxy.url(), &json!({"token": case.away.token("narrow")})));
    case.declare("m", &[config_map("a", "1"), deployment("b")], "");
    case.expect("m", "Forbidden", "Deployment");
    case.away.until_exists("ConfigMap/a");
    case.away.patch("ConfigMap/a", "data: {key: edited}");
    case.away.until("ConfigMap/a", |own| own["data"]["key"] == "1");
    case.declare("m", &[], "");
    case.away.until_gone("ConfigMap/a");
}

#[test]
fn suspending_either_side_changes_nothing_and_deleting_then_orphans() {
    let case = Case::new();
    case.deliver("one", &[config_map("a", "1")], "");
    case.deliver("two", &[config_map("b", "1")], "");
    case.declare("one", &[config_map("a", "2")], "suspend: true");
    case.expect("one", "Suspended", "");
    case.remove("one");

    case.home.patch("ClusterTarget/prod", "spec: {suspend: true}");
    case.expect_target("prod", "Suspended", "");
    case.declare("two", &[config_map("b", "2")], "");
    case.expect("two", "Suspended", "target prod");
    case.remove("two");
    assert_eq!((case.value("a"), case.value("b"), case.writes("")), ("1".into(), "1".into(), 2));
    case.expect_event("Normal", "Kept", "ClusterTarget is suspended");
}
