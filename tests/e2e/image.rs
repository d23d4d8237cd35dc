//! The image that `make image` has built can be pushed, and the Dockerfile's last stage makes the same of its files.

use std::path::{Path, PathBuf};

use serde_json::Value;
use testbed::{Node, Port, Process, installed, project_path, run, scratch, tool, until};

/// Where `scripts/image.sh` leaves its results.
pub fn image() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("image")
}

struct Buildah(PathBuf);

impl Buildah {
    /// Builds the image `localhost/NAME:1`, with the files of `built` in place of the stage `build`.
    fn build(name: &str, dockerfile: &Path, built: &Path) -> Self {
        let buildah = Self(scratch("images"));
        std::fs::write(buildah.0.join("policy.json"), r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)
            .unwrap();
        // No step needs a network, but buildah looks for its network helper all the same.
        let helpers = format!(
            "engine.helper_binaries_dir = ['{}']",
            project_path(".tools/node/usr/lib/podman").display()
        );
        std::fs::write(buildah.0.join("containers.conf"), helpers).unwrap();
        let [built, dockerfile, context] =
            [built, dockerfile, &scratch("empty")].map(|path| path.display().to_string());
        buildah.run(&format!(
            "build --signature-policy=policy.json --isolation=chroot --pull=never --build-context=build={built} \
             --file={dockerfile} --tag=localhost/{name}:1 {context}"
        ));
        buildah
    }

    fn run(&self, arguments: &str) -> String {
        let mut command = tool(installed("e2e").join("buildah"));
        command
            .current_dir(&self.0)
            .env("TMPDIR", &self.0)
            .env("CONTAINERS_CONF", self.0.join("containers.conf"));
        run(
            command
                .arg("--root")
                .arg(self.0.join("storage"))
                .arg("--storage-driver=vfs")
                .args(arguments.split(' ')),
            "",
        )
        .success()
    }
}

pub fn pause_image() -> PathBuf {
    let (dockerfile, archive) = (scratch("pause").join("Dockerfile"), scratch("image").join("image.tar"));
    std::fs::write(&dockerfile, "FROM scratch\nCOPY --from=build /pause /pause\nENTRYPOINT [\"/pause\"]\n")
        .unwrap();
    let push = format!(
        "push --signature-policy=policy.json pause:1 docker-archive:{}:localhost/pause:1",
        archive.display()
    );
    Buildah::build("pause", &dockerfile, &project_path(".tools/image")).run(&push);
    archive
}

pub fn story(_: &Node) {
    let (port, crane) = (Port::reserve(), || tool(installed("registry").join("crane")));
    let address = format!("127.0.0.1:{}", port.number);
    let _registry = Process::spawn(
        crane().args(["registry", "serve", "--address", &address]),
        &scratch("registry").join("log"),
    );
    until("the registry answers", || {
        std::net::TcpStream::connect(&address).map_err(|error| error.to_string())
    });
    let name = format!("{address}/whenready:1");
    run(
        std::process::Command::new("make")
            .arg("image")
            .arg(format!("IMAGE={name}"))
            .current_dir(project_path("")),
        "",
    )
    .success();
    run(crane().args(["validate", "--remote", &name]), "").success();
    let pushed: Value = serde_json::from_str(&run(crane().args(["config", &name]), "").success()).unwrap();

    let built = scratch("built");
    let root = built.join("src/target/image/root");
    std::fs::create_dir_all(&root).unwrap();
    crate::copy(&image().join("root").to_string_lossy(), &root);
    let inspected = Buildah::build("whenready", &project_path("Dockerfile"), &built)
        .run("inspect --type=image whenready:1");
    let mut config = serde_json::from_str::<Value>(&inspected).unwrap()["OCIv1"]["config"].take();
    config["Env"].as_array_mut().unwrap().retain(|variable| !variable.to_string().contains("PATH="));
    for field in ["Env", "User", "Entrypoint", "Cmd"] {
        assert_eq!(config[field], pushed["config"][field]);
    }
}
