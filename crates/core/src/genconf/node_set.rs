//! A node set as Slurm sees it: names, a shape and features.

use super::joining;
use super::line::Pairs;
use crate::config::{self, Config, Mistake, NodeSet, Partition};
use crate::shapes::{self, Shape, ShapeError, VmSize};

/// The most VMs that Batch gives a pool with inter-node communication.
pub const MOST_COUPLED_VMS: u32 = 100;

/// What is known of a node set's VMs before the config's overrides.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// The size's name, from the config or from Batch.
    pub vm_size: Option<String>,
    /// The size's listing, adjusted to the pool's hardware profile.
    pub listed: Option<VmSize>,
    /// Listed names that are like `vm_size`, when that is not listed.
    pub nearest: Vec<String>,
    /// Whether the Batch pool has inter-node communication, if Batch was asked.
    pub inter_node: Option<bool>,
}

impl Hardware {
    /// Looks `vm_size` up in Azure's list, and then in the built-in table.
    pub fn of_size(vm_size: &str, from_azure: &[VmSize]) -> Hardware {
        let in_azure = from_azure.iter().find(|size| size.name.eq_ignore_ascii_case(vm_size));
        let listed = in_azure.or(VmSize::built_in(vm_size)).cloned();
        let nearest = match listed {
            Some(_) => Vec::new(),
            None => shapes::nearest_sizes(
                vm_size,
                VmSize::all_built_in().map(|size| -> &VmSize { size }).chain(from_azure),
            ),
        };
        Hardware {
            vm_size: Some(listed.as_ref().map_or(vm_size, |size| &size.name).to_owned()),
            listed,
            nearest: nearest.into_iter().map(str::to_owned).collect(),
            inter_node: None,
        }
    }
}

pub struct ShapedSet<'a> {
    pub node_set: &'a NodeSet,
    pub hardware: &'a Hardware,
    pub shape: Shape,
    /// It gets a switch of its own in topology.conf, so that no job spans it and other nodes.
    pub own_switch: bool,
    /// It has a NodeName line. A node set that only dynamic partitions use has none.
    pub declared: bool,
}

/// Gives each node set its shape, or `None` if it has no nodes. Refuses a config whose VMs could not serve.
pub fn shaped_sets<'a>(
    config: &'a Config,
    hardware: &'a [Hardware],
    warnings: &mut Vec<Mistake>,
) -> Result<Vec<Option<ShapedSet<'a>>>, Mistake> {
    for (key, value) in &config.slurm.settings.0 {
        if let Some(message) = joining::bars_vms(key, value) {
            return Err(Mistake::at(&["slurm", "settings", key], message));
        }
    }
    let mut sets = Vec::new();
    for (node_set, hardware) in config.node_sets.iter().zip(hardware) {
        if node_set.max_nodes == 0 {
            sets.push(None);
            continue;
        }
        let partitions: Vec<_> =
            config.partitions.iter().filter(|it| it.node_sets.contains(&node_set.id)).collect();
        let rdma = hardware.listed.as_ref().is_some_and(|size| size.rdma);
        let inter_node = node_set.inter_node.or(hardware.inter_node).unwrap_or(rdma);
        if inter_node {
            check_coupled(config, node_set, warnings)?;
        }
        sets.push(Some(ShapedSet {
            node_set,
            hardware,
            shape: shape(node_set, hardware, warnings)?,
            own_switch: node_set.inter_node.unwrap_or(inter_node || rdma),
            declared: partitions.is_empty() || partitions.iter().any(|partition| !partition.dynamic),
        }));
    }
    config::check_fallbacks(&config.node_sets, |id| sets[id.0].as_ref().map(|set| set.shape.clone()))?;
    Ok(sets)
}

/// The config's partitions. Those that it only implies depend on which sizes turn out to have GPUs.
pub(super) fn partitions_of(config: &Config, sets: &[Option<ShapedSet>]) -> Vec<Partition> {
    if !config.partitions.iter().any(|partition| partition.implied) {
        return config.partitions.clone();
    }
    config::implied_partitions(&config.node_sets, |set| match sets.get(set.id.0) {
        Some(Some(shaped)) => shaped.shape.gpus.is_some(),
        _ => set.names_gpus(),
    })
}

fn shape(node_set: &NodeSet, hardware: &Hardware, warnings: &mut Vec<Mistake>) -> Result<Shape, Mistake> {
    let name = hardware.vm_size.as_deref().unwrap_or_default();
    let shape = Shape::new(name, hardware.listed.as_ref(), &node_set.shape).map_err(|error| {
        let key = match error {
            ShapeError::UnknownSize if name.is_empty() => {
                return node_set.mistake("vm_size", "Batch was not asked for the size; set it, or `cpus` and `memory`");
            }
            ShapeError::UnknownSize => {
                let nearest = hardware.nearest.join(", ");
                let message = format!(
                    "{name} is not a known size; the nearest are {nearest}. If it is a new one, set `cpus` and \
                     `memory`, or the account's `resource_id` so that Azure can be asked"
                );
                return node_set.mistake("vm_size", message);
            }
            ShapeError::NoGpusListed(_) | ShapeError::NoGpus => "gpus",
            ShapeError::PartCore { .. } => "threads_per_core",
            ShapeError::NoMemory(_) => "memory_margin",
            ShapeError::DeviceCount { .. } => "gpu_devices",
        };
        node_set.mistake(key, error.to_string())
    })?;
    if let Some(size) = &hardware.listed {
        warnings.extend(overstatements(node_set, size, &shape));
    }
    Ok(shape)
}

