//! Nodes come back unaided, and nothing waits for what hangs.

use batch_sim::{ApiFault, BootFault, Failure};

use super::*;
use crate::happening::ADMINS_REASON;

fn drain(name: &str) -> Happening {
    Admin(name.to_owned(), NodeUpdate::Drain(ADMINS_REASON.to_owned()))
}

#[test]
fn a_node_that_hit_resume_timeout_is_usable_again() {
    let mut setup = two_pools("");
    setup.slurm.resume_timeout = minutes(3);
    let mut run = Scenario::new(setup);

    run.happen(BadBoots(a(), BootFault::Slow(minutes(5)), 1));
    let job = run.submit(only_on("a", sbatch(8)));
    run.runs_within(minutes(10), job);
    assert_eq!((run.job(job).restarts, run.outside().slurm.timed_out.len()), (1, 8));
    run.finish();
}

#[test]
fn after_a_stock_out_all_nodes_return_but_the_one_that_an_administrator_drained() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Capacity(a(), Some(0)));
    run.start(sbatch(1));
    run.happen(drain("a-7"));
    run.pass(minutes(10));
    assert_eq!((run.held_back("a", ""), run.held_back("a", ADMINS_REASON)), (1, 1));
    run.finish();
}

#[test]
fn a_drain_that_slurm_clears_at_power_down_is_put_back() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    run.happen(drain("a-0"));
    run.happen(Cancel(job));
    run.pass(minutes(4));
    assert_eq!((run.vms("a").len(), run.held_back("a", ADMINS_REASON)), (0, 1));
    run.finish();
}

#[test]
fn a_boot_goes_on_while_slurmctld_restarts() {
    let mut run = Scenario::new(Setup { detached: true, ..two_pools("") });
    run.happen(BadBoots(a(), BootFault::Slow(minutes(3)), 1));
    let job = run.submit(srun(1));
    run.pass(minutes(1));
    run.happen(SlurmDown(minutes(1)));
    run.runs_within(minutes(5), job);
    assert_eq!(run.bought("a"), 1);
    run.finish();
}

#[test]
fn an_account_that_hangs_delays_no_other_and_its_nodes_get_a_reason() {
    let mut setup = two_pools("");
    setup.pools = setup.pools.replacen("east", "west", 1);
    let mut run = Scenario::new(setup);
    run.happen(ApiOfAccount(a(), ApiFault::new(Failure::Hang)));
    let stuck = run.submit(only_on("a", sbatch(1)));
    let other = run.submit(only_on("b", srun(1)));
    run.runs_within(seconds(95), other);
    run.pass(minutes(5));
    assert_eq!(
        (run.job(stuck).state, run.held_back("a", "Batch did not answer")),
        (JobState::Configuring, 7)
    );
    run.happen(Calm);
    run.runs_within(minutes(5), stuck);
    run.finish();
}

#[test]
fn a_reason_left_over_from_an_old_drain_does_not_keep_a_failed_node_down() {
    let mut setup = two_pools("");
    setup.slurm.resume_timeout = minutes(3);
    let mut run = Scenario::new(setup);
    run.happen(drain("a-0"));
    run.happen(Admin("a-0".to_owned(), NodeUpdate::Resume));
    run.happen(BadBoots(a(), BootFault::Slow(minutes(5)), 1));
    let job = run.submit(sbatch(1));
    run.within(minutes(4), |outside| !outside.slurm.timed_out.is_empty());
    assert_eq!(run.node("a-0").reason.unwrap(), "bad disk : ResumeTimeout reached");
    run.is_placed_again_within(seconds(10), job);
    run.pass(minutes(2));
    assert_eq!(run.held_back("a", ""), 0);
    assert_ne!(run.node("a-0").activity, azbatch_core::model::Activity::Down);
    run.finish();
}

#[test]
fn a_name_held_back_for_a_budget_replaces_one_that_an_administrator_takes() {
    let setup = two_pools("price = 1.0\nbudget = { per_hour = 1.5 }");
    let mut run = Scenario::new(Setup { detached: true, ..setup });
    run.pass(minutes(1));
    assert_eq!(run.held_back("a", "budget"), 7);
    run.happen(Admin("a-0".to_owned(), NodeUpdate::Down(ADMINS_REASON.to_owned())));
    run.start(only_on("a", sbatch(1)));
    run.finish();
}

#[test]
fn a_job_that_spans_pools_and_exceeds_the_clusters_cap_waits_quietly() {
    let mut run = Scenario::new(Setup::new(
        "[budget]\nper_hour = 1\n\
         [pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nprice = 1\nmax_nodes = 2\n\
         [pools.b]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nprice = 1\nmax_nodes = 2\n",
    ));
    let large = run.submit(sbatch(2));
    run.pass(minutes(60));
    let shown = run.job(large);
    assert!(shown.restarts == 1 && shown.admin_comment.contains("budget of 1 an hour"), "{shown:?}");
    assert_eq!(run.bought("a") + run.bought("b"), 0);

    run.happen(ClusterBudget("per_hour", 4.0));
    run.runs_within(minutes(5), large);
    run.finish();
}

#[test]
fn jobs_that_do_not_fit_the_clusters_cap_together_go_on_one_by_one() {
    let table = "batch = 'east'\nvm_size = 'Standard_F8s_v2'\nprice = 1\nmax_nodes = 6";
    let mut run =
        Scenario::new(Setup::new(&format!("[budget]\nper_hour = 3\n[pools.a]\n{table}\n[pools.b]\n{table}")));
    let first = run.start(JobSpec { runtime: minutes(30), ..sbatch(2) });
    let later = [(); 3].map(|()| run.submit(JobSpec { runtime: minutes(10), ..sbatch(2) }));
    run.pass(minutes(25));
    assert_eq!(run.job(first).state, JobState::Running);
    assert!(later.iter().all(|&job| run.job(job).restarts <= 1));
    run.within(minutes(120), |outside| {
        outside.slurm.jobs.iter().all(|job| job.shown.state == JobState::Ended)
    });
    assert!(later.iter().all(|&job| run.job(job).restarts <= 2));
    run.happen(ClusterBudget("per_hour", 100.0));
    run.finish();
}

#[test]
fn a_spent_month_stops_buying_and_spares_the_running_job_until_the_config_raises_it() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(ClusterBudget("per_month", 0.1));
    let first = run.start(srun(1));
    run.pass(minutes(7));
    let second = run.submit(sbatch(1));
    run.pass(minutes(5));
    assert_eq!((run.job(first).state, run.bought("a") + run.bought("b")), (JobState::Running, 1));
    assert!(run.job(second).admin_comment.contains("budget of 0.1 a month is spent"));

    run.happen(ClusterBudget("per_month", 100.0));
    run.runs_within(minutes(3), second);
    run.finish();
}

#[test]
fn a_config_with_a_typo_leaves_the_last_good_one_in_force() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(ConfigBroken);
    let job = run.start(sbatch(1));
    run.happen(Cancel(job));
    run.within(minutes(5), |outside| outside.azure.all_vms()[0].gone.is_some());
    run.finish();
}
