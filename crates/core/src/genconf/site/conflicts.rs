//! What cannot be squared between the config and a site's own files. Each refusal names the site's line.

use std::collections::HashSet;

use crate::config::Mistake;
use crate::genconf::cluster::Cluster;
use crate::genconf::joining::bars_vms;
use crate::genconf::site_files::{OUR_PREFIX, is_our_include, node_set_name};
use crate::genconf::syntax::Line;
use crate::hostlist;
use crate::release::Release;

type Checked = Result<(), Mistake>;

/// Programs that slurmd runs, on a VM as on any other node.
const NODE_PROGRAMS: [&str; 5] = ["Prolog", "Epilog", "TaskProlog", "TaskEpilog", "HealthCheckProgram"];

pub fn check(cluster: &Cluster, warnings: &mut Vec<Mistake>) -> Checked {
    lines(cluster, warnings)?;
    identity(cluster)?;
    names(cluster)?;
    reach(cluster)?;
    preemption(cluster)?;
    topology(cluster)?;
    gres(cluster)
}

fn refuse(line: Option<&Line>, message: impl Into<String>) -> Checked {
    line.map_or(Ok(()), |line| Err(line.mistake(message)))
}

fn own_hostlist(cluster: &Cluster) -> String {
    hostlist::compress_sorted(cluster.own.nodes.keys())
}

fn lines(cluster: &Cluster, warnings: &mut Vec<Mistake>) -> Checked {
    let site = &cluster.target.site;
    refuse(
        site.slurm_conf.iter().chain(&site.gres).chain(&site.topology).find(|line| line.pairs.is_empty()),
        "Slurm cannot read this line; write it as Key=value in plain text, with ordinary spaces and line ends and \
         no byte order mark",
    )?;
    refuse(
        site.slurm_conf.iter().filter(|line| is_our_include(line)).nth(1),
        "azbatch.conf is included twice; remove one",
    )?;
    for line in &site.slurm_conf {
        let Some((folder, name)) = line.declares("Include").and_then(|path| path.rsplit_once('/')) else {
            continue;
        };
        let cause = "slurmctld sends VMs only the files that are included by their name alone";
        if !folder.starts_with('/') || format!("{folder}/").starts_with(&format!("{}/", site.folder)) {
            let fix = format!("keep it beside slurm.conf, and write `Include {name}`");
            return Err(line.mistake(format!("{cause}; {fix}")));
        }
        warnings.push(line.mistake(format!("{cause}; see that their image or a mount has this one")));
    }
    for (key, value) in cluster.own.all_settings().filter(|(key, it)| cluster.own.setting(key) == Some(it)) {
        let line = cluster.own.line_of(key);
        bars_vms(key, value).map_or(Ok(()), |message| refuse(line, message))?;
        if NODE_PROGRAMS.iter().any(|it| it.eq_ignore_ascii_case(key)) && value.starts_with('/') {
            let message = format!("VMs run this {key} too; see that their image or a mount has {value}");
            warnings.extend(line.map(|line| line.mistake(message)));
        }
    }
    Ok(())
}

/// VMs are set up from the config alone, so it must say what the site's file says.
fn identity(cluster: &Cluster) -> Checked {
    let Cluster { config, own, .. } = cluster;
    let Some(named) = own.line_of("ClusterName") else { return Ok(()) };
    if let Some(name) = own.setting("ClusterName").filter(|it| !it.eq_ignore_ascii_case(&config.cluster)) {
        return Err(named.mistake(format!(
            "this cluster is {name}, and the config is for {}; set `cluster = {name:?}`, or move this file away \
             to have a new one written",
            config.cluster
        )));
    }
    let port = config.slurm.settings.get("SlurmctldPort").unwrap_or("6817");
    let first = |ports: &str| ports.split('-').next().map(str::to_owned);
    for (key, default, ours) in [("SlurmUser", "root", config.slurm.user()), ("SlurmctldPort", "6817", port)]
    {
        let theirs = own.setting(key).or(config.slurm.settings.get(key)).unwrap_or(default);
        if theirs != ours && (key == "SlurmUser" || first(theirs) != first(ours)) {
            return Err(own.line_of(key).unwrap_or(named).mistake(format!(
                "{key} is {theirs} here, and VMs would be told {ours}; add {key} = {theirs:?} to [slurm] `settings`"
            )));
        }
    }
    let is_dynamic = config.partitions.iter().any(|partition| partition.dynamic);
    refuse(
        own.line_of("SelectType")
            .filter(|_| is_dynamic && own.setting("SelectType") != Some("select/cons_tres")),
        "a dynamic partition needs select/cons_tres; use that, or remove `dynamic`",
    )
}

