//! What the agents do as time passes.

use std::net::IpAddr;
use std::time::Duration;

use batch_sim::{Vm, VmKey};

use crate::agents::{Agent, Step};
use crate::outside::Outside;
use crate::units::seconds;

/// From learning a name to slurmd's registration. Slurm may change its mind meanwhile.
const SLURMD_START: Duration = Duration::from_millis(1200);
/// How long an agent that gets no datagram takes to find its name in a full listing.
const FULL_LISTING: Duration = seconds(45);

fn is_up(vm: &Vm) -> bool {
    vm.powered && vm.task_run.as_ref().is_some_and(|run| run.exit_code == Some(0))
}

impl Outside {
    pub fn notice_stopped_vms(&mut self) {
        self.agents.running.retain(|&key, agent| {
            let vm = self.azure.vm(key);
            let alive = vm.powered && vm.booted == agent.booted;
            if !alive && agent.step == Step::Serving {
                self.slurm.fall_silent(key);
            }
            alive
        });
    }

    pub fn run_agents(&mut self) {
        for vm in self.azure.all_vms().iter().filter(|vm| is_up(vm)) {
            self.agents.running.entry(vm.key).or_insert_with(|| {
                let step = if self.agents.mute > 0 { Step::Mute } else { Step::Asking(self.now) };
                self.agents.mute = self.agents.mute.saturating_sub(1);
                Agent { booted: vm.booted, step }
            });
        }
        if self.slurm_answers() {
            let steps: Vec<_> = self.agents.running.iter().map(|(&vm, agent)| (vm, agent.step)).collect();
            for (vm, step) in steps {
                let next = self.next_step(vm, step);
                self.agents.running.entry(vm).and_modify(|agent| agent.step = next);
            }
        }
    }

    fn next_step(&mut self, vm: VmKey, step: Step) -> Step {
        match step {
            Step::Waiting if self.name_for(vm).is_some() => Step::Asking(self.now + FULL_LISTING),
            Step::Asking(due) if due <= self.now => match self.name_for(vm).map(str::to_owned) {
                Some(name) => {
                    self.agents.names.insert(vm, name);
                    Step::StartingSlurmd(self.now + SLURMD_START)
                }
                None => Step::Waiting,
            },
            Step::StartingSlurmd(due) if due <= self.now => {
                if let Some(node) = self.slurm.index_of(&self.agents.names[&vm]) {
                    self.check_registration(node, vm);
                    self.slurm.register(node, vm, self.azure.vm(vm).address.into());
                    if let Some(left) = self.agents.too_small.checked_sub(1) {
                        self.agents.too_small = left;
                        self.slurm.reject_registration(node);
                    }
                }
                Step::Serving
            }
            _ => step,
        }
    }

    /// A new agent takes only a name that is powering up. One that has had a name takes only that again.
    fn name_for(&self, vm: VmKey) -> Option<&str> {
        let address = self.azure.vm(vm).address.into();
        let Some(name) = self.agents.names.get(&vm) else { return self.slurm.name_waiting_at(address) };
        let node =
            self.slurm.node(name).filter(|node| node.is_live() && node.shown.address == Some(address))?;
        Some(&node.name)
    }

    pub fn deliver_datagram(&mut self, address: IpAddr) {
        let listeners =
            self.agents.running.iter_mut().filter(|(vm, _)| self.azure.vm(**vm).address == address);
        for (_, agent) in listeners.filter(|(_, agent)| matches!(agent.step, Step::Waiting | Step::Asking(_)))
        {
            agent.step = Step::Asking(self.now);
        }
    }
}
