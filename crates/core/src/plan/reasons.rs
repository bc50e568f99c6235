//! Azure's and Slurm's reasons, in plain words.

use std::time::Duration;

use crate::config::NodeSet;
use crate::model::ledger::Cause;
use crate::model::{Activity, NextState, Node, Priority, REASON_PREFIX, ResizeError, Vm, VmState};

/// Enough for a cause and its fix, and little enough to repeat on thousands of nodes.
const LONGEST: usize = 300;

/// Newer releases add their verdict on a node to the reason that it has, after this. That reason may be
/// long out of date, since they can keep it through RESUME and UNDRAIN.
const JOINT: &str = " : ";
const TIMED_OUT: &str = "ResumeTimeout reached";
const LOSSES: [&str; 4] = [TIMED_OUT, "Not responding", "Node unexpectedly rebooted", "reboot timed out"];
/// What Slurm notes while it powers a node down or reboots it. A new VM meets either request.
const REQUESTS: [&str; 4] = ["POWER_DOWN_ASAP", "Reboot ASAP", "reboot requested", "reboot issued"];
const MISFITS: [&str; 4] = ["Low RealMemory", "Low socket", "Low CPUs", "gres/"];

/// Stands for the administrator's reason, so it does not begin as ours do.
const DOWN_AFTER_REBOOT: &str = "rebooted with nextstate=DOWN";

pub const REBOOTED: &str = "a reboot was asked for, so its VM is released";
pub const LEFT_THE_CONFIG: &str = "the node is no longer in the config; run gen-conf and restart slurmctld";

/// A reason or comment as we write it to Slurm: ours, on one line, and safe inside quotes.
pub fn for_slurm(text: &str) -> String {
    let plain = text.chars().take(LONGEST).map(|letter| match letter {
        '"' => '\'',
        '[' => '(',
        ']' => ')',
        _ if letter.is_control() => ' ',
        _ => letter,
    });
    let text: String = plain.collect();
    format!("{REASON_PREFIX} {}", text.split_whitespace().collect::<Vec<_>>().join(" ").replace(JOINT, ": "))
}

pub fn span(span: Duration) -> String {
    match span.as_secs() {
        seconds if seconds >= 60 && seconds % 60 == 0 => format!("{}m", seconds / 60),
        seconds => format!("{seconds}s"),
    }
}

pub fn broken_vm(vm: &Vm) -> String {
    let what = match vm.state {
        VmState::StartTaskFailed => "a VM's start task failed",
        _ => "Batch calls a VM unusable",
    };
    vm.error.as_ref().map_or_else(|| what.to_owned(), |error| format!("{what} ({error})"))
}

/// Which VMs of an account an exhausted quota stops.
#[derive(Clone, Copy, PartialEq)]
pub enum Quota {
    AllSizes,
    OneSeries,
}

pub struct Shortfall {
    pub cause: Cause,
    pub quota: Option<Quota>,
    pub reason: String,
}

/// Why a resize brought too few VMs of this priority.
pub fn shortfall(errors: &[ResizeError], priority: Priority) -> Shortfall {
    let known = |error: &ResizeError| match error.code.to_ascii_lowercase().as_str() {
        "accountcorequotareached" => (
            "the account's quota of dedicated cores is used up",
            Some((Priority::Dedicated, Quota::AllSizes)),
        ),
        "accountvmseriescorequotareached" => (
            "the account's core quota for this VM series is used up",
            Some((Priority::Dedicated, Quota::OneSeries)),
        ),
        "accountlowprioritycorequotareached" | "accountspotcorequotareached" => {
            ("the account's quota of spot cores is used up", Some((Priority::Spot, Quota::AllSizes)))
        }
        "allocationfailed" => ("Azure has no capacity or could not make the VMs", None),
        "allocationtimedout" | "resizestopped" => ("Azure found no capacity in time", None),
        "communicationenabledpoolreachedmaxvmcount" => {
            ("the pool is at Batch's limit for inter-node communication", None)
        }
        _ => ("Batch could not add the VMs", None),
    };
    let applies = |error: &&ResizeError| known(error).1.is_none_or(|(limited, _)| limited == priority);
    let Some(error) = errors.iter().filter(applies).min_by_key(|error| known(error).1.is_none()) else {
        let reason = "Batch gave fewer VMs than were asked for, and no reason".to_owned();
        return Shortfall { cause: Cause::Capacity, quota: None, reason };
    };
    let (words, quota) = known(error);
    let (cause, quota) =
        (if quota.is_some() { Cause::Quota } else { Cause::Capacity }, quota.map(|(_, quota)| quota));
    let detail: String = error.message.chars().take(LONGEST / 2).collect();
    let reason = match quota {
        None if !detail.is_empty() => format!("{words} ({}: {detail})", error.code),
        _ => format!("{words} ({})", error.code),
    };
    Shortfall { cause, quota, reason }
}

