//! Keeps drained just those nodes of each node set that could not get a VM, so that Slurm places jobs elsewhere.

use std::collections::BTreeMap;

use super::action::{Because, UnderWay};
use super::cooldown;
use super::draft::{Draft, for_slurm};
use super::node::report::InService;
use super::node::state::{Rest, outdated_declaration};
use super::snapshot::{OurNode, Snapshot};
use super::supply::{Supply, count};
use crate::config::{NodeSet, NodeSetId, Source};
use crate::model::NodeUpdate;
use crate::model::ledger::{Cause, Cooldown, SourceRecords};
use crate::model::reasons::Failure;

/// How many more of a node set's nodes could be served now, and why no more.
struct Limit {
    nodes: u32,
    reason: Failure,
}

/// Drains the resting nodes beyond their node set's limit, and puts the others back in service. Gives each
/// node set that is held back because its source has failed.
pub fn hold_back_unservable<'a>(
    seen: &Snapshot<'a>,
    resting: &[(OurNode<'a>, Rest)],
    supply: &Supply,
    draft: &mut Draft,
) -> Vec<(NodeSetId, Failure)> {
    // Dynamic nodes are counted apart, so that however many there are, they do not crowd out the set's own.
    let mut groups: BTreeMap<(Option<NodeSetId>, bool), Vec<_>> = BTreeMap::new();
    for (node, rest) in resting {
        groups.entry((node.set.map(|set| set.id), node.shown.dynamic_cloud)).or_default().push((node, rest));
    }
    // The node sets whose own sources are open go first, so that a borrower gets only what they leave.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((set, _), _)| set.is_some_and(|id| cooldown_of(&seen.config[id], supply).is_some()));
    let (mut claims, mut held_back) = (Vec::new(), Vec::new());
    for ((set, _), mut group) in groups {
        let set = set.map(|id| &seen.config[id]);
        let awaited = set.and_then(|set| {
            let changes = set.sources.iter().map(|source| seen.awaited_change(source));
            seen.pause(set.id).or_else(|| changes.reduce(|one, other| other.and(one))?)
        });
        group.retain(|(node, rest)| !drain_if_unfit(seen, node, rest, awaited.as_ref(), draft));
        let Some(set) = set else { continue };
        let Limit { nodes: mut left, reason } = limit(seen, set, count(&group), supply, &mut claims);
        let cooldown = cooldown_of(set, supply).filter(|_| left < count(&group));
        held_back.extend(cooldown.map(|cooldown| (set.id, cooldown.reason.clone())));
        // A node whose old VM is still there is no use for now, but needs no drain merely because VMs are lent.
        let (text, drains_fenced) = (for_slurm(&reason), !matches!(reason, Failure::SourceLent { .. }));
        // Nodes in service stay so, and the highest numbers are the first to be held back.
        group.sort_by_key(|(node, rest)| (!rest.return_by.is_empty(), node.name.len()));
        for (&OurNode { name, .. }, rest) in group {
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
    held_back
}

/// Drains a node that no VM would make right, and says whether it is one. `awaited` is a pause, or a change
/// for which all of its sources wait.
fn drain_if_unfit<'a>(
    seen: &Snapshot<'a>,
    node: &OurNode<'a>,
    rest: &Rest,
    awaited: Option<&Failure>,
    draft: &mut Draft,
) -> bool {
    let fits = |source: &Source| seen.lenders.is_large_enough(source, node.shown);
    let kept = rest.kept_until.map(|until| Failure::Kept { until });
    let failure = kept.or(outdated_declaration(node.shown, node.set.is_some())).or_else(|| {
        let set = node.set?;
        let too_large = || !set.sources.iter().any(fits) && !seen.lenders.sources_of(set).any(fits);
        let too_small = || too_large().then(|| Failure::SizeTooSmall { source: set.name.clone() });
        awaited.cloned().or_else(too_small)
    });
    let Some(text) = failure.map(|failure| for_slurm(&failure)) else { return false };
    if rest.drained_for.as_ref() != Some(&text) {
        draft.update_node(node.name, NodeUpdate::Drain(text), Because::Unservable);
    }
    true
}

/// Of its sources' cool-downs, the one that ends first.
fn cooldown_of<'s>(set: &NodeSet, supply: &'s Supply) -> Option<&'s Cooldown> {
    set.sources.iter().filter_map(|source| supply[source].cooldown.as_ref()).min_by_key(|it| it.until)
}

