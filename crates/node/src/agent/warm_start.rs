//! Starts slurmd on a VM that booted before Slurm asked for its node.
//!
//! Slurm ignores such a VM unless it reports a later boot. At each registration, Slurm works the boot out
//! anew, as the moment at which it reads the message less the uptime in it. If that is after the node's last
//! answer, it ends the node's jobs. So the reported boot must lie well before the first registration.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use azbatch_core::release::Release;
use nix::sys::stat::Mode;

use super::controller::Controller;
use super::handover::Settings;
use super::naming::ListedNode;
use super::release;
use super::slurmd::{BootTime, Slurmd};

/// From the reported boot to the first registration. Rounding takes a second, and the rest is for a busy slurmctld.
pub(super) const MARGIN: Duration = Duration::from_secs(4);
/// Both sides round to whole seconds, which must not put the boot before the request.
const AFTER_REQUEST: Duration = Duration::from_secs(1);
const TIME_TO_REACH_GATE: Duration = Duration::from_secs(60);

/// `requested` is a moment at which Slurm was seen to wait for the node, and `is_awaited` asks it again.
pub(super) fn start(
    settings: &Settings,
    controller: &Controller,
    node: &ListedNode,
    requested: Instant,
    is_awaited: impl Fn() -> bool,
) -> Result<Option<Slurmd>> {
    if release::installed(&settings.slurm_program("slurmd")?)? >= Release(23, 11) {
        let boot = (SystemTime::now() - requested.elapsed() + AFTER_REQUEST).duration_since(UNIX_EPOCH)?;
        sleep((AFTER_REQUEST + MARGIN).saturating_sub(requested.elapsed()));
        return is_awaited().then(|| Slurmd::start(settings, node, BootTime::At(boot.as_secs()))).transpose();
    }
    // An older slurmd can only report its own start, so it is made to wait after that.
    let pid_file = controller.setting("SlurmdPidFile")?.replace("%n", &node.name).replace("%h", &node.name);
    let gate = Gate::at(Path::new(&pid_file)).with_context(|| format!("cannot prepare {pid_file}"))?;
    sleep(AFTER_REQUEST.saturating_sub(requested.elapsed()));
    let mut slurmd = Slurmd::start(settings, node, BootTime::Now)?;
    let Some(mut pipe) = gate.await_arrival(&mut slurmd) else { return Ok(Some(slurmd)) };
    sleep(MARGIN);
    if !is_awaited() {
        slurmd.stop();
        return Ok(None);
    }
    // It takes this for the id of a slurmd that has ended. If it has ended itself, the service notices.
    let _ = pipe.write_all(b"0\n");
    Ok(Some(slurmd))
}

/// A pipe in the place of slurmd's pid file, which slurmd reads between noting its start and registering.
struct Gate(PathBuf);

impl Gate {
    fn at(path: &Path) -> Result<Gate> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let _ = fs::remove_file(path);
        nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        Ok(Gate(path.to_owned()))
    }

    /// Gives the pipe's end once slurmd reads from the other. It goes on when something is written.
    fn await_arrival(self, slurmd: &mut Slurmd) -> Option<File> {
        let began = Instant::now();
        while slurmd.is_running() && began.elapsed() < TIME_TO_REACH_GATE {
            match File::options().write(true).custom_flags(nix::libc::O_NONBLOCK).open(&self.0) {
                Ok(pipe) => return Some(pipe),
                Err(_) => sleep(Duration::from_millis(20)),
            }
        }
        None
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
