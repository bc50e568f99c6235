//! `ssh`: a shell or a command on one of the cluster's machines.

use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::Args;

use super::Outcome;
use azbatch_deploy::resources;
use azbatch_deploy::servers::destination::{self, Kind};

#[derive(Args)]
pub(crate) struct Arguments {
    #[arg(value_enum)]
    kind: Kind,
    /// An index from 0, or a name [default: the first]
    which: Option<String>,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// A program and its arguments, or one line for the remote shell [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

/// Becomes ssh, so the exit status is that of the remote command.
pub(crate) fn run(config: Option<&Path>, arguments: Arguments) -> anyhow::Result<Outcome> {
    let config = azbatch_sys::config_file::load(config)?;
    let options: &[&str] = if arguments.tty { &["-t"] } else { &[] };
    let which = arguments.which.as_deref().unwrap_or("0");
    let machines = resources::existing_machines(&config)?;
    let mut ssh = destination::command(&config, &machines, arguments.kind, which, options)?;
    let error = ssh.args(destination::remote_command(&arguments.command)).exec();
    Err(anyhow::Error::new(error).context("cannot run ssh"))
}
