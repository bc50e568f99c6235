//! Several sources for one node set.

use azbatch_core::model::reasons::Failure;
use batch_sim::Timing;

use super::*;
use crate::outside::DEFAULT_SUSPEND_TIME;

/// Pool `a` with these keys, and with the sources `a/x`, `a/y` and `a/z`, which each get their further keys.
fn three_sources(more: &str, [x, y, z]: [&str; 3]) -> Setup {
    Setup::new(&format!(
        "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 40\n{more}\n\
         sources = [{{ pool_id = 'x', {x} }}, {{ pool_id = 'y', {y} }}, {{ pool_id = 'z', {z} }}]"
    ))
}

const PRICES: [&str; 3] = ["price = 1.2", "price = 1.0", "price = 1.1"];
const TWO_SPOT: [&str; 3] = ["price = 0.2, priority = 'spot'", "price = 0.5, priority = 'spot'", "price = 1"];

impl Scenario {
    fn vm_counts(&self) -> [usize; 3] {
        ["a/x", "a/y", "a/z"].map(|source| self.vms(source).len())
    }

    /// Evicts the VM of the job's first node, and waits until the job runs again.
    fn evict(&mut self, job: JobId) {
        let (restarts, node) = (self.job(job).restarts, self.job(job).nodes[0].clone());
        let vm = self.outside().slurm.node(&node).unwrap().vm.unwrap();
        self.0.outside_mut().witness.faults += 1;
        self.0.outside_mut().azure.evict(vm);
        self.0.outside_mut().notice_stopped_vms();
        self.within(seconds(3), |outside| outside.slurm.job(job).shown.restarts > restarts);
        self.runs_within(minutes(5), job);
    }
}

#[test]
fn a_busy_source_is_passed_over_only_for_one_that_costs_at_most_a_tenth_more() {
    let mut run = Scenario::new(three_sources("", PRICES));
    for _ in 0..3 {
        run.submit(srun(1));
        run.pass(seconds(6));
    }
    run.runs_within(minutes(4), 3);
    assert_eq!((run.vms("a/x").len(), run.vm_counts().iter().sum::<usize>()), (0, 3));
    let busy = [Failure::Busy { source: "a/y".into() }];
    let is_told = |event: &EventKind| matches!(event, EventKind::SourceChosen { pool, passed_over, .. } if pool == "a/z" && *passed_over == busy);
    assert!(run.events(is_told) > 0);
    run.finish();
}

#[test]
fn srun_survives_stock_outs_in_the_next_cheapest_source_and_no_node_is_held_back() {
    let mut run = Scenario::new(three_sources("", PRICES));
    run.happen(Capacity("a/y".into(), Some(1)));
    run.happen(Capacity("a/z".into(), Some(0)));
    let job = run.submit(srun(3));
    run.runs_within(minutes(8), job);
    assert_eq!((run.vm_counts(), run.held_back("a", "")), ([2, 1, 0], 0));
    run.happen(Capacity("a/x".into(), Some(2)));
    run.submit(sbatch(1));
    run.pass(minutes(2));
    assert_eq!(run.held_back("a", "AllocationFailed"), 37);
    run.finish();
}

#[test]
fn a_coupled_sets_warm_vms_move_to_a_source_that_can_hold_them_all() {
    let sources = ["price = 1", "price = 2, max_vms = 1", "price = 3, max_vms = 1"];
    let mut run = Scenario::new(three_sources("inter_node = true\nwarm = 2", sources));
    run.happen(Capacity("a/x".into(), Some(0)));
    run.pass(minutes(5));
    assert_eq!(run.vm_counts(), [0, 1, 0]);
    run.finish();
}

#[test]
fn a_source_gives_no_more_than_its_max_vms_and_the_tables_budget_covers_them_all() {
    let mut run = Scenario::new(three_sources(
        "budget.per_hour = 4.5",
        ["price = 1.2", "price = 1, max_vms = 2", "price = 9"],
    ));
    (0..5).for_each(|_| _ = run.submit(sbatch(1)));
    run.pass(minutes(8));
    assert_eq!(run.vm_counts(), [2, 2, 0]);
    run.happen(ConfigTouched);
    run.0
        .outside_mut()
        .edit_config(|config| drop(config["pools"]["a"].as_table_mut().unwrap().remove("budget")));
    run.runs_within(minutes(8), 5);
    run.finish();
}

