//! Which of the Slurms that an image's repositories offer is installed.
//!
//! Azure's HPC images add Microsoft's repository. Ubuntu's then bars the distribution's Slurm, and
//! AlmaLinux's prefers Microsoft's, which may be newer than the controller's.

use azbatch_core::release::Release;

/// Says whether the controller accepts a release. `None` if the controller's own is not known.
pub(super) type Accepts<'a> = Option<&'a dyn Fn(Release) -> bool>;

/// Starts the names of SchedMD's Debian packages, which Microsoft's repository has.
const SCHEDMD: &str = "slurm-smd-";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Offer<'a> {
    pub version: &'a str,
    pub is_distributions: bool,
}

/// SchedMD's name for one of Debian's Slurm packages.
pub(super) fn schedmd_name(package: &str) -> String {
    format!("{SCHEDMD}{}", package.trim_start_matches("slurm-"))
}

/// Reads `apt-cache madison`, which also lists what is barred.
pub(super) fn from_apt(listing: &str) -> Vec<Offer<'_>> {
    let binaries = listing.lines().filter(|line| line.ends_with("Packages"));
    let offers = binaries.filter_map(|line| {
        let mut fields = line.split('|').map(str::trim);
        Some(Offer { is_distributions: !fields.next()?.starts_with(SCHEDMD), version: fields.next()? })
    });
    offers.collect()
}

/// Reads lines of a version and a repository, oldest first, as `dnf repoquery` gives them.
pub(super) fn from_dnf(listing: &str) -> Vec<Offer<'_>> {
    let lines = listing.lines().rev().filter_map(|line| line.split_once(' '));
    let is_distributions = |repository: &str| matches!(repository, "epel" | "fedora" | "updates");
    lines
        .map(|(version, repository)| Offer { version, is_distributions: is_distributions(repository) })
        .collect()
}

pub(super) fn is_accepted(version: &str, accepts: Accepts) -> bool {
    version.parse().is_ok_and(|release| accepts.is_none_or(|accepts| accepts(release)))
}

/// The newest that the controller accepts, and else the distribution's, which a controller most likely has.
pub(super) fn choose<'a>(offers: &[Offer<'a>], accepts: Accepts) -> Option<Offer<'a>> {
    let accepted = offers.iter().filter(|offer| accepts.is_some() && is_accepted(offer.version, accepts));
    let newest =
        accepted.rev().max_by_key(|offer| (offer.version.parse::<Release>().ok(), offer.is_distributions));
    newest.or(offers.iter().find(|offer| offer.is_distributions)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_that_the_controller_accepts_is_chosen_and_else_the_distributions() {
        let offers = from_dnf("22.05.9 epel\n24.05.8 slurm\n25.05.2 slurm\n25.05.5 slurm\n");
        let up_to = |newest| choose(&offers, Some(&|release| release <= newest)).unwrap().version;
        assert_eq!(
            [22, 24, 25, 20].map(|year| up_to(Release(year, 11))),
            ["22.05.9", "24.05.8", "25.05.5", "22.05.9"]
        );
        assert_eq!(choose(&offers, None).unwrap().version, "22.05.9");
    }
}
