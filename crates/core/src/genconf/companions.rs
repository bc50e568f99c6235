//! The files beside slurm.conf: gres.conf, topology.conf and cgroup.conf.

use std::collections::HashSet;

use super::cluster::Cluster;
use super::line::{Pairs, join_lines};
use super::syntax::Line;
use crate::config::Mistake;
use crate::config::site::value_of;
use crate::hostlist;

/// The switch of every node that has no other, so that a job may span them.
const COMMON_SWITCH: &str = "azbatch";

pub(super) fn gres(cluster: &Cluster) -> String {
    // A site's AutoDetect holds for every node, and slurmd does not start without the library that it names.
    let detects = |line: &Line| line.get("AutoDetect").is_some() && line.get("NodeName").is_none();
    let site_detects = cluster.target.fragment && cluster.target.site.gres.iter().any(detects);
    let ours = cluster.declared_sets().filter(|set| site_detects || set.shape.gpus.is_some()).map(|set| {
        let mut pairs = Pairs::default();
        pairs.set("NodeName", set.hostlist());
        pairs.set_some("AutoDetect", site_detects.then_some("off"));
        if let Some(gpus) = &set.shape.gpus {
            pairs.set("Name", "gpu");
            pairs.set_some("Type", gpus.model.as_ref());
            pairs.set("File", &gpus.devices);
        }
        pairs.one_line()
    });
    join_lines(ours.chain(cluster.config.slurm.site.gres_conf.iter().cloned()))
}

/// One switch for each tightly coupled node set. They have no parent, so Slurm keeps a job under one of them.
pub(super) fn topology(cluster: &Cluster, warnings: &mut Vec<Mistake>) -> String {
    let site_lines = &cluster.config.slurm.site.topology_conf;
    let site_lists = site_lines.iter().filter_map(|line| value_of(line, "Nodes"));
    let installed = &cluster.target.site.topology;
    let placed: HashSet<String> = (site_lists.flat_map(|list| hostlist::expand(list).unwrap_or_default()))
        .chain(installed.iter().flat_map(|line| line.names("Nodes")))
        .collect();
    if !cluster.has_topology() && placed.is_empty() {
        return String::new();
    }
    if cluster.has_unseen_nodes() && placed.is_empty() && cluster.own.nodes.is_empty() {
        let message = "RDMA pools need topology/tree, under which a node without a switch runs no job; \
            put the site's own nodes under a switch in topology.conf";
        warnings.push(Mistake::at(&["pools"], message));
    }

    let mut lines = Vec::new();
    let mut common = Vec::new();
    for set in cluster.declared_sets() {
        let nodes = match placed.is_empty() {
            true => set.hostlist(),
            false => hostlist::compress(set.node_set.node_names().filter(|name| !placed.contains(name))),
        };
        if set.own_switch && !nodes.is_empty() {
            let first = format!("{}-{}", set.node_set.prefix, set.node_set.first_index);
            lines.push(format!("SwitchName={COMMON_SWITCH}-{first} Nodes={nodes}"));
        } else {
            common.push(nodes);
        }
    }
    common.push(hostlist::compress(cluster.site.names.iter().filter(|name| !placed.contains(*name))));
    // Where it is we who switch topology/tree on, the site's nodes have no switch yet.
    if installed.is_empty() {
        common
            .push(hostlist::compress_sorted(cluster.own.nodes.keys().filter(|name| !placed.contains(*name))));
    }
    common.retain(|nodes| !nodes.is_empty());
    if !common.is_empty() {
        lines.push(format!("SwitchName={COMMON_SWITCH} Nodes={}", common.join(",")));
    }
    join_lines(lines.into_iter().chain(site_lines.iter().cloned()))
}

pub(super) fn cgroup(cluster: &Cluster) -> String {
    let mut pairs = Pairs::default();
    for key in ["ConstrainCores", "ConstrainRAMSpace", "ConstrainDevices"] {
        pairs.set(key, "yes");
    }
    pairs.apply(&cluster.config.slurm.cgroup);
    join_lines(pairs.render())
}
