//! Azure takes its time, and nothing is given up for that alone.

use batch_sim::{ApiFault, Failure};

use super::*;

fn one_pool() -> Setup {
    Setup::new("[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 8\n")
}

fn cool_downs(run: &Scenario) -> usize {
    run.events(|event| matches!(event, EventKind::CoolingDown { .. }))
}

#[test]
fn replies_of_up_to_20_seconds_cost_no_job_and_only_sent_resizes_are_recorded() {
    for delay in [Duration::from_millis(1300), seconds(5), seconds(20)] {
        let mut run = Scenario::new(one_pool());
        run.happen(Api(ApiFault::new(Failure::SlowReply(delay))));
        let job = run.submit(srun(2));
        run.runs_within(minutes(8), job);
        let sent = run.outside().azure.pool(run.outside().set("a").pool).resizes;
        assert_eq!((sent, run.events(|event| matches!(event, EventKind::Resizing { .. }))), (1, 1));
        run.happen(Cancel(job));
        run.within(minutes(10), |outside| outside.vms_of(outside.set("a")).count() == 0);
        run.finish();
    }
}

#[test]
fn with_nowhere_to_turn_srun_outlasts_a_long_allocation() {
    for allocation in [minutes(6), minutes(14)] {
        let mut run = Scenario::new(one_pool());
        run.happen(AllocationTakes(a(), allocation));
        let job = run.submit(srun(1));
        run.runs_within(allocation + minutes(2), job);
        assert_eq!((run.bought("a"), run.outside().azure.pool(run.outside().set("a").pool).resizes), (1, 1));
        run.finish();
    }
}

#[test]
fn a_pool_that_is_busy_with_a_long_removal_fails_no_job_and_opens_as_soon_as_it_is_free() {
    let mut run = Scenario::new(one_pool());
    run.happen(RemovalTakes(a(), minutes(12)));
    let first = run.start(srun(1));
    run.happen(Cancel(first));
    run.within(minutes(5), |outside| outside.vms_of(outside.set("a")).all(|vm| vm.departure.is_some()));

    let second = run.submit(srun(1));
    run.runs_within(minutes(15), second);
    assert_eq!((run.held_back("a", ""), run.bought("a")), (0, 2));
    run.finish();
}

#[test]
fn an_unusable_vm_is_removed_without_waiting_for_a_batch_task_that_will_never_end() {
    let mut run = Scenario::new(one_pool());
    let job = run.start(srun(1));
    run.happen(ToVm(0, VmFault::BatchTaskStarts));
    run.happen(ToVm(0, VmFault::Unusable));
    run.pass(minutes(1));
    run.happen(Cancel(job));
    run.within(minutes(5), |outside| outside.vms_of(outside.set("a")).count() == 0);
    assert_eq!(cool_downs(&run), 0);
    run.finish();
}

#[test]
fn a_job_stays_with_a_slow_pool_while_another_job_keeps_its_node_waiting() {
    let mut run = Scenario::new(two_pools("fallback = []"));
    run.happen(AllocationTakes(a(), minutes(10)));
    let movable = run.submit(JobSpec { cpus: 4, ..sbatch(2) });
    let fixed = run.submit(JobSpec { cpus: 4, ..srun(1) });
    run.runs_within(minutes(12), fixed);
    assert_eq!(run.job(movable).restarts, 0);
    run.finish();
}
