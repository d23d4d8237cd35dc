//! `make e2e`: the image as a real pod, installed and used through Helm, Terraform and Argo CD.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod argocd;
mod charts;
mod helm;
mod image;
mod terraform;

use std::{path::Path, time::Instant};

use testbed::{Node, project_path, run, tool};

use self::image::{image, pause_image};

const IMAGE: &str = "localhost/whenready";

type Story = fn(&Node);

fn main() {
    let only = std::env::args().nth(1);
    let node = Node::start(&[image().join("whenready.tar"), pause_image()]);
    for name in ["default", "whenready"] {
        let restricted = "metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}";
        node.server.api().create_namespace(name).patch(&format!("Namespace/{name}"), restricted);
    }
    let stories: [(&str, Story); _] = [
        ("image", image::story),
        ("apply", terraform::without_operator),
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
    assert!(!chosen.is_empty(), "the stories are image, apply, single, helm, charts, terraform and argocd");
    for (name, story) in chosen {
        let started = Instant::now();
        story(&node);
        println!("{name}: ok, in {} s", started.elapsed().as_secs());
    }
}

/// Copies the contents of a folder of the project.
fn copy(folder: &str, to: &Path) {
    run(tool("/bin/cp").arg("-r").arg(project_path(folder).join(".")).arg(to), "").success();
}
