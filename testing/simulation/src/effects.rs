//! What each happening does to the world.

use azbatch_core::model::ledger::KeepFailed;
use azbatch_core::model::orders::{Orders, VmOrder};
use batch_sim::{BootFault, Timing, VmKey, VmState};

use crate::happening::{Happening, PoolEdit, VmFault};
use crate::outside::Outside;

impl Outside {
    pub fn bring_about(&mut self, happening: Happening) {
        self.note("SCRIPT", format_args!("{happening:?}"));
        let now = self.now;
        // A VM that comes and goes while nothing can be read is never recorded.
        self.witness.history_has_gaps |= matches!(
            happening,
            Happening::Api(_)
                | Happening::ApiOfAccount(..)
                | Happening::SlurmDown(_)
                | Happening::CredentialsRefused(_)
                | Happening::LateVm(_)
                | Happening::ToVm(_, VmFault::Restored)
        );
        self.witness.faults += u32::from(!matches!(
            happening,
            Happening::Submit(_)
                | Happening::SubmitArray(..)
                | Happening::SubmitHeterogeneous(_)
                | Happening::Cancel(_)
                | Happening::Reconfigure
                | Happening::ClockSteps(_)
                | Happening::ListingsSkipAVm(_)
                | Happening::LockLost
                | Happening::Ambush(_)
                | Happening::Calm
        ));
        // Each Batch pool that refuses us is found out by itself.
        if matches!(happening, Happening::CredentialsRefused(_)) {
            self.witness.faults += self.sets.len() as u32 - 1;
        }
        // Without a disk, the next reconciler must find the same fault out again.
        self.witness.faults +=
            u32::from(matches!(happening, Happening::LockLost) && now < self.controller.disk_full_until);
        match happening {
            Happening::Submit(spec) => drop(self.slurm.submit(spec)),
            Happening::SubmitArray(spec, tasks) => self.slurm.submit_array(&spec, tasks),
            Happening::SubmitHeterogeneous(spec) => self.slurm.submit_heterogeneous(&spec),
            Happening::Reconfigure => {
                self.check_reconfigure();
                self.slurm.reconfigure();
            }
            Happening::FaultDrains(name, verdict) => {
                self.slurm
                    .index_of(&name)
                    .into_iter()
                    .for_each(|node| self.slurm.drain_for_a_fault(node, verdict));
            }
            Happening::Cancel(job) => self.slurm.cancel(job),
            Happening::Admin(name, update) if self.slurm_answers() => {
                self.note_admins_update(&name, &update);
                // Slurm calls no hook for this, so without the service it takes a run of `reconcile`.
                self.controller.started_by_hand |= update == azbatch_core::model::NodeUpdate::Resume;
                // Like a real administrator, it may ask for something that Slurm refuses.
                let _ = self.slurm.update_nodes(&[name], &update);
            }
            Happening::Admin(..) => {}

            Happening::Capacity(pool, most) => {
                let set = self.set(&pool).clone();
                self.azure.set_capacity_for(set.pool, set.priority, most);
            }
            Happening::Quota(pool, cores) => {
                let quota = &mut self.azure.account_mut(self.account_of(&pool)).quota;
                (quota.dedicated_cores, quota.spot_cores) = (cores, cores);
            }
            Happening::AllocationTakes(pool, allocation) => {
                self.azure.set_timing(self.set(&pool).pool, Timing { allocation, ..self.setup.timing });
            }
            Happening::RemovalTakes(pool, removal) => {
                self.azure.set_timing(self.set(&pool).pool, Timing { removal, ..self.setup.timing });
            }
            Happening::PoolEdited(pool, edit) => self.edit_pool(self.set(&pool).pool, edit),
            Happening::BadBoots(pool, fault, count) => {
                self.azure.fail_boots(self.set(&pool).pool, fault, count)
            }
            Happening::MuteAgents(count) => self.agents.mute = count,
            Happening::SmallVms(count) => self.agents.too_small = count,
            Happening::LateVm(pool) => self.add_late_vm(&pool),
            Happening::ToVm(nth, fault) => self.strike(nth, fault),
            Happening::Api(fault) => self.azure.inject(fault),
            Happening::ApiOfAccount(pool, fault) => {
                self.azure.inject(fault.in_account(self.account_of(&pool)))
            }
            Happening::CredentialsRefused(time) => self.controller.refused_until = now + time,
            Happening::ListingsSkipAVm(time) => self.listings_skip_until = now + time,

            Happening::Kill { after_calls, down_for } => {
                self.controller.kill_after = Some((after_calls, down_for))
            }
            Happening::LedgerLost => self.controller.ledger_lost = true,
            Happening::LedgerBackedUp => self.controller.ledger_to_back_up = true,
            Happening::LedgerRestored => {
                (self.controller.ledger_to_restore, self.controller.started_by_hand) = (true, true);
            }
            Happening::LockLost => self.controller.lock_lost = true,
            Happening::ClockSteps(seconds) => {
                self.controller.clock_error += seconds * 1000;
                self.witness.clock_stepped = Some(now);
                self.witness.history_has_gaps = true;
            }
            Happening::ConfigRespelt => {
                self.controller.spelling += 1;
                self.edit_config(|config| {
                    for (_, pool) in config["pools"].as_table_mut().unwrap() {
                        pool.get_mut("pool_id")
                            .into_iter()
                            .for_each(|id| *id = id.as_str().unwrap().to_uppercase().into());
                    }
                });
            }
            Happening::DiskFull(time) => self.controller.disk_full_until = now + time,
            Happening::HooksLost(time) => self.controller.hooks_lost_until = now + time,
            Happening::SlurmDown(time) => self.controller.slurm_down_until = now + time,
            Happening::ConfigTouched => self.edit_config(|_| {}),
            Happening::ConfigBroken => {
                self.edit_config(|_| {});
                self.controller.config_has_a_typo = true;
            }
            Happening::ClusterBudget(key, limit) => self.edit_config(|config| {
                config.insert("budget".into(), toml::Table::from_iter([(key.into(), limit.into())]).into());
            }),
            Happening::LastPoolDropped => self.edit_config(drop_last_pool),
            Happening::NodesDeleted(pool) => self.slurm.delete_nodes(&pool),

            Happening::Ambush(happening) => self.ambushes.push(*happening),
            Happening::Paused(pool, is_paused) => {
                let (table, now) = (self.set(&pool).table.clone(), self.on_controllers_clock(now));
                let paused = &mut self.new_orders().paused;
                _ = if is_paused { paused.insert(table, now) } else { paused.remove(&table) };
            }
            Happening::VmOrdered(node, kept_for) => {
                let Some(vm) = self.slurm.node(&node).and_then(|node| node.vm).map(|vm| self.azure.vm(vm))
                else {
                    return;
                };
                let (id, allocated) = (vm.id.clone(), Some(crate::units::time_of(vm.allocated)));
                let keep_until = kept_for.map(|time| self.on_controllers_clock(now) + time);
                self.witness.vms_kept_aside += usize::from(kept_for.is_some());
                self.new_orders().vms.insert(id, VmOrder { allocated, keep_until, replace: true });
            }
            Happening::KeepsFailed(pool, time) => {
                let order = KeepFailed { ordered: self.on_controllers_clock(now), seconds: time.as_secs() };
                let table = self.set(&pool).table.clone();
                self.witness.vms_kept_aside += 1;
                self.new_orders().keep_failed.insert(table, order);
            }
            Happening::Calm => {
                if !self.controller.orders.paused.is_empty() {
                    self.new_orders().paused.clear();
                }
                self.calm()
            }
        }
    }

