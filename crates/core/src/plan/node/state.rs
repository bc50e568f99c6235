//! Gives each node one named state. No other step reads Slurm's flags or a node's Reason.

use core::net::IpAddr;
use std::borrow::Cow;
use std::time::Duration;

use super::reason_text::{self, admins_reason, is_too_small, last_verdict, we_had_the_last_word};
use crate::model::ledger::{NodeRecord, OldReason};
use crate::model::reasons::{Failure, Found};
use crate::model::{
    Activity, HEALTH_PREFIX, Node, NodeUpdate, OLD_SHAPE, Power, REASON_PREFIX, Time, Vm, VmState,
};
use crate::plan::draft::for_slurm;

/// Before we take an unused node out of service, the scheduler has this long to place a waiting job on it. Doing so
/// at once would race with that job, and losing the race would cost the job its run.
const SCHEDULERS_TURN: Duration = Duration::from_secs(10);
const LONGEST_NOTICE: Duration = Duration::from_secs(90);

/// All that a node is classified by.
pub struct NodeFacts<'a> {
    pub shown: &'a Node,
    pub record: &'a NodeRecord,
    /// The address of the VM that serves it.
    pub vm: Option<IpAddr>,
    /// That VM in Batch's last listing.
    pub listed: Option<&'a Vm>,
    /// The queue shows a job running on it. Slurm can show the node of a suspended job as idle.
    pub runs_a_job: bool,
    pub is_in_config: bool,
    /// Why its VM is no longer what the config calls for.
    pub vm_is_outdated: Option<Failure>,
    /// What its agent says is wrong, in the words of a Reason.
    pub finding: Option<&'a str>,
    pub is_paused: bool,
    /// An administrator keeps a VM that has its name until then.
    pub kept_until: Option<Time>,
    pub is_to_be_replaced: bool,
    /// Set if a job has been leaving it for too long. It is true if only such jobs are left there.
    pub is_stuck: Option<bool>,
    /// It has an address, and a Batch pool that may hold the VM behind it has not been listed yet.
    pub vm_is_unknown: bool,
    /// A VM that had its name still exists, and that VM's slurmd could yet register under it.
    pub old_vm_exists: bool,
    /// How long it has been in a state that has a [`Grace`].
    pub idle_for: Duration,
    /// How long it may stay up and idle while it is sick, or under an administrator's drain.
    pub suspend_time: &'a dyn Fn() -> Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeState {
    // Slurm is powering it up.
    /// It waits for a VM.
    Requested,
    /// It was asked for by a job that has gone since.
    Abandoned(Grace),
    /// It has the VM at this address, whose slurmd has yet to register.
    Registering(IpAddr),
    /// It may have a VM that the ledger does not know yet.
    AwaitingListing,
    /// It has left the config, so no VM will come.
    Dropped,

    // Slurm has it up.
    InService {
        idle: bool,
    },
    /// It works, but the config or its Batch pool has moved on, so it is to take no new job.
    Outdated(Failure),
    /// It takes no new job, and still has some.
    Draining,
    /// Slurm or a health check has drained it for a fault of its VM.
    Sick {
        fault: String,
        /// Absent while it has a job.
        idle: Option<Grace>,
    },
    /// It fell sick with this finding under another drain, which is over.
    SickAndUndrained(String),
    /// An administrator keeps its VM for debugging until then.
    Kept(Time),
    /// An administrator wants it to have another VM.
    ToBeReplaced {
        idle: bool,
    },
    /// A job has been COMPLETING there for too long. It `may_go` once it is drained, and has no other job.
    Stuck {
        may_go: bool,
    },
    IdleUnderAdminsDrain(Grace),
    /// We drained it as outdated, and it no longer is.
    UpToDateAgain,
    /// We have drained it, or its VM is broken, and its jobs have ended.
    Drained,
    /// Batch calls its VM broken, but that may be running a job.
    OnBrokenVm(Failure),
    /// Its VM is gone, or as good as gone, and Slurm does not know yet.
    VmLost(Failure),
    /// Slurm has set it down with this verdict, and thrown its jobs off.
    LostBySlurm(Failure),
    /// Its VM has less than it declares.
    TooSmall {
        verdict: String,
        found: Found,
    },
    /// Slurm has told it to reboot, and could put it back in service. It has an administrator's reason, or none.
    Rebooting {
        admins_reason: Option<String>,
    },
    /// It is down, or drained for a reboot. `loss` is set if Slurm took its jobs without a verdict.
    Down {
        loss: Option<Failure>,
    },
    PowerDownPending,
    /// Its state says that no job runs there, and the queue says that one does. The queue is believed.
    Disputed,

    // Slurm has it off, or is powering it down.
    /// It is ours to hold back or to put in service.
    Resting(Rest),
    /// A job has been placed on it, so Slurm is about to power it up.
    Allocated,
    /// It hit ResumeTimeout, which skips the POWERING_DOWN that would keep its old VM from registering.
    TimedOut,
    /// An administrator keeps it out of use.
    DrainedByAdmin,
    /// Powering down has cleared this reason of an administrator's.
    AdminsDrainCleared(String),
}

