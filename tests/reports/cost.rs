use jiff::Timestamp;
use jiff::civil::DateTime;
use serde_json::Value;
use testbed::{Cluster, STATE_DIR, Slurm, wait_until};

use crate::{RESUME, SUSPEND, TWO_POOLS, cluster, json, power, row, text};

const PRICES: [(&str, f64); 2] = [("small", 0.08), ("big", 1.6)];

fn cost(cluster: &Cluster, by: &str, to: &str) -> Value {
    json(cluster, &["cost", "--from", "1d", "--to", to, "--by", by])
}

/// What the simulator's own record of VM time comes to.
fn bill(cluster: &Cluster) -> f64 {
    let pools = PRICES.map(|(pool, price)| (cluster.pool(pool), price));
    let world = cluster.sim().world();
    pools.iter().map(|&(pool, price)| world.billed(pool).as_secs_f64() / 3600.0 * price).sum()
}

#[track_caller]
fn assert_within_a_percent(cost: &Value, (least, most): (f64, f64)) {
    let cost = cost.as_f64().unwrap();
    assert!(
        least > 0.0 && cost >= least * 0.99 && cost <= most * 1.01,
        "{cost} is not within {least} to {most}"
    );
}

/// Runs three jobs, and gives what each must cost by Slurm's own times.
fn run_jobs(cluster: &Cluster) -> [(u32, f64); 3] {
    power(cluster, RESUME, "small-[0-1],big-0");
    let jobs = [
        (&["--nodelist=small-[0-1]", "--exclusive"][..], "sleep 4", 2.0 * 0.08),
        (&["--nodelist=big-0", "-c8", "--mem=1G", "--job-name==1+1"], "sleep 5", 1.6 / 4.0),
        // Shorter than the reconciler's poll.
        (&["--nodelist=big-0", "-c16", "--mem=1G", "--array=3"], "sleep 1", 1.6 / 2.0),
    ];
    jobs.map(|(options, script, per_hour)| (cluster.sbatch(options, script), per_hour)).map(
        |(id, per_hour)| {
            let job = cluster.wait_for_job(id, "COMPLETED");
            let [start, end] =
                ["StartTime", "EndTime"].map(|field| job.get(field).parse::<DateTime>().unwrap());
            (id, end.duration_since(start).as_secs_f64() / 3600.0 * per_hour)
        },
    )
}

fn assert_jobs_cost(cluster: &Cluster, jobs: &[(u32, f64)]) {
    let report = cost(cluster, "job", "now");
    for &(id, expected) in jobs {
        assert_within_a_percent(&row(&report["rows"], "job_id", id)["cost"], (expected, expected));
    }
    let (plain, task) = (jobs[0].0, jobs[2].0);
    assert!(row(&report["rows"], "job_id", plain)["display_id"].is_null());
    assert_eq!(row(&report["rows"], "job_id", task)["display_id"], format!("{task}_3"));
}

#[test]
fn without_slurmdbd_the_cost_matches_the_simulators_record_in_total_and_for_each_job() {
    let cluster = cluster(Slurm::main(), TWO_POOLS).start();
    // The price list's Linux rows are then not on its first page.
    cluster.sim().services().page_size = 2;
    let jobs = run_jobs(&cluster);

    let (before, instant, after) = (bill(&cluster), Timestamp::now().to_string(), bill(&cluster));
    power(&cluster, SUSPEND, "small-[0-1],big-0");
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
    for by in ["job", "user", "account", "partition", "pool"] {
        let report = cost(&cluster, by, &instant);
        assert_within_a_percent(&report["total"]["cost"], (before, after));
        let rows: f64 =
            report["rows"].as_array().unwrap().iter().map(|row| row["cost"].as_f64().unwrap()).sum();
        assert!((rows - report["total"]["cost"].as_f64().unwrap()).abs() < 1e-9, "{report:#}");
    }
    let csv = text(&cluster, &["cost", "--from", "1d", "--by", "job", "--csv"]);
    assert!(csv.contains(&format!("\njob,'=1+1,{},alice,", jobs[1].0)) && csv.contains("\nboot,,"), "{csv}");

    // Only the history knows the jobs now.
    cluster.stop_slurmctld();
    assert_jobs_cost(&cluster, &jobs);
}

#[test]
fn without_slurmdbd_a_job_that_shrinks_has_a_run_for_each_size() {
    let cluster = cluster(Slurm::main(), TWO_POOLS).start();
    power(&cluster, RESUME, "small-[0-1]");
    let job = cluster.sbatch(&["--nodes=2", "--nodelist=small-[0-1]", "--exclusive"], "sleep 900");
    cluster.wait_for_job(job, "RUNNING");
    let runs = |job: u32| text(&cluster, &["why", &job.to_string()]);
    // Once it has recorded a later job, the reconciler has seen this one at its full size.
    power(&cluster, RESUME, "big-0");
    let later = cluster.sbatch(&["--nodelist=big-0"], "true");
    wait_until("the later job is recorded", || runs(later).contains("ran on"));
    cluster.run(&["scontrol", "update", &format!("JobId={job}"), "NumNodes=1"]);
    wait_until("the first size is recorded", || runs(job).contains("ran on small-[0-1]"));
    cluster.run(&["scancel", &job.to_string()]);
    wait_until("the second size is recorded", || runs(job).contains("ran on small-0"));
}

