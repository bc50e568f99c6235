//! `make demo`: a real Slurm rents its nodes from two pools of a simulated Azure Batch.
//!
//! With `--shell` it gives you a prompt on the controller in place of the story.

mod timeline;

use std::process::Stdio;
use std::time::Duration;

use batch_sim::{PoolSpec, Timing};
use testbed::{Binaries, Cluster, Slurm};
use timeline::Timeline;

const POOLS: [(&str, &str); 2] = [("x32core64G", "Standard_D32lds_v5"), ("x8core16G", "Standard_D8lds_v5")];

const WELCOME: &str = "
You are root on the controller. Try:

  sinfo
  srun --cpus-per-task=4 hostname
  sbatch --mem=40G --wrap 'sleep 20'
  slurm-azbatch status

The config is /etc/slurm/azbatch.toml. `exit` removes the cluster.
";

fn main() {
    println!("Starting Slurm and a simulated Azure Batch, in namespaces of their own.");
    let cluster = start();
    if std::env::args().any(|word| word == "--shell") {
        open_shell(&cluster);
    } else {
        tell_story(&cluster);
    }
    drop(cluster);
    println!("\nThe cluster is gone.");
}

fn start() -> Cluster {
    // Cargo puts examples in a folder beside the programs.
    let demo = std::env::current_exe().expect("the demo knows its own path");
    let binaries = Binaries::beside(demo.parent().expect("the demo is in a folder"));
    let mut builder = Cluster::builder(Slurm::Installed, binaries)
        .config(include_str!("azbatch.toml"))
        .timing(Timing::uniform(Duration::from_secs(1)));
    for (id, size) in POOLS {
        builder = builder.pool(PoolSpec::new(id, size));
    }
    builder.start()
}

fn tell_story(cluster: &Cluster) {
    show(cluster, "gen-conf | grep -E '^(NodeName|PartitionName)'");
    show(cluster, "sinfo");
    println!(
        "\nA ~ marks nodes that are off. Slurm may take 30 s to start a batch job on a node that is up.\n"
    );

    let mut timeline = Timeline::new(cluster, POOLS.map(|(id, _)| id).to_vec());
    let mut jobs = Vec::new();
    for option in ["--cpus-per-task=4", "--mem=40G"] {
        timeline.say("you", &format!("sbatch {option}"));
        let job = cluster.sbatch(&[option], "sleep 5; echo hello from $(hostname)");
        timeline.follow_until("the job's node is up", || {
            let job = cluster.job(job);
            !job.is("PENDING") && !cluster.node(job.get("NodeList")).state().contains("POWER")
        });
        jobs.push(job);
    }
    timeline.follow_until("both jobs have run", || jobs.iter().all(|&job| cluster.job(job).is("COMPLETED")));
    timeline.follow_until("both pools are empty and every node is off", || {
        POOLS.iter().all(|(id, _)| cluster.vms(id).is_empty())
            && cluster.run(&["sinfo", "-ho", "%T"]) == "idle~"
    });

    show(cluster, "cat slurm-*.out");
    show(cluster, &format!("slurm-azbatch why {}", jobs[0]));
    show(cluster, "slurm-azbatch cost --by job");
}

fn show(cluster: &Cluster, command: &str) {
    println!("\n$ {command}\n{}", cluster.sh(command));
}

fn open_shell(cluster: &Cluster) {
    println!("{WELCOME}");
    let mut shell = cluster.command("bash");
    shell.args(["--norc", "-i"]).stdin(Stdio::inherit()).env("PS1", "head# ").env("HOME", "/root");
    shell.envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
    shell.status().expect("the shell starts");
}
