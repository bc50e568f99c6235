//! Azure has no VM to give.

use batch_sim::{PoolSpec, Switches};
use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, two_pools};

on_both_releases!(
    srun_survives_a_stock_out_on_a_vm_of_another_account,
    a_job_moves_to_another_pool_and_the_first_returns_unaided,
    a_job_that_can_never_fit_the_quota_is_held_and_told_why,
);

fn srun_survives_a_stock_out_on_a_vm_of_another_account(slurm: Slurm) {
    let pools = two_pools("batch = 'east'\nfallback = ['b']", "batch = 'west'");
    let site = Site::start(slurm, &format!("[batch.east]\n[batch.west]\n{pools}"));
    site.sell_out("a", Some(0));

    let name = site.srun(&["printenv", "SLURMD_NODENAME"]);
    assert_eq!(name, "a-0");
    assert_eq!(site.vm_of("a-0").pool, site.pool("b"));
    site.wait_for_reason("b-2", "has lent");
    assert!(!site.node("b-1").is("DRAIN"), "one name is held back for one VM");

    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("b", 0);
    site.wait_until_available("b-2");
    site.wait_for_pool_size("a", 0);
}

fn a_job_moves_to_another_pool_and_the_first_returns_unaided(slurm: Slurm) {
    let site = Site::start(slurm, &two_pools("cooldown = '45s'", ""));
    site.sell_out("a", Some(0));
    site.update("a-3", &["State=DRAIN", "Reason=bad cable"]);

    let job = site.sbatch(&[], "echo ran on $SLURMD_NODENAME");
    site.wait_until_placed_on(job, "b-");
    let comment = site.job(job).get("AdminComment").to_owned();
    assert!(comment.contains("no capacity") && comment.contains("AllocationFailed"), "{comment}");
    assert!(site.run(&["sinfo", "-R", "-o", "%E"]).contains("AllocationFailed"));
    site.wait_for_job(job, "COMPLETED");
    assert_eq!(site.job_output(job).trim(), "ran on b-0");

    ["a-0", "a-1", "a-2"].iter().for_each(|name| site.wait_until_available(name));
    site.wait_for_reason("a-3", "bad cable");
    site.wait_for_pool_size("a", 0);
    let a = site.pool("a");
    assert_eq!(site.sim().world().pool(a).resizes, 2, "one try, and one to lower the target");
}

fn a_job_that_can_never_fit_the_quota_is_held_and_told_why(slurm: Slurm) {
    let site = Site(cluster(slurm, &two_pools("cooldown = '8s'", "")).hollow_vms().start());
    let account = site.account("main");
    site.sim().world().account_mut(account).quota.spot_cores = 12;

    let job = site.sbatch(&["--nodes=2", "--constraint=spot"], ENDLESS);
    wait_until("the job is held", || site.job(job).get("Reason").starts_with("JobHeld"));
    let comment = site.job(job).get("AdminComment").to_owned();
    assert!(comment.contains("quota") && comment.contains(&format!("scontrol release {job}")), "{comment}");
    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
    assert_eq!(site.sim().world().all_vms().len(), 2, "two tries, and no more");
}

#[test]
fn a_resize_that_hangs_is_stopped_and_the_job_moves_on() {
    let switches = Switches { failure_waits_for_timeout: true, ..Switches::default() };
    let config = two_pools("allocation_timeout = '5s'", "");
    let site = Site(cluster(Slurm::main(), &config).switches(switches).hollow_vms().start());
    site.sell_out("a", Some(0));

    let job = site.sbatch(&[], ENDLESS);
    site.wait_until_placed_on(job, "b-");
    site.wait_for_reason("a-1", "allocation_timeout");
    site.wait_for_pool_size("a", 0);
}

#[test]
fn a_job_gets_all_its_vms_or_holds_none() {
    let site = Site(cluster(Slurm::main(), &two_pools("", "")).hollow_vms().start());
    site.sell_out("a", Some(2));

    let job = site.sbatch(&["--nodes=3"], ENDLESS);
    site.wait_until_placed_on(job, "b-[0-2]");
    site.wait_for_pool_size("a", 0);
    site.wait_for_pool_size("b", 3);
    assert!(!site.run(&["slurm-azbatch", "why", "a-0"]).contains("10.2."), "a part of the job was bound");
}

#[test]
fn a_pool_with_inter_node_communication_never_borrows() {
    let coupled = PoolSpec { inter_node_communication: true, ..PoolSpec::new("a", "Standard_F8s_v2") };
    let site =
        Site(cluster(Slurm::main(), &two_pools("fallback = ['b']", "")).pool(coupled).hollow_vms().start());
    site.sell_out("a", Some(0));

    let job = site.sbatch(&["--constraint=spot"], ENDLESS);
    wait_until("the job is requeued", || site.job(job).get("Restarts") == "1");
    site.wait_for_reason("a-1", "AllocationFailed");
    assert!(site.sim().world().all_vms().is_empty());
}

#[test]
fn dedicated_and_spot_nodes_share_a_batch_pool() {
    let config = "[pools.firm]\npool_id = 'both'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\n\
                  [pools.cheap]\npool_id = 'both'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\npriority = 'spot'\n\
                  [partitions.p]\npools = ['firm', 'cheap']\n";
    let site = Site::start(Slurm::main(), config);
    site.update("firm-[0-1],cheap-0", &["State=POWER_UP"]);
    let [firm, leaving, cheap] = ["firm-0", "firm-1", "cheap-0"].map(|name| site.wait_until_up(name));
    assert_eq!([firm.priority, cheap.priority], batch_sim::Priority::BOTH);

    site.update("firm-1", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("both", 2);
    assert!(site.vms("both").iter().all(|vm| vm.key != leaving.key), "another node's VM was removed");
}

#[test]
fn by_default_srun_borrows_from_a_like_pool_of_its_partition() {
    let config = "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\nweight = 1\n\
                  [pools.b]\nvm_size = 'Standard_D8s_v5'\nmax_nodes = 2\nweight = 2\n";
    let site = Site::start(Slurm::main(), config);
    site.sell_out("a", Some(0));
    assert_eq!(site.srun(&["printenv", "SLURMD_NODENAME"]), "a-0");
    assert_eq!(site.vm_of("a-0").pool, site.pool("b"));
}