/// So many VMs of the first node set's sources stand behind the second's nodes that are in service.
type Claim<'a> = (NodeSetId, &'a NodeSet, u32);

/// The limit for `wanted` resting nodes. Two nodes of one partition never count on the same VM, or Slurm would
/// keep placing a job on more nodes than there are VMs.
fn limit<'a>(
    seen: &Snapshot<'a>,
    set: &'a NodeSet,
    wanted: u32,
    supply: &Supply,
    claims: &mut Vec<Claim<'a>>,
) -> Limit {
    if let Some(cooldown) = cooldown_of(set, supply) {
        let mut nodes = 0;
        for group in seen.lenders.groups_for(set) {
            let giver = group[0].owner;
            let rivals = claims.iter().filter(|(id, rival, _)| {
                *id == giver && rival.id != set.id && seen.lenders.takes_every_job_of(rival, set)
            });
            let vms = could_give(seen, &seen.config[giver], group.iter().copied(), supply)
                .saturating_sub(rivals.map(|(.., vms)| vms).sum())
                .min(wanted - nodes);
            claims.extend((vms > 0).then_some((giver, set, vms)));
            nodes += vms;
        }
        let reason = match cooldown.cause {
            Cause::Access | Cause::Slow => cooldown.reason.clone(),
            _ => Failure::UntilNextTry { cause: cooldown.reason.clone().into(), next_try: cooldown.until },
        };
        return Limit { nodes, reason };
    }
    let nodes = could_give(seen, set, &set.sources, supply);
    claims.push((set.id, set, nodes.min(wanted)));
    let allowances = set.sources.iter().filter_map(|source| supply.allowance(seen, source));
    let reason = match allowances.max_by_key(|allowance| allowance.vms) {
        _ if nodes >= supply.room(set) => None,
        Some(allowance) => Some(Failure::Capped { cap: allowance.cap }),
        None => set.sources.iter().find_map(|source| seen.awaited_change(source)),
    };
    Limit { nodes, reason: reason.unwrap_or_else(|| Failure::SourceLent { source: set.name.clone() }) }
}

/// How many more VMs these sources of a node set could give now. One that cools down has only its warm ones.
fn could_give<'s>(
    seen: &Snapshot,
    set: &NodeSet,
    sources: impl IntoIterator<Item = &'s Source>,
    supply: &Supply,
) -> u32 {
    let (mut all, mut most, mut affordable) = (0_u32, 0, 0);
    for source in sources {
        let (stock, mut vms) = (&supply[source], supply.room_in(seen, source));
        if seen.paused_since(set.id).is_some()
            || seen.awaited_change(source).is_some()
            || supply.used_instead(seen, source).is_some()
        {
            continue;
        }
        if stock.cooldown.is_some() {
            vms = vms.min(stock.spares().saturating_sub(stock.promised + supply.reserved(set))).min(set.warm);
        }
        let allowed =
            supply.allowance(seen, source).map_or(u32::MAX, |it| it.vms.saturating_sub(supply.reserved(set)));
        // The sources draw on one budget, so what it allows each of them does not add up.
        affordable = affordable.max(if vms > 0 { allowed } else { 0 });
        (all, most) = (all + vms.min(allowed), most.max(vms.min(allowed)));
    }
    if seen.lenders.is_coupled(set) { most } else { all.min(affordable).min(supply.room(set)) }
}

/// Drains the nodes that would go on spending past a cap, and gives each cap that holds a node set back.
pub fn enforce_caps(
    seen: &Snapshot,
    in_service: &[InService],
    supply: &Supply,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) -> Vec<(NodeSetId, Failure)> {
    let mut caps = Vec::new();
    for source in seen.config.sources() {
        let set = &seen.config[source.owner];
        let binding =
            |source| supply.allowance(seen, source).filter(|it| it.vms < supply.room(set) || it.overspent);
        let allowance = binding(source);
        let at_cap = allowance.as_ref().filter(|allowance| allowance.vms == 0);
        cooldown::record_of(source, sources).capped = at_cap.map(|allowance| allowance.cap.clone());
        if let Some(allowance) =
            at_cap.filter(|_| set.sources.iter().all(|it| binding(it).is_some_and(|it| it.vms == 0)))
        {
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
        let allowance = allowance.filter(|_| set.sources.iter().all(|source| binding(source).is_some()));
        caps.extend(allowance.map(|allowance| (source.owner, Failure::Capped { cap: allowance.cap })));
    }
    caps
}
