//! Makes slurm.conf and the files beside it from the config, the node sets' [`Hardware`] and a [`Target`]
//! machine. The way in is [`generate`]. It does no I/O, so the same input gives the same bytes.

mod cluster;
mod companions;
mod declared;
mod file;
mod joining;
mod leaving;
mod line;
mod node_set;
mod partitions;
mod settings;
mod site;
mod site_files;
mod site_nodes;
mod stranded;
mod syntax;
#[cfg(test)]
mod tests;

use crate::config::{Config, Mistake, Partition};
use cluster::Cluster;
pub use cluster::Target;
pub use declared::Declared;
pub use file::{File, FileKind, appended, setting, split_shared};
pub use joining::bars_vms;
pub use leaving::{Claim, Installed, Leaving, Needs, keep};
pub use node_set::{Hardware, MOST_COUPLED_VMS, ShapedSet, shaped_sets};
pub use settings::{BATCH_PATIENCE, needed_resume_timeout, suspend_time};
pub use site_files::{SiteFiles, is_our_include};
use site_nodes::SiteNodes;
pub use stranded::stranded;
pub use syntax::{Line, read_lines};

pub struct Generated {
    /// slurm.conf or the fragment comes last, so that it is never installed before a file that it needs.
    pub files: Vec<File>,
    /// Ours, with those that the config only implies.
    pub partitions: Vec<Partition>,
    pub warnings: Vec<Mistake>,
}

impl Generated {
    /// slurm.conf, or the fragment.
    pub fn main(&self) -> &File {
        &self.files[self.files.len() - 1]
    }

    pub fn file(&self, kind: FileKind) -> Option<&File> {
        self.files.iter().find(|file| file.kind == kind)
    }
}

/// `hardware` has an entry for each of the config's sources.
pub fn generate(config: &Config, hardware: &[Hardware], target: &Target) -> Result<Generated, Mistake> {
    let mut warnings = config.warnings.clone();
    let sets = shaped_sets(config, hardware, &mut warnings)?;
    let own = Declared::of(&target.site.slurm_conf);
    let shared_partitions = cluster::shared_partitions(config, &own);
    let mut partitions = node_set::partitions_of(config, &sets);
    // A pool that one of the site's partitions takes in needs no implied partition.
    for partition in partitions.iter_mut().filter(|partition| partition.implied) {
        partition.node_sets.retain(|id| !shared_partitions.values().any(|sets| sets.contains(id)));
    }
    partitions.retain(|partition| !partition.implied || !partition.node_sets.is_empty());
    let (config, site) = (&config.with_partitions(partitions.clone()), SiteNodes::read(config)?);
    let cluster = Cluster { config, target, sets: &sets, site, own, shared_partitions };
    site::conflicts::check(&cluster, &mut warnings)?;

    let sections = [
        settings::render(&cluster, &mut warnings)?,
        nodes(&cluster),
        partitions::render(&cluster, &mut warnings)?,
        line::section("The site's own lines", config.slurm.site.slurm_conf.iter().cloned()),
    ];
    let mut files = vec![
        File { kind: FileKind::Gres, body: companions::gres(&cluster) },
        File { kind: FileKind::Topology, body: companions::topology(&cluster, &mut warnings) },
        File { kind: FileKind::Cgroup, body: companions::cgroup(&cluster) },
    ];
    let kind = if target.fragment { FileKind::Fragment } else { FileKind::Slurm };
    files.push(File { kind, body: sections.concat() });
    Ok(Generated { files, partitions, warnings })
}

fn nodes(cluster: &Cluster) -> String {
    // In a partition that it shares with us, the site's own nodes are preferred.
    let shared = cluster.shared_partitions.keys().map(|name| cluster.own.partitions[name].names("Nodes"));
    let shared = shared.flat_map(|names| cluster.own.resolve(names));
    let weight =
        |name| Some(cluster.own.nodes.get(&name)?.get("Weight").map_or(1, |it| it.parse().unwrap_or(1)));
    let least_weight = shared.filter_map(weight).max().map_or(0, |most: u32| most.saturating_add(1));
    let lists = cluster.own.partitions.values().chain(cluster.own.node_sets.values());
    let named: Vec<_> = lists.flat_map(|line| line.names("Nodes")).collect();

    let mut lines = Vec::new();
    for (node_set, set) in cluster.config.node_sets.iter().zip(cluster.sets) {
        let declared = set.as_ref().filter(|set| set.declared);
        if let Some(set) = declared {
            let mut pairs = set.line(&set.hostlist(), None, least_weight);
            site::defaults::undo_for_node(cluster, &mut pairs);
            lines.push(pairs.one_line());
        } else if set.is_none() {
            let (prefix, first) = (&node_set.prefix, node_set.first_index);
            lines.push(format!("#NodeName={prefix}-{first} State=CLOUD  # off: max_nodes = 0"));
        }
        let name = site_files::node_set_name(node_set);
        if named.contains(&name) {
            // Slurm wants a set to have nodes or a feature, and no node has this one.
            let members =
                declared.map_or(format!("Feature={name}"), |set| format!("Nodes={}", set.hostlist()));
            lines.push(format!("NodeSet={name} {members}"));
        }
    }
    line::section("Nodes", lines)
}
