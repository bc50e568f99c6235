//! The statements of a period with three accounts, a price change, an eviction and a spent budget.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use testbed::{Cluster, Slurm, wait_until};

use crate::{RESUME, assert_in_order, cluster, json, power, row, text};

const UNTIL_TOLD: &str = "until [ -e /shared/done ]; do sleep 0.2; done";

/// At a price of 3600, a VM costs 1 a second.
fn config(price: u32, budget: f64) -> String {
    format!(
        "[pools.a]\nmax_nodes = 3\nvm_size = 'Standard_F8s_v2'\npriority = 'spot'\nprice = {price}\n\
         [partitions.p]\npools = ['a']\ndefault = true\n\
         [budget.accounts.physics]\nper_month = {budget}\n[budget.accounts.bio]\ntotal = 1e6\n"
    )
}

/// The simulator's own record of VM time in seconds, and the time at which it stood so.
fn billed(cluster: &Cluster) -> (f64, Timestamp) {
    let pool = cluster.pool("a");
    let world = cluster.sim().world();
    (world.billed(pool).as_secs_f64(), Timestamp::UNIX_EPOCH + world.now())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn statement(cluster: &Cluster, to: Timestamp, more: &str) -> Value {
    json(cluster, &["cost", "--spread", "--from", "2026-01", "--to", &to.to_string(), more])
}

#[test]
fn the_accounts_statements_add_up_to_the_simulators_vm_time_and_stay_as_they_are() {
    let cluster = &cluster(Slurm::main(), &config(3600, 1e6)).accounting().start();
    cluster.sh("sacctmgr -i add account physics,bio && sacctmgr -i add account optics parent=physics && \
         sacctmgr -i add user alice account=bio,physics,optics");
    cluster.start_follower();
    power(cluster, RESUME, "a-[0-1]");
    let submit = |options: &str, script| {
        cluster.sbatch(&Vec::from_iter(options.split(' ').chain(["--mem=50"])), script)
    };
    let evicted = submit("-Abio -c8 -wa-0", UNTIL_TOLD);
    let long = submit("-Aoptics -c4 -wa-1", UNTIL_TOLD);
    cluster.wait_for_job(submit("-Aphysics -c2 -wa-1", "sleep 3"), "COMPLETED");
    [evicted, long].iter().for_each(|&job| drop(cluster.wait_for_job(job, "RUNNING")));

    let (before_the_change, _) = billed(cluster);
    cluster.write_config(&config(7200, 1e6));
    let prices = format!("{}/prices.json", testbed::STATE_DIR);
    wait_until("the new price is noted", || {
        cluster.head().read(&prices).is_some_and(|it| it.contains("7200.0"))
    });
    let (after_the_change, _) = billed(cluster);

    let vm = cluster.vm_of("a-0").key;
    cluster.sim().world().evict(vm);
    wait_until("the job runs again", || {
        let job = cluster.job(evicted);
        job.is("RUNNING") && job.get("Restarts") == "1"
    });

    // Only the running job of its sub-account can take the account over this.
    let account = |name: &str| row(&json(cluster, &["status"])["accounts"], "name", name);
    let waiting = submit(&format!("-Aphysics --dependency=afterany:{long}"), "true");
    cluster.write_config(&config(7200, number(&account("physics")["cost_this_month"]).round() + 10.0));
    wait_until("the budget is spent", || {
        cluster.job(waiting).get("AdminComment").contains("has spent its budget")
    });
    assert_in_order(
        &text(cluster, &["status"]),
        &["ACCOUNT", "bio", " UTC", "physics", "spent", "Forecast: "],
    );

    let (seconds, end) = billed(cluster);
    wait_until("Slurm's whole seconds have passed the end", || {
        Timestamp::now() > end + Duration::from_secs(1)
    });
    let closed = statement(cluster, end, "--by=account");
    let rows = closed["rows"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["name"])), ["bio", "optics", "physics"]);
    let sum = |field: &str| rows.iter().map(|row| number(&row[field])).sum::<f64>();
    assert!((sum("vm_hours") * 3600.0 / seconds - 1.0).abs() < 0.005, "not {seconds} s: {closed:#}");
    let (least, most) = (2.0 * seconds - after_the_change, 2.0 * seconds - before_the_change);
    assert!((least * 0.995..most * 1.005).contains(&sum("cost")), "not {least} to {most}: {closed:#}");
    let rolled_up = statement(cluster, end, "--roll-up");
    let family = number(&row(&rolled_up["rows"], "name", "physics")["cost"]);
    assert!((family - number(&rows[1]["cost"]) - number(&rows[2]["cost"])).abs() < 1e-6, "{rolled_up:#}");

    // Jobs end and start, the price changes, and an account is moved.
    cluster.head().write("/shared/done", "");
    [evicted, long].iter().for_each(|&job| drop(cluster.wait_for_job(job, "COMPLETED")));
    cluster.write_config(&config(1, 1e6));
    cluster.wait_for_job(waiting, "COMPLETED");
    cluster.sh("sacctmgr -i modify account where name=optics set parent=bio");
    let costs = |report: &Value| {
        let rows = report["rows"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| format!("{} {:.6}", row["name"], number(&row["cost"]))))
    };
    assert_eq!(costs(&statement(cluster, end, "--roll-up")), costs(&rolled_up));
}
