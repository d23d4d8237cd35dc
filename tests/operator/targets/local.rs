//! `spec.local`: the cluster that the operator runs in as a target.

use crate::support::*;

fn local_target(name: &str, account: &str) -> Value {
    target(name).with(json!({"spec": {"secretRef": null, "local": {"serviceAccountName": account}}}))
}

/// Lets the ServiceAccount `deployer` of the case's namespace do anything in a namespace.
fn grant(case: &Case, namespace: &Api) {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let subject = json!({"kind": "ServiceAccount", "name": "deployer", "namespace": case.name});
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", "deployer");
    namespace.apply(binding.with(json!({"roleRef": role, "subjects": [subject]})));
}

#[test]
fn a_local_target_has_the_permissions_of_its_account_whenever_that_appears() {
    let mut case = Case::with_values(&["localTargetNamespaces={NS}"]);
    case.home.apply(local_target("prod", "deployer"));
    case.declare("m", &[config_map("a", "1")], "");
    case.expect("m", "WaitingForTarget", "ServiceAccount deployer not found");

    // The operator itself may write ConfigMaps in this namespace.
    case.home.apply(object("v1", "ServiceAccount", "deployer"));
    case.expect("m", "Forbidden", &format!("system:serviceaccount:{}:deployer", case.name));
    assert!(case.home.try_get("ConfigMap/a").is_none());
    grant(&case, &case.home);
    case.expect("m", "Ready", "");
    let uid = case.home.uid("ConfigMap/a");
    diff(&case, &[case.manifest("m", &[config_map("a", "2")], "")], 1, &["change ConfigMap NS/a"]);

    case.home.delete("ServiceAccount/deployer");
    case.expect_target("prod", "CredentialsIncomplete", "ServiceAccount deployer not found");
    case.home.apply(object("v1", "ServiceAccount", "deployer"));
    case.deliver("m", &[config_map("a", "2")], "");
    case.operator.restart();
    case.deliver("m", &[config_map("a", "3")], "");
    assert_eq!(case.home.uid("ConfigMap/a"), uid);
    case.remove("m");
    assert!(case.home.try_get("ConfigMap/a").is_none());
}

#[test]
fn a_local_target_needs_the_flag_and_never_gets_the_operators_own_account() {
    let mut case = Case::with_values(&[]);
    let release = case.home.within(&format!("{}-release", case.name));
    let own_account = format!("{}-whenready", release.namespace);
    case.home.apply(object("v1", "ServiceAccount", "deployer"));
    case.home.apply(local_target("prod", "deployer"));
    case.expect_target("prod", "CredentialsNotAllowed", "--local-target-namespaces does not list");

    case.upgrade(&["namespaces={NS,NS-release}", "localTargetNamespaces={NS-release}"]);
    release.apply(local_target("own", &own_account));
    expect(&release, "ClusterTarget/own", "CredentialsNotAllowed", "is the operator's own");
    case.expect_target("prod", "CredentialsNotAllowed", "--local-target-namespaces does not list");
    let as_operator = Api::new(&HOME.server.url(), &release.token(&own_account)).within(&case.name);
    let refusal =
        as_operator.request("POST", &as_operator.path("ServiceAccount/deployer/token"), &json!({"spec": {}}));
    assert_eq!(refusal.unwrap_err().code, 403);
}

#[test]
fn a_copy_to_the_management_cluster_leaves_its_own_source_alone() {
    let case = Case::with_values(&["localTargetNamespaces={NS}"]);
    let other = case.home.create_namespace(&format!("{}-b", case.name));
    case.home.apply(object("v1", "ServiceAccount", "deployer"));
    grant(&case, &case.home);
    grant(&case, &other);
    case.home.apply(credentials("prod", &HOME.server.url()));
    let source = case.home.apply(secret("pull", &[("key", "1")]));
    let copy = json!({"secretRef": {"name": "pull"}, "namespaces": [case.name, other.namespace]});
    for target in [local_target("prod", "deployer"), target("prod")] {
        case.home.apply(target);
        case.expect_target("prod", "Connected", "");
        case.deliver("m", &[], json!({"manifests": null, "copy": [copy], "adoptionPolicy": "TakeOver"}));
        assert_eq!(other.get("Secret/pull")["data"], source["data"]);
        case.remove("m");
        assert_eq!(case.home.get("Secret/pull"), source);
    }
}

#[test]
fn the_api_server_and_validate_refuse_a_target_with_two_origins_or_none() {
    let case = Case::bare();
    for (spec, cause) in [
        ("{local: null, suspend: true}", "set exactly one of secretRef and local"),
        ("{secretRef: {name: a}}", "set exactly one of secretRef and local"),
        ("{server: 'https://127.0.0.1:1'}", "cannot be used with local"),
        ("{local: null, secretRef: {key: a}}", "secretRef.name"),
    ] {
        let wrong = local_target("prod", "deployer").with(format!("spec: {spec}"));
        let refusal = case.home.try_apply(&wrong).unwrap_err().message;
        let output = whenready(&case, "validate -f -", &wrong);
        assert!(
            refusal.contains(cause) && output.code == 1 && output.stdout.contains(cause),
            "{refusal} {output:?}"
        );
    }
}

#[test]
fn a_secret_of_another_namespace_needs_the_flag_on_the_operator_and_on_diff() {
    let mut case = Case::with_values(&[]);
    let other = case.home.create_namespace(&format!("{}-b", case.name));
    case.home.apply(target("prod").with(json!({"spec": {"secretRef": {"namespace": other.namespace}}})));
    let manifest = case.manifest("m", &[config_map("a", "1")], "");
    case.home.apply(&manifest);
    case.expect_target("prod", "CredentialsNotAllowed", "the operator's --fleet-namespaces does not list");
    case.upgrade(&["fleetNamespaces={NS}"]);
    case.expect_target("prod", "CredentialsNotAllowed", "--namespaces does not list the Secret's namespace");

    case.upgrade(&["fleetNamespaces={NS}", "namespaces={NS,NS-b}"]);
    case.home.apply(credentials("prod", &case.proxy.url()));
    case.expect_target("prod", "SecretNotFound", &format!("Secret {}/prod not found", other.namespace));
    other.apply(credentials("prod", &case.proxy.url()));
    case.expect("m", "Ready", "");
    diff(&case, std::slice::from_ref(&manifest), 2, &["this command's --fleet-namespaces does not list"]);
    whenready(&case, &format!("diff --fleet-namespaces {} -f -", case.name), &manifest).success();

    case.upgrade(&["namespaces={NS,NS-b}"]);
    case.expect("m", "WaitingForTarget", "--fleet-namespaces");
    assert_eq!(case.value("a"), "1");
}
