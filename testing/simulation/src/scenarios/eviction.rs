//! Azure takes a VM away.

use super::*;

#[test]
fn the_job_of_an_evicted_or_vanished_vm_is_placed_again_within_ten_seconds() {
    for fault in [VmFault::Evicted, VmFault::Vanishes] {
        for wait in 0..4 {
            let mut run = Scenario::new(two_pools(""));
            let job = run.start(sbatch(1));
            run.pass(seconds(10 + wait));
            run.happen(ToVm(0, fault));
            run.is_placed_again_within(seconds(10), job);
            run.finish();
        }
    }
}

#[test]
fn an_evicted_job_that_then_meets_a_stock_out_runs_on_another_pool() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(Capacity(a(), Some(0)));
    run.happen(ToVm(0, VmFault::Evicted));
    run.is_placed_again_within(seconds(10), job);
    run.runs_within(minutes(5), job);
    assert_eq!(run.job(job).nodes, ["b-0"]);
    run.finish();
}

#[test]
fn evicted_entries_do_not_pile_up_and_fill_the_pool() {
    let mut run = Scenario::new(two_pools(""));
    run.start(srun(2));
    run.start(srun(6));
    (0..6).for_each(|_| run.happen(ToVm(2, VmFault::Evicted)));
    run.start(only_on("a", sbatch(4)));
    assert_eq!(run.vms("a").iter().map(|vm| vm.state.as_str()).collect::<Vec<_>>(), ["idle"; 6]);
    run.finish();
}

#[test]
fn a_restored_vm_never_serves_again() {
    for restored_vm_keeps_disk in [false, true] {
        let switches = batch_sim::Switches { restored_vm_keeps_disk, ..Default::default() };
        let mut run = Scenario::new(Setup { switches, ..two_pools("") });
        let job = run.start(sbatch(1));
        run.happen(Api(batch_sim::ApiFault::new(batch_sim::Failure::Internal)
            .on(batch_sim::Operation::RemoveNodes)
            .lasting(minutes(3))));
        run.happen(ToVm(0, VmFault::Evicted));
        run.is_placed_again_within(seconds(10), job);
        run.happen(ToVm(0, VmFault::Restored));
        run.runs_within(minutes(6), job);
        let restored = Some(batch_sim::VmKey(0));
        assert!(run.outside().slurm.nodes.iter().all(|node| node.vm != restored));
        run.finish();
    }
}

#[test]
fn a_vm_that_is_restored_unseen_and_turns_unusable_is_removed() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(BadBoots(a(), batch_sim::BootFault::Unusable, 1));
    run.happen(ToVm(0, VmFault::Evicted));
    run.happen(ToVm(0, VmFault::Restored));
    run.is_placed_again_within(seconds(10), job);
    run.within(minutes(3), |outside| outside.azure.all_vms()[0].gone.is_some());
    run.finish();
}

#[test]
fn a_vm_that_batch_calls_unusable_is_drained_and_keeps_its_job() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(JobSpec { runtime: minutes(3), ..srun(1) });
    run.happen(ToVm(0, VmFault::Unusable));
    run.pass(seconds(6));
    assert_eq!(run.held_back("a", "unusable"), 1);
    run.within(minutes(4), |outside| outside.azure.all_vms()[0].gone.is_some());
    assert!(run.outside().slurm.job(job).succeeded());
    run.finish();
}

#[test]
fn an_unexpected_reboot_is_handled_like_an_eviction() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(ToVm(0, VmFault::Reboots));
    run.is_placed_again_within(minutes(1), job);
    run.within(minutes(3), |outside| outside.azure.all_vms()[0].gone.is_some());
    run.finish();
}

#[test]
fn a_reboot_is_recognised_under_a_reason_left_over_from_a_cool_down() {
    let mut run = Scenario::new(two_pools("cooldown = '1m'"));
    run.happen(Capacity(a(), Some(0)));
    let job = run.submit(only_on("a", sbatch(1)));
    run.a_resize_fails();
    run.happen(Capacity(a(), None));
    run.runs_within(minutes(5), job);
    run.happen(ToVm(0, VmFault::Reboots));
    run.within(minutes(1), |outside| {
        let job = &outside.slurm.job(job).shown;
        job.restarts == 2 && job.state == JobState::Configuring
    });
    run.finish();
}
