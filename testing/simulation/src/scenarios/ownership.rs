//! A Batch pool stays ours, and no other becomes ours.

use batch_sim::NameValue;

use super::*;
use azbatch_core::model::OWNER_KEY;

const OURS: &str = "demo@10.0.0.4";

fn metadata(outside: &Outside) -> Vec<(&str, &str)> {
    let items = &outside.azure.pool(outside.set("a").pool).spec.metadata;
    items.iter().map(|item| (item.name.as_str(), item.value.as_str())).collect()
}

fn replace_metadata(run: &mut Scenario, name: &str, value: &str) {
    let pool = run.outside().set("a").pool;
    let item = NameValue { name: name.to_owned(), value: value.to_owned() };
    run.0.outside_mut().azure.edit_pool(pool, |spec| spec.metadata = vec![item]);
}

#[test]
fn a_mark_that_is_ours_but_out_of_date_is_rewritten() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(srun(1));
    for mark in ["demo@head", "DEMO@HEAD", "renamed@10.0.0.4", "demo@10.0.0.3,10.0.0.4"] {
        replace_metadata(&mut run, &OWNER_KEY.to_uppercase(), mark);
        run.within(seconds(20), |outside| metadata(outside) == [(OWNER_KEY, OURS)]);
    }
    assert_eq!((run.job(job).state, run.bought("a")), (JobState::Running, 1));
    run.finish();
}

#[test]
fn a_dropped_mark_is_put_back_with_or_without_the_ledger() {
    for ledger_is_lost in [false, true] {
        let mut run = Scenario::new(two_pools(""));
        let job = run.start(srun(1));
        replace_metadata(&mut run, "team", "physics");
        if ledger_is_lost {
            run.happen(LedgerLost);
        }
        run.within(seconds(20), |outside| metadata(outside) == [("team", "physics"), (OWNER_KEY, OURS)]);
        assert_eq!((run.job(job).state, run.bought("a")), (JobState::Running, 1));
        run.finish();
    }
}

#[test]
fn a_copy_of_the_ledger_does_not_claim_a_pool_whose_mark_was_dropped() {
    let mut run = Scenario::new(two_pools(""));
    run.start(srun(1));
    run.0.outside_mut().controller.moved_to = Some([10, 0, 0, 9].into());
    replace_metadata(&mut run, "team", "physics");
    run.pass(seconds(30));
    assert_eq!(metadata(&run.outside()), [("team", "physics")]);
    run.0.outside_mut().controller.moved_to = None;
    run.within(seconds(20), |outside| metadata(outside).contains(&(OWNER_KEY, OURS)));
    run.finish();
}

#[test]
fn another_clusters_mark_is_never_overwritten() {
    for mark in ["other@head", "demo@10.0.0.9"] {
        let mut run = Scenario::new(two_pools(""));
        let job = run.start(srun(1));
        replace_metadata(&mut run, OWNER_KEY, mark);
        run.pass(seconds(30));
        assert_eq!(metadata(&run.outside()), [(OWNER_KEY, mark)]);
        assert!(run.held_back("a", "--take-over") > 0);
        replace_metadata(&mut run, OWNER_KEY, OURS);
        run.pass(seconds(30));
        assert_eq!((run.job(job).state, run.bought("a")), (JobState::Running, 1));
        run.finish();
    }
}

#[test]
fn a_pool_that_neither_config_nor_ledger_knows_is_emptied_once_its_job_ends() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(only_on("b", srun(1)));
    run.happen(LastPoolDropped);
    run.pass(seconds(10));
    run.happen(LedgerLost);
    run.pass(minutes(5));
    assert_eq!((run.job(job).state, run.vms("b").len()), (JobState::Running, 1));
    run.happen(Cancel(job));
    run.within(minutes(10), |outside| outside.vms_of(outside.set("b")).count() == 0);
    run.finish();
}
