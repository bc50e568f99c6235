//! Splits one VM's time between its jobs and overhead, such as booting and idling.

use serde::Serialize;

use crate::fleet::{Claim, VmLife};
use azbatch_core::model::{DAY, Time};

/// What a stretch of a VM's time was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Job,
    /// From allocation until ready, and from being bound to a node until that registers with Slurm.
    Boot,
    /// The part of a node that no job holds, until its VM is gone.
    Idle,
    /// Ready, but not serving as any node.
    Warm,
    /// The whole life of a VM that never came up.
    Failed,
}

impl Purpose {
    pub const OVERHEADS: [Purpose; 4] = [Purpose::Boot, Purpose::Idle, Purpose::Warm, Purpose::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Purpose::Job => "job",
            Purpose::Boot => "boot",
            Purpose::Idle => "idle",
            Purpose::Warm => "warm",
            Purpose::Failed => "failed",
        }
    }
}

/// `share` of the VM, from one time to another.
pub struct Slice {
    pub purpose: Purpose,
    /// Overhead has no payer.
    pub payer: Option<u32>,
    pub from: Time,
    pub to: Time,
    pub share: f64,
}

/// Visits slices that together cover the VM's time within `window` exactly once, in order of time. None
/// crosses midnight.
pub fn split(life: &mut VmLife, window: (Time, Time), mut visit: impl FnMut(Slice)) {
    let (start, end) = (life.start.max(window.0), life.end.min(window.1));
    let claims = &mut life.claims;
    // A run may have been recorded twice. The record that came last knows its end best.
    claims.reverse();
    claims.sort_by_key(|claim| (claim.started, claim.job));
    claims.dedup_by_key(|claim| (claim.started, claim.job));
    let (life, claims) = (&*life, &life.claims);
    // A job can start up to a round before we see its node register, so its claim counts from binding.
    let begins = |claim: &Claim| Time(i64::from(claim.started) * 1000).max(life.bound);
    let ends = |claim: &Claim| Time(i64::from(claim.ended) * 1000);
    let mut upcoming = claims.iter().peekable();
    let mut holding: Vec<&Claim> = Vec::new();
    let mut from = start;
    while from < end {
        while let Some(claim) = upcoming.next_if(|claim| begins(claim) <= from) {
            // slurmctld shows a resized job as one run, which overlaps the parts that we recorded.
            holding.retain(|earlier| earlier.job != claim.job);
            holding.push(claim);
        }
        holding.retain(|claim| ends(claim) > from);
        let changes =
            holding.iter().map(|claim| ends(claim)).chain(upcoming.peek().map(|claim| begins(claim)));
        let steps = [life.ready, life.bound, life.registered].into_iter().filter(|&step| step > from);
        let to = changes.chain(steps).fold(end.min(from.start_of_day() + DAY), Time::min);
        // Shares can add up to more than 1, as when one job holds the CPUs and another the memory. They are
        // then scaled down, so that the VM is paid for once.
        let claimed: f64 = holding.iter().map(|claim| f64::from(claim.share)).sum();
        for claim in &holding {
            let share = f64::from(claim.share) / claimed.max(1.0);
            visit(Slice { purpose: Purpose::Job, payer: Some(claim.payer), from, to, share });
        }
        if claimed < 1.0 {
            visit(Slice { purpose: overhead_at(life, from), payer: None, from, to, share: 1.0 - claimed });
        }
        from = to;
    }
}

/// What the part of a VM that no job holds is spent on.
fn overhead_at(life: &VmLife, at: Time) -> Purpose {
    if life.failed {
        Purpose::Failed
    } else if at >= life.registered {
        Purpose::Idle
    } else if at >= life.ready && at < life.bound {
        Purpose::Warm
    } else {
        Purpose::Boot
    }
}