fn names(cluster: &Cluster) -> Checked {
    let Cluster { config, own, .. } = cluster;
    for (name, line) in &own.nodes {
        if let Some(set) = config.node_set_of(name) {
            let message = format!("{name} is also a node of pool {}; give that another `prefix`", set.name);
            return Err(line.mistake(message));
        }
    }
    for partition in &config.partitions {
        let name = &partition.name;
        let fix = match (partition.implied, partition.node_sets.first()) {
            (false, Some(&set)) => {
                format!("rename that, or remove it and add {} to the Nodes here", node_set_name(&config[set]))
            }
            (false, None) => "rename that".to_owned(),
            (true, _) => "put the pools in a [partitions.*] table of another name".to_owned(),
        };
        refuse(own.partitions.get(name), format!("the config has a partition {name} too; {fix}"))?;
        refuse(
            own.partitions.values().find(|line| partition.default == Some(true) && line.says_yes("Default")),
            format!("this is the default partition, and the config makes {name} that; remove one of them"),
        )?;
    }
    Ok(())
}

/// A partition of the site's has our nodes only if it names them.
fn reach(cluster: &Cluster) -> Checked {
    let Cluster { config, own, .. } = cluster;
    let instead = own_hostlist(cluster);
    let used = |name: &&String| own.partitions.values().any(|line| line.names("Nodes").contains(name));
    let used_sets = || own.node_sets.iter().filter(|(name, _)| used(name)).map(|(_, line)| line);
    let our_sets: Vec<_> = config.node_sets.iter().map(node_set_name).collect();
    for line in own.partitions.values().chain(used_sets()) {
        for name in line.names("Nodes") {
            if name.eq_ignore_ascii_case("ALL") {
                return Err(line.mistake(format!(
                    "Nodes=ALL would take in the pools, so that a job here could buy VMs; write Nodes={}",
                    if instead.is_empty() { "\"\"" } else { &instead }
                )));
            }
            let is_known = own.nodes.contains_key(&name) || own.node_sets.contains_key(&name);
            if is_known || our_sets.contains(&name) || config.node_set_of(&name).is_some() {
                continue;
            }
            let prefix = name.rsplit_once('-').map(|(prefix, _)| prefix);
            if let Some(set) = config.node_sets.iter().find(|set| Some(&*set.prefix) == prefix) {
                let (pool, whole) = (&set.name, node_set_name(set));
                return Err(line.mistake(format!("pool {pool} has no node {name}; name the pool as {whole}")));
            } else if name.starts_with(OUR_PREFIX) {
                return Err(line.mistake(format!("the config has no pool for {name}; remove it here")));
            }
        }
    }
    for line in used_sets() {
        let Some(feature) = line.get("Feature") else { continue };
        if let Some(set) = cluster.sets().find(|set| set.features().iter().any(|it| it == feature)) {
            return Err(line.mistake(format!(
                "pool {} has the feature {feature} too, so a job in this set's partitions could buy VMs; \
                 list the set's nodes with Nodes=, or rename the feature",
                set.node_set.name
            )));
        }
    }
    let exempt = own.setting("SuspendExcParts").unwrap_or_default().split(',');
    match exempt.into_iter().find(|name| cluster.shared_partitions.contains_key(*name)) {
        Some(name) => refuse(
            own.line_of("SuspendExcParts"),
            format!("the VMs in {name} would never be released; remove it, as your own nodes stay up anyway"),
        ),
        None => Ok(()),
    }
}

