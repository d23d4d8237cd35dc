//! The Terraform examples: from nothing to a ClusterIssuer in one apply, and back.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use testbed::{NODE_ADDRESS, Node, installed, objects::has_reason, project_path, run, scratch, tool};

use crate::{IMAGE, copy};

/// A copy of one of `terraform/examples`, initialised.
struct Example {
    folder: PathBuf,
}

impl Example {
    fn new(name: &str, variables: &Value) -> Self {
        let root = scratch("terraform");
        copy("terraform", &root.join("terraform"));
        for name in ["charts", "scripts", ".tools"] {
            symlink(project_path(name), root.join(name)).unwrap();
        }
        let example = Self { folder: root.join("terraform/examples").join(name) };
        std::fs::write(example.folder.join("terraform.tfvars.json"), variables.to_string()).unwrap();
        let plugins = std::env::var_os("TERRAFORM_PLUGINS")
            .map_or(installed("e2e").with_file_name("plugins"), Into::into);
        example.terraform(&format!("init -plugin-dir={}", plugins.display()));
        example.terraform("validate");
        example
    }

    /// `TERRAFORM` can name OpenTofu, with its providers in `TERRAFORM_PLUGINS`.
    fn terraform(&self, arguments: &str) -> String {
        let mut command =
            tool(std::env::var_os("TERRAFORM").map_or(installed("e2e").join("terraform"), Into::into));
        command.current_dir(&self.folder).args(arguments.split(' ')).arg("-no-color");
        command.envs([("PATH", "/usr/bin:/bin"), ("CHECKPOINT_DISABLE", "1"), ("TMPDIR", "/run")]);
        run(&mut command, "").success()
    }

    fn output(&self, name: &str) -> String {
        let outputs: Value = serde_json::from_str(&self.terraform("output -json")).unwrap();
        outputs[name]["value"].as_str().unwrap().to_owned()
    }
}

pub fn without_operator(_: &Node) {
    let example = Example::new("apply", &json!({"program": crate::image().join("root/whenready")}));
    let kubectl = |arguments: &str| {
        run(tool("kubectl").env("KUBECONFIG", example.output("kubeconfig")).args(arguments.split(' ')), "")
    };

    let printed = example.terraform("apply -auto-approve");
    assert!(printed.contains("issuers: Ready: 2 objects applied and healthy"), "{printed}");
    kubectl("get clusterissuer/selfsigned").success();
    let kubeconfig = std::fs::read_to_string(example.output("kubeconfig")).unwrap();
    let token = kubectl("config view --raw -o jsonpath={.users[0].user.token}").success();
    let state = std::fs::read_to_string(example.folder.join("terraform.tfstate")).unwrap();
    let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, kubeconfig);
    assert!([printed, state].iter().all(|text| !text.contains(&token) && !text.contains(&encoded[..100])));
    example.terraform("plan -detailed-exitcode");

    let issuer = example.folder.join("issuer.yaml");
    std::fs::write(
        &issuer,
        std::fs::read_to_string(&issuer).unwrap().replace("name: selfsigned", "name: other"),
    )
    .unwrap();
    example.terraform("apply -auto-approve");
    assert_eq!(kubectl("get clusterissuers -o name").success(), "clusterissuer.cert-manager.io/other\n");

    kubectl("config set-credentials admin --token=expired").success();
    assert!(kubectl("get namespaces").stderr.contains("You must be logged in"));
    assert!(example.terraform("destroy -auto-approve").contains("2 destroyed"));
}

/// The node is running already, but Terraform learns how to reach it only during the apply. It also outlives the
/// destroy, so that the test can see what is left.
pub fn single_cluster(node: &Node) {
    let commands = json!({
        "create": format!(r#"cp '{}' "$KUBECONFIG""#, node.server.kubeconfig_path().display()),
        "delete": r#"rm "$KUBECONFIG""#,
    });
    let (example, api) = (
        Example::new("single-cluster", &json!({"commands": commands, "image_repository": IMAGE})),
        node.server.api(),
    );

    example.terraform("apply -auto-approve");
    api.get("ClusterIssuer.cert-manager.io/selfsigned");
    assert_eq!(example.output("api_address"), NODE_ADDRESS);
    example.terraform("plan -detailed-exitcode");

    example.terraform("destroy -auto-approve");
    for object in [
        "ClusterIssuer.cert-manager.io/selfsigned",
        "Namespace/bootstrap",
        "ClusterRoleBinding/whenready-deployer:bootstrap",
    ] {
        assert_eq!(api.try_get(object), None);
    }
    assert!(api.within("whenready").list("Deployment").is_empty());
    let is_applied =
        |request: &testbed::Request| request.is_write() && request.uri.contains("/clusterissuers/");
    let writers: Vec<_> =
        node.server.requests().into_iter().filter(is_applied).map(|request| request.user).collect();
    assert!(
        writers.len() >= 2 && writers.iter().all(|user| user == "system:serviceaccount:bootstrap:deployer"),
        "{writers:?}"
    );
    // whenready keeps CRDs, and the other stories share the node.
    api.delete("CustomResourceDefinition/clusterissuers.cert-manager.io");
}

pub fn management_cluster(node: &Node) {
    let example = Example::new(
        "local",
        &json!({"image_repository": IMAGE, "address": NODE_ADDRESS, "kubeconfig": node.server.kubeconfig_path()}),
    );
    let terraform = |arguments: &str| example.terraform(arguments);
    let kubeconfig = || example.output("kubeconfig");
    let issuer = |kubeconfig: &str| {
        let arguments =
            ["--kubeconfig", kubeconfig, "get", "clusterissuer/selfsigned", "-o", "jsonpath={.metadata.uid}"];
        run(tool("kubectl").args(arguments), "").success()
    };

    terraform("apply -auto-approve");
    let first = kubeconfig();
    let uid = issuer(&first);
    // The image has no time zone files, and an unknown zone would be `InvalidTarget`.
    let target = node.server.api().get("ClusterTarget/local");
    assert!(
        target["spec"]["windows"][0]["timeZone"] == "Europe/Lisbon" && has_reason(&target, "Connected"),
        "{target}"
    );
    let token = std::fs::read_to_string(Path::new(&first).with_file_name("token")).unwrap();
    assert!(
        !std::fs::read_to_string(example.folder.join("terraform.tfstate")).unwrap().contains(token.trim())
    );
    terraform("plan -detailed-exitcode");

    terraform("apply -auto-approve -replace=terraform_data.cluster");
    let second = kubeconfig();
    assert_ne!(issuer(&second), uid);
    terraform("plan -detailed-exitcode");

    let home = node.server.api();
    let destroy = |expected_event: &str| {
        terraform("destroy -auto-approve");
        assert!(
            ["ClusterTarget", "ManagedManifest", "Delivery"].iter().all(|kind| home.list(kind).is_empty())
        );
        let is_it = |event: &Value| {
            event["reason"] == expected_event
                && event["message"].to_string().contains("ClusterIssuer selfsigned")
        };
        assert!(home.list("Event").iter().any(is_it), "no {expected_event} event");
    };
    destroy("Pruned");

    terraform("apply -auto-approve");
    let third = kubeconfig();
    let mut stop = tool(example.folder.join("cluster.sh"));
    run(
        stop.current_dir(&example.folder)
            .env("PATH", "/usr/bin:/bin")
            .arg("stop")
            .arg(Path::new(&third).parent().unwrap()),
        "",
    )
    .success();
    destroy("Abandoned");
}
