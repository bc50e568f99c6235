//! `prolog`. Slurm fails a job whose prolog fails, so this one never does.

use std::env;

use anyhow::Result;

use azbatch_controller::hooks::prolog;
use azbatch_sys::config_file;

pub(crate) fn command() -> clap::Command {
    clap::Command::new("prolog")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Start a job as soon as its nodes are up (Slurm's PrologSlurmctld)")
}

pub fn main() {
    azbatch_sys::start();
    azbatch_sys::log::init("prolog");
    command().get_matches();
    if let Err(error) = run() {
        log::debug!("the job is left to Slurm's timer: {error:#}");
    }
}

fn run() -> Result<()> {
    let (job, nodes) = (env::var("SLURM_JOB_ID")?.parse()?, env::var("SLURM_JOB_NODELIST")?);
    prolog::wait(&config_file::load(None)?, job, &nodes)
}
