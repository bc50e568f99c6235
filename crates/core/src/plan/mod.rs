//! The planner: from the config, the ledger and what was observed, what to do next.
//!
//! Every round judges the whole cluster afresh. The ledger is saved before any action is taken, so a step may
//! assume that what it recorded survives, but never that what it asked for was done.
//!
//! Each step reads the `Snapshot`, which never changes, and is handed just those records that it may change.

mod action;
mod budget;
mod choice;
mod clock_step;
mod cooldown;
mod deadline;
mod demand;
mod draft;
mod drains;
pub mod drift;
mod evictions;
mod idle;
mod jobs;
mod lenders;
mod live_check;
mod losses;
mod node;
mod notes;
mod observed;
mod orders;
mod outbreak;
mod outcome;
pub mod outdated;
pub mod ownership;
mod pace;
mod promise;
mod requests;
mod resize;
mod restraints;
mod shortfall;
mod slow;
mod snapshot;
mod sourcing;
mod spent_accounts;
mod supply;
mod vm;

use std::collections::{BTreeMap, HashSet};

pub use action::{Because, Pace, Plan, PoolAction, PoolWrite, SlurmAction, UnderWay, Warning};
pub use clock_step::{follow_clock_step, last_noted};
pub use cooldown::cut_cooldowns_short;
pub use idle::idle_limit;
pub use node::state::{is_drained_by_admin, is_out_of_use, is_stranded};
pub use observed::{Listing, Observed, PoolObservation, SlurmView};
pub use spent_accounts::has_marks;

use crate::config::Config;
use crate::model::event::EventKind;
use crate::model::ledger::{HookCall, Ledger, NodeSetRecord, SourceRecord};
use crate::model::{Node, Time};
use draft::Draft;
use losses::Losses;
use snapshot::Snapshot;
use supply::Supply;

/// Brings `ledger` up to date with what was observed, and says what to do.
pub fn plan(config: &Config, ledger: &mut Ledger, observed: &Observed, now: Time) -> Plan {
    vm::inventory::enrol_pools(config, &mut ledger.pools);
    orders::take_in_for_sets(config, observed.orders.as_ref(), ledger);
    // Only Slurm knows which VMs are needed, so without it nothing is bought and nothing is removed.
    let Some(slurm) = &observed.slurm else {
        let idle = !needs_reconciler(config, ledger, &BTreeMap::new()) && !observed.unfinished;
        return Plan { under_way: vec![UnderWay::SlurmIsSilent], idle, ..Plan::default() };
    };
    vm::inventory::merge_respelt_pools(config, observed, &mut ledger.pools);
    let (mut draft, mut losses) = (Draft::default(), Losses::default());
    let seen = &Snapshot::new(config, ledger, observed, slurm, now);
    let Ledger { calls, nodes, node_sets, sources, pools, jobs, restraints } = ledger;
    let called_for_jobs = consume_calls(seen, calls, &mut draft);
    if !seen.may_act() {
        outcome::learn(seen, pools, sources, &mut draft);
        pace::stand_by(seen, &mut draft);
        let mut plan = draft.finish(Vec::new());
        plan.idle = plan.is_at_rest();
        return plan;
    }

    let at_stake = live_check::vms_at_stake(seen, pools, nodes);
    vm::inventory::update(seen, pools, nodes, &mut draft);
    vm::adopt::rebuild_bindings(seen, nodes, pools, &mut draft);
    let outcomes = vm::state::judge_all(seen, pools, nodes, &mut draft);
    orders::take_in_for_vms(seen, draft.events(), node_sets, pools);
    let has_healthy_vm = |source: &_| vm::state::healthy_since(seen, source, pools).is_some();
    cooldown::count_outcomes(seen, outcomes, has_healthy_vm, sources, &mut draft);
    evictions::count(seen, draft.events(), pools, sources);
    cooldown::update(seen, sources, &mut draft);
    outcome::learn(seen, pools, sources, &mut draft);
    slow::end_where_free(seen, pools, sources, &mut draft);

    let report = node::follow::all(seen, &called_for_jobs, pools, nodes, sources, &mut losses, &mut draft);
    outbreak::contain(seen, &report, node_sets, nodes, sources, &mut draft);
    live_check::note_lost_vms(seen, &at_stake, nodes, &draft);
    let mut supply = Supply::count(seen, pools, sources, &report);
    requests::serve(seen, &report, &mut supply, pools, nodes, &mut losses, &mut draft);
    let failed = drains::hold_back_unservable(seen, &report.resting, &supply, &mut draft);
    let capped = drains::enforce_caps(seen, &report.in_service, &supply, sources, &mut draft);
    let untold = jobs::follow(seen, &losses, jobs, &mut draft);
    let restrained = restraints::follow(seen, &supply, losses.unpaid, &untold, restraints, &mut draft);
    notes::write(
        seen,
        (nodes, pools),
        &untold,
        &[seen.pauses(), capped, failed].concat(),
        restrained,
        &mut draft,
    );

    let demands = demand::weigh(seen, supply, pools, sources, &mut draft);
    pace::set(seen, &demands, pools, &mut draft);
    resize::choose_operations(seen, &demands, pools, sources, &mut draft);
    pace::forget_dropped_pools(seen, &draft.paces, pools);
    sources.retain(|name, record| {
        *record != SourceRecord::default() && config.sources().any(|source| source.name == *name)
    });

    node_sets.retain(|name, record| {
        *record != NodeSetRecord::default() && config.node_sets.iter().any(|set| set.name == *name)
    });

    let mut plan = draft.finish(seen.warnings.clone());
    // After a reconfigure, only a reconciler that stays can close the partitions to a spent account again.
    plan.idle = plan.is_at_rest() && seen.spent.is_empty() && !needs_reconciler(config, ledger, &slurm.nodes);
    plan
}

