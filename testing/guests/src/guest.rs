//! One booted machine, and the ways to run commands on it and to harm it.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use testbed::{Host, stdout_of};

use crate::qemu::Machine;
use crate::wait::{PATIENCE, wait_until};

/// The key with which tests log in, on the host that runs QEMU.
pub(crate) const KEY: &str = "/root/key";

const SSH_OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
    "LogLevel=ERROR",
    "KexAlgorithms=curve25519-sha256",
    "ConnectTimeout=60",
    "ControlMaster=auto",
    "ControlPersist=yes",
    "Port=2222",
];

/// Made by [`Lab::start`](crate::Lab::start). Commands reach it through an sshd of the tests' own.
pub struct Guest {
    machine: Machine,
    id: String,
    host: Arc<Host>,
    log: PathBuf,
    qemu: Mutex<Option<Child>>,
}

impl Guest {
    pub(crate) fn new(machine: Machine, serial: usize, host: Arc<Host>, logs: &Path) -> Self {
        let id = format!("guest{serial}");
        machine.make_disks(&host, &id);
        host.sh(&format!("ip tuntap add {id} mode tap; ip link set {id} master bridge up"));
        let log = logs.join(format!("{serial}-{}.log", machine.name));
        let guest = Self { machine, id, host, log, qemu: Mutex::new(None) };
        guest.write_way_in();
        guest
    }

    pub fn address(&self) -> Ipv4Addr {
        self.machine.address
    }

    /// A command that runs a script as root, in `/`. The script stops at its first error.
    pub fn command(&self, script: &str) -> Command {
        let mut ssh = self.ssh(&["timeout", &PATIENCE.as_secs().to_string()]);
        ssh.arg(format!("set -eu; cd /; {script}"));
        ssh
    }

    /// Like [`command`](Self::command), as `user` and in their home.
    pub fn command_as(&self, user: &str, script: &str) -> Command {
        let ids = format!("--reuid {user} --regid $(id -g {user}) --init-groups --reset-env");
        self.command(&format!("exec setpriv {ids} bash -euc {}", quote(&format!("cd; {script}"))))
    }

    /// Runs a script, which must succeed, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        stdout_of(&mut self.command(script))
    }

    #[track_caller]
    pub fn sh_as(&self, user: &str, script: &str) -> String {
        stdout_of(&mut self.command_as(user, script))
    }

    /// A script's trimmed output, or `None` if it fails or the guest does not answer.
    pub fn ask(&self, script: &str) -> Option<String> {
        let output = self.command(script).output().expect("nsenter runs");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Writes a file that all may read, making its folder if need be.
    #[track_caller]
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let mut install = self.command(&format!("install -D -m 644 /dev/stdin {}", quote(path)));
        let mut install = install.stdin(Stdio::piped()).spawn().expect("nsenter runs");
        let sent = install.stdin.take().expect("stdin is piped").write_all(contents.as_ref());
        assert!(install.wait().is_ok_and(|status| status.success()) && sent.is_ok(), "cannot write {path}");
    }

    /// Returns at once. The disks are as they were left.
    pub fn power_on(&self) {
        let log = File::options().create(true).append(true).open(&self.log).expect("the log can be written");
        let key = self.host.read(&format!("{KEY}.pub")).expect("the lab has a key");
        let mut qemu = self.machine.qemu(&self.host, &self.id, key.split(' ').nth(1).unwrap_or_default());
        let child =
            qemu.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn().expect("nsenter runs");
        assert!(self.process().replace(child).is_none(), "{} was on already", self.machine.name);
    }

    /// Pulls the plug.
    pub fn power_off(&self) {
        let qemu = self.process().take();
        if let Some(mut qemu) = qemu {
            let _ = qemu.stdin.as_mut().map(|monitor| writeln!(monitor, "quit"));
            let _ = qemu.wait();
        }
        self.hang_up();
    }

    pub fn is_on(&self) -> bool {
        self.process().as_mut().is_some_and(|qemu| matches!(qemu.try_wait(), Ok(None)))
    }

    /// Waits until commands can be run. Daemons may still be starting.
    #[track_caller]
    pub fn wait_until_up(&self) {
        wait_until(&format!("{} is up", self.machine.name), || {
            assert!(self.is_on(), "{} is off; see {}", self.machine.name, self.log.display());
            self.ask("true").is_some()
        });
    }

    /// Shuts down in good order, and waits until it is off.
    #[track_caller]
    pub fn shut_down(&self) {
        // The delay lets the answer out before the network goes.
        self.sh("systemd-run --quiet --on-active=2 --timer-property=AccuracySec=1 systemctl poweroff");
        wait_until(&format!("{} is off", self.machine.name), || !self.is_on());
        self.power_off();
    }

    #[track_caller]
    pub fn reboot(&self) {
        self.shut_down();
        self.power_on();
        self.wait_until_up();
    }

    /// Silently drops all traffic between it and `peer`, until [`reconnect`](Self::reconnect).
    pub fn cut_off_from(&self, peer: Ipv4Addr) {
        let id = &self.id;
        self.host.sh(&format!(
            "nft 'table bridge {id} {{ chain cut {{ type filter hook forward priority 0
                 iifname {id} ip daddr {peer} drop
                 oifname {id} ip saddr {peer} drop
             }}; }}'"
        ));
    }

    pub fn reconnect(&self) {
        self.host.run(&["nft", "delete", "table", "bridge", &self.id]);
    }

    /// The journal of all its boots so far. Reading it costs the guest nothing.
    pub fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The place of a further file about this guest, beside its log.
    pub(crate) fn file(&self, extension: &str) -> PathBuf {
        self.log.with_extension(extension)
    }

    fn ssh(&self, wrapper: &[&str]) -> Command {
        let mut ssh = self.host.command("env");
        ssh.args(wrapper).args(["ssh", "-F", "none", "-i", KEY, "-S", &format!("/run/{}", self.id)]);
        ssh.args(SSH_OPTIONS.map(|option| format!("-o{option}"))).arg(self.address().to_string());
        ssh
    }

    /// Ends the shared connection, which would not notice that its other end has gone.
    fn hang_up(&self) {
        let _ = self.ssh(&[]).args(["-O", "exit"]).output();
    }

    fn write_way_in(&self) {
        let ssh = self.ssh(&[]);
        let words = ssh.get_args().map(|word| quote(&word.to_string_lossy())).collect::<Vec<_>>().join(" ");
        let script = format!("#!/bin/sh\nPATH=/usr/bin exec nsenter {words} \"$@\"\n");
        let path = self.file("ssh");
        fs::write(&path, script)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o700)))
            .expect("the folder of logs is writable");
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.qemu.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.power_off();
        // The id of the process that it enters will come to mean another.
        let _ = fs::remove_file(self.file("ssh"));
    }
}

pub(crate) fn quote(word: &str) -> String {
    shlex::try_quote(word).expect("the word has no NUL").into_owned()
}
