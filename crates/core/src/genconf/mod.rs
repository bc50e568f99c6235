//! Writes Slurm's files from the config. It does no I/O: the same input gives the same bytes.

mod companions;
mod installed;
mod line;
mod node_set;
mod partitions;
mod settings;
mod site_nodes;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use installed::setting;
pub use node_set::{Hardware, MOST_COUPLED_VMS, ShapedSet, shaped_sets};
pub use settings::{needed_resume_timeout, suspend_time};
use site_nodes::SiteNodes;

use crate::config::{Config, Mistake};

/// One of the files that gen-conf writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Slurm,
    /// Our part of slurm.conf, for a site's own file to include.
    Fragment,
    Gres,
    Topology,
    Cgroup,
}

impl FileKind {
    pub fn name(self) -> &'static str {
        match self {
            FileKind::Slurm => "slurm.conf",
            FileKind::Fragment => "azbatch.conf",
            FileKind::Gres => "gres.conf",
            FileKind::Topology => "topology.conf",
            FileKind::Cgroup => "cgroup.conf",
        }
    }
}

/// What the files depend on besides the config.
#[derive(Clone, Debug)]
pub struct Target {
    /// The year and month of Slurm's release.
    pub release: (u32, u32),
    /// The folder that holds the three hooks.
    pub hooks: PathBuf,
    /// Slurm logs an error at each start if its default mail program is missing.
    pub has_mail: bool,
    /// Write a fragment in place of a whole slurm.conf.
    pub fragment: bool,
    /// The topology.conf that is installed, whose own switches stay.
    pub installed_topology: String,
}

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

pub struct File {
    pub kind: FileKind,
    /// The lines, without the comment that marks them as generated. Empty if the cluster needs none.
    body: String,
}

/// All that the files are made from.
struct Cluster<'a> {
    config: &'a Config,
    target: &'a Target,
    /// One for each of the config's pools, unless it has no nodes.
    sets: &'a [Option<ShapedSet<'a>>],
    site: SiteNodes<'a>,
    /// The site's own switches in the installed topology.conf.
    installed_switches: Vec<String>,
}

impl<'a> Cluster<'a> {
    fn sets(&self) -> impl Iterator<Item = &'a ShapedSet<'a>> {
        self.sets.iter().flatten()
    }

    /// The sets that have a NodeName line.
    fn declared_sets(&self) -> impl Iterator<Item = &'a ShapedSet<'a>> {
        self.sets().filter(|set| set.declared)
    }

    /// Whether slurm.conf may hold nodes that we cannot see.
    fn has_unseen_nodes(&self) -> bool {
        self.target.fragment || self.config.slurm.site.includes_more()
    }

    fn has_topology(&self) -> bool {
        self.declared_sets().any(|set| set.own_switch)
            || !self.config.slurm.site.topology_conf.is_empty()
            // A file of the site's chooses the plugin for these itself.
            || (!self.installed_switches.is_empty() && !self.has_unseen_nodes())
    }
}

/// `hardware` has an entry for each of the config's pools.
pub fn generate(config: &Config, hardware: &[Hardware], target: &Target) -> Result<Generated, Mistake> {
    let mut warnings = config.warnings.clone();
    let sets = shaped_sets(config, hardware, &mut warnings)?;
    let installed_switches = installed::own_switches(&target.installed_topology);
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
    let lines = cluster.config.node_sets.iter().zip(cluster.sets).filter_map(|(pool, set)| match set {
        Some(set) => set.declared.then(|| set.line(&set.hostlist(), None)),
        None => {
            Some(format!("#NodeName={}-{} State=CLOUD  # off: max_nodes = 0", pool.prefix, pool.first_index))
        }
    });
    line::section("Nodes", lines)
}
