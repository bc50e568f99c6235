//! VMs that nobody needs must go, and no others.

use batch_sim::{ApiFault, Failure, Operation};

use super::*;

fn has_no_vm(outside: &Outside) -> bool {
    outside.azure.all_vms().iter().all(|vm| vm.gone.is_some())
}

#[test]
fn a_large_suspend_is_finished_a_hundred_at_a_time_although_hook_and_reconciler_are_killed() {
    let pool = "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 250";
    let timing = batch_sim::Timing { jitter: 0.0, ..batch_sim::Timing::realistic() };
    let mut run = Scenario::new(Setup { timing, nap: seconds(20), traced: false, ..Setup::new(pool) });
    run.start(sbatch(1));
    let job = run.start(sbatch(249));
    run.happen(HooksLost(minutes(10)));
    run.happen(Cancel(job));
    run.within(minutes(3), |outside| outside.azure.pool(outside.set("a").pool).removals == 1);
    run.happen(Kill { after_calls: 1, down_for: seconds(5) });
    run.within(minutes(3), |outside| outside.azure.pool(outside.set("a").pool).vm_count() == 1);
    assert_eq!(run.outside().azure.pool(run.outside().set("a").pool).removals, 3);
    run.finish();
}

#[test]
fn a_vm_that_appears_after_resume_timeout_is_removed_although_the_hook_died() {
    let mut setup = two_pools("");
    setup.slurm.resume_timeout = minutes(2);
    let mut run = Scenario::new(setup);
    run.happen(AllocationTakes(a(), minutes(4)));
    let job = run.submit(srun(1));
    run.pass(seconds(10));

    run.happen(HooksLost(minutes(10)));
    run.happen(Kill { after_calls: 0, down_for: minutes(5) });

    run.pass(minutes(5));
    assert_eq!((run.job(job).state, run.vms("a").len()), (JobState::Ended, 1));
    run.within(minutes(1), has_no_vm);
    run.finish();
}

#[test]
fn a_removal_is_finished_after_an_outage_of_twice_the_suspend_timeout_and_a_restart() {
    let mut setup = Setup { nap: seconds(10), ..two_pools("") };
    setup.slurm.suspend_timeout = minutes(10);
    let mut run = Scenario::new(setup);
    let job = run.start(sbatch(2));
    run.happen(Api(ApiFault::new(Failure::Unavailable).lasting(minutes(25))));
    run.happen(Cancel(job));
    run.pass(minutes(15));
    run.happen(Kill { after_calls: 0, down_for: seconds(5) });
    run.pass(minutes(9));
    assert_eq!((run.node("a-0").power, run.vms("a").len()), (Power::Off, 2));
    run.within(minutes(2), has_no_vm);
    run.finish();
}

#[test]
fn a_lost_reply_does_not_double_a_resize() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Api(ApiFault::new(Failure::LostReply).on(Operation::Resize).times(1)));
    run.start(sbatch(3));
    assert_eq!(run.bought("a"), 3);
    run.finish();
}

#[test]
fn a_kill_at_any_step_of_a_jobs_life_leaks_nothing_and_spares_the_job() {
    for after_calls in 0..150 {
        let timing = batch_sim::Timing::uniform(seconds(1));
        let mut run = Scenario::new(Setup { timing, nap: seconds(30), traced: false, ..two_pools("") });
        run.happen(Kill { after_calls, down_for: seconds(2) });
        let job = run.submit(JobSpec { runtime: seconds(5), ..srun(2) });
        run.0.settle().unwrap();
        assert!(run.outside().slurm.job(job).succeeded(), "killed after {after_calls} calls");
        assert_eq!(run.bought("a"), 2, "killed after {after_calls} calls");
    }
}

#[test]
fn a_lost_ledger_is_rebuilt_without_harm_to_running_jobs() {
    let mut run = Scenario::new(two_pools("fallback = ['b']"));
    run.happen(Capacity(a(), Some(1)));
    let job = run.start(srun(2));
    run.happen(LedgerLost);
    run.happen(Kill { after_calls: 0, down_for: seconds(5) });
    run.pass(minutes(2));
    assert_eq!((run.job(job).state, run.bought("a"), run.bought("b")), (JobState::Running, 1, 1));
    run.finish();
}

#[test]
fn with_a_full_disk_vms_still_go_and_none_is_bought() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(DiskFull(minutes(6)));
    run.happen(Cancel(job));
    let next = run.submit(only_on("b", sbatch(1)));
    run.within(minutes(4), has_no_vm);
    assert_eq!(run.bought("b"), 0);
    run.runs_within(minutes(6), next);
    run.finish();
}

#[test]
fn nothing_is_removed_while_slurmctld_is_down() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..two_pools("") });
    let job = run.start(srun(2));
    run.happen(SlurmDown(minutes(30)));
    run.pass(minutes(35));
    assert_eq!((run.job(job).state, run.vms("a").len()), (JobState::Running, 2));
    run.finish();
}

#[test]
fn a_pool_that_leaves_the_config_keeps_its_jobs_and_is_then_emptied() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(only_on("b", JobSpec { runtime: minutes(3), ..srun(2) }));
    run.happen(LastPoolDropped);
    run.within(minutes(7), has_no_vm);
    assert!(run.outside().slurm.job(job).succeeded());
    run.finish();
}

#[test]
fn a_vm_that_runs_a_batch_task_is_kept_until_that_ends() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(ToVm(0, VmFault::BatchTaskStarts));
    run.happen(Cancel(job));
    run.pass(minutes(5));
    assert_eq!(run.vms("a")[0].state, batch_sim::VmState::Running);
    run.finish();
}
