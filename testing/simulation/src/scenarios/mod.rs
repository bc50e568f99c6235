//! Failures that users of other autoscalers have reported, each as a short run.
//!
//! Every invariant is checked after every step, and each scenario ends by settling.

mod billing;
mod boot;
mod capacity;
mod changes;
mod doubt;
mod eviction;
mod faults;
mod identity;
mod leaks;
mod live_check;
mod notes;
mod outbreaks;
mod ownership;
mod slow_azure;
mod sources;
mod speed;
mod stuck;

use std::cell::Ref;
use std::time::Duration;

use batch_sim::Vm;

use super::happening::Happening::{self, *};
use super::happening::VmFault;
use super::outside::{Outside, Setup};
use super::run::Run;
use super::settled::ENDLESS;
use super::slurm::JobSpec;
use crate::units::{minutes, seconds};
use azbatch_core::model::event::EventKind;
use azbatch_core::model::{Job, JobId, JobState, Node, NodeUpdate, Power};

/// Pool `a`, with `more` added to its table, is small, spot and preferred. Pool `b` is large and dedicated.
fn two_pools(more: &str) -> Setup {
    Setup::new(&format!(
        "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\npriority = 'spot'\nweight = 1\nmax_nodes = 8\n{more}\n\
         [pools.b]\nbatch = 'east'\nvm_size = 'Standard_F32s_v2'\nweight = 2\nmax_nodes = 4\n"
    ))
}

/// A batch job that fills nodes of `a`, until it is cancelled.
fn sbatch(nodes: usize) -> JobSpec {
    JobSpec { nodes, cpus: 8, runtime: ENDLESS, requeueable: true, constraint: None }
}

fn srun(nodes: usize) -> JobSpec {
    JobSpec { requeueable: false, ..sbatch(nodes) }
}

fn only_on(pool: &str, job: JobSpec) -> JobSpec {
    JobSpec { constraint: Some(pool.to_owned()), ..job }
}

fn a() -> String {
    "a".to_owned()
}

/// Prints its trace if the test fails.
struct Scenario(Run);

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.0.outside().trace.text());
        }
    }
}

impl Scenario {
    fn new(setup: Setup) -> Scenario {
        let mut scenario = Scenario(Run::new(setup));
        scenario.pass(seconds(1));
        scenario
    }

    fn outside(&self) -> Ref<'_, Outside> {
        self.0.outside()
    }

    fn happen(&mut self, happening: Happening) {
        self.0.happen(happening);
    }

    fn submit(&mut self, job: JobSpec) -> JobId {
        self.0.outside_mut().slurm.submit(job)
    }

    /// Submits a job, and waits until it runs.
    #[track_caller]
    fn start(&mut self, job: JobSpec) -> JobId {
        let job = self.submit(job);
        self.runs_within(minutes(5), job);
        job
    }

    #[track_caller]
    fn pass(&mut self, time: Duration) {
        self.0.pass(time).unwrap();
    }

    #[track_caller]
    fn within(&mut self, limit: Duration, condition: impl Fn(&Outside) -> bool) {
        assert!(self.0.pass_until(limit, condition).unwrap(), "it did not happen within {limit:?}");
    }

    #[track_caller]
    fn runs_within(&mut self, limit: Duration, job: JobId) {
        self.within(limit, |outside| outside.slurm.job(job).shown.state == JobState::Running);
    }

    /// Waits until the job has been requeued and has nodes again.
    #[track_caller]
    fn is_placed_again_within(&mut self, limit: Duration, job: JobId) {
        self.within(limit, |outside| {
            let job = &outside.slurm.job(job).shown;
            job.restarts > 0 && matches!(job.state, JobState::Configuring | JobState::Running)
        });
    }

    #[track_caller]
    fn a_resize_fails(&mut self) {
        self.within(minutes(2), |outside| {
            !outside.azure.pool(outside.set("a").pool).resize_errors.is_empty()
        });
    }

    fn job(&self, job: JobId) -> Job {
        self.outside().slurm.job(job).shown.clone()
    }

    fn node(&self, name: &str) -> Node {
        self.outside().slurm.node(name).unwrap().view()
    }

    fn vms(&self, pool: &str) -> Vec<Vm> {
        let outside = self.outside();
        outside.vms_of(outside.set(pool)).cloned().collect()
    }

    /// How many VMs the pool has ever had.
    fn bought(&self, pool: &str) -> usize {
        let outside = self.outside();
        outside.azure.all_vms().iter().filter(|vm| vm.pool == outside.set(pool).pool).count()
    }

    /// How many of the pool's names are drained with a reason that holds `words`.
    fn held_back(&self, pool: &str, words: &str) -> usize {
        let held =
            |node: &Node| node.drained && node.reason.as_ref().is_some_and(|reason| reason.contains(words));
        self.outside().slurm.node_views().values().filter(|node| node.features == pool && held(node)).count()
    }

    fn events(&self, wanted: impl Fn(&EventKind) -> bool) -> usize {
        self.0.disk().history.iter().filter(|event| wanted(&event.kind)).count()
    }

    /// How many times more VMs were asked of `a`.
    fn tries_on_a(&self) -> usize {
        self.events(|event| matches!(event, EventKind::Resizing { pools, from, to } if *pools == ["a"] && to.spot > from.spot))
    }

    /// Ends all faults and jobs. Every VM but the warm ones must go, and every name come back.
    #[track_caller]
    fn finish(mut self) {
        self.happen(Calm);
        let jobs = self.outside().slurm.jobs.len() as JobId;
        (1..=jobs).for_each(|job| self.happen(Cancel(job)));
        self.0.settle().unwrap();
    }
}
