//! What the jobs need of Slurm's files, and the few commands that change a running cluster's make-up.

use anyhow::{Context, Result};

use crate::client::Client;
use crate::jobs::{parse_state, unless_null};
use azbatch_core::genconf::Claim;
use azbatch_core::hostlist;
use azbatch_core::model::JobState;

impl Client {
    /// One for each job that has not ended.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        let fields = ["JobArrayID", "State", "BatchFlag", "NodeList", "ReqNodes", "Partition"];
        let outcome = self.squeue(fields, |[job, state, batch, nodes, required, partitions]| {
            let state = parse_state(state);
            if state != JobState::Ended {
                claims.push(Claim {
                    job: job.to_owned(),
                    pending: state == JobState::Pending,
                    awaits_boot: state == JobState::Configuring && batch == "0",
                    nodes: hostlist::expand(unless_null(nodes))?,
                    required_nodes: hostlist::expand(unless_null(required)).unwrap_or_default(),
                    partitions: partitions.split(',').map(str::to_owned).collect(),
                });
            }
            Ok(())
        });
        outcome.context("cannot list Slurm's jobs").map(|()| claims)
    }

    /// Each partition's name, and whether jobs can be submitted to it.
    pub fn partitions(&self) -> Result<Vec<(String, bool)>> {
        let listing = self.scontrol(&["--all", "--oneliner", "show", "partitions"])?;
        let partition = |line: &str| {
            let name = line.strip_prefix("PartitionName=")?.split(' ').next()?;
            Some((name.to_owned(), !line.contains(" State=DRAIN") && !line.contains(" State=INACTIVE")))
        };
        Ok(listing.lines().filter_map(partition).collect())
    }

    /// Makes slurmctld save its partitions, by an update that changes nothing.
    pub fn save_partitions(&self) -> Result<()> {
        let listing = self.scontrol(&["--all", "--oneliner", "show", "partitions"])?;
        let field = |key| listing.split_whitespace().find(|field: &&str| field.starts_with(key));
        match field("PartitionName=").zip(field("Hidden=")) {
            Some((name, hidden)) => self.scontrol(&["update", name, hidden]).map(drop),
            None => Ok(()),
        }
    }

    /// Lets the jobs in it run, and takes no more.
    pub fn close_partition(&self, name: &str) -> Result<()> {
        self.scontrol(&["update", &format!("PartitionName={name}"), "State=DRAIN"]).map(drop)
    }

    /// Slurm refuses while a job is in it. Otherwise it takes the name out of the jobs that listed it too.
    pub fn delete_partition(&self, name: &str) -> Result<()> {
        self.scontrol(&["delete", &format!("PartitionName={name}")]).map(drop)
    }

    /// This lasts until Slurm reads its files again.
    pub fn set_features(&self, nodes: &[&String], features: &str) -> Result<()> {
        let target = format!("NodeName={}", hostlist::compress_sorted(nodes));
        let [available, active] = ["Available", "Active"].map(|kind| format!("{kind}Features={features}"));
        self.scontrol(&["update", &target, &available, &active]).map(drop)
    }

    pub fn reconfigure(&self) -> Result<()> {
        self.scontrol(&["reconfigure"]).map(drop)
    }
}
