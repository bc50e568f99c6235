//! A node set as Slurm sees it: names, a shape and features.

use super::joining;
use super::line::Pairs;
use crate::config::{self, Config, Mistake, NodeSet, Partition, Source};
use crate::model::MIXED_PRIORITIES;
use crate::shapes::{self, Series, Shape, ShapeError, VmSize};

/// The most VMs that Batch gives a pool with inter-node communication.
pub const MOST_COUPLED_VMS: u32 = 100;

/// What is known of a source's VMs before the config's overrides.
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
    /// The size of its VMs, if all sources have the same.
    vm_size: Option<&'a str>,
    /// What every source can give.
    pub shape: Shape,
    /// The least that one of its VMs costs, going by its shape.
    rough_price: f64,
    pub weight: u32,
    /// It gets a switch of its own in topology.conf, so that no job spans it and other nodes.
    pub own_switch: bool,
    /// It has a NodeName line. A node set that only dynamic partitions use has none.
    pub declared: bool,
}

/// Gives each node set its shape, or `None` if it has no nodes. Refuses a config whose VMs could not serve.
/// `hardware` has an entry for each source.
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
    for node_set in &config.node_sets {
        if node_set.max_nodes == 0 {
            sets.push(None);
            continue;
        }
        let partitions: Vec<_> =
            config.partitions.iter().filter(|it| it.node_sets.contains(&node_set.id)).collect();
        let kinds = || node_set.sources.iter().map(|source| &hardware[source.id.0]);
        let has_rdma = |kind: &Hardware| kind.listed.as_ref().is_some_and(|size| size.rdma);
        let rdma = kinds().any(has_rdma);
        let inter_node =
            kinds().any(|kind| node_set.inter_node.or(kind.inter_node).unwrap_or(has_rdma(kind)));
        if inter_node {
            check_coupled(config, node_set, warnings)?;
        }
        let (shape, rough_price) = shared_shape(node_set, hardware, warnings)?;
        let vm_size = hardware[node_set.first_source().id.0].vm_size.as_deref();
        sets.push(Some(ShapedSet {
            node_set,
            vm_size: vm_size.filter(|_| kinds().all(|kind| kind.vm_size.as_deref() == vm_size)),
            shape,
            rough_price,
            weight: node_set.weight.unwrap_or(1),
            own_switch: node_set.inter_node.unwrap_or(inter_node || rdma),
            declared: partitions.is_empty() || partitions.iter().any(|partition| !partition.dynamic),
        }));
    }
    config::check_fallbacks(&config.node_sets, |id| sets[id.0].as_ref().map(|set| set.shape.clone()))?;
    if config.node_sets.iter().all(|set| set.weight.is_none()) {
        weigh_by_price(&mut sets);
    }
    Ok(sets)
}

/// Azure's own prices are left out, so that the same config always gives the same files.
fn weigh_by_price(sets: &mut [Option<ShapedSet>]) {
    let stated = |set: &ShapedSet| {
        set.node_set.sources.iter().map(|source| source.price).reduce(|one, other| Some(one?.min(other?)))?
    };
    let all_are_stated = sets.iter().flatten().all(|set| stated(set).is_some());
    let price = |set: &ShapedSet| stated(set).filter(|_| all_are_stated).unwrap_or(set.rough_price);
    let mut prices = Vec::from_iter(sets.iter().flatten().map(price));
    prices.sort_by(f64::total_cmp);
    prices.dedup();
    for set in sets.iter_mut().flatten() {
        set.weight = 1 + prices.partition_point(|&other| other < price(set)) as u32;
    }
}

/// What every source of the node set can give, and the rough price of the cheapest.
fn shared_shape(
    node_set: &NodeSet,
    hardware: &[Hardware],
    warnings: &mut Vec<Mistake>,
) -> Result<(Shape, f64), Mistake> {
    let mut givers = node_set.sources.iter().filter(|source| source.max_vms > 0);
    let first = givers.next().unwrap_or(node_set.first_source());
    let has_rdma = |source: &Source| hardware[source.id.0].listed.as_ref().is_some_and(|size| size.rdma);
    let is_arm =
        |source: &Source| hardware[source.id.0].vm_size.as_ref().is_some_and(|it| Series::of(it).is_arm);
    let mut shared = shape(node_set, first, &hardware[first.id.0], warnings)?;
    let mut least = shared.rough_price(first.priority);
    for source in givers {
        let differ = |what| {
            source.mistake(
                "vm_size",
                format!(
                    "its {what} are of another kind than those of {}, so a job \
                might not run on both; give it a [pools.*] table of its own",
                    first.name
                ),
            )
        };
        if is_arm(source) != is_arm(first) {
            return Err(differ("processors"));
        }
        let shape = shape(node_set, source, &hardware[source.id.0], warnings)?;
        let model = |shape: &Shape| shape.gpus.as_ref().map(|gpus| gpus.model.clone());
        let difference = match (model(&shape), model(&shared)) {
            (Some(_), None) | (None, Some(_)) => Some("only one has GPUs, so the nodes have none"),
            (one, other) if one != other => Some("their GPUs are other models, so a job may get either"),
            _ => (has_rdma(source) != has_rdma(first))
                .then_some("only one has InfiniBand, so a job may not get it"),
        };
        warnings.extend(
            difference
                .map(|it| source.mistake("vm_size", format!("of this source and {}, {it}", first.name))),
        );
        least = least.min(shape.rough_price(source.priority));
        shared = shared.shared_with(&shape).ok_or_else(|| differ("GPUs"))?;
    }
    Ok((shared, least))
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

fn shape(
    node_set: &NodeSet,
    source: &Source,
    hardware: &Hardware,
    warnings: &mut Vec<Mistake>,
) -> Result<Shape, Mistake> {
    let name = hardware.vm_size.as_deref().unwrap_or_default();
    let shape = Shape::new(name, hardware.listed.as_ref(), &node_set.shape).map_err(|error| {
        let key = match error {
            ShapeError::UnknownSize if name.is_empty() => {
                return source.mistake("vm_size", "Batch was not asked for the size; set it, or `cpus` and `memory`");
            }
            ShapeError::UnknownSize => {
                let nearest = hardware.nearest.join(", ");
                let message = format!(
                    "{name} is not a known size; the nearest are {nearest}. If it is a new one, set `cpus` and \
                     `memory`, or the account's `resource_id` so that Azure can be asked"
                );
                return source.mistake("vm_size", message);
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
    let is_shared =
        |source: &&Source| config.sources_of_pool(source).any(|it| it.id != source.id && it.max_vms > 0);
    if let Some(source) = node_set.sources.iter().find(is_shared) {
        let message = format!(
            "a pool with inter-node communication cannot mix dedicated and spot VMs; use two Batch pools, {otherwise}"
        );
        return Err(source.mistake("pool_id", message));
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

    /// Only what all sources share. The size is there in Azure's spelling and in lower case, as Slurm's features
    /// heed case.
    pub fn features(&self) -> Vec<String> {
        let size = self.vm_size.iter().flat_map(|&size| [size.to_owned(), size.to_ascii_lowercase()]);
        let priority = self.node_set.priority().map_or(MIXED_PRIORITIES.to_owned(), |it| it.to_string());
        let mut features = self.node_set.features.clone();
        for feature in [priority].into_iter().chain(size) {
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
        pairs.set("Weight", self.weight.saturating_add(least_weight).min(u32::MAX - 2));
        pairs.list("Features", joins.map(str::to_owned).into_iter().chain(self.features()));
        pairs
    }
}