/// Whether the time that a state is given has run out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grace {
    Running,
    Over,
}

impl NodeFacts<'_> {
    fn grace(&self, length: Duration) -> Grace {
        if self.idle_for < length { Grace::Running } else { Grace::Over }
    }

    fn idle_grace(&self) -> Grace {
        if self.is_paused { Grace::Over } else { self.grace((self.suspend_time)()) }
    }
}

impl NodeState {
    pub fn has_grace(&self) -> bool {
        matches!(
            self,
            NodeState::Abandoned(_)
                | NodeState::Sick { idle: Some(_), .. }
                | NodeState::IdleUnderAdminsDrain(_)
                | NodeState::Resting(Rest { stranded: true, .. })
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rest {
    /// It must stay POWERING_DOWN, because only that keeps its old VM from registering.
    pub fenced: bool,
    /// See [`is_stranded`].
    pub stranded: bool,
    /// The next updates on its way back into service. There are none if it is in service.
    pub return_by: Vec<NodeUpdate>,
    /// The Reason that it shows, if it is drained.
    pub drained_for: Option<String>,
    /// Its old VM is kept for debugging until then.
    pub kept_until: Option<Time>,
}

pub fn classify(node: &NodeFacts) -> NodeState {
    match node.shown.power {
        Power::On => classify_up(node),
        _ if node.vm.is_some() && node.runs_a_job => NodeState::Disputed,
        Power::PoweringUp => classify_powering_up(node),
        Power::PoweringDown | Power::Off => classify_off(node),
    }
}

fn classify_powering_up(node: &NodeFacts) -> NodeState {
    let fault = reason_text::fault(node.shown).filter(|_| admins_reason(node.shown).is_none());
    // A drain takes the job off, and the record then keeps it only to tell it why.
    let is_unused = !node.shown.has_job() && (node.record.jobs.is_empty() || node.shown.drained);
    match node.vm {
        Some(_) if is_too_small(node.shown) && !we_had_the_last_word(node.shown) => too_small(node.shown),
        _ if node.shown.activity == Activity::Down => NodeState::Down { loss: None },
        Some(_) if fault.is_some() => {
            NodeState::Sick { fault: fault.unwrap_or_default().to_owned(), idle: Some(Grace::Over) }
        }
        Some(address) => NodeState::Registering(address),
        None if !node.is_in_config => NodeState::Dropped,
        None if node.vm_is_unknown => NodeState::AwaitingListing,
        None if node.is_paused && is_unused => NodeState::Abandoned(Grace::Over),
        None if node.record.was_for_a_job && is_unused => NodeState::Abandoned(node.grace(SCHEDULERS_TURN)),
        None => NodeState::Requested,
    }
}

/// The first rule that applies decides.
fn classify_up(node: &NodeFacts) -> NodeState {
    let shown = node.shown;
    let (admins, ours) = (admins_reason(shown), we_had_the_last_word(shown));
    let (down, has_job) = (shown.activity == Activity::Down, shown.has_job() || node.runs_a_job);
    let lost = |verdict: Option<&str>| Failure::LostBySlurm { verdict: verdict.map(str::to_owned) };
    if node.vm.is_none() && shown.power_down_pending && !has_job {
        return NodeState::PowerDownPending;
    }
    if shown.reboot.is_some_and(|reboot| reboot.issued) && !has_job {
        return match shown.drained && (admins.is_some() || ours) {
            true => NodeState::Down { loss: None },
            false => NodeState::Rebooting { admins_reason: admins.map(str::to_owned) },
        };
    }
    if down && shown.reason == Some(for_slurm(&Failure::ReplacedByForce)) && node.is_to_be_replaced {
        return NodeState::Down { loss: Some(Failure::ReplacedByForce) };
    }
    if down && (admins.is_some() || ours) {
        // We set no node down while its VM serves, so our reason is an old one, and the VM has rebooted.
        let rebooted = node.vm.is_some() && admins.is_none() && !shown.drained && !shown.power_down_pending;
        return NodeState::Down { loss: rebooted.then(|| lost(Some(reason_text::REBOOTED))) };
    }
    if let Some(failure) = standing_failure(shown, node.record) {
        return NodeState::VmLost(failure.clone());
    }
    if is_too_small(shown) && !ours {
        // Slurm has drained it, so a job that does run there is its last.
        return if node.runs_a_job { NodeState::Draining } else { too_small(shown) };
    }
    let fault = reason_text::fault(shown).filter(|_| admins.is_none());
    match (node.kept_until, node.is_stuck, fault) {
        _ if down => {}
        (Some(until), ..) if node.vm.is_some() => return NodeState::Kept(until),
        (_, Some(is_alone), _) => return NodeState::Stuck { may_go: is_alone && shown.drained },
        _ if node.is_to_be_replaced => return NodeState::ToBeReplaced { idle: !has_job },
        (.., Some(fault)) => {
            return NodeState::Sick { fault: fault.to_owned(), idle: (!has_job).then(|| node.idle_grace()) };
        }
        _ => {}
    }
    let outdated = outdated_declaration(shown, node.is_in_config).or(node.vm_is_outdated.clone());
    let was_outdated = node.record.outdated.as_ref().is_some_and(|it| shown.reason == Some(for_slurm(it)));
    match (shown.drained, node.listed.and_then(broken_vm)) {
        _ if down => NodeState::LostBySlurm(lost(last_verdict(shown))),
        (true, None)
            if was_outdated && outdated.is_none() && has_job && node.record.admins_drain.is_none() =>
        {
            node.finding.map_or(NodeState::UpToDateAgain, |it| NodeState::SickAndUndrained(it.to_owned()))
        }
        (true, broken) if !has_job && (ours || broken.is_some()) => NodeState::Drained,
        (false, Some(failure)) => NodeState::OnBrokenVm(failure),
        _ if shown.power_down_pending && !has_job => NodeState::PowerDownPending,
        (true, _) if has_job => NodeState::Draining,
        (true, _) => NodeState::IdleUnderAdminsDrain(node.idle_grace()),
        (false, None) => match (outdated, node.finding) {
            (Some(failure), _) => NodeState::Outdated(failure),
            (None, Some(finding)) => NodeState::SickAndUndrained(finding.to_owned()),
            (None, None) => NodeState::InService { idle: !has_job },
        },
    }
}

/// Why the node must take no job until `apply` has removed it or declared it anew.
pub fn outdated_declaration(shown: &Node, is_in_config: bool) -> Option<Failure> {
    if is_in_config {
        shown.has_feature(OLD_SHAPE).then_some(Failure::OldShape)
    } else {
        Some(Failure::LeftTheConfig)
    }
}

fn classify_off(node: &NodeFacts) -> NodeState {
    let (shown, off) = (node.shown, node.shown.power == Power::Off);
    let fenced = node.old_vm_exists || node.vm_is_unknown;
    match &node.record.admins_drain {
        _ if is_drained_by_admin(shown) => NodeState::DrainedByAdmin,
        Some(reason) => NodeState::AdminsDrainCleared(reason.clone()),
        None if off && shown.has_job() => NodeState::Allocated,
        None if off && shown.power_down_pending => NodeState::PowerDownPending,
        None if off && fenced && reason_text::has_timed_out(shown) => NodeState::TimedOut,
        None => NodeState::Resting(Rest {
            fenced: fenced && !off,
            stranded: is_stranded(shown),
            return_by: way_back(node),
            drained_for: shown.reason.clone().filter(|_| shown.drained),
            kept_until: node.kept_until,
        }),
    }
}

/// UNDRAIN and RESUME would leave a drained node stranded, and only powering it down clears that again.
fn way_back(node: &NodeFacts) -> Vec<NodeUpdate> {
    match (node.shown.power, is_out_of_use(node.shown), node.shown.not_responding) {
        (Power::PoweringDown, true, _) => vec![NodeUpdate::Idle, NodeUpdate::Resume],
        (Power::PoweringDown, false, _) => vec![NodeUpdate::Resume],
        (_, true, false) => vec![NodeUpdate::Idle],
        (_, true, true) => vec![NodeUpdate::PowerDownForce],
        (_, false, true) if node.grace(SCHEDULERS_TURN) == Grace::Over => {
            vec![NodeUpdate::Drain(for_slurm(&Failure::Stranded))]
        }
        (_, false, _) => Vec::new(),
    }
}

/// It is off and looks idle, but after the next reconfigure or restart Slurm will not schedule it.
pub fn is_stranded(shown: &Node) -> bool {
    shown.power == Power::Off && shown.not_responding && !is_out_of_use(shown) && !shown.has_job()
}

/// Why the node must go down, unless a slurmd has registered for it since that was noted.
pub fn standing_failure<'r>(shown: &Node, record: &'r NodeRecord) -> Option<&'r Failure> {
    record
        .failure
        .as_ref()
        .filter(|_| record.failed_slurmd.is_none_or(|failed| shown.slurmd_started <= Some(failed)))
}

/// Notes a reason that is left over on a node in service, and gives the node as it would be without that.
pub fn without_old_reason<'n>(shown: &'n Node, old: &mut Option<OldReason>) -> Cow<'n, Node> {
    if !is_out_of_use(shown) {
        *old = reason_text::left_over(shown);
        return Cow::Borrowed(shown);
    }
    let cleaned = old.as_ref().and_then(|old| reason_text::without(shown, old));
    old.take_if(|_| cleaned.is_none());
    cleaned.map_or(Cow::Borrowed(shown), Cow::Owned)
}

