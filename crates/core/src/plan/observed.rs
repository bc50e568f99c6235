//! What the planner is told about the world.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::orders::Orders;
use crate::model::{
    Access, Census, CloudError, Counts, Job, JobId, Node, Place, PoolKey, PoolState, Priority, Spending,
    Time, Vm, VmState,
};

#[derive(Debug, Default)]
pub struct Observed {
    /// Read for this round. Absent while slurmctld is silent, or is another cluster's.
    pub slurm: Option<SlurmView>,
    pub pools: BTreeMap<PoolKey, PoolObservation>,
    pub spending: Spending,
    /// Absent while they cannot be read.
    pub orders: Option<Orders>,
    /// How many jobs may be updated in this round, besides those that have lost a node.
    pub jobs_to_update: usize,
    /// Where the reconciler runs.
    pub place: Place,
    /// Why the ledger could not be written last time.
    pub store_error: Option<String>,
    /// The last round that read Slurm left work to do, which the ledger may not show.
    pub unfinished: bool,
}

#[derive(Debug, Default)]
pub struct SlurmView {
    /// When the read began.
    pub at: Time,
    pub nodes: BTreeMap<String, Node>,
    pub jobs: Vec<Job>,
    /// These two are read only where accounts have budgets, or have had them.
    pub jobs_that_exclude_nodes: BTreeSet<JobId>,
    pub access: BTreeMap<String, Access>,
}

/// How our calls about one Batch pool have gone.
#[derive(Debug, Default)]
pub struct PoolObservation {
    /// The last whole listing, however old.
    pub listing: Option<Listing>,
    /// When the last read ended, well or badly.
    pub tried: Option<Time>,
    pub read_error: Option<CloudError>,
    pub write_error: Option<CloudError>,
    /// A write has been started since `listing` was read.
    pub outdated: bool,
    /// A call is under way or is backing off, so a write could not be sent now.
    pub busy: bool,
}

/// A Batch pool and its VMs at one moment.
#[derive(Debug)]
pub struct Listing {
    /// When the listing ended.
    pub at: Time,
    /// What it says of a VM may be this much older than `at`.
    pub took: std::time::Duration,
    /// Read before the VMs were. Absent if Azure has no such pool.
    pub state: Option<PoolState>,
    pub vms: BTreeMap<String, Vm>,
    /// The ids of the ledger's VMs that are certainly gone. A paged listing can lack one that exists.
    pub gone: BTreeSet<String>,
}

impl Listing {
    pub fn began_after(&self, time: Time) -> bool {
        self.at >= time + self.took
    }

    pub fn census(&self) -> Census {
        Census {
            total: self.vms.len(),
            ready: self.vms.values().filter(|vm| vm.state == VmState::Ready).count(),
        }
    }

    /// The pool was steady, and the listing has fewer VMs than Batch counted.
    pub fn is_short(&self) -> bool {
        let counted =
            self.state.iter().filter(|state| state.steady).map(|it| it.current.dedicated + it.current.spot);
        counted.sum::<u32>() as usize > self.vms.len()
    }

    /// For each priority, the larger of Batch's count and the VMs listed, dead ones too.
    pub fn existing(&self) -> Counts {
        let mut counts = Counts::default();
        for vm in self.vms.values() {
            counts[vm.priority] += 1;
        }
        if let Some(state) = &self.state {
            for priority in Priority::BOTH {
                counts[priority] = counts[priority].max(state.current[priority]);
            }
        }
        counts
    }
}
