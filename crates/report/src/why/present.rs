//! What `why` knows besides the history.

use std::collections::BTreeMap;

use azbatch_core::config::Config;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Job, Node, Time};
use azbatch_state::ledger::Liveness;

/// The cluster at this moment.
pub struct Present<'a> {
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    /// `None` if Slurm does not answer.
    pub slurm: Option<(BTreeMap<String, Node>, Vec<Job>)>,
    pub liveness: Liveness,
    pub now: Time,
}

impl Present<'_> {
    pub(super) fn jobs(&self) -> &[Job] {
        self.slurm.as_ref().map_or(&[], |(_, jobs)| jobs)
    }

    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        self.slurm.as_ref()?.0.get(name)
    }

    pub(super) fn is_ours(&self, name: &str) -> bool {
        self.config.node_set_of(name).is_some() || self.node(name).is_some_and(|node| node.dynamic_cloud)
    }
}
