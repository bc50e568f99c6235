//! Real machines behind the simulated VMs.

use std::collections::BTreeSet;
use std::time::Duration;

use super::shared::Shared;
use crate::world::Order;
use crate::world::addresses::Subnet;
use crate::world::keys::VmKey;
use crate::world::vm::Boot;

const POLL_INTERVAL: Duration = Duration::from_millis(15);

/// Runs what a VM would run.
///
/// Every call but `subnet` comes from one thread that lives as long as the server, in the order of
/// events, and with no lock held.
pub trait Machines: Send + 'static {
    /// The addresses that VMs may be given.
    fn subnet(&self) -> Subnet;

    /// Starts the machine and launches its start task, if it has one, without waiting for it.
    /// An error makes the VM unusable.
    fn boot(&mut self, boot: &Boot) -> anyhow::Result<()>;

    /// Asked again and again until the start task has an exit code.
    fn poll(&mut self, vm: VmKey) -> TaskStatus;

    /// Cuts the power, and returns once nothing runs there. The same VM may boot again later.
    fn destroy(&mut self, vm: VmKey);
}

/// A start task's output so far, and its exit code once it has ended.
#[derive(Clone, Debug, Default)]
pub struct TaskStatus {
    pub exit_code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Carries out the world's orders until the server stops, then destroys what is left.
pub(super) fn drive(shared: &Shared, mut machines: impl Machines) {
    let mut powered = BTreeSet::new();
    let mut in_start_task = BTreeSet::new();
    while !shared.is_stopping() {
        let orders = shared.world().take_orders();
        for order in orders {
            match order {
                Order::Boot(boot) => {
                    powered.insert(boot.vm);
                    match machines.boot(&boot) {
                        Ok(()) => in_start_task.extend(boot.start_task.is_some().then_some(boot.vm)),
                        Err(error) => {
                            eprintln!("batch-sim: cannot boot {}: {error:#}", boot.address);
                            shared.world().make_unusable(boot.vm);
                        }
                    }
                }
                Order::Destroy(vm) => {
                    in_start_task.remove(&vm);
                    if powered.remove(&vm) {
                        machines.destroy(vm);
                    }
                    shared.world().machine_destroyed();
                }
            }
        }
        in_start_task.retain(|&vm| {
            let status = machines.poll(vm);
            let mut world = shared.world();
            world.set_task_output(vm, status.stdout, status.stderr);
            status.exit_code.inspect(|&code| world.end_task(vm, code)).is_none()
        });
        std::thread::sleep(POLL_INTERVAL);
    }
    for vm in powered {
        machines.destroy(vm);
    }
}
