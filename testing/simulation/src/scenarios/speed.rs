//! Faster than a boot.

use super::*;

#[test]
fn a_warm_vm_starts_a_job_in_seconds_and_is_replaced() {
    let mut run = Scenario::new(two_pools("warm = 2"));
    run.pass(minutes(2));
    let job = run.submit(srun(1));
    run.runs_within(seconds(7), job);
    run.0.settle().unwrap();
    assert_eq!(run.vms("a").len(), 3);
    run.finish();
}

#[test]
fn with_extra_vms_a_job_does_not_wait_for_the_slowest() {
    let mut run = Scenario::new(two_pools("overallocate = { 4 = 0.25 }"));
    run.happen(BadBoots(a(), batch_sim::BootFault::Slow(minutes(5)), 1));
    let job = run.submit(srun(4));
    run.runs_within(seconds(100), job);
    run.pass(minutes(1));
    assert_eq!((run.bought("a"), run.vms("a").len()), (5, 4));
    run.finish();
}

#[test]
fn requests_that_arrive_during_a_resize_are_merged_into_the_next() {
    let mut run = Scenario::new(two_pools(""));
    for _ in 0..8 {
        run.submit(srun(1));
        run.pass(seconds(3));
    }
    run.runs_within(minutes(3), 8);
    assert_eq!((run.tries_on_a(), run.bought("a")), (2, 8));
    run.finish();
}
