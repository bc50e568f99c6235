//! What the jobs need of Slurm's files, and the few commands that change a running cluster's make-up.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::client::Client;
use crate::jobs::{parse_state, unless_null};
use azbatch_core::genconf::{Claim, Needs};
use azbatch_core::hostlist;
use azbatch_core::model::JobState;
use azbatch_core::tres::Tres;

/// Slurm deletes a reservation on reading files that lack its nodes or its partition.
pub struct Reservation {
    pub name: String,
    pub nodes: Vec<String>,
    /// Empty if it has none.
    pub partition: String,
}

pub(crate) fn field<'a>(line: &'a str, key: &str) -> &'a str {
    unless_null(line.split(' ').find_map(|word| word.strip_prefix(key)).unwrap_or_default())
}

/// What cannot be read counts as nothing.
fn needs([nodes, cpus, cpus_per_node, memory, per_node, features]: [&str; 6]) -> Needs {
    let tres = |text: &str, name| text.parse::<Tres>().map_or(0, |tres| tres.total(name));
    Needs {
        nodes: nodes.split('-').next().and_then(|least| least.parse().ok()).unwrap_or(0),
        cpus: cpus.parse().unwrap_or(0),
        cpus_per_node: cpus_per_node.parse().unwrap_or(0),
        memory_mib_per_node: tres(&format!("mem={memory}"), "mem").try_into().unwrap_or(0),
        gpus_per_node: tres(per_node, "gres/gpu").try_into().unwrap_or(0),
        features: unless_null(features).to_owned(),
    }
}

impl Client {
    /// One for each job that has not ended.
    pub fn claims(&self) -> Result<Vec<Claim>> {
        let mut claims = Vec::new();
        #[rustfmt::skip]
        let fields = [
            "JobArrayID", "State", "BatchFlag", "NodeList", "ReqNodes", "Partition", "Reason",
            "NumNodes", "NumCPUs", "MinCpus", "MinMemory", "tres-per-node", "Feature",
        ];
        let outcome =
            self.squeue(fields, |[job, state, batch, nodes, required, partitions, reason, least @ ..]| {
                let state = parse_state(state);
                if state != JobState::Ended {
                    claims.push(Claim {
                        job: job.to_owned(),
                        needs: needs(least),
                        is_given_up: state == JobState::Pending && reason == "BadConstraints",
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

    pub fn reservations(&self) -> Result<Vec<Reservation>> {
        let listing = self.scontrol(&["--oneliner", "show", "reservations"]);
        let listing = listing.context("cannot list Slurm's reservations")?;
        let reservation = |line: &str| {
            let (name, rest) = line.strip_prefix("ReservationName=")?.split_once(" StartTime=")?;
            // Slurm works out the nodes of these anew when it reads its files.
            let follows = field(rest, "Flags=").split(',').any(|it| matches!(it, "ALL_NODES" | "PART_NODES"));
            let nodes = hostlist::expand(if follows { "" } else { field(rest, "Nodes=") });
            let (name, partition) = (name.to_owned(), field(rest, "PartitionName=").to_owned());
            Some(nodes.map(|nodes| Reservation { name, nodes, partition }))
        };
        Ok(listing.lines().filter_map(reservation).collect::<Result<_, _>>()?)
    }

    /// Each partition's State: UP, DOWN, DRAIN or INACTIVE.
    pub fn partition_states(&self) -> Result<BTreeMap<String, String>> {
        let listing = self.scontrol(&["--all", "--oneliner", "show", "partitions"])?;
        let lines = listing.lines().filter(|line| line.starts_with("PartitionName="));
        Ok(lines.map(|line| (field(line, "PartitionName=").into(), field(line, "State=").into())).collect())
    }

    /// Each partition's name, and whether jobs can be submitted to it.
    pub fn partitions(&self) -> Result<Vec<(String, bool)>> {
        let states = self.partition_states()?.into_iter();
        Ok(states.map(|(name, state)| (name, !matches!(&*state, "DRAIN" | "INACTIVE"))).collect())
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

    /// It takes no more jobs. Those in it may start, unless it is down.
    pub fn close_partition(&self, name: &str, is_down: bool) -> Result<()> {
        let state = if is_down { "State=INACTIVE" } else { "State=DRAIN" };
        self.scontrol(&["update", &format!("PartitionName={name}"), state]).map(drop)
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
