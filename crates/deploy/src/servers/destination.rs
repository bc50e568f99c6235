//! Which machine `slurm-azbatch ssh` means.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::machines::{Machines, deploy_of};
use super::ssh::{Ssh, shell_line};
use azbatch_core::config::Config;
use azbatch_core::model::{BadInput, NO_ADDRESS};
use azbatch_sys::process;

#[derive(Clone, Copy, ValueEnum)]
pub enum Kind {
    Login,
    Controller,
    /// A compute node that is up
    Node,
    FileServer,
}

/// The `ssh` command for the machine of this kind that has `which` as its name or index.
pub fn command(
    config: &Config,
    machines: &Machines,
    kind: Kind,
    which: &str,
    options: &[&str],
) -> Result<Command> {
    let ssh = Ssh::new(config, machines)?;
    ensure!(
        machines.can_be_reached(deploy_of(config)?),
        "SSH has no way in, since no server with a public address is left; run `cluster create` first"
    );
    let (noun, servers) = match kind {
        Kind::Login => ("login node", &machines.logins[..]),
        Kind::Controller => ("controller", &machines.controllers[..]),
        Kind::FileServer => ("file server", machines.file_server.as_slice()),
        Kind::Node => {
            let nodes = addressed_nodes(&list_nodes(&ssh, machines)?);
            let (_, address) = pick("running compute node", &nodes, |(name, _)| name, which)?;
            return Ok(ssh.to_node(*address, options));
        }
    };
    Ok(ssh.to_machine(pick(noun, servers, |server| &server.name, which)?, options))
}

/// One word is a line for the remote shell, as with ssh. Several arrive exactly as they were given.
pub fn remote_command(words: &[String]) -> Option<String> {
    match words {
        [] => None,
        [line] => Some(line.clone()),
        words => Some(shell_line(words)),
    }
}

fn pick<'a, T>(
    noun: &str,
    all: &'a [T],
    name_of: impl Fn(&T) -> &String,
    which: &str,
) -> Result<&'a T, BadInput> {
    const NAMES_SHOWN: usize = 10;
    let by_name = all.iter().find(|one| name_of(one).eq_ignore_ascii_case(which));
    by_name.or_else(|| all.get(which.parse::<usize>().ok()?)).ok_or_else(|| {
        let names: Vec<&str> = all.iter().take(NAMES_SHOWN).map(|one| name_of(one).as_str()).collect();
        BadInput(match names[..] {
            [] => format!("the cluster has no {noun}"),
            _ => format!(
                "there is no {noun} {which:?}; try {}, and put `--` before a command",
                names.join(", ")
            ),
        })
    })
}

/// Any controller can answer, so the primary may be off.
fn list_nodes(ssh: &Ssh, machines: &Machines) -> Result<String> {
    let sinfo = ["sinfo", "--noheader", "--Node", "--format=%N %o"];
    let mut listing = Err(anyhow::anyhow!("the cluster has no controller"));
    for controller in &machines.controllers {
        listing =
            listing.or_else(|_| process::run(&mut ssh.as_root(controller, &sinfo), Duration::from_secs(120)));
    }
    listing.context("cannot ask Slurm for the nodes' addresses")
}

/// A node without a VM has its own name for an address, or our stand-in for none.
fn addressed_nodes(listing: &str) -> Vec<(String, IpAddr)> {
    let lines = listing.lines().filter_map(|line| line.trim().split_once(' '));
    let addressed = lines.filter_map(|(name, address)| Some((name.to_owned(), address.parse().ok()?)));
    let mut nodes: Vec<(String, IpAddr)> = addressed.filter(|(_, address)| *address != NO_ADDRESS).collect();
    // sinfo repeats a node for each of its partitions.
    nodes.dedup();
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_counts_only_nodes_that_have_a_vm() {
        let listing = format!("a-0 a-0\na-1 10.1.0.4\na-1 10.1.0.4\na-2 {NO_ADDRESS}\na-3 10.1.0.5\n");
        let nodes = addressed_nodes(&listing);
        let name = |which| pick("node", &nodes, |(name, _)| name, which).map(|(name, _)| name.as_str());
        assert_eq!([name("0").unwrap(), name("1").unwrap(), name("A-3").unwrap()], ["a-1", "a-3", "a-3"]);
        assert!(name("a-0").unwrap_err().0.contains("try a-1, a-3"));
        assert!(name("2").is_err());
    }
}