    /// Whoever gives an order wakes a reconciler, or starts one.
    fn new_orders(&mut self) -> &mut Orders {
        (self.controller.has_work, self.controller.started_by_hand) = (true, true);
        &mut self.controller.orders
    }

    fn edit_pool(&mut self, pool: batch_sim::PoolKey, edit: PoolEdit) {
        let newest = self.azure.vms(pool).map(|vm| crate::units::time_of(vm.allocated)).max();
        // No hook tells of this, so without the service it takes a run of `reconcile`.
        self.controller.started_by_hand |= matches!(edit, PoolEdit::AutoScale(false));
        self.azure.edit_pool(pool, |spec| match edit {
            PoolEdit::NewStartTask => {
                let name = "slurm-azbatch-outdated-through";
                spec.metadata.retain(|item| item.name != name);
                let value = newest.map(|time| time.0.to_string());
                spec.metadata.extend(value.map(|value| batch_sim::NameValue { name: name.into(), value }));
            }
            PoolEdit::AddsMetadata => {
                spec.metadata.push(batch_sim::NameValue { name: "team".into(), value: "a".into() })
            }
            PoolEdit::WaitsForStartTask(waits) => {
                spec.start_task.iter_mut().for_each(|task| task.wait_for_success = waits)
            }
            PoolEdit::AutoScale(on) => spec.auto_scale = on,
        });
    }

