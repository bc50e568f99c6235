//! The shape of a node: the CPUs, memory and GPUs that Slurm is told to expect of a VM size.

mod catalogue;
mod series;
mod size;
mod table;

pub use catalogue::{is_gpu_series, nearest_sizes};
pub use series::Series;
pub use size::{GpuKind, GpuVendor, Standing, VmSize};

use crate::model::Priority;

const GIB: u64 = 1024;

/// What a node set's table says about its shape. Each value beats the catalogue's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub cpus: Option<u32>,
    pub threads_per_core: Option<u32>,
    pub hyperthreads: Hyperthreads,
    pub memory_mib: Option<u64>,
    pub memory_margin: Option<Margin>,
    pub gpus: Option<u32>,
    pub gpu_type: Option<String>,
    pub gpu_devices: Option<String>,
}

/// What one of Slurm's CPUs stands for on a VM with hyper-threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Hyperthreads {
    /// Each thread is a CPU.
    #[default]
    Cpus,
    /// Each core, with all its threads, is a CPU.
    Cores,
}

/// Memory left to the hypervisor and the system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Margin {
    Mib(u64),
    Percent(f64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    /// Slurm's `CPUs`: threads or cores.
    pub cpus: u32,
    pub cores: u32,
    pub threads_per_core: u32,
    /// Slurm's `RealMemory`.
    pub memory_mib: u64,
    pub gpus: Option<Gpus>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpus {
    pub count: u32,
    pub model: Option<String>,
    /// gres.conf's `File`.
    pub devices: String,
}

/// Why a node set has no shape. Each message ends with the fix.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ShapeError {
    #[error("the size is unknown; set `cpus` and `memory`")]
    UnknownSize,
    #[error("{0} is a GPU size, but no GPUs are listed for it; set `gpus` to the true number, or to 0")]
    NoGpusListed(String),
    #[error(
        "{cpus} vCPUs do not make whole cores of {threads} threads; correct `cpus` or `threads_per_core`"
    )]
    PartCore { cpus: u32, threads: u32 },
    #[error("the margin leaves none of the size's {0} MiB; lower `memory_margin`, or set `memory`")]
    NoMemory(u64),
    #[error("`gpu_type` and `gpu_devices` need GPUs, and there are none; set `gpus`")]
    NoGpus,
    #[error("`gpu_devices` names {files} device files for {gpus} GPUs; make it agree with `gpus`")]
    DeviceCount { files: usize, gpus: u32 },
}

impl Shape {
    /// The shape of a node set whose VMs are called `name` and are listed as `size`, if they are listed.
    pub fn new(name: &str, size: Option<&VmSize>, overrides: &Overrides) -> Result<Shape, ShapeError> {
        let vcpus = overrides.cpus.or(size.map(|size| size.vcpus)).ok_or(ShapeError::UnknownSize)?;
        let threads_per_core = match overrides.threads_per_core {
            Some(threads) if vcpus % threads != 0 => {
                return Err(ShapeError::PartCore { cpus: vcpus, threads });
            }
            Some(threads) => threads,
            None => size.map(|size| size.threads_per_core).filter(|&n| n > 0 && vcpus % n == 0).unwrap_or(1),
        };
        let cores = vcpus / threads_per_core;
        let memory_mib = match overrides.memory_mib {
            Some(mib) => mib,
            None => usable_memory(size.ok_or(ShapeError::UnknownSize)?.memory_mib, overrides.memory_margin)?,
        };
        Ok(Shape {
            cpus: if overrides.hyperthreads == Hyperthreads::Cores { cores } else { vcpus },
            cores,
            threads_per_core,
            memory_mib,
            gpus: gpus(name, size, overrides)?,
        })
    }

    pub fn vcpus(&self) -> u32 {
        self.cores * self.threads_per_core
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.as_ref().map_or(0, |gpus| gpus.count)
    }

    /// What VMs of either shape can give. `None` if their GPUs have other device files, as different makes do.
    pub fn shared_with(&self, other: &Shape) -> Option<Shape> {
        let cores = self.cores.min(other.cores);
        let threads_per_core = self.vcpus().min(other.vcpus()) / cores;
        let gpus = match self.gpus.as_ref().zip(other.gpus.as_ref()) {
            Some((one, other)) => {
                let (fewer, more) = if one.count <= other.count { (one, other) } else { (other, one) };
                let files = |gpus: &Gpus| crate::hostlist::expand(&gpus.devices).unwrap_or_default();
                let model = fewer.model.clone().filter(|_| fewer.model == more.model);
                Some(files(more).starts_with(&files(fewer)).then(|| Gpus { model, ..fewer.clone() })?)
            }
            None => None,
        };
        let cpus = self.cpus.min(other.cpus).min(cores * threads_per_core);
        Some(Shape { cpus, cores, threads_per_core, memory_mib: self.memory_mib.min(other.memory_mib), gpus })
    }

