//! What following the nodes tells the later steps.

use std::collections::HashMap;

use super::state::{Grace, Rest};
use crate::config::{NodeSet, NodeSetId, Source};
use crate::model::{JobId, JobState, Time};
use crate::plan::snapshot::{OurNode, Snapshot};

#[derive(Default)]
pub struct NodeReport<'a> {
    pub requests: Vec<Request<'a>>,
    /// The node set of each node that Slurm is about to ask for.
    pub allocated: Vec<&'a NodeSet>,
    pub resting: Vec<(OurNode<'a>, Rest)>,
    pub in_service: Vec<InService<'a>>,
    pub sick: Vec<Patient<'a>>,
    /// The node set of each sick node that has just been put back in service.
    pub recovered: Vec<NodeSetId>,
    /// For each job that waits for nodes, the sources of the VMs that it has, and whether those are borrowed.
    pub sources_of_jobs: HashMap<JobId, Vec<(&'a Source, bool)>>,
}

/// A node that waits for a VM.
pub struct Request<'a> {
    pub node: OurNode<'a>,
    pub set: &'a NodeSet,
    /// A VM that failed under its name still exists, and that VM's slurmd could yet register.
    pub fenced: bool,
    /// It counts on its node set's own sources. A dynamic node does not, nor one that has turned to a lender.
    pub claims_own_source: bool,
    /// Set if the job for which it was asked for has gone.
    pub abandoned: Option<Grace>,
}

pub struct InService<'a> {
    pub node: OurNode<'a>,
    /// The source that pays for its VM.
    pub source: Option<&'a Source>,
    pub idle: bool,
}

/// A sick node that is up.
pub struct Patient<'a> {
    pub node: OurNode<'a>,
    pub registered: Option<Time>,
    pub idle: bool,
    /// It has been idle for as long as a healthy node may be.
    pub is_overdue: bool,
}

impl<'a> NodeReport<'a> {
    pub(super) fn note_source(&mut self, seen: &Snapshot, node: OurNode, source: Option<&'a Source>) {
        let Some(source) = source else { return };
        let is_borrowed = node.set.is_some_and(|set| set.id != source.owner);
        for job in seen.jobs_on(node.name).iter().filter(|job| job.state == JobState::Configuring) {
            let known = self.sources_of_jobs.entry(job.id).or_default();
            if !known.iter().any(|(other, borrowed)| (other.id, *borrowed) == (source.id, is_borrowed)) {
                known.push((source, is_borrowed));
            }
        }
    }
}
