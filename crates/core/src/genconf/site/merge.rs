//! Fits a fragment's cluster-wide keys to those that the site sets.

use crate::config::Mistake;
use crate::genconf::cluster::Cluster;
use crate::genconf::line::Pairs;

const LISTS: [&str; 5] =
    ["SlurmctldParameters", "PrivateData", "SuspendExcNodes", "GresTypes", "AccountingStorageTRES"];

/// Here our value holds. Either the site's has no effect without power saving, or it was heeded already.
const REPLACED: [&str; 9] = [
    "ResumeRate",
    "SuspendRate",
    "ResumeTimeout",
    "SuspendTimeout",
    "TreeWidth",
    "MaxNodeCount",
    "TopologyPlugin",
    "PreemptType",
    "PreemptMode",
];

/// Leaves in `pairs` only what the site's files do not say already.
pub fn with_the_sites(cluster: &Cluster, pairs: &mut Pairs) -> Result<(), Mistake> {
    let is_among = |keys: &[&str], key: &str| keys.iter().any(|it| it.eq_ignore_ascii_case(key));
    for (key, ours) in pairs.values_mut().filter(|(_, ours)| !ours.is_empty()) {
        let Some((line, theirs)) = cluster.own.line_of(key).zip(cluster.own.setting(key)) else { continue };
        if is_among(&LISTS, key) {
            *ours = merged(ours, theirs);
        }
        if ours.eq_ignore_ascii_case(theirs) {
            ours.clear();
        } else if cluster.target.site.around_fragment().1.contains(line) {
            return Err(line.mistake(format!(
                "this would undo {key}={ours} of azbatch.conf; move `Include azbatch.conf` below it"
            )));
        } else if !is_among(&LISTS, key) && !is_among(&REPLACED, key) {
            return Err(line.mistake(match cluster.config.slurm.settings.get(key) {
                Some(_) => format!("[slurm] `settings` has {key}={ours}, and this differs; keep one of them"),
                None => format!("Slurm has only one {key}, and the pools need {ours}; remove this one"),
            }));
        }
    }
    Ok(())
}

/// The site's list as it stands, with those of our items that it lacks.
fn merged(ours: &str, theirs: &str) -> String {
    let name = |item: &str| item.split('=').next().unwrap_or(item).trim().to_ascii_lowercase();
    let lacking = ours.split(',').filter(|item| theirs.split(',').all(|it| name(it) != name(item)));
    // In SuspendExcNodes, Slurm applies a count to all the names before it.
    let (counted, plain): (Vec<_>, Vec<_>) =
        lacking.partition(|item| item.contains(':') && !item.contains('='));
    let items = counted.into_iter().chain([theirs]).chain(plain).filter(|item| !item.is_empty());
    items.collect::<Vec<_>>().join(",")
}
