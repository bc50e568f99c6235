//! Slurm starts a job on newly powered nodes only every 30 s, or when the job's PrologSlurmctld ends. So ours ends
//! just as the nodes are up.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use azbatch_core::config::Config;
use azbatch_core::genconf::Declared;
use azbatch_core::hostlist;
use azbatch_core::model::{Clock, JobId};
use azbatch_slurm::installation::slurm_folder;
use azbatch_state::starts::Watcher;
use azbatch_sys::clock::SystemClock;

const POLL: Duration = Duration::from_millis(100);

/// Ending early is always safe, since the job is then left to Slurm's timer.
pub fn wait(config: &Config, job: JobId, nodes: &str) -> Result<()> {
    let (since, began) = (SystemClock.now(), SystemClock.elapsed());
    let mut nodes = hostlist::expand(nodes)?;
    nodes.retain(|node| config.node_set_of(node).is_some());
    let mut watcher = Watcher::new(&config.state_dir);
    let mut must_wait = || watcher.latest().holds_back(job, &nodes, since, SystemClock.now());
    if nodes.is_empty() || !must_wait() {
        return Ok(());
    }
    let longest = longest_wait(&Declared::of(&slurm_folder(config).all_lines()?));
    while must_wait() && SystemClock.elapsed().saturating_sub(began) < longest {
        sleep(POLL);
    }
    Ok(())
}

/// Slurm fails the job of a prolog that outlasts its time-out, so a busy controller gets a wide margin.
fn longest_wait(slurm_conf: &Declared) -> Duration {
    let limits =
        ["PrologEpilogTimeout", "PrologTimeout"].into_iter().filter_map(|key| slurm_conf.setting(key));
    let shortest = limits.map(|seconds| Duration::from_secs(seconds.parse().unwrap_or(0))).min();
    shortest.map_or(Duration::MAX, |limit| limit.saturating_sub(Duration::from_secs(10).max(limit / 10)))
}
