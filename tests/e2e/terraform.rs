//! The local example: from nothing to a ClusterIssuer in one apply, and back.

use std::{os::unix::fs::symlink, path::Path};

use serde_json::Value;
use testbed::{NODE_ADDRESS, Node, installed, project_path, run, scratch, tool};

use crate::{IMAGE, copy};

pub fn story(node: &Node) {
    let (root, tools) = (scratch("terraform"), installed("e2e"));
    copy("terraform", &root.join("terraform"));
    ["charts", "scripts", ".tools"]
        .iter()
        .for_each(|name| symlink(project_path(name), root.join(name)).unwrap());
    let example = root.join("terraform/examples/local");
    // `TERRAFORM` can name OpenTofu, with its providers in `TERRAFORM_PLUGINS`.
    let program = std::env::var_os("TERRAFORM").map_or(tools.join("terraform"), Into::into);
    let plugins = std::env::var_os("TERRAFORM_PLUGINS").map_or(tools.with_file_name("plugins"), Into::into);
    let terraform = |arguments: &str| {
        let mut command = tool(&program);
        command.current_dir(&example).args(arguments.split(' ')).arg("-no-color");
        command.envs([("PATH", "/usr/bin:/bin"), ("CHECKPOINT_DISABLE", "1"), ("TMPDIR", "/run")]);
        command.envs([("TF_VAR_image_repository", IMAGE), ("TF_VAR_address", NODE_ADDRESS)]);
        run(command.env("TF_VAR_kubeconfig", node.server.kubeconfig_path()), "").success()
    };
    let kubeconfig = || {
        serde_json::from_str::<Value>(&terraform("output -json")).unwrap()["kubeconfig"]["value"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let issuer = |kubeconfig: &str| {
        let arguments =
            ["--kubeconfig", kubeconfig, "get", "clusterissuer/selfsigned", "-o", "jsonpath={.metadata.uid}"];
        run(tool("kubectl").args(arguments), "").success()
    };
    terraform(&format!("init -plugin-dir={}", plugins.display()));
    terraform("validate");

    terraform("apply -auto-approve");
    let first = kubeconfig();
    let uid = issuer(&first);
    let token = std::fs::read_to_string(Path::new(&first).with_file_name("token")).unwrap();
    assert!(!std::fs::read_to_string(example.join("terraform.tfstate")).unwrap().contains(token.trim()));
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
    let mut stop = tool(example.join("cluster.sh"));
    run(
        stop.current_dir(&example)
            .env("PATH", "/usr/bin:/bin")
            .arg("stop")
            .arg(Path::new(&third).parent().unwrap()),
        "",
    )
    .success();
    destroy("Abandoned");
}
