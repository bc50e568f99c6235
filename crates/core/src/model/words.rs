//! Reasons and spans of time as people read them. No code depends on these words.

use std::fmt::{Display, Formatter, Result};
use std::time::Duration;

use super::reasons::{Cap, Failure, Found, Halt, Lack, Refusal, ReleaseReason, Wait};

/// The two largest units, as in `3m 20s`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, unit, small, small_unit) = match seconds {
        0..60 => (seconds, 's', 0, ' '),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => (seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
        _ => (seconds / 86_400, 'd', seconds % 86_400 / 3600, 'h'),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit} {small}{small_unit}") }
}

fn or(value: &Option<impl Display>, otherwise: &str) -> String {
    value.as_ref().map_or_else(|| otherwise.to_owned(), ToString::to_string)
}

impl Display for Failure {
    fn fmt(&self, out: &mut Formatter) -> Result {
        use Failure::*;
        let time = |seconds: &u64| span(Duration::from_secs(*seconds));
        let aside = |detail: &Option<String>| or(&detail.as_ref().map(|detail| format!(" ({detail})")), "");
        out.write_str(&match self {
            StartTaskFailed { detail } => format!("a VM's start task failed{}", aside(detail)),
            Unusable { detail } => format!("Batch calls a VM unusable{}", aside(detail)),
            NotReady { seconds } => format!("a VM was not ready within {}", time(seconds)),
            NotRegistered { seconds } => format!("slurmd did not register within {}", time(seconds)),
            ResumeTimeout => "slurmd did not register within Slurm's ResumeTimeout".into(),
            Evicted => "Azure evicted its VM (preempted)".into(),
            Vanished => "its VM has vanished from the Batch pool".into(),
            RemovedByOthers => ReleaseReason::RemovedByOthers.to_string(),
            LostBySlurm { verdict } => format!("Slurm lost the node ({})", or(verdict, "no reason given")),
            RebootRequested => "a reboot was asked for, so its VM is released".into(),
            Drained { fault } => format!("its node was drained ({fault})"),
            Unhealthy { finding } => format!("a VM failed its health check ({finding})"),
            StuckCompleting => "a job stayed COMPLETING there past completing_timeout, so its VM goes once it is free".into(),
            Kept { until } => format!("its VM is kept for debugging until {until}"),
            ToBeReplaced => "its VM is to be replaced once its jobs have ended".into(),
            ReplacedByForce => "an administrator has replaced its VM".into(),
            Paused { node_set } => format!("an administrator has paused pool {node_set}"),
            TooSmall { verdict, found, node_set } => {
                let advice = match (found, node_set) {
                    (Found::Gpus(0), _) => "; it shows no GPU at all, so check the image's driver".into(),
                    (_, Some(set)) => format!("; set {found} in pools.{set} and run `slurm-azbatch apply`"),
                    (_, None) => String::new(),
                };
                format!("the VM has less than slurm.conf declares ({verdict}){advice}")
            }
            SizeTooSmall { source } => {
                format!("the VMs of pool {source} have less than the node declares; correct either")
            }
            Stranded => {
                "Slurm marked it as not responding while it was off, and powering it down clears that".into()
            }
            SourceApart { source } => {
                format!("pool {source} is in another region or network than the job's other VMs")
            }
            LeftTheConfig => "the node is no longer in the config; `slurm-azbatch apply` removes it".into(),
            OldShape => "the config gives the node another shape; `slurm-azbatch apply` changes it once it is off".into(),
            OldStartTask => "its VM has an old start task, and is replaced once it is free".into(),
            SourceHasLeft => "its VM is from a source that has left the config, and goes once it is free".into(),
            OtherSize { source, has, wants } => format!(
                "pool {source} has the size {has}, not {wants}; `slurm-azbatch apply` changes it once it is empty"
            ),
            OtherImage { source, wants } => {
                format!("pool {source} runs empty for the image {wants}, and stays closed until `slurm-azbatch apply --wait` ends")
            }
            Shortfall { lack: lack @ Lack::Unexplained, .. } => lack.to_string(),
            Shortfall { lack, code, detail } if detail.is_empty() => format!("{lack} ({code})"),
            Shortfall { lack, code, detail } => format!("{lack} ({code}: {detail})"),
            AllocationTimeout { seconds } => {
                format!("Azure found no capacity within {} (allocation_timeout)", time(seconds))
            }
            PoolStayedBusy { seconds } => {
                format!("no VM could be asked for within {}: the pool stayed busy", time(seconds))
            }
            Unreachable { seconds, error } => {
                format!(
                    "no VM could be asked for within {}: {}",
                    time(seconds),
                    or(error, "Batch did not answer")
                )
            }
            BootsFailed { count, last } if matches!(**last, Drained { .. }) => format!("{count} VMs in a row fell sick; the last: {last}"),
            BootsFailed { count, last } => format!("{count} boots in a row failed; the last: {last}"),
            Error { message } | Recorded(message) => message.clone(),
            Refused { pool_id, refusal } => format!("Batch pool {pool_id} {refusal}"),
            SourceClosed { source, cause } => format!("pool {source}: {cause}"),
            UntilNextTry { cause, next_try } => format!("{cause}; next try {next_try}"),
            SourceFull { source } => format!("pool {source} is at its max_nodes"),
            AtMaxVms { source } => format!("pool {source} is at its max_vms"),
            TriedAlready { source } => format!("pool {source} has been waited for in vain"),
            OtherSourceInUse { source, other } => {
                format!("pool {source} has no fabric to the VMs that are in use in {other}")
            }
            EvictedTwice { source } => format!("pool {source} has spot VMs, and the job has been evicted twice"),
            KeepsEvicting { source } => format!("pool {source} keeps evicting"),
            Busy { source } => format!("pool {source} is busy with other VMs"),
            NotTheQuickest { source } => format!("pool {source} would take longer than a VM that is bought already"),
            SourceLent { source } => {
                format!("pool {source} is at its max_nodes, with VMs that it has lent or that serve leaving nodes")
            }
            Capped { cap } => cap.to_string(),
            EverySource { failures } => Vec::from_iter(failures.iter().map(Failure::to_string)).join("; "),
            GaveUp { seconds, last_wait } => {
                format!(
                    "no VM came up within {}; the last wait was for {}",
                    time(seconds),
                    or(last_wait, "a VM")
                )
            }
            HeldForQuota { job, cause } => {
                format!(
                    "held, as it does not fit the quota; raise that, then `scontrol release {job}`: {cause}"
                )
            }
        })
    }
}

