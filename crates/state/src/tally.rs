//! Counts and times of what has happened, for `metrics`, folded from the history in bounded memory.
//!
//! No count ever goes down, and an event that a crash or a lost ledger has repeated counts once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use azbatch_core::model::event::{Event, EventKind, JobRun, VmRef};
use azbatch_core::model::reasons::{Failure, Lack};
use azbatch_core::model::{Counts, JobId, Priority, Time};

/// The upper bounds of a histogram's buckets, in seconds.
pub const BOUNDS: [u64; 15] = [5, 15, 30, 45, 60, 90, 120, 180, 300, 600, 1200, 1800, 3600, 14_400, 86_400];
/// Only VMs whose ends were lost can fill this, so the oldest then makes room.
const MOST_VMS: usize = 20_000;
/// A restarted reconciler records the jobs that Slurm still lists again. So many are remembered to tell.
const MOST_RUNS: usize = 500;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// By the name of the source.
    pub pools: BTreeMap<String, PoolTally>,
    /// The time from a job's submission to its start, by partition.
    pub waits: BTreeMap<String, Histogram>,
    /// The VMs that are not gone, oldest first.
    vms: BTreeMap<String, Progress>,
    /// The runs that ended last.
    runs: BTreeSet<(Time, JobId)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolTally {
    pub bought: u64,
    pub evictions: u64,
    /// VMs that failed before they had registered with Slurm.
    pub failed_boots: u64,
    /// Resizes that fell short because Azure had no VMs.
    pub stock_outs: u64,
    /// Resizes that fell short for want of quota.
    pub quota_refusals: u64,
    /// Azure's other errors.
    pub errors: u64,
    /// From a resize to the allocation of each VM that it brought.
    pub allocation: Histogram,
    /// From a VM's allocation until it is ready.
    pub boot: Histogram,
    last_resize: Option<Resize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Resize {
    at: Time,
    /// The VMs that it has yet to bring.
    owed: Counts,
    fell_short: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    BootingSince(Time),
    Ready,
    Registered,
    /// Its failure or eviction has been counted.
    Lost,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// How many times were at most each of [`BOUNDS`].
    pub at_most: [u64; BOUNDS.len()],
    pub count: u64,
    pub sum_millis: u64,
}

impl Histogram {
    fn observe(&mut self, time: Duration) {
        for (count, bound) in self.at_most.iter_mut().zip(BOUNDS) {
            *count += u64::from(time <= Duration::from_secs(bound));
        }
        self.count += 1;
        self.sum_millis = self.sum_millis.saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX));
    }
}

impl Tally {
    /// Whether events of this kind count. Old files keep them, so that a tally made afresh comes out the same.
    pub fn reads(kind: &str) -> bool {
        matches!(kind, "resizing" | "azure_error" | "registered" | "job_ran")
            || matches!(kind, "vm_appeared" | "vm_ready" | "vm_failed" | "vm_evicted" | "vm_gone")
    }

    pub fn add(&mut self, event: &Event) {
        let at = event.at;
        match &event.kind {
            EventKind::Resizing { pools, from, to } => {
                let dedicated = to.dedicated.saturating_sub(from.dedicated);
                let owed = Counts { dedicated, spot: to.spot.saturating_sub(from.spot) };
                for pool in pools {
                    self.pool(pool).last_resize = Some(Resize { at, owed, fell_short: false });
                }
            }
            EventKind::AzureError { pools, error } => pools.iter().for_each(|it| self.pool(it).fail(error)),
            EventKind::VmAppeared { vm, priority, .. } => self.appear(vm, *priority, at),
            EventKind::VmReady { vm } => {
                if let Some(progress) = self.vms.get_mut(&key(vm))
                    && let Progress::BootingSince(start) = *progress
                {
                    *progress = Progress::Ready;
                    self.pool(&vm.pool).boot.observe(at.since(start));
                }
            }
            EventKind::Registered { vm, .. } => drop(self.advance(vm, Progress::Registered)),
            // Nothing is wrong with such a VM but its age.
            EventKind::VmFailed { reason: Failure::OldStartTask, .. } => {}
            EventKind::VmFailed { vm, .. } => {
                let before = self.advance(vm, Progress::Lost);
                let was_booting = !matches!(before, Some(Progress::Registered | Progress::Lost));
                self.pool(&vm.pool).failed_boots += u64::from(was_booting);
            }
            EventKind::VmEvicted { vm, .. } => {
                let is_news = self.advance(vm, Progress::Lost) != Some(Progress::Lost);
                self.pool(&vm.pool).evictions += u64::from(is_news);
            }
            EventKind::VmGone { vm, .. } => drop(self.vms.remove(&key(vm))),
            EventKind::JobRan(run) => self.run(run),
            _ => {}
        }
    }

