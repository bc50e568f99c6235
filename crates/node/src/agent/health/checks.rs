//! What a VM needs in order to run jobs. Nearly all of it is read from the kernel, which costs next to nothing.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statvfs::statvfs;

use super::hardware;
use super::runner::{Check, TIME_LIMIT};
use crate::agent::handover::Settings;
use crate::agent::slurmd::Slurmd;
use crate::agent::this_vm::held_name;
use crate::host::mounts::{self, Mount};
use crate::host::{munge, script};
use azbatch_sys::process;

const SYSTEM_FOLDERS: [&str; 3] = ["/", "/var/spool", "/tmp"];
const LEAST_FREE_BYTES: u64 = 100 << 20;

/// The more specific come first, since only the first finding is told.
pub fn all(settings: &Settings) -> Vec<Check> {
    fn check(subject: &str, run: impl Fn() -> Result<()> + Send + Sync + 'static) -> Check {
        Check { subject: subject.to_owned(), run: Arc::new(run) }
    }
    let of_mount = |mount: Mount| check(&mount.target.display().to_string(), move || mount_answers(&mount));
    let mut checks = Vec::from_iter(settings.health.mounts.iter().cloned().map(of_mount));
    checks.push(check("a system disk", || SYSTEM_FOLDERS.into_iter().try_for_each(has_room)));
    checks.push(check("munged", munge::ensure_it_answers));
    checks.push(check("a GPU", || hardware::gpus_work(Path::new("/"), held_name().as_deref())));
    checks.push(check("slurmd", slurmd_runs));
    if settings.health.inter_node {
        checks.push(check("InfiniBand", || hardware::infiniband_is_up(Path::new("/"))));
    }
    let cluster = settings.cluster.clone();
    let of_script = |path: PathBuf| check("health_script", move || script_passes(&path, &cluster));
    checks.extend(settings.health.script.clone().map(of_script));
    checks
}

/// Unlike a look at a folder, which a cache may answer, this always goes to the file server.
fn mount_answers(mount: &Mount) -> Result<()> {
    let folder = mount.target.display();
    statvfs(&mount.target).with_context(|| format!("{folder} cannot be used"))?;
    ensure!(mounts::is_a_mount_point(&mount.target)?, "{folder} is not mounted");
    Ok(())
}

fn has_room(folder: &str) -> Result<()> {
    let Ok(disk) = statvfs(folder) else { return Ok(()) };
    let [free, size] =
        [disk.blocks_available(), disk.blocks()].map(|it| it.saturating_mul(disk.fragment_size()));
    ensure!(free >= LEAST_FREE_BYTES.min(size / 50), "the disk of {folder} is full");
    ensure!(disk.files() == 0 || disk.files_available() > 0, "the disk of {folder} has no inode left");
    Ok(())
}

/// The service starts it again, so this fails only for one that keeps ending.
fn slurmd_runs() -> Result<()> {
    match held_name().filter(|_| Slurmd::has_been_started()) {
        Some(name) if Slurmd::adopt(&name).is_none() => bail!("slurmd does not run"),
        _ => Ok(()),
    }
}

fn script_passes(path: &Path, cluster: &str) -> Result<()> {
    let mut command = script::command(path).with_context(|| format!("cannot run {}", path.display()))?;
    command.env("AZBATCH_CLUSTER", cluster).env("AZBATCH_NODE", held_name().unwrap_or_default());
    let output = process::capture(command.process_group(0), None, TIME_LIMIT).context("health_script")?;
    let last_words = output.stdout.lines().chain(output.stderr.lines()).rfind(|line| !line.trim().is_empty());
    let cause = last_words.map_or_else(|| output.status.to_string(), str::to_owned);
    ensure!(output.status.success(), "health_script failed: {cause}");
    Ok(())
}
