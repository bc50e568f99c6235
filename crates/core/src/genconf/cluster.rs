//! What Slurm's files are made from.

use std::path::PathBuf;

use super::node_set::ShapedSet;
use super::site_nodes::SiteNodes;
use crate::config::Config;
use crate::release::Release;

/// What the files depend on besides the config.
#[derive(Clone, Debug)]
pub struct Target {
    pub release: Release,
    /// The folder that holds the three hooks.
    pub hooks: PathBuf,
    /// Slurm logs an error at each start if its default mail program is missing.
    pub has_mail: bool,
    /// Write a fragment in place of a whole slurm.conf.
    pub fragment: bool,
    /// The topology.conf that is installed, whose own switches stay.
    pub installed_topology: String,
}

/// All that the files are made from.
pub(super) struct Cluster<'a> {
    pub(super) config: &'a Config,
    pub(super) target: &'a Target,
    /// One for each of the config's node sets; `None` if that has no nodes.
    pub(super) sets: &'a [Option<ShapedSet<'a>>],
    pub(super) site: SiteNodes<'a>,
    /// The site's own switches in the installed topology.conf.
    pub(super) installed_switches: Vec<String>,
}

impl<'a> Cluster<'a> {
    pub(super) fn sets(&self) -> impl Iterator<Item = &'a ShapedSet<'a>> {
        self.sets.iter().flatten()
    }

    /// The sets that have a NodeName line.
    pub(super) fn declared_sets(&self) -> impl Iterator<Item = &'a ShapedSet<'a>> {
        self.sets().filter(|set| set.declared)
    }

    /// Whether slurm.conf may hold nodes that we cannot see.
    pub(super) fn has_unseen_nodes(&self) -> bool {
        self.target.fragment || self.config.slurm.site.includes_more()
    }

    pub(super) fn has_topology(&self) -> bool {
        self.declared_sets().any(|set| set.own_switch)
            || !self.config.slurm.site.topology_conf.is_empty()
            // A site that has its own slurm.conf or includes chooses the plugin for its switches there.
            || (!self.installed_switches.is_empty() && !self.has_unseen_nodes())
    }
}
