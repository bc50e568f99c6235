//! `resume`, `suspend` and `resume-fail`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, value_parser};

use super::Outcome;
use azbatch_controller::hooks::wait::Waiter;
use azbatch_controller::hooks::{self, JobsByNode, by_hand};
use azbatch_core::config::Config;
use azbatch_core::hostlist;
use azbatch_core::model::BadInput;
use azbatch_core::model::ledger::Hook;
use azbatch_report::narrate::program;
use azbatch_sys::config_file;

pub fn resume() -> ExitCode {
    main(Hook::Resume)
}

pub fn suspend() -> ExitCode {
    main(Hook::Suspend)
}

pub fn resume_fail() -> ExitCode {
    main(Hook::ResumeFail)
}

pub(crate) fn command(hook: Hook) -> clap::Command {
    let flag = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let command = clap::Command::new(program(hook))
        .version(env!("CARGO_PKG_VERSION"))
        .arg(Arg::new("hostlist").value_name("HOSTLIST").required(true).help("The nodes, such as small-[0-3],big-1"))
        .arg(Arg::new("rest").num_args(0..).allow_hyphen_values(true).value_parser(value_parser!(OsString)).hide(true))
        .arg(
            Arg::new("config").long("config").value_name("FILE").value_parser(value_parser!(PathBuf)).help(
                "The config [default: $SLURM_AZBATCH_CONFIG, azbatch.toml beside $SLURM_CONF, /etc/slurm/azbatch.toml]",
            ),
        );
    match hook {
        Hook::Resume => command
            .about("Give nodes VMs from Azure Batch (Slurm's ResumeProgram)")
            .arg(flag("wait", "Show progress until the nodes are up, and exit with 1 if any fails")),
        Hook::Suspend => command
            .about("Remove nodes' VMs (Slurm's SuspendProgram)")
            .arg(flag("wait", "Show progress until the VMs are gone, and exit with 1 if any stays"))
            .arg(flag("force", "Also take nodes that have jobs, which Slurm then requeues or ends")),
        Hook::ResumeFail => {
            command.about("Clean up after nodes that did not come up (Slurm's ResumeFailProgram)")
        }
    }
}

struct Invocation {
    hook: Hook,
    hostlist: String,
    config: Option<PathBuf>,
    wait: bool,
    force: bool,
    /// `None` when a person runs it.
    from_slurm: Option<JobsByNode>,
}

fn main(hook: Hook) -> ExitCode {
    azbatch_sys::start();
    azbatch_sys::log::init(program(hook));
    let invocation = Invocation::new(hook, &command(hook).get_matches());
    if invocation.from_slurm.is_none() {
        let config = config_file::load(invocation.config.as_deref());
        return super::finish(program(hook), config.and_then(|config| invocation.run(&config)));
    }
    let config = config_file::load_or_last_good(invocation.config.as_deref());
    // Slurm discards what its hooks print, so an error goes to the log and the nodes' Reason.
    let state_dir = match &config {
        Ok(config) => config.state_dir.clone(),
        Err(_) => config_file::state_dir_of(invocation.config.as_deref()),
    };
    azbatch_sys::log::keep(Some(&state_dir));
    let (result, config) = match config {
        Ok(config) => (invocation.run(&config), Some(config)),
        Err(error) => (Err(error), None),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    log::error!("{error:#}");
    let names = hostlist::expand(&invocation.hostlist).unwrap_or_default();
    if let Err(error) = hooks::explain(config.as_ref(), &state_dir, names, &error) {
        log::debug!("cannot give the nodes a reason: {error:#}");
    }
    super::failure_status(&error)
}

impl Invocation {
    fn new(hook: Hook, matches: &ArgMatches) -> Invocation {
        let flag = |name| matches!(matches.try_get_one(name), Ok(Some(true)));
        let (wait, force) = (flag("wait"), flag("force"));
        // Slurm gives its programs no PATH. A site's wrapper may add one, but keeps the resume file.
        let from_slurm = JobsByNode::from_environment()
            .or_else(|| std::env::var_os("PATH").is_none().then(JobsByNode::default))
            .filter(|_| !wait && !force);
        if let (None, Some(mut rest)) = (&from_slurm, matches.get_many::<OsString>("rest")) {
            let first = rest.next().map(|first| first.to_string_lossy()).unwrap_or_default();
            log::warn!("ignoring {first:?} and all after it; separate nodes with commas");
        }
        Invocation {
            hook,
            hostlist: matches.get_one::<String>("hostlist").cloned().unwrap_or_default(),
            config: matches.get_one("config").cloned(),
            wait,
            force,
            from_slurm,
        }
    }

    fn run(&self, config: &Config) -> Result<Outcome> {
        let names = self.candidates(config)?;
        match &self.from_slurm {
            None if self.hook != Hook::ResumeFail => return self.run_by_hand(config, &names),
            _ if names.is_empty() => {}
            Some(jobs) => hooks::record(config, self.hook, &names, jobs)?,
            None => hooks::record(config, self.hook, &names, &JobsByNode::default())?,
        }
        Ok(Outcome::Done)
    }

    /// The names that may be ours, each once.
    fn candidates(&self, config: &Config) -> Result<Vec<String>> {
        let mut names = hostlist::expand(&self.hostlist).map_err(|error| BadInput(error.to_string()))?;
        ensure!(
            !names.is_empty(),
            BadInput("the hostlist is empty; name nodes as in small-[0-3],big-1".into())
        );
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        // Only Slurm knows which nodes were made with `scontrol create`.
        let any_name = config.partitions.iter().any(|partition| partition.dynamic);
        let (ours, others): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| any_name || config.node_set_of(name).is_some());
        if !others.is_empty() {
            log::warn!("skipping {}, which no pool has", hostlist::compress(others));
        }
        Ok(ours)
    }

    fn run_by_hand(&self, config: &Config, names: &[String]) -> Result<Outcome> {
        let none_ours = || BadInput(format!("{} has none of these nodes", config.path.display()));
        ensure!(!names.is_empty(), none_ours());
        let slurm = azbatch_slurm::Client::new(config);
        let nodes = by_hand::look_up(config, &slurm, names)?;
        ensure!(!nodes.is_empty(), none_ours());
        let waiter = self.wait.then(|| Waiter::new(config, self.hook, &nodes)).transpose()?;
        match self.hook {
            Hook::Resume => by_hand::power_up(&slurm, &nodes, self.wait)?,
            Hook::Suspend | Hook::ResumeFail => by_hand::power_down(&slurm, &nodes, self.force)?,
        }
        hooks::record(config, self.hook, &nodes.into_keys().collect::<Vec<_>>(), &JobsByNode::default())?;
        let done = waiter.map_or(Ok(true), |waiter| waiter.wait(&slurm))?;
        Ok(if done { Outcome::Done } else { Outcome::Failed })
    }
}