impl Display for Halt {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let cause = match self {
            Halt::AtTheCap => "over a fifth of its VMs have fallen sick",
            Halt::ReplacementsFail => "new VMs fail too",
        };
        write!(
            out,
            "{cause}, so the cause may lie outside the VMs; the rest stay until they recover, a new VM proves well, or they have idled for suspend_time"
        )
    }
}

/// The line of the config that would fit the VM.
impl Display for Found {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Found::MemoryMib(mib) => write!(out, "memory = \"{mib}M\""),
            Found::Gpus(count) => write!(out, "gpus = {count}"),
            Found::Cpus(count) => write!(out, "cpus = {count}"),
        }
    }
}

impl Display for Lack {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(match self {
            Lack::DedicatedQuota => "the account's quota of dedicated cores is used up",
            Lack::SeriesQuota => "the account's core quota for this VM series is used up",
            Lack::SpotQuota => "the account's quota of spot cores is used up",
            Lack::Capacity => "Azure has no capacity or could not make the VMs",
            Lack::CapacityInTime => "Azure found no capacity in time",
            Lack::InterNodeLimit => "the pool is at Batch's limit for inter-node communication",
            Lack::Other => "Batch could not add the VMs",
            Lack::Unexplained => "Batch gave fewer VMs than were asked for, and no reason",
        })
    }
}

/// The rest of a sentence that begins with the Batch pool.
impl Display for Refusal {
    fn fmt(&self, out: &mut Formatter) -> Result {
        const FIX: &str = "see `slurm-azbatch pool attach --help`";
        match self {
            Refusal::Missing => write!(out, "does not exist (PoolNotFound); check pool_id and the endpoint"),
            Refusal::BeingDeleted => write!(out, "is being deleted"),
            Refusal::OtherCluster(mark) => write!(
                out,
                "belongs to the cluster {mark}; once that has stopped using it, run `slurm-azbatch pool attach --take-over`"
            ),
            Refusal::Autoscale => write!(out, "is under Batch autoscale; {FIX}"),
            Refusal::UnmarkedVms => write!(out, "has VMs that are not ours; {FIX}"),
            Refusal::IgnoresStartTask => write!(out, "has a start task with waitForSuccess off; {FIX}"),
        }
    }
}

impl Display for Cap {
    fn fmt(&self, out: &mut Formatter) -> Result {
        let whose = |set: &Option<String>| or(&set.as_ref().map(|set| format!("pool {set}")), "the cluster");
        out.write_str(&match self {
            Cap::Hourly { node_set, limit } => {
                format!("{}'s budget of {limit} an hour is reached", whose(node_set))
            }
            Cap::Monthly { node_set, limit } => {
                format!("{}'s budget of {limit} a month is spent", whose(node_set))
            }
            // Every user may be able to read these words, so they have no amount.
            Cap::AccountMonthly { account } => {
                format!("the account {account} has spent its budget for this month")
            }
            Cap::AccountTotal { account } => format!("the account {account} has spent its total budget"),
            Cap::NoPrice { source } => {
                format!("pool {source} has a budget but no known price; set price in pools.{source}")
            }
            Cap::Recorded(text) => text.clone(),
        })
    }
}

/// The rest of a sentence that begins with "waiting for".
impl Display for Wait {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Wait::Allocation { source, .. } | Wait::SlowAllocation { source, .. } => {
                write!(out, "Azure to allocate a VM in pool {source}")
            }
            Wait::Boot { source, .. } => write!(out, "a VM of pool {source} to boot"),
            Wait::Registration { .. } => write!(out, "slurmd to register"),
            Wait::OtherVmsOfJob => write!(out, "the job's other VMs"),
            Wait::RemovalOfFailedVm => write!(out, "its failed VM to be removed"),
            Wait::Obstacle { obstacle, .. } => write!(out, "a VM, as {obstacle}"),
            Wait::Recorded(text) => write!(out, "{text}"),
        }
    }
}

impl Display for ReleaseReason {
    fn fmt(&self, out: &mut Formatter) -> Result {
        out.write_str(match self {
            ReleaseReason::NodePoweredDown => "Slurm has powered its node down",
            ReleaseReason::Sick { fault } => return write!(out, "its node was drained ({fault})"),
            ReleaseReason::NodeRequestedAgain => "Slurm has powered its node down and up again",
            ReleaseReason::NodeUnlisted => "Slurm no longer lists its node",
            ReleaseReason::OldStartTask => "it has an old start task",
            ReleaseReason::Surplus => "no node needs it",
            ReleaseReason::MayHaveServed => "it may have had a name before the ledger was rebuilt",
            ReleaseReason::RemovedByOthers => "someone else removed its VM from the Batch pool",
            ReleaseReason::Recorded(text) => text,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_shows_its_two_largest_units() {
        let spans = [0, 59, 60, 200, 3600, 3725, 90_000].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "59s", "1m", "3m 20s", "1h", "1h 2m", "1d 1h"]);
    }
}
