//! The few things that a VM asks of slurmctld. They need no more of slurm.conf than where it is.

use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use azbatch_core::hostlist;
use azbatch_core::model::REASON_PREFIX;

use super::handover::{self, Settings};
use super::naming::ListedNode;
use crate::host::files;
use crate::host::users::User;
use azbatch_core::release::Release;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to try. A restarting controller drops connections, which looks the same as being rejected.
const GREETINGS: u32 = 3;

pub(super) struct Controller<'a> {
    settings: &'a Settings,
    slurm_conf: PathBuf,
}

pub(super) enum Greeting {
    Answered {
        cluster: String,
        release: Release,
        slurm_user: Option<User>,
    },
    /// The port is open, but the controller refuses this VM.
    Rejected(anyhow::Error),
    Silent,
}

impl<'a> Controller<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        let mut text =
            format!("ClusterName={}\nSlurmctldPort={}\n", settings.cluster, settings.controller_port);
        text.extend(settings.controllers.iter().map(|host| format!("SlurmctldHost={host}\n")));
        // SlurmUser's name is a guess. If it is wrong, slurmctld logs a failed ping and all else works.
        if azbatch_sys::user::by_name("slurm")?.is_some() {
            text += "SlurmUser=slurm\n";
        }
        let slurm_conf = handover::runtime_file("slurm.conf");
        files::ensure(&slurm_conf, text.as_bytes(), 0o644)?;
        Ok(Controller { settings, slurm_conf })
    }

    pub fn greet(&self) -> Greeting {
        let mut greeting = self.greet_once();
        for _ in 1..GREETINGS {
            if matches!(greeting, Greeting::Rejected(_)) {
                thread::sleep(Duration::from_secs(1));
                greeting = self.greet_once();
            }
        }
        greeting
    }

    fn greet_once(&self) -> Greeting {
        if !self.listens() {
            return Greeting::Silent;
        }
        match self.show_config().and_then(|config| read_greeting(&config)) {
            Ok(greeting) => greeting,
            Err(error) if is_silence(&format!("{error:#}")) => Greeting::Silent,
            Err(error) => Greeting::Rejected(error),
        }
    }

    /// scontrol's output and errors. Its exit status is ignored, as it fails if any controller is down.
    fn show_config(&self) -> Result<String> {
        let output = azbatch_sys::process::capture(
            self.command("scontrol")?.args(["show", "config"]),
            None,
            COMMAND_TIMEOUT,
        )?;
        Ok(format!("{}\n{}", output.stdout, output.stderr))
    }

    pub fn setting(&self, key: &str) -> Result<String> {
        value_in(&self.show_config()?, key).map(str::to_owned)
    }

    fn listens(&self) -> bool {
        let port = self.settings.controller_port;
        let hosts = self.settings.controllers.iter();
        hosts
            .filter_map(|host| (host.address.as_str(), port).to_socket_addrs().ok())
            .flatten()
            .any(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).is_ok())
    }

    pub fn node(&self, name: &str) -> Result<Option<ListedNode>> {
        self.node_within(name, COMMAND_TIMEOUT)
    }

    /// The one query that stays cheap for slurmctld however many nodes there are.
    pub fn node_within(&self, name: &str, limit: Duration) -> Result<Option<ListedNode>> {
        Ok(self.list(&["--nodes", name], limit)?.into_iter().find(|node| node.name == name))
    }

    pub fn all_nodes(&self) -> Result<Vec<ListedNode>> {
        self.list(&[], COMMAND_TIMEOUT)
    }

    fn list(&self, filter: &[&str], limit: Duration) -> Result<Vec<ListedNode>> {
        let format = ["--all", "--noheader", "--Node", "--Format", ListedNode::FORMAT];
        let listing = azbatch_sys::process::run(self.command("sinfo")?.args(format).args(filter), limit)?;
        Ok(listing.lines().filter_map(ListedNode::parse).collect())
    }

    /// It asks by user alone, because with `--nodelist` squeue would also fetch every node.
    pub fn has_job(&self, user: &str, node: &str) -> Result<bool> {
        let user = format!("--user={user}");
        let lists = self.run("squeue", &["--all", "--noheader", "--states=RUNNING", &user, "--format=%N"])?;
        Ok(lists.lines().flat_map(hostlist::expand).flatten().any(|name| name == node))
    }

    pub fn drain(&self, name: &str, reason: &str) -> Result<()> {
        let (node, reason) = (format!("NodeName={name}"), format!("Reason={reason}"));
        self.run("scontrol", &["update", &node, "State=DRAIN", &reason]).map(drop)
    }

    pub fn undrain(&self, name: &str) -> Result<()> {
        self.run("scontrol", &["update", &format!("NodeName={name}"), "State=UNDRAIN"]).map(drop)
    }

    pub fn reason(&self, name: &str) -> Result<String> {
        let shown = self.run("sinfo", &["--all", "--noheader", "--nodes", name, "--Format=Reason:1000"])?;
        Ok(shown.lines().next().unwrap_or_default().trim().to_owned())
    }

    /// Tells the reconciler what is wrong with the VM at an address, after whatever the site has in the Comment.
    pub fn set_complaint(&self, name: &str, complaint: Option<(IpAddr, &str)>) -> Result<()> {
        let shown = self.run("sinfo", &["--all", "--noheader", "--nodes", name, "--Format=Comment:1000"])?;
        let shown = shown.lines().next().map(str::trim).filter(|text| *text != "(null)").unwrap_or_default();
        let theirs = shown.split(REASON_PREFIX).next().unwrap_or_default().trim();
        let ours = complaint.map(|(address, fault)| format!(" {REASON_PREFIX} {address} {fault}"));
        match format!("{theirs}{}", ours.unwrap_or_default()).trim() {
            comment if comment == shown => Ok(()),
            comment => self
                .run("scontrol", &["update", &format!("NodeName={name}"), &format!("Comment={comment}")])
                .map(drop),
        }
    }

    /// Signals every process of every job that has this node, on the job's other nodes too.
    pub fn signal_jobs(&self, name: &str, signal: &str) -> Result<()> {
        // The last task of an array has the number of the array itself, which would reach every task.
        let columns = "--Format=BatchFlag:2,JobArrayID:32";
        let jobs =
            self.run("squeue", &["--all", "--noheader", "--states=RUNNING", "--nodelist", name, columns])?;
        let with_flag = |flag| jobs.lines().filter_map(move |job: &str| Some(job.strip_prefix(flag)?.trim()));
        let batch: Vec<_> = with_flag("1 ").collect();
        // --full reaches a batch script and its children. Steps get the signal from their srun, if srun
        // passes it on, or else only from a scancel without --full.
        let steps: Vec<_> = with_flag("0 ").chain(with_flag("1 ").filter(|_| signal == "URG")).collect();
        let send = |scope: &[&str], ids: &[&str]| match ids {
            [] => Ok(()),
            _ => self
                .run("scancel", &[&["--ctld", "--quiet", "--signal", signal], scope, ids].concat())
                .map(drop),
        };
        send(&["--full"], &batch).and(send(&[], &steps))
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        azbatch_sys::process::run(self.command(program)?.args(arguments), COMMAND_TIMEOUT)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.settings.slurm_program(program)?);
        command.env("SLURM_CONF", &self.slurm_conf);
        Ok(command)
    }
}

fn value_in<'a>(said: &'a str, key: &str) -> Result<&'a str> {
    let mut pairs = said.lines().filter_map(|line| line.split_once('='));
    let found = pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim());
    found.with_context(|| said.trim().lines().take(3).collect::<Vec<_>>().join("; "))
}

fn read_greeting(said: &str) -> Result<Greeting> {
    let value = |key| value_in(said, key);
    // `slurm(64030)`
    let slurm_user = value("SlurmUser")?.trim_end_matches(')').replace('(', ":");
    Ok(Greeting::Answered {
        cluster: value("ClusterName")?.to_owned(),
        release: value("SLURM_VERSION")?.parse()?,
        slurm_user: slurm_user.parse().ok(),
    })
}

/// Whether a client's error says only that the controller is busy, away or on standby.
fn is_silence(error: &str) -> bool {
    ["timed out", "Unable to contact", "standby mode"].iter().any(|words| error.contains(words))
}
