//! One generated file, and how it merges with the installed one without losing the site's own lines.

use std::ops::Range;

use crate::config::site::value_of;

const HEADER: &str = "# Written by gen-conf from azbatch.toml. Change that and run `slurm-azbatch apply`: edits here are lost.\n";
const FRAGMENT_HEADER: &str =
    "# Include it at the end of slurm.conf. Its lists repeat yours, so apply again after changing those.\n";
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

    /// What to install where `installed` is now; `None` to leave things as they are. The site's own bytes stay
    /// as they are, in whatever encoding.
    pub fn over(&self, installed: Option<&[u8]>) -> Option<Vec<u8>> {
        let ours = self.text().into_bytes();
        let bytes = match (self.kind, installed) {
            (_, None) => return self.is_needed().then_some(ours),
            (FileKind::Gres | FileKind::Topology, Some(installed)) => match our_block(installed) {
                Some(block) => [&installed[..block.start], &ours, &installed[block.end..]].concat(),
                None if !self.is_needed() => return None,
                None => appended(installed, &ours),
            },
            (FileKind::Cgroup, Some(installed)) if Self::is_the_sites(installed) => return None,
            _ => ours,
        };
        (Some(&bytes[..]) != installed).then_some(bytes)
    }

    /// Whether a person wrote `installed`, and not gen-conf.
    pub fn is_the_sites(installed: &[u8]) -> bool {
        !installed.starts_with(b"# Written by gen-conf") && !installed.trim_ascii().is_empty()
    }
}

/// `more`, on lines of its own after `installed`. A last line that ends in a backslash is closed first.
pub fn appended(installed: &[u8], more: &[u8]) -> Vec<u8> {
    let open_line = !installed.is_empty() && !installed.ends_with(b"\n");
    let breaks = usize::from(open_line) + usize::from(installed.trim_ascii_end().ends_with(b"\\"));
    [installed, &b"\n\n"[..breaks], more].concat()
}

/// The value of a key that has a line to itself.
pub fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| value_of(line.split_whitespace().next()?, key))
}

fn our_block(installed: &[u8]) -> Option<Range<usize>> {
    let (mut start, mut at, mut block) = (None, 0, None);
    for line in installed.split_inclusive(|&byte| byte == b'\n') {
        if line.trim_ascii().starts_with(b"# BEGIN slurm-azbatch") {
            start = Some(at);
        }
        at += line.len();
        if line.trim_ascii().starts_with(END.trim_end().as_bytes()) {
            block = start.take().map(|start| start..at).or(block);
        }
    }
    block
}

/// A gres.conf or topology.conf as the site's text and ours. In the site's, our lines are left blank.
pub fn split_shared(installed: &[u8]) -> (String, String) {
    let block = our_block(installed).unwrap_or(0..0);
    let [before, ours, after] = [0..block.start, block.clone(), block.end..installed.len()]
        .map(|range| String::from_utf8_lossy(&installed[range]));
    (format!("{before}{}{after}", "\n".repeat(ours.matches('\n').count())), ours.into_owned())
}
