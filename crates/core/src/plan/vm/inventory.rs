//! Keeps the ledger's VMs in step with Batch's listings.

use crate::config::Config;
use crate::model::event::EventKind;
use crate::model::ledger::{NodeRecords, PoolRecords, VmRecord, VmStage, add_sample};
use crate::model::reasons::Failure;
use crate::model::{PoolKey, Power, Vm, VmState};
use crate::plan::draft::Draft;
use crate::plan::observed::{Listing, Observed};
use crate::plan::snapshot::{Pool, Snapshot};
use crate::plan::{outdated, ownership};

/// Records how to reach each Batch pool of the config, before anything is bought there.
pub fn enrol_pools(config: &Config, pools: &mut PoolRecords) {
    // Where two sources share a Batch pool, the first one's account is the last to be written.
    for source in Vec::from_iter(config.sources()).into_iter().rev() {
        let record = pools.entry(source.key.clone()).or_default();
        record.pool_id.clone_from(&source.pool_id);
        record.account.clone_from(&source.account);
    }
}

/// An endpoint that is respelt gives its Batch pools new keys. Once a listing shows that a new key and one that
/// has left the config are the same pool, the old record's VMs move over, or each would fight the other's.
pub fn merge_respelt_pools(config: &Config, observed: &Observed, pools: &mut PoolRecords) {
    let listing = |key: &PoolKey| observed.pools.get(key)?.listing.as_ref();
    let etag = |key: &PoolKey| Some(&listing(key)?.state.as_ref()?.etag);
    let dropped = pools.iter().filter(|(key, _)| config.sources().all(|source| source.key != **key));
    let twins = Vec::from_iter(dropped.filter_map(|(old, record)| {
        let is_known =
            |id| record.vms.contains_key(id) || listing(old).is_some_and(|it| it.vms.contains_key(id));
        let shares_a_vm = |new| listing(new).is_some_and(|listing| listing.vms.keys().any(is_known));
        let mut namesakes =
            config.sources().filter(|source| source.pool_id.eq_ignore_ascii_case(&record.pool_id));
        let twin = namesakes
            .find(|it| shares_a_vm(&it.key) || etag(&it.key).is_some_and(|new| etag(old) == Some(new)))?;
        Some((old.clone(), &twin.key))
    }));
    for (old, new) in twins {
        let Some((old, new)) = pools.remove(&old).zip(pools.get_mut(new)) else { continue };
        (new.vm_size, new.mark) = (old.vm_size, old.mark);
        new.operation = new.operation.take().or(old.operation);
        for (id, vm) in old.vms {
            if new.vms.get(&id).is_none_or(|known| !known.stage.serves_a_node()) {
                new.vms.insert(id, vm);
            }
        }
    }
}

