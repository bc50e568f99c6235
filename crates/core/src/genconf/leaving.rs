//! Gets from the installed files to new ones without killing a job.
//!
//! When Slurm reads its files again, it ends each job whose node or partition is gone, or whose node has other
//! hardware than before. So such nodes and partitions keep their old lines for as long as jobs need them.

use std::collections::{BTreeMap, BTreeSet};

use super::declared::{Declared, features};
use super::file::{File, FileKind};
use super::line;
use super::syntax::{Line, read_lines};
use crate::hostlist;
use crate::model::{Node, OLD_SHAPE, Power};

const HARDWARE: [&str; 8] = [
    "CPUs",
    "Boards",
    "Sockets",
    "SocketsPerBoard",
    "CoresPerSocket",
    "ThreadsPerCore",
    "RealMemory",
    "Gres",
];

/// Cluster-wide keys that a node may depend on.
const NEEDED_BY_NODES: [&str; 2] = ["GresTypes", "MaxNodeCount"];

/// Our own lines in the files that are installed.
#[derive(Default)]
pub struct Installed {
    /// Of slurm.conf, or of the fragment.
    pub main: Declared,
    pub gres: Vec<Line>,
    pub topology: Vec<Line>,
}

/// Declarations that are on their way out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leaving {
    pub dropped_nodes: BTreeSet<String>,
    /// Nodes that stay, with other hardware.
    pub reshaped_nodes: BTreeSet<String>,
    pub partitions: BTreeSet<String>,
}

/// What one job that has not ended needs Slurm's files to declare.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    /// As squeue names it.
    pub job: String,
    pub pending: bool,
    /// An srun or salloc whose nodes are booting.
    pub awaits_boot: bool,
    pub nodes: Vec<String>,
    /// Those of `--nodelist`.
    pub required_nodes: Vec<String>,
    pub partitions: Vec<String>,
    pub needs: Needs,
    /// Slurm has found no nodes for it, and will not look again until it is released.
    pub is_given_up: bool,
}

/// The least that a pending job asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub nodes: usize,
    pub cpus: u64,
    pub cpus_per_node: u32,
    pub memory_mib_per_node: u64,
    pub gpus_per_node: u32,
    /// Its `--constraint`.
    pub features: String,
}

impl Leaving {
    /// What `installed` declares and `new` does not. `new` has all of Slurm's files, the site's too.
    pub fn between(installed: &Declared, new: &Declared) -> Leaving {
        let mut leaving = Leaving::default();
        for (name, old) in &installed.nodes {
            match new.nodes.get(name) {
                None => leaving.dropped_nodes.insert(name.clone()),
                Some(new) => {
                    let differs = |key: &&str| old.get(key).is_some_and(|it| new.get(key) != Some(it));
                    let gains_gres =
                        old.get("Gres").is_none() && new.get("Gres").is_some_and(|it| !it.is_empty());
                    (gains_gres || HARDWARE.iter().any(differs))
                        && leaving.reshaped_nodes.insert(name.clone())
                }
            };
        }
        leaving
            .partitions
            .extend(installed.partitions.keys().filter(|it| !new.partitions.contains_key(*it)).cloned());
        leaving
    }

    /// What a running Slurm has and `new` does not, as far as Slurm shows it.
    pub fn lost(nodes: &BTreeMap<String, Node>, partitions: &[(String, bool)], new: &Declared) -> Leaving {
        let mut lost = Leaving::default();
        for (name, node) in nodes.iter().filter(|(_, node)| !node.dynamic) {
            match new.nodes.get(name).map(|line| line.get("CPUs").and_then(|cpus| cpus.parse::<u32>().ok())) {
                None => _ = lost.dropped_nodes.insert(name.clone()),
                Some(Some(cpus)) if node.cloud && cpus != node.cpus => {
                    _ = lost.reshaped_nodes.insert(name.clone())
                }
                Some(_) => {}
            }
        }
        let names = partitions.iter().map(|(name, _)| name);
        lost.partitions.extend(names.filter(|name| !new.partitions.contains_key(*name)).cloned());
        lost
    }

    pub fn is_empty(&self) -> bool {
        *self == Leaving::default()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.dropped_nodes.iter().chain(&self.reshaped_nodes)
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.dropped_nodes.contains(name) || self.reshaped_nodes.contains(name)
    }

    /// The part of it that these jobs need.
    pub fn needed_by(&self, claims: &[Claim]) -> Leaving {
        let mut needed = Leaving::default();
        let among = |set: &BTreeSet<String>, names: &[String]| {
            names.iter().filter(|name| set.contains(*name)).cloned().collect::<Vec<_>>()
        };
        for claim in claims {
            needed.dropped_nodes.extend(among(&self.dropped_nodes, &claim.nodes));
            needed.dropped_nodes.extend(among(&self.dropped_nodes, &claim.required_nodes));
            needed.reshaped_nodes.extend(among(&self.reshaped_nodes, &claim.nodes));
            needed.partitions.extend(among(&self.partitions, &claim.partitions));
        }
        needed
    }