#[test]
fn a_job_that_was_evicted_twice_gets_a_dedicated_vm_and_others_stay_on_spot() {
    let mut run = Scenario::new(three_sources("", TWO_SPOT));
    let job = run.start(sbatch(1));
    run.evict(job);
    assert_eq!(run.bought("a/x"), 2);
    run.evict(job);
    run.start(sbatch(1));
    assert_eq!(["a/x", "a/y", "a/z"].map(|source| run.bought(source)), [3, 0, 1]);
    run.finish();
}

#[test]
fn a_job_that_was_evicted_twice_borrows_a_dedicated_vm_from_its_fallback() {
    let mut run = Scenario::new(two_pools("fallback = ['b']"));
    let job = run.start(only_on("a", sbatch(1)));
    (0..2).for_each(|_| run.evict(job));
    assert_eq!((run.bought("a"), run.vms("b").len()), (2, 1));
    run.finish();
}

#[test]
fn a_source_that_keeps_evicting_is_avoided_for_half_an_hour() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..three_sources("", TWO_SPOT) });
    let jobs = [(); 3].map(|()| run.start(sbatch(1)));
    jobs.into_iter().for_each(|job| run.evict(job));
    run.start(sbatch(1));
    assert_eq!(["a/x", "a/y", "a/z"].map(|source| run.bought(source)), [5, 2, 0]);
    run.pass(minutes(31));
    run.start(sbatch(1));
    assert_eq!(run.bought("a/x"), 6);
    run.finish();
}

#[test]
fn a_tightly_coupled_job_moves_to_another_source_whole_and_later_jobs_join_it() {
    let mut run = Scenario::new(three_sources("inter_node = true", PRICES));
    run.happen(Capacity("a/y".into(), Some(3)));
    let job = run.submit(srun(4));
    run.runs_within(minutes(8), job);
    run.happen(Calm);
    run.pass(minutes(11));
    run.start(srun(2));
    assert_eq!(run.vm_counts(), [0, 0, 6]);
    run.finish();
}

#[test]
fn warm_vms_are_the_cheapest_to_be_had_and_are_kept_when_a_cheaper_source_is_back() {
    let mut run = Scenario::new(Setup { nap: seconds(10), ..three_sources("warm = 2", PRICES) });
    run.happen(Capacity("a/y".into(), Some(0)));
    run.pass(minutes(5));
    run.happen(Calm);
    run.pass(minutes(15));
    assert_eq!(run.vm_counts(), [0, 0, 2]);
    let job = run.submit(srun(1));
    run.runs_within(seconds(7), job);
    run.pass(minutes(3));
    assert_eq!(run.vm_counts(), [0, 1, 2]);
    run.finish();
}

#[test]
fn a_pool_whose_vms_are_all_unwanted_is_emptied_in_one_operation() {
    let pool = "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 250";
    let timing = Timing { jitter: 0.0, ..Timing::realistic() };
    let mut run = Scenario::new(Setup { timing, traced: false, nap: seconds(10), ..Setup::new(pool) });
    run.happen(Quota(a(), 2000));
    let removals = |run: &Scenario| run.events(|event| matches!(event, EventKind::Removing { .. }));
    let job = run.start(sbatch(250));
    run.happen(Cancel(job));
    run.0.settle().unwrap();
    assert_eq!(removals(&run), 1);
    run.finish();
}

#[test]
fn an_idle_large_vm_goes_after_a_minute_unless_the_site_has_set_suspend_time() {
    for (suspend_time, expected) in [(DEFAULT_SUSPEND_TIME, [1, 0]), (minutes(14), [1, 1])] {
        let mut setup = Setup { nap: seconds(10), ..two_pools("") };
        setup.slurm.suspend_time = suspend_time;
        let mut run = Scenario::new(setup);
        let jobs = ["a", "b"].map(|pool| run.start(only_on(pool, sbatch(1))));
        jobs.into_iter().for_each(|job| run.happen(Cancel(job)));
        run.pass(seconds(55));
        assert_eq!(run.node("b-0").power, Power::On);
        run.pass(minutes(5));
        assert_eq!(["a", "b"].map(|pool| run.vms(pool).len()), expected);
        run.finish();
    }
}
