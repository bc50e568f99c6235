//! Advice on two settings that jobs need, and that a fragment leaves to the site's own slurm.conf.

use std::collections::BTreeMap;

use super::findings::Test;
use azbatch_core::config::Config;

/// A key that the config sets was chosen on purpose, and gets no advice.
pub(super) fn advise(config: &Config, running: &BTreeMap<String, String>, test: &mut Test) {
    let is_chosen = |key: &str| config.slurm.settings.get(key).is_some();
    let fix = |line: &str| {
        format!("set {line} in the site's own slurm.conf, if there is one, and run slurm-azbatch apply")
    };
    let limits = ["PropagateResourceLimits", "PropagateResourceLimitsExcept"];
    let [copied, excepted] = limits.map(|key| running.get(key).map_or("", String::as_str));
    if copies_memlock(copied, excepted) && !limits.into_iter().any(is_chosen) {
        test.warning(
            "jobs get the submitting shell's limit on locked memory, which is often too low for InfiniBand",
            fix("PropagateResourceLimitsExcept=MEMLOCK"),
        );
    }
    let gathers =
        running.get("JobAcctGatherType").is_some_and(|kind| !kind.ends_with("none") && kind != "(null)");
    if !gathers && !is_chosen("JobAcctGatherType") {
        test.warning(
            "Slurm records no CPU time or memory of jobs, so sacct and sstat show none",
            fix("JobAcctGatherType=jobacct_gather/cgroup"),
        );
    }
}

fn copies_memlock(copied: &str, excepted: &str) -> bool {
    let has_it =
        |list: &str| list.to_uppercase().split(',').any(|limit| limit == "ALL" || limit.ends_with("MEMLOCK"));
    if matches!(excepted, "" | "(null)") { has_it(copied) } else { !has_it(excepted) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_key_can_keep_the_limit_from_being_copied() {
        assert!(
            copies_memlock("ALL", "(null)")
                && copies_memlock("(null)", "CORE")
                && copies_memlock("MEMLOCK", "")
        );
        assert!(!copies_memlock("NONE", "(null)") && !copies_memlock("(null)", "CORE,memlock"));
    }
}