    /// The part of it that must stay for now. A booting node may get a job at any moment, and a node gets a
    /// new shape only while it is off, since its VM registered under the old one.
    pub fn to_keep(&self, claims: &[Claim], nodes: &BTreeMap<String, Node>) -> Leaving {
        let mut kept = self.needed_by(claims);
        let is = |name: &String, test: fn(&Node) -> bool| nodes.get(name).is_some_and(test);
        let booting = self.dropped_nodes.iter().filter(|it| is(it, |node| node.power == Power::PoweringUp));
        kept.dropped_nodes.extend(booting.cloned());
        let live = self.reshaped_nodes.iter().filter(|it| is(it, |node| node.cloud && node.is_live()));
        kept.reshaped_nodes.extend(live.cloned());
        kept
    }

    /// The names, for a message.
    pub fn describe(&self) -> String {
        let nodes = Some(hostlist::compress_sorted(self.nodes())).filter(|list| !list.is_empty());
        let partitions = self.partitions.iter().map(|name| format!("the partition {name}"));
        nodes.into_iter().chain(partitions).collect::<Vec<_>>().join(" and ")
    }
}

/// Puts the old lines of all that is `kept` into `files`. It is a part of `leaving`.
pub fn keep(files: &mut [File], installed: &Installed, leaving: &Leaving, kept: &Leaving) {
    if kept.is_empty() {
        return;
    }
    for file in files {
        let (groups, more): (Vec<&Line>, Vec<Line>) = match file.kind {
            FileKind::Cgroup => continue,
            FileKind::Topology if !file.is_needed() => continue,
            FileKind::Gres => {
                (Vec::new(), installed.gres.iter().filter_map(|it| narrowed(it, kept)).collect())
            }
            FileKind::Topology => (installed.topology.iter().collect(), Vec::new()),
            FileKind::Slurm | FileKind::Fragment => {
                let old = &installed.main;
                let groups = old.partitions.values().chain(old.node_sets.values());
                (groups.collect(), old_lines(old, &file.body, leaving, kept))
            }
        };
        let mut missing = groups.clone();
        let mut body = String::new();
        for text in file.body.lines() {
            let Some(mut line) = read_lines(text, "").pop().filter(|line| !line.pairs.is_empty()) else {
                body += &format!("{text}\n");
                continue;
            };
            let before = line.clone();
            let names = line.names("NodeName");
            if names.iter().any(|name| kept.has_node(name)) {
                let Some(rest) = only(&line, |name| !kept.has_node(name)) else { continue };
                line = rest;
            } else if let Some(old) = groups.iter().find(|old| old.pairs.first() == line.pairs.first()) {
                missing.retain(|it| it != old);
                let staying = old.names("Nodes").into_iter().filter(|it| kept.dropped_nodes.contains(it));
                let all: Vec<_> = line.names("Nodes").into_iter().chain(staying).collect();
                if all.len() > line.names("Nodes").len() {
                    line.set("Nodes", hostlist::compress(all));
                }
            }
            body += &format!("{}\n", if line == before { text.to_owned() } else { line.text() });
        }
        let switches = missing.into_iter().filter(|_| file.kind == FileKind::Topology).filter_map(|old| {
            let mut switch = old.clone();
            let nodes: Vec<_> =
                old.names("Nodes").into_iter().filter(|it| kept.dropped_nodes.contains(it)).collect();
            switch.set("Nodes", hostlist::compress(&nodes));
            (!nodes.is_empty()).then_some(switch)
        });
        let heading = "Kept until their jobs have ended; `slurm-azbatch apply` then removes them";
        let old_lines = line::section(heading, more.into_iter().chain(switches).map(|line| line.text()));
        file.body = body + &old_lines;
    }
}

/// The lines of slurm.conf that the new `body` lacks.
fn old_lines(old: &Declared, body: &str, leaving: &Leaving, kept: &Leaving) -> Vec<Line> {
    let new = Declared::of(&read_lines(body, ""));
    let lacked = NEEDED_BY_NODES.iter().filter(|key| new.setting(key).is_none());
    let mut lines: Vec<Line> = lacked.filter_map(|key| old.line_of(key)).cloned().collect();

    for names in [&kept.dropped_nodes, &kept.reshaped_nodes] {
        let mut done: Vec<&Line> = Vec::new();
        for old_line in names.iter().filter_map(|name| old.nodes.get(name)) {
            if done.contains(&&**old_line) {
                continue;
            }
            done.push(old_line);
            let Some(mut line) = only(old_line, |name| names.contains(name)) else { continue };
            let mut listed = features(old_line);
            listed.retain(|feature| *feature != OLD_SHAPE);
            listed.extend(std::ptr::eq(names, &kept.reshaped_nodes).then_some(OLD_SHAPE));
            if line.get("State") == Some("CLOUD") && line.get("Features").is_some() {
                line.set("Features", listed.join(","));
            }
            lines.push(line);
        }
    }

    let is_declared =
        |name: &String| !leaving.dropped_nodes.contains(name) || kept.dropped_nodes.contains(name);
    for mut line in kept.partitions.iter().filter_map(|name| old.partitions.get(name)).cloned() {
        let nodes: Vec<_> = line.names("Nodes").into_iter().filter(is_declared).collect();
        let sets = nodes.iter().filter(|name| !new.node_sets.contains_key(*name));
        lines.extend(sets.filter_map(|name| old.node_sets.get(name)).cloned());
        line.set("Nodes", hostlist::compress(nodes));
        line.set("Default", "NO");
        line.set("State", "DRAIN");
        lines.push(line);
    }
    lines
}