#[test]
fn a_price_outlives_the_reconciler_and_a_missing_one_is_unknown() {
    let cluster = cluster(Slurm::main(), TWO_POOLS).hollow_vms().start();
    cluster.sim().world().sizes.retain(|size| size.name != "Standard_F32s_v2");
    let asked = || {
        let requests = cluster.sim().requests();
        let filters = requests.iter().filter_map(|logged| logged.request.parameter("$filter"));
        filters.filter(|filter| filter.contains("armSkuName eq 'Standard_F8s_v2'")).count()
    };
    let [first_time, second_time] = [(); 2].map(|()| {
        cluster.run(&[RESUME, "small-0,big-0"]);
        cluster.wait_for_pool_size("small", 1);
        cluster.wait_for_pool_size("big", 1);
        wait_until("a price is known", || json(&cluster, &["status"])["pools"][1]["price_per_hour"] == 0.08);
        power(&cluster, SUSPEND, "small-0,big-0");
        wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
        asked()
    });
    assert!(first_time > 0 && second_time == first_time, "{first_time}, then {second_time}");
    let total = cost(&cluster, "pool", "now")["total"].take();
    assert!(
        total["cost"].is_null() && total["unpriced_pools"][0] == "big" && total["known_cost"] != 0.0,
        "{total}"
    );

    cluster.write_config(&TWO_POOLS.replace("weight = 4", "weight = 4\nprice = 3.0"));
    assert_eq!(cost(&cluster, "pool", "now")["total"], total);
}

fn job_times_come_from_slurmdbd(slurm: Slurm) {
    let settings = "AccountingStorageType = 'accounting_storage/slurmdbd'\nAccountingStorageHost = 'head'";
    let cluster = cluster(slurm, &format!("{TWO_POOLS}\n[slurm.settings]\n{settings}")).accounting().start();
    let jobs = run_jobs(&cluster);
    wait_until("slurmdbd has the jobs' ends", || {
        cluster.run(&["sacct", "-aXnP", "-S", "now-1days", "-o", "State"]).matches("COMPLETED").count()
            == jobs.len()
    });
    power(&cluster, SUSPEND, "small-[0-1],big-0");
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());
    cluster.stop_slurmctld();
    cluster.sh(&format!("sed -i /job_ran/d {STATE_DIR}/history/*.jsonl"));
    assert_jobs_cost(&cluster, &jobs);
}

#[test]
fn job_times_come_from_the_installed_slurmdbd() {
    job_times_come_from_slurmdbd(Slurm::Installed);
}

#[test]
fn job_times_come_from_the_main_slurmdbd() {
    job_times_come_from_slurmdbd(Slurm::main());
}

fn a_job_that_holds_the_only_gpu_pays_for_the_node(slurm: Slurm) {
    let config = "[partitions.p]\npools = ['g']\ndefault = true\n\
                  [pools.g]\nmax_nodes = 1\nvm_size = 'Standard_NC24ads_A100_v4'\nprice = 3600";
    let cluster = cluster(slurm, config).start();
    power(&cluster, RESUME, "g-0");
    for request in ["--gres=gpu:1", "--gpus=1", "--gpus-per-task=1"] {
        let id = cluster.sbatch(&[request, "-n1", "-c2", "--mem=1G"], "sleep 2");
        let job = cluster.wait_for_job(id, "COMPLETED");
        let [start, end] = ["StartTime", "EndTime"].map(|field| job.get(field).parse::<DateTime>().unwrap());
        let whole_node = end.duration_since(start).as_secs_f64();
        let paid = row(&cost(&cluster, "job", "now")["rows"], "job_id", id)["cost"].as_f64().unwrap();
        // Slurm's whole seconds can put the first job's start before the VM was bound.
        assert!(paid > whole_node - 1.0 && paid < whole_node + 0.01, "{request}: {paid}, not {whole_node}");
        let shown = row(&json(&cluster, &["jobs", "--all"]), "job_id", id);
        assert_eq!(
            [&shown["tres_requested"]["gres/gpu"], &shown["tres_allocated"]["gres/gpu"]],
            [1, 1],
            "{shown:#}"
        );
    }
}

#[test]
fn without_slurmdbd_a_gpu_is_paid_for_on_the_installed_slurm() {
    a_job_that_holds_the_only_gpu_pays_for_the_node(Slurm::Installed);
}

#[test]
fn without_slurmdbd_a_gpu_is_paid_for_on_the_main_slurm() {
    a_job_that_holds_the_only_gpu_pays_for_the_node(Slurm::main());
}
