//! The PartitionName lines.

use super::cluster::Cluster;
use super::line::{self, Pairs, clock_time, seconds};
use super::node_set::ShapedSet;
use super::settings;
use super::site::defaults;
use super::site_files::OUR_PREFIX;
use crate::config::{Mistake, Partition};
use crate::hostlist;
use crate::release::Release;

pub(super) fn render(cluster: &Cluster, warnings: &mut Vec<Mistake>) -> Result<String, Mistake> {
    let mut lines = Vec::new();
    for (index, partition) in cluster.config.partitions.iter().enumerate() {
        let sets: Vec<&ShapedSet> =
            partition.node_sets.iter().filter_map(|id| cluster.sets[id.0].as_ref()).collect();
        let mut nodes: Vec<String> = if partition.dynamic {
            lines.extend(dynamic_preamble(partition, &sets));
            vec![node_set_name(partition)]
        } else {
            sets.iter().map(|set| set.hostlist()).collect()
        };
        nodes.extend(partition.nodes.iter().cloned());

        let mut pairs = Pairs::default();
        pairs.set("PartitionName", &partition.name);
        pairs.list("Nodes", nodes);
        // A site with a slurm.conf of its own has its default partition there.
        let obvious = cluster.config.partitions.len() == 1 || (partition.implied && index == 0);
        let is_default = partition.default.unwrap_or(obvious && !cluster.target.fragment);
        pairs.set_some("Default", is_default.then_some("YES"));
        job_defaults(cluster, partition, &sets, &mut pairs, warnings)?;
        policies(cluster, partition, &mut pairs);
        pairs.apply(&partition.options);
        defaults::undo_for_partition(cluster, &mut pairs)?;
        lines.push(pairs.one_line());
        warnings.extend(partition_warnings(cluster, partition, &sets));
    }
    lines.extend(for_pools_in_no_partition(cluster, warnings)?);
    if cluster.wants_preemption() && cluster.config.slurm.site.declaring("PartitionName").next().is_some() {
        // The partitions of `lines` follow, and would inherit the mode that we set for the cluster.
        lines.extend((!cluster.target.fragment).then(|| "PartitionName=DEFAULT PreemptMode=OFF".to_owned()));
    }
    Ok(line::section("Partitions", lines))
}

/// Only a partition can give some nodes a SuspendTime. So the pools that have none of ours share a closed one.
fn for_pools_in_no_partition(
    cluster: &Cluster,
    warnings: &mut Vec<Mistake>,
) -> Result<Option<String>, Mistake> {
    let config = cluster.config;
    let mut nodes = Vec::new();
    for set in cluster.sets() {
        let (id, name) = (set.node_set.id, &set.node_set.name);
        if config.partitions.iter().any(|partition| partition.node_sets.contains(&id)) {
            continue;
        }
        if cluster.is_taken_in(id) {
            nodes.push(set.hostlist());
        } else if !config
            .node_sets
            .iter()
            .any(|other| other.fallback.iter().any(|listed| listed.contains(&id)))
        {
            let message = "no job can reach this pool; list it in the `pools` of a [partitions.*] table";
            warnings.push(Mistake::at(&["pools", name], message));
        }
    }
    if nodes.is_empty() {
        return Ok(None);
    }
    let mut pairs = Pairs::default();
    pairs.set("PartitionName", format!("{OUR_PREFIX}power"));
    pairs.list("Nodes", nodes);
    pairs.set("Hidden", "YES");
    pairs.set("SuspendTime", line::idle_seconds(settings::suspend_time(config)));
    pairs.set("State", "INACTIVE");
    defaults::undo_for_partition(cluster, &mut pairs)?;
    Ok(Some(pairs.one_line()))
}

fn node_set_name(partition: &Partition) -> String {
    format!("{}-dynamic", partition.name)
}

/// Slurm's NodeSet line that gathers a dynamic partition's nodes, and the commands that add such nodes.
fn dynamic_preamble(partition: &Partition, sets: &[&ShapedSet]) -> Vec<String> {
    let name = &partition.name;
    let commands =
        sets.iter().map(|set| format!("#   scontrol create {}", set.line("NAME", Some(name), 0).one_line()));
    let node_set = format!("NodeSet={} Feature={name}", node_set_name(partition));
    [format!("# To add a node to {name}:")].into_iter().chain(commands).chain([node_set]).collect()
}

