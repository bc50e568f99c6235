//! When the machine's clock is set, every timer moves with it, so that none ends early or late.

use super::observed::Observed;
use crate::model::Time;
use crate::model::ledger::{Ledger, Restraint};

/// Moves each time that was read from our own clock. Those that Azure or Slurm gave stay as they are.
pub fn follow_clock_step(ledger: &mut Ledger, observed: &mut Observed, millis: i64) {
    let mut times: Vec<&mut Time> = Vec::new();
    for node in ledger.nodes.values_mut() {
        times.extend([&mut node.asked].into_iter().chain(&mut node.idle_since));
        times.extend(node.completing.iter_mut().map(|(_, since)| since));
    }
    for outbreak in ledger.node_sets.values_mut().filter_map(|set| set.outbreak.as_mut()) {
        times.extend([&mut outbreak.since].into_iter().chain(&mut outbreak.quiet_since));
    }
    for source in ledger.sources.values_mut() {
        times.extend(source.cooldown.iter_mut().flat_map(|it| [&mut it.since, &mut it.until]));
        times.extend(source.wanting_since.iter_mut().chain(&mut source.last_error_at));
        times.extend(&mut source.last_sick_at);
        times.extend(source.evictions.as_mut().map(|evictions| &mut evictions.until));
    }
    for pool in ledger.pools.values_mut() {
        times.extend(
            pool.operation.iter_mut().map(|operation| &mut operation.at).chain(&mut pool.resizing_since),
        );
        times.extend(pool.vms.values_mut().flat_map(|vm| [&mut vm.since].into_iter().chain(&mut vm.missing)));
    }
    times.extend(ledger.jobs.values_mut().map(|job| &mut job.at));
    times.extend(ledger.restraints.values_mut().filter_map(|restraint| match restraint {
        Restraint::OverTheCap { released, .. } => released.as_mut(),
        Restraint::Held | Restraint::KeptOff => None,
    }));
    for pool in observed.pools.values_mut() {
        times.extend(pool.listing.iter_mut().map(|listing| &mut listing.at).chain(&mut pool.tried));
    }
    times.into_iter().for_each(|time| time.0 = time.0.saturating_add(millis));
}

/// The last moment at which the ledger noted anything. If that is still to come, the clock has been set back.
pub fn last_noted(ledger: &Ledger) -> Time {
    let of_pools = ledger.pools.values().flat_map(|pool| {
        pool.vms.values().map(|vm| vm.since).chain(pool.operation.as_ref().map(|operation| operation.at))
    });
    let of_sources = ledger.sources.values().filter_map(|source| Some(source.cooldown.as_ref()?.since));
    ledger.nodes.values().map(|node| node.asked).chain(of_pools).chain(of_sources).max().unwrap_or_default()
}
