//! What an administrator has ordered for a pool, and what its nodes suffer from. It is a part of the status.

use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;

use crate::display::Stamp;
use crate::narrate::counted;
use azbatch_core::config::{Config, NodeSet};
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Time, span};

#[derive(Debug, Default, Serialize)]
pub struct Chores {
    pub paused_since: Option<Stamp>,
    /// For how long the next VM that fails to boot will be kept.
    pub keep_failed_seconds: Option<u64>,
    pub kept: Vec<KeptVm>,
    /// The nodes that are to get other VMs.
    pub to_be_replaced: Vec<String>,
    /// Why its sick nodes keep their VMs.
    pub replacing_halted: Option<String>,
    pub stuck_completing: Vec<StuckNode>,
}

#[derive(Debug, Serialize)]
pub struct KeptVm {
    pub node: Option<String>,
    pub address: Option<IpAddr>,
    pub until: Stamp,
}

#[derive(Debug, Serialize)]
pub struct StuckNode {
    pub node: String,
    pub since: Stamp,
    pub deadline: Stamp,
}

impl Chores {
    pub fn of(config: &Config, set: &NodeSet, ledger: &Ledger, now: Time) -> Chores {
        let record = ledger.node_sets.get(&set.name).cloned().unwrap_or_default();
        let vms = || {
            set.sources.iter().flat_map(|source| {
                let all = ledger.pools.get(&source.key).into_iter().flat_map(|pool| pool.vms.values());
                all.filter(|vm| vm.priority == source.priority)
            })
        };
        let kept = vms().filter_map(|vm| {
            Some(KeptVm { until: Stamp(vm.kept_until?), node: vm.name.clone(), address: vm.address })
        });
        let timeout = config.slurm.completing_timeout;
        let stuck = ledger.nodes.iter().filter_map(|(name, node)| {
            let since = node.stuck_since(timeout, now)?;
            config.node_set_of(name).filter(|its| its.id == set.id)?;
            Some(StuckNode { node: name.clone(), since: Stamp(since), deadline: Stamp(since + timeout) })
        });
        let ordered =
            vms().filter(|vm| vm.to_be_replaced && vm.kept_until.is_none() && vm.stage.serves_a_node());
        Chores {
            paused_since: record.paused.map(Stamp),
            keep_failed_seconds: record
                .keep_failed
                .filter(|_| record.failed_vm_kept.is_none())
                .map(|it| it.seconds),
            kept: kept.collect(),
            to_be_replaced: ordered.filter_map(|vm| vm.name.clone()).collect(),
            replacing_halted: record.outbreak.and_then(|it| it.halt).map(|halt| halt.to_string()),
            stuck_completing: stuck.collect(),
        }
    }

    pub fn notes(&self, now: Time) -> Vec<String> {
        let mut notes = Vec::from_iter(self.paused_since.map(|since| {
            format!("paused {} ago; `slurm-azbatch unpause` ends that", span(now.since(since.0)))
        }));
        notes.extend(self.keep_failed_seconds.map(|seconds| {
            format!("the next VM that fails to boot is kept for {}", span(Duration::from_secs(seconds)))
        }));
        for KeptVm { node, address, until } in &self.kept {
            let which =
                node.as_ref().map_or("a VM that failed to boot".into(), |node| format!("the VM of {node}"));
            let at = address.map(|address| format!(" at {address}")).unwrap_or_default();
            notes.push(format!("{which} is kept{at} for another {}", span(until.0.since(now))));
        }
        if !self.to_be_replaced.is_empty() {
            let (vms, nodes) =
                (counted(self.to_be_replaced.len(), "VM"), compress_sorted(&self.to_be_replaced));
            notes.push(format!("{vms} to be replaced once free ({nodes})"));
        }
        notes.extend(self.replacing_halted.clone());
        for StuckNode { node, since, deadline } in &self.stuck_completing {
            let when = if deadline.0 > now {
                format!("in {}, ", span(deadline.0.since(now)))
            } else {
                String::new()
            };
            notes.push(format!(
                "{node} has been stuck COMPLETING for {}; its VM goes {when}once no other job runs there",
                span(now.since(since.0))
            ));
        }
        notes
    }
}
