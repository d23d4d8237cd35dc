//! `make e2e`: the image as a real pod, installed and used through Helm, Terraform and Argo CD.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod argocd;
mod charts;
mod helm;
mod terraform;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use testbed::{Node, installed, project_path, run, scratch, tool};

const IMAGE: &str = "localhost/whenready";

type Story = fn(&Node);

fn main() {
    let only = std::env::args().nth(1);
    let node = Node::start(&build_images());
    for name in ["default", "whenready"] {
        let restricted = "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}";
        node.server.api().create_namespace(name).patch(&format!("Namespace/{name}"), restricted);
    }
    let stories: [(&str, Story); 5] = [
        ("single", terraform::single_cluster),
        ("helm", helm::story),
        ("charts", charts::story),
        ("terraform", terraform::management_cluster),
        ("argocd", argocd::story),
    ];
    let chosen: Vec<_> = stories
        .into_iter()
        .filter(|(name, _)| only.as_ref().is_none_or(|only| only.contains(name)))
        .collect();
    assert!(!chosen.is_empty(), "the stories are single, helm, charts, terraform and argocd");
    for (name, story) in chosen {
        let started = Instant::now();
        story(&node);
        println!("{name}: ok, in {} s", started.elapsed().as_secs());
    }
}

/// The Dockerfile's last stage, over what `scripts/e2e.sh` built in place of its first.
fn build_images() -> [PathBuf; 2] {
    let (folder, built) = (scratch("images"), project_path(".tools/image"));
    std::fs::write(folder.join("policy.json"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)
        .unwrap();
    std::fs::write(
        folder.join("pause"),
        "FROM scratch\nCOPY --from=build /pause /pause\nENTRYPOINT [\"/pause\"]\n",
    )
    .unwrap();
    // No step needs a network, but buildah looks for its network helper all the same.
    let helpers =
        format!("engine.helper_binaries_dir = ['{}']", project_path(".tools/node/usr/lib/podman").display());
    std::fs::write(folder.join("containers.conf"), helpers).unwrap();
    let buildah = |verb: &str, arguments: &[&str]| {
        let mut command = tool(installed("e2e").join("buildah"));
        command
            .current_dir(&folder)
            .env("TMPDIR", &folder)
            .env("CONTAINERS_CONF", folder.join("containers.conf"))
            .arg("--root")
            .arg(folder.join("storage"));
        run(
            command.args(["--storage-driver=vfs", verb, "--signature-policy=policy.json"]).args(arguments),
            "",
        )
        .success();
    };
    [(project_path("Dockerfile"), &*format!("{IMAGE}:0.1.0")), (folder.join("pause"), "localhost/pause:1")]
        .map(|(file, tag)| {
            let (archive, context) =
                (scratch("image").join("image.tar"), format!("--build-context=build={}", built.display()));
            buildah(
                "build",
                &[
                    "--isolation=chroot",
                    "--pull=never",
                    &context,
                    "--file",
                    file.to_str().unwrap(),
                    "--tag",
                    tag,
                    scratch("empty").to_str().unwrap(),
                ],
            );
            buildah("push", &[tag, &format!("docker-archive:{}:{tag}", archive.display())]);
            archive
        })
}

/// Copies the contents of a folder of the project.
fn copy(folder: &str, to: &Path) {
    run(tool("/bin/cp").arg("-r").arg(project_path(folder).join(".")).arg(to), "").success();
}
