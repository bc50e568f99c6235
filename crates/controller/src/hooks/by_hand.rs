//! A hook that a person runs must bring Slurm along, since Slurm's power state is what decides.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};

use azbatch_core::config::Config;
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::{BadInput, JobState, Node, NodeUpdate, Power, Slurm};

use crate::cluster_name::{self, OtherCluster};

/// Slurm's view of those of `names` that are ours.
pub fn look_up(config: &Config, slurm: &impl Slurm, names: &[String]) -> Result<BTreeMap<String, Node>> {
    cluster_name::check(config, slurm).map_err(|error| match error.downcast::<OtherCluster>() {
        Ok(mismatch) => BadInput(mismatch.to_string()).into(),
        Err(error) => error,
    })?;
    let mut known = slurm.nodes()?;
    let (mut ours, mut unknown) = (BTreeMap::new(), Vec::new());
    for name in names {
        match (known.remove(name), config.node_set_of(name)) {
            (Some(node), pool) if pool.is_some() || node.dynamic_cloud => {
                drop(ours.insert(name.clone(), node))
            }
            (None, Some(_)) => unknown.push(name),
            _ => log::warn!("skipping {name}: no pool has that node"),
        }
    }
    ensure!(
        unknown.is_empty(),
        "Slurm does not know {}; run `slurm-azbatch apply`",
        compress_sorted(unknown)
    );
    Ok(ours)
}

/// `patient` says that someone will stay to power up the nodes that are still powering down.
pub fn power_up(slurm: &impl Slurm, nodes: &BTreeMap<String, Node>, patient: bool) -> Result<()> {
    let leaving = those(nodes, |node| node.power == Power::PoweringDown);
    if !leaving.is_empty() && !patient {
        bail!(
            "Slurm is still powering down {}; try again later, or pass --wait. Nothing was changed",
            compress_sorted(leaving)
        );
    }
    update(slurm, &those(nodes, |node| node.power == Power::Off), &NodeUpdate::PowerUp)
}

pub fn power_down(slurm: &impl Slurm, nodes: &BTreeMap<String, Node>, force: bool) -> Result<()> {
    // Slurm 22.05 shows the node of a suspended job as idle.
    let running = slurm.jobs()?.into_iter().filter(|job| job.state == JobState::Running);
    let occupied: HashSet<String> = running.flat_map(|job| job.nodes).collect();
    let busy = nodes.iter().filter(|(name, node)| node.has_job() || occupied.contains(*name));
    let busy: Vec<_> = busy.map(|(name, _)| name).collect();
    if !busy.is_empty() && !force {
        bail!(
            "there are jobs on {}; pass --force to requeue or end them. Nothing was changed",
            compress_sorted(busy)
        );
    }
    // A job may have started since we looked, and the gentle form lets it end. But Slurm would hold
    // that form back until a booting node had come up.
    let at_once = |node: &Node| node.power == Power::PoweringUp || (force && node.power == Power::On);
    update(slurm, &those(nodes, at_once), &NodeUpdate::PowerDownForce)?;
    let gently = those(nodes, |node| node.power == Power::On && !force);
    update(slurm, &gently, &NodeUpdate::PowerDownWhenIdle)
}

fn those(nodes: &BTreeMap<String, Node>, test: impl Fn(&Node) -> bool) -> Vec<String> {
    nodes.iter().filter(|(_, node)| test(node)).map(|(name, _)| name.clone()).collect()
}

fn update(slurm: &impl Slurm, names: &[String], update: &NodeUpdate) -> Result<()> {
    if names.is_empty() { Ok(()) } else { slurm.update_nodes(names, update) }
}
