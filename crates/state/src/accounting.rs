//! The reconciler's bookkeeping: jobs that have run, prices, and what the month has cost.

use std::collections::{HashMap, HashSet};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::meter::Meter;
use crate::prices::{self, PriceBook, Product};
use azbatch_core::config::{Budget, Config, NodeSet};
use azbatch_core::model::event::{EventKind, JobRun};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Job, JobId, JobState, Spending, Time};

/// Spot prices change about once a month.
const PRICE_LIFE: Duration = Duration::from_secs(24 * 3600);
const PRICE_RETRY: Duration = Duration::from_secs(60);

pub struct Accounting {
    runs: Runs,
    prices: Prices,
    meter: Meter,
    /// So that a lasting error is logged once, not in every round.
    last_error: Option<String>,
}

impl Accounting {
    pub fn new(config: &Config) -> Accounting {
        Accounting {
            runs: Runs::default(),
            prices: Prices::new(config),
            meter: Meter::new(),
            last_error: None,
        }
    }

    /// For a dry run: waits for prices, and writes nothing.
    pub fn spending_once(config: &Config, ledger: &Ledger, now: Time) -> Spending {
        let mut accounting = Accounting::new(config);
        accounting.prices.writable = false;
        loop {
            let spending = accounting.spending(config, ledger, now);
            if accounting.prices.look_ups.is_empty()
                || !has_budget(config, |budget| budget != Budget::default())
            {
                return spending;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The runs on our nodes that have ended since the last call, for the history.
    pub fn finished_jobs(
        &mut self,
        config: &Config,
        ledger: &Ledger,
        jobs: &[Job],
        now: Time,
    ) -> Vec<EventKind> {
        let ours = |node: &String| config.node_set_of(node).is_some() || ledger.nodes.contains_key(node);
        self.runs.finished(jobs, ours, now)
    }

    /// It never waits for the network, and no failure of it stops the cluster.
    pub fn spending(&mut self, config: &Config, ledger: &Ledger, now: Time) -> Spending {
        let mut spending = Spending::default();
        let mut outcome = self.prices.refresh(config, ledger, &mut spending, now);
        if has_budget(config, |budget| budget.per_month.is_some()) {
            outcome = outcome.and(self.meter.advance(config, ledger, now));
            let spent = self.meter.this_month(config, &self.prices.book);
            spending.this_month = spent.into_iter().map(|(pool, spent)| (pool, spent.known)).collect();
        }
        let error = outcome.err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            log::warn!("{error}");
        }
        self.last_error = error;
        spending
    }
}

fn has_budget(config: &Config, test: impl Fn(Budget) -> bool) -> bool {
    config.node_sets.iter().map(|pool| pool.budget).chain([config.budget]).any(test)
}

/// Follows jobs from round to round.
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

/// Keeps the price book fresh, with a thread for each look-up.
struct Prices {
    book: PriceBook,
    /// False when the file is one that we must not replace.
    writable: bool,
    unsaved: bool,
    look_ups: HashMap<Product, JoinHandle<Result<f64>>>,
    failed: HashMap<Product, Time>,
}

impl Prices {
    fn new(config: &Config) -> Prices {
        let book = PriceBook::read(&config.state_dir).inspect_err(|error| log::warn!("{error:#}"));
        Prices {
            writable: book.is_ok(),
            book: book.unwrap_or_default(),
            unsaved: false,
            look_ups: HashMap::new(),
            failed: HashMap::new(),
        }
    }

    fn refresh(
        &mut self,
        config: &Config,
        ledger: &Ledger,
        spending: &mut Spending,
        now: Time,
    ) -> Result<()> {
        for pool in &config.node_sets {
            let product = Product::of(pool, ledger);
            if !product.size.is_empty() {
                self.unsaved |= self.book.note_configured(&config.currency, &product, pool.source.price);
                if pool.source.price.is_none() {
                    self.look_up(pool, &product, &config.currency, now);
                }
            }
            if let Some(price) = pool.source.price.or_else(|| self.book.rate(config, &product).latest()) {
                spending.prices.insert(pool.name.clone(), price);
            } else if !self.failed.contains_key(&product) {
                spending.awaited.insert(pool.name.clone());
            }
        }
        if self.unsaved && self.writable {
            self.book.write(&config.state_dir)?;
            self.unsaved = false;
        }
        Ok(())
    }

    /// Starts a look-up that is due, or collects one that has finished.
    fn look_up(&mut self, pool: &NodeSet, product: &Product, currency: &str, now: Time) {
        let answer = match self.look_ups.remove(product) {
            Some(thread) if thread.is_finished() => {
                thread.join().unwrap_or_else(|_| Err(anyhow!("it crashed")))
            }
            Some(thread) => return drop(self.look_ups.insert(product.clone(), thread)),
            None => {
                let fresh = self.book.listed(currency, product).is_some_and(|at| now.since(at) < PRICE_LIFE);
                if fresh || self.failed.get(product).is_some_and(|&at| now.since(at) < PRICE_RETRY) {
                    return;
                }
                let (account, wanted, currency) =
                    (pool.source.account.clone(), product.clone(), currency.to_owned());
                let ask = move || prices::look_up(&account, &wanted.size, wanted.priority, &currency);
                match std::thread::Builder::new().spawn(ask) {
                    Ok(thread) => return drop(self.look_ups.insert(product.clone(), thread)),
                    Err(error) => Err(error.into()),
                }
            }
        };
        match answer {
            Ok(price) => {
                self.book.note_listed(currency, product, price, now);
                self.failed.remove(product);
                self.unsaved = true;
            }
            Err(error) => {
                if self.failed.insert(product.clone(), now).is_none() {
                    log::warn!("cannot look up the price of pool {}: {error:#}", pool.name);
                }
            }
        }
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

    #[test]
    fn a_price_is_awaited_until_its_look_up_fails() {
        let dir = tempfile::tempdir().unwrap();
        let config = crate::test_config(dir.path(), "vm_size = 'Standard_F8s_v2'");
        let mut accounting = Accounting::new(&config);
        let mut round = || accounting.spending(&config, &Ledger::default(), Time(0));
        assert_eq!(round().awaited, ["b".to_owned()].into());
        // The account has no region, so the look-up fails without asking anyone.
        testbed::wait_until("the look-up fails", || round().awaited.is_empty());
        assert_eq!(round().prices, [("a".to_owned(), 2.0)].into());
    }
}
