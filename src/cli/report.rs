//! The verbs that only look: `status`, `why`, `jobs`, `cost` and `metrics`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use jiff::tz::TimeZone;

use super::instant::{self, Instant};
use super::records;
use super::{Outcome, print, print_json, print_with, why_from_slurm};
use azbatch_core::config::Config;
use azbatch_core::genconf::Leaving;
use azbatch_core::model::event::JobRun;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{BadInput, Clock, Job, JobId, JobState, Slurm, Time};
use azbatch_report::cost::{By, Costing, Question};
use azbatch_report::status::{Facts, Status};
use azbatch_report::why::{Present, Subject, recorded_job};
use azbatch_report::{jobs, metrics};
use azbatch_state::account_tree::AccountTree;
use azbatch_state::checkpoint;
use azbatch_state::history::History;
use azbatch_state::ledger::{LedgerFile, Liveness};
use azbatch_state::meter::{Basis, Meter};
use azbatch_state::prices::PriceBook;
use azbatch_sys::clock::SystemClock;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// A report that had to read more of the history than this saves a checkpoint, if it may.
const BYTES_WORTH_SAVING: u64 = 256 << 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Subcommand)]
pub(super) enum Verb {
    /// Show each pool's VMs, troubles and cost
    Status {
        /// Refresh every two seconds; with --json, print one line each time
        #[arg(long)]
        watch: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Tell what has happened to a job or a node, and what happens next
    Why {
        /// A job's number, a task of an array such as 41_3, or a node's name
        #[arg(value_name = "JOB|NODE")]
        subject: String,
        /// For a node, go back past Slurm's last request for it
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List jobs with their pools and what they ask for
    Jobs {
        /// Include jobs that have ended, for as long as Slurm remembers them
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what VMs have cost, and for whom
    Cost(CostOptions),
    /// Print the status in Prometheus's text format
    Metrics {
        /// Replace this file atomically, as node_exporter's textfile collector needs
        #[arg(long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Give accounts' spending even where Slurm's PrivateData hides it from users
        #[arg(long)]
        reveal_accounts: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct CostOptions {
    /// Such as 2026-03, 2026-03-14 or 2026-03-14T09:30 (UTC unless it ends in an offset or a zone in brackets), or 7d for so long ago
    /// [default: the start of the month in which the report ends]
    #[arg(long, value_name = "TIME", value_parser = instant::parse)]
    from: Option<Instant>,
    /// The first instant that is left out [default: now]
    #[arg(long, value_name = "TIME", value_parser = instant::parse)]
    to: Option<Instant>,
    /// What the rows are [default: pool, or account with --spread or --roll-up]
    #[arg(long, value_enum, ignore_case = true)]
    by: Option<By>,
    /// Charge boot, idle, warm and failed time to jobs, so that they add up to the whole bill
    #[arg(long)]
    spread: bool,
    /// Let each account include its sub-accounts
    #[arg(long)]
    roll_up: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(verb: Verb, config: Option<&Path>) -> Result<Outcome> {
    if let Verb::Why { subject, json, .. } = &verb
        && let Some(slurm) = why_from_slurm::slurm_alone(config, subject.trim())
    {
        return why_from_slurm::run(&slurm, subject.trim(), *json).map(|()| Outcome::Done);
    }
    let config = &azbatch_sys::config_file::load_or_last_good(config)?;
    match verb {
        Verb::Jobs { .. } => {}
        Verb::Why { .. } | Verb::Cost(_) => records::ensure_jobs_may_be_read(config)?,
        Verb::Status { .. } | Verb::Metrics { .. } => records::ensure_present(config)?,
    }
    match verb {
        Verb::Status { watch: true, json } => watch(config, json),
        Verb::Status { json, .. } => {
            ensure_ledger_is_current(config)?;
            let status = status(config, &mut checkpoint::read(&config.state_dir))?;
            if json { print_json(&status) } else { print_with(|out| status.write_table(out)) }
        }
        Verb::Why { subject, all, json } => why(config, &subject, all, json),
        Verb::Jobs { all, json } => list_jobs(config, all, json),
        Verb::Cost(options) => show_cost(config, &options),
        Verb::Metrics { output, reveal_accounts } => {
            let status = status(config, &mut checkpoint::read(&config.state_dir))?;
            let hides_accounts = !reveal_accounts && !status.accounts.is_empty() && may_be_private(config);
            let text = metrics::render(config, &status, hides_accounts);
            output.map_or_else(|| print(&text), |path| azbatch_sys::fs::write_atomic(&path, &text, 0o644))
        }
    }?;
    Ok(Outcome::Done)
}

/// Metrics are for anyone to read, so accounts' spending counts as private unless Slurm says that it is not.
fn may_be_private(config: &Config) -> bool {
    let answer = azbatch_slurm::Client::new(config).hides_usage();
    answer
        .inspect_err(|error| log::warn!("accounts are left out, as PrivateData is unknown: {error:#}"))
        .unwrap_or(true)
}

fn read_ledger(config: &Config) -> Result<Ledger> {
    LedgerFile::new(&config.state_dir).read()
}

/// The ledger shows the past once it cannot be written, while the reconciler goes on releasing VMs.
fn ensure_ledger_is_current(config: &Config) -> Result<()> {
    let Some(obstacle) = azbatch_sys::fs::write_obstacle(&config.state_dir) else { return Ok(()) };
    bail!(
        "nothing can be saved in state_dir {}: {obstacle}. Until that is put right, idle VMs still go, none is \
         bought, and the counts are not known; `sinfo` shows the nodes",
        config.state_dir.display()
    )
}

fn status(config: &Config, meter: &mut Meter) -> Result<Status> {
    let slurm = azbatch_slurm::Client::new(config);
    let nodes = slurm.nodes().map_err(|error| format!("{error:#}"));
    let jobs = (nodes.is_ok() && !config.account_budgets.is_empty()).then(|| slurm.jobs().ok()).flatten();
    let (ledger, now) = (&read_ledger(config)?, SystemClock.now());
    let running = jobs.iter().flatten().filter(|job| job.state == JobState::Running);
    let running = &Vec::from_iter(running.filter_map(|job| JobRun::of(job, now)));
    let book = &PriceBook::in_force(config, ledger, now)?;
    let basis = Basis { config, ledger, book, running, now };
    if meter.advance(&History::new(&config.state_dir), basis, u64::MAX)? > BYTES_WORTH_SAVING
        && let Err(error) = checkpoint::write(&config.state_dir, meter)
    {
        log::debug!("{error:#}");
    }
    let (reading, tally, liveness) =
        (meter.reading(basis), meter.tally.clone(), Liveness::read(&config.state_dir, now));
    let tree = if config.account_budgets.is_empty() {
        Default::default()
    } else {
        AccountTree::read(&config.state_dir)?
    };
    let mut status = Facts { config, ledger, nodes, book, reading, tree, tally, liveness, now }.status();
    if status.apply_due.is_empty() {
        status.apply_due.extend(crate::apply::files::stale_file(config));
    }
    Ok(status)
}

fn watch(config: &Config, json: bool) -> Result<()> {
    let mut meter = checkpoint::read(&config.state_dir);
    let separator = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
    loop {
        let status = status(config, &mut meter)?;
        if let Err(error) = ensure_ledger_is_current(config) {
            print(if json { "" } else { separator })?;
            log::error!("{error:#}");
        } else if json {
            print(&(serde_json::to_string(&status)? + "\n"))?;
        } else {
            print_with(|out| {
                writeln!(out, "{separator}{} at {}\n", status.cluster, status.at.0)?;
                status.write_table(out)
            })?;
        }
        std::thread::sleep(WATCH_INTERVAL);
    }
}

fn why(config: &Config, subject: &str, all: bool, json: bool) -> Result<()> {
    let slurm = azbatch_slurm::Client::new(config);
    let name = subject.trim();
    let subject = if let Ok(job) = name.parse() {
        Subject::JobId(job)
    } else if jobs::is_part_of_a_job(name) {
        Subject::JobId(number_of(config, &slurm, name)?)
    } else {
        Subject::Node(name.to_owned())
    };
    let warn = |error: &anyhow::Error| log::warn!("{error:#}");
    let (nodes, jobs) = (slurm.nodes().inspect_err(warn).ok(), slurm.jobs().inspect_err(warn).ok());
    let (ledger, now) = (&read_ledger(config)?, SystemClock.now());
    let liveness = Liveness::read(&config.state_dir, now);
    let is_it =
        |job: &&Job| matches!(subject, Subject::JobId(id) if id == job.id) && job.state == JobState::Pending;
    let left = jobs.iter().flatten().find(is_it).and_then(|job| needed_and_left(config, &slurm, job));
    let story = Present { config, ledger, nodes, jobs, left: left.unwrap_or_default(), liveness, now }
        .story(subject, all)?;
    if json { print_json(&story) } else { print_with(|out| story.write_text(out, &TimeZone::system())) }
}

/// What the job needs that has left the config, if Slurm's files can be read here.
fn needed_and_left(config: &Config, slurm: &azbatch_slurm::Client, job: &Job) -> Option<Leaving> {
    let leaving = crate::apply::files::leaving(config).ok().filter(|it| !it.is_empty())?;
    let name = job.display_id.clone().unwrap_or_else(|| job.id.to_string());
    let mut claims = slurm.claims().ok()?;
    claims.retain(|claim| claim.job == name);
    Some(leaving.needed_by(&claims))
}

/// The job's own number for a task of an array, or for a part of a heterogeneous job.
fn number_of(config: &Config, slurm: &azbatch_slurm::Client, part: &str) -> Result<JobId> {
    let listed = slurm.jobs();
    let holds_it = |job: &&Job| job.display_id.as_ref().is_some_and(|id| jobs::includes(id, part));
    if let Some(job) = listed.iter().flatten().find(holds_it) {
        return Ok(job.id);
    }
    match recorded_job(&History::new(&config.state_dir), part)? {
        Some(job) => Ok(job),
        None => listed.and(Err(BadInput(format!("neither Slurm nor the history has a job {part}")).into())),
    }
}

fn list_jobs(config: &Config, all: bool, json: bool) -> Result<()> {
    let details = azbatch_slurm::Client::new(config).job_details()?;
    // The ledger only says which nodes have borrowed their VMs.
    let ledger =
        if records::ensure_present(config).is_ok() { read_ledger(config)? } else { Ledger::default() };
    let rows = jobs::rows(config, &ledger, details, all);
    if json { print_json(&rows) } else { print_with(|out| jobs::write_table(out, &rows)) }
}

fn show_cost(config: &Config, options: &CostOptions) -> Result<()> {
    let (ledger, now) = (read_ledger(config)?, SystemClock.now());
    let Instant { at: to, start_of_month } = options.to.clone().unwrap_or(Instant::in_utc(now));
    let from = options.from.as_ref().map_or(start_of_month, |from| from.at);
    ensure!(
        from < to,
        BadInput(format!("--from ({from}) must be before --to ({to}), which is not included"))
    );
    let CostOptions { spread, roll_up, .. } = *options;
    let by = options.by.unwrap_or(if spread || roll_up { By::Account } else { By::Pool });
    ensure!(
        !roll_up || by == By::Account,
        BadInput("only accounts have parents; use --roll-up with --by account".into())
    );
    ensure!(
        !spread || by != By::Pool,
        BadInput("--spread charges jobs, so use it with --by job, user, account or partition".into())
    );
    let mut costing = Costing::new(config, &ledger, Question { from, to, by, spread }, now)?;
    if let Some((first, last)) = costing.span() {
        let slurm = azbatch_slurm::Client::new(config);
        let present =
            slurm.jobs().inspect_err(|error| log::warn!("running jobs may count as idle time: {error:#}"));
        if let Err(error) = slurm.accounted_runs(first, last, now, |run| costing.add_accounted(run)) {
            log::warn!("using the job times that the reconciler recorded: {error:#}");
        }
        costing.add_recorded(&History::new(&config.state_dir))?;
        present
            .iter()
            .flatten()
            .filter_map(|job| JobRun::of(job, now))
            .for_each(|run| costing.add_observed(&run));
    }
    let report = costing.finish(roll_up.then(|| account_tree(config, now)).transpose()?.as_ref());
    print_with(|out| match options {
        CostOptions { csv: true, .. } => report.write_csv(out),
        CostOptions { json: true, .. } => {
            // The serializer writes a few bytes at a time, which is slow through `dyn Write`, so buffer it here.
            let mut out = io::BufWriter::new(out);
            serde_json::to_writer_pretty(&mut out, &report)?;
            writeln!(out).and_then(|()| out.flush())
        }
        _ => report.write_table(out),
    })
}

/// The tree that the reconciler has recorded, with what slurmdbd says now.
fn account_tree(config: &Config, now: Time) -> Result<AccountTree> {
    let mut tree = AccountTree::read(&config.state_dir)?;
    match azbatch_slurm::Client::new(config).account_parents(&config.cluster) {
        Ok(parents) => _ = tree.note(parents, now),
        Err(error) => log::warn!("using the accounts' last known parents: {error:#}"),
    }
    Ok(tree)
}
