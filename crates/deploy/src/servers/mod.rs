//! Turns the VMs that `cluster create` made into a cluster.
//!
//! From the administrator's computer we install our package on each machine over SSH, and hand it an
//! [`Order`](order::Order). Our own program carries that out there: see [`machine`].

mod controller_config;
pub mod destination;
pub mod layout;
pub mod machine;
mod order;
mod orders;
mod package;
mod remote;
mod ssh;

use std::net::IpAddr;
use std::thread;

use anyhow::{Context, Result};

pub use self::controller_config::agent_config;
use self::layout::PROGRAM;
use self::order::{Order, SlurmFiles};
use self::orders::Orders;
use self::remote::Remote;
use self::ssh::Ssh;
use azbatch_core::config::Config;
use azbatch_core::config::deploy::{Deploy, Role};
use azbatch_core::model::{Account, BadInput};

/// The name of the munge key in the cluster's Key Vault.
pub const MUNGE_SECRET: &str = "munge-key";

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Takes one line for each step, from several threads.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Clone, Debug, Default)]
pub struct Machines {
    pub file_server: Option<Machine>,
    /// The primary first.
    pub controllers: Vec<Machine>,
    pub logins: Vec<Machine>,
    pub vault_url: String,
    pub controller_client_id: String,
    pub login_client_id: String,
    pub node_client_id: String,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    /// Azure's `vmId`, which a new VM of the same name does not share.
    pub id: String,
    pub private_ip: IpAddr,
    pub public_ip: Option<IpAddr>,
}

impl Machines {
    /// Has the shape of the real thing, so that the config can be checked against it.
    fn not_yet_made() -> Self {
        let client_id = || "00000000-0000-0000-0000-000000000000".to_owned();
        Self {
            vault_url: "https://vault.invalid".into(),
            controller_client_id: client_id(),
            login_client_id: client_id(),
            node_client_id: client_id(),
            ..Self::default()
        }
    }

    fn in_role(&self, role: Role) -> &[Machine] {
        match role {
            Role::FileServer => self.file_server.as_slice(),
            Role::Controller => &self.controllers,
            Role::Login => &self.logins,
        }
    }
}

/// Finds what would stop [`run`] on this computer, before anything is made that costs money.
pub fn check(config: &Config) -> Result<()> {
    let nothing_yet = Machines::not_yet_made();
    Ssh::new(config, &nothing_yet)?;
    package::read_all(&deploy_of(config)?.packages)?;
    Orders::new(config, &nothing_yet)?.controller(None).map(drop)
}

/// Sets up or updates those of `machines` that have one of `roles`. Each ends when its sinfo answers.
pub fn run(config: &Config, machines: &Machines, roles: &[Role], progress: Progress) -> Result<()> {
    let chosen = |role| machines.in_role(role).iter().filter(move |_| roles.contains(&role));
    let (ssh, primary) = (Ssh::new(config, machines)?, machines.controllers.first());
    let crew = Crew { ssh: &ssh, progress };
    if !roles.is_empty() {
        let (orders, packages) =
            (Orders::new(config, machines)?, package::read_all(&deploy_of(config)?.packages)?);
        crew.on_each(Role::ALL.into_iter().flat_map(chosen), |remote| {
            remote.wait_until_booted()?;
            package::install(remote, &packages)
        })?;
        crew.on_each(chosen(Role::FileServer), |remote| send(remote, &orders.file_server()))?;
        crew.on_each(chosen(Role::Controller).take(1), |remote| send(remote, &orders.controller(None)?))?;

        let others: Vec<_> = chosen(Role::Controller).skip(1).chain(chosen(Role::Login)).collect();
        if !others.is_empty() {
            let files =
                slurm_files(&crew.remote(primary.context("there is no controller; make those first")?))?;
            crew.on_each(others, |remote| {
                let is_login = machines.logins.iter().any(|login| login.name == remote.machine.name);
                send(remote, &if is_login { orders.login(&files) } else { orders.controller(Some(&files))? })
            })?;
        }
    }
    // A new pool, or a new agent on the file server, needs a start task with that agent's checksum.
    if let Some(primary) =
        primary.filter(|_| !roles.contains(&Role::Controller)).map(|primary| crew.remote(primary))
        && let Err(error) = primary.follow(&[PROGRAM, "machine", "attach-pools"], b"")
    {
        primary
            .report(&format!("warning: cannot update the pools ({error:#}); run `cluster create` for all"));
    }
    Ok(())
}

fn slurm_files(primary: &Remote) -> Result<SlurmFiles> {
    let read = || anyhow::Ok(serde_json::from_str(&primary.run(&[PROGRAM, "machine", "slurm-files"])?)?);
    read().with_context(|| format!("cannot get Slurm's files from {}; is it set up?", primary.machine.name))
}

fn send(remote: &Remote, order: &Order) -> Result<()> {
    remote.follow(&[PROGRAM, "machine", "set-up", "--sender", VERSION], &serde_json::to_vec(order)?)
}

struct Crew<'a> {
    ssh: &'a Ssh,
    progress: Progress<'a>,
}

impl<'a> Crew<'a> {
    fn remote(&self, machine: &'a Machine) -> Remote<'a> {
        Remote { ssh: self.ssh, machine, progress: self.progress }
    }

    /// Works on several machines at once. A failure on one lets the others of its batch finish.
    fn on_each(
        &self,
        machines: impl IntoIterator<Item = &'a Machine>,
        work: impl Fn(&Remote) -> Result<()> + Sync,
    ) -> Result<()> {
        // By default the gateway's sshd drops connections once ten are logging in.
        const AT_ONCE: usize = 8;
        let work_on = |machine: &'a Machine| {
            work(&self.remote(machine)).with_context(|| format!("cannot set up {}", machine.name))
        };
        machines.into_iter().collect::<Vec<_>>().chunks(AT_ONCE).try_for_each(|batch| {
            thread::scope(|scope| {
                let workers: Vec<_> = batch.iter().map(|machine| scope.spawn(|| work_on(machine))).collect();
                let mut outcomes = workers.into_iter().map(|worker| worker.join());
                outcomes
                    .try_for_each(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }
}

fn deploy_of(config: &Config) -> Result<&Deploy> {
    let missing =
        || BadInput(format!("{} has no [deploy] table to describe the machines", config.path.display()));
    Ok(config.deploy.as_ref().ok_or_else(missing)?)
}

/// The account whose addresses and CA also serve for Key Vault.
fn main_account(config: &Config) -> Result<&Account> {
    config.accounts.values().next().context("the config has no Batch account")
}

fn fingerprint(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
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