/// Whether anything exists that only a reconciler can bring to an end.
pub fn needs_reconciler(config: &Config, ledger: &Ledger, nodes: &BTreeMap<String, Node>) -> bool {
    // Slurm calls no hook for a drained node, so only a reconciler that stays can put it back in service.
    let needs_us = |(name, node): (&String, &Node)| {
        (node.is_live() || node::state::is_drained_by_us(node) || is_stranded(node))
            && (config.node_set_of(name).is_some()
                || node::dynamic::partition_of(config, node).is_some()
                || drift::is_dropped(config, name, node))
    };
    !ledger.calls.is_empty()
        || !ledger.nodes.is_empty()
        || !ledger.restraints.is_empty()
        || ledger.node_sets.values().any(|set| set.paused.is_some())
        || ledger.jobs.values().any(|job| job.stage.needs_attention())
        || ledger.sources.values().any(|source| source.cooldown.is_some() || source.capped.is_some())
        || ledger
            .pools
            .values()
            .any(|pool| !pool.vms.is_empty() || pool.unsettled || pool.operation.is_some())
        || nodes.iter().any(needs_us)
}

/// A hook's record is only a hint, so it moves to the history once Slurm has been read after it. This gives the
/// nodes that Slurm asked for on behalf of a job, which may have been cancelled before we saw it.
fn consume_calls(seen: &Snapshot, calls: &mut Vec<HookCall>, draft: &mut Draft) -> HashSet<String> {
    let mut for_jobs = HashSet::new();
    let unseen = seen.slurm.at..=seen.now;
    for HookCall { hook, nodes, job, .. } in calls.extract_if(.., |call| !unseen.contains(&call.at)) {
        for_jobs.extend(nodes.iter().filter(|_| job.is_some()).cloned());
        draft.record(EventKind::Called { hook, nodes, job });
    }
    if !calls.is_empty() {
        draft.under_way(UnderWay::HookCall);
    }
    for_jobs
}
