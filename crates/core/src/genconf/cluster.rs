//! What Slurm's files are made from.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::declared::Declared;
use super::node_set::ShapedSet;
use super::site_files::{SiteFiles, node_set_name};
use super::site_nodes::SiteNodes;
use crate::config::{Config, NodeSetId};
use crate::release::Release;

/// What the files depend on besides the config.
#[derive(Clone, Debug)]
pub struct Target {
    pub release: Release,
    /// The folder that holds the hooks.
    pub hooks: PathBuf,
    /// Slurm logs an error at each start if its default mail program is missing.
    pub has_mail: bool,
    /// Write a fragment in place of a whole slurm.conf.
    pub fragment: bool,
    pub site: SiteFiles,
}

/// All that the files are made from.
pub(super) struct Cluster<'a> {
    pub(super) config: &'a Config,
    pub(super) target: &'a Target,
    /// One for each of the config's node sets; `None` if that has no nodes.
    pub(super) sets: &'a [Option<ShapedSet<'a>>],
    pub(super) site: SiteNodes,
    /// What the site's own slurm.conf declares, beside which a fragment must live.
    pub(super) own: Declared,
    /// The site's partitions that have nodes of ours, with those nodes' sets.
    pub(super) shared_partitions: BTreeMap<String, BTreeSet<NodeSetId>>,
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

    /// Whether a partition of the site's has any of the set's nodes.
    pub(super) fn is_taken_in(&self, set: NodeSetId) -> bool {
        self.shared_partitions.values().any(|sets| sets.contains(&set))
    }

    pub(super) fn wants_preemption(&self) -> bool {
        self.config.partitions.iter().any(|partition| partition.preempt_mode.is_some_and(|it| it != "OFF"))
    }

    pub(super) fn sites_preempt_type(&self) -> Option<&str> {
        self.own.setting("PreemptType").filter(|kind| !kind.ends_with("none"))
    }

    pub(super) fn has_topology(&self) -> bool {
        self.declared_sets().any(|set| set.own_switch)
            || !self.config.slurm.site.topology_conf.is_empty()
            // A site that has its own slurm.conf or includes chooses the plugin for its switches there.
            || (!self.target.site.topology.is_empty() && !self.has_unseen_nodes())
    }
}

pub(super) fn shared_partitions(config: &Config, own: &Declared) -> BTreeMap<String, BTreeSet<NodeSetId>> {
    let set_of = |name: String| {
        let whole = || config.node_sets.iter().find(|set| node_set_name(set) == name);
        Some(config.node_set_of(&name).or_else(whole)?.id)
    };
    let shared = own.partitions.iter().map(|(name, line)| {
        let others = own.resolve(line.names("Nodes")).into_iter().filter(|it| !own.nodes.contains_key(it));
        (name.clone(), BTreeSet::from_iter(others.filter_map(set_of)))
    });
    shared.filter(|(_, sets)| !sets.is_empty()).collect()
}
