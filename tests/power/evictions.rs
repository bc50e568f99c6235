//! A VM is taken away, or breaks, under a job.

use testbed::{Slurm, wait_until};

use crate::{Site, on_both_releases, two_pools};

on_both_releases!(an_evicted_job_runs_again_elsewhere, a_reboot_is_handled_like_an_eviction);

fn an_evicted_job_runs_again_elsewhere(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &["--exclusive", "--requeue"]);
    site.sell_out("a", Some(0));
    site.sim().world().evict(vm.key);

    wait_until("the job runs on b", || site.job_output(job).contains("started on b-0"));
    site.wait_for_pool_size("a", 0);
}

fn a_reboot_is_handled_like_an_eviction(slurm: Slurm) {
    // Test hosts share the kernel's uptime, so slurmd must be told that it has just booted.
    let site = Site::start(slurm, &format!("{}[agent]\nslurmd_args = ['-b']\n", two_pools("", "")));
    let (job, vm) = site.occupy("a-0", &[]);
    // Slurm compares boot times to the second, and allows a little slack.
    wait_until("the node has been up a while", || site.job(job).get("RunTime") > "00:00:07");
    site.sim().world().reboot(vm.key);

    wait_until("the job is placed again", || {
        let job = site.job(job);
        job.get("Restarts") == "1" && !job.is("PENDING") && !job.is("COMPLETING")
    });
    assert!(site.job(job).get("AdminComment").contains("rebooted"), "{:?}", site.job(job));
    wait_until("the rebooted VM is gone", || site.vms("a").iter().all(|other| other.key != vm.key));
}

#[test]
fn a_vanished_vms_job_is_placed_again_and_its_name_comes_back() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.sim().world().vanish(vm.key);

    wait_until("the job is placed again", || {
        site.job(job).get("Restarts") == "1" && site.job(job).is("CONFIGURING")
    });
    assert!(site.job(job).get("AdminComment").contains("vanished"));
    wait_until("a-0 is in service", || !site.node("a-0").is("DOWN") && !site.node("a-0").is("POWERING_DOWN"));
    site.wait_for_pool_size("a", 1);
}

#[test]
fn a_restored_vm_is_never_bound() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    let refuse =
        batch_sim::ApiFault::new(batch_sim::Failure::Unavailable).on(batch_sim::Operation::RemoveNodes);
    site.sim().world().inject(refuse);
    site.sim().world().evict(vm.key);
    wait_until("the job is requeued", || site.job(job).get("Restarts") == "1");
    site.sim().world().restore(vm.key);

    site.wait_until_placed_on(job, "a-");
    let replacement = site.wait_until_up(site.job(job).get("NodeList"));
    assert_ne!(replacement.key, vm.key);
    site.sim().world().clear_api_faults();
    site.wait_for_pool_size("a", 1);
    assert_eq!(site.vms("a")[0].key, replacement.key);
}

#[test]
fn an_unusable_vm_keeps_its_running_job_and_goes_afterwards() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let (job, vm) = site.occupy("a-0", &[]);
    site.sim().world().make_unusable(vm.key);

    site.wait_for_reason("a-0", "unusable");
    site.assert_undisturbed(job, "a", &vm);
    site.run(&["scancel", &job.to_string()]);
    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
}
