//! A plan in words, for the log and for `--dry-run`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use azbatch_core::hostlist;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::{JobUpdate, NodeUpdate};
use azbatch_core::plan::{Plan, PoolAction, PoolWrite, SlurmAction};

const REPEAT_AFTER: Duration = Duration::from_secs(600);

#[derive(Serialize)]
pub struct Step {
    /// A hostlist, `job N,N,…`, or a Batch pool's URL.
    pub subject: String,
    pub action: String,
    pub why: String,
}

pub fn steps(plan: &Plan) -> Vec<Step> {
    plan.slurm.iter().map(slurm_step).chain(plan.pools.iter().map(pool_step)).collect()
}

fn slurm_step(action: &SlurmAction) -> Step {
    let (subject, action, why) = match action {
        SlurmAction::Nodes { names, update, why } => {
            let action = match update {
                NodeUpdate::SetAddresses(addresses) if addresses.len() == 1 => {
                    format!("set address {}", addresses[0])
                }
                NodeUpdate::SetAddresses(_) => "set addresses".to_owned(),
                NodeUpdate::ResetAddress => "reset address".to_owned(),
                NodeUpdate::Drain(reason) => format!("drain ({reason})"),
                NodeUpdate::Undrain => "undrain".to_owned(),
                NodeUpdate::Down(reason) => format!("set down ({reason})"),
                NodeUpdate::Resume => "resume".to_owned(),
                NodeUpdate::PowerUp => "power up".to_owned(),
                NodeUpdate::PowerDownWhenIdle | NodeUpdate::PowerDownForce => "power down".to_owned(),
            };
            (hostlist::compress_sorted(names), action, *why)
        }
        SlurmAction::Jobs { ids, update } => {
            let (action, why) = match update {
                JobUpdate::AdminComment(comment) => {
                    (format!("comment ({comment})"), "it should know why it waits")
                }
                JobUpdate::StartNow => {
                    ("make eligible now".to_owned(), "it was requeued through no fault of its own")
                }
                JobUpdate::Hold => ("hold".to_owned(), "it can never fit the quota"),
            };
            let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
            (format!("job {}", ids.join(",")), action, why)
        }
    };
    Step { subject, action, why: why.to_owned() }
}

fn pool_step(action: &PoolAction) -> Step {
    let words = match &action.write {
        PoolWrite::Claim { .. } => "mark as this cluster's".to_owned(),
        PoolWrite::Resize { targets, .. } => {
            format!("resize to {} dedicated and {} spot", targets.dedicated, targets.spot)
        }
        PoolWrite::StopResize => "stop resizing".to_owned(),
        PoolWrite::Remove { ids, .. } => format!("remove {}", ids.join(" ")),
    };
    Step { subject: action.pool.to_string(), action: words, why: action.why.clone() }
}

pub(super) fn log(plan: &Plan, repeats: &mut Repeats) {
    for event in &plan.events {
        match event {
            EventKind::CoolingDown { reason, until, .. } => {
                log::warn!("{reason}; cooling down until {until}")
            }
            EventKind::VmFailed { vm, reason, .. } => log::warn!("pool {}: {reason}: {}", vm.pool, vm.id),
            _ => {}
        }
    }
    plan.warnings.iter().for_each(|warning| repeats.warn(warning));
    for Step { subject, action, why } in steps(plan) {
        log::info!("{subject}: {action}, as {why}");
    }
}

/// Keeps a trouble that lasts from filling the log.
#[derive(Default)]
pub(super) struct Repeats(HashMap<String, Instant>);

impl Repeats {
    pub fn warn(&mut self, message: &str) {
        self.0.retain(|_, said| said.elapsed() < REPEAT_AFTER);
        if !self.0.contains_key(message) {
            log::warn!("{message}");
            self.0.insert(message.to_owned(), Instant::now());
        }
    }
}
