//! The built-in table of VM sizes, read from `sizes.txt`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::size::{GpuKind, GpuVendor, Marks, Standing, VmSize};

/// Sizes by lower-case name. Built at first use, since most runs of a hook never need it.
pub(super) static SIZES: LazyLock<BTreeMap<String, VmSize>> = LazyLock::new(|| {
    let sizes = series_lines().filter_map(parse_series).flatten();
    sizes.map(|size| (size.name.to_ascii_lowercase(), size)).collect()
});

fn series_lines() -> impl Iterator<Item = &'static str> {
    include_str!("sizes.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn parse_series(line: &'static str) -> Option<Vec<VmSize>> {
    let mut columns = line.split_whitespace();
    let patterns = columns.next()?;
    let threads_per_core = columns.next()?.parse().ok()?;
    let (mut rdma, mut gpu_kind, mut marks) = (false, None, Marks::default());
    let gpus_of = |vendor, model: &str| Some(GpuKind { vendor, model: Some(model.to_owned()) });
    for mark in columns.next()?.split(',') {
        match mark.split_once([':', '=']).unwrap_or((mark, "")) {
            ("-", _) => {}
            ("rdma", _) => rdma = true,
            ("nvidia", model) => gpu_kind = gpus_of(GpuVendor::Nvidia, model),
            ("amd", model) => gpu_kind = gpus_of(GpuVendor::Amd, model),
            ("gen1", _) => marks.only_generation = Some(1),
            ("gen2", _) => marks.only_generation = Some(2),
            ("retired", _) => marks.standing = Standing::Retired,
            ("closed", _) => marks.standing = Standing::Closed,
            ("until", day) => marks.standing = Standing::Until(day),
            ("family", name) => marks.family = Some(name),
            _ => return None,
        }
    }

    let mut sizes = Vec::new();
    for column in columns {
        let (column, gpus) = column.split_once('+').unwrap_or((column, "0"));
        let (labels, gib) = column.split_once(['=', 'x'])?;
        let gib: f64 = gib.parse().ok()?;
        for label in labels.split(',') {
            let (label, cores) = label.split_once(':').unwrap_or((label, label));
            let (quota_cores, vcpus) = cores.split_once('-').unwrap_or((cores, cores));
            let vcpus: u32 = vcpus.parse().ok()?;
            let gib = if column.contains('x') { gib * f64::from(vcpus) } else { gib };
            for pattern in patterns.split(',') {
                sizes.push(VmSize {
                    name: format!("Standard_{}", pattern.replace('*', label)),
                    vcpus,
                    threads_per_core,
                    memory_mib: (gib * 1024.0) as u64,
                    gpus: gpus.parse().ok()?,
                    gpu_kind: gpu_kind.clone(),
                    rdma,
                    family: None,
                    quota_cores: quota_cores.parse().ok()?,
                    marks,
                });
            }
        }
    }
    Some(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_parses_and_no_size_is_listed_twice() {
        let count: usize = series_lines().map(|line| parse_series(line).expect(line).len()).sum();
        assert_eq!(count, SIZES.len());
    }

    #[test]
    fn exactly_the_gpu_series_have_gpus_and_each_has_a_model() {
        for size in SIZES.values() {
            assert_eq!(size.gpus > 0, crate::shapes::is_gpu_series(&size.name), "{}", size.name);
            assert_eq!(size.gpus > 0, size.gpu_kind.is_some(), "{}", size.name);
        }
    }

    #[test]
    fn a_constrained_size_keeps_the_memory_and_quota_of_its_parent() {
        let size = &SIZES["standard_e8-4s_v3"];
        assert_eq!((size.vcpus, size.quota_cores, size.memory_mib), (4, 8, 64 * 1024));
        let size = &SIZES["standard_ds13-2_v2"];
        assert_eq!((size.vcpus, size.quota_cores, size.memory_mib), (2, 8, 56 * 1024));
    }
}
