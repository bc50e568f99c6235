//! The set-up itself, as root on one machine. Every step can be cut short and run again.

mod block;
mod controller;
mod database;
mod disk_plan;
mod disks;
mod file_server;
mod homes;
mod jobs;
mod login;
pub mod pools;
mod secrets;
mod service;
mod slurm;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::slurm::generated_files;
use super::order::{Order, Role};
use super::{VERSION, layout};
use azbatch_core::model::BadInput;
use azbatch_node::host::mounts::{self, Mount};
use azbatch_node::host::{files, script, systemd, users};

/// What set-up remembers between runs.
const RECORDS: &str = "/var/lib/azbatch-set-up";

/// Announces the step that begins.
pub type Step<'a> = &'a dyn Fn(&str);

/// Carries out the order that a program of version `sender` wrote to `input`.
pub fn set_up(sender: &str, input: impl Read, step: Step) -> Result<()> {
    const ORDER_LIMIT: u64 = 64 << 20;
    ensure!(
        sender == VERSION,
        BadInput(format!(
            "the package has version {VERSION}, and `cluster create` has {sender}; use one version"
        ))
    );
    let order: Order = serde_json::from_reader(input.take(ORDER_LIMIT))
        .map_err(|error| BadInput(format!("standard input holds no order from `cluster create`: {error}")))?;
    ensure!(azbatch_sys::user::is_root(), "setting a machine up needs root");
    // The site's umask would otherwise decide who can read what we and the package managers write.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let _lock = lock(step)?;
    keep_shared_folder(&order.shared_folder)?;

    step("adding users");
    block::ensure(Path::new("/etc/hosts"), &order.hosts)?;
    users::ensure(&layout::slurm_user())?;
    order.members.iter().try_for_each(|member| users::ensure(&member.user))?;
    match &order.role {
        Role::FileServer(file_server) => file_server::set_up(&order, file_server, step)?,
        Role::Controller(controller) => controller::set_up(&order, controller, step)?,
        Role::Login(login) => login::set_up(&order, login, step)?,
    }
    step("ready");
    Ok(())
}

/// When `cluster create` is interrupted, its set-up on the machines goes on.
fn lock(step: Step) -> Result<File> {
    files::ensure_folder(Path::new(RECORDS), 0o700, files::ROOT)?;
    let file = File::create(Path::new(RECORDS).join("lock")).context("cannot make the set-up's lock")?;
    if file.try_lock().is_err() {
        step("waiting for an earlier set-up to end");
        file.lock().context("cannot take the set-up's lock")?;
    }
    Ok(file)
}

/// Users' homes and their jobs' paths lead there, and would lead nowhere after the next boot.
fn keep_shared_folder(wanted: &Path) -> Result<()> {
    let record = Path::new(RECORDS).join("shared-folder");
    if let Ok(first) = fs::read_to_string(&record) {
        ensure!(
            Path::new(&first) == wanted,
            "its shared folder is {first} and cannot move; restore deploy.file_server.mount_point"
        );
    }
    files::ensure(&record, wanted.as_os_str().as_encoded_bytes(), 0o600).map(drop)
}

/// Mounts them now and at every boot.
fn mount_for_good(all: &[Mount]) -> Result<()> {
    all.iter().try_for_each(mounts::ensure)?;
    remember_mounts(all)
}

fn remember_mounts(all: &[Mount]) -> Result<()> {
    block::ensure(
        Path::new("/etc/fstab"),
        &all.iter().map(|mount| format!("{mount} 0 0")).collect::<Vec<_>>(),
    )?;
    systemd::reload()
}

/// Its output goes to a file: a daemon that inherited the SSH connection would hold that open.
fn run_site_script(order: &Order, step: Step) -> Result<()> {
    const LOG: &str = "/var/log/azbatch-script.log";
    let Some(text) = &order.script else { return Ok(()) };
    step("running the site's script");
    let path = Path::new(RECORDS).join("script");
    files::ensure(&path, text.as_bytes(), 0o700)?;
    files::ensure(Path::new(LOG), b"", 0o600)?;
    let log = File::options().append(true).open(LOG).with_context(|| format!("cannot open {LOG}"))?;
    let variables = [
        ("AZBATCH_CLUSTER", order.cluster.as_str()),
        ("AZBATCH_ROLE", order.role.name()),
        ("AZBATCH_SHARED", &order.shared_folder.to_string_lossy()),
    ];
    script::run_with_output(&path, &variables, log.try_clone()?.into(), log.into()).with_context(|| {
        let output = String::from_utf8_lossy(&fs::read(LOG).unwrap_or_default()).into_owned();
        format!("{LOG} ends with {:?}", output.trim_end().lines().next_back().unwrap_or_default())
    })
}
