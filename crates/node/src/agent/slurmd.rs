//! Starts slurmd, and finds it again after the agent has been restarted.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::info;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::handover::{self, Settings};
use super::naming::ListedNode;
use crate::host::files;

const PID_FILE: &str = "slurmd.pid";
const TIME_TO_STOP: Duration = Duration::from_secs(10);

pub(super) struct Slurmd {
    pub name: String,
    pid: Pid,
    /// Absent if an earlier run of the agent started it.
    child: Option<Child>,
}

/// What slurmd tells Slurm about when the VM booted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum BootTime {
    True,
    /// The moment at which slurmd starts.
    Now,
    /// Seconds since 1970, for 23.11 and later. It is how slurmd keeps its boot time across a reconfigure.
    At(u64),
}

impl Slurmd {
    pub fn start(settings: &Settings, node: &ListedNode, boot: BootTime) -> Result<Slurmd> {
        let (program, arguments) = (settings.slurm_program("slurmd")?, arguments(settings, node, boot));
        info!("starting {} {}", program.display(), arguments.join(" "));
        let mut command = Command::new(&program);
        if let BootTime::At(seconds) = boot {
            command.env("SLURMD_BOOT_TIME", seconds.to_string());
        }
        let child = command
            .args(arguments)
            .env_remove("SLURM_CONF")
            .stdin(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let pid = Pid::from_raw(child.id().cast_signed());
        // Only a restarted agent needs this file, to find the running slurmd. So a failure is only a warning.
        if let Err(error) =
            files::ensure(&handover::runtime_file(PID_FILE), pid.to_string().as_bytes(), 0o644)
        {
            log::warn!("{error:#}");
        }
        Ok(Slurmd { name: node.name.clone(), pid, child: Some(child) })
    }

    /// Whether one has been started since the VM booted.
    pub fn has_been_started() -> bool {
        handover::runtime_file(PID_FILE).exists()
    }

    pub fn adopt(name: &str) -> Option<Slurmd> {
        let pid = fs::read_to_string(handover::runtime_file(PID_FILE)).ok()?.parse().ok()?;
        let mut slurmd = Slurmd { name: name.to_owned(), pid: Pid::from_raw(pid), child: None };
        slurmd.is_running().then_some(slurmd)
    }

    pub fn is_running(&mut self) -> bool {
        match &mut self.child {
            Some(child) => matches!(child.try_wait(), Ok(None)),
            // The id may have passed to another process.
            None => fs::read_to_string(format!("/proc/{}/cmdline", self.pid))
                .is_ok_and(|arguments| arguments.contains(&format!("\0-N\0{}\0", self.name))),
        }
    }

    pub fn stop(mut self) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.is_running() {
                let _ = kill(self.pid, signal);
            }
            let asked = Instant::now();
            while self.is_running() && asked.elapsed() < TIME_TO_STOP {
                thread::sleep(Duration::from_millis(50));
            }
        }
    }
}

fn arguments(settings: &Settings, node: &ListedNode, boot: BootTime) -> Vec<String> {
    let port = settings.controller_port;
    let servers: Vec<_> =
        settings.controllers.iter().map(|host| format!("{}:{port}", host.address)).collect();
    let mut arguments =
        ["-D", "-N", &node.name, "--conf-server", &servers.join(",")].map(str::to_owned).to_vec();
    if boot != BootTime::True {
        arguments.push("-b".into());
    }
    if node.dynamic {
        arguments.push("-Z".into());
    }
    arguments.extend_from_slice(&settings.slurmd_args);
    arguments
}