/// The site's part of the node's Comment, and what follows our mark in it, if an agent has written there.
pub fn split_comment(shown: &Node) -> Option<(&str, &str)> {
    shown.comment.as_ref()?.split_once(REASON_PREFIX).map(|(theirs, ours)| (theirs.trim_end(), ours.trim()))
}

fn agents_words(shown: &Node, address: IpAddr) -> Option<&str> {
    let (from, words) = split_comment(shown)?.1.split_once(' ')?;
    (from.parse() == Ok(address)).then_some(words)
}

/// The agent of a node that is up keeps this in the Comment for as long as its VM is sick.
pub fn agents_finding(shown: &Node, address: IpAddr) -> Option<&str> {
    agents_words(shown, address).filter(|words| shown.power == Power::On && words.starts_with(HEALTH_PREFIX))
}

/// What the agent at `address` has found wrong with its VM. It says so in the node's Comment, as a drain would
/// cost the waiting job its place.
pub fn agents_complaint(shown: &Node, address: IpAddr) -> Option<Failure> {
    let verdict = agents_words(shown, address)?;
    if let Some(finding) = verdict.strip_prefix(HEALTH_PREFIX) {
        return Some(Failure::Unhealthy { finding: finding.trim().to_owned() });
    }
    Some(Failure::TooSmall {
        verdict: verdict.to_owned(),
        found: reason_text::found_in(verdict, shown),
        node_set: None,
    })
}

