//! The VMs that have a node's name, and the address by which Slurm knows the one that serves it.

use std::collections::HashMap;

use super::state::{self, NodeState, NodeUse};
use crate::config::Source;
use crate::model::ledger::{PoolRecords, VmRecord, VmStage};
use crate::model::{NodeUpdate, Power, Time, Vm, VmState};
use crate::plan::action::{Because, Pace};
use crate::plan::draft::Draft;
use crate::plan::observed::Listing;
use crate::plan::snapshot::{OurNode, Snapshot};

/// The VMs that have one node's name.
#[derive(Clone, Copy, Default)]
pub(super) struct NamedVms<'a, 'r> {
    pub serving: Option<&'r VmRecord>,
    pub listed: Option<&'a Vm>,
    pub source: Option<&'a Source>,
    pub has_old_start_task: bool,
    /// The source of the one that serves it has left the config.
    pub source_has_left: bool,
    pub has_failed_vm: bool,
    pub has_retired_vm: bool,
    pub kept_until: Option<Time>,
}

/// Whether the source has given any node a VM that has not been found too small.
pub(super) fn has_a_vm_that_may_fit(
    seen: &Snapshot,
    source: &Source,
    named: &HashMap<&str, NamedVms>,
) -> bool {
    let its_own = named.iter().filter(|(_, vms)| vms.source.is_some_and(|other| other.id == source.id));
    let mut uses = its_own.map(|(name, _)| NodeUse::of(seen.slurm.nodes.get(*name)));
    uses.any(|node| matches!(node, NodeUse::Requested | NodeUse::Registered { fits: true }))
}

pub(super) fn vms_by_node<'a, 'r>(
    seen: &Snapshot<'a>,
    pools: &'r PoolRecords,
) -> HashMap<&'r str, NamedVms<'a, 'r>> {
    let mut by_node: HashMap<&str, NamedVms> = HashMap::new();
    for (pool, record) in seen.pools.iter().zip(pools.values()) {
        for (id, vm) in &record.vms {
            let Some(name) = &vm.name else { continue };
            let vms = by_node.entry(name).or_default();
            vms.has_failed_vm |= vm.stage == VmStage::Failed;
            vms.kept_until = vms.kept_until.max(vm.kept_until);
            vms.has_retired_vm |= vm.stage.is_retired();
            if vm.stage.serves_a_node() {
                (vms.serving, vms.source) = (Some(vm), pool.source(vm.priority));
                // A source of the same id may be this one under another spelling of its account's endpoint.
                let is_alike =
                    |it: &Source| it.priority == vm.priority && it.pool_id.eq_ignore_ascii_case(&pool.id);
                vms.source_has_left = vms.source.is_none() && !seen.config.sources().any(is_alike);
                vms.has_old_start_task = record.has_old_start_task(vm);
                vms.listed = pool.listing.and_then(|listing| listing.vms.get(id));
            }
        }
    }
    by_node
}

/// Without a ledger, a node's address is all that ties it to its VM. So the address is left alone until each
/// Batch pool that may hold that VM has been read whole.
pub(super) fn awaits_first_listing<'a>(
    seen: &Snapshot<'a>,
    node: OurNode<'a>,
    vms: NamedVms,
    draft: &mut Draft,
) -> bool {
    let Some(set) = node.set.filter(|_| node.shown.address.is_some() && vms.serving.is_none()) else {
        return false;
    };
    let pools = seen.lenders.sources_of(set).map(|source| seen.pool_of(source));
    let unread = pools.filter(|pool| {
        pool.observation.is_none_or(|observation| observation.tried.is_none())
            || (node.shown.is_live()
                && !vms.has_retired_vm
                && pool.fresh_listing.is_some_and(Listing::is_short))
    });
    unread.inspect(|pool| draft.watch(&pool.key, Pace::Changing)).count() > 0
}

/// Makes the address that Slurm shows agree with the node's VM, or with its having none.
pub(super) fn correct_address(
    node: OurNode,
    state: &NodeState,
    vms: NamedVms,
    vm_is_unknown: bool,
    draft: &mut Draft,
) {
    let shown = node.shown;
    match (state, shown.power, shown.address) {
        (NodeState::Disputed, ..) => {}
        // slurmctld answers nobody while it tries to look up a live node that has only its name for an address.
        (NodeState::Requested | NodeState::Abandoned(_), ..) if !shown.has_placeholder_address => {
            draft.set_address(node.name, None)
        }
        (&NodeState::Registering(address), ..) if shown.address != Some(address) => {
            draft.set_address(node.name, Some(address))
        }
        // We took the address away just as its slurmd registered.
        (_, Power::On, None) if !state::is_going_down(shown) => {
            let address = vms.listed.filter(|vm| vm.state != VmState::Preempted).and_then(|vm| vm.address);
            address.inspect(|&address| draft.set_address(node.name, Some(address)));
        }
        (_, Power::PoweringDown | Power::Off, Some(_)) if !vm_is_unknown && !shown.has_job() => {
            draft.update_node(node.name, NodeUpdate::ResetAddress, Because::VmIsReleased);
        }
        _ => {}
    }
}
