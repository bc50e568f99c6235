//! Keeps an update from ending jobs: slurmctld kills those whose node or partition has left slurm.conf.

use std::path::Path;

use anyhow::{Result, bail};

use crate::servers::layout::CONFIG_FILE;
use azbatch_core::config::Config;
use azbatch_core::model::{Job, JobState, Slurm};

/// Refuses to put `new_config` in place of the installed one if a job would be lost.
pub fn refuse_to_lose_any(new_config: &str) -> Result<()> {
    let path = Path::new(CONFIG_FILE);
    // A cluster that is new or broken cannot be asked, and must still be set up.
    let Some(old) = azbatch_sys::config_file::load(Some(path)).ok().filter(|old| old.text() != new_config)
    else {
        return Ok(());
    };
    let Ok(jobs) = azbatch_slurm::Client::new(&old).jobs() else { return Ok(()) };
    let new = Config::parse(new_config, path)?;
    let mut losses = jobs.iter().filter_map(|job| Some((job.id, dropped_need(job, &old, &new)?)));
    if let Some((job, need)) = losses.next() {
        bail!(
            "job {job} needs {need}, which the new config drops ({} jobs in all would be killed); \
             let them end, move them or cancel them, and run the command again",
            1 + losses.count()
        );
    }
    Ok(())
}

fn dropped_need(job: &Job, old: &Config, new: &Config) -> Option<String> {
    if matches!(job.state, JobState::Completing | JobState::Ended) {
        return None;
    }
    let has = |config: &Config, name| config.partitions.iter().any(|partition| partition.name == name);
    if job.partition.split(',').all(|name| has(old, name) && !has(new, name)) {
        return Some(format!("the partition {}", job.partition));
    }
    let node =
        job.nodes.iter().find(|node| old.node_set_of(node).is_some() && new.node_set_of(node).is_none())?;
    Some(format!("the node {node}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::example_config;

    #[test]
    fn only_a_live_job_on_a_dropped_node_or_with_no_partition_left_is_lost() {
        let old = example_config("[pools.extra]\nmax_nodes = 2\n[partitions.night]\npools = ['extra']");
        let new = example_config("[pools.extra]\nmax_nodes = 1");
        for (state, partition, node, need) in [
            (JobState::Running, "main", "extra-1", Some("the node extra-1")),
            (JobState::Running, "main", "extra-0", None),
            (JobState::Running, "the-sites", "workstation", None),
            (JobState::Pending, "night", "", Some("the partition night")),
            (JobState::Pending, "night,main", "", None),
            (JobState::Ended, "night", "extra-1", None),
        ] {
            let job = Job { state, partition: partition.into(), nodes: vec![node.into()], ..Job::default() };
            assert_eq!(dropped_need(&job, &old, &new).as_deref(), need, "{job:?}");
        }
    }
}