/// Overrides that promise more than a VM will report, for which Slurm drains the node.
fn overstatements(node_set: &NodeSet, size: &VmSize, shape: &Shape) -> Vec<Mistake> {
    let name = &size.name;
    let mut found = Vec::new();
    // Even the largest VMs lose about 2% to the hypervisor and the kernel.
    if shape.memory_mib * 100 > size.memory_mib * 98 {
        let safe = shapes::usable_memory(size.memory_mib, None).unwrap_or(size.memory_mib / 2);
        let message = format!(
            "a {name} reports less than its nominal {} MiB, so a node that declares {} MiB may be drained or run \
             out of memory; use {safe} MiB or less",
            size.memory_mib, shape.memory_mib
        );
        found.push(
            node_set.mistake(
                if node_set.shape.memory_mib.is_some() { "memory" } else { "memory_margin" },
                message,
            ),
        );
    }
    let drained = |has, what| {
        format!("a {name} has {has} {what}, and Slurm drains a node that declares more; lower it")
    };
    if shape.vcpus() > size.vcpus {
        found.push(node_set.mistake("cpus", drained(size.vcpus, "vCPUs")));
    }
    if size.gpus > 0 && shape.gpu_count() > size.gpus {
        found.push(node_set.mistake("gpus", drained(size.gpus, "GPUs")));
    }
    found
}

/// Batch's rules for a pool with inter-node communication.
fn check_coupled(config: &Config, node_set: &NodeSet, warnings: &mut Vec<Mistake>) -> Result<(), Mistake> {
    let otherwise = "or set `inter_node = false` if the Batch pool has that off";
    if node_set.max_nodes > MOST_COUPLED_VMS {
        let message = format!(
            "Batch caps a pool with inter-node communication at {MOST_COUPLED_VMS} VMs; lower it, {otherwise}"
        );
        return Err(node_set.mistake("max_nodes", message));
    }
    if config.node_sets.iter().any(|other| {
        other.source.key == node_set.source.key && other.name != node_set.name && other.max_nodes > 0
    }) {
        let message = format!(
            "a pool with inter-node communication cannot mix dedicated and spot VMs; use two Batch pools, {otherwise}"
        );
        return Err(node_set.mistake("pool_id", message));
    }
    if node_set.fallback.iter().any(|listed| !listed.is_empty()) {
        let message =
            format!("a pool with inter-node communication never borrows VMs; remove it, {otherwise}");
        warnings.push(node_set.mistake("fallback", message));
    }
    Ok(())
}

impl ShapedSet<'_> {
    pub fn hostlist(&self) -> String {
        let NodeSet { prefix, first_index, max_nodes, .. } = self.node_set;
        match max_nodes {
            1 => format!("{prefix}-{first_index}"),
            _ => format!("{prefix}-[{first_index}-{}]", first_index + max_nodes - 1),
        }
    }

    /// The size is there in Azure's spelling and in lower case, as Slurm's features heed case.
    pub fn features(&self) -> Vec<String> {
        let size = self.hardware.vm_size.iter().flat_map(|size| [size.clone(), size.to_ascii_lowercase()]);
        let mut features = self.node_set.features.clone();
        for feature in [self.node_set.source.priority.to_string()].into_iter().chain(size) {
            if !features.contains(&feature) {
                features.push(feature);
            }
        }
        features
    }

    /// The line that declares `names` with this shape. `joins` is the feature of a dynamic partition.
    pub(super) fn line(&self, names: &str, joins: Option<&str>, least_weight: u32) -> Pairs {
        let mut pairs = Pairs::default();
        pairs.set("NodeName", names);
        pairs.set("State", "CLOUD");
        pairs.set("CPUs", self.shape.cpus);
        // Azure does not list sockets, and Slurm checks only the totals when a node registers.
        pairs.set("Sockets", 1);
        pairs.set("CoresPerSocket", self.shape.cores);
        pairs.set("ThreadsPerCore", self.shape.threads_per_core);
        pairs.set("RealMemory", self.shape.memory_mib);
        let gres = self.shape.gpus.as_ref().map(|gpus| match &gpus.model {
            Some(model) => format!("gpu:{model}:{}", gpus.count),
            None => format!("gpu:{}", gpus.count),
        });
        pairs.set_some("Gres", gres);
        pairs.set("Weight", self.node_set.weight.saturating_add(least_weight).min(u32::MAX - 2));
        pairs.list("Features", joins.map(str::to_owned).into_iter().chain(self.features()));
        pairs
    }
}
