//! What the verbs that give the reconciler orders share, and `pause`, `unpause` and `pool keep-failed`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::{Outcome, print, records};
use azbatch_controller::detach::ensure_reconciler;
use azbatch_core::config::values::parse_time;
use azbatch_core::config::{Config, NodeSet};
use azbatch_core::model::ledger::{KeepFailed, Ledger, NodeSetRecord};
use azbatch_core::model::orders::Orders;
use azbatch_core::model::{BadInput, Clock, JobState, Node, Power, Slurm, span};
use azbatch_core::plan::is_out_of_use;
use azbatch_report::narrate::counted;
use azbatch_state::ledger::LedgerFile;
use azbatch_state::orders;
use azbatch_sys::clock::SystemClock;
use azbatch_sys::{config_file, confirm};

const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_KEEP: Duration = Duration::from_secs(7 * 24 * 3600);

pub(super) type Nodes = BTreeMap<String, Node>;

#[derive(clap::Args)]
pub(super) struct Pause {
    #[command(flatten)]
    which: Pools,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub(super) struct Pools {
    /// Names of [pools.*] tables [default: all]
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct KeepFor {
    /// How long, such as 2h; at most 7d
    #[arg(long = "for", value_name = "TIME", value_parser = parse_length)]
    pub length: Duration,
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let is_allowed = |time: &Duration| (Duration::from_secs(1)..=LONGEST_KEEP).contains(time);
    Some(parse_time(text.trim())?).filter(is_allowed).ok_or_else(|| "give a time from 1s to 7d".into())
}

/// A mistake in the config must not stand in the way of stopping the spending.
pub(super) fn load(config: Option<&Path>) -> Result<Config> {
    let config = config_file::load_or_last_good(config)?;
    records::ensure_present(&config).map(|()| config)
}

/// Saves the orders, and waits until the ledger and Slurm show that they are in force.
pub(super) fn give(
    config: &Config,
    edit: impl FnOnce(&mut Orders),
    is_done: impl Fn(&Ledger, &Nodes) -> bool,
) -> Result<()> {
    let file = LedgerFile::new(&config.state_dir);
    let ledger = file.read();
    orders::change(&config.state_dir, |orders| {
        ledger.iter().for_each(|ledger| orders.forget_vms_that_are_gone(ledger));
        edit(orders)
    })
    .context("nothing was changed; run it as root or SlurmUser")?;
    // Writing the ledger wakes a reconciler that runs.
    file.append_calls(&[]).and(ensure_reconciler(config)).context("the order is saved")?;
    let (slurm, began) = (azbatch_slurm::Client::new(config), Instant::now());
    loop {
        match file.read().and_then(|ledger| Ok(is_done(&ledger, &slurm.nodes()?))) {
            Ok(true) => return Ok(()),
            Ok(false) if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(300)),
            Ok(false) => bail!("the order is saved, but is not in force yet; see `slurm-azbatch status`"),
            Err(error) => {
                return Err(error.context("the order is saved, and comes into force once Slurm answers"));
            }
        }
    }
}

pub(super) fn node_set<'a>(config: &'a Config, name: &str) -> Result<&'a NodeSet, BadInput> {
    config.node_sets.iter().find(|set| set.name == name).ok_or_else(|| {
        if let Some(source) = config.source_named(name) {
            return BadInput(format!("{name} is one source; name its whole pool, {}", source.table));
        }
        let known = Vec::from_iter(config.node_sets.iter().map(|set| set.name.as_str())).join(", ");
        BadInput(format!("{} has no [pools.{name}]; it has {known}", config.path.display()))
    })
}

pub(super) fn record_of(ledger: &Ledger, set: &NodeSet) -> NodeSetRecord {
    ledger.node_sets.get(&set.name).cloned().unwrap_or_default()
}

impl Pools {
    fn select<'a>(&self, config: &'a Config) -> Result<Vec<&'a NodeSet>, BadInput> {
        match self.pools.is_empty() {
            true => Ok(config.node_sets.iter().collect()),
            false => self.pools.iter().map(|name| node_set(config, name)).collect(),
        }
    }

    fn in_words(&self) -> String {
        if self.pools.is_empty() { "every pool".into() } else { self.pools.join(", ") }
    }
}

pub(super) fn pause(config: Option<&Path>, Pause { which, yes }: &Pause) -> Result<Outcome> {
    let config = &load(config)?;
    let sets = which.select(config)?;
    let is_theirs =
        |node: &String| config.node_set_of(node).is_some_and(|its| sets.iter().any(|set| set.id == its.id));
    let placed = azbatch_slurm::Client::new(config).jobs().map(|mut jobs| {
        jobs.retain(|job| {
            matches!(job.state, JobState::Running | JobState::Configuring) && job.nodes.iter().any(is_theirs)
        });
        format!(" At present that is {}.", counted(jobs.len(), "job"))
    });
    print(&format!(
        "In {}, no VM will be bought and no job started, and idle and warm VMs will go.\n\
         Jobs that run, or that wait for their VMs already, go on.{}\n",
        which.in_words(),
        placed.unwrap_or_default()
    ))?;
    confirm::ask("Pause?", *yes)?;
    let now = SystemClock.now();
    let edit = |orders: &mut Orders| match which.pools.is_empty() {
        true => _ = orders.all_paused.get_or_insert(now),
        false => sets.iter().for_each(|set| _ = orders.paused.entry(set.name.clone()).or_insert(now)),
    };
    let takes_jobs = |node: &Node| {
        !is_out_of_use(node) && (node.power == Power::On || (node.power == Power::Off && !node.has_job()))
    };
    give(config, edit, |ledger, nodes| {
        sets.iter().all(|set| record_of(ledger, set).paused.is_some())
            && !nodes.iter().any(|(name, node)| is_theirs(name) && takes_jobs(node))
    })?;
    print("Paused, until `slurm-azbatch unpause`.\n").map(|()| Outcome::Done)
}

pub(super) fn unpause(config: Option<&Path>, which: &Pools) -> Result<Outcome> {
    let config = &load(config)?;
    let sets = which.select(config)?;
    let edit = |orders: &mut Orders| {
        if let Some(since) = orders.all_paused.take() {
            orders.paused.extend(config.node_sets.iter().map(|set| (set.name.clone(), since)));
        }
        orders.paused.retain(|name, _| !which.pools.is_empty() && !which.pools.contains(name));
    };
    give(config, edit, |ledger, _| sets.iter().all(|set| record_of(ledger, set).paused.is_none()))?;
    print(&format!("In {}, jobs start and VMs are bought again.\n", which.in_words())).map(|()| Outcome::Done)
}

pub(super) fn keep_failed(config: &Config, pool: &str, KeepFor { length }: KeepFor) -> Result<()> {
    records::ensure_present(config)?;
    let set = node_set(config, pool)?;
    let order = KeepFailed { ordered: SystemClock.now(), seconds: length.as_secs() };
    let edit = |orders: &mut Orders| _ = orders.keep_failed.insert(set.name.clone(), order);
    give(config, edit, |ledger, _| record_of(ledger, set).keep_failed == Some(order))?;
    print(&format!(
        "The next VM of {pool} that fails to boot will be kept, and billed, for {}. `node list` will show its address.\n\
         `slurm-azbatch node release {pool}` ends that sooner.\n",
        span(length)
    ))
}
