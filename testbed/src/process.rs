//! Processes, ports and folders that go away with us, however we end.

use std::{
    ffi::OsStr,
    fs::File,
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
};

use parking_lot::Mutex;
pub use rustix::process::Signal;
use tokio::net::TcpSocket;

/// Runs a shell command when this process ends, even by `kill -9`: its end closes the pipe.
struct Watchdog(Child);

impl Watchdog {
    fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _; {script}"), "sh"]).arg(argument).process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn disarm(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

static ROOT: LazyLock<(PathBuf, Mutex<Watchdog>)> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("whenready-").tempdir().unwrap().keep();
    let watchdog = Watchdog::new(r#"sleep 1; rm -rf "$1""#, &root);
    (root, Mutex::new(watchdog))
});

/// A new, empty folder.
pub fn scratch(name: &str) -> PathBuf {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let path = ROOT.0.join(format!("{name}-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
    std::fs::create_dir(&path).unwrap();
    path
}

/// Lets the processes and all folders outlive us. Returns the shell command that ends them.
pub fn keep_running(processes: Vec<Process>) -> String {
    ROOT.1.lock().disarm();
    let ids = processes.into_iter().map(|mut process| {
        process.watchdog.disarm();
        std::mem::ManuallyDrop::new(process).id().to_string()
    });
    format!("kill -9 {}; rm -r {}", ids.collect::<Vec<_>>().join(" "), ROOT.0.display())
}

/// A child process, which is killed when this value is dropped.
pub struct Process {
    child: Child,
    watchdog: Watchdog,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            watchdog: Watchdog::new(r#"kill -9 "$1""#, child.id().to_string()),
            child,
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// `VmRSS` or `VmHWM`, in MiB. Linux only.
    pub fn memory(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        // The process has ended, so the system may give its ID to another one.
        self.watchdog.disarm();
        Some(status)
    }

    pub fn assert_alive(&mut self) {
        if let Some(status) = self.exited() {
            panic!("a process ended with {status}:\n{}", self.log());
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.watchdog.disarm();
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A loopback TCP port that stays ours while nothing listens on it.
///
/// It is below the range that the system hands out, and every testbed claims a port by binding its
/// UDP twin. So there is no race between choosing it and listening.
pub struct Port {
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        loop {
            let number = fastrand::u16(20_000..32_000);
            if let Ok(claim) = UdpSocket::bind(("127.0.0.1", number))
                && is_free(number)
            {
                return Self { number, _claim: claim };
            }
        }
    }

    /// Returns the whole HTTP response, or an empty string if the request fails.
    pub fn get(&self, path: &str) -> String {
        let mut answer = String::new();
        if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", self.number)) {
            stream.set_read_timeout(Some(crate::TIMEOUT)).unwrap();
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
                .and_then(|()| stream.read_to_string(&mut answer))
                .ok();
        }
        answer
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.number)
    }
}

/// This must not listen. A child that another thread is starting holds all our sockets for a moment, and
/// a listener among them would keep the port from whoever has reserved it.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], port).into()).is_ok()
}