fn narrowed(line: &Line, kept: &Leaving) -> Option<Line> {
    only(line, |name| kept.has_node(name))
}

/// A NodeName line for just some of its nodes; `None` if none is left.
fn only(line: &Line, wanted: impl Fn(&str) -> bool) -> Option<Line> {
    let (names, mut part) = (line.names("NodeName"), line.clone());
    // Slurm pairs these lists with the names by position.
    for key in ["NodeName", "NodeAddr", "NodeHostname", "BcastAddr"] {
        let values = line.names(key);
        if values.len() == names.len() {
            let values = values.into_iter().zip(&names).filter(|(_, name)| wanted(name));
            part.set(key, hostlist::compress(values.map(|(value, _)| value)));
        }
    }
    names.iter().any(|name| wanted(name)).then_some(part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::genconf::tests::case;

    /// The bodies of the files for `new`, over those for `old`, while one job needs these.
    fn kept_for(old: &str, new: &str, nodes: &str, partition: &str) -> String {
        let lines_of = |kind| read_lines(&case(old).file(kind).text(), "");
        let (gres, topology) = (lines_of(FileKind::Gres), lines_of(FileKind::Topology));
        let installed = Installed { main: Declared::of(&lines_of(FileKind::Slurm)), gres, topology };
        let mut files = case(new).run().unwrap().0.files;
        let leaving = Leaving::between(&installed.main, &Declared::of(&read_lines(&files[3].body, "")));
        let (nodes, partitions) = (hostlist::expand(nodes).unwrap(), vec![partition.to_owned()]);
        let kept = leaving.needed_by(&[Claim { nodes, partitions, ..Claim::default() }]);
        keep(&mut files, &installed, &leaving, &kept);
        files.into_iter().map(|file| file.body).collect()
    }

    const PLAIN: &str =
        "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\n[partitions.p]\npools = ['a']\n";

    #[track_caller]
    fn assert_starts(text: &str, openings: &[&str]) {
        for opening in openings {
            assert!(text.lines().any(|line| line.starts_with(opening)), "no {opening} in\n{text}");
        }
    }

    #[test]
    fn a_dropped_node_keeps_its_gpus_its_switch_and_its_closed_partition() {
        let gpus = "[pools.g]\nvm_size = 'Standard_NC24rs_v3'\nmax_nodes = 3\n[partitions.q]\npools = ['g']";
        let text = kept_for(&format!("{PLAIN}{gpus}"), &PLAIN.replace("F8s_v2", "HC44rs"), "g-1", "q");
        assert_starts(&text, &["NodeName=g-1 State=CLOUD CPUs=24", "NodeName=g-1 Name=gpu", "GresTypes=gpu"]);
        assert_starts(&text, &["SwitchName=azbatch-g-0 Nodes=g-1"]);
        assert_starts(&text, &["PartitionName=q Nodes=g-1 "]);
        assert!(text.contains("State=DRAIN") && !text.contains("g-[") && !text.contains(OLD_SHAPE), "{text}");
    }

    #[test]
    fn a_dropped_node_stays_in_a_partition_that_stays() {
        let text = kept_for(PLAIN, &PLAIN.replace("= 4", "= 2"), "a-3", "p");
        assert_starts(
            &text,
            &["NodeName=a-[0-1] ", "NodeName=a-3 ", "PartitionName=p Nodes=a-[0-1,3] Default=YES"],
        );
    }

    #[test]
    fn a_busy_node_keeps_its_old_shape_and_is_marked() {
        let text = kept_for(PLAIN, &PLAIN.replace("F8s", "F16s"), "a-1", "p");
        assert_starts(&text, &["NodeName=a-[0,2-3] State=CLOUD CPUs=16", "NodeName=a-1 State=CLOUD CPUs=8"]);
        assert_starts(&text, &["PartitionName=p Nodes=a-[0-3] "]);
        assert_eq!(text.matches(OLD_SHAPE).count(), 1);
    }

    #[test]
    fn a_node_of_the_sites_lines_keeps_its_own_address() {
        let line = read_lines("NodeName=n[1-3] NodeAddr=10.0.0.[7-9]", "").remove(0);
        assert_eq!(only(&line, |name| name == "n2").unwrap().text(), "NodeName=n2 NodeAddr=10.0.0.8");
    }
}
