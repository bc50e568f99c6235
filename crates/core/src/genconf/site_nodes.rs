//! The nodes that the site's own lines declare, which we must never power.

use std::collections::{HashMap, HashSet};

use crate::config::site::value_of;
use crate::config::{Config, MOST_NODES, Mistake};
use crate::hostlist;

pub(super) struct SiteNodes<'a> {
    /// In the order of their lines.
    pub names: Vec<String>,
    lines: HashMap<String, NodeLine<'a>>,
}

/// A NodeName line, and the `NodeName=DEFAULT` line that fills it out.
#[derive(Clone, Copy)]
struct NodeLine<'a> {
    own: &'a str,
    defaults: &'a str,
}

impl<'a> SiteNodes<'a> {
    pub fn read(config: &'a Config) -> Result<SiteNodes<'a>, Mistake> {
        let mistake = |message| Mistake::at(&["slurm", "lines"], message);
        let mut room = MOST_NODES - config.node_sets.iter().map(|set| set.max_nodes).sum::<u32>();
        let mut site = SiteNodes { names: Vec::new(), lines: HashMap::new() };
        let mut defaults = "";
        for line in &config.slurm.site.slurm_conf {
            let Some(list) = value_of(line, "NodeName") else { continue };
            if list.eq_ignore_ascii_case("DEFAULT") {
                defaults = line;
                continue;
            }
            for name in hostlist::expand(list).map_err(|error| mistake(error.to_string()))? {
                if let Some(set) = config.node_set_of(&name) {
                    return Err(mistake(format!(
                        "{name} is also a node of pool {}; give that another `prefix`",
                        set.name
                    )));
                }
                if site.lines.insert(name.clone(), NodeLine { own: line, defaults }).is_some() {
                    return Err(mistake(format!("the node {name} is declared twice; remove one")));
                }
                let too_many = || mistake(format!("a Slurm cluster holds {MOST_NODES} nodes; declare fewer"));
                room = room.checked_sub(1).ok_or_else(too_many)?;
                site.names.push(name);
            }
        }
        Ok(site)
    }

    /// The MiB that the node has for each of its CPUs; `None` if it is not declared.
    pub fn memory_per_cpu(&self, name: &str) -> Option<u64> {
        let NodeLine { own, defaults } = self.lines.get(name)?;
        let number = |key| value_of(own, key).or(value_of(defaults, key))?.parse::<u64>().ok();
        let layout = ["Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"];
        let cpus = number("CPUs")
            .unwrap_or_else(|| layout.into_iter().filter_map(number).fold(1, u64::saturating_mul));
        Some(number("RealMemory").unwrap_or(0) / cpus.max(1))
    }

    /// These nodes, and those of the site's own files that would get a SuspendTime from a partition of ours.
    pub fn never_suspended(&self, config: &Config) -> Vec<String> {
        let listed = config.partitions.iter().flat_map(|partition| &partition.nodes);
        let mut seen = HashSet::new();
        let unseen = listed.flat_map(|list| hostlist::expand(list).unwrap_or_default()).filter(|name| {
            let known = self.lines.contains_key(name) || config.node_set_of(name).is_some();
            !known && !config.slurm.site.has_node_set(name) && seen.insert(name.clone())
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
