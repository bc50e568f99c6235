//! Decides which sick nodes lose their VMs now.
//!
//! When many nodes fall sick, as when the file server is down, new VMs would fare no better. So only a fifth are
//! let go at first, and one more for each new VM that registers.

use std::time::Duration;

use super::action::Because;
use super::draft::Draft;
use super::losses::power_down_when_idle;
use super::node::report::{NodeReport, Patient};
use super::snapshot::{OurNode, Snapshot};
use crate::config::NodeSet;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, NodeRecords, NodeSetRecords, Outbreak, SourceRecords};
use crate::model::reasons::Halt;

/// Nodes notice one cause minutes apart, so an outbreak outlasts its last sick node by this much.
const AFTERMATH: Duration = Duration::from_secs(10 * 60);

pub fn contain(
    seen: &Snapshot,
    report: &NodeReport,
    sets: &mut NodeSetRecords,
    nodes: &mut NodeRecords,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    for set in &seen.config.node_sets {
        let sick =
            Vec::from_iter(report.sick.iter().filter(|it| it.node.set.is_some_and(|its| its.id == set.id)));
        if sick.is_empty() && sets.get(&set.name).is_none_or(|record| record.outbreak.is_none()) {
            continue;
        }
        let record = sets.entry(set.name.clone()).or_default();
        let outbreak = record.outbreak.get_or_insert(Outbreak { since: seen.now, ..Outbreak::default() });
        let is_its = |name: &String| {
            let place = seen.nodes.binary_search_by_key(&name.as_str(), |node| node.name);
            place.is_ok_and(|at| seen.nodes[at].set.is_some_and(|its| its.id == set.id))
        };
        let registered = draft
            .events()
            .iter()
            .filter(|event| matches!(event, EventKind::Registered { node, .. } if is_its(node)));
        outbreak.replacing = outbreak.replacing.saturating_sub(registered.count() as u32);
        if !sick.is_empty() {
            outbreak.quiet_since = None;
            replace_some(seen, set, &sick, outbreak, nodes, sources, draft);
            continue;
        }
        let has_recovered = report.recovered.contains(&set.id);
        if has_recovered {
            forgive(seen, set, sources);
        }
        outbreak.halt = None;
        let quiet_for = seen.now.since(*outbreak.quiet_since.get_or_insert(seen.now));
        record.outbreak.take_if(|it| has_recovered || it.replacing == 0 || quiet_for > AFTERMATH);
    }
}

fn replace_some(
    seen: &Snapshot,
    set: &NodeSet,
    sick: &[&Patient],
    outbreak: &mut Outbreak,
    nodes: &mut NodeRecords,
    sources: &SourceRecords,
    draft: &mut Draft,
) {
    let is_up = |node: &&OurNode| node.shown.is_live() && node.set.is_some_and(|its| its.id == set.id);
    outbreak.vms = outbreak.vms.max(seen.nodes.iter().filter(is_up).count() as u32);
    let mut records = set.sources.iter().filter_map(|source| sources.get(&source.name));
    let boots_fail = records
        .any(|it| it.boot_failures > 0 || it.cooldown.as_ref().is_some_and(|it| it.cause == Cause::Boot));
    let new_vms_fail =
        sick.len() > 1 && (boots_fail || sick.iter().any(|it| it.registered > Some(outbreak.since)));
    let cap = outbreak.vms.div_ceil(5);
    let mut left = Vec::new();
    for patient in sick {
        let Some(record) = nodes.get_mut(patient.node.name) else { continue };
        if patient.idle
            && !record.has_its_turn
            && !patient.is_overdue
            && !new_vms_fail
            && outbreak.replacing < cap
        {
            (outbreak.replacing, record.has_its_turn) = (outbreak.replacing + 1, true);
        }
        record.has_its_turn |= patient.is_overdue;
        match record.has_its_turn {
            true if patient.idle => power_down_when_idle(patient.node, Because::Sick, draft),
            true => {}
            false => left.push(patient.node.name.to_owned()),
        }
    }
    // Nodes that still have jobs count too, or an outage under long jobs would go untold.
    let halt = match left.len() as u32 {
        1.. if new_vms_fail => Some(Halt::ReplacementsFail),
        count => (count > cap.saturating_sub(outbreak.replacing)).then_some(Halt::AtTheCap),
    };
    // It is said once in an outbreak, and once more if new VMs then turn out to fail.
    if let Some(reason) =
        halt.filter(|_| halt != outbreak.halt && outbreak.halt != Some(Halt::ReplacementsFail))
    {
        outbreak.halt = halt;
        draft.record(EventKind::ReplacingHalted { pool: set.name.clone(), nodes: left, reason });
    }
}

/// The sick nodes have recovered by themselves, so the VMs that failed meanwhile say nothing against their sources.
fn forgive(seen: &Snapshot, set: &NodeSet, sources: &mut SourceRecords) {
    for source in &set.sources {
        let Some(record) = sources.get_mut(&source.name) else { continue };
        (record.boot_failures, record.sick_vms, record.boot_cooldowns) = (0, 0, 0);
        if let Some(cooldown) = record.cooldown.as_mut().filter(|it| it.cause == Cause::Boot) {
            cooldown.until = seen.now;
        }
    }
}
