//! Keeps the ledger's VMs in step with Batch's listings.

use super::observed::PoolView;
use super::round::{Round, VmAt};
use crate::config::Config;
use crate::model::event::EventKind;
use crate::model::ledger::{Ledger, Stage, VmRecord};
use crate::model::{PoolKey, VmState};

/// Records how to reach each pool of the config, before anything is bought there.
pub(super) fn enrol_pools(config: &Config, ledger: &mut Ledger) {
    for (nth, set) in config.node_sets.iter().enumerate() {
        if config.node_sets[..nth].iter().all(|earlier| earlier.source.key != set.source.key) {
            let record = ledger.pools.entry(set.source.key.clone()).or_default();
            record.pool_id.clone_from(&set.source.pool_id);
            record.account.clone_from(&set.source.account);
        }
    }
}

impl Round<'_> {
    /// Gives the pools that the ledger has never seen listed before.
    pub(super) fn take_inventory(&mut self) -> Vec<PoolKey> {
        let mut first_seen = Vec::new();
        for key in self.pool_keys() {
            let Some(view) = self.view(&key) else { continue };
            self.forget_missing_vms(&key, view);
            // The VMs of a refused pool are not ours to track, still less to remove.
            let Some(state) = view.state.as_ref().filter(|_| self.refusal(&key).is_none()) else { continue };
            let Some(record) = self.ledger.pools.get_mut(&key) else { continue };
            record.inter_node_communication = state.inter_node_communication;
            if record.vm_size.replace(state.vm_size.clone()).is_none() {
                first_seen.push(key.clone());
            }
            self.record_new_vms(&key, view, &state.vm_size);
        }
        first_seen
    }

    fn forget_missing_vms(&mut self, key: &PoolKey, view: &PoolView) {
        let Some(record) = self.ledger.pools.get_mut(key) else { return };
        let mut gone = Vec::new();
        for (id, vm) in &mut record.vms {
            let is_gone = match view.vms.get(id) {
                Some(listed) => {
                    vm.missing = None;
                    vm.allocated = vm.allocated.or(listed.allocated);
                    // Batch has given its id to a new VM.
                    listed.allocated.is_some_and(|allocated| Some(allocated) != vm.allocated)
                }
                // A listing can skip a VM as its pages shift, so it takes two.
                None => *vm.missing.get_or_insert(view.at) != view.at,
            };
            if is_gone {
                gone.push((VmAt { pool: key.clone(), id: id.clone() }, vm.clone()));
            }
        }
        for (at, vm) in gone {
            // A new VM at the same address may have found the name first, and is then adopted.
            let succeeded = view.vms.values().any(|listed| {
                let in_time = vm.stage == Stage::Bound || listed.allocated.is_some_and(|at| at < vm.since);
                listed.address == vm.address && listed.state == VmState::Ready && in_time
            });
            if vm.stage.serves_a_name() && !succeeded {
                self.fail_name_if_up(vm.name.as_deref(), "its VM has vanished from the Batch pool");
            }
            self.plan.events.push(EventKind::VmGone { vm: self.vm_ref(&at), node: vm.name });
            self.ledger.pools.get_mut(key).and_then(|record| record.vms.remove(&at.id));
        }
    }

    fn record_new_vms(&mut self, key: &PoolKey, view: &PoolView, size: &str) {
        for listed in view.vms.values() {
            let Some(record) = self.ledger.pools.get_mut(key) else { return };
            if record.vms.contains_key(&listed.id) {
                continue;
            }
            let (allocated, priority) = (listed.allocated, listed.priority);
            record.vms.insert(
                listed.id.clone(),
                VmRecord { allocated, priority, since: self.now, ..VmRecord::default() },
            );
            let vm = self.vm_ref(&VmAt { pool: key.clone(), id: listed.id.clone() });
            self.plan.events.push(EventKind::VmAppeared { vm, size: size.to_owned(), priority });
        }
    }
}
