//! A cluster with one node that runs real pods. It needs the namespaces that `scripts/e2e.sh` makes.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::{
    Process, Server, objects::condition, project_path, proxy::expose, require, run, scratch, tool, until,
};

/// The one address that pods can reach. It is also that of the Service `kubernetes`, so no kube-proxy is needed.
pub const NODE_ADDRESS: &str = "10.96.0.1";

pub struct Node {
    pub server: Server,
    _processes: Vec<Process>,
}

impl Node {
    /// `images` are archives. One of them must be `localhost/pause:1`.
    pub fn start(images: &[PathBuf]) -> Self {
        let mut server = Server::planned();
        server.flags = vec![
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            "--kubelet-preferred-address-types=InternalIP".into(),
        ];
        server.start();
        expose(&server, (NODE_ADDRESS, 443));

        let (folder, packages) = (scratch("node"), project_path(".tools/node"));
        let spawn = |command: &mut Command, name: &str| {
            command
                .env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", packages.join("usr/bin").display()));
            Process::spawn(command.current_dir(server.folder()), &folder.join(format!("{name}.log")))
        };
        configure(&folder, &packages);
        let socket = folder.join("containerd.sock");
        let mut processes = vec![spawn(
            tool(packages.join("usr/bin/containerd")).arg("--config").arg(folder.join("containerd.toml")),
            "containerd",
        )];
        for image in images {
            until("the image is imported", || {
                processes[0].assert_alive();
                let output = run(
                    tool(packages.join("usr/bin/ctr"))
                        .arg("--address")
                        .arg(&socket)
                        .args(["-n", "k8s.io", "images", "import"])
                        .arg(image),
                    "",
                );
                require(output.code == 0, output.stderr)
            });
        }
        let alone = ["--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"];
        let in_folder = |flag: &str, name: &str| format!("--{flag}={}", folder.join(name).display());
        let controllers = [
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=server.key",
            &in_folder("flex-volume-plugin-dir", "volumes"),
        ];
        let kubelet = [
            in_folder("config", "kubelet.yaml"),
            in_folder("root-dir", "kubelet"),
            in_folder("cert-dir", "pki"),
            format!("--node-ip={NODE_ADDRESS}"),
        ];
        processes.extend([
            spawn(tool("kube-controller-manager").args(alone).args(controllers), "kube-controller-manager"),
            spawn(tool("kube-scheduler").args(alone), "kube-scheduler"),
            spawn(
                tool("kubelet").args(["--kubeconfig=kubeconfig", "--hostname-override=node"]).args(kubelet),
                "kubelet",
            ),
        ]);
        let api = server.api();
        until("the node is Ready", || {
            processes.iter_mut().for_each(Process::assert_alive);
            let node = api.try_get("Node/node").unwrap_or_default();
            require(condition(&node, "Ready")["status"] == "True", &node["status"]["conditions"])
        });
        Self { server, _processes: processes }
    }

    /// The address at which pods reach another cluster.
    pub fn route_to(&self, other: &Server) -> String {
        expose(other, (NODE_ADDRESS, other.port.number));
        format!("https://{NODE_ADDRESS}:{}", other.port.number)
    }
}

/// No cgroup is made and no global setting is written, so resource limits are not enforced.
fn configure(folder: &Path, packages: &Path) {
    let (here, packages) = (folder.display(), packages.display());
    let containerd = format!(
        r#"version = 2
root = "{here}/images"
state = "{here}/state"
grpc.address = "{here}/containerd.sock"
plugins."io.containerd.internal.v1.opt".path = "{here}/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni.bin_dir = "{packages}/usr/lib/cni"
cni.conf_dir = "{here}"
containerd.runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", options = {{ BinaryName = "{here}/runc" }} }}
"#
    );
    let addresses = json!({
        "type": "host-local",
        "subnet": "10.244.0.0/24",
        "routes": [{"dst": format!("{NODE_ADDRESS}/32")}],
    });
    let network =
        json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{here}/containerd.sock"), "volumePluginDir": format!("{here}/volumes"),
        "featureGates": {"KubeletInUserNamespace": true}, "protectKernelDefaults": true, "oomScoreAdj": 0,
        "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "makeIPTablesUtilChains": false, "failSwapOn": false,
        "evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100, "resolvConf": "",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
    });
    let runc = format!("#!/bin/sh\nexec '{packages}/usr/sbin/runc' --rootless=true \"$@\"\n");
    for (name, content) in [
        ("containerd.toml", containerd),
        ("pods.conflist", network.to_string()),
        ("kubelet.yaml", kubelet.to_string()),
        ("runc", runc),
    ] {
        fs::write(folder.join(name), content).unwrap();
    }
    fs::set_permissions(folder.join("runc"), fs::Permissions::from_mode(0o755)).unwrap();
}
