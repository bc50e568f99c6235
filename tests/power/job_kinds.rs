//! Jobs that are more than one script on nodes of its own.

use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, two_pools, two_pools_under};

on_both_releases!(
    every_task_of_an_array_moves_after_a_stock_out,
    a_heterogeneous_job_moves_whole_after_a_stock_out,
);

/// The values of one `squeue --Format` field, for each job.
fn queue(site: &Site, field: &str) -> Vec<String> {
    let lines = site.run(&["squeue", "--noheader", "--array", &format!("--Format={field}:400")]);
    lines.lines().map(|line| line.trim().to_owned()).collect()
}

/// Slurm would make a requeued job wait for two minutes, were it left alone.
fn assert_moved_at_once(site: &Site, jobs: usize) {
    wait_until("all are on b", || {
        queue(site, "NodeList").iter().filter(|nodes| nodes.starts_with("b-")).count() == jobs
    });
    // A requeue renews the submit time.
    for line in site.sh("SLURM_TIME_FORMAT=%s squeue -h -r -O SubmitTime,EligibleTime").lines() {
        let times: Vec<u64> = line.split_whitespace().map(|time| time.parse().unwrap()).collect();
        assert!(times[1] < times[0] + 120, "a job sat out the wait: {line}");
    }
}

fn every_task_of_an_array_moves_after_a_stock_out(slurm: Slurm) {
    let site = Site(cluster(slurm, &two_pools("", "")).hollow_vms().start());
    site.sell_out("a", Some(0));
    site.sbatch(&["--array=1-12", "--mem=100"], ENDLESS);

    assert_moved_at_once(&site, 12);
    let comments = queue(&site, "admin_comment");
    assert!(comments.iter().all(|comment| comment.contains("AllocationFailed")), "{comments:?}");
}

fn a_heterogeneous_job_moves_whole_after_a_stock_out(slurm: Slurm) {
    // Only the backfill scheduler starts such jobs.
    let builder = cluster(slurm, &two_pools_under("settings = { SchedulerParameters = 'bf_interval=1' }"));
    let site = Site(builder.hollow_vms().start());
    site.sell_out("a", Some(0));
    site.sbatch(&["--exclusive", "--mem=40G", ":", "--exclusive", "--mem=1G"], ENDLESS);

    assert_moved_at_once(&site, 2);
}
