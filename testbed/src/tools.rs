//! Finding and running the real tools.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::scratch;

/// The folder with the programs of a set that `scripts/tools.sh` knows.
pub fn installed(set: &'static str) -> PathBuf {
    static FOLDERS: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());
    let install = || {
        std::fs::create_dir_all(project_path(".tools")).unwrap();
        let lock = File::create(project_path(".tools/lock")).unwrap();
        lock.lock().unwrap();
        let output = Command::new(project_path("scripts/tools.sh")).arg(set).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    };
    FOLDERS.lock().entry(set).or_insert_with(install).clone()
}

pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(relative)
}

/// A command with an empty environment. What `KUBEBUILDER_ASSETS` holds wins over the pinned tools.
pub fn tool(name: impl AsRef<Path>) -> Command {
    let assets =
        std::env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let in_assets = assets.map(|folder| {
        assert!(
            folder.is_dir(),
            "KUBEBUILDER_ASSETS is {}, which is no folder; fix or unset it",
            folder.display()
        );
        folder.join(&name)
    });
    let path = if name.as_ref().is_absolute() {
        name.as_ref().to_owned()
    } else {
        in_assets.filter(|path| path.exists()).unwrap_or_else(|| installed("test").join(name))
    };
    let mut command = Command::new(path);
    command.env_clear().env("HOME", scratch("home")).current_dir(project_path(""));
    command
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Above any timeout that a test gives a command.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(20);

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || stdin.write_all(&input).ok());
    let (id, (finished, output)) = (Pid::from_child(&child), mpsc::channel());
    std::thread::spawn(move || finished.send(child.wait_with_output()).ok());
    let Ok(output) = output.recv_timeout(COMMAND_TIMEOUT) else {
        kill_process(id, Signal::KILL).ok();
        panic!("gave up waiting for {command:?}");
    };
    let output = output.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}