    /// Roughly what such a VM costs in dollars an hour. It only puts VMs in order where prices are not known.
    pub fn rough_price(&self, priority: Priority) -> f64 {
        let parts = [
            (self.vcpus().into(), 0.035),
            (self.memory_mib as f64 / GIB as f64, 0.004),
            (self.gpu_count().into(), 1.0),
        ];
        let dedicated: f64 = parts.iter().map(|(amount, price): &(f64, f64)| amount * price).sum();
        if priority == Priority::Spot { dedicated / 4.0 } else { dedicated }
    }

    /// What a VM of this shape lacks to stand in for a node of shape `node`, in words.
    pub(crate) fn shortfall(&self, node: &Shape) -> Option<String> {
        let model = |shape: &Shape| shape.gpus.as_ref().and_then(|gpus| gpus.model.clone());
        if self.vcpus() < node.vcpus() {
            Some(format!("{} vCPUs, not {}", self.vcpus(), node.vcpus()))
        } else if self.memory_mib < node.memory_mib {
            Some(format!("{} MiB of memory, not {}", self.memory_mib, node.memory_mib))
        } else if self.gpu_count() < node.gpu_count() {
            Some(format!("{} GPUs, not {}", self.gpu_count(), node.gpu_count()))
        } else {
            let wanted = model(node).filter(|wanted| model(self).as_ref() != Some(wanted))?;
            Some(format!("GPUs of type {}, not {wanted}", model(self).as_deref().unwrap_or("unknown")))
        }
    }
}

/// The size's memory less the margin, which by default is the larger of 1 GiB and 5%.
pub(crate) fn usable_memory(nominal_mib: u64, margin: Option<Margin>) -> Result<u64, ShapeError> {
    let margin = match margin {
        Some(Margin::Mib(mib)) => mib,
        Some(Margin::Percent(percent)) => (nominal_mib as f64 * percent / 100.0).ceil() as u64,
        None => nominal_mib.div_ceil(20).max(GIB),
    };
    nominal_mib.checked_sub(margin).filter(|&mib| mib > 0).ok_or(ShapeError::NoMemory(nominal_mib))
}

fn gpus(name: &str, size: Option<&VmSize>, overrides: &Overrides) -> Result<Option<Gpus>, ShapeError> {
    let count = overrides.gpus.or(size.map(|size| size.gpus)).unwrap_or(0);
    if count == 0 {
        return match overrides.gpus {
            None if is_gpu_series(name) => Err(ShapeError::NoGpusListed(name.to_owned())),
            _ if overrides.gpu_type.is_some() || overrides.gpu_devices.is_some() => Err(ShapeError::NoGpus),
            _ => Ok(None),
        };
    }
    let kind = catalogue::gpu_kind(name);
    let devices = match &overrides.gpu_devices {
        Some(devices) => match crate::hostlist::expand(devices).map_or(0, |files| files.len()) {
            files if files == count as usize => devices.clone(),
            files => return Err(ShapeError::DeviceCount { files, gpus: count }),
        },
        None => device_files(kind.vendor, count),
    };
    Ok(Some(Gpus { count, model: overrides.gpu_type.clone().or(kind.model), devices }))
}

