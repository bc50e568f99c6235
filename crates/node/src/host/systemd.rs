//! The few things that we ask of systemd. Unit names carry their suffix: `munge.service`.

use std::path::Path;

use anyhow::{Context, Result};

use super::files;
use super::tool::Tool;

const UNIT_FOLDER: &str = "/etc/systemd/system";

fn systemctl() -> Tool {
    Tool::new("systemctl")
}

/// Writes a unit and enables it for every boot. It is not started.
pub fn install_unit(name: &str, text: &str) -> Result<()> {
    files::ensure(&Path::new(UNIT_FOLDER).join(name), text.as_bytes(), 0o644)?;
    reload()?;
    enable(name)
}

pub fn reload() -> Result<()> {
    systemctl().arg("daemon-reload").run().map(drop)
}

pub fn enable(name: &str) -> Result<()> {
    systemctl().args(["enable", name]).run().map(drop)
}

pub fn disable(name: &str) -> Result<()> {
    systemctl().args(["disable", name]).run().map(drop)
}

pub fn is_active(name: &str) -> Result<bool> {
    systemctl().args(["is-active", "--quiet", name]).succeeds()
}

pub fn ensure_started(name: &str) -> Result<()> {
    if is_active(name)? { Ok(()) } else { launch("start", name) }
}

/// A unit that is not loaded has nothing to reset.
pub fn reset_failed(name: &str) {
    let _ = systemctl().args(["reset-failed", name]).run();
}

pub fn restart(name: &str) -> Result<()> {
    launch("restart", name)
}

fn launch(verb: &str, name: &str) -> Result<()> {
    let outcome = systemctl().args([verb, name]).run();
    outcome.map(drop).with_context(|| format!("{name} does not start; see `journalctl -u {name}`"))
}
