//! A release of Slurm, as the config, the command line and Slurm's own programs spell it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};

/// A major release, which is named by its year and month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8, pub u8);

impl Release {
    /// The oldest release that we support.
    pub const OLDEST: Release = Release(22, 5);

    /// Reads `24.11` or `24.11.5`.
    pub fn from_number(word: &str) -> Option<Release> {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some(Release(numbers.next()??, numbers.next()?.filter(|month| (1..=12).contains(month))?))
    }
}

/// Finds the number in a text such as `slurm-wlm 24.11.5`, which is what `slurmd -V` prints.
impl FromStr for Release {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let release = text.split_whitespace().find_map(Release::from_number);
        release.with_context(|| format!("{:?} names no release of Slurm, such as 24.11", text.trim()))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_without_a_release_is_refused() {
        for text in ["", "slurm", "24", "24.13", "2411.5", "24."] {
            assert!(text.parse::<Release>().is_err(), "{text}");
        }
    }
}
