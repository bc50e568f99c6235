//! Checks this VM before it registers and for as long as it runs, and takes its node out of service while it is sick.

mod checks;
mod hardware;
mod runner;

use std::fs;
use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use log::{info, warn};

use super::controller::Controller;
use super::handover::{self, Settings};
use super::this_vm::registered_node;
use azbatch_core::model::HEALTH_PREFIX;
use runner::Runner;

/// Holds the findings that Slurm has been told, so that only a drain for those is undone, after a restart too.
const TOLD: &str = "findings";
/// InfiniBand can take a minute or so to come up after a boot.
const AT_BOOT: Duration = Duration::from_secs(120);

/// What two checks in a row have found wrong, until two in a row pass.
static FINDING: Mutex<Option<String>> = Mutex::new(None);

/// That finding, as a node's Reason.
pub(super) fn sickness() -> Option<String> {
    FINDING.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|it| format!("{HEALTH_PREFIX} {it}"))
}

/// Fails if the VM is sick twice in a row, or in a tightly coupled pool, for two minutes.
pub(super) fn ensure_well(settings: &Settings) -> Result<()> {
    let Some(interval) = settings.health.interval else { return Ok(()) };
    let (mut runner, began, mut is_repeat) = (Runner::new(checks::all(settings)), Instant::now(), false);
    while let Some(finding) = runner.sample() {
        if is_repeat && (!settings.health.inter_node || began.elapsed() > AT_BOOT) {
            bail!(finding);
        }
        warn!("{finding}");
        is_repeat = true;
        sleep((interval / 6).min(Duration::from_secs(10)));
    }
    Ok(())
}

pub(super) fn watch(settings: &Settings, controller: &Controller, interval: Duration) {
    let mut runner = Runner::new(checks::all(settings));
    let mut verdict = Verdict::default();
    loop {
        // A change of mind is soon confirmed. The jitter keeps VMs that booted together from asking Slurm together.
        let pause = if verdict.is_in_doubt { interval / 6 } else { interval };
        sleep(pause.mul_f64(0.9 + fastrand::f64() / 5.0));
        verdict.add(runner.sample());
        let mut known = FINDING.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::replace(&mut *known, verdict.finding.clone());
        drop(known);
        if let Some(finding) = verdict.finding.as_ref().filter(|_| before != verdict.finding) {
            warn!("this VM is sick: {finding}");
        }
        if !verdict.is_in_doubt {
            tell_slurm(controller).unwrap_or_else(|error| warn!("{error:#}"));
        }
    }
}

#[derive(Default)]
struct Verdict {
    finding: Option<String>,
    /// The last sample contradicted it.
    is_in_doubt: bool,
}

impl Verdict {
    fn add(&mut self, sample: Option<String>) {
        self.is_in_doubt = sample.is_some() != self.finding.is_some() && !self.is_in_doubt;
        if !self.is_in_doubt {
            self.finding = sample;
        }
    }
}

/// A VM that is well, and has told of no sickness, asks nothing of slurmctld.
fn tell_slurm(controller: &Controller) -> Result<()> {
    let note = handover::runtime_file(TOLD);
    let (sickness, told) = (sickness(), fs::read_to_string(&note).unwrap_or_default());
    if sickness.is_none() && told.is_empty() {
        return Ok(());
    }
    let Some(node) = registered_node(controller)? else { return Ok(()) };
    let Some(reason) = sickness else {
        controller.set_complaint(&node.name, None)?;
        let shown = controller.reason(&node.name)?;
        if node.drained && !node.going_down && told.lines().any(|ours| ours == shown) {
            info!("{} is well again", node.name);
            controller.undrain(&node.name)?;
        }
        return Ok(fs::remove_file(&note)?);
    };
    if told.lines().all(|ours| ours != reason) {
        fs::write(&note, format!("{told}{reason}\n"))?;
    }
    // Someone else's drain keeps its reason. The Comment lets the reconciler drain the node again as that one ends.
    let drained = if node.drained { Ok(()) } else { controller.drain(&node.name, &reason) };
    drained.and(controller.set_complaint(&node.name, node.address.map(|address| (address, &*reason))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sample_changes_nothing_either_way() {
        let mut verdict = Verdict::default();
        let follow = |sample| {
            verdict.add((sample == 'x').then(String::new));
            if verdict.finding.is_some() { 'x' } else { '.' }
        };
        assert_eq!(String::from_iter(".x.xx.xx..x".chars().map(follow)), "....xxxxx..");
    }
}
