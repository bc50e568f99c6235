//! The few things that we ask of systemd. Unit names carry their suffix: `munge.service`.
//!
//! A reload can take half a minute on a busy VM, so nothing here causes one without need.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};

use super::files;
use super::tool::Tool;

const UNIT_FOLDER: &str = "/etc/systemd/system";

fn systemctl() -> Tool {
    Tool::new("systemctl")
}

/// Writes a unit. systemd finds a new one by itself, so only a change needs a reload.
pub fn install_unit(name: &str, text: &str) -> Result<()> {
    let path = Path::new(UNIT_FOLDER).join(name);
    let old = fs::read(&path).ok();
    files::ensure(&path, text.as_bytes(), 0o644)?;
    if old.is_some_and(|old| old != text.as_bytes()) { reload() } else { Ok(()) }
}

/// Writes a unit that multi-user.target wants, from the next boot on.
pub fn install_boot_unit(name: &str, text: &str) -> Result<()> {
    install_unit(name, &format!("{text}\n[Install]\nWantedBy=multi-user.target\n"))?;
    let wanted = Path::new(UNIT_FOLDER).join("multi-user.target.wants");
    files::ensure_folder(&wanted, 0o755, files::ROOT)?;
    if wanted.join(name).is_symlink() {
        return Ok(());
    }
    symlink(Path::new(UNIT_FOLDER).join(name), wanted.join(name))
        .with_context(|| format!("cannot enable {name}"))
}

pub fn reload() -> Result<()> {
    systemctl().arg("daemon-reload").run().map(drop)
}

fn is_enabled(name: &str) -> Result<bool> {
    Ok(systemctl().args(["is-enabled", name]).output()?.stdout.trim() == "enabled")
}

pub fn enable(name: &str) -> Result<()> {
    if is_enabled(name)? { Ok(()) } else { systemctl().args(["enable", name]).run().map(drop) }
}

/// Ends every process of a unit, if there is such a unit, and keeps it from starting at boot.
pub(crate) fn retire(name: &str) -> Result<()> {
    if is_enabled(name)? {
        // Debian's hook for old init scripts would reload all the same.
        systemctl().env("SYSTEMCTL_SKIP_SYSV", "1").args(["disable", "--no-reload", name]).run()?;
    }
    // A slurmd that still looks for its config has a child, which outlives a stop and even the unit's failure.
    systemctl().args(["kill", "--signal=KILL", name]).succeeds()?;
    let state = systemctl().args(["is-active", name]).output()?.stdout;
    if !matches!(state.trim(), "inactive" | "unknown" | "") {
        systemctl().args(["stop", name]).run()?;
        reset_failed(name);
    }
    Ok(())
}

/// Whether systemd is still at work on a mount, such as one from the image's fstab.
pub(crate) fn is_mounting() -> bool {
    let jobs = systemctl().args(["list-jobs", "--no-legend", "--full"]).run().unwrap_or_default();
    jobs.split_whitespace().any(|word| word.ends_with(".mount"))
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
