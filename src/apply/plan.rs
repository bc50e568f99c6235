//! One step towards the config, in Batch and in Slurm: what it would do, what would remain, and doing it.

use anyhow::Result;

use super::pools::{self, PoolStep};
use super::slurm::SlurmStep;
use super::trial::Reload;
use azbatch_azure::hardware::{self, Lookup};
use azbatch_controller::detach::ensure_reconciler;
use azbatch_core::config::{Config, Source};
use azbatch_core::genconf::Hardware;
use azbatch_slurm::folder::Folder;

pub(crate) struct Plan<'a> {
    config: &'a Config,
    folder: &'a Folder,
    hardware: Vec<Hardware>,
    slurm: SlurmStep,
    pools: Vec<PoolStep>,
}

impl<'a> Plan<'a> {
    /// Changes nothing.
    pub fn new(config: &'a Config, folder: &'a Folder, skip_missing_pools: bool) -> Result<Plan<'a>> {
        let found = hardware::of_sources(config, Lookup::AskAzure)?;
        let mut slurm = SlurmStep::plan(config, &found.hardware, folder)?;
        slurm.warnings.extend(config.describe(&found.warnings));
        let pools = pools::plan(config, skip_missing_pools)?;
        let awaits_image =
            |source: &&Source| pools.iter().any(|it| it.key == source.key && it.awaited_image().is_some());
        let sets = Vec::from_iter(config.sources().filter(awaits_image).map(|source| source.owner));
        let jobs = slurm.jobs_on(config, &sets).into_iter().filter(|line| !slurm.jobs.contains(line));
        slurm.jobs.extend(Vec::from_iter(jobs));
        Ok(Plan { config, folder, hardware: found.hardware, slurm, pools })
    }

    pub fn warnings(&self) -> &[String] {
        &self.slurm.warnings
    }

    pub fn diff(&self) -> String {
        self.slurm.changes.iter().map(|change| change.diff()).collect()
    }

    /// Whether Slurm's files will be read again in this step.
    pub fn reloads(&self) -> bool {
        self.slurm.reload.is_some() && !self.slurm.is_blocked
    }

    /// Whether a later step must write Slurm's files once more.
    pub fn keeps_old_lines(&self) -> bool {
        !self.slurm.kept.is_empty()
    }

    /// What this step does, in its order.
    pub fn actions(&self) -> Vec<String> {
        let slurm = &self.slurm;
        let changed =
            self.pools.iter().map(|pool| (&pool.id, pool.changes())).filter(|(_, it)| !it.is_empty());
        let mut actions: Vec<_> =
            changed.map(|(id, it)| format!("change pool {id}: {}", it.join("; "))).collect();
        if !slurm.to_close.is_empty() {
            actions.push(format!("keep new jobs off {}", slurm.to_close.describe()));
        }
        if slurm.has_nodes_to_reopen() {
            actions.push("put back in service the nodes that no longer wait for a change".to_owned());
        }
        if let Some(reload) = slurm.reload.filter(|_| self.reloads()) {
            actions.extend(slurm.changes.iter().map(|change| format!("write {}", change.path.display())));
            if !slurm.cluster_wide.is_empty() {
                actions.push(format!("set for the whole cluster: {}", slurm.cluster_wide.join(", ")));
            }
            const RESETS: &str =
                "which by default resets what scontrol has changed in partitions, such as MaxTime";
            actions.push(match reload {
                Reload::Start => "start slurmctld".to_owned(),
                Reload::Restart => format!("restart slurmctld, {RESETS}"),
                Reload::Reconfigure => format!("reconfigure slurmctld, {RESETS}"),
            });
        }
        actions
    }

    /// What a later step must do, and the jobs that it waits for.
    pub fn remaining(&self) -> Vec<String> {
        let slurm = &self.slurm;
        let blocked = slurm
            .is_blocked
            .then(|| "Slurm cannot read new files yet without killing a job or a reservation".to_owned());
        let kept = self
            .keeps_old_lines()
            .then(|| format!("the old lines of {} stay for now", slurm.kept.describe()));
        let pools = self.pools.iter().filter_map(PoolStep::waits_to_be_empty);
        blocked.into_iter().chain(kept).chain(pools).chain(slurm.jobs.iter().cloned()).collect()
    }

    pub fn waits_for_jobs(&self) -> bool {
        !self.slurm.jobs.is_empty()
    }

    /// What the reconciler finishes by itself.
    pub fn under_way(&self) -> Vec<String> {
        let describe = |PoolStep { id, outdated_vms, .. }: &PoolStep| {
            format!(
                "{outdated_vms} VM(s) of pool {id} have an old start task, and are replaced as they come free"
            )
        };
        self.pools.iter().filter(|pool| pool.outdated_vms > 0).map(describe).collect()
    }

    /// Batch comes first, so that Slurm never has a node whose VMs could not join. Says whether Slurm's
    /// files were read again, which is put off unless `may_reload`.
    pub fn carry_out(self, may_reload: bool) -> Result<bool> {
        let Plan { config, folder, hardware, mut slurm, pools } = self;
        pools.iter().try_for_each(PoolStep::carry_out)?;
        slurm.close_and_reopen(config, folder)?;
        let has_closed = !slurm.to_close.is_empty();
        // A job may have started while the plan was shown, or just before its node was closed.
        slurm = SlurmStep::plan(config, &hardware, folder)?;
        let reload = slurm.reload.filter(|_| may_reload && !slurm.is_blocked && slurm.to_close.is_empty());
        if let Some(reload) = reload {
            slurm.install(config, folder, reload)?;
        }
        // Slurm calls no hook for what we have changed, and only a reconciler can act on it.
        if has_closed || reload.is_some() || !pools.is_empty() {
            ensure_reconciler(config)?;
        }
        Ok(reload.is_some())
    }
}