    fn pool(&mut self, name: &str) -> &mut PoolTally {
        self.pools.entry(name.to_owned()).or_default()
    }

    /// Gives how far the VM had come before.
    fn advance(&mut self, vm: &VmRef, progress: Progress) -> Option<Progress> {
        let before = self.vms.insert(key(vm), progress);
        if self.vms.len() > MOST_VMS {
            self.vms.pop_first();
        }
        before
    }

    fn appear(&mut self, vm: &VmRef, priority: Priority, at: Time) {
        if self.vms.contains_key(&key(vm)) {
            return;
        }
        // Azure's clock may be ahead of ours, and a VM cannot start after we have seen it.
        let start = vm.allocated.unwrap_or(at).min(at);
        self.advance(vm, Progress::BootingSince(start));
        let pool = self.pool(&vm.pool);
        pool.bought += 1;
        if let Some(resize) = pool.last_resize.as_mut().filter(|resize| resize.owed[priority] > 0) {
            resize.owed[priority] -= 1;
            pool.allocation.observe(start.since(resize.at));
        }
    }

    fn run(&mut self, run: &JobRun) {
        // A job that is resized goes on in a new run, for which it has not waited.
        let goes_on = self.runs.contains(&(run.started, run.job));
        let end = (run.ended, run.job);
        let is_new = self.runs.insert(end);
        // A run that is older than all that are remembered must be a repeat.
        let is_old = self.runs.len() > MOST_RUNS && self.runs.pop_first() == Some(end);
        if let Some(submitted) = run.submitted.filter(|_| is_new && !is_old && !goes_on) {
            self.waits.entry(run.partition.clone()).or_default().observe(run.started.since(submitted));
        }
    }
}

impl PoolTally {
    fn fail(&mut self, error: &Failure) {
        let Failure::Shortfall { lack, .. } = error else { return self.errors += 1 };
        if self.last_resize.as_mut().is_some_and(|resize| std::mem::replace(&mut resize.fell_short, true)) {
            return;
        }
        *match lack {
            // A resize for spot VMs can end short with no error at all.
            Lack::Capacity | Lack::CapacityInTime | Lack::Unexplained => &mut self.stock_outs,
            Lack::DedicatedQuota | Lack::SeriesQuota | Lack::SpotQuota => &mut self.quota_refusals,
            Lack::InterNodeLimit | Lack::Other => &mut self.errors,
        } += 1;
    }
}

