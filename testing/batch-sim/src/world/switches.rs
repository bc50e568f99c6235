//! What is not known about the real service, as settings.

use std::time::Duration;

/// Behaviour that Azure does not document. A client must work under every combination.
///
/// The default is the likeliest reading of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    /// A target left out of a resize becomes 0, instead of staying.
    pub omitted_target_becomes_zero: bool,
    pub target_after_removal: TargetAfterRemoval,
    pub unknown_node: UnknownNode,
    pub busy_code: BusyCode,
    /// The VMs of a resize appear in waves, instead of together at its end.
    pub waves: bool,
    /// A VM has no address while it is `creating`.
    pub late_address: bool,
    /// A resize that falls short keeps trying until its time-out, instead of ending at once.
    pub failure_waits_for_timeout: bool,
    /// A steady pool keeps trying for missing dedicated VMs. For Spot VMs it always does.
    pub shortfall_filled_later: bool,
    pub restored_vm_changes_address: bool,
    pub restored_vm_keeps_disk: bool,
    pub stop_changes_etag: bool,
    /// Stopping a steady pool gets 409, instead of 202.
    pub stop_refused_when_steady: bool,
    /// 429 and 503 come without `Retry-After`.
    pub no_retry_after: bool,
    /// A write that is answered with `OperationTimedOut` took effect all the same.
    pub timed_out_write_applies: bool,
    /// A new VM gets the id and the address of the last one that left.
    pub reuse_at_once: bool,
}

/// What `removenodes` does to the target, for n removed VMs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetAfterRemoval {
    #[default]
    TargetMinusN,
    CurrentMinusN,
    Unchanged,
}

/// What `removenodes` does with an id that is unknown, repeated or already leaving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnknownNode {
    /// The whole request is refused.
    #[default]
    Refused,
    /// The request is accepted, removes nothing, and ends with `RemoveNodesFailed`.
    FailsLater,
    Ignored,
}

/// The code of the 409 from a pool that is not steady.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BusyCode {
    #[default]
    PoolBeingResized,
    OperationInvalidForCurrentState,
    Unlisted,
}

impl BusyCode {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::PoolBeingResized => "PoolBeingResized",
            Self::OperationInvalidForCurrentState => "OperationInvalidForCurrentState",
            Self::Unlisted => "PoolNotSteady",
        }
    }
}

impl Switches {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        use {BusyCode::*, TargetAfterRemoval::*, UnknownNode::*};
        Self {
            omitted_target_becomes_zero: rng.bool(),
            target_after_removal: [TargetMinusN, CurrentMinusN, Unchanged][rng.usize(..3)],
            unknown_node: [Refused, FailsLater, Ignored][rng.usize(..3)],
            busy_code: [PoolBeingResized, OperationInvalidForCurrentState, Unlisted][rng.usize(..3)],
            waves: rng.bool(),
            late_address: rng.bool(),
            failure_waits_for_timeout: rng.bool(),
            shortfall_filled_later: rng.bool(),
            restored_vm_changes_address: rng.bool(),
            restored_vm_keeps_disk: rng.bool(),
            stop_changes_etag: rng.bool(),
            stop_refused_when_steady: rng.bool(),
            no_retry_after: rng.bool(),
            timed_out_write_applies: rng.bool(),
            reuse_at_once: rng.bool(),
        }
    }
}

/// How long each stage takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// From a resize request to its last VM.
    pub allocation: Duration,
    pub creating: Duration,
    pub starting: Duration,
    /// The start task of a hollow VM. A real one takes what it takes.
    pub start_task: Duration,
    pub removal: Duration,
    pub stopping: Duration,
    /// A resize that has nothing to add or remove.
    pub empty_resize: Duration,
    /// Between a pool's tries for VMs that it lacks.
    pub retry: Duration,
    /// Each stage of a boot lasts up to this fraction longer, at random.
    pub jitter: f64,
    /// An allocation and a removal last up to so much longer, at random.
    pub allocation_spread: Duration,
    pub removal_spread: Duration,
}

impl Timing {
    /// Close to what recordings of small pools show.
    pub fn realistic() -> Self {
        let seconds = Duration::from_secs;
        Self {
            allocation: seconds(40),
            creating: seconds(10),
            starting: seconds(9),
            start_task: seconds(10),
            removal: seconds(30),
            stopping: seconds(5),
            empty_resize: seconds(1),
            retry: seconds(60),
            jitter: 0.5,
            ..Self::instant()
        }
    }

    /// The whole range that recordings and users report: 30 to 57 s to allocate, 60 s to boot, 30 to 120 s to remove.
    pub fn recorded() -> Self {
        let seconds = Duration::from_secs;
        Self {
            allocation: seconds(30),
            allocation_spread: seconds(27),
            start_task: seconds(41),
            removal_spread: seconds(90),
            jitter: 0.0,
            ..Self::realistic()
        }
    }

    /// Every stage takes `stage`.
    pub fn uniform(stage: Duration) -> Self {
        Self {
            allocation: stage,
            creating: stage,
            starting: stage,
            start_task: stage,
            removal: stage,
            stopping: stage,
            empty_resize: stage,
            retry: stage.max(Duration::from_secs(2)),
            jitter: 0.0,
            allocation_spread: Duration::ZERO,
            removal_spread: Duration::ZERO,
        }
    }

    /// Everything is done by the time of the next request.
    pub fn instant() -> Self {
        Self::uniform(Duration::ZERO)
    }
}
