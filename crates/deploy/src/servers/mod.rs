//! Turns the VMs that `cluster create` made into the cluster's servers.
//!
//! From the administrator's computer, [`run`] installs our package on each over SSH and hands it an `order`,
//! which `order_writer` derives from the config. Our own program carries that out there, in [`on_server`].

mod controller_config;
pub mod destination;
pub(crate) mod layout;
mod machines;
pub mod on_server;
mod order;
mod order_writer;
mod package;
mod remote;
mod ssh;

use anyhow::{Context, Result, ensure};

pub(crate) use self::controller_config::agent_config;
use self::layout::{DATABASE_FOLDER, PROGRAM, SAVING_UNIT};
use self::machines::deploy_of;
pub(crate) use self::machines::{Machine, Machines};
use self::order::{Order, SlurmFiles, VERSION};
use self::order_writer::OrderWriter;
pub(crate) use self::remote::Progress;
use self::remote::{Remote, Remotes};
use self::ssh::Ssh;
use azbatch_core::config::Config;
use azbatch_core::config::deploy::Role;

/// Finds what would stop [`run`] on this computer, before anything is made that costs money.
pub(crate) fn check(config: &Config) -> Result<()> {
    let nothing_yet = Machines::not_yet_made();
    Ssh::new(config, &nothing_yet)?;
    let deploy = deploy_of(config)?;
    package::check_formats(deploy, &package::read_all(&deploy.packages)?)?;
    OrderWriter::new(config, &nothing_yet)?.controller(None).map(drop)
}

/// Sets up or updates those of `machines` that have one of `roles`. Each ends when its sinfo answers.
pub(crate) fn run(config: &Config, machines: &Machines, roles: &[Role], progress: Progress) -> Result<()> {
    let chosen = |role| machines.in_role(role).iter().filter(move |_| roles.contains(&role));
    let (ssh, primary) = (Ssh::new(config, machines)?, machines.controllers.first());
    let remotes = Remotes { ssh: &ssh, progress };
    if !roles.is_empty() {
        let (orders, packages) =
            (OrderWriter::new(config, machines)?, package::read_all(&deploy_of(config)?.packages)?);
        remotes.on_each(Role::ALL.into_iter().flat_map(chosen), |remote| {
            remote.wait_until_booted()?;
            package::install(remote, &packages)
        })?;
        remotes.on_each(chosen(Role::FileServer), |remote| send(remote, &orders.file_server()))?;
        remotes
            .on_each(chosen(Role::Controller).take(1), |remote| send(remote, &orders.controller(None)?))?;

        let others: Vec<_> = chosen(Role::Controller).skip(1).chain(chosen(Role::Login)).collect();
        if !others.is_empty() {
            let files =
                slurm_files(&remotes.remote(primary.context("there is no controller; make those first")?))?;
            remotes.on_each(others, |remote| {
                let is_login = machines.logins.iter().any(|login| login.name == remote.machine.name);
                send(remote, &if is_login { orders.login(&files) } else { orders.controller(Some(&files))? })
            })?;
        }
    }
    // A new pool, or a new agent on the file server, needs a start task with that agent's checksum.
    if let Some(primary) =
        primary.filter(|_| !roles.contains(&Role::Controller)).map(|primary| remotes.remote(primary))
        && let Err(error) = primary.follow(&[PROGRAM, "machine", "attach-pools"], b"")
    {
        primary
            .report(&format!("warning: cannot update the pools ({error:#}); run `cluster create` for all"));
    }
    Ok(())
}

/// Has the primary controller save the accounting database to the data disks.
pub(crate) fn save_accounting(config: &Config, machines: &Machines, progress: Progress) -> Result<()> {
    let ssh = Ssh::new(config, machines)?;
    let remotes = Remotes { ssh: &ssh, progress };
    let primary = remotes.remote(machines.controllers.first().context("there is no controller")?);
    // With `!`, a sudo that fails is not taken for a missing database.
    if primary.test(&["test", "!", "-e", DATABASE_FOLDER])? {
        primary.report("it has no accounting database to save");
        return Ok(());
    }
    ensure!(
        primary.test(&["test", "-e", &format!("/etc/systemd/system/{SAVING_UNIT}")])?,
        "the set-up of {} is unfinished, or an older version's; run `cluster create` first",
        primary.machine.name
    );
    primary.follow(&[PROGRAM, "machine", "save-accounting"], b"")
}

fn slurm_files(primary: &Remote) -> Result<SlurmFiles> {
    let read = || anyhow::Ok(serde_json::from_str(&primary.run(&[PROGRAM, "machine", "slurm-files"])?)?);
    read().with_context(|| format!("cannot get Slurm's files from {}; is it set up?", primary.machine.name))
}

fn send(remote: &Remote, order: &Order) -> Result<()> {
    remote.follow(&[PROGRAM, "machine", "set-up", "--sender", VERSION], &serde_json::to_vec(order)?)
}

/// A small cluster's config. `more` continues its `[deploy]` table.
#[cfg(test)]
fn example_config(more: &str) -> Config {
    let text = format!(
        "cluster = 'lab'
         pools.small = {{ max_nodes = 2 }}
         pools.big = {{ max_nodes = 2 }}
         partitions.main.pools = ['small', 'big']
         [deploy]
         subscription = '00000000-0000-0000-0000-000000000001'
         resource_group = 'hpc'
         location = 'eastus'
         {more}"
    );
    Config::parse(&text, "/site/azbatch.toml".as_ref()).unwrap()
}
