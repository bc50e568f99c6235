//! Jobs, from submission to their end.

use std::time::Duration;

use super::{JobSpec, ModelJob, ModelNode, ModelRun, SECOND, Slurmctld};
use azbatch_core::model::{Job, JobId, JobState, Power};

/// What a requeued job waits, from the moment that it stops completing.
const REQUEUE_DELAY: Duration = Duration::from_secs(121);

impl Slurmctld {
    pub fn submit(&mut self, spec: JobSpec) -> JobId {
        let id = self.jobs.len() as JobId + 1;
        let shown = Job {
            id,
            reason: "Resources".to_owned(),
            requeueable: spec.requeueable,
            constrained: spec.constraint.is_some(),
            submitted: self.now,
            eligible: Some(self.now),
            partition: "p".to_owned(),
            tres: format!("cpu={}", spec.nodes as u32 * spec.cpus),
            ..Job::default()
        };
        self.listed.push(self.jobs.len());
        self.jobs.push(ModelJob { spec, shown, nodes: Vec::new(), due: None, failed: false, held: false });
        self.changed();
        id
    }

    /// The last task has the number of the array itself.
    pub fn submit_array(&mut self, spec: &JobSpec, tasks: u32) {
        let array = self.jobs.len() + 1;
        for task in (0..tasks).rev() {
            let id = self.submit(spec.clone());
            self.jobs[id as usize - 1].shown.display_id = Some(format!("{array}_{task}"));
        }
    }

    /// Its two components are placed one by one here, but share their fate as in Slurm.
    pub fn submit_heterogeneous(&mut self, spec: &JobSpec) {
        let leader = self.jobs.len() as JobId + 1;
        for part in 0..2 {
            let id = self.submit(spec.clone());
            let job = &mut self.jobs[id as usize - 1].shown;
            (job.leader, job.display_id) = (Some(leader), Some(format!("{leader}+{part}")));
        }
    }

    /// Cancelling a job does not cancel the boot of its nodes.
    pub fn cancel(&mut self, id: JobId) {
        let job = id as usize - 1;
        self.jobs[job].spec.requeueable = false;
        match self.jobs[job].shown.state {
            JobState::Pending | JobState::Configuring | JobState::Running => self.begin_completing(job),
            JobState::Completing | JobState::Ended => {}
        }
    }

    pub(super) fn kill_jobs_on(&mut self, node: usize) {
        let is_placed = |job: &ModelJob| matches!(job.shown.state, JobState::Configuring | JobState::Running);
        let on_node = self.listed().filter(|job| is_placed(job) && job.nodes.contains(&node));
        let leaders = Vec::from_iter(on_node.filter_map(|job| job.shown.leader));
        for index in self.listed.clone() {
            let job = &mut self.jobs[index];
            if is_placed(job)
                && (job.nodes.contains(&node) || job.shown.leader.is_some_and(|it| leaders.contains(&it)))
            {
                job.failed = true;
                job.shown.restarts += u32::from(job.spec.requeueable);
                self.begin_completing(index);
            }
        }
    }

    pub(super) fn move_jobs_on(&mut self) {
        for index in self.listed.clone() {
            let job = &self.jobs[index];
            let is_due = job.due.is_some_and(|due| due <= self.now);
            match job.shown.state {
                JobState::Pending if !job.held && job.shown.eligible <= Some(self.now) => self.place(index),
                JobState::Configuring if self.nodes_of(job).any(|node| node.shown.power != Power::On) => {}
                JobState::Configuring if is_due => {
                    self.enter(index, JobState::Running, Some(job.spec.runtime));
                    // The wait for its nodes does not count as running.
                    self.jobs[index].shown.started = Some(self.now);
                }
                JobState::Configuring if job.due.is_none() => {
                    let wait = if job.spec.requeueable { self.settings.configuring } else { Duration::ZERO };
                    self.enter(index, JobState::Configuring, Some(wait));
                }
                // A job with a dead node never reports its end.
                JobState::Running if is_due && self.nodes_of(job).all(ModelNode::answers) => {
                    self.begin_completing(index);
                }
                JobState::Completing if is_due => self.complete(index),
                _ => {}
            }
        }
    }

