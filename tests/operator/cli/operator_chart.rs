//! The optional parts of the operator's own chart.

use crate::support::*;

#[test]
fn the_built_in_roles_can_read_and_write_the_resources_only_if_the_chart_says_so() {
    let mut server = Server::started();
    server.start_controllers();
    let management = Management::on(server, BINARY);
    let home = management.server.api();
    let [view, edit, admin] = ["view", "edit", "admin"].map(|role| {
        let role_ref = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let subject = json!({"kind": "ServiceAccount", "name": role, "namespace": "default"});
        home.apply(object("v1", "ServiceAccount", role));
        home.apply(
            object("rbac.authorization.k8s.io/v1", "RoleBinding", role)
                .with(json!({"roleRef": role_ref, "subjects": [subject]})),
        );
        Api::new(&management.server.url(), &home.token(role))
    });
    let until_allowed = |user: &Api, resource: Value| {
        until("the role may write it", || user.try_apply(&resource).map_err(|refusal| refusal.message));
    };
    let is_refused = |user: &Api, resource: Value| user.try_apply(resource).unwrap_err().code == 403;

    let is_aggregated = |role: &Value| {
        role["metadata"]["labels"].to_string().contains("aggregate-to")
            && role["rules"].to_string().contains("whenready.dev")
    };
    assert!(!home.list("ClusterRole").iter().any(is_aggregated));
    assert_eq!(view.request("GET", &home.path("ManagedManifest"), &Value::Null).unwrap_err().code, 403);

    management.install("whenready", &["aggregatedRoles.view=true"]);
    for kind in ["ClusterTarget", "TargetGenerator", "ManagedManifest", "Delivery"] {
        for user in [&view, &edit, &admin] {
            until("the role may list it", || {
                user.request("GET", &home.path(kind), &Value::Null).map_err(|refusal| refusal.message)
            });
        }
    }
    assert!([&view, &edit, &admin].iter().all(|user| is_refused(user, target("a"))));

    management.install("whenready", &["aggregatedRoles.admin=true"]);
    until_allowed(&admin, target("a"));
    assert!(is_refused(&edit, target("a")));

    management.install("whenready", &["aggregatedRoles.edit=true"]);
    for resource in [target("b"), generator("b"), manifest("b", "b", &[config_map("a", "")])] {
        until_allowed(&edit, resource);
    }
    assert!(is_refused(&view, target("b")));
    assert!(is_refused(&edit, object("whenready.dev/v1alpha1", "Delivery", "b")));
    let status = edit.request("PUT", &home.path("ClusterTarget/b/status"), &home.get("ClusterTarget/b"));
    assert_eq!(status.unwrap_err().code, 403);
}

#[test]
fn the_network_policy_selects_the_pod_and_restricts_egress_only_when_it_has_rules() {
    let mut case = Case::with_values(&[]);
    let release = case.home.within(&format!("{}-release", case.name));
    assert!(release.list("NetworkPolicy").is_empty());

    case.upgrade(&["networkPolicy.enabled=true"]);
    let spec = release.list("NetworkPolicy")[0]["spec"].take();
    assert_eq!(spec["podSelector"], release.list("Deployment")[0]["spec"]["selector"]);
    assert_eq!(spec["ingress"], json!([{"ports": [{"protocol": "TCP", "port": 8080}]}]));
    assert_eq!(spec["egress"], json!([{}]));

    case.upgrade(&[
        "networkPolicy.enabled=true",
        "networkPolicy.from[0].namespaceSelector.matchLabels.team=monitoring",
        "networkPolicy.egress[0].to[0].ipBlock.cidr=192.0.2.0/24",
    ]);
    let spec = release.list("NetworkPolicy")[0]["spec"].take();
    assert_eq!(
        spec["ingress"][0]["from"],
        json!([{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}])
    );
    assert_eq!(spec["egress"], json!([{"to": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]));
}

#[test]
fn extra_volumes_are_mounted_in_the_operator_and_never_in_the_renderer() {
    for (has_renderer, mounts) in [(true, json!(["socket", "ca"])), (false, json!(["ca"]))] {
        let values = json!({
            "renderer": {"enabled": has_renderer},
            "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
            "extraVolumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        });
        let arguments =
            ["template", "charts/whenready", "--show-only=templates/deployment.yaml", "--values=-"];
        let rendered = run(tool("helm").args(arguments), values.to_string()).success();
        let pod = documents(&rendered).remove(0)["spec"]["template"]["spec"].take();
        let names = |list: &Value| -> Vec<Value> {
            list.as_array().into_iter().flatten().map(|entry| entry["name"].clone()).collect()
        };
        assert!(names(&pod["volumes"]).contains(&json!("ca")));
        assert_eq!(json!(names(&pod["containers"][0]["volumeMounts"])), mounts);
        assert!(!names(&pod["containers"][1]["volumeMounts"]).contains(&json!("ca")));
    }
}

#[test]
fn on_gke_autopilot_the_containers_request_the_memory_that_they_may_use() {
    let requests = |arguments: &[&str]| {
        let rendered =
            run(tool("helm").args(["template", "a", "charts/whenready"]).args(arguments), "").success();
        let deployment =
            documents(&rendered).into_iter().find(|object| object["kind"] == "Deployment").unwrap();
        json!([0, 1].map(
            |index| &deployment["spec"]["template"]["spec"]["containers"][index]["resources"]["requests"]
        ))
    };
    let with_memory =
        |amounts: [&str; 2]| json!(amounts.map(|memory| json!({"cpu": "10m", "memory": memory})));
    assert_eq!(requests(&[]), with_memory(["32Mi", "16Mi"]));
    assert_eq!(requests(&["--api-versions=auto.gke.io/v1"]), with_memory(["512Mi", "1Gi"]));
    assert_eq!(
        requests(&["--api-versions=auto.gke.io/v1", "--set=resources.limits=null"]),
        with_memory(["32Mi", "1Gi"])
    );
}
