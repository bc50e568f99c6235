//! Jobs that are more than one script on nodes of its own.

use std::time::Duration;

use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, one_pool, two_pools, two_pools_under};

on_both_releases!(
    every_task_of_an_array_moves_after_a_stock_out,
    a_heterogeneous_job_moves_whole_after_a_stock_out,
    a_small_job_runs_on_the_node_that_it_shares_with_one_that_azure_cannot_fill,
    only_the_evicted_task_of_an_array_is_signalled_and_told,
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

fn a_small_job_runs_on_the_node_that_it_shares_with_one_that_azure_cannot_fill(slurm: Slurm) {
    let timing = batch_sim::Timing { allocation: Duration::from_secs(8), ..batch_sim::Timing::instant() };
    let site = Site(cluster(slurm, &one_pool("")).timing(timing).start());
    site.sell_out("a", Some(3));
    let wide = site.sbatch(&["--nodes=4", "--mem=100"], ENDLESS);
    let small = site.sbatch(&["--no-requeue", "--mem=100"], "echo ran");
    wait_until("both have nodes", || [wide, small].iter().all(|&job| site.job(job).is("CONFIGURING")));

    site.wait_for_job(small, "COMPLETED");
    assert_ne!(site.job(wide).get("Restarts"), "0");
}

/// The last task has the number of the whole array.
fn only_the_evicted_task_of_an_array_is_signalled_and_told(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool("priority = 'spot'"));
    let script = "trap 'echo $SLURM_ARRAY_TASK_ID >>/shared/signalled' URG; echo >>/shared/started\n\
                  while :; do sleep 0.2; done";
    let array = site.sbatch(&["--array=0-2", "--exclusive"], script);
    wait_until("all have started", || site.head().read("/shared/started").is_some_and(|it| it.len() == 3));
    let node = site.run(&["squeue", "--noheader", &format!("--jobs={array}_2"), "--format=%N"]);
    let vm = site.vm_of(&node);
    site.sim().world().evict_with_notice(vm.key, Duration::from_secs(15));

    let told = || {
        Vec::from_iter(
            queue(&site, "ArrayTaskID:3,admin_comment").into_iter().filter(|it| it.contains("evict")),
        )
    };
    wait_until("a task is told", || !told().is_empty());
    assert!(matches!(&told()[..], [only] if only.starts_with('2')), "{:?}", told());
    assert_eq!(site.head().read("/shared/signalled").unwrap(), "2\n");
}
