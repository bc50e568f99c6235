//! A source that has given no VM within `allocation_timeout` is *slow*. That is not the same as sold out.
//!
//! Whoever can go elsewhere does. Everyone else goes on waiting for as long as Batch does, and the source is back
//! in use as soon as its Batch pool is free again.

use super::cooldown;
use super::draft::Draft;
use super::snapshot::Snapshot;
use crate::config::Source;
use crate::model::Counts;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, PoolRecord, PoolRecords, SourceRecords};
use crate::model::reasons::Failure;

/// Times how long the source has lacked VMs, and marks it slow once that is too long.
pub fn time_the_wait(
    seen: &Snapshot,
    source: &Source,
    lacks_vms: bool,
    record: &PoolRecord,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    let (pool, seconds) = (seen.pool_of(source), source.allocation_timeout.as_secs());
    let is_resizing = pool.state.is_some_and(|state| !state.steady);
    let ordered =
        record.operation.as_ref().filter(|operation| is_resizing && operation.adds != Counts::default());
    let since = &mut cooldown::record_of(source, sources).wanting_since;
    *since = (lacks_vms && ordered.is_none()).then(|| since.unwrap_or(seen.now));
    let since = ordered.map(|operation| operation.at).or(*since);
    if lacks_vms && since.is_some_and(|since| seen.now.since(since) > source.allocation_timeout) {
        let failure = match (pool.fresh_listing, record.error.clone()) {
            (Some(_), None) if ordered.is_some() => Failure::AllocationTimeout { seconds },
            (Some(_), None) => Failure::PoolStayedBusy { seconds },
            (_, error) => Failure::Unreachable { seconds, error: error.map(Box::new) },
        };
        cooldown::start(seen, source, Cause::Slow, &failure, sources, draft);
    }
}

/// Puts each slow source back in use whose Batch pool answers and is free.
pub fn end_where_free(seen: &Snapshot, pools: &PoolRecords, sources: &mut SourceRecords, draft: &mut Draft) {
    for (pool, record) in seen.pools.iter().zip(pools.values()) {
        let is_steady = pool.fresh_listing.and(pool.state).is_some_and(|state| state.steady);
        for source in
            pool.sources.iter().filter(|_| is_steady && record.error.is_none() && record.operation.is_none())
        {
            if cooldown::of(source, sources).is_some_and(|it| it.cause == Cause::Slow && it.until <= seen.now)
            {
                let record = cooldown::record_of(source, sources);
                (record.cooldown, record.wanting_since) = (None, None);
                draft.record(EventKind::CooledDown { pool: source.name.clone() });
            }
        }
    }
}
