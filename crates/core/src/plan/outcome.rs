//! Learns how the last write to each Batch pool ended.

use super::draft::Draft;
use super::observed::Listing;
use super::snapshot::{Pool, Snapshot};
use super::{cooldown, shortfall};
use crate::config::Source;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Operation, PoolRecords, SourceRecords};
use crate::model::reasons::{Failure, Lack};
use crate::model::{CloudError, PoolState};

pub fn learn(seen: &Snapshot, pools: &mut PoolRecords, sources: &mut SourceRecords, draft: &mut Draft) {
    for (pool, record) in seen.each_pool(pools) {
        let Some(observation) = pool.observation else { continue };
        let error = observation.read_error.as_ref().or(observation.write_error.as_ref());
        let error = error.filter(|error| !matches!(error, CloudError::Conflict(_)));
        let error = error.map(|error| Failure::Error { message: error.to_string() }).or(pool.refusal.clone());
        if let (Some(error), None) = (&error, &record.error) {
            draft.record(EventKind::AzureError { pools: pool.source_names(), error: error.clone() });
        }
        record.error = error;

        let Some(operation) = &record.operation else { continue };
        if let Some(CloudError::Refused(message)) = &observation.write_error {
            let failure = Failure::Error { message: message.clone() };
            for source in growing_sources(pool, operation) {
                cooldown::start(seen, source, Cause::Capacity, &failure, sources, draft);
            }
        } else {
            let Some(listing) = pool.listing.filter(|_| !observation.outdated) else { continue };
            // Under the same ETag it never took effect. If it still does, its If-Match keeps the next from doubling it.
            match listing.state.as_ref().filter(|state| state.etag != operation.etag) {
                Some(state) if !state.steady => continue,
                Some(state) if state.target == operation.targets => {
                    for source in growing_sources(pool, operation) {
                        judge_resize(seen, source, operation, (listing, state), sources, draft);
                    }
                }
                _ => {}
            }
        }
        record.operation = None;
    }
}

/// The sources for which the operation adds VMs.
pub fn growing_sources<'a>(pool: &Pool<'a>, operation: &Operation) -> impl Iterator<Item = &'a Source> {
    pool.sources.iter().copied().filter(|source| operation.adds[source.priority] > 0)
}

fn judge_resize(
    seen: &Snapshot,
    source: &Source,
    operation: &Operation,
    (listing, state): (&Listing, &PoolState),
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    let record = cooldown::record_of(source, sources);
    record.wanting_since = None;
    let had_its_second_try = std::mem::take(&mut record.awaits_quota);
    if listing.existing()[source.priority] >= state.target[source.priority] {
        return;
    }
    let (lack, failure) = shortfall::explain(&state.resize_errors, source.priority);
    draft.record(EventKind::AzureError { pools: vec![source.name.clone()], error: failure.clone() });
    if shortfall::quota_of(lack).is_none() {
        cooldown::start(seen, source, Cause::Capacity, &failure, sources, draft);
    } else if operation.leaving_vms_held_quota && !had_its_second_try {
        record.awaits_quota = true;
    } else {
        for other in seen.config.sources().filter(|other| lacks_the_same_quota(seen, source, lack, other)) {
            cooldown::start(seen, other, Cause::Quota, &failure, sources, draft);
        }
    }
}

/// Quota is the account's, so where one VM of `source` did not fit, none as large will.
fn lacks_the_same_quota(seen: &Snapshot, source: &Source, lack: Lack, other: &Source) -> bool {
    let cpus_of = |source| seen.lenders.declared(source).map(|node| node.cpus);
    let same_size =
        || seen.lenders.size_of(source).is_some_and(|size| seen.lenders.size_of(other) == Some(size));
    // Slurm's CPUs are cores or threads, so only twice as many prove that a size has at least as many vCPUs.
    let larger = || cpus_of(source).is_some_and(|cpus| cpus_of(other) >= Some(cpus.saturating_mul(2)));
    let shares = other.account.endpoint == source.account.endpoint && other.priority == source.priority;
    other.id == source.id || (shares && (same_size() || (lack != Lack::SeriesQuota && larger())))
}
