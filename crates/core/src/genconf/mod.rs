//! Makes slurm.conf and the files beside it from the config, the node sets' [`Hardware`] and a [`Target`]
//! machine. The way in is [`generate`]. It does no I/O, so the same input gives the same bytes.

mod cluster;
mod companions;
mod file;
mod joining;
mod line;
mod node_set;
mod partitions;
mod settings;
mod site_nodes;
#[cfg(test)]
mod tests;

use crate::config::{Config, Mistake};
use cluster::Cluster;
pub use cluster::Target;
pub use file::{File, FileKind, setting};
pub use joining::bars_vms;
pub use node_set::{Hardware, MOST_COUPLED_VMS, ShapedSet, partitions_of, shaped_sets};
pub use settings::{BATCH_PATIENCE, needed_resume_timeout, suspend_time};
use site_nodes::SiteNodes;

pub struct Generated {
    /// slurm.conf or the fragment comes last, so that it is never installed before a file that it needs.
    pub files: Vec<File>,
    pub warnings: Vec<Mistake>,
}

impl Generated {
    pub fn file(&self, kind: FileKind) -> Option<&File> {
        self.files.iter().find(|file| file.kind == kind)
    }
}

/// `hardware` has an entry for each of the config's node sets.
pub fn generate(config: &Config, hardware: &[Hardware], target: &Target) -> Result<Generated, Mistake> {
    let mut warnings = config.warnings.clone();
    let sets = shaped_sets(config, hardware, &mut warnings)?;
    let config = &config.with_partitions(partitions_of(config, &sets));
    let installed_switches = file::own_switches(&target.installed_topology);
    let cluster = Cluster { config, target, sets: &sets, site: SiteNodes::read(config)?, installed_switches };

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
    Ok(Generated { files, warnings })
}

fn nodes(cluster: &Cluster) -> String {
    let lines = cluster.config.node_sets.iter().zip(cluster.sets).filter_map(|(node_set, set)| match set {
        Some(set) => set.declared.then(|| set.line(&set.hostlist(), None)),
        None => Some(format!(
            "#NodeName={}-{} State=CLOUD  # off: max_nodes = 0",
            node_set.prefix, node_set.first_index
        )),
    });
    line::section("Nodes", lines)
}
