//! A controller, and what users and administrators do on it.

pub mod builder;
mod cloud;

use std::process::Command;
use std::sync::Arc;

use crate::azure::{Azure, METADATA};
use crate::host::{Host, stdout_of};
use crate::image::Slurm;
use crate::network::Network;
use crate::view::Record;
use crate::wait::{wait_for, wait_until};
use crate::{daemons, slurm_conf};

/// The product's default `state_dir`. It belongs to SlurmUser, and is on a real disk.
pub const STATE_DIR: &str = "/var/lib/slurm-azbatch";

const HEAD: [u8; 4] = [10, 0, 0, 4];
const BACKUP: [u8; 4] = [10, 0, 0, 5];

/// A running cluster named `demo`, whose controller is `head` at 10.0.0.4.
pub struct Cluster {
    slurm: Slurm,
    /// Lines that replace those of any slurm.conf.
    site_settings: String,
    azure: Option<Azure>,
    head: Host,
    backup: Option<Host>,
    database: Option<Host>,
    network: Arc<Network>,
}

impl Cluster {
    pub fn head(&self) -> &Host {
        &self.head
    }

    /// The [backup controller](crate::Builder::backup_controller).
    pub fn backup(&self) -> &Host {
        self.backup.as_ref().expect("the cluster was built with a backup controller")
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// See [`Host::command`]; this is on the controller, as are `run` and `sh`.
    pub fn command(&self, program: &str) -> Command {
        self.head.command(program)
    }

    #[track_caller]
    pub fn run(&self, words: &[&str]) -> String {
        self.head.run(words)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.head.sh(script)
    }

    /// Submits `script` as `alice` and returns the job's id.
    #[track_caller]
    pub fn sbatch(&self, options: &[&str], script: &str) -> u32 {
        let mut sbatch = self.head.command_as("alice", "sbatch");
        let id = stdout_of(sbatch.arg("--parsable").args(options).args(["--wrap", script]));
        id.parse().expect("sbatch prints the job's id")
    }

    #[track_caller]
    pub fn job(&self, id: u32) -> Record {
        Record(self.run(&["scontrol", "show", "job", &id.to_string()]))
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Record {
        Record(self.run(&["scontrol", "show", "node", name]))
    }

    /// What a batch job has printed so far.
    pub fn job_output(&self, id: u32) -> String {
        self.head.read(&format!("/shared/slurm-{id}.out")).unwrap_or_default()
    }

    /// Waits until a job is in `state`, and fails at once if it ends in another.
    #[track_caller]
    pub fn wait_for_job(&self, id: u32, state: &str) -> Record {
        wait_for(&format!("job {id} is {state}"), || {
            let job = self.job(id);
            let ended = ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"].iter().any(|end| job.is(end));
            assert!(job.is(state) || !ended, "job {id} ended before it was {state}:\n{job:?}");
            job.is(state).then_some(job)
        })
    }

    /// Waits until a node has `state` as its state or among its flags.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str, state: &str) -> Record {
        wait_for(&format!("node {name} is {state}"), || Some(self.node(name)).filter(|node| node.is(state)))
    }

    /// Boots a host that runs munged with the cluster's key, and nothing else.
    pub fn boot_member(&self, name: &str, address: [u8; 4]) -> Host {
        let host = self.network.boot(self.slurm, name, address);
        daemons::start_munge(&host);
        host
    }

    /// Boots a host, gives the node `name` its address, and starts slurmd there. Keep the host:
    /// dropping it pulls its plug.
    #[must_use]
    pub fn start_node(&self, name: &str, address: [u8; 4]) -> Host {
        let host = self.boot_member(name, address);
        self.run(&[
            "scontrol",
            "update",
            &format!("NodeName={name}"),
            &format!("NodeAddr={}", host.address()),
        ]);
        daemons::start_slurmd(&host, name);
        host
    }

    pub fn stop_slurmctld(&self) {
        self.run(&["systemctl", "stop", "slurmctld"]);
    }

    /// Returns once slurmctld answers.
    pub fn start_slurmctld(&self) {
        daemons::start_slurmctld(&self.head);
        wait_until("slurmctld answers", || {
            assert!(self.head.succeeds(&["systemctl", "is-active", "slurmctld"]), "slurmctld has ended");
            self.head.succeeds(&["squeue"])
        });
    }

    fn controllers(&self) -> impl Iterator<Item = &Host> {
        std::iter::once(&self.head).chain(&self.backup)
    }

    fn controller_names(&self) -> Vec<&'static str> {
        ["head(10.0.0.4)", "backup(10.0.0.5)"][..self.controllers().count()].to_vec()
    }

    /// Lets the backup, if there is one, find the head and Azure.
    fn introduce_controllers(&self) {
        let Some(backup) = &self.backup else { return };
        self.sh("echo 10.0.0.5 backup >>/etc/hosts");
        backup.sh(&format!("echo 10.0.0.4 head >>/etc/hosts; ip route add {METADATA} dev eth0"));
        self.azure.iter().for_each(|azure| azure.serve_accounts_on(backup));
    }

    fn install_slurm_conf(&self, conf: &str) {
        let conf = slurm_conf::overlay(conf, &self.site_settings);
        self.controllers().for_each(|controller| daemons::configure_controller(controller, &conf));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = "timeout 5 sinfo -N -O NodeList,StateComplete:50,NodeAddr,Reason:200 | head -n 40
                         timeout 5 squeue -t all | head -n 40
                         tail -v -n 60 /var/lib/slurm-azbatch/*.toml";
            if let Ok(output) = self.command("sh").args(["-c", state]).output() {
                eprintln!("--- Slurm\n{}", String::from_utf8_lossy(&output.stdout));
            }
        }
    }
}
