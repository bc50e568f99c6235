//! `machine`: what `cluster create` runs on the cluster's servers. Only `close-metadata` is for people to type.

use std::net::IpAddr;

use clap::Subcommand;

use super::Outcome;
use azbatch_deploy::servers::on_server;
use azbatch_node::host::metadata;

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Carry out the order on standard input
    SetUp {
        /// The version of the program that wrote the order
        #[arg(long)]
        sender: String,
    },
    /// Print the files that gen-conf made here, as JSON
    SlurmFiles,
    /// Update the start task of the pools that exist
    AttachPools,
    /// Save the accounting database to the data disks; a timer runs this every night
    SaveAccounting,
    /// Close an address to all but root; a unit runs this at every boot
    CloseMetadata {
        address: IpAddr,
        #[arg(long)]
        except_uid: Option<u32>,
    },
}

pub(crate) fn run(verb: Verb) -> anyhow::Result<Outcome> {
    // Standard error is kept for what went wrong: steps go to standard output.
    log::set_max_level(log::LevelFilter::Warn);
    // The work goes on when the connection, and so the reader of its steps, has gone.
    let step = |step: &str| drop(super::print(&format!("{step}\n")));
    match verb {
        Verb::SetUp { sender } => on_server::set_up(&sender, std::io::stdin().lock(), &step)?,
        Verb::SlurmFiles => super::print_json(&on_server::generated_files()?)?,
        Verb::AttachPools => on_server::pools::attach(&step)?,
        Verb::SaveAccounting => on_server::save_accounting(&step)?,
        Verb::CloseMetadata { address, except_uid } => metadata::close_except_for(address, except_uid)?,
    }
    Ok(Outcome::Done)
}
