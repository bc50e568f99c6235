//! What the invariants remember of a run.

use std::collections::{BTreeMap, BTreeSet};

use azbatch_core::model::{Activity, Node, Time};
use batch_sim::{PoolKey, VmKey};

use crate::happening::ADMINS_REASON;

#[derive(Default)]
pub struct Witness {
    /// The first one.
    pub violation: Option<String>,
    pub listed: BTreeMap<PoolKey, Listing>,
    pub late_vms: u32,
    /// At most so many VMs are kept for debugging.
    pub vms_kept_aside: usize,
    /// The VMs of pools that were emptied in one operation, which leaves Batch nothing to choose.
    pub removed_together: BTreeSet<VmKey>,
    /// How many faults the script has brought about.
    pub faults: u32,
    /// Resizes that asked for more VMs.
    pub purchases: u32,
    /// When a job or an administrator last waited for a node that had no VM, or the config asked for warm ones.
    pub last_wanted: Time,
    /// Names that an administrator has taken out of use.
    pub drained: BTreeSet<String>,
    /// Those of them that the reconciler has had the chance to record.
    pub drains_seen: BTreeSet<String>,
    /// The name that each VM's address was given to.
    pub named: BTreeMap<VmKey, String>,
    /// Those of them that the last read of Slurm showed.
    pub drains_read: Vec<String>,
    /// The round under way has read both nodes and jobs.
    pub read_is_whole: bool,
    /// The history may lack events, so the reconciler cannot know all that was spent.
    pub history_has_gaps: bool,
    /// When the ledger was last lost, or replaced by an older one.
    pub ledger_lost: Time,
    pub clock_stepped: Option<Time>,
    /// A reconciler ended before it could notice that.
    pub clock_step_was_missed: bool,
    pub last_whole_round: Time,
    /// When the reconciler last lacked Slurm, its ledger or its life for more than a moment.
    pub impaired: Time,
}

pub struct Listing {
    pub at: Time,
    pub whole: bool,
    pub fingerprint: u64,
}

pub fn has_admins_drain(node: &Node) -> bool {
    // An old reason with a verdict of Slurm's added is no decision of the administrator's.
    let reason = node.reason.as_deref().unwrap_or_default();
    (node.drained && !node.invalid_registration && reason.starts_with(ADMINS_REASON))
        || (node.activity == Activity::Down && reason == ADMINS_REASON)
}