fn preemption(cluster: &Cluster) -> Checked {
    let Cluster { config, own, .. } = cluster;
    if !cluster.wants_preemption() {
        return Ok(());
    }
    let has_gangs = own.setting("PreemptMode").is_some_and(|it| it.to_ascii_uppercase().contains("GANG"));
    let suspends = config.partitions.iter().any(|partition| partition.preempt_mode == Some("SUSPEND"));
    refuse(
        own.line_of("PreemptMode").or(own.line_of("ClusterName")).filter(|_| suspends && !has_gangs),
        "`preempt_mode = \"suspend\"` needs gang scheduling on the whole cluster; set PreemptMode=SUSPEND,GANG \
         in this file, or use \"requeue\"",
    )?;
    match cluster.sites_preempt_type() {
        Some(kind) if kind.ends_with("partition_prio") => Ok(()),
        Some(kind) => refuse(
            own.line_of("PreemptType"),
            format!("`preempt_mode` goes by partition, and {kind} does not; remove it from the config"),
        ),
        None => refuse(
            own.partitions
                .values()
                .find(|line| !line.get("PreemptMode").is_some_and(|it| it.eq_ignore_ascii_case("OFF"))),
            "the config's `preempt_mode` would make this partition's jobs preemptible too; put \
             `PartitionName=DEFAULT PreemptMode=OFF` above your partitions",
        ),
    }
}

fn topology(cluster: &Cluster) -> Checked {
    let Cluster { config, own, target, .. } = cluster;
    if let Some(yaml) = target.site.topology_yaml.as_ref().filter(|_| target.release >= Release(25, 5))
        && let Some(partition) = config
            .partitions
            .iter()
            .find(|it| !it.node_sets.is_empty() && it.options.get("Topology").is_none())
    {
        let message = format!(
            "Slurm reads this in place of topology.conf, which has the pools' switches; give the pools a topology \
             here, with a switch for each RDMA pool, and name it in [partitions.{}] `options.Topology`",
            partition.name
        );
        return Err(Mistake::in_file(yaml.clone(), message));
    }
    let plugin = own.setting("TopologyPlugin").unwrap_or("none");
    let wants_switches = cluster.declared_sets().any(|set| set.own_switch);
    if ["none", "default", "flat"].iter().any(|it| plugin.ends_with(it)) {
        return refuse(
            target.site.topology.first().filter(|_| wants_switches && own.line_of("ClusterName").is_some()),
            "RDMA pools need topology/tree, which would bring this unused line into force; remove it, or set \
             TopologyPlugin=topology/tree yourself",
        );
    }
    let in_blocks: HashSet<_> = target.site.topology.iter().flat_map(|line| line.names("Nodes")).collect();
    let placed =
        || cluster.declared_sets().flat_map(|it| it.node_set.node_names()).all(|it| in_blocks.contains(&it));
    refuse(
        own.line_of("TopologyPlugin").filter(|_| !plugin.ends_with("tree") && !placed()),
        format!(
            "only switches are written for the pools, which {plugin} does not read; add their nodes to \
                 topology.conf yourself"
        ),
    )
}

/// slurmd does not start if a device that gres.conf gives its node is missing.
fn gres(cluster: &Cluster) -> Checked {
    let is_for_all = |line: &&Line| {
        line.get("NodeName").is_none() && line.get("File").or(line.get("MultipleFiles")).is_some()
    };
    let nodes = cluster.own.nodes.iter().filter(|(_, node)| node.get("Gres").is_some()).map(|(name, _)| name);
    let nodes = Some(hostlist::compress_sorted(nodes)).filter(|list| !list.is_empty());
    refuse(
        cluster
            .target
            .site
            .gres
            .iter()
            .find(is_for_all)
            .filter(|_| cluster.own.line_of("ClusterName").is_some()),
        format!(
            "this line holds for every node, and a VM without the device would not start; begin it with NodeName={}",
            nodes.as_deref().unwrap_or("<your nodes>")
        ),
    )
}
