//! The VM sizes on offer.

#[derive(Clone, Debug, PartialEq)]
pub struct VmSize {
    pub name: String,
    pub family: String,
    /// What quota counts.
    pub vcpus: u32,
    /// What the guest gets: fewer on constrained sizes.
    pub vcpus_available: u32,
    pub vcpus_per_core: u32,
    pub memory_gb: f64,
    pub gpus: u32,
    pub rdma: bool,
    /// US dollars an hour, for a dedicated Linux VM. Only roughly Azure's price.
    pub price: f64,
    pub spot_price: f64,
}

impl VmSize {
    /// A size with two threads a core, no GPU, and a price that follows its vCPUs.
    pub fn new(name: &str, family: &str, vcpus: u32, memory_gb: f64) -> Self {
        Self {
            name: name.to_owned(),
            family: family.to_owned(),
            vcpus,
            vcpus_available: vcpus,
            vcpus_per_core: vcpus.min(2),
            memory_gb,
            gpus: 0,
            rdma: false,
            price: f64::from(vcpus * 5) / 100.0,
            spot_price: f64::from(vcpus) / 100.0,
        }
    }

    /// Stands in for a size that the catalogue lacks: the first number in a size's name is its vCPUs.
    pub(super) fn from_name(name: &str) -> Self {
        let mut numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<u16>().ok());
        let vcpus = u32::from(numbers.next().unwrap_or(1).max(1));
        Self::new(name, "otherFamily", vcpus, f64::from(vcpus * 4))
    }

    pub(super) fn catalogue() -> Vec<Self> {
        let mut sizes = Vec::new();
        for (pattern, family, gb_per_vcpu) in [
            ("F*s_v2", "standardFSv2Family", 2),
            ("D*s_v3", "standardDSv3Family", 4),
            ("E*s_v3", "standardESv3Family", 8),
            ("D*s_v5", "standardDSv5Family", 4),
            ("D*lds_v5", "standardDLDSv5Family", 2),
        ] {
            sizes.extend([2, 4, 8, 16, 32].map(|vcpus| {
                let name = format!("Standard_{}", pattern.replace('*', &vcpus.to_string()));
                Self::new(&name, family, vcpus, f64::from(vcpus * gb_per_vcpu))
            }));
        }
        let unthreaded = |name, family, vcpus, memory| Self {
            vcpus_per_core: 1,
            ..Self::new(name, family, vcpus, memory)
        };
        sizes.extend([
            Self { vcpus_available: 4, ..Self::new("Standard_E8-4s_v3", "standardESv3Family", 8, 64.0) },
            Self { gpus: 1, ..unthreaded("Standard_NC6s_v3", "standardNCSv3Family", 6, 112.0) },
            Self { gpus: 2, ..unthreaded("Standard_NC12s_v3", "standardNCSv3Family", 12, 224.0) },
            Self { gpus: 4, ..unthreaded("Standard_NC24s_v3", "standardNCSv3Family", 24, 448.0) },
            Self {
                gpus: 4,
                rdma: true,
                ..unthreaded("Standard_NC24rs_v3", "standardNCSv3Family", 24, 448.0)
            },
            Self { gpus: 1, ..unthreaded("Standard_NC4as_T4_v3", "Standard NCASv3_T4 Family", 4, 28.0) },
            Self { gpus: 1, ..unthreaded("Standard_NC8as_T4_v3", "Standard NCASv3_T4 Family", 8, 56.0) },
            Self { gpus: 4, ..unthreaded("Standard_NC64as_T4_v3", "Standard NCASv3_T4 Family", 64, 440.0) },
            Self {
                gpus: 1,
                ..unthreaded("Standard_NC24ads_A100_v4", "StandardNCADSA100v4Family", 24, 220.0)
            },
            Self {
                gpus: 4,
                ..unthreaded("Standard_NC96ads_A100_v4", "StandardNCADSA100v4Family", 96, 880.0)
            },
            Self { rdma: true, ..unthreaded("Standard_HB120rs_v3", "standardHBv3Family", 120, 456.0) },
        ]);
        sizes
    }
}
