//! The clusters that the benchmarks of power saving run on, and what they ask of them.

use std::time::{Duration, SystemTime};

use testbed::{Builder, Cluster, Slurm, binaries};

use crate::measure;

pub const POOLS: [&str; 4] = ["a", "b", "c", "d"];
pub const RESUME: &str = "/usr/libexec/slurm-azbatch/resume";
pub const SAMPLES: u32 = 20;

/// Four pools of `nodes / 4` nodes, each with a partition of its own.
pub fn four_pools(nodes: usize) -> String {
    let each = nodes / POOLS.len();
    let tables = |pool| {
        format!(
            "[pools.{pool}]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = {each}\n\
             [partitions.{pool}]\npools = ['{pool}']\n"
        )
    };
    POOLS.map(tables).concat()
}

pub fn cluster(config: &str) -> Builder {
    Cluster::builder(Slurm::main(), binaries!()).config(config)
}

/// The time on the simulator's clock.
pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is set")
}

/// Keeps a series of samples from falling in step with anything that polls.
pub fn pause_at_random() {
    std::thread::sleep(Duration::from_millis(fastrand::u64(..2000)));
}

pub fn set_state(cluster: &Cluster, nodes: &str, state: &str) {
    cluster.run(&["scontrol", "update", &format!("NodeName={nodes}"), &format!("State={state}")]);
}

/// How many nodes have the address of a VM.
pub fn addressed(cluster: &Cluster) -> usize {
    let count = cluster.sh("scontrol --oneliner show node | grep -c NodeAddr=10.2. || true");
    count.parse().expect("grep prints a number")
}

/// When the last VM became ready, once `count` have.
pub fn all_ready_at(cluster: &Cluster, count: usize) -> Option<Duration> {
    let world = cluster.sim().world();
    let ready = || world.all_vms().iter().filter_map(|vm| vm.ready);
    ready().max().filter(|_| ready().count() >= count)
}

/// Milliseconds that each of `runs` runs of a command take, as SlurmUser and with a hook's environment.
pub fn time_runs(cluster: &Cluster, command: &str, runs: usize, pause: f64) -> Vec<f64> {
    let script = format!(
        "export -n PATH
         for ((run = 0; run < {runs}; run++)); do
             start=$EPOCHREALTIME; {command} >/dev/null; end=$EPOCHREALTIME
             echo $((${{end/./}} - ${{start/./}})); /bin/sleep {pause}
         done"
    );
    let output = testbed::stdout_of(as_hook(cluster, "bash").args(["-ec", &script]));
    output.lines().map(|micros| micros.parse::<f64>().expect("bash prints a number") / 1000.0).collect()
}

/// The median time in milliseconds and the peak memory in MiB of `resume`, called as Slurm calls it.
pub fn hook_cost(cluster: &Cluster, node: &str, runs: usize) -> (f64, f64) {
    let jobs = format!(r#"{{"jobs":[{{"job_id":1,"nodes":"{node}"}}],"all_nodes":"{node}"}}"#);
    cluster.head().write("/run/resume.json", jobs);
    // The controller's image has no GNU time, but runs this machine's.
    let program = std::fs::read("/usr/bin/time").expect("GNU time is installed");
    cluster.head().write_with_mode("/usr/bin/time", program, 0o755);
    let mut time = as_hook(cluster, "/usr/bin/time");
    time.args(["/usr/bin/env", "--unset=PATH", RESUME, node]);
    (measure::median(time_runs(cluster, &format!("{RESUME} {node}"), runs, 0.1)), measure::peak_mib(time))
}

fn as_hook(cluster: &Cluster, program: &str) -> std::process::Command {
    let mut command = cluster.head().command_as("slurm", program);
    command.env("SLURM_CONF", "/etc/slurm/slurm.conf").env("SLURM_RESUME_FILE", "/run/resume.json");
    command
}