fn too_small(shown: &Node) -> NodeState {
    let (verdict, found) = reason_text::shortage(shown);
    NodeState::TooSmall { verdict, found }
}

/// What is wrong with a VM that Batch has given up on.
pub fn broken_vm(listed: &Vm) -> Option<Failure> {
    match listed.state {
        VmState::StartTaskFailed => Some(Failure::StartTaskFailed { detail: listed.error.clone() }),
        VmState::Unusable => Some(Failure::Unusable { detail: listed.error.clone() }),
        _ => None,
    }
}

/// What Slurm does with a node, as far as the fate of its VM depends on that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeUse {
    Requested,
    /// A slurmd has registered for it. It `fits` unless it has less than the node declares.
    Registered {
        fits: bool,
    },
    /// It shows as up, but only because a forced power-down also ends POWERING_UP.
    GoingDown,
    TimedOut,
    Off,
    /// It is deleted, or off and hidden.
    Unlisted,
}

impl NodeUse {
    pub fn of(shown: Option<&Node>) -> NodeUse {
        let Some(shown) = shown else { return NodeUse::Unlisted };
        match shown.power {
            Power::PoweringUp => NodeUse::Requested,
            Power::On if !shown.has_job() && is_going_down(shown) => NodeUse::GoingDown,
            Power::On => NodeUse::Registered { fits: !is_too_small(shown) },
            _ if reason_text::has_timed_out(shown) => NodeUse::TimedOut,
            Power::PoweringDown | Power::Off => NodeUse::Off,
        }
    }
}

