//! The nodes that fail in this round, and the jobs that they take with them.

use std::collections::BTreeSet;

use super::action::{Because, UnderWay};
use super::draft::{Draft, for_slurm};
use super::node::state::will_power_down;
use super::snapshot::OurNode;
use crate::model::ledger::Restraint;
use crate::model::reasons::Failure;
use crate::model::{JobId, NodeUpdate};

#[derive(Default)]
pub struct Losses {
    /// One for each distinct failure.
    pub groups: Vec<Loss>,
    /// Jobs for which this source's quota was too small, although no other job held any of it.
    pub over_quota: Vec<(JobId, String)>,
    /// Jobs that can have only some of their VMs, and that Slurm may place on the same nodes again.
    pub too_large: Vec<JobId>,
    /// Jobs for which there is no money, each under its first component if it is heterogeneous.
    pub unpaid: Vec<(JobId, Restraint)>,
}

pub struct Loss {
    pub failure: Failure,
    pub nodes: Vec<String>,
    pub jobs: BTreeSet<JobId>,
}

impl Losses {
    /// Notes that Slurm has taken `jobs` off the node, or is about to.
    pub fn note(&mut self, node: OurNode, jobs: &[JobId], failure: &Failure) {
        let known = self.groups.iter().rposition(|loss| loss.failure == *failure).unwrap_or_else(|| {
            self.groups.push(Loss { failure: failure.clone(), nodes: Vec::new(), jobs: BTreeSet::new() });
            self.groups.len() - 1
        });
        self.groups[known].nodes.push(node.name.to_owned());
        self.groups[known].jobs.extend(jobs);
    }

    /// Tells Slurm that the node will not serve, so that it requeues `jobs` at once.
    pub fn fail(&mut self, node: OurNode, jobs: &[JobId], failure: &Failure, draft: &mut Draft) {
        self.note(node, jobs, failure);
        if node.shown.address.is_none() && !node.shown.has_placeholder_address {
            draft.set_address(node.name, None);
        }
        draft.update_node(node.name, NodeUpdate::Down(for_slurm(failure)), Because::NoVmWorks);
        force_off(node, Because::Down, draft);
    }
}

pub fn force_off(node: OurNode, because: Because, draft: &mut Draft) {
    if !will_power_down(node.shown) {
        draft.update_node(node.name, NodeUpdate::PowerDownForce, because);
    }
    draft.under_way(UnderWay::PowerDown);
}

/// Unlike a forced power-down, this spares a job that gets there because someone undrains the node meanwhile.
pub fn power_down_when_idle(node: OurNode, because: Because, draft: &mut Draft) {
    if !node.shown.power_down_pending {
        draft.update_node(node.name, NodeUpdate::PowerDownWhenIdle, because);
    }
    draft.under_way(UnderWay::PowerDown);
}
