//! Azure announces an eviction about 30 seconds ahead, and a reboot, redeployment or termination some minutes ahead.
//!
//! The node is only drained here. If its VM goes under a job, the reconciler has that job requeued.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::{info, warn};

use super::controller::Controller;
use super::handover::Settings;
use super::this_vm::registered_node;
use azbatch_azure::InstanceMetadata;
use azbatch_core::model::REASON_PREFIX;

/// Azure advises asking once a second. A dedicated VM gets at least five minutes' notice.
const POLL_ON_SPOT: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(10);
const EVICTION: &str = "eviction";
/// Azure's words and ours, the most urgent first. A `Freeze` lasts seconds, and jobs survive it.
const KINDS: [(&str, &str); 4] =
    [("Preempt", EVICTION), ("Terminate", "termination"), ("Redeploy", "redeployment"), ("Reboot", "reboot")];

pub(super) fn watch(settings: &Settings, controller: &Controller) {
    let metadata = InstanceMetadata::new(&settings.metadata_url);
    // The notice that Slurm has last been told of. It is told again now and then, in case the node was undrained.
    let mut told: Option<(&str, Instant)> = None;
    let mut last_error = String::new();
    loop {
        let result = announced(&metadata).and_then(|notice| {
            told.take_if(|(kind, _)| Some(*kind) != notice);
            if let Some(kind) = notice.filter(|_| told.is_none_or(|(_, at)| at.elapsed() >= POLL))
                && warn_slurm(settings, controller, kind, told.is_none())?
            {
                told = Some((kind, Instant::now()));
            }
            Ok(())
        });
        let error = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
        if !error.is_empty() && error != last_error {
            warn!("{error}");
        }
        last_error = error;
        thread::sleep(if settings.evictable { POLL_ON_SPOT } else { POLL });
    }
}

/// A VM is also shown the notices of the other VMs in its scale set.
fn announced(metadata: &InstanceMetadata) -> Result<Option<&'static str>> {
    let events = metadata.scheduled_events().context("cannot watch for Azure's notices")?;
    if events.is_empty() {
        return Ok(None);
    }
    let own = metadata.vm_name().context("cannot tell whom a notice concerns")?;
    let ours =
        || events.iter().filter(|event| event.resources.iter().any(|vm| vm.eq_ignore_ascii_case(&own)));
    let kind =
        KINDS.iter().find(|(azures, _)| ours().any(|event| event.event_type.eq_ignore_ascii_case(azures)));
    Ok(kind.map(|(_, word)| *word))
}

/// Drains this VM's node, and signals its jobs at the news of an eviction. Returns false if it has not registered.
fn warn_slurm(settings: &Settings, controller: &Controller, kind: &str, is_news: bool) -> Result<bool> {
    let Some(node) = registered_node(controller)? else { return Ok(false) };
    if is_news {
        info!("Azure has announced this VM's {kind}");
    }
    // Someone else's drain keeps its reason.
    if !node.drained {
        controller.drain(&node.name, &format!("{REASON_PREFIX} {kind} notice from Azure"))?;
    }
    if let Some(signal) = settings.eviction_signal.as_ref().filter(|_| is_news && kind == EVICTION) {
        // Not tried again: some jobs may have got it, and a second signal could cut a checkpoint short.
        if let Err(error) = controller.signal_jobs(&node.name, signal) {
            warn!("cannot signal the jobs: {error:#}");
        }
    }
    Ok(true)
}
