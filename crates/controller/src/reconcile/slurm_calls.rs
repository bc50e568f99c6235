//! Reads Slurm for a round, and carries out the round's updates.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::Config;
use azbatch_core::model::{Job, JobComment, NodeUpdate, NoteKind, Slurm, Time};
use azbatch_core::plan::{SlurmAction, SlurmView, has_marks};

use crate::cluster_name;

const NAME_CHECKED_EVERY: Duration = Duration::from_secs(30);
/// After so many node updates have failed in a row slurmctld is taken to be gone, and the plan stale.
const FAILURES_IN_A_ROW: usize = 3;

#[derive(Default)]
pub struct SlurmReader {
    /// When the ClusterName was last found right, on the monotonic clock.
    name_checked: Option<Duration>,
    /// No partition shuts out an account on our behalf.
    partitions_are_open: bool,
}

impl SlurmReader {
    /// `at` and `began` are the present moment, as a time of day and on the monotonic clock.
    pub fn read(
        &mut self,
        config: &Config,
        slurm: &dyn Slurm,
        has_restraints: bool,
        at: Time,
        began: Duration,
    ) -> Result<SlurmView> {
        // After any failure the name is checked again, since another controller may be the next to answer.
        let checked = self.name_checked.take().filter(|&checked| began < checked + NAME_CHECKED_EVERY);
        if checked.is_none() {
            cluster_name::check(config, slurm)?;
        }
        let is_needed = !config.account_budgets.is_empty() || !self.partitions_are_open;
        let access = is_needed.then(|| slurm.access()).transpose()?.unwrap_or_default();
        self.partitions_are_open = !access.values().any(has_marks);
        let (nodes, jobs) = (slurm.nodes()?, slurm.jobs()?);
        let is_kept_off = |job: &Job| JobComment::read(&job.admin_comment).kind() == Some(NoteKind::KeptOff);
        let is_needed = !config.account_budgets.is_empty() || has_restraints || jobs.iter().any(is_kept_off);
        let jobs_that_exclude_nodes =
            is_needed.then(|| slurm.jobs_that_exclude_nodes()).transpose()?.unwrap_or_default();
        let view = SlurmView { at, nodes, jobs, jobs_that_exclude_nodes, access };
        self.name_checked = checked.or(Some(began));
        Ok(view)
    }
}

/// Each job that is updated costs slurmctld a request under its write lock, so only so many go in a period.
/// They go together, because every round that updates one is soon followed by another reading of the whole queue.
#[derive(Default)]
pub struct JobUpdateLimit {
    period_began: Duration,
    used: usize,
}

impl JobUpdateLimit {
    const JOBS: usize = 200;
    const PERIOD: Duration = Duration::from_secs(10);

    pub fn left(&mut self, now: Duration) -> usize {
        if now >= self.period_began + Self::PERIOD {
            (self.period_began, self.used) = (now, 0);
        }
        Self::JOBS.saturating_sub(self.used)
    }

    pub fn count(&mut self, actions: &[SlurmAction]) {
        let ids = actions.iter().flat_map(|action| match action {
            SlurmAction::Jobs { ids, .. } => &ids[..],
            _ => &[],
        });
        self.used += HashSet::<_>::from_iter(ids).len();
    }
}

/// Gives the errors. What failed is planned again in the next round, if it is still right then.
pub fn apply(slurm: &dyn Slurm, actions: &[SlurmAction]) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();
    let (mut in_a_row, mut down_failed) = (0, false);
    for action in actions {
        match action {
            SlurmAction::Jobs { ids, update } => errors.extend(slurm.update_jobs(ids, update).err()),
            SlurmAction::Access { partition, access } => {
                errors.extend(slurm.set_access(partition, access).err())
            }
            // Without DOWN before it, it would leave a dead node's job completing for minutes.
            SlurmAction::Nodes { update: NodeUpdate::PowerDownForce, .. } if down_failed => {}
            SlurmAction::Nodes { names, update, .. } => match slurm.update_nodes(names, update) {
                Ok(()) => in_a_row = 0,
                Err(error) => {
                    errors.push(error);
                    down_failed |= matches!(update, NodeUpdate::Down(_));
                    in_a_row += 1;
                }
            },
        }
        if in_a_row == FAILURES_IN_A_ROW {
            break;
        }
    }
    errors
}
