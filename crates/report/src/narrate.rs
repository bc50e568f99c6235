//! Events and spans of time, in words.

use std::fmt::Write;

use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::event::{Event, EventKind, JobRun, VmRef};
use azbatch_core::model::ledger::Hook;
use azbatch_core::model::reasons::Failure;
use azbatch_core::model::{JobId, Priority, boot_output, span};

const LONGEST_OUTPUT: usize = 12;

/// One sentence. Only a start task's output takes further lines.
pub fn sentence(event: &Event) -> String {
    let for_job = |job: &Option<JobId>| job.map(|job| format!(" for job {job}")).unwrap_or_default();
    match &event.kind {
        EventKind::Called { hook, nodes, job } => {
            format!("{} was run on {}{}", program(*hook), compress_sorted(nodes), for_job(job))
        }
        EventKind::Requested { nodes, job, .. } => {
            format!("Slurm asked for {}{}", compress_sorted(nodes), for_job(job))
        }
        EventKind::Borrowing { pool, nodes, reason } => {
            format!("{} will borrow from {pool}: {reason}", compress_sorted(nodes))
        }
        EventKind::SourceChosen { pool, nodes, passed_over } => {
            // The cool-down's own event gives Azure's words.
            let in_brief = |failure: &Failure| match failure {
                Failure::SourceClosed { source, cause } => match &**cause {
                    Failure::Shortfall { lack, .. } => format!("pool {source} cools down ({lack})"),
                    _ => format!("pool {source} cools down"),
                },
                other => other.to_string(),
            };
            let reasons = Vec::from_iter(passed_over.iter().map(in_brief)).join("; ");
            let why =
                if reasons.is_empty() { ", the cheapest".to_owned() } else { format!(", as {reasons}") };
            format!("the source for {} is {pool}{why}", compress_sorted(nodes))
        }
        EventKind::Resizing { pools, from, to } => {
            let mut text = format!("resize of {}", pools.join(", "));
            for priority in Priority::BOTH.into_iter().filter(|&priority| from[priority] != to[priority]) {
                let _ = write!(text, ": {priority} VMs from {} to {}", from[priority], to[priority]);
            }
            text
        }
        EventKind::Removing { pools, count } => {
            format!("Batch was asked to remove {} from {}", counted(*count, "VM"), pools.join(", "))
        }
        EventKind::AzureError { pools, error } => {
            format!("Azure's error for {}: {error}", pools.join(", "))
        }
        EventKind::CoolingDown { pool, until, reason } => {
            format!("{pool} cools down for {}: {reason}", span(until.since(event.at)))
        }
        EventKind::CooledDown { pool } => format!("{pool} is in use again"),
        EventKind::VmAppeared { vm, size, priority, .. } => {
            format!("VM {} is booting in {} ({size}, {priority})", short_id(vm), vm.pool)
        }
        EventKind::VmReady { vm } => format!("VM {} is ready", short_id(vm)),
        EventKind::Bound { vm, node, address, .. } => {
            let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
            format!("{node} is bound to VM {} of {}{at}", vm.id, vm.pool)
        }
        EventKind::Registered { node, .. } => format!("{node} registered with Slurm"),
        EventKind::VmFailed { vm, node, reason } => format!("{} failed: {reason}", vm_of(vm, node)),
        EventKind::StartTaskOutput { vm, output } => {
            // Format 1 stored far more than a digest.
            let is_long = output.lines().count() > LONGEST_OUTPUT;
            let output = if is_long { boot_output::digest(output) } else { output.trim_end().to_owned() };
            format!("the start task of VM {} wrote:\n{output}", short_id(vm))
        }
        EventKind::VmEvicted { vm, node, .. } => format!("Azure evicted {}", vm_of(vm, node)),
        EventKind::VmReleased { vm, node, reason } => format!("{} was released: {reason}", vm_of(vm, node)),
        EventKind::VmGone { vm, node } => format!("{} is gone", vm_of(vm, node)),
        EventKind::NodesFailed { nodes, reason, .. } => {
            format!("{} failed: {reason}", compress_sorted(nodes))
        }
        EventKind::FellSick { node, fault } => format!("{node} was drained as sick: {fault}"),
        EventKind::Recovered { node } => format!("{node} is well again"),
        EventKind::ReplacingHalted { pool, reason, .. } => format!("pool {pool}: {reason}"),
        EventKind::JobHeld { job, reason } => format!("job {job} was held: {reason}"),
        EventKind::JobRan(run) => {
            format!("{} ran on {} for {}", job_of(run), run.nodes, span(run.ended.since(run.started)))
        }
        EventKind::JobNeverRan(run) => format!("{} ended while it waited for {}", job_of(run), run.nodes),
    }
}

fn job_of(run: &JobRun) -> String {
    format!("job {}{}", run.job, run.display_id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default())
}

pub fn program(hook: Hook) -> &'static str {
    match hook {
        Hook::Resume => "resume",
        Hook::Suspend => "suspend",
        Hook::ResumeFail => "resume-fail",
    }
}

/// Batch's ids have some seventy characters. Only the binding gives one in full.
pub fn short_id(vm: &VmRef) -> &str {
    if vm.id.starts_with("tvmps_") { vm.id.get(..14).unwrap_or(&vm.id) } else { &vm.id }
}

fn vm_of(vm: &VmRef, node: &Option<String>) -> String {
    match node {
        Some(node) => format!("{node}'s VM {}", short_id(vm)),
        None => format!("VM {}", short_id(vm)),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Job names and a VM's output are other people's text. They must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
