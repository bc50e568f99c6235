//! One generated file, and how it merges with the installed one without losing the site's own lines.

use crate::config::site::value_of;

const HEADER: &str =
    "# Written by gen-conf from azbatch.toml. Change that and run gen-conf again: edits here are lost.\n";
const FRAGMENT_HEADER: &str = "\
# Include it at the end of slurm.conf, which needs SelectType=select/cons_tres.
# Move any key that both files set from there to [slurm] settings.
";
const BEGIN: &str =
    "# BEGIN slurm-azbatch: gen-conf rewrites the lines from here to END, and keeps all others\n";
const END: &str = "# END slurm-azbatch\n";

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

pub struct File {
    pub kind: FileKind,
    /// The lines, without the comment that marks them as generated. Empty if the cluster needs none.
    pub(super) body: String,
}

impl File {
    /// The file by itself.
    pub fn text(&self) -> String {
        match self.kind {
            FileKind::Gres | FileKind::Topology => format!("{BEGIN}{}{END}", self.body),
            FileKind::Fragment => format!("{HEADER}{FRAGMENT_HEADER}{}", self.body),
            FileKind::Slurm | FileKind::Cgroup => format!("{HEADER}{}", self.body),
        }
    }

    pub fn setting(&self, key: &str) -> Option<&str> {
        setting(&self.body, key)
    }

    /// Whether the cluster has any use for the file.
    pub(crate) fn is_needed(&self) -> bool {
        !self.body.is_empty()
    }

    /// What to install where `installed` is now; `None` to leave things as they are.
    pub fn over(&self, installed: Option<&str>) -> Option<String> {
        let text = match (self.kind, installed) {
            (_, None) => return self.is_needed().then(|| self.text()),
            (FileKind::Gres | FileKind::Topology, Some(installed)) => match around_block(installed) {
                Some((before, after)) => format!("{before}{}{after}", self.text()),
                None if !self.is_needed() => return None,
                None if installed.is_empty() || installed.ends_with('\n') => {
                    format!("{installed}{}", self.text())
                }
                None => format!("{installed}\n{}", self.text()),
            },
            (FileKind::Cgroup, Some(installed)) if Self::is_the_sites(installed) => return None,
            _ => self.text(),
        };
        (Some(text.as_str()) != installed).then_some(text)
    }

    /// Whether a person wrote `installed`, and not gen-conf.
    pub fn is_the_sites(installed: &str) -> bool {
        !installed.starts_with("# Written by gen-conf") && !installed.trim().is_empty()
    }
}

/// The value of a key that has a line to itself.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| value_of(line.split_whitespace().next()?, key))
}

/// The text before our block and after it.
fn around_block(text: &str) -> Option<(&str, &str)> {
    let (before, rest) = text.rsplit_once("# BEGIN slurm-azbatch")?;
    let (_, rest) = rest.split_once(END.trim_end())?;
    Some((before, rest.split_once('\n').map_or("", |(_, after)| after)))
}

/// The switches of a topology.conf that stand outside our block.
pub(super) fn own_switches(text: &str) -> Vec<String> {
    let (before, after) = around_block(text).unwrap_or((text, ""));
    let lines = before.lines().chain(after.lines());
    lines.filter(|line| value_of(line, "SwitchName").is_some()).map(str::to_owned).collect()
}
