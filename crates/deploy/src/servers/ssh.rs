//! Reaching the cluster's machines with the system's `ssh`, by key only.

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::machines::{Machine, Machines, deploy_of};
use azbatch_core::config::Config;
use azbatch_sys::process;

/// The exit status of ssh's own failures, as opposed to the remote command's.
pub const CONNECTION_FAILED: i32 = 255;

const NO_PROMPTS: &str = "-oBatchMode=yes";

pub struct Ssh {
    program: PathBuf,
    user: String,
    private_key: Option<PathBuf>,
    known_hosts: PathBuf,
    /// The site's own jump host, as `ssh -J` takes it.
    jump_host: Option<String>,
    /// A machine with a public address, through which those without one are reached.
    gateway: Option<Machine>,
}

impl Ssh {
    pub fn new(config: &Config, machines: &Machines) -> Result<Self> {
        let settings = &deploy_of(config)?.ssh;
        Ok(Self {
            program: process::find("ssh").context("install OpenSSH's client")?,
            user: settings.user.clone(),
            private_key: settings.private_key.clone(),
            known_hosts: config.path.with_file_name(format!("{}.known_hosts", config.cluster)),
            jump_host: settings.jump_host.clone(),
            gateway: machines.gateway.clone(),
        })
    }

    /// Runs a program on a machine as root, with its arguments unchanged, and never prompts.
    pub fn as_root(&self, machine: &Machine, words: &[&str]) -> Command {
        let mut command = self.to_machine(machine, &["-T", NO_PROMPTS]);
        command.arg(format!("sudo -n -- {}", shell_line(words)));
        command
    }

    /// The command up to and including its destination.
    pub fn to_machine(&self, machine: &Machine, options: &[&str]) -> Command {
        let public_ip = machine.public_ip.filter(|_| self.jump_host.is_none());
        let mut command = self.command(self.options_for(machine), options);
        command.args(public_ip.is_none().then(|| self.route_inside(machine.private_ip, options)).flatten());
        command.arg("--").arg(public_ip.unwrap_or(machine.private_ip).to_string());
        command
    }

    /// A compute node has a new host key each time it is powered up, so there is none to check.
    pub fn to_node(&self, address: IpAddr, options: &[&str]) -> Command {
        let unchecked = ["-oUserKnownHostsFile=/dev/null", "-oStrictHostKeyChecking=no"].map(String::from);
        let mut command = self.command([self.common_options(), unchecked.into()].concat(), options);
        command.args(self.route_inside(address, options)).arg("--").arg(address.to_string());
        command
    }

    fn command(&self, ours: Vec<String>, callers: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(callers).args(ours);
        command
    }

    fn common_options(&self) -> Vec<String> {
        let settings = [
            "PreferredAuthentications=publickey",
            // A busy server is slow to greet, and this also covers logging in to the gateway.
            "ConnectTimeout=120",
            "ServerAliveInterval=15",
            "ServerAliveCountMax=20",
            "LogLevel=ERROR",
            // Clusters have the same private addresses, so a shared connection may lead to another one.
            "ControlPath=none",
        ];
        let mut options: Vec<String> = settings.iter().map(|setting| format!("-o{setting}")).collect();
        options.extend(["-l".to_owned(), self.user.clone()]);
        if let Some(key) = &self.private_key {
            options.extend(["-oIdentitiesOnly=yes".to_owned(), path_option("IdentityFile", key)]);
        }
        options
    }

    /// A host key is trusted when first seen, and filed under the VM's id. So a new VM may take over
    /// an old name or address, while another key from the same VM is refused.
    fn options_for(&self, machine: &Machine) -> Vec<String> {
        let mut options = self.common_options();
        options.extend([
            path_option("UserKnownHostsFile", &self.known_hosts),
            format!("-oHostKeyAlias={}.{}", machine.name, machine.id),
            "-oStrictHostKeyChecking=accept-new".to_owned(),
            "-oCheckHostIP=no".to_owned(),
        ]);
        options
    }

