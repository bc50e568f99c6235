//! What `why` knows besides the history.

use std::collections::BTreeMap;

use azbatch_core::config::Config;
use azbatch_core::genconf::Leaving;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Job, Node, Time};
use azbatch_state::ledger::Liveness;

/// The cluster at this moment.
pub struct Present<'a> {
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    /// Each is `None` if Slurm does not answer, or hides it from this user.
    pub nodes: Option<BTreeMap<String, Node>>,
    pub jobs: Option<Vec<Job>>,
    /// What the job in question needs that has left the config.
    pub left: Leaving,
    pub liveness: Liveness,
    pub now: Time,
}

impl Present<'_> {
    pub(super) fn jobs(&self) -> &[Job] {
        self.jobs.as_deref().unwrap_or_default()
    }

    pub(super) fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.as_ref()?.get(name)
    }

    pub(super) fn is_ours(&self, name: &str) -> bool {
        self.config.node_set_of(name).is_some() || self.node(name).is_some_and(|node| node.dynamic_cloud)
    }
}
