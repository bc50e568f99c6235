use std::collections::HashSet;
use std::process::Command;

use batch_sim::{ApiFault, BootFault, Failure, Operation};
use serde_json::{Value, json};
use testbed::{Slurm, stdout_of, wait_until};

use crate::{RESUME, SUSPEND, TWO_POOLS, assert_in_order, cluster, json, pool_status, power, text};

fn counts(pool: &Value) -> Value {
    ["wanted", "booting", "ready", "busy", "warm", "leaving"]
        .map(|state| pool[state].clone())
        .into_iter()
        .collect()
}

#[test]
fn status_and_metrics_follow_each_vm_through_its_states() {
    let config = format!("{TWO_POOLS}\n[budget]\nper_hour = 100\nper_month = 1000")
        .replace("max_nodes = 2", "max_nodes = 4\nwarm = 1");
    let cluster = cluster(Slurm::main(), &config).start();
    let shows = |pool, expected: Value| {
        wait_until(&format!("{pool} shows {expected}"), || counts(&pool_status(&cluster, pool)) == expected);
    };
    assert_eq!(json(&cluster, &["status"])["reconciler"]["running"], false);

    let big = cluster.pool("big");
    cluster.sim().world().fail_boots(big, BootFault::StartTaskHangs, 1);
    cluster.run(&[RESUME, "big-0"]);
    power(&cluster, RESUME, "small-[0-1]");
    cluster.sbatch(&["--nodelist=small-0"], "sleep 600");
    shows("small", json!([2, 0, 1, 1, 1, 0]));
    shows("big", json!([1, 1, 0, 0, 0, 0]));

    cluster.sim().world().inject(ApiFault::new(Failure::Unavailable).on(Operation::RemoveNodes));
    cluster.run(&[SUSPEND, "small-1"]);
    shows("small", json!([1, 0, 0, 1, 1, 1]));
    wait_until("the VM that will not go is stray", || pool_status(&cluster, "small")["stray_seconds"] != 0);
    let table = text(&cluster, &["status"]);
    let parts = [
        "big",
        "dedicated",
        "1/1",
        "1.60",
        "small",
        "spot",
        "1/4",
        "0.24",
        "1.84 USD an hour (budget 100.00)",
    ];
    assert_in_order(&table, &parts);
    assert!(table.contains("Reconciler: running"), "{table}");

    cluster.run(&["slurm-azbatch", "metrics", "--output", "/shared/azbatch.prom"]);
    let metrics = cluster.head().read("/shared/azbatch.prom").unwrap();
    let leaving = r#"azbatch_pool_vms{cluster="demo",pool="small",priority="spot",state="leaving"} 1"#;
    assert!(metrics.lines().any(|line| line == leaving), "{metrics}");
    let file = std::fs::File::open(cluster.network().shared_dir().join("azbatch.prom")).unwrap();
    stdout_of(Command::new("promtool").args(["check", "metrics"]).stdin(file));

    // It goes on until its reader leaves, and then ends without a word.
    let watched = cluster.sh("slurm-azbatch status --watch --json 2>&1 | head -n 2");
    let times: Vec<Value> =
        watched.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["at"].take()).collect();
    assert!(times.len() == 2 && times[0] != times[1], "{watched}");

    cluster.stop_slurmctld();
    let status = json(&cluster, &["status"]);
    assert!(status["slurm_error"].is_string() && status["pools"][1]["leaving"] == 1, "{status:#}");
}

#[test]
fn a_table_that_moves_to_another_batch_pool_repeats_no_series_and_no_cost() {
    let config = |pool_id: &str| {
        format!(
            "[partitions.p]\npools = ['a']\n\
             [pools.a]\npool_id = '{pool_id}'\nmax_nodes = 2\nvm_size = 'Standard_F8s_v2'\nprice = 1\nwarm = 1"
        )
    };
    let cluster = cluster(Slurm::main(), &config("a")).hollow_vms().start();
    cluster.start_follower();
    wait_until("a VM is warm", || pool_status(&cluster, "a")["warm"] == 1);
    cluster.sim().world().inject(ApiFault::new(Failure::Unavailable).on(Operation::RemoveNodes));
    cluster.write_config(&config("a2"));

    let status = json(&cluster, &["status"]);
    let costs =
        status["pools"].as_array().unwrap().iter().map(|pool| pool["cost_this_month"].as_f64().unwrap());
    assert_eq!((costs.len(), Some(costs.sum())), (2, status["cost_this_month"].as_f64()), "{status:#}");
    let metrics = text(&cluster, &["metrics"]);
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let series: Vec<_> = samples.map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(series.iter().collect::<HashSet<_>>().len(), series.len(), "{metrics}");
}
