//! The lines that a site keeps for itself in Slurm's folder.

use super::file::FileKind;
use super::syntax::Line;
use crate::config::NodeSet;

/// Starts the names of the node sets, switches and partitions that we make up.
pub(super) const OUR_PREFIX: &str = "azbatch-";

#[derive(Clone, Debug, Default)]
pub struct SiteFiles {
    /// Each Include is followed by its file's lines, except that of our fragment. Empty unless we write one.
    pub slurm_conf: Vec<Line>,
    pub gres: Vec<Line>,
    pub topology: Vec<Line>,
    /// The path of a topology.yaml.
    pub topology_yaml: Option<String>,
    /// Slurm's folder.
    pub folder: String,
}

impl SiteFiles {
    pub fn includes_fragment(&self) -> bool {
        self.slurm_conf.iter().any(is_our_include)
    }

    /// The lines that Slurm reads before our fragment, and those after it. A missing Include goes at the end.
    pub fn around_fragment(&self) -> (&[Line], &[Line]) {
        let at = self.slurm_conf.iter().position(is_our_include);
        self.slurm_conf.split_at(at.unwrap_or(self.slurm_conf.len()))
    }
}

pub fn is_our_include(line: &Line) -> bool {
    line.declares("Include").and_then(|path| path.rsplit('/').next()) == Some(FileKind::Fragment.name())
}

/// The NodeSet by which one of the site's partitions takes in a pool, however that grows or shrinks.
pub(super) fn node_set_name(set: &NodeSet) -> String {
    let name = set.name.replace(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it), "-");
    format!("{OUR_PREFIX}{name}")
}
