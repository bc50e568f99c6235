//! `slurm-azbatch node`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail};
use clap::Subcommand;

use super::orders::{self, KeepFor, Nodes, give, record_of};
use super::{Outcome, node_logs, print, print_json, print_with};
use azbatch_controller::hooks::by_hand;
use azbatch_core::config::Config;
use azbatch_core::hostlist::{self, compress_sorted};
use azbatch_core::model::ledger::{Ledger, VmRecord};
use azbatch_core::model::orders::{Orders, VmOrder};
use azbatch_core::model::reasons::Failure;
use azbatch_core::model::{BadInput, Clock, NodeUpdate, Power, REASON_PREFIX, Slurm, span};
use azbatch_core::plan::is_out_of_use;
use azbatch_report::vms::{self, Row};
use azbatch_state::ledger::LedgerFile;
use azbatch_sys::clock::SystemClock;

#[derive(Subcommand)]
pub(super) enum Verb {
    /// List each VM with its node, source, address, age and health
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a node out of service, and keep its VM for debugging until a deadline
    ///
    /// Jobs that run there go on. Run it again to move the deadline.
    Keep {
        /// A node, or the address of a failed VM that is kept already
        node: String,
        #[command(flatten)]
        keep: KeepFor,
    },
    /// Let a kept VM go, once its jobs have ended
    Release {
        /// A node, a VM's address, or a pool for what `pool keep-failed` keeps or would keep
        node: String,
    },
    /// Let the nodes' VMs go once their jobs have ended, so that the next jobs get new ones
    Replace {
        /// A hostlist, such as 'cpu-[0-3]'
        nodes: String,
        /// Do not wait for their jobs, which Slurm then requeues or ends
        #[arg(long)]
        force: bool,
    },
    /// Print all that a VM's start task wrote, also if the VM failed and has gone
    Logs {
        /// A node, a VM's id or address as `why` and `node list` show them, or a pool for its last failed VM
        node: String,
        /// Take the last VM that failed for the node, even if the node has another now
        #[arg(long)]
        failed: bool,
    },
}

pub(super) fn run(config: Option<&Path>, verb: Verb) -> Result<Outcome> {
    let config = &orders::load(config)?;
    let (ledger, now) = (LedgerFile::new(&config.state_dir).read()?, SystemClock.now());
    let rows = |nodes| vms::rows(config, &ledger, nodes, now);
    match verb {
        Verb::List { json } => {
            let nodes =
                azbatch_slurm::Client::new(config).nodes().inspect_err(|error| log::warn!("{error:#}"));
            let rows = vms::rows(config, &ledger, nodes.as_ref().ok(), now);
            if json { print_json(&rows) } else { print_with(|out| vms::write_table(out, &rows, now)) }
        }
        Verb::Keep { node, keep: how } => keep(config, &rows(None), node.trim(), &how),
        Verb::Release { node } => release(config, &rows(None), node.trim()),
        Verb::Replace { nodes, force } => replace(config, &rows(None), &nodes, force),
        Verb::Logs { node, failed } => node_logs::show(config, &ledger, &rows(None), node.trim(), failed),
    }?;
    Ok(Outcome::Done)
}

fn order_for<'a>(orders: &'a mut Orders, vm: &Row) -> &'a mut VmOrder {
    let order = orders.vms.entry(vm.id.clone()).or_default();
    order.allocated = vm.allocated.map(|at| at.0);
    order
}

fn in_ledger<'a>(ledger: &'a Ledger, vm: &Row) -> Option<&'a VmRecord> {
    ledger.pools.get(&vm.pool)?.vms.get(&vm.id)
}

/// A node that is still booting cannot be drained without costing its job its place.
fn takes_no_job(nodes: &Nodes, vm: &Row) -> bool {
    let node = vm.node.as_ref().and_then(|name| nodes.get(name));
    node.is_none_or(|node| node.power != Power::On || is_out_of_use(node))
}

fn keep(config: &Config, rows: &[Row], name: &str, KeepFor { length }: &KeepFor) -> Result<()> {
    if hostlist::expand(name).is_ok_and(|names| names.len() > 1) {
        bail!(BadInput(format!("{name} is several nodes; keep one at a time")));
    }
    let Some(vm) =
        rows.iter().find(|vm| vm.is_called(name) && (vm.has_registered() || vm.kept_until.is_some()))
    else {
        bail!(BadInput(format!(
            "{name:?} is no node that is up; `slurm-azbatch node list` shows them, and `pool keep-failed` keeps a VM that fails to boot"
        )));
    };
    let until = SystemClock.now() + *length;
    give(
        config,
        |orders| {
            *order_for(orders, vm) =
                VmOrder { allocated: vm.allocated.map(|at| at.0), keep_until: Some(until), replace: true }
        },
        |ledger, nodes| {
            let is_noted = in_ledger(ledger, vm).is_some_and(|it| it.kept_until == Some(until));
            (is_noted && takes_no_job(nodes, vm)) || SystemClock.now() > until
        },
    )?;
    let at = vm.address.map(|address| format!(" at {address}")).unwrap_or_default();
    print(&format!(
        "{name} takes no new job. Its VM{at} is kept, and billed, for {}, until {until}.\n\
         It then goes once its jobs have ended. `slurm-azbatch node release {name}` ends that sooner.\n",
        span(*length)
    ))
}

