//! Evictions are remembered, so that a source that keeps evicting is avoided.

use std::time::Duration;

use super::cooldown;
use super::snapshot::Snapshot;
use crate::model::event::EventKind;
use crate::model::ledger::{Evictions, PoolRecords, SourceRecords};

const REMEMBERED: Duration = Duration::from_secs(30 * 60);
/// A source is avoided once it has lost so many VMs, if that is also a fifth of them. A large one always loses a few.
const OF_A_SOURCE: u32 = 3;

/// Counts the evictions among this round's events, for sources that have an alternative.
pub fn count(seen: &Snapshot, events: &[EventKind], pools: &PoolRecords, sources: &mut SourceRecords) {
    sources.values_mut().for_each(|record| _ = record.evictions.take_if(|it| it.until <= seen.now));
    for event in events {
        let EventKind::VmEvicted { vm, .. } = event else { continue };
        let source = seen.config.source_named(&vm.pool).filter(|it| seen.config[it.owner].sources.len() > 1);
        let Some(source) = source else { continue };
        let vms = pools.get(&source.key).into_iter().flat_map(|pool| pool.vms.values());
        let left = vms.filter(|vm| vm.priority == source.priority && !vm.stage.is_retired()).count();
        let until = seen.now + REMEMBERED;
        let evictions = &mut cooldown::record_of(source, sources).evictions;
        let evictions = evictions.get_or_insert(Evictions { count: 0, until, is_avoided: false });
        evictions.count = evictions.count.saturating_add(1);
        if evictions.count >= OF_A_SOURCE && evictions.count as usize * 4 >= left {
            (evictions.until, evictions.is_avoided) = (until, true);
        }
    }
}
