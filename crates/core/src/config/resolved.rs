//! The config as the rest of the program sees it: checked, and with every default filled in.

use std::collections::BTreeMap;
use std::ops::Index;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::account_budgets::AccountBudget;
use super::agent::AgentConfig;
use super::deploy;
use super::mistake::{self, Mistake};
use super::node_set::{Budget, NodeSet, NodeSetId, Source};
use super::site::SiteLines;
use super::values::{Limit, Settings};
use crate::model::{Account, BadInput, PoolKey, Priority};
use crate::release::Release;

#[derive(Clone, Debug)]
pub struct Config {
    /// The file that this was read from, as an absolute path.
    pub path: PathBuf,
    /// The file's text, in which a later mistake finds its line.
    pub(super) text: Arc<str>,
    /// In lower case, as Slurm reports it.
    pub cluster: String,
    pub state_dir: PathBuf,
    pub slurm: SlurmSettings,
    pub agent: AgentConfig,
    /// In the file's order.
    pub node_sets: Vec<NodeSet>,
    /// In the file's order.
    pub partitions: Vec<Partition>,
    pub accounts: BTreeMap<String, Account>,
    pub budget: Budget,
    /// By the name of Slurm's account, in lower case.
    pub account_budgets: BTreeMap<String, AccountBudget>,
    /// The three-letter code of every price and budget.
    pub currency: String,
    pub deploy: Option<deploy::Deploy>,
    pub warnings: Vec<Mistake>,
}

#[derive(Clone, Debug)]
pub struct SlurmSettings {
    /// In SlurmctldHost syntax, the primary first.
    pub controllers: Vec<String>,
    pub bin_dir: Option<PathBuf>,
    /// Slurm's release, if the config names it.
    pub version: Option<Release>,
    pub times: PowerTimes,
    /// How long a job may be COMPLETING on a node before that node's VM goes.
    pub completing_timeout: Duration,
    pub settings: Settings,
    pub cgroup: Settings,
    pub site: SiteLines,
}

impl SlurmSettings {
    /// Each controller's name, and the address or name at which it is reached.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.controllers.iter().map(|it| it.trim_end_matches(')').split_once('(').unwrap_or((it, it)))
    }

    /// SlurmUser, as whom the hooks run.
    pub fn user(&self) -> &str {
        self.settings.get("SlurmUser").unwrap_or("slurm")
    }
}

/// Slurm's power-saving times, where the cluster or a partition sets them.
#[derive(Clone, Copy, Debug, Default)]
pub struct PowerTimes {
    pub suspend_time: Option<Limit>,
    pub resume_timeout: Option<Duration>,
    pub suspend_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub name: String,
    /// The config has no table for it.
    pub implied: bool,
    pub node_sets: Vec<NodeSetId>,
    /// Nodes made with `scontrol create` join it, and take their VMs from its node sets' sources.
    pub dynamic: bool,
    /// Hostlists of the site's own nodes.
    pub nodes: Vec<String>,
    /// `None` while no partition says that it is the default.
    pub default: Option<bool>,
    pub max_time: Option<Limit>,
    pub default_time: Option<Limit>,
    pub preempt_mode: Option<&'static str>,
    pub oversubscribe: Option<String>,
    pub priority_tier: Option<u16>,
    pub times: PowerTimes,
    pub options: Settings,
}

impl Config {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn with_partitions(&self, partitions: Vec<Partition>) -> Config {
        Config { partitions, ..self.clone() }
    }

    /// The error, with file and line, for a mistake that was found after reading.
    pub fn reject(&self, mistake: Mistake) -> BadInput {
        BadInput(mistake.describe(&self.path, &self.text))
    }

    /// Each warning as a message with file and line.
    pub fn describe(&self, warnings: &[Mistake]) -> Vec<String> {
        mistake::describe_all(warnings, &self.path, &self.text)
    }

    /// The node set that has a node of this name.
    pub fn node_set_of(&self, node: &str) -> Option<&NodeSet> {
        let (prefix, digits) = node.rsplit_once('-')?;
        let canonical = digits == "0" || digits.starts_with(|first| ('1'..='9').contains(&first));
        let index: u32 = digits.parse().ok().filter(|_| canonical)?;
        self.node_sets.iter().find(|set| set.prefix == prefix && set.indices().contains(&index))
    }

    /// Every source, in the order of their ids.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.node_sets.iter().flat_map(|set| &set.sources)
    }

    pub fn source_named(&self, name: &str) -> Option<&Source> {
        self.sources().find(|source| source.name == name)
    }

    /// The sources that share this one's Batch pool, with itself.
    pub fn sources_of_pool<'a>(&'a self, source: &Source) -> impl Iterator<Item = &'a Source> {
        self.sources().filter(|other| other.key == source.key)
    }

    /// The node sets of those sources.
    pub fn sets_of_pool<'a>(&'a self, source: &Source) -> impl Iterator<Item = &'a NodeSet> {
        self.sources_of_pool(source).map(|other| &self[other.owner])
    }

    /// The size of a source's Batch pool. Of the sources that share a pool, only one needs to name it.
    pub fn size_of_pool(&self, source: &Source) -> Option<&str> {
        self.sources_of_pool(source).find_map(|other| other.vm_size.as_deref())
    }

    /// The source to which a Batch pool's VMs of this priority belong.
    pub fn source_at(&self, pool: &PoolKey, priority: Priority) -> Option<&Source> {
        self.sources().find(|source| source.priority == priority && source.key == *pool)
    }
}

impl Index<NodeSetId> for Config {
    type Output = NodeSet;

    fn index(&self, id: NodeSetId) -> &NodeSet {
        &self.node_sets[id.0]
    }
}
