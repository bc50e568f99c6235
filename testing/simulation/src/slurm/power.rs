//! The power-saving loop, and what slurmd's coming and going does to a node.

use std::net::IpAddr;

use batch_sim::VmKey;

use super::{ModelNode, SLURMD_TIMEOUT, Slurmctld};
use azbatch_core::model::ledger::{Hook, HookCall};
use azbatch_core::model::{Power, Time};

const NOT_RESPONDING: &str = "Not responding";

impl Slurmctld {
    /// When the loop will next act on this node, if nothing else does.
    pub(super) fn deadline(&self, node: &ModelNode) -> Option<Time> {
        let unused = node.cpus_in_use == 0 && !node.shown.completing;
        match node.shown.power {
            _ if node.on_premises => None,
            Power::Off => (node.cpus_in_use > 0 || node.power_up_asked).then_some(self.now),
            Power::PoweringUp => Some(node.since + self.settings.resume_timeout),
            Power::PoweringDown => Some(node.since + self.settings.suspend_timeout),
            Power::On if unused && node.shown.power_down_pending => Some(self.now),
            Power::On if unused && node.shown.drained && self.settings.exempts_drained => None,
            Power::On if unused => Some(node.since + self.settings.suspend_time),
            Power::On => node.silent_since.filter(|_| !node.down).map(|since| since + SLURMD_TIMEOUT),
        }
    }

    pub(super) fn save_power(&mut self) {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            if self.deadline(node).is_none_or(|due| due > self.now) {
                continue;
            }
            match node.shown.power {
                Power::Off => {
                    let node = &mut self.nodes[index];
                    (node.up_by_hand, node.shown.not_responding) = (node.power_up_asked, true);
                    self.set_power(index, Power::PoweringUp);
                    self.call(Hook::Resume, index);
                }
                Power::PoweringUp => self.time_out(index),
                Power::PoweringDown => self.set_power(index, Power::Off),
                Power::On if node.cpus_in_use > 0 || node.shown.completing => {
                    self.lose(index, NOT_RESPONDING)
                }
                Power::On => self.suspend(index),
            }
        }
    }

    /// SuspendProgram does not follow, and the node stays DOWN.
    fn time_out(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        self.timed_out.push((node.name.clone(), node.since));
        (node.shown.drained, node.shown.power_down_pending) = (false, false);
        self.lose(index, "ResumeTimeout reached");
        // The releases that keep a Reason also clear this flag here.
        self.nodes[index].shown.not_responding &= !self.settings.keeps_reasons;
        self.set_power(index, Power::Off);
        self.call(Hook::ResumeFail, index);
    }

    /// With `idle_on_node_suspend`, which clears DOWN and DRAIN whoever set them.
    fn suspend(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        (node.down, node.shown.drained) = (false, false);
        (node.shown.power_down_pending, node.shown.invalid_registration) = (false, false);
        (node.shown.not_responding, node.unavailable) = (false, false);

        self.set_power(index, Power::PoweringDown);
        self.call(Hook::Suspend, index);
    }

    pub(super) fn set_power(&mut self, index: usize, power: Power) {
        let node = &mut self.nodes[index];
        if node.shown.power == Power::PoweringDown && power == Power::Off {
            (node.shown.address, node.shown.has_placeholder_address) = (None, false);
        }
        (node.shown.power, node.since, node.power_up_asked) = (power, self.now, false);
        (node.vm, node.silent_since) = (None, None);
        self.changed();
    }

    fn call(&mut self, hook: Hook, index: usize) {
        let name = self.nodes[index].name.clone();
        let job = self
            .listed()
            .find(|job| hook == Hook::Resume && job.nodes.contains(&index))
            .map(|job| job.shown.id);
        match self.calls.last_mut().filter(|call| (call.hook, call.at, call.job) == (hook, self.now, job)) {
            Some(call) => call.nodes.push(name),
            None => self.calls.push(HookCall { hook, at: self.now, nodes: vec![name], job }),
        }
    }

    /// A Prolog or Epilog fails, or a health check finds a fault.
    pub fn drain_for_a_fault(&mut self, index: usize, verdict: &str) {
        if self.nodes[index].answers() {
            self.give_verdict(index, verdict);
            self.nodes[index].shown.drained = true;
            self.changed();
        }
    }

    fn lose(&mut self, index: usize, verdict: &str) {
        self.give_verdict(index, verdict);
        self.set_down(index);
    }

    fn give_verdict(&mut self, index: usize, verdict: &str) {
        let node = &mut self.nodes[index].shown;
        node.reason = Some(match node.reason.take() {
            Some(old) if self.settings.keeps_reasons && !old.contains(verdict) => {
                format!("{old} : {verdict}")
            }
            Some(old) if self.settings.keeps_reasons || node.drained => old,
            _ => verdict.to_owned(),
        });
    }

    /// The slurmd that has just registered reported too little memory.
    pub fn reject_registration(&mut self, index: usize) {
        if self.nodes[index].shown.power == Power::On {
            self.give_verdict(index, "Low RealMemory (reported:13600 < 90.00% of configured:16000)");
            let node = &mut self.nodes[index].shown;
            (node.drained, node.invalid_registration) = (true, true);
            self.kill_jobs_on(index);
        }
    }

    pub(super) fn set_down(&mut self, index: usize) {
        self.nodes[index].down = true;
        self.kill_jobs_on(index);
        self.nodes[index].shown.completing = false;
        self.changed();
    }

    /// A slurmd starts on a VM that has just booted, or claims to have.
    pub fn register(&mut self, index: usize, vm: VmKey, address: IpAddr) {
        let node = &mut self.nodes[index];
        match node.shown.power {
            Power::PoweringDown => return,
            Power::On if node.shown.drained && node.vm.is_some() && self.settings.keeps_reasons => {
                self.kill_jobs_on(index)
            }
            Power::On if !node.down && node.vm.is_some() => {
                node.shown.reason.get_or_insert_with(|| "Node unexpectedly rebooted".to_owned());
                self.set_down(index);
            }
            // ReturnToService=1.
            Power::On => node.down &= node.shown.reason.as_deref() != Some(NOT_RESPONDING),
            Power::Off | Power::PoweringUp => self.set_power(index, Power::On),
        }
        let node = &mut self.nodes[index];

        (node.vm, node.silent_since, node.shown.address) = (Some(vm), None, Some(address));
        (node.shown.not_responding, node.shown.has_placeholder_address) = (false, false);
        node.shown.slurmd_started = Some(self.now);
        self.changed();
    }

    /// The VM has stopped. Nothing shows until a time-out, or until someone tells Slurm.
    pub fn fall_silent(&mut self, vm: VmKey) {
        for node in self.nodes.iter_mut().filter(|node| node.vm == Some(vm)) {
            node.silent_since.get_or_insert(self.now);
        }
        self.changed();
    }
}
