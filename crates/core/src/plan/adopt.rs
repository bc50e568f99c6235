//! Rebuilds bindings that the ledger lacks, from the addresses that Slurm shows.

use core::net::IpAddr;
use std::collections::{HashMap, HashSet};

use super::round::{Name, Round, VmAt};
use crate::model::event::EventKind;
use crate::model::ledger::Stage;
use crate::model::{PoolKey, Power, Priority, Vm, VmState};

/// A Spot VM that is booting may be on its way back from an eviction.
fn may_have_served(vm: &Vm) -> bool {
    vm.priority == Priority::Spot || !matches!(vm.state, VmState::Creating | VmState::Starting)
}

impl<'a> Round<'a> {
    pub(super) fn adopt_vms(&mut self, first_seen: &[PoolKey]) {
        let mut orphans = self.names_with_an_address_but_no_vm();
        if orphans.is_empty() && first_seen.is_empty() {
            return;
        }
        let pools = self.observed.pools.iter().filter_map(|(key, sight)| Some((key, sight.view.as_ref()?)));
        let mut listed: Vec<(&PoolKey, &Vm)> =
            pools.flat_map(|(key, view)| view.vms.values().map(move |vm| (key, vm))).collect();
        // A dead VM may still show an address that a live one has been given.
        listed.sort_by_key(|(_, vm)| {
            matches!(vm.state, VmState::Preempted | VmState::Leaving | VmState::Creating)
        });
        for (key, vm) in listed {
            let at = VmAt { pool: key.clone(), id: vm.id.clone() };
            let unknown = first_seen.contains(key);
            let orphan = vm.address.and_then(|address| Some((address, *orphans.get(&address)?)));
            if let Some((address, name)) = orphan.filter(|(_, name)| self.may_adopt(name, &at, vm, unknown)) {
                orphans.remove(&address);
                self.bind(&name, &at, address);
            } else if unknown && may_have_served(vm) {
                self.release(&at, "it may have had a name before the ledger was rebuilt");
            }
        }
    }

    fn names_with_an_address_but_no_vm(&self) -> HashMap<IpAddr, Name<'a>> {
        let serving = self.all_vms().filter(|(_, _, vm)| vm.stage.serves_a_name());
        let served: HashSet<&str> = serving.filter_map(|(_, _, vm)| vm.name.as_deref()).collect();
        let failing = |name: &str| self.ledger.nodes.get(name).is_some_and(|node| node.failure.is_some());
        let mut orphans: Vec<&Name> = self.ours.iter().filter(|name| name.node.power != Power::Off).collect();
        orphans.retain(|name| !served.contains(name.name) && !failing(name.name));
        // Of two names with one address, the last wins: let that be the one that is in use.
        orphans.sort_by_key(|name| name.node.power == Power::On);
        orphans.into_iter().filter_map(|name| Some((name.node.address?, *name))).collect()
    }

    fn may_adopt(&mut self, name: &Name, at: &VmAt, vm: &Vm, unknown: bool) -> bool {
        let Some(record) = self.vm(at).cloned() else { return false };
        let source = self.set_at(&at.pool, vm.priority);
        let suits = name.set.is_some_and(|set| self.chain(set).any(|set| Some(set) == source));
        let could_have_registered = record.stage.is_spare() && vm.state == VmState::Ready;
        match name.node.power {
            // Its slurmd registered just as we gave up on it.
            Power::On if record.name.is_some() => record.name.as_deref() == Some(name.name),
            Power::On => unknown || could_have_registered,
            Power::PoweringDown => unknown,
            // A new VM at the address of one that vanished may have read the name already.
            Power::PoweringUp => suits && (unknown || could_have_registered),
            Power::Off => false,
        }
    }

    pub(super) fn bind(&mut self, name: &Name, at: &VmAt, address: IpAddr) {
        if let Some(vm) = self.vm(at) {
            (vm.name, vm.address) = (Some(name.name.to_owned()), Some(address));
        }
        let (vm, _) = self.advance(at, Stage::Bound);
        self.plan.events.push(EventKind::Bound {
            vm,
            node: name.name.to_owned(),
            address: Some(address),
            cpus: name.node.cpus,
            memory_mib: name.node.memory_mib,
            gpus: name.node.gpus,
        });
    }
}
