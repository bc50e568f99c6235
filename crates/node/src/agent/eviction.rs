//! Azure announces the eviction of a spot VM about 30 seconds ahead. Jobs get to use that time.
//!
//! The node is only drained here. Its jobs are requeued by the reconciler, once Batch shows the VM gone.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use log::{info, warn};

use super::controller::Controller;
use super::handover::Settings;
use super::naming::{self, Claim};
use super::this_vm::{held_name, own_addresses};
use azbatch_azure::InstanceMetadata;
use azbatch_core::model::REASON_PREFIX;

/// Azure advises asking for notices once a second.
const POLL: Duration = Duration::from_secs(1);

pub(super) fn watch(settings: &Settings, controller: &Controller) {
    let metadata = InstanceMetadata::new(&settings.metadata_url);
    let mut answered = false;
    let mut last_error = String::new();
    loop {
        let result = is_announced(&metadata).and_then(|announced| {
            answered = announced && (answered || warn_slurm(settings, controller)?);
            Ok(())
        });
        let error = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !error.is_empty() && error != last_error {
            warn!("{error}");
        }
        last_error = error;
        thread::sleep(POLL);
    }
}

/// A VM is also shown the notices of the other VMs in its scale set.
fn is_announced(metadata: &InstanceMetadata) -> Result<bool> {
    let events = metadata.scheduled_events().context("cannot watch for an eviction notice")?;
    let evictions = events.iter().filter(|event| event.event_type.eq_ignore_ascii_case("Preempt"));
    let mut evicted = evictions.flat_map(|event| &event.resources).peekable();
    if evicted.peek().is_none() {
        return Ok(false);
    }
    let own = metadata.vm_name().context("cannot tell whose eviction is announced")?;
    Ok(evicted.any(|vm| vm.eq_ignore_ascii_case(&own)))
}

/// Drains this VM's node and signals its jobs. Returns false if the node has not registered: a drain would
/// then requeue its job, which can instead wait for another VM under the same name.
fn warn_slurm(settings: &Settings, controller: &Controller) -> Result<bool> {
    let Some(name) = held_name() else { return Ok(false) };
    let Some(node) = controller.node(&name)? else { return Ok(false) };
    if naming::claim(&node, &own_addresses()?, Some(&name)) != Some(Claim::Restart) {
        return Ok(false);
    }
    info!("Azure is about to evict this VM");
    // Someone else's drain keeps its reason.
    if !node.drained {
        controller.drain(&name, &format!("{REASON_PREFIX} eviction notice from Azure"))?;
    }
    if let Some(signal) = &settings.eviction_signal {
        // Not tried again: some jobs may have got it, and a second signal could cut a checkpoint short.
        if let Err(error) = controller.signal_jobs(&name, signal) {
            warn!("cannot signal the jobs: {error:#}");
        }
    }
    Ok(true)
}
