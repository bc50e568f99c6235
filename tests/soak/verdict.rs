//! Whether each job ran exactly once, and was requeued only for something that really happened.

use std::ops::RangeInclusive;

use batch_sim::VmKey;

use crate::site::{COOLDOWN, clock};
use crate::watch::{Job, Placement, Record};

/// How long a job's end may take to reach a slurmctld that is being restarted.
const REPORTING: u64 = 15;

#[derive(Debug)]
pub enum Target {
    /// It was stopped, with whatever ran on it.
    Vm(VmKey),
    /// Batch gave it up, but it runs on, and so must a job that has started there.
    Unusable(VmKey),
    /// The node's Prolog failed, which requeues the job that it ran for.
    Prolog(String),
    /// The node was drained, which is no reason to stop a job that has started.
    Drain(String),
    /// The pool, or every pool, could not be relied on for new VMs. Nor is that such a reason.
    Supply(Option<&'static str>),
}

/// A fault that may cost a job a requeue.
#[derive(Debug)]
pub struct Hit {
    pub target: Target,
    pub during: RangeInclusive<u64>,
    /// How many requeues of one job it accounts for.
    pub requeues: u64,
}

impl Hit {
    pub fn once(target: Target, during: RangeInclusive<u64>) -> Self {
        Self { target, during, requeues: 1 }
    }

    /// A shortage is met anew after each cool-down, and is noticed up to `delay` after its end.
    pub fn shortage(pool: Option<&'static str>, from: u64, seconds: u64, delay: u64) -> Self {
        Self {
            target: Target::Supply(pool),
            during: from..=from + seconds + delay,
            requeues: 1 + seconds / COOLDOWN,
        }
    }

    fn explains(&self, placement: &Placement, started: bool, ended: Option<u64>) -> bool {
        let in_time = *self.during.start() <= ended.map_or(placement.until, |end| end + REPORTING);
        let overlaps = in_time && placement.since <= *self.during.end();
        let unseen = !started && placement.nodes.is_empty();
        match &self.target {
            Target::Vm(vm) => in_time && placement.vms.contains(vm) || overlaps && unseen,
            Target::Unusable(vm) => !started && (in_time && placement.vms.contains(vm) || overlaps && unseen),
            Target::Prolog(node) => overlaps && ended.is_none() && (unseen || placement.nodes.contains(node)),
            Target::Drain(node) => overlaps && !started && (unseen || placement.nodes.contains(node)),
            Target::Supply(pool) => {
                let uses = |pool| placement.nodes.iter().any(|node| node.starts_with(pool));
                overlaps && !started && (unseen || pool.is_none_or(uses))
            }
        }
    }
}

/// What is wrong with how a job fared.
pub fn judge(name: &str, job: &Job, records: &[Record], hits: &[Hit]) -> Vec<String> {
    let times = |event: &str, requeues: usize| -> Vec<u64> {
        let own = records.iter().filter(|it| it.job == name && it.event == event && it.requeues == requeues);
        own.map(|record| record.at).collect()
    };
    let mut problems = Vec::new();
    let last = job.placements.len().saturating_sub(1);
    if !job.cancelled && job.state != "COMPLETED" {
        problems.push(format!("job {name} is {} ({}), not COMPLETED", job.state, job.reason));
    } else if !job.cancelled && times("end", last).is_empty() {
        problems.push(format!("job {name} is COMPLETED, but did not run to its end"));
    }
    let mut left: Vec<u64> = hits.iter().map(|hit| hit.requeues).collect();
    for (index, placement) in job.placements.iter().enumerate() {
        let (starts, ended) = (times("start", index).len(), times("end", index).pop());
        if starts > 1 {
            problems.push(format!("job {name} started {starts} times without a requeue"));
        }
        if index == last {
            break;
        }
        let causes =
            (0..hits.len()).filter(|&at| left[at] > 0 && hits[at].explains(placement, starts > 0, ended));
        // The one that is over first is of least use to later requeues.
        if let Some(cause) = causes.min_by_key(|&at| hits[at].during.end()) {
            left[cause] -= 1;
        } else {
            let stage = ended
                .map_or(if starts > 0 { "while it ran" } else { "before its start" }, |_| "after its end");
            let when = clock(placement.until);
            problems.push(format!(
                "job {name} was requeued {stage} at {when}, with no fault on {:?}",
                placement.nodes
            ));
        }
    }
    problems
}

#[test]
fn a_running_job_may_be_requeued_only_once_and_only_for_its_own_vm() {
    let on = |vm| Placement { since: 10, until: 50, nodes: ["a-0".into()].into(), vms: [VmKey(vm)].into() };
    let problems = |vms: &[usize], lines: &[&str], hits: &[Hit]| {
        let job = Job {
            state: "COMPLETED".into(),
            placements: vms.iter().copied().map(on).collect(),
            ..Job::default()
        };
        let records: Vec<_> = lines.iter().filter_map(|line| Record::parse(line)).collect();
        judge("7", &job, &records, hits).len()
    };
    let stopped = |vm, at| [Hit::once(Target::Vm(VmKey(vm)), at..=at)];
    let twice = ["start 7 0 20 a-0", "start 7 1 60 a-0", "end 7 1 70 a-0"];
    assert_eq!(problems(&[1, 2], &twice, &stopped(1, 25)), 0);
    assert_eq!(problems(&[1, 2], &twice, &stopped(3, 25)), 1);
    assert_eq!(problems(&[1, 2], &twice, &[Hit::shortage(None, 0, 99, 0)]), 1);
    assert_eq!(problems(&[1, 2], &twice[1..], &[Hit::shortage(Some("a"), 0, 99, 0)]), 0);
    assert_eq!(problems(&[1, 2], &twice[1..], &[Hit::shortage(Some("b"), 0, 99, 0)]), 1);
    assert_eq!(problems(&[1, 2], &[&twice[..], &["end 7 0 21 a-0"]].concat(), &stopped(1, 45)), 1);
    assert_eq!(problems(&[1, 1, 2], &["end 7 2 70 a-0"], &stopped(1, 25)), 1);
    assert_eq!(problems(&[1], &twice[..1], &[]), 1);
}