fn release(config: &Config, rows: &[Row], name: &str) -> Result<()> {
    let set = orders::node_set(config, name).ok();
    let has_failed_in_it = |vm: &Row| {
        vm.node.is_none() && set.is_some_and(|set| set.sources.iter().any(|it| it.name == vm.source))
    };
    let kept = Vec::from_iter(
        rows.iter().filter(|vm| vm.kept_until.is_some() && (vm.is_called(name) || has_failed_in_it(vm))),
    );
    if kept.is_empty() && set.is_none() {
        if config.node_set_of(name).is_none() && !rows.iter().any(|vm| vm.is_called(name)) {
            bail!(BadInput(format!("{name:?} is no node, VM or pool; `slurm-azbatch node list` shows them")));
        }
        return print(&format!("{name} is not kept.\n"));
    }
    let edit = |orders: &mut Orders| {
        kept.iter().for_each(|vm| order_for(orders, vm).keep_until = None);
        orders.keep_failed.remove(name);
    };
    give(config, edit, |ledger, _| {
        kept.iter().all(|vm| in_ledger(ledger, vm).is_none_or(|it| it.kept_until.is_none()))
            && set.is_none_or(|set| record_of(ledger, set).keep_failed.is_none())
    })?;
    print(&match set {
        Some(_) => format!("No failed VM of {name} is kept any longer.\n"),
        None => format!("The VM of {name} goes once its jobs have ended.\n"),
    })
}

fn replace(config: &Config, rows: &[Row], list: &str, force: bool) -> Result<()> {
    let names = hostlist::expand(list).map_err(|error| BadInput(error.to_string()))?;
    let slurm = azbatch_slurm::Client::new(config);
    let known = slurm.nodes()?;
    let is_ours = |name: &&String| {
        config.node_set_of(name).is_some() || known.get(*name).is_some_and(|it| it.dynamic_cloud)
    };
    let strangers = Vec::from_iter(names.iter().filter(|name| !is_ours(name)));
    if names.is_empty() || !strangers.is_empty() {
        bail!(BadInput(format!(
            "{:?} is no node of any pool; name nodes as in 'POOL-[0-3]'. Nothing was changed",
            compress_sorted(strangers)
        )));
    }
    let mut left = HashSet::<_>::from_iter(names);
    let vms = Vec::from_iter(
        rows.iter().filter(|vm| vm.has_registered() && vm.node.as_ref().is_some_and(|it| left.remove(it))),
    );
    if let Some(kept) = vms.iter().find(|vm| vm.kept_until.is_some()).and_then(|vm| vm.node.as_ref()) {
        bail!(
            "the VM of {kept} is kept; `slurm-azbatch node release {kept}` lets it go. Nothing was changed"
        );
    }
    if !left.is_empty() {
        print(&format!(
            "There is nothing to replace on {}: no VM has registered there.\n",
            compress_sorted(left)
        ))?;
    }
    let names = Vec::from_iter(vms.iter().filter_map(|vm| vm.node.clone()));
    if names.is_empty() {
        return Ok(());
    }
    let edit = |orders: &mut Orders| vms.iter().for_each(|vm| order_for(orders, vm).replace = true);
    give(config, edit, |ledger, nodes| {
        vms.iter()
            .all(|vm| in_ledger(ledger, vm).is_none_or(|it| it.to_be_replaced && takes_no_job(nodes, vm)))
    })?;
    if force {
        // An administrator's reason is put back once the node is off.
        let up =
            by_hand::look_up(config, &slurm, &names)?.into_iter().filter(|(_, node)| node.power == Power::On);
        let reason = format!("{REASON_PREFIX} {}", Failure::ReplacedByForce);
        slurm.update_nodes(&Vec::from_iter(up.map(|(name, _)| name)), &NodeUpdate::Down(reason))?;
    }
    let when =
        if force { "now, and Slurm requeues or ends their jobs" } else { "once their jobs have ended" };
    print(&format!("The VMs of {} go {when}. The next job there gets a new one.\n", compress_sorted(names)))
}
