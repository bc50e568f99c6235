//! Reads Slurm for a round, and carries out the round's updates.

use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::Config;
use azbatch_core::model::{NodeUpdate, Slurm, Time};
use azbatch_core::plan::{SlurmAction, SlurmView};

use crate::cluster_name;

const NAME_CHECKED_EVERY: Duration = Duration::from_secs(30);
/// After so many node updates have failed in a row slurmctld is taken to be gone, and the plan stale.
const FAILURES_IN_A_ROW: usize = 3;

#[derive(Default)]
pub struct SlurmReader {
    /// When the ClusterName was last found right, on the monotonic clock.
    name_checked: Option<Duration>,
}

impl SlurmReader {
    /// `at` and `began` are the present moment, as a time of day and on the monotonic clock.
    pub fn read(
        &mut self,
        config: &Config,
        slurm: &dyn Slurm,
        at: Time,
        began: Duration,
    ) -> Result<SlurmView> {
        // After any failure the name is checked again, since another controller may be the next to answer.
        let checked = self.name_checked.take().filter(|&checked| began < checked + NAME_CHECKED_EVERY);
        if checked.is_none() {
            cluster_name::check(config, slurm)?;
        }
        let view = SlurmView { at, nodes: slurm.nodes()?, jobs: slurm.jobs()? };
        self.name_checked = checked.or(Some(began));
        Ok(view)
    }
}

/// Gives the errors. What failed is planned again in the next round, if it is still right then.
pub fn apply(slurm: &dyn Slurm, actions: &[SlurmAction]) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();
    let (mut in_a_row, mut down_failed) = (0, false);
    for action in actions {
        match action {
            SlurmAction::Jobs { ids, update } => errors.extend(slurm.update_jobs(ids, update).err()),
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
