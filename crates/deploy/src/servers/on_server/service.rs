//! Daemons that are restarted only when what they read has changed.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::steps::Step;
use crate::servers::layout::RECORDS;
use azbatch_core::digest::sha256_hex;
use azbatch_node::host::tool::Tool;
use azbatch_node::host::{files, systemd};

/// Adds settings to a unit that a package brought.
pub fn amend(unit: &str, settings: &str) -> Result<()> {
    let path = format!("/etc/systemd/system/{unit}.d/slurm-azbatch.conf");
    files::ensure(Path::new(&path), settings.as_bytes(), 0o644)?;
    systemd::reload()
}

/// Leaves the unit enabled and running on these settings.
pub fn run_with_settings(unit: &str, settings: &str) -> Result<()> {
    systemd::enable(unit)?;
    on_change(unit, settings, || systemd::restart(unit))?;
    systemd::ensure_started(unit)
}

/// Has a running unit read these settings, without dropping its connections.
pub fn reload_on_change(unit: &str, settings: &str) -> Result<()> {
    on_change(unit, settings, || Tool::new("systemctl").args(["reload", unit]).run().map(drop))
}

/// The settings are compared with those that the unit last took, not with the files, which a run that was cut
/// short may have written already.
fn on_change(unit: &str, settings: &str, take_them: impl FnOnce() -> Result<()>) -> Result<()> {
    let (record, wanted) = (Path::new(RECORDS).join(unit), sha256_hex(settings.as_bytes()));
    if fs::read_to_string(&record).is_ok_and(|last| last == wanted) {
        return Ok(());
    }
    take_them()?;
    files::ensure(&record, wanted.as_bytes(), 0o600)
}

/// Waits until `question` succeeds. Else the error has the unit's last words, if it runs on this machine.
pub fn wait_for_answer<T>(unit: &str, question: impl FnMut() -> Result<T>) -> Result<()> {
    retry_for(Duration::from_secs(3 * 60), question).map(drop).with_context(|| {
        let journal =
            Tool::new("journalctl").args(["--quiet", "--lines=8", "--output=cat", "--unit", unit]).run();
        match journal.unwrap_or_default().trim() {
            "" => format!("{unit} does not answer"),
            lines => format!("{unit} does not answer, and logged [{}]", lines.replace('\n', "; ")),
        }
    })
}

/// Gives the first success, or the last error.
pub fn retry_for<T>(limit: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < limit => {
                sleep(Duration::from_millis(200).max(started.elapsed() / 20))
            }
            outcome => return outcome,
        }
    }
}

/// Keeps trying an Azure service for as long as a new role may take to have effect.
pub fn await_role<T>(service: &str, step: Step, attempt: impl Fn() -> Result<T>) -> Result<T> {
    attempt().or_else(|error| {
        step(&format!("waiting for {service}, as a new role can take ten minutes to work ({error:#})"));
        retry_for(Duration::from_secs(12 * 60), &attempt)
    })
}
