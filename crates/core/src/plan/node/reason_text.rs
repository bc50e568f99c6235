//! Reads a node's Reason, to which administrators, Slurm and we all write.
//!
//! Slurm writes *verdicts*, such as "Not responding". Newer releases add a verdict to the reason that the node
//! has already. That older reason may be long out of date, since they can keep it through RESUME and UNDRAIN.

use crate::model::ledger::OldReason;
use crate::model::reasons::Found;
use crate::model::{Activity, HEALTH_PREFIX, NextState, Node};

/// What stands between a reason and a verdict that Slurm has added to it.
const JOINT: &str = " : ";
const TIMED_OUT: &str = "ResumeTimeout reached";
pub const REBOOTED: &str = "Node unexpectedly rebooted";
const LOSSES: [&str; 4] = [TIMED_OUT, "Not responding", REBOOTED, "reboot timed out"];
const TOO_SMALL: [&str; 4] = ["Low RealMemory", "Low socket", "Low CPUs", "gres/"];
/// Slurm, or a health check, drains a node in these words for a fault of the machine behind it.
const FAULTS: [&str; 10] = [
    "Prolog error",
    "Epilog error",
    "Prolog not responding",
    "Epilog not responding",
    "Kill task failed",
    "batch job complete failure",
    "Duplicate jobid",
    "SlurmdSpoolDir is full",
    "NHC",
    HEALTH_PREFIX,
];
/// What Slurm notes while it powers a node down or reboots it. A new VM meets either request.
const REQUESTS: [&str; 4] = ["POWER_DOWN_ASAP", "Reboot ASAP", "reboot requested", "reboot issued"];
/// This stands for an administrator's reason, so it does not begin as ours do.
const DOWN_AFTER_REBOOT: &str = "rebooted with nextstate=DOWN";

fn starts_with_any(text: &str, openings: &[&str]) -> bool {
    openings.iter().any(|opening| text.starts_with(opening))
}

fn is_verdict(part: &str) -> bool {
    [&LOSSES[..], &TOO_SMALL, &FAULTS].iter().any(|openings| starts_with_any(part, openings))
}

/// Oldest first.
fn verdicts(node: &Node) -> impl Iterator<Item = &str> {
    node.reason.iter().flat_map(|reason| reason.split(JOINT)).filter(|part| is_verdict(part))
}

pub fn last_verdict(node: &Node) -> Option<&str> {
    verdicts(node).last()
}

pub fn has_timed_out(node: &Node) -> bool {
    node.activity == Activity::Down && verdicts(node).any(|verdict| verdict.starts_with(TIMED_OUT))
}

/// The fault of its VM for which Slurm or a health check has drained it.
pub fn fault(node: &Node) -> Option<&str> {
    verdicts(node).find(|verdict| starts_with_any(verdict, &FAULTS)).filter(|_| node.drained)
}

/// The reason that a node still shows although it is in service, unless that is one of ours.
pub fn left_over(node: &Node) -> Option<OldReason> {
    Some(OldReason { text: node.reason.clone().filter(|_| !node.reason_is_ours())?, at: node.reason_at })
}

/// The node as it would be without `old`. If Slurm takes a node with such a reason out of use, it adds its verdict
/// or says nothing at all, and either would pass for an administrator's decision.
pub fn without(node: &Node, old: &OldReason) -> Option<Node> {
    let reason = match node.reason.as_deref()?.strip_prefix(&old.text)? {
        "" if node.reason_at != old.at => return None,
        "" if node.activity == Activity::Down => REBOOTED,
        "" => "health: Slurm drained it and gave no reason",
        added => added.strip_prefix(JOINT)?,
    };
    Some(Node { reason: Some(reason.to_owned()), ..node.clone() })
}

/// The reason is ours, and Slurm has added no verdict to it.
pub fn we_had_the_last_word(node: &Node) -> bool {
    node.reason_is_ours() && last_verdict(node).is_none()
}

/// The VM has been found smaller than the node's declaration.
pub fn is_too_small(node: &Node) -> bool {
    node.invalid_registration
        || (node.drained && last_verdict(node).is_some_and(|it| starts_with_any(it, &TOO_SMALL)))
}

/// Slurm's verdict on a VM that is too small, and what the VM has. Slurm shows that in the verdict, or in place
/// of what was declared.
pub fn shortage(node: &Node) -> (String, Found) {
    let verdict = verdicts(node).filter(|verdict| starts_with_any(verdict, &TOO_SMALL)).last();
    let verdict = verdict.or(node.reason.as_deref()).unwrap_or("invalid registration");
    (verdict.to_owned(), found_in(verdict, node))
}

pub fn found_in(verdict: &str, node: &Node) -> Found {
    let number_after = |marker: &str| {
        verdict.split_once(marker)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    };
    if verdict.contains("RealMemory") {
        Found::MemoryMib(number_after("reported:").unwrap_or(node.memory_mib))
    } else if verdict.contains("gres/") {
        Found::Gpus(number_after("(").unwrap_or(node.gpus.into()))
    } else {
        Found::Cpus(node.cpus.into())
    }
}

/// The reason of an administrator who means the node to stay out of use.
pub fn admins_reason(node: &Node) -> Option<&str> {
    match node.reboot.map(|reboot| reboot.next_state) {
        Some(NextState::Down) => reason_of_a_person(node).or(Some(DOWN_AFTER_REBOOT)),
        // In these two cases the reason holds only for the time that the reboot takes.
        Some(NextState::InService) => None,
        Some(NextState::AsBefore) if !node.drained => None,
        _ => reason_of_a_person(node),
    }
}

fn reason_of_a_person(node: &Node) -> Option<&str> {
    let reason = node.reason.as_deref()?;
    let reason = reason.strip_suffix(" : reboot issued").unwrap_or(reason);
    let first = reason.split(JOINT).next()?;
    // Slurm drains a VM that is too small, in words that vary, but does not set it down.
    let is_slurms = is_verdict(first) || (is_too_small(node) && node.activity != Activity::Down);
    if node.reason_is_ours() || is_slurms || REQUESTS.contains(&first) {
        return None;
    }
    // Under a verdict, only a drain shows that the words before it are not left over.
    if last_verdict(node).is_some() { node.drained.then_some(first) } else { Some(reason) }
}
