//! The reconciler's calls to Slurm. Time passes in them, and it may die at any of them.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use azbatch_core::model::{Access, Job, JobId, JobUpdate, Node, NodeUpdate, Slurm};

use crate::outside::Outside;

pub struct SlurmPort<'a>(pub &'a RefCell<Outside>);

impl SlurmPort<'_> {
    fn call(&self) -> Result<RefMut<'_, Outside>> {
        let mut outside = self.0.borrow_mut();
        outside.let_time_pass();
        ensure!(outside.reconciler_lives() && outside.slurm_answers(), "Unable to contact slurm controller");
        Ok(outside)
    }
}

impl Slurm for SlurmPort<'_> {
    fn cluster_name(&self) -> Result<String> {
        self.call().map(|_| "demo".to_owned())
    }

    fn nodes(&self) -> Result<BTreeMap<String, Node>> {
        let mut outside = self.call()?;
        let nodes = outside.slurm.node_views();
        outside.controller.slurm_seen = outside.slurm.version;
        outside.note_nodes_read(&nodes);
        Ok(nodes)
    }

    fn jobs(&self) -> Result<Vec<Job>> {
        let mut outside = self.call()?;
        (outside.controller.has_reached_slurm, outside.witness.read_is_whole) = (true, true);
        let shown = |job: &Job| Job {
            eligible: job.eligible.map(|at| outside.on_controllers_clock(at)),
            ..job.clone()
        };
        Ok(outside.slurm.listed().map(|job| shown(&job.shown)).collect())
    }

    fn jobs_that_exclude_nodes(&self) -> Result<BTreeSet<JobId>> {
        Ok(BTreeSet::new())
    }

    /// The model has no partitions.
    fn access(&self) -> Result<BTreeMap<String, Access>> {
        Ok(BTreeMap::new())
    }

    fn set_access(&self, partition: &str, _: &Access) -> Result<()> {
        panic!("the reconciler has changed {partition}, which Slurm never showed")
    }

    fn update_nodes(&self, names: &[String], update: &NodeUpdate) -> Result<()> {
        self.0.borrow_mut().spring_ambush();
        let mut outside = self.call()?;
        outside.controller.has_work = true;
        outside.note("scontrol", format_args!("{names:?} {update:?}"));
        outside.check_node_update(names, update);
        let result = outside.slurm.update_nodes(names, update);
        outside.check_step();
        result
    }

    fn update_jobs(&self, jobs: &[String], update: &JobUpdate) -> Result<()> {
        let mut outside = self.call()?;
        outside.controller.has_work = true;
        outside.note("scontrol", format_args!("jobs {jobs:?} {update:?}"));
        let result = jobs.iter().map(|job| outside.slurm.update_jobs(job, update)).reduce(Result::and);
        result.unwrap_or(Ok(()))
    }
}