/// Sets defaults that every node of the partition can meet, so that they shut no node set out.
fn job_defaults(
    cluster: &Cluster,
    partition: &Partition,
    sets: &[&ShapedSet],
    pairs: &mut Pairs,
    warnings: &mut Vec<Mistake>,
) -> Result<(), Mistake> {
    // A default that the site has set is left out: a partition's would override it, and Slurm takes only one
    // kind of default memory.
    let site_sets = |key| cluster.config.slurm.settings.get(key).or(partition.options.get(key)).is_some();

    let ours = sets.iter().map(|set| set.shape.memory_mib / u64::from(set.shape.cpus));
    match ours.chain(site_memory_per_cpu(cluster, partition)?).min() {
        _ if site_sets("DefMemPerCPU") || site_sets("DefMemPerNode") => {}
        Some(0) => warnings.push(Mistake::at(
            &["partitions", &partition.name, "nodes"],
            "a node has no RealMemory, so each job here takes all of a node's memory; add it to the node's line",
        )),
        least => pairs.set_some("DefMemPerCPU", least),
    }

    let cpus_per_gpu = sets.iter().filter_map(|set| {
        let cores = set.shape.cores.checked_div(set.shape.gpu_count())?;
        Some((cores * set.shape.cpus / set.shape.cores).max(1))
    });
    pairs.set_some("DefCpuPerGPU", cpus_per_gpu.min().filter(|_| !site_sets("DefCpuPerGPU")));
    Ok(())
}

/// For each of the partition's own nodes that `lines` declares.
fn site_memory_per_cpu(cluster: &Cluster, partition: &Partition) -> Result<Vec<u64>, Mistake> {
    let mistake = |message| Mistake::at(&["partitions", &partition.name, "nodes"], message);
    let mut memory = Vec::new();
    for name in hostlist::expand(&partition.nodes.join(",")).map_err(|error| mistake(error.to_string()))? {
        match cluster.site.memory_per_cpu(&name, &cluster.own) {
            Some(mib) => memory.push(mib),
            None if cluster.has_unseen_nodes() || cluster.config.slurm.site.has_node_set(&name) => {}
            None => {
                return Err(mistake(format!(
                    "{name} is not one of the site's nodes; declare it in [slurm] `lines`"
                )));
            }
        }
    }
    Ok(memory)
}

fn policies(cluster: &Cluster, partition: &Partition, pairs: &mut Pairs) {
    pairs.set("MaxTime", partition.max_time.map_or("INFINITE".to_owned(), clock_time));
    pairs.set_some("DefaultTime", partition.default_time.map(clock_time));
    pairs.set_some("PriorityTier", partition.priority_tier);
    // Left unset, it would inherit the cluster's mode, and its jobs would be preempted.
    let any_preempts = cluster.wants_preemption() || cluster.sites_preempt_type().is_some();
    pairs.set_some("PreemptMode", partition.preempt_mode.or(any_preempts.then_some("OFF")));
    pairs.set_some("OverSubscribe", partition.oversubscribe.as_ref());

    let needs_own_time = cluster.has_unseen_nodes() && !partition.node_sets.is_empty();
    let suspend_time =
        partition.times.suspend_time.or(needs_own_time.then(|| settings::suspend_time(cluster.config)));
    pairs.set_some("SuspendTime", suspend_time.map(line::idle_seconds));
    pairs.set_some("ResumeTimeout", partition.times.resume_timeout.map(seconds));
    pairs.set_some("SuspendTimeout", partition.times.suspend_timeout.map(seconds));
    pairs.set("State", "UP");
}

fn partition_warnings(cluster: &Cluster, partition: &Partition, sets: &[&ShapedSet]) -> Vec<Mistake> {
    let key = |key| ["partitions", partition.name.as_str(), key];
    let needed = settings::needed_resume_timeout(cluster.config, sets.iter().map(|set| set.node_set));
    let short =
        settings::short_resume_timeout(&key("resume_timeout"), partition.times.resume_timeout, needed);
    let mut warnings = Vec::from_iter(short);
    if cluster.target.release < Release(23, 2)
        && sets.iter().any(|set| set.node_set.weight.unwrap_or(1) != sets[0].node_set.weight.unwrap_or(1))
    {
        let message = "Slurm 22.05 ignores Weight among nodes that are off, and goes by fit and then by name; \
            name the preferred pool so that it sorts first and give GPU pools their own partition, or use 23.02";
        warnings.push(Mistake::at(&key("pools"), message));
    }
    let has_gpus = sets.iter().any(|set| set.shape.gpus.is_some());
    if partition.dynamic && has_gpus && cluster.config.slurm.site.gres_conf.is_empty() {
        let message = "a node that gres.conf does not name reports no GPUs; add a line such as \
            \"NodeName=d-[1-9] Name=gpu File=/dev/nvidia0\" to [slurm] `lines`";
        warnings.push(Mistake::at(&key("dynamic"), message));
    }
    let joins = |set: &&ShapedSet| set.features().contains(&partition.name);
    if partition.dynamic
        && let Some(set) = cluster.declared_sets().find(joins)
    {
        let message = format!(
            "the nodes of pool {} have the partition's name as a feature, so they join it too; rename one",
            set.node_set.name
        );
        warnings.push(Mistake::at(&key("dynamic"), message));
    }
    if partition.dynamic && cluster.has_topology() {
        let message = "a node that topology.conf does not name runs no job; name the dynamic nodes in a switch, \
            or set `inter_node = false` on the RDMA pools";
        warnings.push(Mistake::at(&key("dynamic"), message));
    }
    warnings
}
