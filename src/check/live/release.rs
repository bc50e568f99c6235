//! Whether the check has left anything behind.

use std::collections::BTreeMap;

use super::order::Order;
use super::unknowns::Sample;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Node, Power, Vm};

/// Once the job has ended: `None` while something of it remains, and then the nodes that other jobs have taken.
pub fn finished<'o>(
    order: &'o Order,
    shown: &BTreeMap<String, Node>,
    ledger: &Ledger,
    Sample { pool, vms }: &Sample,
) -> Option<Vec<&'o String>> {
    let source = order.source;
    let mut taken = Vec::new();
    for name in &order.nodes {
        // A drained node can stay POWERING_DOWN long after its VM has gone.
        let is_off = |node: &Node| node.power == Power::Off || (!node.is_live() && node.drained);
        let Some(node) = shown.get(name).filter(|node| !is_off(node)) else { continue };
        let is_anothers =
            node.is_live() && ledger.nodes.get(name).is_some_and(|record| !record.for_live_check);
        if !is_anothers || (node.power == Power::PoweringUp && !node.has_job()) {
            return None;
        }
        taken.push(name);
    }
    let record = ledger.pools.get(&source.key);
    let name_of = |vm: &Vm| record?.vms.get(&vm.id)?.name.as_ref();
    let vms = Vec::from_iter(vms.iter().filter(|vm| vm.priority == source.priority));
    if vms
        .iter()
        .filter_map(|vm| name_of(vm))
        .any(|name| order.nodes.contains(name) && !taken.contains(&name))
    {
        return None;
    }
    // A VM that has no name yet is the check's, unless it is kept warm or another job may take it.
    let others_wait = ledger
        .nodes
        .values()
        .any(|node| node.waiting.is_some() && !node.jobs.is_empty() && !node.for_live_check);
    let unnamed = vms.iter().filter(|vm| name_of(vm).is_none()).count();
    let is_at_rest = pool.steady
        && pool.target[source.priority] as usize == vms.len()
        && record.is_none_or(|record| record.operation.is_none());
    (others_wait || (is_at_rest && unnamed <= order.warm as usize)).then_some(taken)
}
