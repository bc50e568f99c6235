//! Our prolog ends Slurm's wait for its own timer, and harms no job.

use std::time::Duration;

use batch_sim::BootFault;
use testbed::{Slurm, wait_until};

use crate::{Site, cluster, on_both_releases, one_pool};

on_both_releases!(
    a_job_that_waits_through_a_reconfigure_is_started_by_the_prologs_end,
    a_prolog_ends_before_slurms_time_out
);

fn slow_boot(site: &Site, seconds: u64) {
    let pool = site.pool("a");
    site.sim().world().fail_boots(pool, BootFault::Slow(Duration::from_secs(seconds)), 1);
}

/// Slurm's log names the function that found the job's nodes ready.
fn was_started_by_the_prolog(site: &Site, job: u32) -> bool {
    let log = site.sh("cat /var/log/units/slurmctld*");
    log.contains(&format!("prolog_running_decr: Configuration for JobId={job} "))
}

fn a_job_that_waits_through_a_reconfigure_is_started_by_the_prologs_end(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool(""));
    let first = site.sbatch(&["--exclusive"], "sleep 1000");
    site.wait_for_job(first, "RUNNING");
    assert!(was_started_by_the_prolog(&site, first));

    slow_boot(&site, 20);
    let second = site.sbatch(&[], "true");
    wait_until("its VM is booting", || site.vms("a").len() == 2);
    site.run(&["scontrol", "reconfigure"]);
    assert_eq!(site.wait_for_job(second, "COMPLETED").get("Restarts"), "0");
    // On Slurm 26.05 a reconfigure leaves the job to the timer.
    assert_eq!(was_started_by_the_prolog(&site, second), !matches!(slurm, Slurm::Sid));
}

fn a_prolog_ends_before_slurms_time_out(slurm: Slurm) {
    let site = Site::start(slurm, &format!("[slurm.settings]\nPrologEpilogTimeout = 15\n{}", one_pool("")));
    slow_boot(&site, 20);
    assert_eq!(site.srun(&["echo", "ran"]), "ran");
}

#[test]
fn a_sites_own_prolog_runs_beside_ours() {
    let config = format!("[slurm.settings]\nPrologSlurmctld = '/usr/local/bin/note'\n{}", one_pool(""));
    let site = Site(
        cluster(Slurm::main(), &config)
            .file("/usr/local/bin/note", "#!/bin/sh\necho $SLURM_JOB_ID >/tmp/noted\n")
            .start(),
    );
    let job = site.sbatch(&[], "true");
    site.wait_for_job(job, "COMPLETED");
    assert_eq!(site.sh("cat /tmp/noted"), job.to_string());
    assert!(was_started_by_the_prolog(&site, job));
}

#[test]
fn a_job_is_not_held_up_by_the_prolog_when_no_reconciler_runs() {
    let site = Site::start(Slurm::main(), &one_pool(""));
    site.power_up("a-0");
    site.kill_reconcilers();
    site.sh("echo damaged >/var/lib/slurm-azbatch/starts.json");
    assert_eq!(site.srun(&["echo", "ran"]), "ran");
}