    fn account_of(&self, pool: &str) -> batch_sim::AccountKey {
        self.azure.pool(self.set(pool).pool).account
    }

    /// Only a pool that has been asked for a VM can deliver one late.
    fn add_late_vm(&mut self, pool: &str) {
        let set = self.set(pool).clone();
        if self.azure.pool(set.pool).resizes > 0 && self.config.source_named(pool).is_some() {
            self.witness.late_vms += 1;
            self.azure.add_late_vm(set.pool, set.priority);
        }
    }

    fn strike(&mut self, nth: usize, fault: VmFault) {
        let open_to = |vm: &&batch_sim::Vm| match fault {
            _ if vm.departure.is_some() => false,
            VmFault::Restored => vm.state == VmState::Preempted,
            VmFault::Recovers => matches!(vm.state, VmState::Unusable | VmState::Unknown),
            VmFault::Evicted => vm.priority == batch_sim::Priority::Spot && vm.state != VmState::Preempted,
            _ => vm.state != VmState::Preempted,
        };
        let candidates: Vec<VmKey> = self.azure.all_vms().iter().filter(open_to).map(|vm| vm.key).collect();
        let Some(&vm) = nth.checked_rem(candidates.len()).map(|index| &candidates[index]) else { return };
        match fault {
            VmFault::Evicted => self.azure.evict(vm),
            VmFault::Restored => {
                if !self.azure.switches.restored_vm_keeps_disk {
                    self.agents.names.remove(&vm);
                }
                self.azure.restore(vm);
            }
            VmFault::Vanishes => self.azure.vanish(vm),
            VmFault::Unusable => self.azure.make_unusable(vm),
            VmFault::ContactLost => self.azure.lose_contact(vm),
            VmFault::Recovers => self.azure.recover(vm),
            VmFault::Reboots => self.azure.reboot(vm),
            VmFault::StartTaskFails => self.azure.rerun_start_task(vm, Some(BootFault::StartTaskFails)),
            VmFault::BatchTaskStarts => self.azure.set_batch_task(vm, true),
        }
        self.notice_stopped_vms();
    }

    fn calm(&mut self) {
        for set in self.sets.clone() {
            self.azure.set_capacity(set.pool, None);
            self.azure.set_timing(set.pool, self.setup.timing);
            self.azure.clear_boot_faults(set.pool);
            let spec = &self.azure.pool(set.pool).spec;
            if spec.auto_scale || spec.start_task.iter().any(|task| !task.wait_for_success) {
                self.edit_pool(set.pool, PoolEdit::AutoScale(false));
                self.edit_pool(set.pool, PoolEdit::WaitsForStartTask(true));
            }
            self.azure.account_mut(self.account_of(&set.name)).quota = batch_sim::Account::new("").quota;
        }
        (0..self.azure.all_vms().len()).for_each(|vm| self.azure.set_batch_task(VmKey(vm), false));
        // A month's budget that is spent stays so, unless someone raises it.
        if self.controller.config_has_a_typo || self.config.budget.per_month.is_some() {
            self.edit_config(|config| drop(config.remove("budget")));
        }
        self.azure.clear_api_faults();
        self.ambushes.clear();
        self.agents.too_small = 0;
        (self.agents.mute, self.listings_skip_until, self.controller.kill_after) = (0, self.now, None);
    }
}

fn drop_last_pool(config: &mut toml::Table) {
    let pools = config["pools"].as_table_mut().unwrap();
    let last = pools.keys().next_back().unwrap().clone();
    pools.remove(&last);
    for fallback in pools.iter_mut().filter_map(|(_, pool)| pool.get_mut("fallback")?.as_array_mut()) {
        fallback.retain(|lender| lender.as_str() != Some(&last));
    }
}
