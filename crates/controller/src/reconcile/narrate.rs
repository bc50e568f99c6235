//! A plan in words, for the log and for `--dry-run`.

use std::collections::HashMap;
use std::time::Duration;

use serde::Serialize;

use azbatch_core::hostlist;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::{JobUpdate, NodeUpdate, span};
use azbatch_core::plan::{Because, Plan, PoolAction, PoolWrite, SlurmAction, UnderWay, Warning};

const REPEAT_AFTER: Duration = Duration::from_secs(600);

#[derive(Serialize)]
pub struct Step {
    /// A hostlist, `job N,N,…`, `partition NAME`, or a Batch pool's URL.
    pub subject: String,
    pub action: String,
    pub why: String,
}

pub fn steps(plan: &Plan) -> Vec<Step> {
    plan.slurm.iter().map(slurm_step).chain(plan.pools.iter().map(pool_step)).collect()
}

fn slurm_step(action: &SlurmAction) -> Step {
    let (subject, action, why) = match action {
        SlurmAction::Nodes { names, update, because } => {
            let action = match update {
                NodeUpdate::SetAddresses(addresses) if addresses.len() == 1 => {
                    format!("set address {}", addresses[0])
                }
                NodeUpdate::SetAddresses(_) => "set addresses".to_owned(),
                NodeUpdate::ResetAddress => "reset address".to_owned(),
                NodeUpdate::Drain(reason) => format!("drain ({reason})"),
                NodeUpdate::Undrain | NodeUpdate::Idle => "undrain".to_owned(),
                NodeUpdate::Comment(_) => "restore the comment".to_owned(),
                NodeUpdate::Down(reason) => format!("set down ({reason})"),
                NodeUpdate::Resume => "resume".to_owned(),
                NodeUpdate::PowerUp => "power up".to_owned(),
                NodeUpdate::PowerDownWhenIdle | NodeUpdate::PowerDownForce => "power down".to_owned(),
            };
            (hostlist::compress_sorted(names), action, reason(*because))
        }
        SlurmAction::Jobs { ids, update } => {
            let (action, why) = match update {
                JobUpdate::AdminComment(comment) => {
                    (format!("comment ({comment})"), "what it waits for has changed")
                }
                JobUpdate::StartNow => {
                    ("make eligible now".to_owned(), "it was requeued through no fault of its own")
                }
                JobUpdate::Hold => ("hold".to_owned(), "it can never fit the quota"),
                JobUpdate::HoldAsAdmin => ("hold".to_owned(), "there is no money for it"),
                JobUpdate::Exclude(nodes) if !nodes.is_empty() => {
                    (format!("exclude {nodes}"), "there is no money for it")
                }
                JobUpdate::Exclude(_) => ("exclude no node".to_owned(), "there is money for it again"),
                JobUpdate::Release => ("release".to_owned(), "there is money for it again"),
            };
            (format!("job {}", ids.join(",")), action, why)
        }
        SlurmAction::Access { partition, access } => (
            format!("partition {partition}"),
            format!("set DenyAccounts={}", access.denied.join(",")),
            "other accounts' budgets are spent now than before",
        ),
    };
    Step { subject, action, why: why.to_owned() }
}

fn reason(because: Because) -> &'static str {
    match because {
        Because::Outdated => "its pool is paused, or the config or its Batch pool has moved on",
        Because::FoundSick => "its agent finds it sick",
        Because::Sick => "it is sick and its jobs have ended",
        Because::StuckCompleting => "a job does not leave it",
        Because::Ordered => "an administrator has ordered that",
        Because::NoVm => "it has no VM",
        Because::VmIsReady => "its VM is ready",
        Because::VmIsReleased => "its VM is released",
        Because::VmIsBroken => "its VM is broken, but may be running a job",
        Because::LiveCheckIsOver => "it was powered up for `check --live`, which is over",
        Because::JobHasGone => "its job has gone before it got a VM",
        Because::IdleUnderAdminsDrain => "it has been drained and idle for suspend_time",
        Because::ComplaintWasRead => "its agent's complaint has been read",
        Because::NoVmWorks => "it has no VM that works",
        Because::Down => "it is down",
        Because::LostBySlurm => "Slurm has lost it",
        Because::RebootIssued => "Slurm has told it to reboot",
        Because::DrainedAndEmpty => "it is drained and its jobs have ended",
        Because::UpToDateAgain => "it is what the config calls for again",
        Because::RequestedWhileHeldBack => "it was asked for while held back",
        Because::AdminsDrainWasCleared => "powering down cleared someone else's drain",
        Because::OldVmCouldRegister => "only POWERING_DOWN keeps its VM from registering",
        Because::Unservable => "it could not get a VM",
        Because::ServableAgain => "it can be served again",
        Because::MonthIsSpent => "the month's budget is spent, so it takes no new job",
        Because::IdleAtTheCap => "it is idle, and the budget is reached",
        Because::SmallerWillDo => "it is idle, and would take a job that a smaller VM can run",
    }
}

