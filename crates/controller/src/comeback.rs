//! Has slurmctld start a reconciler whenever it starts itself.
//!
//! A reconciler that a hook started is in slurmctld's control group, which an unprivileged process cannot leave.
//! So it dies when systemd restarts slurmctld. A trigger needs no privilege, and Slurm keeps it with its state.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use azbatch_core::config::Config;
use azbatch_core::plan::ownership::Identity;
use azbatch_slurm::Client;
use azbatch_sys::{place, process, user};

use crate::cluster_name;

const TIME_LIMIT: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Keeps trying in the background, since slurmctld may be silent just now.
pub fn arrange(config: &Config) {
    let config = config.clone();
    let keep_trying = move || {
        let mut pause = Duration::from_secs(2);
        while let Err(error) = set_trigger(&config) {
            log::warn!("nothing will start a reconciler if this one dies with slurmctld: {error:#}");
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    if let Err(error) = std::thread::Builder::new().spawn(keep_trying) {
        log::warn!("cannot start a thread: {error}");
    }
}

fn set_trigger(config: &Config) -> Result<()> {
    // The Slurm that answers a copy of the controller may be the original's.
    if !Identity::of_machine(config, &place::look(config)).speaks_for_controllers() {
        return Ok(());
    }
    let (slurm, program) = (Client::new(config), process::sibling("slurm-azbatch")?);
    cluster_name::check(config, &slurm)?;
    let line = format!("{} reconcile --config {} --wake", program.display(), config.path.display());
    ensure!(line.split(' ').count() == 5, "a trigger cannot have a space in a path: {line}");
    let strigger = |arguments: &[&str]| {
        let mut command = slurm.command("strigger")?;
        // Unless SlurmUser is root, Slurm takes no trigger from root.
        if user::is_root() {
            let name = config.slurm.user();
            let user = user::by_name(name)?.with_context(|| format!("there is no user {name}"))?;
            command.uid(user.uid).gid(user.gid);
        }
        process::run(command.args(arguments), TIME_LIMIT)
    };
    let triggers = strigger(&["--get"])?;
    for event in ["primary_slurmctld_resumed_operation", "backup_slurmctld_assumed_control"] {
        if !triggers.lines().any(|trigger| trigger.contains(event) && trigger.contains(&line)) {
            strigger(&["--set", &format!("--{event}"), "--flags=PERM", "--program", &line])?;
        }
    }
    Ok(())
}