/// The failures that Slurm has noted in the node's reason, oldest first.
fn verdicts(node: &Node) -> impl Iterator<Item = &str> {
    node.reason.iter().flat_map(|reason| reason.split(JOINT)).filter(|part| is_verdict(part))
}

fn is_verdict(part: &str) -> bool {
    LOSSES.iter().chain(&MISFITS).any(|opening| part.starts_with(opening))
}

pub fn last_verdict(node: &Node) -> Option<&str> {
    verdicts(node).last()
}

fn is_misfit_verdict(verdict: &&str) -> bool {
    MISFITS.iter().any(|opening| verdict.starts_with(opening))
}

/// Slurm has found the VM smaller than the node's declaration.
pub fn is_misfit(node: &Node) -> bool {
    node.invalid_registration || (node.drained && last_verdict(node).filter(is_misfit_verdict).is_some())
}

pub fn timed_out(node: &Node) -> bool {
    verdicts(node).any(|verdict| verdict.starts_with(TIMED_OUT))
}

/// We had the last word on the node.
pub fn ours(node: &Node) -> bool {
    node.reason_is_ours() && last_verdict(node).is_none()
}

/// The reason of someone who means the node to stay out of use, unlike us or a failure that Slurm noticed.
pub fn foreign(node: &Node) -> Option<&str> {
    match node.reboot.map(|reboot| reboot.next_state) {
        Some(NextState::Down) => foreign_reason(node).or(Some(DOWN_AFTER_REBOOT)),
        // The reason is only for the time that the reboot takes.
        Some(NextState::InService) => None,
        Some(NextState::AsBefore) if !node.drained => None,
        _ => foreign_reason(node),
    }
}

fn foreign_reason(node: &Node) -> Option<&str> {
    let reason = node.reason.as_deref()?;
    let reason = reason.strip_suffix(" : reboot issued").unwrap_or(reason);
    let first = reason.split(JOINT).next()?;
    // Slurm drains a VM that is too small, in words that vary, but does not set it down.
    let slurms = is_verdict(first) || (is_misfit(node) && node.activity != Activity::Down);
    if node.reason_is_ours() || slurms || REQUESTS.contains(&first) {
        return None;
    }
    // Under a verdict, only a drain shows that the words before it are not left over.
    if last_verdict(node).is_some() { node.drained.then_some(first) } else { Some(reason) }
}

/// Names the config value that would fit the VM. Slurm shows what it reported, in the reason or in place
/// of what was declared.
pub fn misfit(node: &Node, pool: &NodeSet) -> String {
    let verdict = verdicts(node).filter(is_misfit_verdict).last();
    let reason = verdict.or(node.reason.as_deref()).unwrap_or("invalid registration");
    let number_after = |marker: &str| {
        let rest = reason.split_once(marker)?.1;
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    let fix = if reason.contains("RealMemory") {
        format!("memory = \"{}M\"", number_after("reported:").unwrap_or(node.memory_mib))
    } else if reason.contains("gres/") {
        format!("gpus = {}", number_after("(").unwrap_or(u64::from(node.gpus)))
    } else {
        format!("cpus = {}", node.cpus)
    };
    format!(
        "the VM has less than slurm.conf declares ({reason}); set {fix} in pools.{} and run gen-conf",
        pool.name
    )
}
