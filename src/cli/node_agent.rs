//! `node-agent`, the pool's start task. Agents live on in VM images, so this command line only grows.

use std::net::IpAddr;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::Outcome;
use azbatch_node::agent::{self, Options};
use azbatch_node::host::metadata;

/// Turn an Azure Batch VM into a Slurm node
///
/// `slurm-azbatch pool attach` makes this program the start task of a pool, with options from the
/// [agent] table of the config.
#[derive(Parser)]
#[command(name = "node-agent", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Prepare this VM, start azbatch-node.service and return
    ///
    /// Needs root. It is safe to run again: a live slurmd or munged is never restarted.
    Start(Box<Options>),
    /// Wait for a node name, then run slurmd (the command of azbatch-node.service)
    Run,
    /// Close an address to all but root (the command of azbatch-metadata.service)
    CloseMetadata { address: IpAddr },
    /// Say whether $PAM_USER may log in (sshd runs this through PAM)
    Admit,
}

pub fn main() -> ExitCode {
    azbatch_sys::start();
    let Arguments { verb } = Arguments::parse();
    azbatch_sys::log::init("node-agent");
    let result = match verb {
        Verb::Start(options) => agent::start(&options),
        Verb::Run => agent::serve(),
        Verb::CloseMetadata { address } => metadata::close_except_for(address, None),
        Verb::Admit => agent::admit(),
    };
    super::finish("node-agent", result.map(|()| Outcome::Done))
}
