//! What a size has in common with its series, from the built-in table or else from its name.

use super::catalogue::{gpu_kind, is_gpu_series};
use super::size::{GpuKind, Standing, VmSize};

#[derive(Clone, Debug)]
pub struct Series {
    pub is_arm: bool,
    /// The generation of image that it needs, if it does not boot both.
    pub only_generation: Option<u8>,
    pub standing: Standing,
    pub gpu: Option<GpuKind>,
    pub rdma: bool,
    /// A confidential VM boots only images that were made for it.
    pub is_confidential: bool,
    pub takes_premium_disks: bool,
    /// What Azure most likely calls its quota. Azure's own list of sizes is the authority.
    pub family: String,
}

impl Series {
    /// Azure's names read `Standard_<series><vCPUs><features>_<accelerator>_v<version>`. Among the features,
    /// `p` stands for Arm, `r` for InfiniBand and `s` for premium disks.
    pub fn of(size: &str) -> Series {
        let known = VmSize::built_in(size);
        let marks = known.map(|size| size.marks).unwrap_or_default();
        let name = size.to_ascii_lowercase();
        let bare = name.trim_start_matches("standard_");
        let (stem, suffix) = bare.split_once('_').unwrap_or((bare, ""));
        let is_digit = |it: char| it.is_ascii_digit();
        let series = stem.split(is_digit).next().unwrap_or_default();
        let features = stem.rsplit_once(is_digit).map_or("", |(_, features)| features);
        let version = suffix.rsplit('_').next().and_then(|it| it.strip_prefix('v')?.parse::<u8>().ok());
        // NVIDIA's GB200 and its successors come with Arm processors.
        let is_arm = features.contains('p') || suffix.split('_').any(|part| part.starts_with("gb"));
        let family = marks.family.map_or_else(|| format!("{series}{features}{suffix}"), str::to_owned);
        Series {
            is_arm,
            only_generation: marks.only_generation.or((is_arm || version >= Some(6)).then_some(2)),
            standing: marks.standing,
            gpu: is_gpu_series(size).then(|| gpu_kind(size)),
            rdma: known.map_or(features.contains('r'), |size| size.rdma),
            is_confidential: series == "ncc" || (["dc", "ec"].contains(&series) && version >= Some(5)),
            takes_premium_disks: features.contains('s') || series.ends_with('s') || series == "m",
            family: format!("standard{family}Family"),
        }
    }
}
