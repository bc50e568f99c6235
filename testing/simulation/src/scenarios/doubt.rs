//! What we cannot be sure of kills nothing.

use batch_sim::BootFault;

use super::*;

#[test]
fn listings_that_keep_skipping_a_busy_vm_cost_no_job() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(srun(1));
    run.happen(ListingsSkipAVm(minutes(10)));
    run.pass(minutes(11));
    assert_eq!((run.job(job).state, run.bought("a")), (JobState::Running, 1));
    run.finish();
}

#[test]
fn an_older_ledger_does_not_fail_a_job_on_the_nodes_later_vm() {
    let mut run = Scenario::new(two_pools(""));
    let first = run.start(srun(1));
    run.happen(LedgerBackedUp);
    run.pass(seconds(10));
    run.happen(Cancel(first));
    run.pass(minutes(6));
    let second = run.start(srun(1));
    assert_eq!((run.job(second).nodes, run.bought("a")), (vec!["a-0".to_owned()], 2));

    run.happen(LedgerRestored);
    run.pass(minutes(5));
    assert_eq!((run.job(second).state, run.bought("a")), (JobState::Running, 2));
    run.finish();
}

#[test]
fn a_step_of_the_clock_neither_fails_a_boot_nor_delays_it() {
    for step in [15 * 60, -60 * 60] {
        let mut run = Scenario::new(two_pools(""));
        run.happen(BadBoots(a(), BootFault::Slow(minutes(2)), 1));
        let job = run.submit(srun(1));
        run.pass(minutes(1));
        run.happen(ClockSteps(step));
        run.runs_within(minutes(4), job);
        assert_eq!(run.bought("a"), 1);
        run.finish();
    }
}

#[test]
fn a_step_back_that_no_reconciler_saw_does_not_put_off_a_time_out() {
    let mut run = Scenario::new(two_pools("boot_timeout = '2m'"));
    run.happen(BadBoots(a(), BootFault::StartTaskHangs, 1));
    let job = run.submit(srun(1));
    run.pass(minutes(1));
    run.happen(Kill { after_calls: 0, down_for: seconds(30) });
    run.pass(seconds(10));
    run.happen(ClockSteps(-60 * 60));
    run.runs_within(minutes(8), job);
    run.finish();
}
