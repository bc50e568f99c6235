//! `check --live`, on real Slurm and a simulated Azure.

mod failures;
mod interruptions;
mod switches;

use std::process::{Child, Stdio};

use serde_json::Value;
use testbed::{Builder, Cluster, Slurm, binaries, wait_for};

/// A pool of small VMs in a partition of its own.
fn pool(name: &str, more: &str) -> String {
    let default =
        |key: &str, value: &str| if more.contains(key) { String::new() } else { format!("{key} = {value}") };
    let (size, nodes) = (default("vm_size", "'Standard_F8s_v2'"), default("max_nodes", "3"));
    format!("[pools.{name}]\n{size}\n{nodes}\n{more}\n[partitions.{name}]\npools = ['{name}']\n")
}

/// Slurm never powers a node down by itself here, so a VM that goes was released.
fn cluster(slurm: Slurm, config: &str) -> Builder {
    let config = format!("[slurm]\nsuspend_time = 'infinite'\n[batch.contoso]\n{config}");
    Cluster::builder(slurm, binaries!()).config(&config)
}

/// How many VMs the pool has ever had.
fn bought(cluster: &Cluster, pool_id: &str) -> usize {
    let pool = cluster.pool(pool_id);
    cluster.sim().world().all_vms().iter().filter(|vm| vm.pool == pool).count()
}

/// A check that is under way.
struct Check<'a> {
    cluster: &'a Cluster,
    pool: &'a str,
    child: Child,
}

struct Results {
    status: Option<i32>,
    text: String,
    json: Value,
}

impl<'a> Check<'a> {
    fn start(cluster: &'a Cluster, pool: &'a str, options: &[&str]) -> Check<'a> {
        let mut command = cluster.command("slurm-azbatch");
        command
            .args(["check", "--live", pool, "--yes", "--save", &format!("/shared/{pool}.json")])
            .args(options);
        Check { cluster, pool, child: command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap() }
    }

    fn signal(&self, signal: &str) {
        let pids = self.cluster.head().pids(&format!("^slurm-azbatch check --live {} ", self.pool));
        assert!(self.cluster.head().signal(pids[0], signal));
    }

    /// Waits for the check's job to be in `state`, and gives its number.
    fn job(&self, state: &str) -> u32 {
        let squeue = ["squeue", "-h", "-u", "root", "-p", self.pool, "-t", state, "-o", "%i"];
        wait_for(&format!("the check's job is {state}"), || self.cluster.run(&squeue).parse().ok())
    }

    /// Whatever has happened, the file names nothing of the site's, and Batch has chosen no VM to remove.
    fn finish(mut self) -> Results {
        wait_for("the check has ended", || self.child.try_wait().unwrap());
        let output = self.child.wait_with_output().unwrap();
        let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        println!("{text}");
        let saved =
            self.cluster.head().read(&format!("/shared/{}.json", self.pool)).expect("it saved a file");
        for private in ["contoso", "127.0.0.1", "10.2.", "tvmps", "alice", "demo", "/"] {
            assert!(!saved.contains(private), "{private} is in {saved}");
        }
        assert_eq!(self.cluster.sim().world().chosen_by_batch().count(), 0);
        Results { status: output.status.code(), text, json: serde_json::from_str(&saved).unwrap() }
    }
}

impl Results {
    /// Each stage that has this status, with its cause if it has one.
    fn stages(&self, status: &str) -> String {
        let stages = self.json["stages"].as_array().unwrap().iter().filter(|it| it["status"] == status);
        Vec::from_iter(stages.map(|it| words(it, &["stage", "cause"]))).join(", ")
    }

    /// The answer and Azure's code; empty if the run could not show it.
    fn answer(&self, unknown: &str) -> String {
        let note = self.json["azure"].as_array().unwrap().iter().find(|it| it["unknown"] == unknown).unwrap();
        assert_ne!(note["answer"].is_null(), note["not_shown"].is_null());
        words(note, &["answer", "azure_code"])
    }

    #[track_caller]
    fn assert_problem(&self, problem: &str, phrases: &[&str]) {
        assert_eq!((self.status, self.stages("problem").as_str()), (Some(3), problem));
        for phrase in phrases {
            assert!(self.text.contains(phrase), "{phrase:?} is not in:\n{}", self.text);
        }
    }
}

fn words(object: &Value, keys: &[&str]) -> String {
    Vec::from_iter(keys.iter().filter_map(|key| object[key].as_str())).join(" ")
}
