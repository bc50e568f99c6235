//! `slurm-azbatch`, the administrator's command.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Run Slurm's compute nodes on Azure Batch pools
#[derive(Parser)]
#[command(name = "slurm-azbatch", version)]
struct Arguments {
    /// The config [default: $SLURM_AZBATCH_CONFIG, azbatch.toml beside $SLURM_CONF, /etc/slurm/azbatch.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Make Batch agree with Slurm
    Reconcile(super::reconcile::Arguments),
    #[command(flatten)]
    Report(super::report::Verb),
    /// Correct the price of a pool's VMs for time that has passed
    ///
    /// It shows what changes, and asks. The correction is recorded, and `cost` names it in every report that it touches.
    Reprice(super::reprice::Arguments),
    /// Make the running cluster match the config, without killing a job
    ///
    /// Run it on the controller. It shows what will change in Slurm and in Batch, and asks. It is safe to
    /// interrupt and to repeat.
    Apply(super::apply::Arguments),
    /// Stop spending: buy nothing, start no job on the pools' nodes, and let idle VMs go
    ///
    /// Running jobs go on, and pending ones stay pending. It holds until `unpause`, through any restart.
    Pause(super::orders::Pause),
    /// End a pause
    Unpause(super::orders::Pools),
    /// List, keep and replace VMs, and read their start tasks' output
    #[command(subcommand)]
    Node(super::node::Verb),
    /// Test the config, the pools and the running Slurm, with a fix for each finding
    Check(super::check::Arguments),
    /// Write a first config from the pools of a Batch account
    Init(super::init::Arguments),
    /// Convert another tool's configuration
    #[command(subcommand)]
    Import(super::import::Verb),
    /// Open a shell or run a command on a machine that `cluster create` made
    Ssh(super::ssh::Arguments),
    #[command(subcommand, hide = true)]
    Machine(super::machine::Verb),
    /// Set up Batch pools for this cluster
    #[command(subcommand)]
    Pool(super::pool::Verb),
    /// Make, stop, start and destroy a whole cluster in Azure
    #[command(subcommand)]
    Cluster(super::cluster::Verb),
    /// Print this command's completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(subcommand, hide = true)]
    Package(super::package::Verb),
    /// Keep Slurm's accounts, users and limits in step with a file
    #[command(subcommand)]
    Accounts(super::accounts::Verb),
}

pub fn main() -> ExitCode {
    azbatch_sys::start();
    azbatch_sys::log::init("slurm-azbatch");
    let Arguments { config, verb } = Arguments::parse();
    let config = config.as_deref();
    let result = match verb {
        Verb::Reconcile(arguments) => super::reconcile::run(config, &arguments),
        Verb::Report(verb) => super::report::run(verb, config),
        Verb::Reprice(arguments) => super::reprice::run(config, arguments),
        Verb::Apply(arguments) => super::apply::run(config, &arguments),
        Verb::Pause(arguments) => super::orders::pause(config, &arguments),
        Verb::Unpause(pools) => super::orders::unpause(config, &pools),
        Verb::Node(verb) => super::node::run(config, verb),
        Verb::Check(arguments) => super::check::run(config, &arguments),
        Verb::Init(arguments) => super::init::run(arguments),
        Verb::Import(verb) => super::import::run(verb),
        Verb::Ssh(arguments) => super::ssh::run(config, arguments),
        Verb::Machine(verb) => super::machine::run(verb),
        Verb::Cluster(verb) => super::cluster::run(config, verb),
        Verb::Completions { shell } => super::package::print_completions(&Arguments::command(), shell),
        Verb::Package(verb) => super::package::run(config, verb, Arguments::command()),
        Verb::Accounts(verb) => super::accounts::run(config, verb),
        Verb::Pool(verb) => super::pool::run(config, verb),
    };
    super::finish("slurm-azbatch", result)
}
