//! What an administrator has ordered with `pause`, `node` and `pool keep-failed`. These types are a stored format.
//!
//! Only those verbs write orders. The reconciler notes in the ledger what it makes of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ledger::{KeepFailed, Ledger, VmRecord};
use super::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// Since when every node set has been paused, also one that the config gets later.
    pub all_paused: Option<Time>,
    /// The same for single node sets, by name.
    pub paused: BTreeMap<String, Time>,
    /// By the name of the node set.
    pub keep_failed: BTreeMap<String, KeepFailed>,
    /// By the VM's id.
    pub vms: BTreeMap<String, VmOrder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VmOrder {
    /// It tells the VM from a later one with the same id.
    pub allocated: Option<Time>,
    pub keep_until: Option<Time>,
    pub replace: bool,
}

impl Orders {
    pub fn paused_since(&self, node_set: &str) -> Option<Time> {
        self.all_paused.or(self.paused.get(node_set).copied())
    }

    pub fn for_vm(&self, id: &str, vm: &VmRecord) -> Option<&VmOrder> {
        self.vms.get(id).filter(|order| order.allocated == vm.allocated)
    }

    pub fn forget_vms_that_are_gone(&mut self, ledger: &Ledger) {
        self.vms.retain(|id, order| {
            ledger
                .pools
                .values()
                .any(|pool| pool.vms.get(id).is_some_and(|vm| vm.allocated == order.allocated))
        });
    }
}
