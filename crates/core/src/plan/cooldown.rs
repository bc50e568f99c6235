//! A source that has failed buys nothing for a while.

use std::time::Duration;

use super::action::Pace;
use super::draft::Draft;
use super::snapshot::Snapshot;
use crate::config::Source;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Cooldown, SourceRecord, SourceRecords};
use crate::model::reasons::Failure;
use crate::model::{CloudError, Time};

const BOOT_FAILURES_ALLOWED: u32 = 3;
/// Cool-downs for failed boots stop doubling at 2^5 times `cooldown`.
const MOST_DOUBLINGS: u32 = 5;
/// However short `cooldown` is, the requests that met the failure must hear of it.
const SHORTEST: Duration = Duration::from_secs(1);
/// A job that leaves a slow source needs this long to be placed, and must not find the same nodes in service.
const SHORTEST_SLOW: Duration = Duration::from_secs(30);

pub fn of<'r>(source: &Source, sources: &'r SourceRecords) -> Option<&'r Cooldown> {
    sources.get(&source.name)?.cooldown.as_ref()
}

pub fn record_of<'r>(source: &Source, sources: &'r mut SourceRecords) -> &'r mut SourceRecord {
    sources.entry(source.name.clone()).or_default()
}

/// Starts a cool-down, unless one is running. A source that was only slow can still turn out to have failed.
pub fn start(
    seen: &Snapshot,
    source: &Source,
    cause: Cause,
    failure: &Failure,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    let record = record_of(source, sources);
    if record.cooldown.as_ref().is_some_and(|running| running.cause != Cause::Slow || cause == Cause::Slow) {
        return;
    }
    let mut length = if cause == Cause::Slow { SHORTEST_SLOW } else { source.cooldown.max(SHORTEST) };
    if cause == Cause::Boot {
        length = length.saturating_mul(1 << record.boot_cooldowns.min(MOST_DOUBLINGS));
        record.boot_cooldowns = record.boot_cooldowns.saturating_add(1);
    }
    let reason = Failure::SourceClosed { source: source.name.clone(), cause: failure.clone().into() };
    let until = seen.now + length;
    record.cooldown = Some(Cooldown { since: seen.now, until, cause, reason: reason.clone() });
    (record.last_error, record.last_error_at) = (Some(reason.clone()), Some(seen.now));
    (record.boot_failures, record.wanting_since, record.awaits_quota) = (0, None, false);
    draft.record(EventKind::CoolingDown { pool: source.name.clone(), until, reason });
}

/// What has become of one of a source's VMs.
pub enum VmOutcome {
    Registered,
    FailedToBoot(Failure),
    /// It registered at that time, and was then drained for a fault of its own.
    Sick(Failure, Time),
    /// It served until it was no longer needed.
    ServedWell,
}

/// Cools down each source whose VMs keep failing. `has_healthy_vm` says whether another VM of it works.
pub fn count_outcomes(
    seen: &Snapshot,
    outcomes: Vec<(&Source, VmOutcome)>,
    has_healthy_vm: impl Fn(&Source) -> bool,
    sources: &mut SourceRecords,
    draft: &mut Draft,
) {
    for (source, outcome) in outcomes {
        let record = record_of(source, sources);
        let is_closed = record.cooldown.as_ref().is_some_and(|cooldown| cooldown.cause != Cause::Slow);
        let (in_a_row, mut last) = match outcome {
            VmOutcome::FailedToBoot(last) if !is_closed => (&mut record.boot_failures, last),
            // VMs that fall sick together count once, since none of them was a new try.
            VmOutcome::Sick(last, registered) if !is_closed && record.last_sick_at < Some(registered) => {
                record.last_sick_at = Some(seen.now);
                (&mut record.sick_vms, last)
            }
            VmOutcome::FailedToBoot(_) | VmOutcome::Sick(..) => continue,
            // Every sick VM has registered first, so registering says nothing against the count of those.
            VmOutcome::Registered => {
                record.boot_failures = 0;
                record.boot_cooldowns = if record.sick_vms > 0 { record.boot_cooldowns } else { 0 };
                continue;
            }
            VmOutcome::ServedWell => {
                (record.sick_vms, record.last_sick_at) = (0, None);
                continue;
            }
        };
        *in_a_row = in_a_row.saturating_add(1);
        if let Failure::TooSmall { node_set, .. } = &mut last {
            *node_set = (!has_healthy_vm(source)).then(|| seen.config[source.owner].name.clone());
        }
        if *in_a_row >= BOOT_FAILURES_ALLOWED {
            let failure = Failure::BootsFailed { count: *in_a_row, last: last.into() };
            start(seen, source, Cause::Boot, &failure, sources, draft);
        }
    }
}

/// Ends the cool-downs that are over, and starts one for each source that cannot be used at all.
pub fn update(seen: &Snapshot, sources: &mut SourceRecords, draft: &mut Draft) {
    for source in seen.config.sources() {
        let obstacle =
            obstacle(seen, source).filter(|_| source.max_vms + seen.last_jobs_of(source.owner) > 0);
        let accessible = seen.pool_of(source).fresh_listing.is_some() && obstacle.is_none();
        let is_over = |cooldown: &Cooldown| match cooldown.cause {
            Cause::Slow => false,
            cause => cooldown.until <= seen.now || (cause == Cause::Access && accessible),
        };
        if of(source, sources).is_some_and(is_over) {
            record_of(source, sources).cooldown = None;
            if obstacle.is_none() {
                draft.record(EventKind::CooledDown { pool: source.name.clone() });
            }
        }
        if let Some(obstacle) = obstacle {
            start(seen, source, Cause::Access, &obstacle, sources, draft);
        }
        let may_pass = |cooldown: &Cooldown| matches!(cooldown.cause, Cause::Access | Cause::Slow);
        if of(source, sources).is_some_and(may_pass) || seen.awaited_change(source).is_some() {
            draft.watch(&source.key, Pace::Occupied);
        }
    }
}

/// What stops the source until someone puts it right.
fn obstacle(seen: &Snapshot, source: &Source) -> Option<Failure> {
    let pool = seen.pool_of(source);
    let error = |message: &String| Failure::Error { message: message.clone() };
    match pool.observation.and_then(|observation| observation.read_error.as_ref()) {
        Some(CloudError::Refused(message)) => Some(error(message)),
        _ => pool.refusal.clone().or_else(|| seen.observed.store_error.as_ref().map(error)),
    }
}

/// Lets every source try again in the next round, as after a change that may have removed the cause.
pub fn cut_cooldowns_short(sources: &mut SourceRecords, now: Time) {
    for cooldown in sources.values_mut().filter_map(|source| source.cooldown.as_mut()) {
        cooldown.until = now;
    }
}
