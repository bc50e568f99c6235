//! What `resume`, `suspend` and `resume-fail` do: record the call, and see that a reconciler runs.
//!
//! Nothing here may reach `azure`, so that the linker leaves the HTTP client out of these programs.

pub mod by_hand;
mod resume_file;
pub mod wait;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use resume_file::JobsByNode;

use azbatch_core::config::Config;
use azbatch_core::model::ledger::{Call, Hook};
use azbatch_core::model::{
    Activity, BadInput, Clock, NO_ADDRESS, Node, NodeUpdate, Power, REASON_PREFIX, Slurm,
};
use azbatch_state::ledger::{ReconcilerLock, Store};
use azbatch_sys::clock::SystemClock;
use azbatch_sys::process;

/// Writes the call into the ledger and wakes the reconciler.
pub fn record(config: &Config, hook: Hook, nodes: &[String], jobs: &JobsByNode) -> Result<()> {
    let at = SystemClock.now();
    let calls: Vec<_> =
        jobs.group(nodes).into_iter().map(|(job, nodes)| Call { hook, at, nodes, job }).collect();
    let recorded = Store::new(&config.state_dir).append_calls(&calls);
    // The record is only a hint. Even on a full disk a reconciler learns from Slurm what is wanted.
    recorded.and(ensure_reconciler(config))
}

/// Drains the nodes with a hook's own failure as their Reason, unless a reconciler is there to serve
/// them. Slurm 22.05 keeps no Reason on a node in service. The next reconciler undoes the drain.
pub fn explain(
    config: Option<&Config>,
    state_dir: &Path,
    mut names: Vec<String>,
    error: &anyhow::Error,
) -> Result<()> {
    names.retain(|name| config.is_none_or(|config| config.node_set_of(name).is_some()));
    if names.is_empty() || ReconcilerLock::is_held(state_dir) {
        return Ok(());
    }
    let slurm = config.map(azbatch_slurm::Client::new).unwrap_or_default();
    config.map(|config| check_cluster(config, &slurm)).transpose()?;
    let nodes = slurm.nodes()?;
    let may_be_replaced = |node: &Node| {
        let in_service = !node.drained && node.activity != Activity::Down;
        let timed_out = node.reason.as_ref().is_some_and(|reason| reason.contains("ResumeTimeout"));
        in_service || node.reason_is_ours() || (timed_out && !node.drained)
    };
    names.retain(|name| nodes.get(name).is_some_and(may_be_replaced));
    let lacks_address =
        |name: &&String| nodes[*name].power == Power::PoweringUp && nodes[*name].address.is_none();
    let unaddressed: Vec<_> = names.iter().filter(lacks_address).cloned().collect();
    slurm.update_nodes(&unaddressed, &NodeUpdate::SetAddresses(vec![NO_ADDRESS; unaddressed.len()]))?;
    let reason = format!("{REASON_PREFIX} {error:#} (once that is fixed, run `slurm-azbatch reconcile`)");
    slurm.update_nodes(&names, &NodeUpdate::Drain(reason))
}

fn check_cluster(config: &Config, slurm: &impl Slurm) -> Result<()> {
    let cluster = slurm.cluster_name()?;
    ensure!(
        cluster.eq_ignore_ascii_case(&config.cluster),
        BadInput(format!(
            "{} is for the cluster {}, but Slurm's ClusterName is {cluster}; nothing was changed",
            config.path.display(),
            config.cluster
        ))
    );
    Ok(())
}

/// A reconciler that holds the lock polls the ledger, and reads it once more after letting go.
fn ensure_reconciler(config: &Config) -> Result<()> {
    if !ReconcilerLock::is_held(&config.state_dir) {
        let start = || {
            let mut command = Command::new(process::sibling("slurm-azbatch")?);
            command
                .args(["reconcile", "--detached", "--config"])
                .arg(&config.path)
                .env_remove(resume_file::VARIABLE);
            process::spawn_detached(&mut command)
        };
        start().context("cannot start the reconciler")?;
    }
    Ok(())
}
