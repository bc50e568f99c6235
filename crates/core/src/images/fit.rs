//! What stands against a size, and against an image on it.

use super::choice::Driver;
use crate::config::deploy::Image;
use crate::shapes::{Series, Standing};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Concern {
    Retired,
    Closed,
    RetiresOn(&'static str),
    OtherArchitecture { size_is_arm: bool },
    OtherGeneration { needed: u8 },
    NotConfidential,
    NotLinux,
    NoDriver { of_gpus: bool },
}

impl Concern {
    /// Whether no VM would ever run.
    pub fn is_fatal(self) -> bool {
        !matches!(self, Concern::Closed | Concern::RetiresOn(_) | Concern::NoDriver { .. })
    }

    /// Whether another image would end it.
    pub fn is_about_image(self) -> bool {
        !matches!(self, Concern::Retired | Concern::Closed | Concern::RetiresOn(_))
    }

    pub fn cause(self, size: &str, image: &Image) -> String {
        match self {
            Concern::Retired => format!("Azure has retired {size}"),
            Concern::Closed => {
                format!("{size} is closed to new subscriptions, and existing ones get no more quota for it")
            }
            Concern::RetiresOn(day) => format!("Azure retires {size} on {day}"),
            Concern::OtherArchitecture { size_is_arm } => {
                let needed = if size_is_arm { "arm64" } else { "x64" };
                format!("{image} cannot boot on {size}, which needs an {needed} image")
            }
            Concern::OtherGeneration { needed } => {
                format!("{image} cannot boot on {size}, which needs a generation {needed} image")
            }
            Concern::NotConfidential => {
                format!("{image} cannot boot on {size}, which needs an image for confidential VMs")
            }
            Concern::NotLinux => format!("{image} is a Windows image, and Slurm needs Linux"),
            Concern::NoDriver { of_gpus } => {
                format!(
                    "{image} has no driver for the {} of {size}",
                    if of_gpus { "GPUs" } else { "InfiniBand" }
                )
            }
        }
    }
}

/// An image is judged by its name, so one that we do not know is taken to fit.
pub fn concerns(series: &Series, image: &Image) -> Vec<Concern> {
    let standing = match series.standing {
        Standing::Current => None,
        Standing::Until(day) => Some(Concern::RetiresOn(day)),
        Standing::Closed => Some(Concern::Closed),
        // No image would make it work.
        Standing::Retired => return vec![Concern::Retired],
    };
    standing.into_iter().chain(misfit(series, image)).collect()
}

/// Whether the image boots on the size and has its drivers, as far as its name tells.
pub fn suits(series: &Series, image: &Image) -> bool {
    misfit(series, image).is_none()
}

fn misfit(series: &Series, image: &Image) -> Option<Concern> {
    let name = matches!(image, Image::Marketplace { .. }).then(|| image.to_string().to_ascii_lowercase())?;
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    if has(&["windows"]) {
        return Some(Concern::NotLinux);
    }
    let is_hpc = has(&["microsoft-dsvm:ubuntu-hpc:", "almalinux:almalinux-hpc:"]);
    let is_known = is_hpc || name.starts_with("canonical:") || name.starts_with("almalinux:");

    let is_arm = has(&["arm64", "aarch64", ":almalinux-arm"]) || (is_hpc && name.ends_with("-gb"));
    if is_arm != series.is_arm && (is_arm || is_known) {
        return Some(Concern::OtherArchitecture { size_is_arm: series.is_arm });
    }
    // Canonical's older offers mark generation 2, and its newer ones generation 1.
    let generation = match () {
        () if has(&["gen1"]) => Some(1),
        () if is_arm || has(&["gen2", "cvm", "canonical:ubuntu-", ":ubuntu-hpc:"]) => Some(2),
        () => has(&["canonical:0001-com-"]).then_some(1),
    };
    if let Some(needed) = series.only_generation.filter(|&needed| generation.is_some_and(|it| it != needed)) {
        return Some(Concern::OtherGeneration { needed });
    }
    if series.is_confidential && is_known && !has(&["cvm"]) {
        return Some(Concern::NotConfidential);
    }
    let has_driver = match Driver::needed_by(series)? {
        Driver::InfiniBand => is_hpc,
        Driver::Nvidia => is_hpc && !has(&["rocm"]),
        Driver::V100 => is_hpc && has(&["v100"]),
        Driver::Rocm => is_hpc && has(&["rocm"]),
        Driver::Other => false,
    };
    (is_known && !has_driver).then_some(Concern::NoDriver { of_gpus: series.gpu.is_some() })
}
