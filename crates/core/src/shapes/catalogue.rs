//! Finds out about a VM size: from the built-in table, from Azure's list, or from its name.

use super::size::{GpuKind, GpuVendor, Marks, VmSize};
use super::table::SIZES;

impl VmSize {
    /// Looks a size up in the built-in table, in any letter case.
    pub fn built_in(name: &str) -> Option<&'static VmSize> {
        SIZES.get(&name.to_ascii_lowercase())
    }

    pub(crate) fn all_built_in() -> impl Iterator<Item = &'static VmSize> {
        SIZES.values()
    }

    /// Reads a row of Azure's SKU list; `None` if it lacks vCPUs or memory.
    pub fn from_sku<'a>(
        name: &str,
        family: Option<&str>,
        capability: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<VmSize> {
        let count = |key| capability(key)?.parse::<u32>().ok().filter(|&n| n > 0);
        let known = VmSize::built_in(name);
        let quota_cores = count("vCPUs")?;
        let gib = capability("MemoryGB")?.parse::<f64>().ok().filter(|&gib| gib > 0.0)?;
        Some(VmSize {
            name: name.to_owned(),
            // Older rows, and Batch's own list, leave some capabilities out.
            vcpus: count("vCPUsAvailable").or(constrained_vcpus(name)).unwrap_or(quota_cores),
            threads_per_core: count("vCPUsPerCore").or(known.map(|size| size.threads_per_core)).unwrap_or(1),
            memory_mib: (gib * 1024.0) as u64,
            gpus: (count("GPUs").filter(|_| is_gpu_series(name)).or(known.map(|size| size.gpus)))
                .unwrap_or(0),
            gpu_kind: None,
            rdma: capability("RdmaEnabled")
                .map_or(known.is_some_and(|size| size.rdma), |flag| flag.eq_ignore_ascii_case("true")),
            family: family.map(str::to_owned),
            quota_cores,
            marks: Marks::default(),
        })
    }
}

/// The 4 of `Standard_E8-4s_v3`.
fn constrained_vcpus(name: &str) -> Option<u32> {
    let (_, rest) = name.split_once('-')?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().filter(|&vcpus| vcpus > 0)
}

/// NC, ND, NG and NV have GPUs. NP has FPGAs, which Azure's list counts as GPUs too.
pub fn is_gpu_series(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["standard_nc", "standard_nd", "standard_ng", "standard_nv"].iter().any(|series| name.starts_with(series))
}

/// The SKU list names no GPU model, so it comes from the built-in table or from the size's name.
pub(super) fn gpu_kind(name: &str) -> GpuKind {
    if let Some(kind) = VmSize::built_in(name).and_then(|size| size.gpu_kind.clone()) {
        return kind;
    }
    let name = name.to_ascii_lowercase();
    let parts: Vec<&str> = name.split('_').collect();
    let model = match parts[..] {
        [_, _, .., model, _version] if model.contains(|c: char| c.is_ascii_digit()) => Some(model),
        _ => None,
    };
    let amd = model.is_some_and(|model| ["mi", "v6", "v7"].iter().any(|line| model.starts_with(line)));
    GpuKind { vendor: if amd { GpuVendor::Amd } else { GpuVendor::Nvidia }, model: model.map(str::to_owned) }
}

/// The three of `known` that are most like `name`.
pub fn nearest_sizes<'a>(name: &str, known: impl Iterator<Item = &'a VmSize>) -> Vec<&'a str> {
    let bare = |name: &str| name.to_ascii_lowercase().trim_start_matches("standard_").to_owned();
    let wanted = bare(name);
    let mut ranked: Vec<_> =
        known.map(|size| (strsim::osa_distance(&wanted, &bare(&size.name)), size.name.as_str())).collect();
    ranked.sort_unstable();
    ranked.dedup();
    ranked.into_iter().take(3).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sku(name: &str, capabilities: &[(&str, &'static str)]) -> Option<VmSize> {
        VmSize::from_sku(name, None, |key| capabilities.iter().find(|(name, _)| *name == key).map(|c| c.1))
    }

    #[test]
    fn a_row_without_available_vcpus_takes_them_from_the_name() {
        let size = sku("Standard_E8-4s_v3", &[("vCPUs", "8"), ("MemoryGB", "64")]).unwrap();
        assert_eq!((size.vcpus, size.threads_per_core, size.quota_cores), (4, 2, 8));
        let unlisted = sku("Standard_E128-32ds_v9", &[("vCPUs", "128"), ("MemoryGB", "1024")]).unwrap();
        assert_eq!((unlisted.vcpus, unlisted.quota_cores), (32, 128));
    }

    #[test]
    fn a_row_without_memory_is_no_size() {
        assert_eq!(sku("Standard_X1", &[("vCPUs", "8")]), None);
    }

    #[test]
    fn gpus_that_azures_list_leaves_out_come_from_the_table() {
        let size = sku("Standard_ND96is_MI300X_v5", &[("vCPUs", "96"), ("MemoryGB", "1850")]).unwrap();
        assert_eq!(size.gpus, 8);
    }

    #[test]
    fn fpgas_are_not_gpus() {
        let size = sku("Standard_NP10s", &[("vCPUs", "10"), ("MemoryGB", "168"), ("GPUs", "1")]).unwrap();
        assert_eq!(size.gpus, 0);
    }

    #[test]
    fn a_new_size_gets_its_gpu_model_from_its_name() {
        let kind = |vendor, model: Option<&str>| GpuKind { vendor, model: model.map(str::to_owned) };
        assert_eq!(gpu_kind("Standard_ND96isr_B200_v6"), kind(GpuVendor::Nvidia, Some("b200")));
        assert_eq!(gpu_kind("Standard_NV8ads_V710_v9"), kind(GpuVendor::Amd, Some("v710")));
        assert_eq!(gpu_kind("Standard_ND40s_v3"), kind(GpuVendor::Nvidia, None));
    }

    #[test]
    fn the_nearest_size_comes_first_with_or_without_the_prefix() {
        for typed in ["Standard_F8s_v22", "f8s_v2"] {
            assert_eq!(nearest_sizes(typed, VmSize::all_built_in())[0], "Standard_F8s_v2");
        }
    }
}
