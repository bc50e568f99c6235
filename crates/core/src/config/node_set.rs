//! A `[pools.*]` table, resolved into the nodes that it declares and the sources of their VMs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::deploy::Image;
use super::mistake::Mistake;
use crate::model::{Account, PoolKey, Priority};
use crate::shapes::{Overrides, is_gpu_series};

/// A node set's position in the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSetId(pub usize);

/// A source's position among all of the config's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// Slurm nodes of one shape.
#[derive(Clone, Debug)]
pub struct NodeSet {
    pub id: NodeSetId,
    /// The table's name.
    pub name: String,
    /// Nodes are named `<prefix>-<index>`.
    pub prefix: String,
    pub first_index: u32,
    pub max_nodes: u32,
    /// At least one, in the order of the file.
    pub sources: Vec<Source>,
    /// The node sets whose sources it may borrow from, in order. Their own fallbacks are not followed. Without
    /// the key, the planner chooses node sets that are like this one.
    pub fallback: Option<Vec<NodeSetId>>,
    pub keep_up: u32,
    pub warm: u32,
    /// For a job of at least so many nodes, the share of further VMs to ask for.
    pub overallocate: BTreeMap<u32, f64>,
    pub budget: Budget,
    pub weight: Option<u32>,
    /// The features that the table lists, without the automatic ones.
    pub features: Vec<String>,
    /// Whether the Batch pools have inter-node communication, if the table says.
    pub inter_node: Option<bool>,
    pub shape: Overrides,
}

/// One Batch pool at one priority, from which nodes can get VMs.
#[derive(Clone, Debug)]
pub struct Source {
    pub id: SourceId,
    /// The node set whose table declares it. Other node sets may borrow from it.
    pub owner: NodeSetId,
    /// What messages, the ledger and the history call it: `cpu` for a table without `sources`, or else `cpu/POOL_ID`.
    pub name: String,
    /// The name of its table.
    pub table: String,
    /// Its position in the table's `sources`, and whether it names a size there.
    pub(super) entry: Option<(usize, bool)>,
    pub account: Account,
    pub pool_id: String,
    pub key: PoolKey,
    pub priority: Priority,
    pub vm_size: Option<String>,
    /// The image that the table asks for, and Batch's agent for it. Without one, a Batch pool keeps its own.
    pub image: Option<Image>,
    pub node_agent: Option<String>,
    /// The price of one VM for one hour.
    pub price: Option<f64>,
    /// The most VMs that it may have, counting those that are warm or lent.
    pub max_vms: u32,
    pub cooldown: Duration,
    pub allocation_timeout: Duration,
    pub boot_timeout: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Budget {
    pub per_hour: Option<f64>,
    pub per_month: Option<f64>,
}

impl NodeSet {
    /// The numbers that its nodes' names end in.
    pub fn indices(&self) -> Range<u32> {
        self.first_index..self.first_index + self.max_nodes
    }

    pub fn node_names(&self) -> impl Iterator<Item = String> {
        self.indices().map(|index| format!("{}-{index}", self.prefix))
    }

    /// Whether the table itself shows that the nodes have GPUs.
    pub fn names_gpus(&self) -> bool {
        let has_gpus = |source: &Source| source.vm_size.as_deref().is_some_and(is_gpu_series);
        self.shape.gpus.map_or(self.sources.iter().all(has_gpus), |gpus| gpus > 0)
    }

    /// It stands for the others where they do not differ, as in their time-outs.
    pub fn first_source(&self) -> &Source {
        &self.sources[0]
    }

    /// The priority of its VMs, if all sources have the same.
    pub fn priority(&self) -> Option<Priority> {
        let first = self.first_source().priority;
        self.sources.iter().all(|source| source.priority == first).then_some(first)
    }

    /// A mistake at one of this table's keys.
    pub fn mistake(&self, key: &str, message: impl Into<String>) -> Mistake {
        Mistake::at(&["pools", &self.name, key], message)
    }
}

impl Source {
    /// A mistake at one of this source's keys, or at its table's where it has that from there.
    pub fn mistake(&self, key: &str, message: impl Into<String>) -> Mistake {
        match self.entry.filter(|(_, has_size)| key == "pool_id" || (key == "vm_size" && *has_size)) {
            Some((index, _)) => {
                Mistake::at(&["pools", &self.table, "sources", &index.to_string(), key], message)
            }
            None => Mistake::at(&["pools", &self.table, key], message),
        }
    }
}
