//! One machine: a set of namespaces and a throw-away root.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A running machine, made by [`Network::boot`](crate::Network::boot).
pub struct Host {
    name: String,
    address: Ipv4Addr,
    log_dir: PathBuf,
    /// The `unshare` process, which is inside every namespace but that of processes.
    keeper: Mutex<Child>,
    keeper_pid: u32,
}

impl Host {
    /// Runs `init` as the first process of new namespaces and waits until it says that it is ready.
    pub(crate) fn start(name: &str, address: Ipv4Addr, log_dir: PathBuf, init: &Command) -> Self {
        let mut keeper = Command::new("unshare")
            .args(["--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child"])
            .arg(init.get_program())
            .args(init.get_args())
            .env_clear()
            .env("PATH", PATH)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("unshare, from util-linux, is installed");
        let mut greeting = String::new();
        let stdout = keeper.stdout.take().expect("stdout is piped");
        if BufReader::new(stdout).read_line(&mut greeting).is_err() || greeting != "ready\n" {
            let output = keeper.wait_with_output().expect("unshare can be waited for");
            panic!("host {name} did not boot: {}", String::from_utf8_lossy(&output.stderr));
        }
        keeper.stderr = None;
        Self { name: name.to_owned(), address, log_dir, keeper_pid: keeper.id(), keeper: Mutex::new(keeper) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// A command that runs `program` on this host as root, in `/shared`, with only `PATH` set.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &self.keeper_pid.to_string(), "--mount", "--net", "--uts", "--ipc"])
            .arg(format!("--pid={}", self.namespace("pid_for_children")))
            .args(["--wdns=/shared", "--", program])
            .env_clear()
            .env("PATH", PATH)
            .stdin(Stdio::null());
        command
    }

    /// Like [`command`](Self::command), as `user`. Every host knows `slurm`, `munge` and `alice`.
    pub fn command_as(&self, user: &str, program: &str) -> Command {
        let mut command = self.command("setpriv");
        command.args(["--reuid", user, "--regid", user, "--init-groups", "--", program]);
        command
    }

    /// Runs a program and its arguments, which must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        stdout_of(self.command(words[0]).args(&words[1..]))
    }

    /// Like [`run`](Self::run), as `user`.
    #[track_caller]
    pub fn run_as(&self, user: &str, words: &[&str]) -> String {
        stdout_of(self.command_as(user, words[0]).args(&words[1..]))
    }

    /// Runs a shell script, which stops at its first error, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(&["bash", "-euc", script])
    }

    /// Whether a program and its arguments exit with status 0.
    pub fn succeeds(&self, words: &[&str]) -> bool {
        self.command(words[0]).args(&words[1..]).output().is_ok_and(|output| output.status.success())
    }

    /// Writes a file that all may read, making its folder if need be.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        self.write_with_mode(path, contents, 0o644);
    }

    pub fn write_with_mode(&self, path: &str, contents: impl AsRef<[u8]>, mode: u32) {
        let contents = contents.as_ref();
        self.within(|| {
            Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, contents)?;
            fs::set_permissions(path, Permissions::from_mode(mode))
        })
        .unwrap_or_else(|error| panic!("cannot write {path} on {}: {error}", self.name));
    }

    /// A text file's contents, or `None` if it cannot be read.
    pub fn read(&self, path: &str) -> Option<String> {
        self.within(|| fs::read_to_string(path).ok())
    }

    /// Runs `work` on a thread that sees this host's files, network and name, as do the threads and
    /// programs that it starts. Those programs are not among the host's processes: they have no
    /// `/proc/self` and outlive it, so start daemons with [`command`](Self::command).
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.enter(&["net", "uts", "ipc", "mnt"], work)
    }

    /// Runs `work` on a thread that sees this host's network, but the test's own files.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.enter(&["net"], work)
    }

    /// The host's own ids of the processes whose command line matches the regular expression.
    pub fn pids(&self, pattern: &str) -> Vec<u32> {
        let output = self.command("pgrep").args(["--full", pattern]).output().expect("nsenter runs");
        String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Sends a signal such as `KILL` to one of [`pids`](Self::pids). False if it has already ended.
    pub fn signal(&self, pid: u32, signal: &str) -> bool {
        self.succeeds(&["kill", "-s", signal, &pid.to_string()])
    }

    /// Pulls the plug: every process dies at once, and nothing can run here afterwards.
    pub fn kill(&self) {
        lock(&self.keeper).stdin = None;
        // The keeper stays unreaped until the drop, so that its id cannot come to mean another process.
        let keeper = Id::Pid(Pid::from_raw(self.keeper_pid.cast_signed()));
        let _ = waitid(keeper, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
    }

    /// The folder that the host sees as `/var/log`. It outlasts the host.
    pub fn log_dir(&self) -> &Path {
        &self.log_dir
    }

    pub(crate) fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.keeper_pid)
    }

    fn enter<T: Send>(&self, kinds: &[&str], work: impl FnOnce() -> T + Send) -> T {
        let open = |kind: &&str| {
            File::open(self.namespace(kind)).unwrap_or_else(|error| panic!("{} is off: {error}", self.name))
        };
        let namespaces: Vec<File> = kinds.iter().map(open).collect();
        let visit = || {
            // Threads share one root folder unless they ask for their own.
            unshare(CloneFlags::CLONE_FS).expect("a thread may have its own root");
            for namespace in namespaces {
                setns(namespace, CloneFlags::empty()).expect("root may enter a namespace");
            }
            work()
        };
        thread::scope(|scope| scope.spawn(visit).join()).unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.kill();
        let _ = lock(&self.keeper).wait();
    }
}

/// A test that fails while it holds a lock should not bury its message under others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `command`, which must succeed, and returns its trimmed output.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().expect("the program can be started");
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    stdout.trim().to_owned()
}
