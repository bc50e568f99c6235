//! What the planner decides.

use core::net::IpAddr;
use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::event::{EventKind, VmRef};
use crate::model::{Counts, JobId, JobUpdate, NO_ADDRESS, NodeUpdate, PoolKey};

#[derive(Debug, Default)]
pub struct Plan {
    /// To be applied in this order.
    pub slurm: Vec<SlurmAction>,
    /// At most one for each pool.
    pub pools: Vec<PoolAction>,
    /// VMs to be told their names.
    pub announce: Vec<(String, IpAddr)>,
    pub events: Vec<EventKind>,
    /// What is under way, in words. Empty once Batch agrees with Slurm.
    pub waits: Vec<String>,
    /// Things for an administrator to put right.
    pub warnings: Vec<String>,
    /// How closely each pool is to be watched.
    pub paces: BTreeMap<PoolKey, Pace>,
    /// Nothing exists that would need a reconciler.
    pub idle: bool,
}

impl Plan {
    /// Drops what must not happen unless the ledger has recorded it.
    pub fn keep_only_releases(&mut self) {
        self.announce.clear();
        self.pools.retain(|action| !matches!(action.write, PoolWrite::Resize { grows: true, .. }));
        self.slurm.retain(|action| match action {
            SlurmAction::Nodes { update: NodeUpdate::SetAddresses(addresses), .. } => {
                addresses.iter().all(|address| *address == NO_ADDRESS)
            }
            _ => true,
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    Changing,
    Occupied,
    Empty,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SlurmAction {
    Nodes { names: Vec<String>, update: NodeUpdate, why: &'static str },
    Jobs { ids: Vec<JobId>, update: JobUpdate },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolAction {
    pub pool: PoolKey,
    /// The pool's ETag when this was planned.
    pub etag: String,
    pub write: PoolWrite,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PoolWrite {
    Claim {
        metadata: Vec<(String, String)>,
    },
    /// Holds only while the pool's current counts are still `current`.
    Resize {
        current: Counts,
        targets: Counts,
        timeout: Duration,
        grows: bool,
    },
    StopResize,
    /// The start task's output of each of `failed` is saved first.
    Remove {
        ids: Vec<String>,
        failed: Vec<VmRef>,
    },
}

/// Gathers updates name by name, and gives them back as few commands in a safe order.
#[derive(Default)]
pub(super) struct SlurmUpdates {
    nodes: BTreeMap<(NodeUpdate, &'static str), Vec<String>>,
    addresses: Vec<(String, IpAddr)>,
    unaddressed: Vec<String>,
    jobs: BTreeMap<JobUpdate, Vec<JobId>>,
}

impl SlurmUpdates {
    pub fn node(&mut self, name: &str, update: NodeUpdate, why: &'static str) {
        self.nodes.entry((update, why)).or_default().push(name.to_owned());
    }

    pub fn address(&mut self, name: &str, address: IpAddr) {
        self.addresses.push((name.to_owned(), address));
    }

    /// Gives a live name [`NO_ADDRESS`].
    pub fn unaddress(&mut self, name: &str) {
        self.unaddressed.push(name.to_owned());
    }

    pub fn job(&mut self, id: JobId, update: JobUpdate) {
        self.jobs.entry(update).or_default().push(id);
    }

    pub fn jobs_updated(&self) -> usize {
        self.jobs.values().map(Vec::len).sum()
    }

    /// Comments come first, while their jobs still exist. Then `NodeUpdate`'s own order matters: names are
    /// held back before a job is thrown off another, and DOWN precedes POWER_DOWN_FORCE, which alone would
    /// leave the job completing for minutes.
    pub fn into_actions(self) -> Vec<SlurmAction> {
        let (comments, restarts): (Vec<_>, Vec<_>) =
            self.jobs.into_iter().partition(|(update, _)| matches!(update, JobUpdate::AdminComment(_)));
        let job = |(update, ids)| SlurmAction::Jobs { ids, update };
        let mut actions: Vec<_> = comments.into_iter().map(job).collect();
        let placeholders = vec![NO_ADDRESS; self.unaddressed.len()];
        let (bound, addresses): (Vec<_>, Vec<_>) = self.addresses.into_iter().unzip();
        for (names, addresses, why) in
            [(self.unaddressed, placeholders, "it has no VM"), (bound, addresses, "its VM is ready")]
        {
            if !names.is_empty() {
                actions.push(SlurmAction::Nodes { names, update: NodeUpdate::SetAddresses(addresses), why });
            }
        }
        let nodes = self.nodes.into_iter();
        actions.extend(nodes.map(|((update, why), names)| SlurmAction::Nodes { names, update, why }));
        actions.extend(restarts.into_iter().map(job));
        actions
    }
}
