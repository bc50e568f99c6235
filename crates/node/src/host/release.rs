//! Whether a controller accepts a node's release of Slurm.
//!
//! A slurmd that is refused just never registers, so this is checked before it starts.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::tool::Tool;

/// A major release, named by its year and month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Release(u8, u8);

/// Releases came every nine months up to 23.11, and have come each May and November since.
const IRREGULAR: [Release; 6] =
    [Release(19, 5), Release(20, 2), Release(20, 11), Release(21, 8), Release(22, 5), Release(23, 2)];

impl Release {
    fn previous(self) -> Self {
        match self {
            Self(year @ 24.., 6..) => Self(year, 5),
            Self(year @ 24.., _) => Self(year - 1, 11),
            _ => IRREGULAR.into_iter().rfind(|&release| release < self).unwrap_or(self),
        }
    }

    /// A controller talks to the two releases before its own, and from 24.11 to three.
    fn oldest_accepted(self) -> Self {
        let two_back = self.previous().previous();
        if self >= Self(24, 11) { two_back.previous() } else { two_back }
    }
}

impl FromStr for Release {
    type Err = anyhow::Error;

    /// Reads `24.11`, `24.11.5`, or what `slurmd -V` prints.
    fn from_str(text: &str) -> Result<Self> {
        let release = text.split_whitespace().find_map(|word| {
            let mut numbers = word.split('.').map(|number| number.parse().ok());
            Some(Self(numbers.next()??, numbers.next()?.filter(|month| (1..=12).contains(month))?))
        });
        release.with_context(|| format!("{:?} names no release of Slurm, such as 24.11", text.trim()))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

string_form!(Release);

/// Asks one of Slurm's daemons. Its clients may want a slurm.conf even for this.
pub fn installed(daemon: &Path) -> Result<Release> {
    Tool::new(daemon).arg("-V").run()?.parse()
}

pub fn check(node: Release, controller: Release) -> Result<()> {
    let oldest = controller.oldest_accepted();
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

    #[test]
    fn text_without_a_release_is_refused() {
        for text in ["", "slurm", "24", "24.13", "2411.5", "24."] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }
}
