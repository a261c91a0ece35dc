//! Processes of a test's own, which end with it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::client::Client;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TOKEN: &str = "Authorization: Bearer t0ken";

#[track_caller]
pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// It is below the ports that the kernel hands out, so it stays free until a program takes it.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (std::process::id() % 500 * 20 + NEXT.fetch_add(1, Relaxed)) as u16;
    let is_free = |address: &SocketAddr| TcpListener::bind(address).is_ok();
    std::iter::repeat_with(|| ([127, 0, 0, 1], next()).into()).find(is_free).unwrap()
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    /// Returns once the program listens at `address`.
    pub fn listening(command: &mut Command, address: SocketAddr) -> Self {
        let mut process = Self::spawn(command);
        wait_until(|| {
            assert!(process.child.try_wait().unwrap().is_none(), "{}", process.log());
            TcpStream::connect(address).is_ok()
        });
        process
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str, times: usize) {
        wait_until(|| self.log().matches(text).count() >= times);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn ends_well(&mut self) -> bool {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().success()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

/// A folder with a `rules.toml`, in which servers run.
pub struct Site(TempDir);

pub struct Server {
    pub process: Process,
    pub client: Client,
    admin: Option<Client>,
}

impl Site {
    pub fn new(rules: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.write("rules.toml", rules);
        site
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_millpond-server"));
        command.current_dir(self.folder()).env_clear().env("MILLPOND_ADMIN_TOKEN", "t0ken");
        command.args(["--rules", "rules.toml", "--listen", "0"]).args(flags.split_whitespace());
        command
    }

    pub fn start(&self, flags: &str) -> Server {
        Server::start(&mut self.command(flags))
    }

    /// The message with which the server refuses to start.
    #[track_caller]
    pub fn refusal(&self, flags: &str) -> String {
        let mut process = Process::spawn(&mut self.command(flags));
        assert!(!process.ends_well());
        process.log()
    }
}

impl Server {
    pub fn start(command: &mut Command) -> Self {
        let has_admin = command.get_args().any(|word| word == "--admin");
        let mut process = Process::spawn(command);
        let mut lines = BufReader::new(process.child.stdout.take().unwrap()).lines();
        let mut client = |prefix| {
            let line = lines.next().expect("the server starts").unwrap();
            let address: SocketAddr = line.strip_prefix(prefix).unwrap().parse().unwrap();
            assert!(address.ip().is_loopback());
            Client::of(address)
        };
        let (client, admin) =
            (client("listening on http://"), has_admin.then(|| client("admin on http://")));
        Self { process, client, admin }
    }

    pub fn admin(&self) -> Client {
        self.admin.unwrap()
    }

    /// The value of the one series whose line has all of these parts.
    #[track_caller]
    pub fn metric(&self, parts: &[&str]) -> u64 {
        let text = self.admin().send("GET /metrics", &[]).body;
        let is_wanted =
            |line: &&str| !line.starts_with('#') && parts.iter().all(|it| line.contains(it));
        let [line] = Vec::from_iter(text.lines().filter(is_wanted))[..] else { panic!("{text}") };
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    /// As a service manager does.
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.ends_well());
    }
}
