use batch_sim::BootFault;
use testbed::{STATE_DIR, Slurm, wait_until};

use crate::{SUSPEND, TWO_POOLS, assert_in_order, cluster, json, pool_status, power, row, text};

#[test]
fn a_jobs_story_runs_from_the_request_through_a_failed_boot_and_outlives_slurm() {
    let cluster = cluster(Slurm::main(), TWO_POOLS).start();
    let small = cluster.pool("small");
    cluster.sim().world().fail_boots(small, BootFault::StartTaskFails, 1);
    let job = cluster.sbatch(&["--nodelist=small-0", "--array=3"], "true");
    cluster.wait_for_job(job, "COMPLETED");
    let job = &job.to_string();
    wait_until("the job is in the history", || text(&cluster, &["why", "small-0"]).contains("ran on"));
    assert_in_order(
        &text(&cluster, &["why", "small-0"]),
        &["Now:  small-0 is up and idle", "Next: at ", "it is powered down"],
    );
    power(&cluster, SUSPEND, "small-0");
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());

    let to_the_end =
        ["is ready", "small-0 is bound to VM", "small-0 registered", "ran on small-0", "is gone"];
    let start = [
        "Slurm asked for small-0 for job",
        "resize of small: spot VMs from 0 to 1",
        "is booting",
        "failed: ",
    ];
    let check = |subject: &str| {
        let story = text(&cluster, &["why", subject]);
        assert_in_order(&story, &[&start[..], &to_the_end].concat());
        assert_in_order(&story, &["failed: ", "start task", BootFault::STDERR.trim()]);
    };
    check("small-0");
    row(&json(&cluster, &["why", job])["timeline"], "event", "job_submitted");
    cluster.stop_slurmctld();
    check(job);
    check(&format!("{job}_3"));
}

#[test]
fn a_waiting_job_is_told_azures_error_and_when_the_pool_is_tried_again() {
    let cluster = cluster(Slurm::main(), TWO_POOLS).hollow_vms().start();
    let (small, account) = (cluster.pool("small"), cluster.account("main"));
    cluster.sim().world().fail_boots(small, BootFault::StartTaskHangs, 1);
    cluster.sim().world().account_mut(account).quota.dedicated_cores = 0;

    let booting = &cluster.sbatch(&["--nodelist=small-0", "--array=4"], "true").to_string();
    wait_until("the job waits for a boot", || text(&cluster, &["why", booting]).contains("small to boot"));
    let asked = json(&cluster, &["status"])["at"].take();
    assert_in_order(
        &text(&cluster, &["why", &format!("{booting}_4")]),
        &["Next: at ", "not ready is replaced"],
    );

    let refused = cluster.sbatch(&["--mem=40G"], "true");
    wait_until("the pool cools down", || pool_status(&cluster, "big")["cooldown"].is_object());
    cluster.wait_for_job(refused, "PENDING");
    let story = json(&cluster, &["why", &refused.to_string()]);
    let error = row(&story["timeline"], "event", "azure_error");
    assert!(error["text"].as_str().unwrap().contains("AccountCoreQuotaReached"), "{story:#}");
    let retry = row(&story["next"], "at", pool_status(&cluster, "big")["cooldown"]["until"].clone());
    assert!(retry["text"].as_str().unwrap().starts_with("big is tried again"), "{story:#}");
    assert_in_order(
        &text(&cluster, &["status"]),
        &["big: cooling down for another", "AccountCoreQuotaReached"],
    );

    let array = cluster.sbatch(&["--hold", "--array=1-9:2%2"], "true");
    assert!(text(&cluster, &["why", &format!("{array}_5")]).contains("is pending (JobHeldUser)"));

    wait_until("a second has begun", || json(&cluster, &["status"])["at"] != asked);
    cluster.run(&["scancel", booting]);
    wait_until("the job's end is told", || {
        text(&cluster, &["why", booting]).contains("ended while it waited")
    });
    let history = cluster.sh(&format!("cat {STATE_DIR}/history/*.jsonl"));
    assert!(history.contains(&format!(r#""event":"job_never_ran","job":{booting},"#)), "{history}");

    for unknown in [&format!("{array}_4"), "999", "999_1", "small-2", "small-[0-1]", ""] {
        assert_eq!(
            cluster.command("slurm-azbatch").args(["why", unknown]).output().unwrap().status.code(),
            Some(2)
        );
    }
}
