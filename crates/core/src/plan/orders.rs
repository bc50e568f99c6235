//! Notes an administrator's orders in the ledger, from where the other steps and the reports take them.

use std::time::Duration;

use super::snapshot::Snapshot;
use crate::config::Config;
use crate::model::VmState;
use crate::model::event::EventKind;
use crate::model::ledger::{Ledger, NodeSetRecords, PoolRecords};
use crate::model::orders::Orders;

/// While the orders cannot be read, the ledger's notes of them hold.
pub fn take_in_for_sets(config: &Config, orders: Option<&Orders>, ledger: &mut Ledger) {
    let Some(orders) = orders else { return };
    for set in &config.node_sets {
        let (paused, keep_failed) =
            (orders.paused_since(&set.name), orders.keep_failed.get(&set.name).copied());
        if paused.is_some() || keep_failed.is_some() || ledger.node_sets.contains_key(&set.name) {
            let record = ledger.node_sets.entry(set.name.clone()).or_default();
            record.failed_vm_kept.take_if(|_| record.keep_failed != keep_failed);
            (record.paused, record.keep_failed) = (paused, keep_failed);
        }
    }
}

/// `events` are this round's, and tell which VMs have just failed.
pub fn take_in_for_vms(
    seen: &Snapshot,
    events: &[EventKind],
    sets: &mut NodeSetRecords,
    pools: &mut PoolRecords,
) {
    for (pool, record) in seen.each_pool(pools) {
        for (id, vm) in &mut record.vms {
            if let Some(order) = seen.observed.orders.as_ref().and_then(|orders| orders.for_vm(id, vm)) {
                (vm.kept_until, vm.to_be_replaced) = (order.keep_until, order.replace);
            }
            // One that had a name cannot be kept: its slurmd could take that from the VM that replaces it.
            let is_its_failure = |event: &EventKind| matches!(event, EventKind::VmFailed { vm, node: None, .. } if vm.id == *id);
            let set = pool.source(vm.priority).and_then(|source| sets.get_mut(&source.table));
            if let Some(set) = set.filter(|set| set.failed_vm_kept.is_none())
                && let Some(order) = set.keep_failed.filter(|_| events.iter().any(is_its_failure))
            {
                set.failed_vm_kept = Some(seen.now);
                vm.kept_until = Some(seen.now + Duration::from_secs(order.seconds));
            }
            let is_lost = || {
                let listed = pool.listing.and_then(|listing| listing.vms.get(id));
                listed.is_some_and(|it| matches!(it.state, VmState::Preempted | VmState::Leaving))
            };
            vm.kept_until.take_if(|until| *until <= seen.now || is_lost());
        }
    }
}
