//! Splits one VM's time among its jobs and what it did besides.

use serde::Serialize;

use azbatch_core::model::Time;
use azbatch_state::fleet::Life;

/// What a stretch of a VM's time was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    Job,
    /// From allocation until ready, and from getting a name until Slurm has it.
    Boot,
    /// The part of a node that no job holds, until its VM is gone.
    Idle,
    /// Ready, without a name.
    Warm,
    /// The whole life of a VM that never came up.
    Failed,
}

impl Use {
    pub const OVERHEADS: [Use; 4] = [Use::Boot, Use::Idle, Use::Warm, Use::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Use::Job => "job",
            Use::Boot => "boot",
            Use::Idle => "idle",
            Use::Warm => "warm",
            Use::Failed => "failed",
        }
    }
}

/// A job's hold on one VM. There may be a million, so times are whole seconds, as Slurm's are.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub job: u32,
    pub started: u32,
    pub ended: u32,
    /// Of the node, from 0 to 1.
    pub share: f32,
    /// Who pays.
    pub row: u32,
}

/// `share` of the VM, from one time to another.
pub struct Slice {
    pub spent_on: Use,
    /// The claim's, if it was spent on a job.
    pub row: u32,
    pub from: Time,
    pub to: Time,
    pub share: f64,
}

/// Gives slices that together cover the VM's time within `window` exactly once.
pub fn split(life: &Life, claims: &mut Vec<Claim>, window: (Time, Time), mut give: impl FnMut(Slice)) {
    let (start, end) = (life.start.max(window.0), life.end.min(window.1));
    // A run may have been recorded twice. The record that came last knows its end best.
    claims.reverse();
    claims.sort_by_key(|claim| (claim.started, claim.job));
    claims.dedup_by_key(|claim| (claim.started, claim.job));
    // Not from registration, which we see up to a round later than the job does.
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
        let to = changes.chain(steps).fold(end, Time::min);
        // Jobs that lean on different resources, or share CPUs, can claim more than the whole.
        let claimed: f64 = holding.iter().map(|claim| f64::from(claim.share)).sum();
        for claim in &holding {
            let share = f64::from(claim.share) / claimed.max(1.0);
            give(Slice { spent_on: Use::Job, row: claim.row, from, to, share });
        }
        if claimed < 1.0 {
            give(Slice { spent_on: otherwise(life, from), row: 0, from, to, share: 1.0 - claimed });
        }
        from = to;
    }
}

fn otherwise(life: &Life, at: Time) -> Use {
    if life.failed {
        Use::Failed
    } else if at >= life.registered {
        Use::Idle
    } else if at >= life.ready && at < life.bound {
        Use::Warm
    } else {
        Use::Boot
    }
}
