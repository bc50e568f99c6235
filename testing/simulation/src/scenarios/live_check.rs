//! The job of `check --live`, with nobody there to cancel it.

use batch_sim::BootFault;

use super::*;
use azbatch_core::model::LIVE_CHECK;

fn submit_check(run: &mut Scenario) -> JobId {
    let job = run.submit(only_on("a", JobSpec { runtime: seconds(5), ..srun(2) }));
    run.0.outside_mut().slurm.jobs[job as usize - 1].shown.name = format!("{LIVE_CHECK}1");
    job
}

fn has_ended_and_left(run: &mut Scenario, job: JobId, vms: usize) {
    run.within(minutes(30), |outside| outside.slurm.job(job).shown.state == JobState::Ended);
    run.pass(minutes(2));
    assert_eq!((run.vms("a").len(), run.bought("b")), (vms, 0));
}

#[test]
fn whatever_becomes_of_its_vms_it_gets_no_third() {
    let faults = [BootFault::Unusable, BootFault::StartTaskFails, BootFault::StartTaskHangs];
    for fault in faults.map(|fault| BadBoots(a(), fault, 1)).into_iter().chain([MuteAgents(1), Calm]) {
        let mut run = Scenario::new(two_pools("fallback = ['b']\noverallocate = { 2 = 0.5 }"));
        run.happen(fault);
        let job = submit_check(&mut run);
        has_ended_and_left(&mut run, job, 0);
        assert_eq!(run.bought("a"), 2);
        run.finish();
    }
}

#[test]
fn a_vm_that_is_evicted_or_vanishes_while_it_boots_is_not_replaced() {
    for lose in [batch_sim::World::evict, batch_sim::World::vanish] {
        let mut run = Scenario::new(two_pools(""));
        let job = submit_check(&mut run);
        run.within(minutes(2), |outside| outside.azure.all_vms().len() == 2);
        run.pass(seconds(5));
        let vm = run.vms("a")[0].key;
        lose(&mut run.0.outside_mut().azure, vm);
        has_ended_and_left(&mut run, job, 0);
        assert_eq!(run.bought("a"), 2);
        run.finish();
    }
}

#[test]
fn a_job_that_waits_for_the_same_pool_keeps_its_vms() {
    let mut run = Scenario::new(two_pools(""));
    let theirs = run.submit(only_on("a", sbatch(3)));
    let job = submit_check(&mut run);
    has_ended_and_left(&mut run, job, 3);
    assert_eq!((run.job(theirs).state, run.job(theirs).restarts, run.bought("a")), (JobState::Running, 0, 5));
    run.finish();
}
