//! The start task: the steps that prepare a VM, in order. Each is safe to repeat on a live node.

use std::env;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use log::{info, warn};

use super::controller::{Controller, Greeting};
use super::handover::{self, HealthSettings, Settings};
use super::options::Options;
use super::{health, logins, release, start_task};
use crate::host::munge::{self, Key};
use crate::host::{metadata, mounts, packages, script, systemd, users, waagent};
use azbatch_azure::Vault;

pub fn start(options: &Options) -> Result<()> {
    ensure!(
        azbatch_sys::user::is_root(),
        "only root can prepare a node; give the start task an autoUser with elevationLevel admin"
    );
    let settings = settings(options);
    let program = handover::lasting_program()?;
    let secure = || {
        let (command, address) = (format!("{program} close-metadata"), options.metadata_url.address);
        step("close the metadata address", || metadata::keep_closed(&command, address, None))?;
        step("restrict SSH logins", || logins::restrict(options, &program))
    };
    // Before the users and their homes, with which they can log in.
    secure()?;
    step("keep waagent from watching the host name", waagent::stop_watching_host_name)?;
    // Homes, Slurm itself, the key and the script may all be on the mounts.
    for mount in &options.mounts {
        step(&format!("mount {mount}"), || mounts::ensure(mount))?;
    }
    // Before the packages, which would give SlurmUser an id of their own choice.
    for user in &options.users {
        step(&format!("add user {user}"), || users::ensure(user))?;
    }
    for path in [&options.slurm_bin_dir, &options.munge_key_file, &options.script].into_iter().flatten() {
        mounts::await_path(path);
    }
    let accepts = options.slurm_version.map(|told| move |own| release::check(own, told).is_ok());
    step("provide Slurm and munge", || {
        packages::ensure_slurm_node(options.slurm_bin_dir.as_deref(), accepts.as_ref().map(|it| it as _))
    })?;
    // The distribution's own service runs slurmd without a name, and on the image's munge key.
    let retire_slurmd = || step("stop the image's slurmd", || systemd::retire("slurmd.service"));
    retire_slurmd()?;
    step("start munge", || munge::ensure(&munge_key(options)?))?;
    if let Some(path) = &options.script {
        let environment = [("AZBATCH_CLUSTER", options.cluster.as_str())];
        step("run the site's script", || {
            script::run(path, &environment, Stdio::inherit(), Stdio::inherit())
        })?;
        // The script may have installed sshd or Slurm, or emptied the firewall.
        secure()?;
        retire_slurmd()?;
    }
    step("check that the controller will accept this node", || check_controller(options, &settings))?;
    // Under a running service, a failure here would have the VM replaced whatever the cause.
    if !systemd::is_active(handover::UNIT)? {
        step("pass the health checks", || health::ensure_well(&settings))?;
    }
    step(&format!("start {}", handover::UNIT), || handover::start_service(&settings, &program))
}

fn step(what: &str, action: impl FnOnce() -> Result<()>) -> Result<()> {
    info!("{what}");
    let began = Instant::now();
    action().with_context(|| format!("failed to {what}"))?;
    if began.elapsed() >= Duration::from_secs(1) {
        info!("  that took {:.1} s", began.elapsed().as_secs_f64());
    }
    Ok(())
}

fn settings(options: &Options) -> Settings {
    let dedicated =
        env::var("AZ_BATCH_NODE_IS_DEDICATED").is_ok_and(|flag| flag.eq_ignore_ascii_case("true"));
    Settings {
        cluster: options.cluster.clone(),
        controllers: options.controllers.clone(),
        controller_port: options.controller_port,
        port: options.port,
        slurm_bin_dir: options.slurm_bin_dir.clone(),
        slurmd_args: options.slurmd_args.clone(),
        metadata_url: options.metadata_url.url.clone(),
        evictable: !dedicated,
        eviction_signal: options.eviction_signal.0.clone(),
        users: options.users.iter().map(|user| user.name.clone()).collect(),
        users_file: options.users_file.clone(),
        health: HealthSettings {
            interval: options.health_interval.0,
            mounts: options.mounts.clone(),
            inter_node: env::var_os(start_task::INTER_NODE).is_some(),
            script: options.health_script.clone(),
        },
    }
}

fn munge_key(options: &Options) -> Result<Key> {
    match (&options.munge_key_file, &options.munge_key_secret) {
        (Some(path), _) => Key::from_file(path),
        (None, Some(secret)) => {
            let vault = Vault::new(
                &secret.vault,
                &options.metadata_url.url,
                options.identity.as_deref(),
                options.ca_file.as_deref(),
            )?;
            let value = vault.secret(&secret.name)?;
            Key::from_base64(
                &value.with_context(|| format!("{} has no secret {}", secret.vault, secret.name))?,
            )
        }
        (None, None) => Key::from_file(munge::KEY_FILE.as_ref())
            .context("no munge key was named, and the image's will not do"),
    }
}

/// Fails, with the cause, if the node could never register. Slurm would only report a ResumeTimeout.
fn check_controller(options: &Options, settings: &Settings) -> Result<()> {
    let own = release::installed(&settings.slurm_program("slurmd")?)?;
    let check_as_told = || options.slurm_version.map_or(Ok(()), |told| release::check(own, told));
    match Controller::new(settings)?.greet() {
        Greeting::Answered { cluster, release, slurm_user } => {
            ensure!(
                cluster.eq_ignore_ascii_case(&options.cluster),
                "the controller runs the cluster {cluster}, not {}; correct --cluster or --controller",
                options.cluster
            );
            release::check(own, release)?;
            // slurmd obeys only the uid that this name has here.
            slurm_user.as_ref().map_or(Ok(()), users::ensure)
        }
        Greeting::Rejected(error) => {
            check_as_told()?;
            bail!(
                "the controller turns this VM away ({error:#}); check that both have the same munge key \
                 and the same time, and that the controller's Slurm is {own} or a little newer"
            )
        }
        // It may be restarting. The service waits for it.
        Greeting::Silent => {
            warn!("no controller answers on port {}", options.controller_port);
            check_as_told()
        }
    }
}
