//! Follows jobs from round to round, so that each run reaches the history once.

use std::collections::{HashMap, HashSet};

use azbatch_core::model::event::{EventKind, JobRun};
use azbatch_core::model::{Job, JobId, JobState, Time};

#[derive(Default)]
pub struct Runs {
    /// Slurm forgets a run when it requeues or resizes the job, so we must remember.
    running: HashMap<JobId, Seen>,
    /// Jobs that wait for their nodes, with the start that Slurm shows meanwhile and renews when they run.
    configuring: HashSet<(JobId, Option<Time>)>,
    /// Ended jobs that have been recorded, and that Slurm still lists.
    recorded: HashSet<(JobId, Option<Time>)>,
}

/// A running job as it was in the last round.
struct Seen {
    restarts: u32,
    nodes: Vec<String>,
    run: JobRun,
}

impl Seen {
    fn of(job: &Job, now: Time) -> Option<Seen> {
        Some(Seen { restarts: job.restarts, nodes: job.nodes.clone(), run: JobRun::of(job, now)? })
    }

    /// Follows the job up to now. If it has been resized, this gives the run so far and begins another.
    fn advance(&mut self, job: &Job, now: Time) -> Option<JobRun> {
        let ended = job.ended.unwrap_or(now);
        self.run.started = self.run.started.max(job.started.unwrap_or_default());
        // Slurm can add to a job's TRES at its end.
        let resized =
            self.nodes != job.nodes || (job.state == JobState::Running && self.run.tres != job.tres);
        let so_far = resized.then(|| Seen::of(job, now)).flatten().map(|mut next| {
            next.run.started = self.run.ended.min(ended).max(self.run.started);
            JobRun { ended: next.run.started, ..std::mem::replace(self, next).run }
        });
        self.run.ended = ended.max(self.run.started);
        so_far
    }
}

impl Runs {
    /// The runs that are under way, each up to when it was last seen.
    pub fn unfinished(&self) -> Vec<JobRun> {
        self.running.values().map(|seen| seen.run.clone()).collect()
    }