fn device_files(vendor: GpuVendor, count: u32) -> String {
    match (vendor, count) {
        (GpuVendor::Nvidia, 1) => "/dev/nvidia0".to_owned(),
        (GpuVendor::Nvidia, _) => format!("/dev/nvidia[0-{}]", count - 1),
        (GpuVendor::Amd, 1) => "/dev/dri/renderD128".to_owned(),
        (GpuVendor::Amd, _) => {
            // An MI300 has a file for each of its eight possible partitions; the first is the whole GPU's.
            let numbers: Vec<String> = (0..count).map(|gpu| (128 + 8 * gpu).to_string()).collect();
            format!("/dev/dri/renderD[{}]", numbers.join(","))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(name: &str, overrides: Overrides) -> Result<Shape, ShapeError> {
        Shape::new(name, VmSize::built_in(name), &overrides)
    }

    fn plain(name: &str) -> Shape {
        shape(name, Overrides::default()).unwrap()
    }

    #[test]
    fn the_margin_is_the_larger_of_one_gib_and_five_percent() {
        assert_eq!(plain("Standard_F8s_v2").memory_mib, 15 * GIB);
        assert_eq!(plain("standard_f32s_v2").memory_mib, 62_259);
    }

    #[test]
    fn the_newest_sizes_have_azures_own_figures() {
        for (name, vcpus, gib, gpus) in [
            ("Standard_ND96amsr_A100_v4", 96, 1800, 8),
            ("Standard_NC288ds_xl_RTXPRO6000BSE_v6", 288, 1032, 2),
            ("Standard_NV24ads_V710_v5", 24, 128, 1),
            ("Standard_NCC40ads_H100_v5", 40, 320, 1),
            ("Standard_NC8ads_A10_v4", 8, 100, 1),
            ("Standard_L96s_v4", 96, 768, 0),
        ] {
            let shape = plain(name);
            let usable = usable_memory(gib * GIB, None).unwrap();
            assert_eq!((shape.cpus, shape.memory_mib, shape.gpu_count()), (vcpus, usable, gpus), "{name}");
        }
    }

    #[test]
    fn the_margin_or_the_value_can_be_set() {
        let memory = |overrides| shape("Standard_F8s_v2", overrides).map(|shape| shape.memory_mib);
        let margin = |margin| Overrides { memory_margin: Some(margin), ..Overrides::default() };
        assert_eq!(memory(margin(Margin::Percent(25.0))), Ok(12 * GIB));
        assert_eq!(memory(margin(Margin::Mib(16 * GIB))), Err(ShapeError::NoMemory(16 * GIB)));
        assert_eq!(memory(Overrides { memory_mib: Some(9000), ..Overrides::default() }), Ok(9000));
    }

    #[test]
    fn hyperthreads_count_as_cpus_unless_cores_are_asked_for() {
        assert_eq!(plain("Standard_F8s_v2").cpus, 8);
        let overrides = Overrides { hyperthreads: Hyperthreads::Cores, ..Overrides::default() };
        let cores = shape("Standard_F8s_v2", overrides).unwrap();
        assert_eq!((cores.cpus, cores.cores, cores.threads_per_core), (4, 4, 2));
    }

    #[test]
    fn each_vendor_has_its_own_device_files() {
        let devices = |name| plain(name).gpus.unwrap().devices;
        assert_eq!(devices("Standard_NC4as_T4_v3"), "/dev/nvidia0");
        assert_eq!(devices("Standard_ND96isr_H100_v5"), "/dev/nvidia[0-7]");
        assert_eq!(
            devices("Standard_ND96isr_MI300X_v5"),
            "/dev/dri/renderD[128,136,144,152,160,168,176,184]"
        );
    }

    #[test]
    fn a_gpu_size_listed_without_gpus_is_an_error_that_an_override_fixes() {
        let name = "Standard_ND96isr_H100_v5";
        let listed = VmSize { gpus: 0, ..VmSize::built_in(name).unwrap().clone() };
        let error = Shape::new(name, Some(&listed), &Overrides::default()).unwrap_err();
        assert_eq!(error, ShapeError::NoGpusListed(name.to_owned()));
        let fixed = Shape::new(name, Some(&listed), &Overrides { gpus: Some(8), ..Overrides::default() });
        assert_eq!(fixed.unwrap().gpus, plain(name).gpus);
    }

    #[test]
    fn device_files_must_match_the_gpu_count() {
        let overrides = Overrides { gpu_devices: Some("/dev/nvidia[0-2]".into()), ..Overrides::default() };
        assert_eq!(
            shape("Standard_NC64as_T4_v3", overrides),
            Err(ShapeError::DeviceCount { files: 3, gpus: 4 })
        );
    }

    #[test]
    fn two_sizes_share_the_least_of_each_resource_and_a_gpu_model_only_if_it_is_the_same() {
        let shared = |one, other| plain(one).shared_with(&plain(other));
        let cpus = shared("Standard_D16s_v5", "Standard_F8als_v6").unwrap();
        assert_eq!((cpus.cpus, cpus.cores, cpus.threads_per_core, cpus.memory_mib), (8, 8, 1, 15 * GIB));
        let threads = shared("Standard_D8s_v5", "Standard_F8als_v6").unwrap();
        assert_eq!((threads.cpus, threads.cores, threads.threads_per_core), (8, 4, 2));
        let gpus = shared("Standard_NC64as_T4_v3", "Standard_NC48ads_A100_v4").unwrap().gpus.unwrap();
        assert_eq!((gpus.count, gpus.model, &*gpus.devices), (2, None, "/dev/nvidia[0-1]"));
        assert_eq!(shared("Standard_NC4as_T4_v3", "Standard_D8s_v5").unwrap().gpus, None);
        assert_eq!(shared("Standard_ND96isr_H100_v5", "Standard_ND96isr_MI300X_v5"), None);
    }

    #[test]
    fn a_stand_in_needs_the_cpus_the_memory_and_the_same_gpus() {
        let lacks = |lender, node| plain(lender).shortfall(&plain(node));
        assert_eq!(lacks("Standard_F32s_v2", "Standard_F8s_v2"), None);
        assert_eq!(lacks("Standard_F8s_v2", "Standard_F32s_v2").unwrap(), "8 vCPUs, not 32");
        assert!(lacks("Standard_F8s_v2", "Standard_D8s_v5").unwrap().contains("memory"));
        assert_eq!(lacks("Standard_D64s_v5", "Standard_NC4as_T4_v3").unwrap(), "0 GPUs, not 1");
        assert_eq!(lacks("Standard_NC6s_v3", "Standard_NC4as_T4_v3").unwrap(), "GPUs of type v100, not t4");
    }
}
