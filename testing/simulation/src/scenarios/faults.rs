//! A fault costs only the VM or the job that it belongs to.

use batch_sim::BootFault;

use super::*;
use crate::happening::ADMINS_REASON;

const VERDICTS: [&str; 3] = ["Epilog error", "Prolog error", "NHC: check_fs_mount"];

fn on_a() -> JobSpec {
    only_on("a", sbatch(1))
}

/// Runs a job on `a`, has its node drained with `verdict`, and waits until that VM has gone.
fn sicken_a_vm(run: &mut Scenario, verdict: &'static str) {
    let job = run.start(on_a());
    run.happen(FaultDrains(run.job(job).nodes[0].clone(), verdict));
    run.pass(seconds(30));
    assert_eq!(run.job(job).state, JobState::Running);
    run.happen(Cancel(job));
    run.within(minutes(3), |outside| outside.vms_of(outside.set("a")).count() == 0);
    run.pass(seconds(30));
}

#[test]
fn a_drain_by_slurm_or_a_health_check_ends_with_its_vm() {
    for (verdict, keeps_reasons) in VERDICTS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut setup = two_pools("");
        (setup.slurm.keeps_reasons, setup.slurm.exempts_drained) = (keeps_reasons, true);
        let mut run = Scenario::new(setup);
        sicken_a_vm(&mut run, verdict);
        run.happen(Reconfigure);
        run.start(only_on("a", sbatch(8)));
        run.finish();
    }
}

#[test]
fn three_sick_vms_in_a_row_close_the_source_although_each_registered() {
    let mut run = Scenario::new(two_pools(""));
    for verdict in VERDICTS {
        assert_eq!(run.held_back("a", ""), 0);
        sicken_a_vm(&mut run, verdict);
    }
    assert_eq!(run.held_back("a", "in a row"), 8);
    run.finish();
}

#[test]
fn an_idle_vm_under_an_administrators_drain_goes_after_suspend_time_although_slurm_would_keep_it() {
    let mut setup = two_pools("");
    setup.slurm.exempts_drained = true;
    let mut run = Scenario::new(setup);
    let job = run.start(on_a());
    run.happen(Admin("a-0".to_owned(), NodeUpdate::Drain(ADMINS_REASON.to_owned())));
    run.happen(Cancel(job));
    run.pass(seconds(110));
    assert!(run.vms("a")[0].departure.is_none());
    run.pass(minutes(2));
    assert_eq!((run.vms("a").len(), run.held_back("a", ADMINS_REASON)), (0, 1));
    run.finish();
}

#[test]
fn one_small_vm_beside_a_healthy_one_is_replaced_and_the_pool_stays_open() {
    let mut run = Scenario::new(two_pools(""));
    let healthy = run.start(only_on("a", srun(1)));
    run.happen(SmallVms(1));
    let job = run.submit(on_a());
    run.runs_within(minutes(8), job);
    assert_eq!((run.job(healthy).state, run.bought("a")), (JobState::Running, 3));
    assert_eq!(run.events(|event| matches!(event, EventKind::CoolingDown { .. })), 0);
    run.finish();
}

#[test]
fn a_small_job_runs_on_the_node_that_it_shares_with_one_that_azure_cannot_fill() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(Capacity(a(), Some(3)));
    let wide = run.submit(only_on("a", JobSpec { cpus: 7, ..sbatch(4) }));
    let small = run.submit(only_on("a", JobSpec { cpus: 1, ..srun(1) }));
    run.pass(seconds(5));
    assert!(run.job(wide).nodes.contains(&run.job(small).nodes[0]));
    run.runs_within(minutes(5), small);
    run.finish();
}

#[test]
fn a_job_too_wide_for_the_lender_pends_and_a_small_one_runs() {
    let mut run = Scenario::new(Setup::new(
        "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nweight = 1\nmax_nodes = 4\nfallback = ['b']\n\
         [pools.b]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nweight = 2\nmax_nodes = 2\n",
    ));
    run.happen(Capacity(a(), Some(0)));
    let wide = run.submit(sbatch(3));
    run.pass(minutes(2));
    run.start(sbatch(1));
    run.pass(minutes(3));
    let wide = run.job(wide);
    assert!(wide.state == JobState::Pending && wide.restarts <= 1, "{wide:?}");
    run.finish();
}

#[test]
fn nothing_more_is_bought_for_a_job_that_was_cancelled() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(BadBoots(a(), BootFault::StartTaskFails, 3));
    let job = run.submit(on_a());
    run.pass(seconds(20));
    run.happen(Cancel(job));
    run.pass(minutes(10));
    assert_eq!((run.bought("a"), run.vms("a").len()), (1, 0));
    run.finish();
}

#[test]
fn srun_borrows_from_a_like_pool_unless_the_config_opts_out() {
    for (fallback, state) in [("", JobState::Running), ("fallback = []", JobState::Ended)] {
        let mut run = Scenario::new(Setup::new(&format!(
            "[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nweight = 1\nmax_nodes = 2\n{fallback}\n\
             [pools.b]\nbatch = 'east'\nvm_size = 'Standard_F16s_v2'\nweight = 2\nmax_nodes = 2\n"
        )));
        run.happen(Capacity(a(), Some(0)));
        let job = run.submit(srun(1));
        run.pass(minutes(5));
        assert_eq!(run.job(job).state, state, "{fallback}");
        run.finish();
    }
}