    /// The runs that have ended since the last call, of jobs that had a node for which `ours` holds.
    pub fn finished(&mut self, jobs: &[Job], ours: impl Fn(&String) -> bool, now: Time) -> Vec<EventKind> {
        let Runs { running: mut before, configuring, recorded } = std::mem::take(self);
        let (mut finished, mut never_ran) = (Vec::new(), Vec::new());
        for job in jobs {
            let same_run = before.get(&job.id).is_some_and(|seen| seen.restarts == job.restarts);
            let ours = || job.nodes.iter().any(&ours);
            let start = (job.id, job.started);
            match job.state {
                JobState::Configuring => drop(self.configuring.insert(start)),
                JobState::Running if same_run => {
                    if let Some(mut seen) = before.remove(&job.id) {
                        finished.extend(seen.advance(job, now));
                        self.running.insert(job.id, seen);
                    }
                }
                JobState::Running if ours() => {
                    self.running.extend(Seen::of(job, now).map(|seen| (job.id, seen)));
                }
                JobState::Completing if same_run => self.running.extend(before.remove_entry(&job.id)),
                JobState::Completing => self.configuring.extend(configuring.get(&start)),
                JobState::Ended => {
                    self.recorded.insert(start);
                    if same_run && let Some(mut seen) = before.remove(&job.id) {
                        finished.extend(seen.advance(job, now));
                        finished.push(seen.run);
                    } else if !recorded.contains(&start) && ours() {
                        // Slurm keeps the start of a job that waited only for a prolog, and that one can exit.
                        let waited = configuring.contains(&start) && !job.exited;
                        if waited { &mut never_ran } else { &mut finished }.extend(JobRun::of(job, now));
                    }
                }
                _ => {}
            }
        }
        // These have been requeued or purged since we last saw them run.
        finished.extend(
            before.into_values().map(|Seen { run, .. }| JobRun { ended: run.ended.max(run.started), ..run }),
        );
        finished.sort_by_key(|run| (run.ended, run.job));
        finished
            .into_iter()
            .map(EventKind::JobRan)
            .chain(never_ran.into_iter().map(EventKind::JobNeverRan))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(id: JobId, state: JobState, restarts: u32, started: i64, ended: Option<i64>) -> Job {
        let nodes = if state == JobState::Pending { Vec::new() } else { vec!["a-0".into()] };
        Job {
            id,
            state,
            restarts,
            nodes,
            started: Some(Time(started)),
            ended: ended.map(Time),
            ..Job::default()
        }
    }

    /// Round `n` is at `10 * n`.
    fn events(rounds: &[&[Job]]) -> Vec<EventKind> {
        let mut runs = Runs::default();
        (1..).zip(rounds).flat_map(|(round, jobs)| runs.finished(jobs, |_| true, Time(10 * round))).collect()
    }

    fn runs(rounds: &[&[Job]]) -> impl Iterator<Item = JobRun> {
        events(rounds)
            .into_iter()
            .filter_map(|what| if let EventKind::JobRan(run) = what { Some(run) } else { None })
    }

    /// Gives each recorded run's job, start and end.
    fn record(rounds: &[&[Job]]) -> Vec<(JobId, i64, i64)> {
        runs(rounds).map(|run| (run.job, run.started.0, run.ended.0)).collect()
    }

    #[test]
    fn a_job_that_ends_with_its_provisional_start_never_ran() {
        let waiting = [job(1, JobState::Configuring, 0, 5, None)];
        let completing = [job(1, JobState::Completing, 0, 5, None)];
        let cancelled = [job(1, JobState::Ended, 0, 5, Some(15))];
        assert!(matches!(
            events(&[&waiting, &completing, &cancelled, &cancelled])[..],
            [EventKind::JobNeverRan(_)]
        ));
        assert_eq!(record(&[&waiting, &[job(1, JobState::Ended, 0, 12, Some(15))]]), [(1, 12, 15)]);
        assert_eq!(record(&[&waiting, &[Job { exited: true, ..cancelled[0].clone() }]]), [(1, 5, 15)]);
        assert_eq!(record(&[&waiting, &[job(1, JobState::Running, 0, 5, None)], &cancelled]), [(1, 5, 15)]);
    }

    #[test]
    fn a_job_that_shrinks_has_a_run_for_each_size() {
        let small = [job(1, JobState::Running, 0, 5, None)];
        let large = [Job { nodes: vec!["a-0".into(), "a-1".into()], ..small[0].clone() }];
        let lighter = [Job { tres: "cpu=1".into(), ..small[0].clone() }];
        let ended = [job(1, JobState::Ended, 0, 5, Some(45))];
        let sizes = |rounds: &[&[Job]]| -> Vec<_> {
            runs(rounds).map(|run| format!("{} {}-{}", run.nodes, run.started.0, run.ended.0)).collect()
        };
        assert_eq!(sizes(&[&large, &large, &small, &small, &ended]), ["a-[0-1] 5-20", "a-0 20-45"]);
        assert_eq!(sizes(&[&large, &large, &large, &large, &ended]), ["a-[0-1] 5-40", "a-0 40-45"]);
        assert_eq!(sizes(&[&small, &lighter, &lighter, &lighter, &ended]), ["a-0 5-10", "a-0 10-45"]);
    }

    #[test]
    fn a_job_is_recorded_once_even_if_it_was_never_seen_running() {
        let (long, short) =
            (job(1, JobState::Ended, 0, 5, Some(15)), job(2, JobState::Ended, 0, 16, Some(17)));
        let running = [job(1, JobState::Running, 0, 5, None)];
        let completing = [job(1, JobState::Completing, 0, 5, Some(15))];
        let ended = [long, short];
        assert_eq!(record(&[&running, &completing, &ended, &ended, &[]]), [(1, 5, 15), (2, 16, 17)]);
    }

    #[test]
    fn each_run_of_a_requeued_job_is_recorded() {
        let first = [job(1, JobState::Running, 0, 5, None)];
        let pending = [job(1, JobState::Pending, 1, 99, None)];
        let ended = [job(1, JobState::Ended, 1, 35, Some(38))];
        assert_eq!(record(&[&first, &first, &pending, &ended]), [(1, 5, 20), (1, 35, 38)]);
        assert_eq!(record(&[&first, &first, &ended]), [(1, 5, 20), (1, 35, 38)]);
    }

    #[test]
    fn jobs_on_other_nodes_are_not_recorded() {
        let jobs = [job(1, JobState::Ended, 0, 5, Some(8))];
        assert_eq!(Runs::default().finished(&jobs, |_| false, Time(10)), []);
    }
}
