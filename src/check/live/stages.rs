//! Reads from the history how far the job has come, and says how to mend what has stopped it.

use std::collections::BTreeMap;

use super::order::Order;
use super::questions::Addresses;
use super::report::{Cause, Outcome, Stage};
use super::unknowns::azure_code;
use crate::check::findings::Status;
use azbatch_core::config::Source;
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::reasons::{Failure, Lack};
use azbatch_core::model::{Job, JobId, Time};
use azbatch_report::narrate::counted;

pub struct Progress<'e> {
    /// The stages that the job has passed.
    pub passed: Vec<Outcome>,
    /// The stage that it is at, and since when.
    pub stage: Stage,
    pub since: Time,
    pub addresses: Addresses,
    /// Why the reconciler has taken the job's nodes away.
    pub failure: Option<&'e Failure>,
}

/// `events` are those since the job was submitted, which was at `began`.
pub fn progress<'e>(order: &Order, id: Option<JobId>, began: Time, events: &'e [Event]) -> Progress<'e> {
    let (mut requested, mut failure, mut appeared) = (None, None, Vec::new());
    let (mut bound, mut registered, mut addresses) = (Vec::new(), BTreeMap::new(), Addresses::new());
    for Event { at, kind } in events {
        match kind {
            EventKind::Requested { job, .. } if id.is_some() && *job == id => {
                requested = requested.or(Some(*at))
            }
            _ if requested.is_none() || failure.is_some() => {}
            EventKind::VmAppeared { vm, .. } if vm.pool == order.source.name => appeared.push(*at),
            EventKind::Bound { node, address, .. } if order.nodes.contains(node) => {
                bound.extend(addresses.insert(node.clone(), *address).is_none().then_some(*at));
            }
            EventKind::Registered { node, .. } if order.nodes.contains(node) => {
                registered.insert(node, *at);
            }
            EventKind::NodesFailed { jobs, reason, .. } if id.is_some_and(|id| jobs.contains(&id)) => {
                failure = Some(reason)
            }
            _ => {}
        }
    }
    let (count, nodes) = (order.nodes.len(), compress_sorted(&order.nodes));
    let (vms, bound) = (counted(count, "VM"), bound.get(count - 1).copied());
    let allocated = appeared.get(count - 1).copied().filter(|at| bound.is_none_or(|bound| *at <= bound));
    let ends = [
        (Stage::Queue, requested, format!("Slurm asked for {nodes} for job {}", id.unwrap_or_default())),
        match allocated {
            Some(_) => (Stage::Allocation, allocated, format!("Azure allocated {vms}")),
            None => (Stage::Allocation, bound.and(requested), "the pool had a VM to spare already".into()),
        },
        (Stage::Boot, bound, format!("the start task succeeded on {vms}")),
        (
            Stage::Registration,
            registered.values().max().copied().filter(|_| registered.len() == count),
            format!("slurmd registered as {nodes}"),
        ),
    ];
    let mut progress = Progress { passed: Vec::new(), stage: Stage::Job, since: began, addresses, failure };
    for (stage, end, message) in ends {
        let Some(end) = end else { return Progress { stage, ..progress } };
        progress.passed.push(Outcome::new(stage, Status::Ok, message).after(end.since(progress.since)));
        progress.since = end;
    }
    progress
}

/// Whether Slurm keeps the job pending for a rule, which waiting will not change.
pub fn is_barred(job: &Job) -> bool {
    let rules = ["Assoc", "QOS", "Max", "Partition", "JobHeld", "AccountNotAllowed", "BadConstraints"];
    rules.iter().any(|rule| job.reason.starts_with(rule))
}

pub fn refused(order: &Order, cause: String) -> Outcome {
    let fix = format!(
        "`scontrol show partition {}` and `sacctmgr show assoc` give the rules; change them, or pass a --user or \
         a --partition that they allow",
        order.partition
    );
    Outcome::problem(Stage::Queue, Cause::RefusedBySlurm, cause, fix)
}

/// The problem that a failure is, if it comes at `stage`.
pub fn failed(stage: Stage, failure: &Failure, source: &Source) -> Outcome {
    use Failure::*;
    let (pool, mut root) = (&source.name, failure);
    while let SourceClosed { cause, .. } | BootsFailed { last: cause, .. } = root {
        root = cause;
    }
    let (cause, fix) = match root {
        Shortfall { lack: Lack::DedicatedQuota | Lack::SeriesQuota | Lack::SpotQuota, .. } => (
            Cause::Quota,
            "ask Azure for more cores, under Quotas on the Batch account's page; `slurm-azbatch check` says how many"
                .into(),
        ),
        Shortfall { .. } => (
            Cause::Capacity,
            "unless Azure's message names another cause, try again later, or use another VM size or region".into(),
        ),
        AllocationTimeout { .. } | PoolStayedBusy { .. } => (
            Cause::Capacity,
            format!("try again later, use another VM size or region, or raise `allocation_timeout` in pools.{pool}"),
        ),
        Capped { .. } => (Cause::Budget, "raise the budget, or try again when it has room".into()),
        StartTaskFailed { .. } => (
            Cause::StartTask,
            "mend what the start task's output names, in [agent] or in the image, and run slurm-azbatch apply".into(),
        ),
        Unusable { .. } => (
            Cause::VmUnusable,
            "see that the subnet reaches BatchNodeManagement on port 443, and that the Batch pool's own mounts work"
                .into(),
        ),
        NotReady { .. } => (
            Cause::TimedOut,
            format!("see in the start task's output where it stopped, or raise `boot_timeout` in pools.{pool}"),
        ),
        NotRegistered { .. } | ResumeTimeout => (
            Cause::NotRegistered,
            "open Slurm's ports and [agent] `port` between the VMs and the controller; slurmctld's log shows a \
             wrong munge key or release"
                .into(),
        ),
        TooSmall { .. } | SizeTooSmall { .. } => (
            Cause::VmTooSmall,
            format!("use an image that shows all of the size's hardware, or declare less in pools.{pool}"),
        ),
        Evicted | Vanished | RemovedByOthers | OldStartTask => (Cause::VmLost, "run the check again".into()),
        _ => (Cause::Other, "`slurm-azbatch check` tests the set-up, and `slurm-azbatch why JOB` has the story".into()),
    };
    let azure_code = if let Shortfall { code, .. } = root { azure_code(code) } else { None };
    // One VM can fail to boot before Azure has allocated the other.
    let is_of_a_boot = matches!(root, StartTaskFailed { .. } | Unusable { .. } | NotReady { .. });
    let stage = if is_of_a_boot && stage == Stage::Allocation { Stage::Boot } else { stage };
    Outcome { azure_code, ..Outcome::problem(stage, cause, failure.to_string(), fix) }
}
