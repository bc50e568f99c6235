//! Keeps the ledger's VMs in step with Batch's listings.

use crate::config::Config;
use crate::model::event::EventKind;
use crate::model::ledger::{NodeRecords, PoolRecords, VmRecord, VmStage};
use crate::model::reasons::Failure;
use crate::model::{Power, VmState};
use crate::plan::draft::Draft;
use crate::plan::observed::Listing;
use crate::plan::ownership;
use crate::plan::snapshot::Snapshot;

/// Records how to reach each Batch pool of the config, before anything is bought there.
pub fn enrol_pools(config: &Config, pools: &mut PoolRecords) {
    // Where two sources share a Batch pool, the first one's account is the last to be written.
    for source in Vec::from_iter(config.sources()).into_iter().rev() {
        let record = pools.entry(source.key.clone()).or_default();
        record.pool_id.clone_from(&source.pool_id);
        record.account.clone_from(&source.account);
    }
}

/// Forgets the VMs that are gone, and records those that are new.
pub fn update(seen: &Snapshot, pools: &mut PoolRecords, nodes: &mut NodeRecords, draft: &mut Draft) {
    for (pool, record) in seen.each_pool(pools) {
        let Some(listing) = pool.listing else { continue };
        record.vms.retain(|id, vm| {
            let exists = still_exists(id, vm, listing);
            if !exists {
                if vm.stage.serves_a_node() && !has_a_successor(vm, listing) {
                    fail_node_if_up(seen, vm, Failure::Vanished, nodes);
                }
                draft.record(EventKind::VmGone { vm: pool.vm_ref(id, vm), node: vm.name.clone() });
            }
            exists
        });
        if let Some(mark) = listing.state.as_ref().and_then(ownership::owner) {
            record.mark = Some(mark.to_owned());
        }
        // The VMs of a refused pool are not ours to track, still less to remove.
        let Some(state) = pool.state else { continue };
        record.inter_node_communication = state.inter_node_communication;
        record.vm_size = Some(state.vm_size.clone());
        for listed in listing.vms.values() {
            if !record.vms.contains_key(&listed.id) {
                let (allocated, priority, size) = (listed.allocated, listed.priority, state.vm_size.clone());
                let vm = VmRecord { allocated, priority, since: seen.now, ..VmRecord::default() };
                draft.record(EventKind::VmAppeared { vm: pool.vm_ref(&listed.id, &vm), size, priority });
                record.vms.insert(listed.id.clone(), vm);
            }
        }
    }
}

fn still_exists(id: &str, vm: &mut VmRecord, listing: &Listing) -> bool {
    match listing.vms.get(id) {
        Some(listed) => {
            vm.missing = None;
            vm.allocated = vm.allocated.or(listed.allocated);
            // Another allocation time means that Batch has given the id to a new VM.
            listed.allocated.is_none_or(|allocated| Some(allocated) == vm.allocated)
        }
        // A listing can skip a VM as its pages shift, so it takes two.
        None => *vm.missing.get_or_insert(listing.at) == listing.at,
    }
}

/// A new VM at the same address may have found the node's name first, and is then adopted.
fn has_a_successor(gone: &VmRecord, listing: &Listing) -> bool {
    listing.vms.values().any(|listed| {
        let in_time = gone.stage == VmStage::Bound || listed.allocated.is_some_and(|at| at < gone.since);
        listed.address == gone.address && listed.state == VmState::Ready && in_time
    })
}

/// Notes that the VM's node must go down. One that is still powering up just gets another VM instead.
pub fn fail_node_if_up(seen: &Snapshot, vm: &VmRecord, failure: Failure, nodes: &mut NodeRecords) {
    let is_up = |name: &&String| seen.slurm.nodes.get(*name).is_some_and(|node| node.power == Power::On);
    if let Some(name) = vm.name.as_ref().filter(is_up) {
        nodes.entry(name.clone()).or_default().failure = Some(failure);
    }
}
