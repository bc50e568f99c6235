//! Whether a controller accepts a node's release of Slurm.
//!
//! A slurmd that is refused just never registers, so this is checked before it starts.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::host::tool::Tool;
use azbatch_core::release::Release;

/// Releases came every nine months up to 23.11, and have come each May and November since.
const IRREGULAR: [Release; 6] =
    [Release(19, 5), Release(20, 2), Release(20, 11), Release(21, 8), Release(22, 5), Release(23, 2)];

fn previous(release: Release) -> Release {
    match release {
        Release(year @ 24.., 6..) => Release(year, 5),
        Release(year @ 24.., _) => Release(year - 1, 11),
        _ => IRREGULAR.into_iter().rfind(|&earlier| earlier < release).unwrap_or(release),
    }
}

/// The release of one of Slurm's daemons. A client would not do, as it may need a slurm.conf to answer.
pub fn installed(daemon: &Path) -> Result<Release> {
    Tool::new(daemon).arg("-V").run()?.parse()
}

pub fn check(node: Release, controller: Release) -> Result<()> {
    // A controller talks to the two releases before its own, and from 24.11 on to three.
    let two_back = previous(previous(controller));
    let oldest = if controller >= Release(24, 11) { previous(two_back) } else { two_back };
    ensure!(
        (oldest..=controller).contains(&node),
        "this machine has Slurm {node}, and a {controller} controller accepts only {oldest} to {controller}; \
         use an image with one of those, or change the controller's Slurm"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_accepts_its_window_of_releases_and_nothing_newer() {
        let accepts =
            |controller: &str, node: &str| check(node.parse().unwrap(), controller.parse().unwrap()).is_ok();
        for (controller, too_old, oldest, too_new) in [
            ("slurm-wlm 22.05.8\n", "20.02", "20.11", "23.02"),
            ("23.11", "21.08", "22.05", "24.05"),
            ("24.05", "22.05", "23.02", "24.11"),
            ("slurm 24.11.5", "22.05", "23.02", "25.05"),
            ("25.11", "23.11", "24.05", "26.05"),
            ("26.05.0-0rc1", "24.05", "24.11", "26.11"),
        ] {
            assert!(accepts(controller, controller) && accepts(controller, oldest), "{controller}");
            assert!(!accepts(controller, too_old) && !accepts(controller, too_new), "{controller}");
        }
    }
}
