//! Judges each VM by its state in Batch: ready, still booting, failed or taken away.

use core::net::IpAddr;
use std::collections::HashSet;
use std::time::Duration;

use super::reasons;
use super::round::{Round, VmAt};
use crate::model::event::EventKind;
use crate::model::ledger::{Stage, VmRecord};
use crate::model::{Activity, Power, Vm, VmState};

enum Verdict {
    Ready,
    NoLongerReady,
    Registered,
    Failed(String),
    Evicted,
    RemovedByOthers,
}

impl Round<'_> {
    pub(super) fn judge_vms(&mut self) {
        let shown = self.slurm.nodes.values().filter_map(|node| node.address);
        let given =
            self.all_vms().filter(|(_, _, vm)| vm.stage.serves_a_name()).filter_map(|(_, _, vm)| vm.address);
        let taken: HashSet<IpAddr> = shown.chain(given).collect();

        let mut verdicts = Vec::new();
        for (key, pool) in &self.ledger.pools {
            let Some(view) = self.view(key) else { continue };
            for (id, record) in &pool.vms {
                let Some(listed) = view.vms.get(id) else { continue };
                // Time counts only up to the listing: an outage says nothing against a VM.
                let waited = view.at.since(record.since);
                let limit = || {
                    self.set_at(key, record.priority)
                        .map(|set| self.config.node_sets[set].source.boot_timeout)
                };
                let overdue = || limit().filter(|limit| waited > *limit);
                if let Some(verdict) = self.verdict(record, listed, &taken, overdue) {
                    verdicts.push((VmAt { pool: key.clone(), id: id.clone() }, listed, verdict));
                }
            }
        }
        for (at, listed, verdict) in verdicts {
            self.carry_out(&at, listed, verdict);
        }
    }

    fn verdict(
        &self,
        record: &VmRecord,
        listed: &Vm,
        taken: &HashSet<IpAddr>,
        overdue: impl Fn() -> Option<Duration>,
    ) -> Option<Verdict> {
        let usable = listed.address.is_some_and(|address| !taken.contains(&address));
        Some(match (record.stage, listed.state) {
            // Its slurmd registered just as we gave up on it, and perhaps just before we took its address away.
            (Stage::Failed, _) if self.has_registered(record) => Verdict::Registered,
            (Stage::Failed | Stage::Leaving, _) => return None,
            (_, VmState::Preempted) => Verdict::Evicted,
            // It was evicted and restored, blank, between two listings.
            (Stage::Ready | Stage::Bound | Stage::Registered, VmState::Creating) => Verdict::Evicted,
            (_, VmState::Leaving) => Verdict::RemovedByOthers,
            // Whatever Batch thinks of it, it may be running a job: its name decides.
            (Stage::Registered, _) => return None,
            (Stage::Bound, _) if self.has_registered(record) => Verdict::Registered,
            (_, VmState::StartTaskFailed | VmState::Unusable) => Verdict::Failed(reasons::broken_vm(listed)),
            (Stage::Bound, _) if self.is_too_late_to_register(record.name.as_deref()?) => {
                Verdict::Failed("slurmd did not register within Slurm's ResumeTimeout".to_owned())
            }
            (Stage::Bound, _) => {
                Verdict::Failed(format!("slurmd did not register within {}", reasons::span(overdue()?)))
            }
            (Stage::Ready, VmState::Ready) if usable => return None,
            (Stage::Ready, _) => Verdict::NoLongerReady,
            (Stage::Booting, VmState::Ready) if usable => Verdict::Ready,
            (Stage::Booting, _) => {
                Verdict::Failed(format!("a VM was not ready within {}", reasons::span(overdue()?)))
            }
        })
    }

    fn has_registered(&self, vm: &VmRecord) -> bool {
        let node = vm.name.as_ref().and_then(|name| self.slurm.nodes.get(name));
        // A forced power-down also ends POWERING_UP.
        node.is_some_and(|node| {
            node.power == Power::On
                && (node.has_job() || (node.activity != Activity::Down && !node.power_down_pending))
        })
    }

    fn carry_out(&mut self, at: &VmAt, listed: &Vm, verdict: Verdict) {
        match verdict {
            Verdict::Ready => {
                let (vm, _) = self.advance(at, Stage::Ready);
                self.plan.events.push(EventKind::VmReady { vm });
            }
            Verdict::NoLongerReady => drop(self.advance(at, Stage::Booting)),
            Verdict::Registered => {
                let (vm, name) = self.advance(at, Stage::Registered);
                let name = name.unwrap_or_default();
                let fits = self.slurm.nodes.get(&name).is_some_and(|node| !reasons::is_misfit(node));
                if let Some(set) = self.set_at(&at.pool, listed.priority).filter(|_| fits) {
                    let record = self.set_record(set);
                    (record.boot_failures, record.boot_cooldowns) = (0, 0);
                }
                self.plan.events.push(EventKind::Registered { vm, node: name });
            }
            Verdict::Failed(reason) => self.fail_boot(at, &reason),
            Verdict::Evicted => {
                let (vm, node) = self.advance(at, Stage::Leaving);
                self.fail_name_if_up(node.as_deref(), "Azure evicted its VM (preempted)");
                self.plan.events.push(EventKind::VmEvicted { vm, node });
            }
            Verdict::RemovedByOthers => {
                let reason = "someone else removed its VM from the Batch pool";
                let name = self.vm(at).and_then(|vm| vm.name.clone());
                self.fail_name_if_up(name.as_deref(), reason);
                self.release(at, reason);
            }
        }
    }

    pub(super) fn fail_boot(&mut self, at: &VmAt, reason: &str) {
        let (vm, node) = self.advance(at, Stage::Failed);
        self.plan.events.push(EventKind::VmFailed { vm, node, reason: reason.to_owned() });
        let priority = self.vm(at).map(|vm| vm.priority).unwrap_or_default();
        if let Some(set) = self.set_at(&at.pool, priority) {
            self.count_boot_failure(set, reason);
        }
    }

    /// A name that is still powering up just gets another VM, and Slurm never knows.
    pub(super) fn fail_name_if_up(&mut self, name: Option<&str>, reason: &str) {
        let is_up = |name: &&str| self.slurm.nodes.get(*name).is_some_and(|node| node.power == Power::On);
        if let Some(name) = name.filter(is_up) {
            self.ledger.nodes.entry(name.to_owned()).or_default().failure = Some(reason.to_owned());
        }
    }
}
