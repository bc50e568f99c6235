//! Records a hook's call, or tells Slurm why that failed.

use std::path::Path;

use anyhow::Result;

use super::resume_file::JobsByNode;
use crate::cluster_name;
use crate::detach::ensure_reconciler;

use azbatch_core::config::Config;
use azbatch_core::model::ledger::{Hook, HookCall};
use azbatch_core::model::{Clock, NO_ADDRESS, NodeUpdate, Power, REASON_PREFIX, Slurm};
use azbatch_core::plan;
use azbatch_state::ledger::{LedgerFile, ReconcilerLock};
use azbatch_sys::clock::SystemClock;

/// Writes the call into the ledger and wakes the reconciler.
pub fn record(config: &Config, hook: Hook, nodes: &[String], jobs: &JobsByNode) -> Result<()> {
    let at = SystemClock.now();
    let calls: Vec<_> =
        jobs.group(nodes).into_iter().map(|(job, nodes)| HookCall { hook, at, nodes, job }).collect();
    let recorded = LedgerFile::new(&config.state_dir).append_calls(&calls);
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
    config.map(|config| cluster_name::check(config, &slurm)).transpose()?;
    let nodes = slurm.nodes()?;
    names.retain(|name| nodes.get(name).is_some_and(|node| !plan::is_drained_by_admin(node)));
    let lacks_address =
        |name: &&String| nodes[*name].power == Power::PoweringUp && nodes[*name].address.is_none();
    let unaddressed: Vec<_> = names.iter().filter(lacks_address).cloned().collect();
    slurm.update_nodes(&unaddressed, &NodeUpdate::SetAddresses(vec![NO_ADDRESS; unaddressed.len()]))?;
    let reason = format!("{REASON_PREFIX} {error:#} (once that is fixed, run `slurm-azbatch reconcile`)");
    slurm.update_nodes(&names, &NodeUpdate::Drain(reason))
}