/// Sorts by the time of allocation.
fn key(vm: &VmRef) -> String {
    format!("{:013} {}", vm.allocated.unwrap_or_default().0, vm.id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::History;

    fn vm(number: i64) -> VmRef {
        VmRef { pool: "a".into(), id: format!("vm{number}"), allocated: Some(Time(40_000 + number)) }
    }

    fn appeared(number: i64) -> EventKind {
        EventKind::VmAppeared {
            vm: vm(number),
            size: String::new(),
            priority: Priority::Spot,
            batch_pool: None,
        }
    }

    fn ran(job: JobId, started: i64, ended: i64) -> EventKind {
        let (submitted, started, ended) = (Some(Time(0)), Time(started * 1000), Time(ended * 1000));
        EventKind::JobRan(JobRun {
            job,
            partition: "p".into(),
            submitted,
            started,
            ended,
            ..JobRun::default()
        })
    }

    fn story() -> Vec<Event> {
        let pools = || vec!["a".to_owned()];
        let resize = |spot| EventKind::Resizing {
            pools: pools(),
            from: Counts::default(),
            to: Counts { dedicated: 0, spot },
        };
        let short = |lack| EventKind::AzureError {
            pools: pools(),
            error: Failure::Shortfall { lack, code: String::new(), detail: String::new() },
        };
        let failed = |number, reason| EventKind::VmFailed { vm: vm(number), node: None, reason };
        let registered = |number| EventKind::Registered { vm: vm(number), node: "a-0".into() };
        let events = [
            (0, resize(5)),
            (42, appeared(0)),
            (42, appeared(1)),
            (42, appeared(2)),
            (42, appeared(3)),
            (50, short(Lack::Capacity)),
            (100, EventKind::VmReady { vm: vm(0) }),
            (110, registered(0)),
            (110, registered(2)),
            (120, failed(1, Failure::StartTaskFailed { detail: None })),
            (130, failed(2, Failure::Unusable { detail: None })),
            (130, failed(3, Failure::OldStartTask)),
            (140, EventKind::VmEvicted { vm: vm(0), node: None, since: None }),
            (150, resize(1)),
            (160, short(Lack::SpotQuota)),
            (200, ran(1, 110, 200)),
            (300, ran(1, 200, 300)),
        ];
        events.map(|(seconds, kind)| Event { at: Time(seconds * 1000), kind }).into()
    }

    fn tally_of<'a>(events: impl IntoIterator<Item = &'a Event>) -> Tally {
        let mut tally = Tally::default();
        events.into_iter().for_each(|event| tally.add(event));
        tally
    }

    #[test]
    fn each_thing_is_counted_under_its_own_name() {
        let tally = tally_of(&story());
        let (a, wait) = (&tally.pools["a"], &tally.waits["p"]);
        assert_eq!(
            [a.bought, a.evictions, a.failed_boots, a.stock_outs, a.quota_refusals, a.errors],
            [4, 1, 1, 1, 1, 0]
        );
        let totals = [&a.allocation, &a.boot, wait].map(|times| (times.count, times.sum_millis));
        assert_eq!(totals, [(4, 160_006), (1, 60_000), (1, 110_000)]);
        assert_eq!(a.boot.at_most[3..6], [0, 1, 1]);
    }

    #[test]
    fn a_repeated_event_counts_once() {
        let story = story();
        assert_eq!(tally_of(story.iter().flat_map(|event| [event, event])), tally_of(&story));
    }

    #[test]
    fn a_tally_that_was_stored_goes_on_as_if_it_had_not_been() {
        let mut tally = Tally::default();
        for event in story() {
            tally = serde_json::from_str(&serde_json::to_string(&tally).unwrap()).unwrap();
            tally.add(&event);
        }
        assert_eq!(tally, tally_of(&story()));
    }

    #[test]
    fn a_thinned_history_gives_the_same_tally() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::rotating_always(dir.path());
        history.append(&story()).unwrap();
        for _ in 0..20 {
            history
                .append(&[Event { at: Time(0), kind: EventKind::CooledDown { pool: "a".into() } }])
                .unwrap();
        }
        let mut events = Vec::new();
        history
            .read_from(&mut Default::default(), |line| {
                events.extend(line.event().filter(|_| Tally::reads(line.kind)))
            })
            .unwrap();
        assert_eq!(tally_of(&events), tally_of(&story()));
    }

    #[test]
    fn memory_is_bounded_and_jobs_that_were_forgotten_still_count_once() {
        let mut tally = Tally::default();
        let runs = || (0..2000).map(|job| ran(job, 1, 2 + i64::from(job)));
        for kind in (0..30_000).map(appeared).chain(runs()).chain(runs()) {
            tally.add(&Event { at: Time(0), kind });
        }
        assert_eq!((tally.vms.len(), tally.runs.len()), (MOST_VMS, MOST_RUNS));
        assert_eq!((tally.pools["a"].bought, tally.waits["p"].count), (30_000, 2000));
    }
}
