//! A VM does not come up, or is not what slurm.conf says.

use batch_sim::BootFault;
use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, one_pool, two_pools, two_pools_under};

on_both_releases!(
    a_vm_with_too_little_memory_is_released_and_the_right_value_named,
    a_vm_that_lacks_a_gpu_is_replaced_and_its_sibling_left_alone,
    a_node_that_times_out_in_slurm_comes_back_unaided,
);

fn a_vm_with_too_little_memory_is_released_and_the_right_value_named(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("", ""));
    site.alter_hardware("a", |hardware| hardware.memory_mib = 12_000);

    let job = site.sbatch(&[], ENDLESS);
    site.wait_for_reason("a-1", "set memory = '12000M' in pools.a");
    site.wait_until_placed_on(job, "b-");
    site.wait_for_pool_size("a", 0);
}

const GPU_POOL: &str = "[pools.g]
vm_size = 'Standard_NC12s_v3'
max_nodes = 3
[partitions.p]
pools = ['g']
";

fn a_vm_that_lacks_a_gpu_is_replaced_and_its_sibling_left_alone(slurm: Slurm) {
    let site = Site::start(slurm, GPU_POOL);
    site.alter_hardware("g", |hardware| hardware.gpus = 2);
    site.power_up("g-0");
    site.alter_hardware("g", |hardware| hardware.gpus = 1);
    let job = site.sbatch(&["--nodes=2", "--gres=gpu:2", "--no-requeue"], "echo ran");
    let short = site.vm_of("g-1");
    site.host_of(short.key);
    site.alter_hardware("g", |hardware| hardware.gpus = 2);

    site.wait_for_job(job, "COMPLETED");
    assert!(site.sim().world().vm(short.key).gone.is_some());
    assert!(!site.node("g-2").is("DRAIN"));
    let story = site.run(&["slurm-azbatch", "why", "g-1"]);
    assert!(story.contains("gres/gpu count") && !story.contains("set gpus"), "{story}");
}

#[test]
fn when_every_vm_has_too_few_gpus_the_value_is_named_or_with_none_the_driver() {
    for (gpus, advice) in [(1, "set gpus = 1 in pools.g"), (0, "driver")] {
        let site = Site::start(Slurm::main(), GPU_POOL);
        site.alter_hardware("g", |hardware| hardware.gpus = gpus);
        site.update("g-0", &["State=POWER_UP"]);
        site.wait_for_reason("g-1", advice);
        site.wait_for_pool_size("g", 0);
    }
}

fn a_node_that_times_out_in_slurm_comes_back_unaided(slurm: Slurm) {
    let site = Site(cluster(slurm, &two_pools_under("resume_timeout = '10s'")).hollow_vms().start());
    site.update("a-0", &["State=POWER_UP"]);
    site.vm_of("a-0");

    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
}

#[test]
fn a_vm_that_fails_its_start_task_is_replaced_and_its_output_kept() {
    let site = Site::start(Slurm::main(), &two_pools("", ""));
    let a = site.pool("a");
    site.sim().world().fail_boots(a, BootFault::StartTaskFails, 1);

    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    site.wait_for_pool_size("a", 1);
    let story = site.run(&["slurm-azbatch", "why", "a-0"]);
    assert!(story.contains(BootFault::STDERR.trim()), "{story}");
}

#[test]
fn after_three_failed_boots_the_pool_stops_buying() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    let a = site.pool("a");
    site.sim().world().fail_boots(a, BootFault::Unusable, usize::MAX);

    let job = site.sbatch(&[], ENDLESS);
    site.wait_until_placed_on(job, "b-");
    site.wait_for_reason("a-1", "3 boots in a row failed");
    site.wait_for_pool_size("a", 0);
    assert_eq!(site.sim().world().all_vms().iter().filter(|vm| vm.pool == a).count(), 3);
}

#[test]
fn a_vm_whose_slurmd_never_registers_is_replaced_behind_the_same_name() {
    let site = Site(cluster(Slurm::main(), &two_pools("boot_timeout = '5s'", "")).hollow_vms().start());
    let job = site.sbatch(&[], ENDLESS);
    let first = site.vm_of("a-0");

    wait_until("a-0 has another VM", || site.vm_of("a-0").key != first.key);
    assert!(site.sim().world().vm(first.key).gone.is_some(), "two VMs had the name at once");
    assert_eq!(site.job(job).get("Restarts"), "0");
}

#[test]
fn nothing_more_is_bought_for_a_job_that_was_cancelled() {
    let timing =
        batch_sim::Timing { starting: std::time::Duration::from_secs(8), ..batch_sim::Timing::instant() };
    let site = Site(cluster(Slurm::main(), &one_pool("")).timing(timing).hollow_vms().start());
    let a = site.pool("a");
    site.sim().world().fail_boots(a, BootFault::StartTaskFails, usize::MAX);
    let job = site.sbatch(&[], ENDLESS);
    site.wait_for_pool_size("a", 1);
    site.run(&["scancel", &job.to_string()]);

    site.wait_until_available("a-0");
    site.wait_for_pool_size("a", 0);
    assert_eq!(site.sim().world().all_vms().len(), 1);
}
