//! Azure has no VM to give.

use azbatch_core::model::reasons::Wait;

use super::*;

#[test]
fn after_a_stock_out_the_job_moves_on_within_ten_seconds_and_the_pool_is_held_back() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Capacity(a(), Some(0)));
    let job = run.submit(sbatch(1));
    run.a_resize_fails();
    run.is_placed_again_within(seconds(10), job);
    run.runs_within(minutes(3), job);
    assert_eq!(run.job(job).nodes, ["b-0"]);
    assert!(run.job(job).admin_comment.contains("AllocationFailed"));
    assert_eq!(run.held_back("a", "AllocationFailed"), 8);
    run.finish();
}

#[test]
fn a_sold_out_pool_is_tried_once_per_cool_down_and_not_once_per_name() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..two_pools("") });
    run.happen(Capacity(a(), Some(0)));
    for _ in 0..8 {
        run.submit(only_on("a", srun(1)));
        run.pass(minutes(1));
    }
    run.submit(only_on("a", sbatch(1)));
    run.pass(minutes(52));
    assert_eq!(run.tries_on_a(), 6);
    run.finish();
}

#[test]
fn a_job_above_the_quota_is_held_with_the_reason_and_keeps_no_vm() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..two_pools("") });
    run.happen(Quota(a(), 12));
    let job = run.submit(only_on("a", sbatch(2)));
    run.pass(minutes(120));
    assert!(run.outside().slurm.job(job).held);
    assert!(run.job(job).admin_comment.contains("AccountLowPriorityCoreQuotaReached"));
    assert_eq!((run.tries_on_a(), run.vms("a").len()), (2, 0));
    run.finish();
}

#[test]
fn a_job_that_gets_only_some_of_its_vms_lets_them_go_and_runs_elsewhere() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Capacity(a(), Some(3)));
    let job = run.start(sbatch(4));
    assert_eq!(run.job(job).nodes, ["b-0", "b-1", "b-2", "b-3"]);
    assert_eq!((run.bought("a"), run.vms("a").len()), (3, 0));
    run.finish();
}

#[test]
fn a_partial_allocation_serves_a_smaller_job() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Capacity(a(), Some(3)));
    run.submit(only_on("a", sbatch(4)));
    let small = run.start(only_on("a", srun(1)));
    assert_eq!((run.job(small).restarts, run.bought("a")), (0, 3));
    run.finish();
}

#[test]
fn zero_quota_shows_in_slurm_at_once_and_the_target_is_lowered() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Quota(a(), 0));
    run.submit(only_on("a", sbatch(1)));
    run.a_resize_fails();
    run.pass(seconds(2));
    assert!(run.held_back("a", "AccountLowPriorityCoreQuotaReached") >= 7);
    assert_eq!(run.outside().azure.pool(run.outside().set("a").pool).target.spot, 0);
    run.finish();
}

#[test]
fn a_resize_that_drags_on_is_stopped_at_the_allocation_timeout() {
    let mut run = Scenario::new(two_pools("allocation_timeout = '2m'"));
    run.happen(AllocationTakes(a(), minutes(30)));
    let job = run.submit(sbatch(1));
    run.is_placed_again_within(minutes(2) + seconds(15), job);
    assert!(run.job(job).admin_comment.contains("allocation_timeout"));
    run.finish();
}

#[test]
fn srun_survives_a_stock_out_on_a_vm_borrowed_from_another_account() {
    let mut setup = two_pools("fallback = ['b']");
    setup.pools = setup.pools.replacen("east", "west", 1);
    let mut run = Scenario::new(setup);
    run.happen(Capacity(a(), Some(0)));
    let job = run.start(srun(2));
    assert_eq!(run.job(job).nodes, ["a-0", "a-1"]);
    assert_eq!((run.vms("b").len(), run.held_back("b", "lent")), (2, 2));
    run.finish();
}

#[test]
fn nodes_with_inter_node_communication_never_borrow() {
    let mut run = Scenario::new(two_pools("fallback = ['b']"));
    let pool = run.outside().set("a").pool;
    run.0.outside_mut().azure.edit_pool(pool, |spec| spec.inter_node_communication = true);
    run.happen(Capacity(a(), Some(1)));
    let job = run.submit(srun(2));
    run.pass(seconds(5));
    let wait = run.0.disk().ledger.nodes["a-0"].waiting.clone();
    assert!(
        matches!(wait, Some(Wait::Allocation { then: None, .. })),
        "`why` would promise a fallback: {wait:?}"
    );
    run.pass(minutes(3));
    assert_eq!((run.job(job).state, run.bought("b")), (JobState::Ended, 0));
    run.finish();
}