    /// Nodes that are up or booting come first, then the lowest weight.
    fn place(&mut self, index: usize) {
        let spec = self.jobs[index].spec.clone();
        let fits = |node: &ModelNode| {
            let wanted = spec.constraint.as_ref().is_none_or(|pool| node.shown.has_feature(pool));
            let free = node.takes_jobs() && !node.shown.completing && !node.on_premises;
            wanted && free && node.cpus_in_use + spec.cpus <= node.shown.cpus
        };
        let mut chosen: Vec<usize> = (0..self.nodes.len()).filter(|&node| fits(&self.nodes[node])).collect();
        if chosen.len() < spec.nodes {
            return;
        }
        chosen.sort_by_key(|&node| (!self.nodes[node].is_live(), self.nodes[node].weight));
        chosen.truncate(spec.nodes);
        for &node in &chosen {
            self.nodes[node].cpus_in_use += spec.cpus;
        }
        let all_up = chosen.iter().all(|&node| self.nodes[node].shown.power == Power::On);
        let job = &mut self.jobs[index];
        job.shown.nodes = chosen.iter().map(|&node| self.nodes[node].name.clone()).collect();
        (job.nodes, job.failed, job.shown.started) = (chosen, false, Some(self.now));
        if all_up {
            self.enter(index, JobState::Running, Some(spec.runtime));
        } else {
            self.enter(index, JobState::Configuring, None);
        }
    }

    fn begin_completing(&mut self, index: usize) {
        let job = &self.jobs[index];
        for &node in &job.nodes {
            let node = &mut self.nodes[node];
            node.cpus_in_use -= job.spec.cpus;
            let run = node.vm.zip(job.shown.started).filter(|_| job.shown.state == JobState::Running);
            self.runs.extend(run.map(|(vm, from)| ModelRun {
                job: job.shown.id,
                vm,
                cpus: job.spec.cpus,
                from,
                to: self.now,
            }));
            if node.shown.power == Power::On {
                node.shown.completing |= !node.down;
                node.since = self.now;
            }
        }
        self.enter(index, JobState::Completing, Some(SECOND));
    }

    /// A silent node keeps the job completing until that node is DOWN.
    fn complete(&mut self, index: usize) {
        let mut nodes = std::mem::take(&mut self.jobs[index].nodes);
        let before = nodes.len();
        nodes.retain(|&node| {
            let node = &mut self.nodes[node];
            node.shown.completing &= !node.answers();
            node.shown.completing
        });
        if !nodes.is_empty() {
            if nodes.len() < before {
                self.changed();
            }
            self.jobs[index].nodes = nodes;
            return;
        }
        let job = &mut self.jobs[index];
        if job.failed && job.spec.requeueable {
            job.shown.nodes.clear();
            (job.shown.started, job.shown.eligible) = (None, Some(self.now + REQUEUE_DELAY));
            self.enter(index, JobState::Pending, None);
        } else {
            job.shown.ended = job.due.map(|due| due - SECOND);
            self.enter(index, JobState::Ended, None);
        }
    }

    fn enter(&mut self, index: usize, state: JobState, lasting: Option<Duration>) {
        let job = &mut self.jobs[index];
        (job.shown.state, job.due) = (state, lasting.map(|time| self.now + time));
        self.changed();
    }

    /// slurm.conf has been made again without this pool. Its jobs are lost.
    pub fn delete_nodes(&mut self, pool: &str) {
        let goes: Vec<bool> = self.nodes.iter().map(|node| node.shown.features == pool).collect();
        for index in (0..goes.len()).filter(|&index| goes[index]) {
            self.set_down(index);
        }
        self.nodes.retain(|node| node.shown.features != pool);
        let renumbered = |old: usize| (!goes[old]).then(|| goes[..old].iter().filter(|gone| !**gone).count());
        for job in &mut self.jobs {
            job.nodes = job.nodes.iter().filter_map(|&old| renumbered(old)).collect();
        }
    }
}
