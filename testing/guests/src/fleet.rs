//! A guest for each simulated VM, on which the pool's start task really runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use batch_sim::{Boot, BootKind, Machines, StartTask, Subnet, TaskStatus, VmKey};

use crate::guest::{Guest, quote};
use crate::lab::Lab;
use crate::qemu::{Image, Machine};
use crate::wait::wait_for;

const STDOUT: &str = "start-task.out";
const STDERR: &str = "start-task.log";

/// Give a clone to [`Server::with_machines`](batch_sim::Server::with_machines).
#[derive(Clone)]
pub struct Fleet {
    lab: Arc<Lab>,
    image_of_pool: fn(&str) -> Image,
    guests: Arc<Mutex<BTreeMap<VmKey, Arc<Guest>>>>,
    start_tasks: Arc<Mutex<BTreeMap<VmKey, JoinHandle<Option<i32>>>>>,
    /// What runs each VM's latest start task.
    scripts: Arc<Mutex<BTreeMap<VmKey, String>>>,
    holding: Arc<AtomicBool>,
}

impl Fleet {
    pub fn new(lab: Arc<Lab>, image_of_pool: fn(&str) -> Image) -> Self {
        Self {
            lab,
            image_of_pool,
            guests: Arc::default(),
            start_tasks: Arc::default(),
            scripts: Arc::default(),
            holding: Arc::default(),
        }
    }

    /// Waits until a VM is up.
    #[track_caller]
    pub fn guest(&self, vm: VmKey) -> Arc<Guest> {
        let guest = wait_for("the VM is on", || lock(&self.guests).get(&vm).cloned());
        guest.wait_until_up();
        guest
    }

    /// While this is on, VMs that boot do not begin their start task.
    pub fn hold_start_tasks(&self, on: bool) {
        self.holding.store(on, Ordering::Relaxed);
    }

    /// A command that runs a VM's start task without the simulator's knowledge.
    pub fn start_task(&self, vm: VmKey) -> Command {
        lock(&self.guests)[&vm].command(&lock(&self.scripts)[&vm])
    }

    /// What a VM's latest start task has written to its error output so far.
    pub fn start_task_log(&self, vm: VmKey) -> String {
        fs::read_to_string(lock(&self.guests)[&vm].file(STDERR)).unwrap_or_default()
    }

    fn power_on(&self, boot: &Boot) -> Result<Arc<Guest>> {
        if boot.kind == BootKind::FreshDisk {
            let size = &boot.vm_size;
            let machine = Machine {
                cores: size.vcpus_available / size.vcpus_per_core,
                threads_per_core: size.vcpus_per_core,
                memory_mib: (size.memory_gb * 1024.0) as u64,
                ..Machine::new(&format!("vm{}", boot.vm.0), (self.image_of_pool)(&boot.pool_id), boot.address)
            };
            let guest = Arc::new(self.lab.start(machine));
            lock(&self.guests).insert(boot.vm, guest);
        }
        let guest = lock(&self.guests).get(&boot.vm).cloned().context("the VM has no disk")?;
        if boot.kind == BootKind::SameDisk {
            guest.power_on();
        }
        Ok(guest)
    }
}

impl Machines for Fleet {
    /// Inside the subnet that `cluster create` gives to nodes.
    fn subnet(&self) -> Subnet {
        Subnet { first: [10, 0, 128, 4].into(), size: 100 }
    }

    fn boot(&mut self, boot: &Boot) -> Result<()> {
        let guest = self.power_on(boot)?;
        let Some(task) = &boot.start_task else { return Ok(()) };
        lock(&self.scripts).insert(boot.vm, as_batch_runs(task, &boot.environment)?);
        let mut command = self.start_task(boot.vm);
        command.stdout(File::create(guest.file(STDOUT))?).stderr(File::create(guest.file(STDERR))?);
        let holding = if boot.kind == BootKind::TaskOnly { Arc::default() } else { self.holding.clone() };
        let run = move || {
            while holding.load(Ordering::Relaxed) || guest.ask("true").is_none() {
                guest.is_on().then(|| thread::sleep(Duration::from_millis(500)))?;
            }
            command.status().ok()?.code()
        };
        lock(&self.start_tasks).insert(boot.vm, thread::spawn(run));
        Ok(())
    }

    fn poll(&mut self, vm: VmKey) -> TaskStatus {
        let mut tasks = lock(&self.start_tasks);
        if !tasks.get(&vm).is_some_and(JoinHandle::is_finished) {
            return TaskStatus::default();
        }
        let exit_code = tasks.remove(&vm).and_then(|task| task.join().ok()?).unwrap_or(-1);
        let output = |name| fs::read(lock(&self.guests)[&vm].file(name)).unwrap_or_default();
        TaskStatus { exit_code: Some(exit_code), stdout: output(STDOUT), stderr: output(STDERR) }
    }

    fn destroy(&mut self, vm: VmKey) {
        let guest = lock(&self.guests).get(&vm).cloned();
        guest.inspect(|guest| guest.power_off());
        let task = lock(&self.start_tasks).remove(&vm);
        task.map(JoinHandle::join);
    }
}

/// A script that runs the task as a service, whose end takes along whatever it has left running.
fn as_batch_runs(task: &StartTask, environment: &[(String, String)]) -> Result<String> {
    anyhow::ensure!(
        task.is_elevated() && task.resource_files.is_empty(),
        "guests run only root's plain tasks"
    );
    let (_, working) = environment
        .iter()
        .find(|(name, _)| name == "AZ_BATCH_TASK_WORKING_DIR")
        .context("the task has no working folder")?;
    let mut words: Vec<String> =
        environment.iter().map(|(name, value)| format!("--setenv={name}={value}")).collect();
    words.push(format!("--working-directory={working}"));
    // Batch splits the line into words, and runs no shell.
    words.extend(shlex::split(&task.command_line).context("the start task's quotes are unbalanced")?);
    let words: Vec<String> = words.iter().map(|word| quote(word)).collect();
    Ok(format!(
        "mkdir -p {working}; exec systemd-run --quiet --wait --pipe --collect --description='Start task' \
         --expand-environment=no {}",
        words.join(" ")
    ))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
