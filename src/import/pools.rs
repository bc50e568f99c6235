//! Shipyard's `batch_pools`, as `[batch.*]` and `[pools.*]` tables.

use super::folder::{Folder, STAND_IN};
use super::yaml::Place;
use azbatch_core::config::Writer;
use azbatch_core::config::deploy::Image;
use azbatch_core::config::values::{keyword, made_of, parse_url};
use azbatch_core::images;
use azbatch_core::model::{BadInput, Priority};
use azbatch_core::shapes::{Series, Standing, VmSize};

pub(super) struct Pool<'a> {
    /// Of our table.
    pub name: String,
    id: &'a str,
    /// The partitions that list it.
    pub partitions: Vec<&'a str>,
    endpoint: Option<String>,
    priority: Priority,
    pub max_nodes: u32,
    weight: Option<u32>,
    keep_up: u32,
    features: Vec<String>,
    vm_size: Option<String>,
    inter_node: Option<bool>,
    /// Its `pool_specification`, if the folder has it.
    pub specification: Option<Place<'a>>,
}

impl Pool<'_> {
    fn size(&self) -> Option<&'static VmSize> {
        VmSize::built_in(self.vm_size.as_deref()?)
    }
}

pub(super) fn read<'a>(folder: &'a Folder, notes: &mut Vec<String>) -> Result<Vec<Pool<'a>>, BadInput> {
    let partitions = folder.slurm().get("slurm_options.elastic_partitions");
    let mut pools: Vec<Pool> = Vec::new();
    for (partition, settings) in partitions.entries() {
        for (id, at) in settings.get("batch_pools").entries() {
            let mut pool = read_pool(folder, id, &at)?;
            pool.partitions.push(partition);
            let same_id = |other: &Pool| other.id.eq_ignore_ascii_case(id);
            let same = |other: &&mut Pool| {
                same_id(other) && (other.priority, &other.endpoint) == (pool.priority, &pool.endpoint)
            };
            if let Some(first) = pools.iter_mut().find(same) {
                if (first.max_nodes, first.weight, &first.features)
                    != (pool.max_nodes, pool.weight, &pool.features)
                {
                    notes.push(format!(
                        "{at}: the pool is in another partition too, whose limits and features stand"
                    ));
                }
                first.partitions.push(partition);
                continue;
            }
            if pools.iter().any(same_id) {
                pool.name = format!("{id}-{}", pool.priority);
                notes.push(format!(
                    "{at}: the id is in use for other VMs, so these nodes are {}-N",
                    pool.name
                ));
            }
            notes.extend(notes_on(&pool).map(|note| format!("{at}: {note}")));
            pools.push(pool);
        }
    }
    if pools.is_empty() {
        return Err(partitions.mistake("no partition has `batch_pools`; add one"));
    }
    Ok(pools)
}

fn read_pool<'a>(folder: &'a Folder, id: &'a str, at: &Place<'a>) -> Result<Pool<'a>, BadInput> {
    made_of(id, "-_").map_err(|cause| at.mistake(&cause))?;
    let kinds = [("dedicated", Priority::Dedicated), ("low_priority", Priority::Spot)];
    let (kind, count) = (at.get("compute_node_type"), at.get("max_compute_nodes"));
    let url = |at: Place| at.read(|text| parse_url(text).map(|(url, _)| url.to_ascii_lowercase()));
    let specification = folder.pool(id);
    let (mut vm_size, mut inter_node) = (None, None);
    if let Some(specification) = &specification {
        let typed = specification.get("vm_size").read(|text| made_of(text, "-_"))?;
        vm_size = typed.map(|typed| VmSize::built_in(&typed).map_or(typed, |size| size.name.clone()));
        inter_node = Some(specification.get("inter_node_communication_enabled").flag()?.unwrap_or(false));
        // Slurm decides how many VMs there are.
        specification.get("vm_count").mark_used();
    }
    let features = at.get("features").items();
    let features = features.iter().filter_map(|item| item.read(|text| made_of(text, "-_.")).transpose());
    let mut pool = Pool {
        name: id.to_owned(),
        id,
        partitions: Vec::new(),
        endpoint: url(at.get("account_service_url"))?
            .or(url(folder.credentials().get("batch.account_service_url"))?),
        priority: kind.read(|text| keyword(text, &kinds))?.ok_or_else(|| kind.missing())?,
        max_nodes: count.number()?.ok_or_else(|| count.missing())?,
        weight: at.get("weight").number()?,
        keep_up: at.get("reclaim_exclude_num_nodes").number()?.unwrap_or(0),
        features: features.collect::<Result<_, _>>()?,
        vm_size,
        inter_node,
        specification,
    };
    for feature in shipyards_features(&pool) {
        if !pool.features.contains(&feature) {
            pool.features.push(feature);
        }
    }
    Ok(pool)
}

