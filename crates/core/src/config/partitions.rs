//! Resolves the `[partitions.*]` tables.

use std::time::Duration;

use super::file::PartitionTable;
use super::mistake::Mistake;
use super::node_set::NodeSet;
use super::pool_tables;
use super::resolved::{Partition, PowerTimes};
use super::site::{SiteLines, value_of};
use super::values::{Limit, Time, made_of};

pub(super) fn resolve(
    tables: Vec<(String, PartitionTable)>,
    sets: &[NodeSet],
    site: &SiteLines,
) -> Result<Vec<Partition>, Mistake> {
    let set_names: Vec<&str> = sets.iter().map(|set| set.name.as_str()).collect();
    // slurmctld 22.05 will not start without a partition.
    let site_may_have_one = site.includes_more() || site.declaring("PartitionName").next().is_some();
    if tables.is_empty() && !site_may_have_one {
        return Ok(implied_partitions(sets, NodeSet::names_gpus));
    }
    let says_default = |line: &str| {
        value_of(line, "Default")
            .is_some_and(|flag| ["yes", "true", "1"].contains(&&*flag.to_ascii_lowercase()))
    };
    let mut default =
        site.declaring("PartitionName").find(|(_, line)| says_default(line)).map(|p| p.0.to_owned());
    let mut partitions = Vec::new();
    for (name, table) in tables {
        if site.declaring("PartitionName").any(|(taken, _)| taken == name) {
            let message = "`lines` declares a partition of this name too; rename one";
            return Err(Mistake::at(&["partitions", &name], message));
        }
        if table.default == Some(true)
            && let Some(other) = default.replace(name.clone())
        {
            let message = format!("{other} is the default partition already; keep one");
            return Err(Mistake::at(&["partitions", &name, "default"], message));
        }
        partitions.push(partition(name, table, &set_names)?);
    }
    if default.is_some() {
        for partition in &mut partitions {
            partition.default.get_or_insert(false);
        }
    }
    Ok(partitions)
}

/// The partitions of a config that has none. GPU pools are set apart from any others, so that no plain
/// job buys a GPU.
pub fn implied_partitions(sets: &[NodeSet], has_gpus: impl Fn(&NodeSet) -> bool) -> Vec<Partition> {
    let any_plain = sets.iter().any(|set| set.max_nodes > 0 && !has_gpus(set));
    let (gpu, batch): (Vec<_>, Vec<_>) = sets.iter().partition(|set| any_plain && has_gpus(set));
    let groups = [("batch", batch), ("gpu", gpu)].into_iter().filter(|(_, sets)| !sets.is_empty());
    let partition = |(name, sets): (&str, Vec<&NodeSet>)| Partition {
        name: name.to_owned(),
        implied: true,
        node_sets: sets.iter().map(|set| set.id).collect(),
        ..Partition::default()
    };
    groups.map(partition).collect()
}

fn partition(name: String, table: PartitionTable, set_names: &[&str]) -> Result<Partition, Mistake> {
    let here = ["partitions", name.as_str()];
    let at = |key, message: &str| Mistake::at(&["partitions", &name, key], message);
    made_of(&name, "-_.").map_err(|message| Mistake::at(&here, message))?;
    if ["all", "default"].contains(&name.to_ascii_lowercase().as_str()) {
        return Err(Mistake::at(&here, format!("Slurm reserves the name {name:?}; rename the partition")));
    }
    if table.pools.is_empty() && (table.dynamic || table.nodes.is_empty()) {
        return Err(at("pools", "the partition has no pools; list at least one"));
    }
    if let (Some(default), Some(most)) = (table.default_time, table.max_time)
        && default > most
    {
        return Err(at("default_time", "it is longer than `max_time`; shorten it"));
    }
    for (option, key) in
        [("PartitionName", "the table's name"), ("Nodes", "`nodes`"), ("Default", "`default`")]
    {
        if table.options.get(option).is_some() {
            return Err(at("options", &format!("{option} is not a free-form option; use {key}")));
        }
    }
    Ok(Partition {
        node_sets: pool_tables::indices(&table.pools, set_names).map_err(|message| at("pools", &message))?,
        implied: false,
        dynamic: table.dynamic,
        nodes: table.nodes.into_iter().map(|nodes| nodes.0).collect(),
        default: table.default,
        max_time: table.max_time,
        default_time: table.default_time,
        preempt_mode: table.preempt_mode.map(|mode| mode.0),
        oversubscribe: table.oversubscribe.map(|mode| mode.0),
        priority_tier: table.priority_tier,
        times: power_times(&here, table.suspend_time, table.resume_timeout, table.suspend_timeout)?,
        options: table.options,
        name,
    })
}

/// Slurm keeps ResumeTimeout and SuspendTimeout in 16 bits.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(65_535);

pub(super) fn power_times(
    table: &[&str],
    suspend_time: Option<Limit>,
    resume_timeout: Option<Time>,
    suspend_timeout: Option<Time>,
) -> Result<PowerTimes, Mistake> {
    let timeout = |key, time: Option<Time>| match time {
        Some(Time(time)) if !(Duration::from_secs(1)..=LONGEST_TIMEOUT).contains(&time) => {
            let message = "Slurm takes from 1s to 65535s (18h12m); choose a time in that range";
            Err(Mistake::at(&[table, &[key]].concat(), message))
        }
        _ => Ok(time.map(|time| time.0)),
    };
    Ok(PowerTimes {
        suspend_time,
        resume_timeout: timeout("resume_timeout", resume_timeout)?,
        suspend_timeout: timeout("suspend_timeout", suspend_timeout)?,
    })
}
