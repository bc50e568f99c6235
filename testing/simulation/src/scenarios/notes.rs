//! What a waiting job is told in its AdminComment.

use super::*;

#[test]
fn a_job_is_told_what_it_waits_for_and_how_long_that_has_taken_until_it_runs() {
    let mut run = Scenario::new(two_pools(""));
    run.start(sbatch(1));
    let job = run.submit(sbatch(1));
    run.0.outside_mut().slurm.jobs[job as usize - 1].shown.admin_comment = "grant=7".into();
    for stage in ["Azure to allocate a VM in pool a", "a VM of pool a to boot"] {
        let note = format!("grant=7 azbatch: waiting for {stage}; lately that has taken about ");
        run.within(minutes(2), |outside| outside.slurm.job(job).shown.admin_comment.starts_with(&note));
    }
    run.runs_within(minutes(5), job);
    run.within(seconds(30), |outside| outside.slurm.job(job).shown.admin_comment == "grant=7");
    run.finish();
}

#[test]
fn a_long_queue_is_told_slowly_and_each_job_once() {
    let mut run = Scenario::new(two_pools(""));
    run.happen(ClusterBudget("per_hour", 0.0));
    run.pass(seconds(30));
    for _ in 0..450 {
        run.submit(sbatch(1));
    }
    let told = |run: &Scenario| {
        run.outside().slurm.jobs.iter().filter(|job| !job.shown.admin_comment.is_empty()).count()
    };
    run.within(minutes(1), |outside| !outside.slurm.jobs[0].shown.admin_comment.is_empty());
    run.pass(seconds(5));
    assert_eq!(told(&run), 200);
    run.pass(minutes(1));
    let changes = run.outside().slurm.version;
    run.pass(minutes(1));
    assert_eq!((told(&run), run.outside().slurm.version), (450, changes));
}
