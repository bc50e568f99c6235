//! A private network of hosts, with a folder that they share and their logs.

use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use crate::host::{Host, PATH, stdout_of};
use crate::image::{Binaries, Slurm};

const ALICE: u32 = 4242;
const LOG_LINES_SHOWN: usize = 40;

/// A bridge for 10.0.0.0/8 with no route to anywhere else. If it is dropped while its test is
/// failing, it prints the end of every log of every host that was on it.
pub struct Network {
    dir: TempDir,
    janitor: Child,
    binaries: Option<Binaries>,
    /// The network namespace that holds the bridge.
    switch: File,
    boots: AtomicUsize,
}

impl Network {
    /// Hosts will have `binaries` installed, if any are given.
    pub fn new(binaries: Option<Binaries>) -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "this test makes namespaces, so it needs root: use `make test`"
        );
        let dir = TempDir::with_prefix("slurm-azbatch-test-").expect("there is a temporary folder");
        lay_out(dir.path()).expect("the temporary folder is writable");
        let make_switch = || {
            unshare(CloneFlags::CLONE_NEWNET).expect("this test needs the right to make namespaces");
            File::open("/proc/thread-self/ns/net").expect("/proc is mounted")
        };
        let switch = thread::spawn(make_switch).join().expect("the network namespace was made");
        let network =
            Self { janitor: hire_janitor(dir.path()), dir, binaries, switch, boots: AtomicUsize::new(0) };
        network.on_switch(&["link", "add", "name", "bridge", "up", "type", "bridge"]);
        network
    }

    /// Boots a host on which nothing runs yet. Its `/etc/hosts` names only itself.
    pub fn boot(&self, image: Slurm, name: &str, address: impl Into<Ipv4Addr>) -> Host {
        let address = address.into();
        let serial = self.boots.fetch_add(1, Ordering::Relaxed);
        let logs = self.dir.path().join(format!("logs/{serial:03}-{name}"));
        make_dir(&logs, 0o755).expect("the temporary folder is writable");

        let mut init = Command::new("bash");
        init.arg(self.dir.path().join("init")).args([image.root(), self.dir.path(), &logs]).arg(name);
        init.args(self.binaries.as_ref().map(|binaries| &binaries.0));
        let host = Host::start(name, address, logs, &init);

        // The hardware address follows from the IP address, so that neighbours need not notice its reuse.
        let [a, b, c, d] = address.octets();
        let hardware = format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}");
        let (port, namespace) = (format!("port{serial}"), host.namespace("net"));
        let near_end = ["link", "add", "name", &port, "up", "master", "bridge", "type", "veth"];
        let far_end = ["peer", "name", "eth0", "address", &hardware, "netns", &namespace];
        self.on_switch(&[&near_end[..], &far_end].concat());
        host.sh(&format!(
            "ip address add {address}/8 dev eth0; ip link set eth0 addrgenmode none; ip link set eth0 up
             printf '127.0.0.1 localhost\\n{address} {name}\\n' >/etc/hosts"
        ));
        host
    }

    /// The folder that every host sees as `/shared`. All may write to it. It is on a real disk,
    /// while the rest of what a host writes stays in memory.
    pub fn shared_dir(&self) -> PathBuf {
        self.dir.path().join("shared")
    }

    /// The end of every log, those of dead hosts too.
    pub fn logs(&self) -> String {
        let mut files = Vec::new();
        find_logs(self.dir.path(), &mut files);
        files.sort();
        let mut report = String::new();
        for path in files {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
            let lines: Vec<&str> = text.lines().collect();
            if !lines.is_empty() {
                let name = path.strip_prefix(self.dir.path()).unwrap_or(&path).display();
                let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
                report += &format!("--- {name}\n{end}\n");
            }
        }
        report
    }

    fn on_switch(&self, ip_arguments: &[&str]) {
        let namespace = format!("--net=/proc/{}/fd/{}", std::process::id(), self.switch.as_raw_fd());
        stdout_of(Command::new("nsenter").args([&namespace, "ip"]).args(ip_arguments).env("PATH", PATH));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.logs());
        }
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// A process that removes `dir` if the test is interrupted or killed, and so never drops its network.
fn hire_janitor(dir: &Path) -> Child {
    let mut janitor = Command::new("sh");
    janitor.args(["-c", r#"read -r _; sleep 2; rm -rf --one-file-system "$0""#]).arg(dir).process_group(0);
    janitor
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .expect("there is a shell")
}

fn lay_out(dir: &Path) -> std::io::Result<()> {
    fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    fs::write(dir.join("init"), include_str!("../guest/init"))?;
    fs::write(dir.join("systemctl"), include_str!("../guest/systemctl"))?;
    make_dir(&dir.join("scratch"), 0o755)?;
    make_dir(&dir.join("shared"), 0o1777)?;
    make_dir(&dir.join("shared/alice"), 0o755)?;
    chown(dir.join("shared/alice"), Some(ALICE), Some(ALICE))
}

fn make_dir(path: &Path, mode: u32) -> std::io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn find_logs(dir: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find_logs(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "log" || extension == "out")
            && !path.ends_with("munged.log")
        {
            found.push(path);
        }
    }
}
