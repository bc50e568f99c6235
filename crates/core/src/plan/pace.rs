//! How closely each Batch pool is to be watched, and when one that has left the config is forgotten.

use std::collections::BTreeMap;

use super::action::{Pace, UnderWay};
use super::demand::Demand;
use super::draft::Draft;
use super::snapshot::Snapshot;
use crate::model::ledger::{PoolRecords, VmStage};
use crate::model::{Counts, PoolKey};

pub fn set(seen: &Snapshot, demands: &[Demand], pools: &mut PoolRecords, draft: &mut Draft) {
    for ((pool, record), demand) in seen.each_pool(pools).zip(demands) {
        let resizing = pool.state.is_some_and(|state| !state.steady);
        if pool.listing.is_some() {
            record.resizing_since = resizing.then(|| record.resizing_since.unwrap_or(seen.now));
            record.unsettled = resizing || pool.state.is_some_and(|state| state.target != Counts::default());
        }
        let off_target =
            pool.state.zip(pool.listing).is_some_and(|(state, listing)| state.target != listing.existing());
        let has_work =
            demand.missing != Counts::default() || !demand.unwanted.is_empty() || record.operation.is_some();
        let has_unsure_vms =
            record.vms.values().any(|vm| vm.stage == VmStage::Booting || vm.missing.is_some());
        // A pool that has left the config is forgotten only on a fresh listing that shows it empty.
        let needs_last_look =
            pool.sources.is_empty() && record.vms.is_empty() && pool.fresh_listing.is_none();
        let changing =
            pool.needs_new_mark || resizing || off_target || has_work || has_unsure_vms || needs_last_look;

        let pace = if pool.listing.is_none() || (changing && pool.state.is_some()) {
            let id = pool.id.clone();
            draft.under_way(if pool.listing.is_some() {
                UnderWay::PoolChange(id)
            } else {
                UnderWay::FirstListing(id)
            });
            Pace::Changing
        } else if record.vms.is_empty() && !record.unsettled {
            Pace::Empty
        } else {
            Pace::Occupied
        };
        draft.watch(&pool.key, pace);
    }
}

/// While nothing may be done, the pools are watched only for a mark that changes that.
pub fn stand_by(seen: &Snapshot, draft: &mut Draft) {
    for pool in &seen.pools {
        if pool.listing.is_none() {
            draft.under_way(UnderWay::FirstListing(pool.id.clone()));
        }
        draft.watch(&pool.key, Pace::Occupied);
    }
}

/// A pool that has left the config is kept until it is empty. One that could never be read at all goes at once:
/// its endpoint was mistyped, and nothing was bought there.
pub fn forget_dropped_pools(seen: &Snapshot, paces: &BTreeMap<PoolKey, Pace>, pools: &mut PoolRecords) {
    for pool in seen.pools.iter().filter(|pool| pool.sources.is_empty()) {
        let never_read = pool.observation.is_some_and(|observation| observation.read_error.is_some())
            && pools.get(&pool.key).is_some_and(|record| record.vm_size.is_none());
        if never_read || paces.get(&pool.key) == Some(&Pace::Empty) {
            pools.remove(&pool.key);
        }
    }
}