/// Forgets the VMs that are gone, and records those that are new.
pub fn update(seen: &Snapshot, pools: &mut PoolRecords, nodes: &mut NodeRecords, draft: &mut Draft) {
    for (pool, record) in seen.each_pool(pools) {
        let Some(listing) = pool.listing else { continue };
        record.vms.retain(|id, vm| {
            let exists = still_exists(id, vm, listing) || may_have_an_unlisted_successor(seen, vm, listing);
            if !exists {
                // A node that has registered from another address is on another VM, which may not be listed yet.
                let shown = vm.name.as_ref().and_then(|name| seen.slurm.nodes.get(name)?.address);
                if vm.stage.serves_a_node() && shown.is_none_or(|address| Some(address) == vm.address) {
                    fail_node_if_up(seen, id, vm, Failure::Vanished, nodes);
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
        record.next_image = outdated::next_image(state);
        record.outdated_through = outdated::newest_outdated(state);
        for listed in listing.vms.values() {
            if !record.vms.contains_key(&listed.id) {
                let (allocated, priority, size) = (listed.allocated, listed.priority, state.vm_size.clone());
                let vm = VmRecord {
                    allocated,
                    priority,
                    address: listed.address,
                    since: seen.now,
                    ..VmRecord::default()
                };
                let (name, batch_pool) =
                    (pool.vm_ref(&listed.id, &vm), Some(record.account.bill_name(&pool.id)));
                draft.record(EventKind::VmAppeared { vm: name, size, priority, batch_pool });
                record.vms.insert(listed.id.clone(), vm);
                if let Some(order) = record.operation.as_ref().filter(|order| order.adds[priority] > 0) {
                    add_sample(&mut record.allocation_seconds, seen.now.since(order.at));
                }
            }
        }
    }
}

fn still_exists(id: &str, vm: &mut VmRecord, listing: &Listing) -> bool {
    let Some(listed) = listing.vms.get(id) else {
        // A listing can skip a VM as its pages shift. Two will do only for one that Batch was removing anyway.
        let is_missing_again = *vm.missing.get_or_insert(listing.at) != listing.at;
        return !(listing.gone.contains(id)
            || listing.state.is_none()
            || (vm.being_removed && is_missing_again));
    };
    (vm.missing, vm.being_removed) = (None, listed.state == VmState::Leaving);
    vm.allocated = vm.allocated.or(listed.allocated);
    if vm.name.is_none() {
        vm.address = listed.address;
    }
    // Another allocation time means that Batch has given the id to a new VM.
    listed.allocated.is_none_or(|allocated| Some(allocated) == vm.allocated)
}

/// The node is up, and its slurmd may run on a VM that the listings lack.
fn may_have_an_unlisted_successor(seen: &Snapshot, vm: &VmRecord, listing: &Listing) -> bool {
    let node =
        vm.name.as_ref().and_then(|name| seen.slurm.nodes.get(name)).filter(|_| vm.stage.serves_a_node());
    let Some(started) = node.filter(|node| node.power == Power::On).and_then(|node| node.slurmd_started)
    else {
        return false;
    };
    let up_since = if vm.stage == VmStage::Registered { vm.since } else { started };
    let is_about_to_tell = |pool: &Pool| {
        pool.observation.is_none_or(|it| it.tried.is_none() || (it.busy && it.read_error.is_none()))
            && pool.listing.is_none_or(|other| other.at < listing.at && !other.began_after(up_since))
    };
    (listing.is_short() && started > vm.since)
        || !listing.began_after(vm.since)
        || seen.pools.iter().any(is_about_to_tell)
}

/// Whether the slurmd of the VM's node runs on another VM. So it is when an older ledger has been restored, and
/// when a new VM at the same address has found the node's name first.
pub fn has_a_successor(seen: &Snapshot, id: &str, vm: &VmRecord) -> bool {
    let node = vm.name.as_ref().and_then(|name| seen.slurm.nodes.get(name));
    let Some(node) = node.filter(|node| node.power == Power::On && node.address.is_some()) else {
        return false;
    };
    let is_successor = |other: &Vm| {
        (other.id != id || other.allocated != vm.allocated)
            && other.address == node.address
            && !matches!(other.state, VmState::Preempted | VmState::Leaving | VmState::Creating)
            && (other.address != vm.address || node.slurmd_started >= other.allocated)
    };
    seen.pools.iter().filter_map(|pool| pool.listing).any(|listing| listing.vms.values().any(is_successor))
}

/// Notes that the VM's node must go down. One that is still powering up just gets another VM instead.
pub fn fail_node_if_up(seen: &Snapshot, id: &str, vm: &VmRecord, failure: Failure, nodes: &mut NodeRecords) {
    let node = vm.name.as_ref().and_then(|name| seen.slurm.nodes.get_key_value(name));
    if let Some((name, node)) =
        node.filter(|(_, node)| node.power == Power::On && !has_a_successor(seen, id, vm))
    {
        let record = nodes.entry(name.clone()).or_default();
        (record.failure, record.failed_slurmd) = (Some(failure), node.slurmd_started);
    }
}
