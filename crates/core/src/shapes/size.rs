//! What Azure says about a VM size.

use serde::{Deserialize, Serialize};

/// A VM size as a catalogue lists it, before any of a pool's overrides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VmSize {
    pub name: String,
    /// What the guest gets, which on a constrained size is fewer than `quota_cores`.
    pub vcpus: u32,
    pub threads_per_core: u32,
    /// The nominal figure; the guest sees less.
    pub memory_mib: u64,
    pub gpus: u32,
    #[serde(skip)]
    pub gpu_kind: Option<GpuKind>,
    pub rdma: bool,
    /// The quota family. Only Azure's list has it.
    pub family: Option<String>,
    pub quota_cores: u32,
    #[serde(skip)]
    pub(super) marks: Marks,
}

/// What only the built-in table says of a size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Marks {
    pub only_generation: Option<u8>,
    pub standing: Standing,
    pub family: Option<&'static str>,
}

/// Who can still have a size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    #[default]
    Current,
    /// It will be retired on this day.
    Until(&'static str),
    /// New subscriptions cannot have it, and no other gets more quota for it.
    Closed,
    Retired,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuKind {
    pub vendor: GpuVendor,
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuVendor {
    Nvidia,
    Amd,
}
