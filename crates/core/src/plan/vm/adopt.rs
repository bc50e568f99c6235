//! Rebuilds bindings that the ledger lacks, from the addresses that Slurm shows.

use core::net::IpAddr;
use std::collections::{HashMap, HashSet};

use super::change::VmChange;
use crate::model::ledger::{NodeRecords, PoolRecords, VmRecord};
use crate::model::reasons::ReleaseReason;
use crate::model::{Power, Priority, Vm, VmState};
use crate::plan::draft::Draft;
use crate::plan::node::state::standing_failure;
use crate::plan::snapshot::{OurNode, Pool, Snapshot};

pub fn rebuild_bindings(seen: &Snapshot, nodes: &NodeRecords, pools: &mut PoolRecords, draft: &mut Draft) {
    let mut orphans = nodes_with_an_address_but_no_vm(seen, nodes, pools);
    if orphans.is_empty() && !seen.pools.iter().any(|pool| pool.is_new_to_ledger) {
        return;
    }
    let mut vms = Vec::new();
    for (pool, record) in seen.each_pool(pools) {
        vms.extend(record.vms.iter_mut().filter_map(|(id, vm)| Some((pool, pool.listing?.vms.get(id)?, vm))));
    }
    // A dead VM may still show an address that a live one has been given, so the live ones choose first.
    vms.sort_by_key(|(_, listed, _)| {
        matches!(listed.state, VmState::Preempted | VmState::Leaving | VmState::Creating)
    });
    for (pool, listed, vm) in vms {
        let orphan = listed.address.and_then(|address| Some((address, *orphans.get(&address)?)));
        if let Some((address, node)) = orphan.filter(|(_, node)| may_adopt(seen, *node, pool, listed, vm)) {
            orphans.remove(&address);
            VmChange::bind(node, address).apply(pool, &listed.id, vm, seen.now, draft);
        } else if pool.is_new_to_ledger && may_have_served(listed) {
            VmChange::Released(ReleaseReason::MayHaveServed).apply(pool, &listed.id, vm, seen.now, draft);
        }
    }
}

fn nodes_with_an_address_but_no_vm<'a>(
    seen: &Snapshot<'a>,
    nodes: &NodeRecords,
    pools: &PoolRecords,
) -> HashMap<IpAddr, OurNode<'a>> {
    let serving = pools.values().flat_map(|pool| pool.vms.values()).filter(|vm| vm.stage.serves_a_node());
    let served: HashSet<&str> = serving.filter_map(|vm| vm.name.as_deref()).collect();
    let is_failing = |node: &OurNode| {
        nodes.get(node.name).is_some_and(|record| standing_failure(node.shown, record).is_some())
    };
    let mut orphans = Vec::from_iter(seen.nodes.iter().filter(|node| node.shown.power != Power::Off));
    orphans.retain(|node| !served.contains(node.name) && !is_failing(node));
    // Of two nodes with one address the last wins, and that should be the one that is up.
    orphans.sort_by_key(|node| node.shown.power == Power::On);
    orphans.into_iter().filter_map(|node| Some((node.shown.address?, *node))).collect()
}

fn may_adopt<'a>(seen: &Snapshot<'a>, node: OurNode<'a>, pool: &Pool, listed: &Vm, vm: &VmRecord) -> bool {
    let could_have_registered =
        pool.is_new_to_ledger || (vm.stage.is_spare() && listed.state == VmState::Ready);
    let source = pool.source(listed.priority).map(|source| source.id);
    let suits = || node.set.is_some_and(|set| seen.lenders.sources_of(set).any(|it| Some(it.id) == source));
    match node.shown.power {
        // Its slurmd registered just as we gave up on it.
        Power::On if vm.name.is_some() => vm.name.as_deref() == Some(node.name),
        Power::On => {
            could_have_registered || node.shown.slurmd_started >= listed.allocated && vm.stage.is_spare()
        }
        Power::PoweringDown => pool.is_new_to_ledger,
        // A new VM at the address of one that vanished may have read the node's name already. So may one
        // that Batch is starting again.
        Power::PoweringUp => {
            (could_have_registered || (vm.stage.is_spare() && listed.state == VmState::Starting)) && suits()
        }
        Power::Off => false,
    }
}

/// A spot VM that is booting may be on its way back from an eviction.
fn may_have_served(listed: &Vm) -> bool {
    listed.priority == Priority::Spot || !matches!(listed.state, VmState::Creating | VmState::Starting)
}
