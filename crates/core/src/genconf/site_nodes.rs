//! The nodes that the site's own lines declare, which we must never power.

use std::collections::HashSet;

use super::declared::Declared;
use super::site_files::OUR_PREFIX;
use super::syntax::read_lines;
use crate::config::{Config, MOST_NODES, Mistake};
use crate::hostlist;

pub(super) struct SiteNodes {
    /// In the order of their lines.
    pub names: Vec<String>,
    declared: Declared,
}

impl SiteNodes {
    pub fn read(config: &Config) -> Result<SiteNodes, Mistake> {
        let mistake = |message| Mistake::at(&["slurm", "lines"], message);
        let mut room = MOST_NODES - config.node_sets.iter().map(|set| set.max_nodes).sum::<u32>();
        let (mut names, mut seen) = (Vec::new(), HashSet::new());
        for (list, _) in config.slurm.site.declaring("NodeName") {
            for name in hostlist::expand(list).map_err(|error| mistake(error.to_string()))? {
                if let Some(set) = config.node_set_of(&name) {
                    return Err(mistake(format!(
                        "{name} is also a node of pool {}; give that another `prefix`",
                        set.name
                    )));
                }
                if !seen.insert(name.clone()) {
                    return Err(mistake(format!("the node {name} is declared twice; remove one")));
                }
                let too_many = || mistake(format!("a Slurm cluster holds {MOST_NODES} nodes; declare fewer"));
                room = room.checked_sub(1).ok_or_else(too_many)?;
                names.push(name);
            }
        }
        Ok(SiteNodes {
            names,
            declared: Declared::of(&read_lines(&config.slurm.site.slurm_conf.join("\n"), "")),
        })
    }

    /// The MiB that the node has for each of its CPUs; `None` if it is not declared.
    pub fn memory_per_cpu(&self, name: &str, own: &Declared) -> Option<u64> {
        let line = self.declared.nodes.get(name).or(own.nodes.get(name))?;
        let number = |key| line.get(key)?.parse::<u64>().ok();
        let layout = ["Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"];
        let cpus = number("CPUs")
            .unwrap_or_else(|| layout.into_iter().filter_map(number).fold(1, u64::saturating_mul));
        Some(number("RealMemory").unwrap_or(0) / cpus.max(1))
    }

    /// These nodes, and those of the site's own files that a SuspendTime would reach.
    pub fn never_suspended(&self, config: &Config, own: &Declared) -> Vec<String> {
        let is_set = |time: Option<&str>| time.is_some_and(|time| time.parse::<u64>().is_ok());
        let lists = config.partitions.iter().flat_map(|partition| &partition.nodes);
        let mut listed: Vec<_> = lists.flat_map(|list| hostlist::expand(list).unwrap_or_default()).collect();
        let timed = own.partitions.values().filter(|line| is_set(line.get("SuspendTime")));
        listed.extend(timed.flat_map(|line| line.names("Nodes")));
        if is_set(own.setting("SuspendTime").or(config.slurm.settings.get("SuspendTime"))) {
            listed.extend(own.nodes.keys().cloned());
        }
        let mut seen = HashSet::new();
        let unseen = own.resolve(listed).into_iter().filter(|name| {
            let known = self.declared.nodes.contains_key(name) || config.node_set_of(name).is_some();
            let is_set = config.slurm.site.has_node_set(name) || name.starts_with(OUR_PREFIX);
            !known && !is_set && seen.insert(name.clone())
        });
        simple_ranges(&hostlist::compress(self.names.iter().cloned().chain(unseen)))
    }
}

/// A hostlist as several with no comma inside brackets, at which newer Slurm splits SuspendExcNodes.
fn simple_ranges(compressed: &str) -> Vec<String> {
    let mut ranges = Vec::new();
    let mut open_stem = None;
    for piece in compressed.split(',').filter(|piece| !piece.is_empty()) {
        let (stem, range) =
            piece.split_once('[').map_or((open_stem, piece), |(stem, range)| (Some(stem), range));
        ranges.push(stem.map_or(range.to_owned(), |stem| format!("{stem}[{}]", range.trim_end_matches(']'))));
        open_stem = stem.filter(|_| !range.ends_with(']'));
    }
    ranges
}
