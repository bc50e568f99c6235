//! Capacity, evictions, boots and leaks, with the real programs under real Slurm.

mod administration;
mod back_in_service;
mod boots;
mod capacity;
mod chores;
mod doubt;
mod evictions;
mod health;
mod job_kinds;
mod leaks;
mod ownership;
mod reserves;
mod slow_azure;
mod slurms_health;
mod sources;
mod starts;
mod stories;

use std::ops::Deref;

use batch_sim::Vm;
use testbed::{Builder, Cluster, Slurm, binaries, wait_until};

/// Runs until it is cancelled, and says each time that it starts.
const ENDLESS: &str = "echo started on $SLURMD_NODENAME; sleep 1000";

/// Partition `p` with the small spot pool `a`, which Slurm prefers, and the large dedicated pool `b`.
fn two_pools(a: &str, b: &str) -> String {
    format!(
        "[pools.a]\nvm_size = 'Standard_F8s_v2'\npriority = 'spot'\nmax_nodes = 4\nweight = 1\n{a}\n\
         [pools.b]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 3\nweight = 2\n{b}\n\
         [partitions.p]\npools = ['a', 'b']\n"
    )
}

/// Pool `a` alone, so that a job has nowhere else to go.
fn one_pool(more: &str) -> String {
    format!("[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\n{more}\n[partitions.p]\npools = ['a']\n")
}

/// The two pools, with these keys in `[slurm]`.
fn two_pools_under(slurm: &str) -> String {
    format!("[slurm]\n{slurm}\n{}", two_pools("", ""))
}

fn cluster(slurm: Slurm, config: &str) -> Builder {
    Cluster::builder(slurm, binaries!()).config(config)
}

/// A cluster that ends by checking that Batch was never left to choose which VM goes.
struct Site(Cluster);

impl Site {
    fn start(slurm: Slurm, config: &str) -> Site {
        Site(cluster(slurm, config).start())
    }

    fn sell_out(&self, pool_id: &str, capacity: Option<u32>) {
        let pool = self.pool(pool_id);
        self.sim().world().set_capacity(pool, capacity);
    }

    fn update(&self, names: &str, settings: &[&str]) {
        self.run(&[&["scontrol", "update", &format!("NodeName={names}")], settings].concat());
    }

    #[track_caller]
    fn wait_until_up(&self, name: &str) -> Vm {
        wait_until(&format!("{name} is up"), || !self.node(name).state().contains("POWER"));
        self.vm_of(name)
    }

    /// Brings a node up without a job, so that the next job starts at once.
    #[track_caller]
    fn power_up(&self, name: &str) -> Vm {
        self.update(name, &["State=POWER_UP"]);
        self.wait_until_up(name)
    }

    /// A job that has started on `name`, and that node's VM.
    #[track_caller]
    fn occupy(&self, name: &str, options: &[&str]) -> (u32, Vm) {
        let vm = self.power_up(name);
        let job = self.sbatch(options, ENDLESS);
        wait_until("the job has started", || self.job_output(job).contains(&format!("started on {name}")));
        (job, vm)
    }

    #[track_caller]
    fn wait_until_placed_on(&self, job: u32, prefix: &str) {
        wait_until(&format!("job {job} is on {prefix}"), || {
            self.job(job).get("NodeList").starts_with(prefix)
        });
    }

    #[track_caller]
    fn wait_until_available(&self, name: &str) {
        wait_until(&format!("{name} is off and can be used"), || {
            let node = self.node(name);
            node.is("IDLE") && node.is("POWERED_DOWN") && !node.is("DRAIN")
        });
    }

    #[track_caller]
    fn wait_for_reason(&self, name: &str, words: &str) {
        wait_until(&format!("{name} is drained because of {words}"), || {
            let node = self.node(name);
            node.is("DRAIN") && node.get("Reason").contains(words)
        });
    }

    /// The job was never interrupted, and its VM is the only one of its pool.
    #[track_caller]
    fn assert_undisturbed(&self, job: u32, pool_id: &str, vm: &Vm) {
        let job = self.job(job);
        assert!(job.is("RUNNING") && job.get("Restarts") == "0", "{job:?}");
        assert_eq!(self.vms(pool_id).iter().map(|vm| vm.key).collect::<Vec<_>>(), [vm.key]);
    }

    /// What `srun` prints for a user.
    #[track_caller]
    fn srun(&self, words: &[&str]) -> String {
        self.head().run_as("alice", &[&["timeout", "170", "srun"], words].concat())
    }

    fn kill_reconcilers(&self) {
        for pid in self.reconciler_pids() {
            self.head().signal(pid, "KILL");
        }
    }
}

impl Deref for Site {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim().world().chosen_by_batch().count(), 0, "Batch chose a VM to remove");
        }
    }
}

/// Makes a test on each Slurm release out of a function that takes the release.
macro_rules! on_both_releases {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn on_the_installed_slurm() {
                super::$scenario(testbed::Slurm::Installed);
            }

            #[test]
            fn on_the_main_slurm() {
                super::$scenario(testbed::Slurm::main());
            }
        }
    )+};
}
use on_both_releases;
