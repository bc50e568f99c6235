//! What a slurm.conf declares: its settings, nodes and partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::syntax::Line;
use crate::config::MOST_NODES;

/// Keys that start a line of their own, and may be on many.
const DECLARATIONS: [&str; 6] =
    ["NodeName", "PartitionName", "NodeSet", "DownNodes", "FrontendName", "Include"];

/// Each node's and partition's line is filled out with the DEFAULT lines above it.
#[derive(Debug, Default)]
pub struct Declared {
    pub(super) settings: Vec<Line>,
    pub nodes: BTreeMap<String, Arc<Line>>,
    pub partitions: BTreeMap<String, Line>,
    pub(super) node_sets: BTreeMap<String, Line>,
}

impl Declared {
    pub fn of<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Declared {
        let mut declared = Declared::default();
        let (mut node_defaults, mut partition_defaults) = (None, None);
        for line in lines {
            if line.declares("NodeName").is_some() {
                let Some(line) = filled_out(line, &mut node_defaults).map(Arc::new) else { continue };
                let room = (MOST_NODES as usize).saturating_sub(declared.nodes.len());
                declared
                    .nodes
                    .extend(line.names("NodeName").into_iter().take(room).map(|it| (it, line.clone())));
            } else if let Some(name) = line.declares("PartitionName") {
                declared
                    .partitions
                    .extend(filled_out(line, &mut partition_defaults).map(|it| (name.into(), it)));
            } else if let Some(name) = line.declares("NodeSet") {
                declared.node_sets.insert(name.to_owned(), line.clone());
            } else if DECLARATIONS.iter().all(|key| line.declares(key).is_none()) {
                declared.settings.push(line.clone());
            }
        }
        declared
    }

    /// The line whose value of a cluster-wide key counts.
    pub(super) fn line_of(&self, key: &str) -> Option<&Line> {
        self.settings.iter().rfind(|line| line.get(key).is_some())
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        self.line_of(key)?.get(key)
    }

    /// Every cluster-wide key with its value.
    pub fn all_settings(&self) -> impl Iterator<Item = &(String, String)> {
        self.settings.iter().flat_map(|line| &line.pairs)
    }

    /// The controllers, as SlurmctldHost spells them.
    pub fn controllers(&self) -> Vec<String> {
        let old_style = |name, address| {
            let address = self.setting(address).map(|address| format!("({address})"));
            Some(format!("{}{}", self.setting(name)?, address.unwrap_or_default()))
        };
        let hosts = self.settings.iter().filter_map(|line| line.get("SlurmctldHost"));
        let hosts = hosts.flat_map(|list| list.split(',')).map(str::to_owned);
        (hosts.chain(old_style("ControlMachine", "ControlAddr")))
            .chain(old_style("BackupController", "BackupAddr"))
            .collect()
    }

    /// `names`, with each NodeSet among them replaced by its nodes.
    pub(super) fn resolve(&self, names: Vec<String>) -> Vec<String> {
        let nodes_of = |name: String| match self.node_sets.get(&name) {
            None => vec![name],
            Some(set) => {
                let has_it = |node: &Line| set.get("Feature").is_some_and(|it| features(node).contains(&it));
                let by_feature = self.nodes.iter().filter(|(_, node)| has_it(node));
                by_feature.map(|(name, _)| name.clone()).chain(set.names("Nodes")).collect()
            }
        };
        names.into_iter().flat_map(nodes_of).collect()
    }
}

pub(super) fn features(node: &Line) -> Vec<&str> {
    node.get("Features").or(node.get("Feature")).map_or(Vec::new(), |list| list.split(',').collect())
}

/// `None` for a DEFAULT line, which is added to `defaults`.
fn filled_out(line: &Line, defaults: &mut Option<Line>) -> Option<Line> {
    let mut filled = line.clone();
    let inherited = defaults.iter().flat_map(|defaults| &defaults.pairs);
    filled.pairs.extend(inherited.filter(|(key, _)| line.get(key).is_none()).cloned());
    if line.pairs[0].1.eq_ignore_ascii_case("DEFAULT") {
        *defaults = Some(filled);
        return None;
    }
    Some(filled)
}
