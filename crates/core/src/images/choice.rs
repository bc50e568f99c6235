//! The image that a machine gets.

use crate::config::deploy::{Deploy, Image, Role};
use crate::config::{Config, Source};
use crate::shapes::{GpuVendor, Series};

/// It has drivers for InfiniBand and for NVIDIA's data centre GPUs.
pub const HPC_IMAGE: &str = "microsoft-dsvm:ubuntu-hpc:2404";

/// What an image must hold for a size's devices to work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Driver {
    InfiniBand,
    Nvidia,
    /// NVIDIA's open driver, which the main HPC images have, does not support this GPU.
    V100,
    Rocm,
    /// No HPC image has it, as for the GPUs that need NVIDIA's GRID driver.
    Other,
}

impl Driver {
    pub fn needed_by(series: &Series) -> Option<Driver> {
        let Some(gpu) = &series.gpu else { return series.rdma.then_some(Driver::InfiniBand) };
        Some(match (gpu.vendor, gpu.model.as_deref().unwrap_or_default()) {
            (GpuVendor::Amd, model) if model.starts_with("mi3") => Driver::Rocm,
            (GpuVendor::Amd, _) | (_, "a10" | "rtxpro6000bse" | "m60" | "k80" | "p40" | "p100") => {
                Driver::Other
            }
            (_, "v100") => Driver::V100,
            _ => Driver::Nvidia,
        })
    }
}

/// The image that suits a Batch pool of this size. If none has its drivers, it is the plain one that boots.
pub fn for_size(size: &str) -> Image {
    for_series(&Series::of(size))
}

fn for_series(series: &Series) -> Image {
    // Batch has HPC images only for generation 2 on x64.
    let driver = Driver::needed_by(series).filter(|_| !series.is_arm && series.only_generation != Some(1));
    match driver {
        Some(Driver::InfiniBand | Driver::Nvidia) => marketplace(HPC_IMAGE.to_owned()),
        Some(Driver::V100) => marketplace(format!("{HPC_IMAGE}-v100")),
        Some(Driver::Rocm) => marketplace(format!("{HPC_IMAGE}-rocm")),
        Some(Driver::Other) | None => plain(series),
    }
}

fn plain(series: &Series) -> Image {
    let edition = match series {
        Series { is_arm: true, .. } => "-arm64",
        Series { only_generation: Some(1), .. } => "-gen1",
        _ => "",
    };
    marketplace(format!("canonical:ubuntu-24_04-lts:server{edition}"))
}

fn marketplace(name: String) -> Image {
    Image::try_from(name).expect("this is an image's name")
}

#[derive(Clone, Debug, PartialEq)]
pub struct PoolImage {
    pub image: Image,
    /// Batch's agent for the image, if it is named or follows from the image's name.
    pub node_agent: Option<String>,
    /// Whether the user named the image. If not, an existing pool may well keep another that works.
    pub is_named: bool,
}

/// The image that a source's Batch pool should have: the one that its table or `[deploy]` names, or else the one
/// that suits its size. `None` if the config gives neither.
pub fn of_pool(config: &Config, source: &Source) -> Option<PoolImage> {
    let in_table = config.sources_of_pool(source).find(|it| it.image.is_some());
    let (named, agent) = match (in_table, &config.deploy) {
        (Some(source), _) => (source.image.as_ref(), source.node_agent.as_deref()),
        (None, Some(deploy)) => deploy.named_image(table_in_deploy(config, deploy, source)),
        (None, None) => (None, None),
    };
    let image = named.cloned().or_else(|| Some(for_series(&series_of_pool(config, source)?)))?;
    let node_agent = agent.or(image.node_agent()).map(str::to_owned);
    Some(PoolImage { image, node_agent, is_named: named.is_some() })
}

/// The key that names the pool's image, or would. A table's own `image` outranks `[deploy]`.
pub fn key_of_pool(config: &Config, source: &Source) -> String {
    match (config.sources_of_pool(source).find(|it| it.image.is_some()), &config.deploy) {
        (None, Some(deploy)) => format!("deploy.pools.{}.image", table_in_deploy(config, deploy, source)),
        (in_table, _) => format!("pools.{}.image", in_table.unwrap_or(source).table),
    }
}

/// Of the tables that share a Batch pool, the one whose settings in `[deploy.pools]` count.
fn table_in_deploy<'a>(config: &'a Config, deploy: &Deploy, source: &'a Source) -> &'a str {
    let has_settings = config.sets_of_pool(source).find(|set| deploy.pools.contains_key(&set.name));
    &has_settings.unwrap_or(&config[source.owner]).name
}

/// GPUs that no table declares need no driver.
pub(super) fn series_of_pool(config: &Config, source: &Source) -> Option<Series> {
    let mut series = Series::of(config.size_of_pool(source)?);
    if config.sets_of_pool(source).all(|set| set.shape.gpus == Some(0)) {
        series.gpu = None;
    }
    Some(series)
}

/// Servers run no jobs, so whatever their size they get a plain image, with the distribution's own Slurm.
pub fn of_servers(deploy: &Deploy, role: Role) -> Image {
    let servers = deploy.servers(role);
    servers.image.or(deploy.image.clone()).unwrap_or_else(|| plain(&Series::of(&servers.vm_size)))
}
