//! Keeps drained just those off names that could not get a VM, so that Slurm places jobs elsewhere.

use std::collections::{BTreeMap, HashSet};

use super::names::{Names, Resting};
use super::reasons;
use super::round::Round;
use super::stock::Stock;
use crate::model::ledger::Cause;
use crate::model::{Activity, JobId, JobState, NodeUpdate, Power};

/// How many more of a set's names could be served now, and why no more.
struct Limit {
    names: u32,
    reason: String,
    /// It stands for a cool-down or a cap, rather than for VMs that are lent.
    blocked: bool,
}

impl<'a> Round<'a> {
    pub(super) fn hold_names(&mut self, names: &Names<'a>, stocks: &[Stock]) {
        // Dynamic nodes are counted apart: however many there are, they must not crowd out the set's own.
        let mut groups: BTreeMap<(Option<usize>, bool), Vec<&Resting>> = BTreeMap::new();
        for resting in &names.resting {
            groups.entry((resting.name.set, resting.name.node.dynamic_cloud)).or_default().push(resting);
        }
        for ((set, _), mut group) in groups {
            let limit = set.map(|set| self.limit(set, stocks));
            let mut left = limit.as_ref().map_or(u32::MAX, |limit| limit.names);
            let reason = limit.as_ref().map(|limit| reasons::for_slurm(&limit.reason)).unwrap_or_default();
            // Names in service stay so, and the last by number are the first to be held.
            group.sort_by_key(|resting| (release_of(resting).is_some(), resting.name.name.len()));
            for resting in group {
                let (name, node) = (resting.name.name, resting.name.node);
                let fenced = resting.fenced && node.power == Power::PoweringDown;
                if fenced {
                    self.wait("names stay POWERING_DOWN until their VMs are gone");
                }
                if !fenced && left > 0 {
                    left -= 1;
                    if let Some(release) = release_of(resting) {
                        self.updates.node(name, release, "it can be served again");
                    }
                } else if left == 0 && (!fenced || limit.as_ref().is_some_and(|limit| limit.blocked)) {
                    let held = node.drained && node.reason.as_ref() == Some(&reason);
                    if !held {
                        self.updates.node(name, NodeUpdate::Drain(reason.clone()), "it could not get a VM");
                    }
                }
            }
        }
        // A job hears of one cap only, or its comment would change in every round.
        let mut explained = HashSet::new();
        for set in 0..stocks.len() {
            self.enforce_cap(set, names, stocks, &mut explained);
        }
    }

    fn limit(&self, set: usize, stocks: &[Stock]) -> Limit {
        let own = self.could_give(set, stocks);
        if let Some(cooldown) = self.cooldown(set) {
            let borrowed = self.chain(set).skip(1).map(|lender| self.could_give(lender, stocks));
            let reason = match cooldown.cause {
                Cause::Access => cooldown.reason.clone(),
                _ => format!("{}; next try {}", cooldown.reason, cooldown.until),
            };
            return Limit { names: borrowed.fold(own, u32::saturating_add), reason, blocked: true };
        }
        match self.allowance(set, stocks).filter(|_| own < self.room(set, stocks)) {
            Some(allowance) => Limit { names: own, reason: allowance.reason, blocked: true },
            None => {
                let pool = &self.config.node_sets[set].name;
                let reason = format!("pool {pool} has lent its VMs to other nodes, and is at its max_nodes");
                Limit { names: own, reason, blocked: false }
            }
        }
    }

    fn could_give(&self, set: usize, stocks: &[Stock]) -> u32 {
        let stock = &stocks[set];
        let mut vms = self.room(set, stocks);
        if self.cooldown(set).is_some() {
            let warm = stock.spares().saturating_sub(stock.promised + stock.reserved);
            vms = vms.min(warm).min(self.config.node_sets[set].warm);
        }
        let affordable =
            self.allowance(set, stocks).map(|allowance| allowance.vms.saturating_sub(stock.reserved));
        vms.min(affordable.unwrap_or(u32::MAX))
    }

    /// At the cap, waiting jobs are told why, and idle nodes that Slurm would keep up are let go.
    fn enforce_cap(
        &mut self,
        set: usize,
        names: &Names<'a>,
        stocks: &[Stock],
        explained: &mut HashSet<JobId>,
    ) {
        let (config, slurm) = (self.config, self.slurm);
        let Some(allowance) = self
            .allowance(set, stocks)
            .filter(|allowance| allowance.vms < self.room(set, stocks) || allowance.overspent)
        else {
            self.set_record(set).capped = None;
            return;
        };
        self.set_record(set).capped = (allowance.vms == 0).then(|| allowance.reason.clone());
        let partitions: Vec<_> = config
            .partitions
            .iter()
            .filter(|partition| partition.node_sets.contains(&config.node_sets[set].id))
            .collect();
        let waiting: Vec<_> = slurm
            .jobs
            .iter()
            .filter(|job| job.state == JobState::Pending && lacks_nodes(&job.reason))
            .collect();
        for job in &waiting {
            if job
                .partition
                .split(',')
                .any(|asked| partitions.iter().any(|partition| partition.name == asked))
                && explained.insert(job.id)
            {
                self.explain(job, &allowance.reason);
            }
        }
        let at_cap = allowance.overspent || allowance.vms == 0;
        if allowance.month_is_spent {
            // A full queue would otherwise keep them busy, and spending, for ever.
            for (name, _) in names.open.iter().filter(|(_, payer)| *payer == set) {
                self.drain(*name, &allowance.reason, "the month's budget is spent, so it takes no new job");
            }
        } else if at_cap && config.node_sets[set].keep_up > 0 {
            for name in names.idle.iter().filter(|name| name.set == Some(set)) {
                self.drain(*name, &allowance.reason, "it is idle, and the budget is reached");
            }
        }
    }
}

/// What would put a resting name back in service, if it is not in service.
fn release_of(resting: &Resting) -> Option<NodeUpdate> {
    let node = resting.name.node;
    if node.power == Power::PoweringDown || node.activity == Activity::Down {
        Some(NodeUpdate::Resume)
    } else {
        node.drained.then_some(NodeUpdate::Undrain)
    }
}

/// Whether a pending job's reason is one that drained names can cause.
fn lacks_nodes(reason: &str) -> bool {
    ["Resources", "ReqNodeNotAvail", "Nodes required", "NodeDown", "Priority"]
        .iter()
        .any(|word| reason.starts_with(word))
}
