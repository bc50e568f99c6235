//! The part of `cluster create` that runs as root on each server: [`set_up`] reads the order and goes on in
//! `file_server`, `controller` or `login`. Every step can be cut short and run again.

mod associations;
mod controller;
mod database;
mod disk_plan;
mod disks;
mod dumps;
mod file_server;
mod homes;
mod lock_out;
mod login;
mod mariadb;
mod marked_lines;
pub mod pools;
mod roster;
mod saving;
mod secrets;
mod service;
mod slurm;
mod sshd;
mod steps;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::slurm::generated_files;
use self::steps::Step;
use super::layout::{self, RECORDS};
use super::order::{Order, Role, VERSION};
use azbatch_core::model::BadInput;
use azbatch_node::host::{files, users};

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
    marked_lines::ensure(Path::new("/etc/hosts"), &order.hosts)?;
    users::ensure(&layout::slurm_user())?;
    order.members.iter().try_for_each(|member| users::ensure(&member.user))?;
    // Before the homes appear, since they hold the keys that let users in.
    let removed = lock_out::ensure(&order, step)?;
    sshd::ensure((!order.admits_users).then_some(&order.administrator), &removed)?;
    match &order.role {
        Role::FileServer(file_server) => file_server::set_up(&order, file_server, step)?,
        Role::Controller(controller) => controller::set_up(&order, controller, step)?,
        Role::Login(login) => login::set_up(&order, login, step)?,
    }
    step("ready");
    Ok(())
}

/// Saves the accounting database to the data disks, every night and before the primary controller goes.
pub fn save_accounting(step: Step) -> Result<()> {
    ensure!(azbatch_sys::user::is_root(), "saving the accounting database needs root");
    let _lock = lock(step)?;
    saving::save(step)
}

/// Waits for an earlier set-up, which goes on running here when `cluster create` is interrupted.
fn lock(step: Step) -> Result<File> {
    files::ensure_folder(Path::new(RECORDS), 0o700, files::ROOT)?;
    let file = File::create(Path::new(RECORDS).join("lock")).context("cannot make the set-up's lock")?;
    if file.try_lock().is_err() {
        step("waiting for an earlier set-up or save to end");
        file.lock().context("cannot take the set-up's lock")?;
    }
    Ok(file)
}

/// Refuses to move the shared folder, because users' homes and their jobs' paths lead into it.
fn keep_shared_folder(wanted: &Path) -> Result<()> {
    let record = Path::new(RECORDS).join("shared-folder");
    if let Ok(first) = fs::read_to_string(&record) {
        ensure!(
            Path::new(&first) == wanted,
            "its shared folder is {first} and cannot move; restore deploy.file_server.mount_point"
        );
    }
    files::ensure(&record, wanted.as_os_str().as_encoded_bytes(), 0o600)
}
