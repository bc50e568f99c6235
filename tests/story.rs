//! The main job, end to end: two Batch pools of different sizes serve one partition.

use batch_sim::{Departure, PoolSpec, Priority};
use testbed::{Cluster, Slurm, binaries, wait_until};

const BIG: &str = "x32core64G";
const SMALL: &str = "x8core16G";

fn each_job_grows_the_pool_that_fits_it_and_both_return_to_zero(slurm: Slurm) {
    let cluster = Cluster::builder(slurm, binaries!())
        .config(include_str!("../examples/demo/azbatch.toml"))
        .pool(PoolSpec::new(BIG, "Standard_F32s_v2"))
        .pool(PoolSpec::new(SMALL, "Standard_F8s_v2"))
        .start();
    let report = "echo $SLURMD_NODENAME $(hostname) $(id -un)";

    let by_cpus = cluster.sbatch(&["--cpus-per-task=4"], report);
    cluster.wait_for_pool_size(SMALL, 1);
    assert!(cluster.vms(BIG).is_empty());

    let by_memory = cluster.sbatch(&["--mem=40G"], report);
    cluster.wait_for_pool_size(BIG, 1);

    for (id, pool) in [(by_cpus, SMALL), (by_memory, BIG)] {
        let job = cluster.wait_for_job(id, "COMPLETED");
        let node = job.get("NodeList");
        assert!(node.starts_with(pool), "{job:?}");
        assert_eq!(job.get("Restarts"), "0");
        assert_eq!(cluster.job_output(id), format!("{node} {node} alice\n"));
    }

    cluster.wait_for_pool_size(SMALL, 0);
    cluster.wait_for_pool_size(BIG, 0);
    wait_until("every node is off and can be used again", || {
        cluster.run(&["sinfo", "-h", "-o", "%D %T"]) == "6 idle~"
    });
    wait_until("the reconciler has ended", || cluster.reconciler_pids().is_empty());

    let (small, big) = (cluster.pool(SMALL), cluster.pool(BIG));
    let world = cluster.sim().world();
    let bought: Vec<_> = world.all_vms().iter().map(|vm| (vm.pool, vm.priority, vm.departure)).collect();
    let by_name = Some(Departure::Named);
    assert_eq!(bought, [(small, Priority::Spot, by_name), (big, Priority::Dedicated, by_name)]);
}

#[test]
fn two_pools_serve_one_partition_on_the_installed_slurm() {
    each_job_grows_the_pool_that_fits_it_and_both_return_to_zero(Slurm::Installed);
}

#[test]
fn two_pools_serve_one_partition_on_the_main_slurm() {
    each_job_grows_the_pool_that_fits_it_and_both_return_to_zero(Slurm::main());
}
