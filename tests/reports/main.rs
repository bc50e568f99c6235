//! `status`, `why`, `jobs`, `cost`, `metrics` and the budget, under real Slurm and the Batch simulator.

mod account_budgets;
mod budget;
mod cost;
mod jobs;
mod monitoring;
mod month_end;
mod past;
mod privacy;
mod status;
mod why;

use serde_json::Value;
use testbed::{Builder, Cluster, Slurm, binaries};

/// In the simulator's list a VM of `small` costs 0.08 an hour, and one of `big` 1.60.
const TWO_POOLS: &str = "
    [partitions.p]
    pools = ['small', 'big']
    default = true
    [pools.big]
    max_nodes = 1
    vm_size = 'Standard_F32s_v2'
    weight = 4
    [pools.small]
    max_nodes = 2
    vm_size = 'Standard_F8s_v2'
    priority = 'spot'
    weight = 3
";

const RESUME: &str = "/usr/libexec/slurm-azbatch/resume";
const SUSPEND: &str = "/usr/libexec/slurm-azbatch/suspend";

fn cluster(slurm: Slurm, config: &str) -> Builder {
    Cluster::builder(slurm, binaries!()).config(config)
}

/// Reports are for everyone, so an ordinary user asks.
#[track_caller]
fn text(cluster: &Cluster, words: &[&str]) -> String {
    testbed::stdout_of(cluster.head().command_as("alice", "slurm-azbatch").args(words))
}

#[track_caller]
fn json(cluster: &Cluster, words: &[&str]) -> Value {
    serde_json::from_str(&text(cluster, &[words, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn row(rows: &Value, key: &str, wanted: impl Into<Value>) -> Value {
    let wanted = wanted.into();
    let found = rows.as_array().unwrap().iter().find(|row| row[key] == wanted);
    found.unwrap_or_else(|| panic!("no {key} is {wanted} in {rows:#}")).clone()
}

#[track_caller]
fn pool_status(cluster: &Cluster, pool: &str) -> Value {
    row(&json(cluster, &["status"])["pools"], "name", pool)
}

/// Runs a hook by hand and waits for it.
#[track_caller]
fn power(cluster: &Cluster, hook: &str, nodes: &str) {
    cluster.run(&["timeout", "170", hook, "--wait", nodes]);
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or out of order in:\n{text}")).1
    });
}
