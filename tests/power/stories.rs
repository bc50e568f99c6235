//! The reports tell the truth about a cluster that is at work.

use testbed::{Slurm, wait_until};

use crate::{Site, cluster, on_both_releases, one_pool, two_pools};

on_both_releases!(reports_say_so_when_slurm_hides_its_nodes);

fn reports_say_so_when_slurm_hides_its_nodes(slurm: Slurm) {
    let config = format!("[slurm]\nsettings = {{ PrivateData = 'nodes' }}\n{}", one_pool(""));
    let site = Site(cluster(slurm, &config).hollow_vms().start());
    let job = site.sbatch(&[], "true").to_string();
    site.vm_of("a-0");

    let status = site.head().run_as("alice", &["slurm-azbatch", "status"]);
    assert!(status.contains("PrivateData hides the nodes") && status.contains("1/4"), "{status}");
    let story = site.head().run_as("alice", &["slurm-azbatch", "why", &job]);
    assert!(story.contains("is waiting for"), "{story}");
}

#[test]
fn a_requeued_job_keeps_the_time_at_which_it_was_submitted() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    let job = site.sbatch(&["--hold"], "true");
    let submitted = site.job(job).get("SubmitTime").to_owned();
    site.sell_out("a", Some(0));
    site.run(&["scontrol", "release", &job.to_string()]);
    site.wait_until_placed_on(job, "b-");
    wait_until("Slurm has renewed the time", || site.job(job).get("SubmitTime") != submitted);

    let story = site.run(&["slurm-azbatch", "why", &job.to_string()]);
    let line = story.lines().find(|line| line.contains("submitted")).unwrap();
    assert!(line.contains(submitted.split_once('T').unwrap().1), "{submitted}\n{story}");
}