fn pool_step(step: &PoolAction) -> Step {
    let (action, why) = match &step.write {
        PoolWrite::Claim { .. } => {
            ("mark as this cluster's".into(), "its mark is missing or out of date".into())
        }
        PoolWrite::Resize { targets, adds, .. } => (
            format!("resize to {} dedicated and {} spot", targets.dedicated, targets.spot),
            if *adds == 0 {
                "its targets differ from the VMs that exist".into()
            } else {
                format!("it lacks {adds} VMs")
            },
        ),
        PoolWrite::StopResize { limit } => {
            ("stop resizing".into(), format!("Azure found no capacity within {}", span(*limit)))
        }
        PoolWrite::Remove { ids, whole_pool: Some(_), .. } => {
            (format!("remove all {} VMs", ids.len()), "Slurm does not need them".into())
        }
        PoolWrite::Remove { ids, .. } => {
            (format!("remove {}", ids.join(" ")), "Slurm does not need them".into())
        }
    };
    Step { subject: step.pool.to_string(), action, why }
}

/// What the plan waits for.
pub fn waits(plan: &Plan) -> Vec<String> {
    let words = |what: &UnderWay| match what {
        UnderWay::SlurmIsSilent => "Slurm is not answering".into(),
        UnderWay::Sweep => "the pools of an account have not been listed yet".into(),
        UnderWay::HookCall => "a hook has been called since Slurm was read".into(),
        UnderWay::Purchase(source) => format!("nodes wait for VMs of pool {source}"),
        UnderWay::Obstacle(failure) => failure.to_string(),
        UnderWay::Registration => "VMs have their names, and slurmd has yet to register".into(),
        UnderWay::Drain => "nodes are being drained".into(),
        UnderWay::PowerDown => "Slurm is about to power nodes down".into(),
        UnderWay::Removal => "nodes stay POWERING_DOWN until their VMs are gone".into(),
        UnderWay::Requeue => "jobs that lost a node are being requeued".into(),
        UnderWay::PoolChange(id) => format!("Batch pool {id} is changing"),
        UnderWay::FirstListing(id) => format!("Batch pool {id} is unread"),
    };
    plan.under_way.iter().map(words).collect()
}

/// Writes to the log, and keeps a trouble that lasts from filling it. Times are the monotonic clock's.
#[derive(Default)]
pub(super) struct Log {
    warned: HashMap<String, Duration>,
}

impl Log {
    pub fn plan(&mut self, plan: &Plan, now: Duration) {
        for event in &plan.events {
            match event {
                EventKind::CoolingDown { reason, until, .. } => {
                    log::warn!("{reason}; cooling down until {until}")
                }
                EventKind::VmFailed { vm, reason, .. } => log::warn!("pool {}: {reason}: {}", vm.pool, vm.id),
                EventKind::ReplacingHalted { pool, reason, .. } => log::warn!("pool {pool}: {reason}"),
                _ => {}
            }
        }
        for Warning::UnknownSize { node, feature, partition, sizes, gets } in &plan.warnings {
            let sizes = sizes.join(", ");
            let warning = format!(
                "node {node} has the feature {feature}, which looks like a VM size but is none of partition \
                 {partition}'s ({sizes}); it gets a VM of pool {gets}"
            );
            self.warn(&warning, now);
        }
        if log::log_enabled!(log::Level::Info) {
            steps(plan)
                .iter()
                .for_each(|Step { subject, action, why }| log::info!("{subject}: {action}, as {why}"));
        }
    }

    pub fn warn(&mut self, message: &str, now: Duration) {
        self.warned.retain(|_, at| now < *at + REPEAT_AFTER);
        if !self.warned.contains_key(message) {
            log::warn!("{message}");
            self.warned.insert(message.to_owned(), now);
        }
    }
}