    /// `None` when we can only be on the cluster's network ourselves.
    fn route_inside(&self, address: IpAddr, callers: &[&str]) -> Option<String> {
        if let Some(jump_host) = &self.jump_host {
            return Some(format!("-oProxyJump={jump_host}"));
        }
        // ProxyJump would reach the gateway without our key and our known hosts.
        let gateway = self.gateway.as_ref()?;
        let mut words = vec![self.program.to_string_lossy().into_owned()];
        words.extend(callers.contains(&NO_PROMPTS).then(|| NO_PROMPTS.to_owned()));
        words.extend(self.options_for(gateway));
        words.extend(["-W".to_owned(), format!("[{address}]:22"), gateway.public_ip?.to_string()]);
        Some(format!("-oProxyCommand={}", shell_line(&words).replace('%', "%%")))
    }
}

/// ssh splits an option's value at spaces, and expands `%` in a path.
fn path_option(name: &str, path: &std::path::Path) -> String {
    let escaped = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    format!("-o{name}=\"{escaped}\"")
}

/// sshd hands the remote command to a shell, so each word is quoted for one.
pub fn shell_line(words: &[impl AsRef<str>]) -> String {
    let quote = |word: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:,+".contains(c);
        match !word.is_empty() && word.chars().all(plain) {
            true => word.to_owned(),
            false => format!("'{}'", word.replace('\'', r"'\''")),
        }
    };
    words.iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(name: &str, private_ip: [u8; 4], public_ip: Option<[u8; 4]>) -> Machine {
        let (private_ip, public_ip) = (private_ip.into(), public_ip.map(IpAddr::from));
        Machine { name: name.into(), id: "1234".into(), private_ip, public_ip }
    }

    fn ssh(jump_host: Option<&str>) -> Ssh {
        Ssh {
            program: "ssh".into(),
            user: "admin".into(),
            private_key: Some("/my keys/id".into()),
            known_hosts: "/my \"site\"/demo.known_hosts".into(),
            jump_host: jump_host.map(String::from),
            gateway: Some(machine("login", [10, 0, 1, 4], Some([192, 0, 2, 1]))),
        }
    }

    /// What ssh makes of the command's options. With `-G` it connects to nothing.
    fn settings(ssh: &Ssh, machine: &Machine) -> String {
        let output = ssh.to_machine(machine, &["-G", "-F", "none"]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn a_shell_gives_back_every_word_unchanged() {
        let words = ["", "a b", "it's", "$(id)", "`id`;*", "~", "x=1", "new\nline", "\\", "é"];
        let line = format!("printf '%s|' {}", shell_line(&words));
        let output = Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("|") + "|");
    }

    #[test]
    fn a_machine_with_a_public_address_is_reached_directly() {
        let settings = settings(&ssh(None), &machine("head", [10, 0, 0, 4], Some([192, 0, 2, 2])));
        for line in ["hostname 192.0.2.2\n", "identityfile /my keys/id\n", "/my \"site\"/demo.known_hosts\n"]
        {
            assert!(settings.contains(line), "{line} in {settings}");
        }
        assert!(!settings.contains("proxycommand"));
    }

    #[test]
    fn a_private_machine_is_reached_through_the_gateway_and_without_a_prompt() {
        let command = ssh(None).as_root(&machine("head", [10, 0, 2, 4], None), &["true"]);
        let mut options = command.get_args().filter_map(|word| word.to_str());
        let route = options.find(|option| option.starts_with("-oProxyCommand=")).unwrap();
        assert!(route.ends_with(" 192.0.2.1") && route.contains(NO_PROMPTS), "{route}");
    }

    #[test]
    fn the_sites_jump_host_is_used_for_every_machine() {
        let head = machine("head", [10, 0, 0, 4], Some([192, 0, 2, 2]));
        let settings = settings(&ssh(Some("me@bastion:2222")), &head);
        assert!(settings.contains("hostname 10.0.0.4\n") && settings.contains("proxyjump me@bastion:2222\n"));
    }
}
