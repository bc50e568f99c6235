//! One machine, as seen from the administrator's computer.

use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::machines::Machine;
use super::ssh::{CONNECTION_FAILED, Ssh};
use azbatch_sys::process::{self, Output};

const BOOT_LIMIT: Duration = Duration::from_secs(10 * 60);

/// A site's script may compile software.
const COMMAND_LIMIT: Duration = Duration::from_secs(3 * 60 * 60);

/// Every command runs as root.
pub struct Remote<'a> {
    pub ssh: &'a Ssh,
    pub machine: &'a Machine,
    pub progress: Progress<'a>,
}

impl Remote<'_> {
    pub fn report(&self, step: &str) {
        (self.progress)(&format!("{}: {step}", self.machine.name));
    }

    /// A new VM refuses connections at first, and then our key until cloud-init has put it there.
    pub fn wait_until_booted(&self) -> Result<()> {
        let started = Instant::now();
        let mut last_complaint = String::new();
        loop {
            let output = process::capture(&mut self.ssh.as_root(self.machine, &["true"]), None, BOOT_LIMIT)?;
            if output.status.success() {
                break;
            }
            let complaint = complaint(&output);
            ensure!(
                !output.stderr.contains("Host key verification failed"),
                "its SSH host key has changed; if you know why, remove its line from the \
                 known_hosts file beside the config"
            );
            ensure!(
                started.elapsed() < BOOT_LIMIT,
                "cannot reach it over SSH: {complaint}; check the key, and that [deploy] allows SSH from here"
            );
            if complaint != last_complaint {
                self.report(&format!("waiting for SSH ({complaint})"));
                last_complaint = complaint.to_owned();
            }
            sleep(Duration::from_secs(2));
        }
        // cloud-init may hold apt's locks until it ends. Its result is ignored, since an image may lack it.
        self.test(&["cloud-init", "status", "--wait"]).map(drop)
    }

    pub fn run(&self, words: &[&str]) -> Result<String> {
        self.capture(words, None)?.success()
    }

    /// Whether a command succeeds. A lost connection is an error, not a no.
    pub fn test(&self, words: &[&str]) -> Result<bool> {
        let output = self.capture(words, None)?;
        match output.status.code() {
            Some(CONNECTION_FAILED) | None => output.success().map(|_| false),
            code => Ok(code == Some(0)),
        }
    }

    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.capture(&["install", "-D", "-m", "644", "/dev/stdin", path], Some(bytes))?.success().map(drop)
    }

    /// Runs our own program, and reports each line that it prints as a step.
    pub fn follow(&self, words: &[&str], input: &[u8]) -> Result<()> {
        let output = self.persist(words, |command| {
            process::stream(command, Some(input), COMMAND_LIMIT, |line| {
                self.report(line.trim_end());
                Ok(())
            })
        })?;
        let messages: Vec<_> =
            output.stderr.lines().map(|line| line.trim_start_matches("slurm-azbatch: ")).collect();
        if !output.status.success() {
            bail!("{}", if messages.is_empty() { output.status.to_string() } else { messages.join("\n") });
        }
        messages.into_iter().for_each(|warning| self.report(warning));
        Ok(())
    }

    fn capture(&self, words: &[&str], input: Option<&[u8]>) -> Result<Output> {
        self.persist(words, |command| process::capture(command, input, COMMAND_LIMIT))
    }

    /// Connects again when ssh itself fails. Every command of ours is safe to repeat.
    fn persist(&self, words: &[&str], run: impl Fn(&mut Command) -> Result<Output>) -> Result<Output> {
        let attempt = || run(&mut self.ssh.as_root(self.machine, words));
        for pause in [1, 3] {
            let output = attempt()?;
            if output.status.code() != Some(CONNECTION_FAILED) {
                return Ok(output);
            }
            self.report(&format!("connecting again ({})", complaint(&output)));
            sleep(Duration::from_secs(pause));
        }
        attempt()
    }
}

fn complaint(output: &Output) -> &str {
    output.stderr.lines().next_back().unwrap_or("no answer").trim()
}

/// Takes one line for each step, from several threads.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// The way to all of the cluster's machines.
pub(super) struct Remotes<'a> {
    pub(super) ssh: &'a Ssh,
    pub(super) progress: Progress<'a>,
}

impl<'a> Remotes<'a> {
    pub(super) fn remote(&self, machine: &'a Machine) -> Remote<'a> {
        Remote { ssh: self.ssh, machine, progress: self.progress }
    }

    /// Works on several machines at once. A failure on one lets the others of its batch finish.
    pub(super) fn on_each(
        &self,
        machines: impl IntoIterator<Item = &'a Machine>,
        work: impl Fn(&Remote) -> Result<()> + Sync,
    ) -> Result<()> {
        // By default the gateway's sshd drops connections once ten are logging in.
        const AT_ONCE: usize = 8;
        let work_on = |machine: &'a Machine| {
            work(&self.remote(machine)).with_context(|| format!("cannot set up {}", machine.name))
        };
        machines.into_iter().collect::<Vec<_>>().chunks(AT_ONCE).try_for_each(|batch| {
            thread::scope(|scope| {
                let workers: Vec<_> = batch.iter().map(|machine| scope.spawn(|| work_on(machine))).collect();
                let mut outcomes = workers.into_iter().map(|worker| worker.join());
                outcomes
                    .try_for_each(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }
}
