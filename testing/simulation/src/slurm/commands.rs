//! What `scontrol update` does.

use anyhow::{Context, Result, ensure};

use super::{ModelJob, Slurmctld};
use azbatch_core::model::{JobId, JobState, JobUpdate, NO_ADDRESS, NodeUpdate, Power};

impl Slurmctld {
    /// A name that does not exist ends the command. A state that does not fit fails it, but the other
    /// names are still changed.
    pub fn update_nodes(&mut self, names: &[String], update: &NodeUpdate) -> Result<()> {
        let mut all_valid = true;
        for (nth, name) in names.iter().enumerate() {
            let index = self.index_of(name).context("Invalid node name specified")?;
            all_valid &= self.update_node(index, nth, update);
            self.changed();
        }
        ensure!(all_valid, "Invalid node state specified");
        Ok(())
    }

    fn update_node(&mut self, index: usize, nth: usize, update: &NodeUpdate) -> bool {
        let node = &mut self.nodes[index];
        let power = node.shown.power;
        if matches!(update, NodeUpdate::Drain(_) | NodeUpdate::Down(_)) {
            node.shown.reason_at = Some(self.now);
        }
        match update {
            NodeUpdate::SetAddresses(addresses) => {
                node.shown.address = Some(addresses[nth]).filter(|address| *address != NO_ADDRESS);
                node.shown.has_placeholder_address = node.shown.address.is_none();
            }
            NodeUpdate::ResetAddress => {
                (node.shown.address, node.shown.has_placeholder_address) = (None, false)
            }
            NodeUpdate::Comment(text) => {
                node.shown.comment = Some(text.clone()).filter(|text| !text.is_empty())
            }
            NodeUpdate::Idle => (node.down, node.shown.drained, node.unavailable) = (false, false, false),
            NodeUpdate::Drain(reason) => {
                (node.shown.drained, node.shown.reason) = (true, Some(reason.clone()));
                if matches!(power, Power::Off | Power::PoweringUp) {
                    self.kill_jobs_on(index);
                }
            }
            NodeUpdate::Undrain => {
                node.shown.drained = false;
                node.shown.not_responding |= power != Power::On;
            }
            NodeUpdate::Down(reason) => {
                node.shown.reason = Some(reason.clone());
                self.set_down(index);
            }
            NodeUpdate::Resume => {
                if !(node.down || node.shown.drained || power == Power::PoweringDown) {
                    return false;
                }
                node.shown.not_responding |= power != Power::On && (node.down || node.shown.drained);
                (node.down, node.shown.drained, node.unavailable) = (false, false, false);
                if power == Power::PoweringDown {
                    self.set_power(index, Power::Off);
                }
            }
            NodeUpdate::PowerUp => node.power_up_asked = power == Power::Off,
            NodeUpdate::PowerDownWhenIdle | NodeUpdate::PowerDownForce if power == Power::PoweringDown => {}
            NodeUpdate::PowerDownWhenIdle => {
                (node.shown.drained, node.shown.power_down_pending) = (true, true);
                node.shown.reason.get_or_insert_with(|| "POWER_DOWN_ASAP".to_owned());
                if power == Power::Off {
                    self.drop_power_flags(index);
                }
            }
            NodeUpdate::PowerDownForce => {
                node.shown.power_down_pending = true;
                self.kill_jobs_on(index);
                if power != Power::On {
                    self.drop_power_flags(index);
                }
            }
        }
        let node = &mut self.nodes[index];
        let in_service = !node.down && !node.shown.drained;
        if !self.settings.keeps_reasons && (in_service || *update == NodeUpdate::PowerUp) {
            node.shown.reason = None;
        }
        true
    }

    /// It then looks like a node that is up, until the power-saving loop gets to it.
    fn drop_power_flags(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.shown.power, node.silent_since) = (Power::On, Some(self.now));
    }

    /// The number of an array stands for all of its tasks, although its last task has that number too.
    pub fn update_jobs(&mut self, name: &str, update: &JobUpdate) -> Result<()> {
        let is_named = |job: &&ModelJob| {
            let task = job.shown.display_id.as_deref().unwrap_or_default();
            job.shown.id.to_string() == name
                || task == name
                || task.split_once('_').is_some_and(|(array, _)| array == name)
        };
        let ids = Vec::from_iter(self.listed().filter(is_named).map(|job| job.shown.id));
        ids.into_iter().map(|id| self.update_job(id, update)).reduce(Result::and).context("Invalid job id")?
    }

    fn update_job(&mut self, id: JobId, update: &JobUpdate) -> Result<()> {
        let job = &mut self.jobs[id as usize - 1];
        ensure!(job.shown.state != JobState::Ended, "Job has already finished");
        match update {
            JobUpdate::AdminComment(comment) => job.shown.admin_comment.clone_from(comment),
            JobUpdate::StartNow => {
                ensure!(job.shown.state == JobState::Pending, "Job is no longer pending execution");
                job.shown.eligible = Some(self.now);
            }
            JobUpdate::Hold => (job.held, job.shown.reason) = (true, "JobHeldUser".to_owned()),
            JobUpdate::HoldAsAdmin => (job.held, job.shown.reason) = (true, "JobHeldAdmin".to_owned()),
            JobUpdate::Release => (job.held, job.shown.reason) = (false, "Resources".to_owned()),
            JobUpdate::Exclude(_) => panic!("the model has no partition that the site's nodes share"),
        }
        self.changed();
        Ok(())
    }
}
