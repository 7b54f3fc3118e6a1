use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, Process, eventually, isolated, wavegate};

/// How a server differs from one with default settings.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    /// A command that is given the server's own, and becomes it.
    pub wrapper: Vec<&'static str>,
    /// The data folder, if it must be in a certain place.
    pub data: Option<PathBuf>,
}

impl Setup {
    fn data_folder(&self, folder: &Path) -> PathBuf {
        self.data.clone().unwrap_or_else(|| folder.join("data"))
    }

    /// Hides every driver, which also makes a server start sooner.
    pub fn without_drivers() -> Self {
        let env = [
            ("CUDA_VISIBLE_DEVICES", "-1"),
            ("OCL_ICD_VENDORS", "/nonexistent/"),
            ("OCL_ICD_FILENAMES", "/nonexistent.so"),
        ];
        Self { env: env.map(|(name, value)| (name, value.to_owned())).into(), ..Self::default() }
    }
}

/// `wavegate serve` on a free loopback port, with a data folder of its own.
pub struct Server {
    running: Running,
    setup: Setup,
    folder: TempDir,
}

impl Server {
    /// The server for every test that does it no harm. Each keeps to tenants of its own.
    pub fn shared() -> &'static Self {
        // Two workers, so that what one of them changes has to reach the other.
        static SHARED: LazyLock<Server> = LazyLock::new(|| {
            Server::start(Setup { args: vec!["--workers=2".into()], ..Setup::default() })
        });
        &SHARED
    }

    pub fn start(setup: Setup) -> Self {
        let folder = TempDir::with_prefix("wavegate-test-").unwrap();
        Self { running: Running::start(&setup, folder.path()), setup, folder }
    }

    /// Starts a server that has ended again, on the same data and a new port.
    pub fn restart(&mut self) {
        self.running = Running::start(&self.setup, self.folder.path());
    }

    /// Asks the server to shut down, and waits until it has.
    pub fn terminate(&mut self) -> ExitStatus {
        self.running.end(Signal::TERM)
    }

    pub fn kill(&mut self) {
        self.running.end(Signal::KILL);
    }

    pub fn url(&self) -> &str {
        &self.running.url
    }

    pub fn data(&self) -> PathBuf {
        self.setup.data_folder(self.folder.path())
    }

    pub fn id(&self) -> u32 {
        self.running.child.id()
    }

    pub fn process(&self) -> Process {
        Process(self.running.child.id())
    }

    /// What the server and its sidecars have written to standard error.
    pub fn log(&self) -> String {
        read_log(self.folder.path())
    }

    pub fn client(&self, token: Option<&str>) -> Client {
        Client::new(self.url(), token, self.folder.path())
    }

    pub fn admin(&self) -> Client {
        self.client(Some(fs::read_to_string(self.data().join("admin.token")).unwrap().trim()))
    }

    /// A new tenant with the default quota.
    #[track_caller]
    pub fn tenant(&self) -> Client {
        self.tenant_with(json!({}))
    }

    #[track_caller]
    pub fn tenant_with(&self, quota: Value) -> Client {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("tenant-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let reply = self.admin().post("/v1/admin/tenants", &json!({"name": name, "quota": quota}));
        self.client(reply.expect(201).json()["token"].as_str())
    }
}

pub(crate) fn read_log(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join("log")).unwrap_or_default()).into_owned()
}

struct Running {
    child: Child,
    url: String,
    /// Cleans up when the test process ends with no destructor run, as it does for a static.
    janitor: Child,
}

impl Running {
    fn start(setup: &Setup, folder: &Path) -> Self {
        let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let mut command = wavegate();
        if let Some((wrapper, args)) = setup.wrapper.split_first() {
            command = isolated(wrapper);
            command.args(args).arg(wavegate().get_program());
        }
        command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(setup.data_folder(folder));
        command.args(&setup.args).envs(setup.env.clone()).stdout(Stdio::piped()).stderr(log);
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut running = Self { janitor: janitor(&child, folder), child, url: String::new() };

        let first_line = thread::spawn(|| stdout.lines().map_while(Result::ok).next());
        eventually("the server listens", || first_line.is_finished());
        let line = first_line.join().unwrap().unwrap_or_default();
        let Some(url) = line.strip_prefix("listening on ") else {
            panic!("the server printed {line:?}, and logged:\n{}", read_log(folder));
        };
        url.clone_into(&mut running.url);
        running
    }

    fn end(&mut self, signal: Signal) -> ExitStatus {
        // Once the server is reaped, its id may become another process's.
        dismiss(&mut self.janitor);
        Process(self.child.id()).signal(signal);
        eventually("the server ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        dismiss(&mut self.janitor);
        dismiss(&mut self.child);
    }
}

/// A shell that waits for its input to close, then ends the server and removes its folder.
pub(crate) fn janitor(server: &Child, folder: &Path) -> Child {
    let mut command = Command::new("sh");
    command.args(["-c", r#"read -r _; kill -KILL "$1"; rm -rf "$2""#, "janitor"]);
    command.arg(server.id().to_string()).arg(folder);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

pub(crate) fn dismiss(child: &mut Child) {
    _ = child.kill();
    _ = child.wait();
}
