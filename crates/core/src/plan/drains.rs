//! Keeps drained just those nodes of each node set that could not get a VM, so that Slurm places jobs elsewhere.

use std::collections::BTreeMap;

use super::action::{Because, UnderWay};
use super::cooldown;
use super::draft::{Draft, for_slurm};
use super::node::follow::InService;
use super::node::state::Rest;
use super::snapshot::{OurNode, Snapshot};
use super::supply::Supply;
use crate::config::{NodeSet, NodeSetId, Source};
use crate::model::NodeUpdate;
use crate::model::ledger::{Cause, SourceRecords};
use crate::model::reasons::{Cap, Failure};

/// How many more of a node set's nodes could be served now, and why no more.
struct Limit {
    nodes: u32,
    reason: Failure,
}

/// Drains the resting nodes beyond their node set's limit, and puts the others back in service.
pub fn hold_back_unservable<'a>(
    seen: &Snapshot<'a>,
    resting: &[(OurNode<'a>, Rest)],
    supply: &Supply,
    draft: &mut Draft,
) {
    // Dynamic nodes are counted apart, so that however many there are, they do not crowd out the set's own.
    let mut groups: BTreeMap<(Option<NodeSetId>, bool), Vec<_>> = BTreeMap::new();
    for (node, rest) in resting {
        groups
            .entry((node.set.map(|set| set.id), node.shown.dynamic_cloud))
            .or_default()
            .push((node.name, rest));
    }
    for ((set, _), mut group) in groups {
        let unlimited = Limit { nodes: u32::MAX, reason: Failure::LeftTheConfig };
        let Limit { nodes: mut left, reason } =
            set.map_or(unlimited, |id| limit(seen, &seen.config[id], supply));
        // A node whose old VM is still there is no use for now, but needs no drain merely because VMs are lent.
        let (text, drains_fenced) = (for_slurm(&reason), !matches!(reason, Failure::SourceLent { .. }));
        // Nodes in service stay so, and the highest numbers are the first to be held back.
        group.sort_by_key(|(name, rest)| (rest.return_by.is_some(), name.len()));
        for (name, rest) in group {
            if rest.fenced {
                draft.under_way(UnderWay::Removal);
            }
            if left > 0 && !rest.fenced {
                left -= 1;
                rest.return_by
                    .iter()
                    .for_each(|update| draft.update_node(name, update.clone(), Because::ServableAgain));
            } else if left == 0 && (!rest.fenced || drains_fenced) && rest.drained_for.as_ref() != Some(&text)
            {
                draft.update_node(name, NodeUpdate::Drain(text.clone()), Because::Unservable);
            }
        }
    }
}

fn limit<'a>(seen: &Snapshot<'a>, set: &'a NodeSet, supply: &Supply) -> Limit {
    let own = &set.source;
    if let Some(cooldown) = &supply[own].cooldown {
        let nodes =
            seen.sources_of(set).map(|source| could_give(seen, source, supply)).fold(0, u32::saturating_add);
        let reason = match cooldown.cause {
            Cause::Access => cooldown.reason.clone(),
            _ => Failure::UntilNextTry { cause: cooldown.reason.clone().into(), next_try: cooldown.until },
        };
        return Limit { nodes, reason };
    }
    let nodes = could_give(seen, own, supply);
    match supply.allowance(seen, own).filter(|_| nodes < supply.room(own)) {
        Some(allowance) => Limit { nodes, reason: Failure::Capped { cap: allowance.cap } },
        None => Limit { nodes, reason: Failure::SourceLent { source: own.name.clone() } },
    }
}

/// How many more VMs the source could give now. While it cools down, it has only its warm ones.
fn could_give(seen: &Snapshot, source: &Source, supply: &Supply) -> u32 {
    let stock = &supply[source];
    let mut vms = supply.room(source);
    if stock.cooldown.is_some() {
        let unclaimed = stock.spares().saturating_sub(stock.promised + stock.reserved);
        vms = vms.min(unclaimed).min(seen.config[source.owner].warm);
    }
    supply
        .allowance(seen, source)
        .map_or(vms, |allowance| vms.min(allowance.vms.saturating_sub(stock.reserved)))
}

/// Drains the nodes that would go on spending past a cap, and gives each cap that holds a node set back.
pub fn enforce_caps(
    seen: &Snapshot,
    in_service: &[InService],
    supply: &Supply,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) -> Vec<(NodeSetId, Cap)> {
    let mut caps = Vec::new();
    for source in seen.config.sources() {
        let allowance =
            supply.allowance(seen, source).filter(|it| it.vms < supply.room(source) || it.overspent);
        let at_cap = allowance.as_ref().filter(|allowance| allowance.vms == 0);
        cooldown::record_of(source, sources).capped = at_cap.map(|allowance| allowance.cap.clone());
        if let Some(allowance) = at_cap {
            let reason = Failure::Capped { cap: allowance.cap.clone() };
            for up in in_service {
                let is_kept_up = up.node.set.is_some_and(|set| set.id == source.owner && set.keep_up > 0);
                if !allowance.month_is_spent() && up.idle && is_kept_up {
                    draft.drain(up.node.name, &reason, Because::IdleAtTheCap);
                } else if allowance.month_is_spent() && up.source.is_some_and(|payer| payer.id == source.id) {
                    // A full queue would otherwise keep the node busy, and spending, for ever.
                    draft.drain(up.node.name, &reason, Because::MonthIsSpent);
                }
            }
        }
        caps.extend(allowance.map(|allowance| (source.owner, allowance.cap)));
    }
    caps
}
