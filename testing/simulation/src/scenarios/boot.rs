//! VMs that do not come up.

use batch_sim::BootFault;

use super::*;

fn failed_boots(run: &Scenario) -> usize {
    run.events(|event| matches!(event, EventKind::VmFailed { .. }))
}

#[test]
fn a_pool_whose_vms_all_turn_unusable_stops_after_three_and_the_other_carries_on() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(BadBoots(a(), BootFault::Unusable, usize::MAX));
    let job = run.submit(sbatch(1));
    run.runs_within(minutes(10), job);
    assert_eq!((run.job(job).nodes, run.bought("a")), (vec!["b-0".to_owned()], 3));
    run.finish();
}

#[test]
fn each_cool_down_for_failed_boots_is_twice_as_long_as_the_last() {
    let mut run = Scenario::new(Setup { nap: seconds(20), ..two_pools("") });
    run.happen(BadBoots(a(), BootFault::Unusable, usize::MAX));
    run.submit(only_on("a", sbatch(1)));
    // Three rounds of three boots, with cool-downs of 10, 20 and 40 minutes.
    run.pass(minutes(80));
    assert_eq!(run.bought("a"), 9);
    run.finish();
}

#[test]
fn hung_start_tasks_and_silent_slurmds_both_trip_the_breaker() {
    for fault in [BadBoots(a(), BootFault::StartTaskHangs, usize::MAX), MuteAgents(3)] {
        let mut run = Scenario::new(Setup { nap: seconds(10), ..two_pools("") });
        run.happen(fault);
        let job = run.submit(sbatch(1));
        run.is_placed_again_within(minutes(40), job);
        assert_eq!(failed_boots(&run), 3);
        assert!(run.job(job).admin_comment.contains("3 boots in a row"));
        run.finish();
    }
}

#[test]
fn a_vm_whose_set_up_failed_is_replaced_unnoticed_and_its_log_is_kept() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(BadBoots(a(), BootFault::StartTaskFails, 1));
    let job = run.start(srun(1));
    run.within(minutes(2), |outside| outside.azure.all_vms()[0].gone.is_some());
    let kept = |event: &EventKind| matches!(event, EventKind::StartTaskOutput { output, .. } if output == BootFault::STDERR);
    assert_eq!(
        (run.job(job).state, run.events(kept), run.outside().agents.names.len()),
        (JobState::Running, 1, 1)
    );
    run.finish();
}

#[test]
fn a_node_whose_vms_keep_being_evicted_is_failed_with_a_reason_before_resume_timeout() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..two_pools("") });
    let job = run.submit(sbatch(1));
    while run.job(job).restarts == 0 {
        run.pass(seconds(10));
        run.happen(ToVm(0, VmFault::Evicted));
    }
    assert!(run.job(job).admin_comment.contains("no VM came up within"));
    assert_eq!(run.outside().slurm.timed_out, []);
    run.finish();
}

#[test]
fn a_vm_with_too_little_memory_is_released_with_the_right_value_named() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(SmallVms(1));
    let job = run.start(sbatch(1));
    assert_eq!((run.job(job).nodes, run.vms("a").len()), (vec!["b-0".to_owned()], 0));
    assert_eq!(run.held_back("a", "memory = '13600M'"), 8);
    run.finish();
}

#[test]
fn a_vm_that_registers_just_as_it_is_given_up_keeps_its_job_and_its_address() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.submit(srun(1));
    run.within(minutes(3), |outside| outside.agents.names.len() == 1);
    run.happen(ToVm(0, VmFault::Unusable));
    // What the reconciler records and does when it reads Slurm a moment before slurmd registers.
    let vms = run.0.disk_mut().ledger.pools.values_mut().flat_map(|pool| pool.vms.values_mut());
    vms.for_each(|vm| vm.stage = azbatch_core::model::ledger::VmStage::Failed);
    run.runs_within(seconds(10), job);
    run.happen(Admin("a-0".to_owned(), NodeUpdate::SetAddresses(vec![azbatch_core::model::NO_ADDRESS])));
    run.pass(minutes(2));
    assert_eq!(run.job(job).state, JobState::Running);
    assert_eq!(run.node("a-0").address, Some(run.vms("a")[0].address.into()));
    run.finish();
}
