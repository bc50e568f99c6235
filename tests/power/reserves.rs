//! Warm and extra VMs, which spare a job the wait for a boot.

use std::time::Duration;

use batch_sim::BootFault;
use serde_json::Value;
use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, on_both_releases, two_pools};

on_both_releases!(a_job_takes_a_warm_vm_and_the_reserve_is_refilled);

fn a_job_takes_a_warm_vm_and_the_reserve_is_refilled(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("warm = 1", ""));
    site.start_follower();
    // Batch's word is not enough: of two VMs that one poll finds ready, the job may get either.
    wait_until("the reconciler has a warm VM", || {
        let status: Value = serde_json::from_str(&site.run(&["slurm-azbatch", "status", "--json"])).unwrap();
        status["pools"].as_array().unwrap().iter().any(|pool| pool["warm"] == 1)
    });
    let warm = site.vms("a")[0].key;

    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    assert_eq!(site.vm_of("a-0").key, warm);
    site.wait_for_pool_size("a", 2);
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 1);
    assert_ne!(site.vms("a")[0].key, warm, "a VM has one name in its life");
}

#[test]
fn an_extra_vm_spares_a_job_the_wait_for_a_slow_one() {
    let site = Site::start(Slurm::main(), &two_pools("overallocate = { 2 = 0.5 }", ""));
    let a = site.pool("a");
    site.sim().world().fail_boots(a, BootFault::Slow(Duration::from_secs(3600)), 1);

    let job = site.sbatch(&["--nodes=2", "--constraint=spot"], ENDLESS);
    let bound = ["a-0", "a-1"].map(|name| site.wait_until_up(name).key);
    site.wait_for_pool_size("a", 2);
    assert!(site.vms("a").iter().all(|vm| bound.contains(&vm.key)));
    assert_eq!((site.sim().world().all_vms().len(), site.job(job).get("Restarts")), (3, "0"));
}

#[test]
fn a_two_node_srun_needs_no_dns() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let words = ["timeout", "170", "srun", "--nodes=2", "--constraint=spot", "hostname"];
    let output = site.head().run_as("alice", &words);
    let mut hosts: Vec<&str> = output.lines().collect();
    hosts.sort_unstable();
    assert_eq!(hosts, ["a-0", "a-1"]);
}