/// An agent drains its node when Azure gives notice, which is about half a minute before the eviction.
pub fn may_be_evicted(shown: &Node, now: Time) -> bool {
    let has_just_been_drained =
        shown.drained && shown.reason_at.is_some_and(|at| now.since(at) < LONGEST_NOTICE);
    shown.power == Power::On && shown.has_job() && has_just_been_drained
}

pub fn is_going_down(shown: &Node) -> bool {
    shown.activity == Activity::Down || shown.power_down_pending
}

pub fn is_out_of_use(shown: &Node) -> bool {
    shown.drained || shown.activity == Activity::Down
}

pub fn is_drained_by_us(shown: &Node) -> bool {
    shown.drained && shown.reason_is_ours()
}

/// We drained it while it was off, and Slurm asked for it before that took effect.
pub fn is_requested_while_held_back(shown: &Node) -> bool {
    shown.power == Power::PoweringUp && shown.drained && we_had_the_last_word(shown)
}

/// A power-down has been asked for, and nothing more is needed to bring it about.
pub fn will_power_down(shown: &Node) -> bool {
    shown.power_down_pending && shown.power != Power::PoweringUp
}

pub fn is_drained_by_admin(shown: &Node) -> bool {
    admins_drain(shown).is_some()
}

fn admins_drain(shown: &Node) -> Option<&str> {
    admins_reason(shown).filter(|_| is_out_of_use(shown))
}

/// The administrator's reason to remember for a live node, given the one that is remembered so far.
pub fn admins_drain_to_keep(shown: &Node, remembered: Option<String>) -> Option<String> {
    // POWER_DOWN_ASAP drains too, but only until the node is off.
    let passing_drain = shown.power_down_pending && shown.activity != Activity::Down;
    let has_a_fault = is_too_small(shown) || (is_out_of_use(shown) && reason_text::fault(shown).is_some());
    let overwritten = shown.reason_is_ours() || (has_a_fault && admins_reason(shown).is_none());
    if passing_drain || overwritten { remembered } else { admins_drain(shown).map(str::to_owned) }
}

#[cfg(test)]
mod tests;