/// The features that Shipyard adds by itself and we do not, on which job scripts may rely.
fn shipyards_features(pool: &Pool) -> Vec<String> {
    let mut features = Vec::from_iter((pool.priority == Priority::Spot).then(|| "low_priority".to_owned()));
    let Some(size) = pool.size() else { return features };
    if let Some(kind) = &size.gpu_kind {
        features.push("gpu".to_owned());
        let tesla =
            kind.model.as_deref().filter(|model| ["k80", "m60", "p40", "p100", "v100"].contains(model));
        features.extend(tesla.map(|model| format!("tesla_{model}")));
    }
    if size.rdma {
        let class = match size.name.trim_start_matches("Standard_") {
            "A8" | "A9" => "qdr_ib",
            name if name.starts_with("HB") || name.starts_with("HC") => "edr_ib",
            _ => "fdr_ib",
        };
        features.extend(["rdma", class].map(str::to_owned));
    }
    features
}

fn notes_on(pool: &Pool) -> impl Iterator<Item = &'static str> {
    let has_class = pool.size().is_some_and(|size| size.rdma || size.gpus > 0);
    let notes = [
        (pool.id.contains('_'), "a host name cannot hold `_`, so the nodes' names have `-` there"),
        (
            pool.vm_size.is_none(),
            "no file here gives this pool's size; set `vm_size`, or gen-conf will ask Batch",
        ),
        (
            has_class || (pool.vm_size.is_some() && pool.size().is_none()),
            "compare the GPU and RDMA features with what `sinfo -o %f` shows on the old cluster",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}

pub(super) fn write(pools: &[Pool], deploys: bool, out: &mut Writer) {
    let mut endpoints: Vec<&Option<String>> = Vec::new();
    for pool in pools {
        if !endpoints.contains(&&pool.endpoint) {
            endpoints.push(&pool.endpoint);
        }
    }
    let account = |endpoint| match endpoints.iter().position(|&known| known == endpoint) {
        Some(index @ 1..) => format!("account{}", index + 1),
        _ => "main".to_owned(),
    };
    for &endpoint in &endpoints {
        out.table(&["batch", &account(endpoint)]);
        match endpoint {
            Some(url) => out.set("endpoint", url.as_str()),
            None if deploys => {
                out.offer("endpoint", "https://NAME.REGION.batch.azure.com", "to keep your account")
            }
            None => out.set_with_note("endpoint", format!("https://{STAND_IN}.invalid"), "FILL IN"),
        }
        out.set_some("auth", deploys.then_some("azure-cli"));
    }
    for pool in pools {
        out.table(&["pools", &pool.name]);
        out.set_some("batch", (endpoints.len() > 1).then(|| account(&pool.endpoint)));
        out.set_some("pool_id", (pool.name != pool.id).then_some(pool.id));
        out.set_some("vm_size", pool.vm_size.as_deref());
        out.set("priority", pool.priority.to_string());
        out.set("max_nodes", pool.max_nodes);
        out.set_some("weight", pool.weight);
        out.set_some("keep_up", Some(pool.keep_up.min(pool.max_nodes)).filter(|&nodes| nodes > 0));
        out.set_some("features", Some(pool.features.clone()));
        let assumed = pool.size().is_some_and(|size| size.rdma);
        out.set_some("inter_node", pool.inter_node.filter(|&coupled| coupled || assumed));
    }
}

/// Keeps an image that Batch still runs and that suits the size. Shipyard installed the GPUs' driver itself, so
/// a plain image that served there may not do here.
pub(super) fn write_image(pool: &Pool, out: &mut Writer, notes: &mut Vec<String>) {
    let Some(specification) = &pool.specification else { return };
    let machine = specification.get("vm_configuration");
    let parts = ["publisher", "offer", "sku"].map(|part| machine.get("platform_image").get(part).text());
    let platform = parts.into_iter().collect::<Option<Vec<_>>>().map(|parts| parts.join(":"));
    let agent = machine.get("custom_image.node_agent").text();
    let custom = machine.get("custom_image.arm_image_id").text().zip(agent);
    let retired_agents = ["centos", "windows", "ubuntu 1", "ubuntu 20", "debian 8", "debian 9", "debian 10"];
    let size = pool.vm_size.as_deref().unwrap_or_default();
    let series = Series::of(size);
    let current =
        platform.clone().and_then(|name| Image::try_from(name).ok()).filter(|it| it.node_agent().is_some());

    out.table(&["deploy", "pools", &pool.name]);
    if let Some((id, agent)) =
        custom.filter(|(_, agent)| !retired_agents.iter().any(|old| agent.contains(old)))
    {
        out.set("image", id);
        return out.set("node_agent", agent);
    }
    if let Some(image) = current.as_ref().filter(|image| images::suits(&series, image)) {
        return out.set("image", image.to_string());
    }
    // A retired size must make way for a current one of its kind. Without a size, the choice is left open.
    let image = match images::for_size(size) {
        _ if series.standing == Standing::Retired && (series.rdma || series.gpu.is_some()) => {
            Some(images::HPC_IMAGE.to_owned())
        }
        image => (!size.is_empty() && images::suits(&series, &image)).then(|| image.to_string()),
    };
    let old = platform.unwrap_or_else(|| "this image".to_owned());
    image.as_deref().inspect(|&image| out.set_with_note("image", image, &format!("in place of {old}")));
    let why =
        if current.is_some() { "does not suit the size" } else { "is retired, or not one that we know" };
    let new = image.as_deref().unwrap_or("the size's default image");
    notes.push(format!("{machine}: {} {why}; {new} takes its place", old.escape_debug()));
}
