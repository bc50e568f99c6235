//! `make demo`: a real Slurm rents its nodes from two pools of a simulated Azure Batch.
//!
//! With `--shell` it gives you a prompt on the controller in place of the story.

mod sim;
mod timeline;

use std::process::Stdio;
use std::time::Duration;

use batch_sim::{PoolSpec, Timing};
use testbed::{Binaries, Cluster, Slurm};
use timeline::Timeline;

const BIG: &str = "x32core64G";
const SMALL: &str = "x8core16G";
const POOLS: [(&str, &str); 2] = [(BIG, "Standard_D32lds_v5"), (SMALL, "Standard_D8lds_v5")];
const UNTIL_REQUEUED: &str =
    r#"echo hello from $(hostname); [ "$SLURM_RESTART_COUNT" ] || sleep 600; sleep 2"#;

const SUBNET: &str =
    "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n/subnets/nodes";

/// In the config, these outlast an `apply`.
const WITHOUT_CGROUPS: &str = "\
# The demo's machines have no control groups.
[slurm.settings]
ProctrackType = 'proctrack/linuxproc'
TaskPlugin = 'task/none'
JobAcctGatherType = 'jobacct_gather/linux'

[slurm.cgroup]
";

const WELCOME: &str = "
You are root on the controller. Try:

  sinfo
  srun --cpus-per-task=4 hostname
  sbatch --mem=40G --wrap 'sleep 20'
  slurm-azbatch status

Edit /etc/slurm/azbatch.toml and run `slurm-azbatch apply` to change the cluster. `exit` removes it.
To make trouble:
";

fn main() {
    println!("Starting Slurm and a simulated Azure Batch, in namespaces of their own.");
    let cluster = start();
    let listener = sim::install(&cluster);
    std::thread::scope(|scope| {
        scope.spawn(|| sim::serve(&cluster, &listener));
        let (cluster, in_shell) = (&cluster, std::env::args().any(|word| word == "--shell"));
        let told =
            scope.spawn(move || if in_shell { open_shell(cluster) } else { tell_story(cluster) }).join();
        cluster.run(&["sim", "quit"]);
        told.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    drop(cluster);
    println!("\nThe cluster is gone.");
}

fn start() -> Cluster {
    // Cargo puts examples in a folder beside the programs.
    let demo = std::env::current_exe().expect("the demo knows its own path");
    let binaries = Binaries::beside(demo.parent().expect("the demo is in a folder"));
    let plugin = if Slurm::Installed.is_22_05() { "cgroup/v1" } else { "disabled" };
    let mut builder = Cluster::builder(Slurm::Installed, binaries)
        .config(&format!("{}\n{WITHOUT_CGROUPS}CgroupPlugin = '{plugin}'\n", include_str!("azbatch.toml")))
        .timing(Timing::uniform(Duration::from_secs(1)));
    for (id, size) in POOLS {
        let mut pool = PoolSpec::new(id, size);
        pool.other.insert("networkConfiguration".into(), serde_json::json!({ "subnetId": SUBNET }));
        builder = builder.pool(pool);
    }
    builder.start()
}

fn tell_story(cluster: &Cluster) {
    show(cluster, "gen-conf | grep -E '^(NodeName|PartitionName)'");
    show(cluster, "sinfo");
    println!("\nA ~ marks nodes that are off.");

    println!("\nEach job gets the smallest VM that fits it.\n");
    let mut timeline = Timeline::new(cluster, POOLS.map(|(id, _)| id).to_vec());
    let submit = |timeline: &mut Timeline, option, script| {
        timeline.say("you", &format!("sbatch {option}"));
        let job = cluster.sbatch(&[option], script);
        timeline.follow_until("the job has started", || cluster.job_output(job).contains("hello"));
        job
    };
    let small = submit(&mut timeline, "--cpus-per-task=4", UNTIL_REQUEUED);
    submit(&mut timeline, "--mem=40G", "echo hello from $(hostname)");

    println!("\nAzure takes the spot VM back. The job is placed again at once.\n");
    let make_trouble = |timeline: &Timeline, words: [&str; 3]| {
        timeline.say("you", &words.join(" "));
        cluster.run(&words);
    };
    make_trouble(&timeline, ["sim", "evict", cluster.job(small).get("NodeList")]);
    timeline.follow_until("the job has run and every node is off", || {
        cluster.job(small).is("COMPLETED") && cluster.run(&["sinfo", "-ho", "%T"]) == "idle~"
    });

    println!("\nThe small size is sold out. Slurm cannot requeue an srun, so its node borrows a large VM.\n");
    make_trouble(&timeline, ["sim", "sell-out", SMALL]);
    timeline.say("you", "srun --cpus-per-task=4 hostname");
    let mut srun = cluster.head().command_as("alice", "srun");
    let srun = srun.args(["--cpus-per-task=4", "--output=/shared/srun.out", "hostname"]);
    let mut srun = srun.stderr(Stdio::null()).spawn().expect("srun starts");
    let has_run = || cluster.head().read("/shared/srun.out").is_some_and(|text| !text.is_empty());
    timeline.follow_until("srun has run and its VM has gone", || has_run() && cluster.vms(BIG).is_empty());
    assert!(srun.wait().expect("srun ends").success());

    show(cluster, "slurm-azbatch why 3");
    show(cluster, "slurm-azbatch cost --by job");
}

fn show(cluster: &Cluster, command: &str) {
    println!("\n$ {command}\n{}", cluster.sh(command));
}

fn open_shell(cluster: &Cluster) {
    cluster.start_follower();
    println!("{WELCOME}\n{}\n", sim::USAGE);
    let mut shell = cluster.command("bash");
    shell.args(["--norc", "-i"]).stdin(Stdio::inherit()).env("PS1", "head# ").env("HOME", "/root");
    shell.envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
    shell.status().expect("the shell starts");
}
