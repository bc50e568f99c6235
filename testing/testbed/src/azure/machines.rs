//! A host for each simulated VM, on which the pool's start task really runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use batch_sim::{Boot, BootKind, Machines, StartTask, Subnet, TaskStatus, VmKey, VmSize};

use crate::host::{Host, PATH, lock, stdout_of};
use crate::image::Slurm;
use crate::network::Network;

const STDOUT: &str = "start-task.out";
const STDERR: &str = "start-task.log";

/// What slurmd finds on a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hardware {
    pub cores: u32,
    pub threads_per_core: u32,
    pub memory_mib: u64,
    /// How many of `/dev/nvidia0` and up exist.
    pub gpus: u32,
}

impl Hardware {
    /// What a VM of this size has. Linux keeps a few percent of the memory for itself.
    pub fn of(size: &VmSize) -> Self {
        Self {
            cores: size.vcpus_available / size.vcpus_per_core,
            threads_per_core: size.vcpus_per_core,
            memory_mib: (size.memory_gb * 1024.0 * 0.97) as u64,
            gpus: size.gpus,
        }
    }
}

/// What a test and the simulator's thread both see.
#[derive(Default)]
pub(crate) struct Fleet {
    pub hosts: Mutex<BTreeMap<VmKey, Arc<Host>>>,
    /// By pool id, for pools whose VMs are not what their size promises.
    pub hardware: Mutex<BTreeMap<String, Hardware>>,
    /// How long a VM has been up when its start task begins. Without this it shows this machine's uptime.
    pub uptime: Mutex<Option<Duration>>,
}

pub(super) struct Namespaces {
    network: Arc<Network>,
    image: Slurm,
    fleet: Arc<Fleet>,
    start_tasks: BTreeMap<VmKey, Child>,
}

impl Namespaces {
    pub fn new(network: Arc<Network>, image: Slurm, fleet: Arc<Fleet>) -> Self {
        let tools = network.shared_dir().join("testbed");
        fs::create_dir(&tools).expect("the shared folder is writable");
        fs::write(tools.join("memory.c"), include_str!("../../guest/memory.c")).expect("it is writable");
        let compile = ["-shared", "-fPIC", "-o", "memory.so", "memory.c"];
        stdout_of(Command::new("cc").args(compile).current_dir(tools).env("PATH", PATH));
        Self { network, image, fleet, start_tasks: BTreeMap::new() }
    }

    fn power_on(&self, boot: &Boot) {
        let host = self.network.boot(self.image, &format!("vm{}", boot.vm.0), boot.address);
        let unusual = lock(&self.fleet.hardware).get(&boot.pool_id).copied();
        let hardware = unusual.unwrap_or_else(|| Hardware::of(&boot.vm_size));
        let mut fit_out = host.command("bash");
        fit_out.args(["-c", include_str!("../../guest/fit-out-vm")]).envs([
            ("METADATA", METADATA.to_string()),
            ("KEEP_DISK", (boot.kind == BootKind::SameDisk).to_string()),
            ("CORES", hardware.cores.to_string()),
            ("THREADS", hardware.threads_per_core.to_string()),
            ("MEMORY_MIB", hardware.memory_mib.to_string()),
            ("GPUS", hardware.gpus.to_string()),
        ]);
        stdout_of(&mut fit_out);
        lock(&self.fleet.hosts).insert(boot.vm, Arc::new(host));
    }

    fn host(&self, vm: VmKey) -> Option<Arc<Host>> {
        lock(&self.fleet.hosts).get(&vm).cloned()
    }
}

impl Machines for Namespaces {
    fn subnet(&self) -> Subnet {
        VM_ADDRESSES
    }

    fn boot(&mut self, boot: &Boot) -> Result<()> {
        if boot.kind != BootKind::TaskOnly {
            self.power_on(boot);
        }
        if let Some(task) = &boot.start_task {
            let host = self.host(boot.vm).context("the VM is off")?;
            self.start_tasks
                .insert(boot.vm, launch(&host, task, &boot.environment, *lock(&self.fleet.uptime))?);
        }
        Ok(())
    }

    fn poll(&mut self, vm: VmKey) -> TaskStatus {
        let (Some(host), Some(task)) = (self.host(vm), self.start_tasks.get_mut(&vm)) else {
            return TaskStatus::default();
        };
        let exit_code = task.try_wait().ok().flatten().map(|status| status.code().unwrap_or(-1));
        let output = |name| fs::read(host.log_dir().join(name)).unwrap_or_default();
        TaskStatus { exit_code, stdout: output(STDOUT), stderr: output(STDERR) }
    }

    fn destroy(&mut self, vm: VmKey) {
        let host = lock(&self.fleet.hosts).remove(&vm);
        host.inspect(|host| host.kill());
        if let Some(mut task) = self.start_tasks.remove(&vm) {
            let _ = task.wait();
        }
    }
}

fn launch(
    host: &Host,
    task: &StartTask,
    environment: &[(String, String)],
    uptime: Option<Duration>,
) -> Result<Child> {
    let folders =
        environment.iter().filter(|(name, _)| name.starts_with("AZ_BATCH") && name.ends_with("_DIR"));
    let working =
        folders.clone().find(|(name, _)| name == "AZ_BATCH_TASK_WORKING_DIR").map_or("/", |(_, dir)| dir);
    host.within(|| folders.clone().try_for_each(|(_, folder)| fs::create_dir_all(folder)))?;

    // In place of a download, a resource file is copied from /shared/downloads.
    for file in &task.resource_files {
        let url = file["httpUrl"].as_str().context("a resource file has no httpUrl")?;
        let name = url.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let target = format!("{working}/{}", file["filePath"].as_str().unwrap_or(name));
        let mode = file["fileMode"].as_str().unwrap_or("0770");
        let copied =
            host.succeeds(&["install", "-D", "-m", mode, &format!("/shared/downloads/{name}"), &target]);
        anyhow::ensure!(copied, "there is no /shared/downloads/{name}");
    }

    // Batch splits the line into words, and runs no shell.
    let words = shlex::split(&task.command_line).context("the start task's quotes are unbalanced")?;
    let mut command = if task.is_elevated() { host.command("env") } else { host.command_as("alice", "env") };
    command.args(["--chdir", working]);
    if let Some(uptime) = uptime {
        let offset = uptime.as_secs() as i64 - nix::sys::sysinfo::sysinfo()?.uptime().as_secs() as i64;
        command.args(["unshare", "--time", "--fork", &format!("--boottime={offset}")]);
    }
    command.args(words).envs(environment.iter().cloned());
    command.stdout(File::create(host.log_dir().join(STDOUT))?);
    command.stderr(File::create(host.log_dir().join(STDERR))?);
    Ok(command.spawn()?)
}

/// Stands in for the instance metadata service. It exists only on the cluster's own network.
pub const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 77, 77);

/// Inside 10.2.0.0/16.
pub(super) const VM_ADDRESSES: Subnet = Subnet { first: Ipv4Addr::new(10, 2, 0, 4), size: 65_000 };
