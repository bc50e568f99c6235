//! `check --live`: runs a real job on at most two VMs of a pool, and tells how it went.
//!
//! The reconciler buys and releases the VMs, as for any job, and keeps to the limit of two (`plan/live_check.rs`).
//! So nothing here has to survive for the VMs to go.

mod job;
mod observer;
mod order;
mod questions;
mod release;
mod report;
mod run;
mod stages;
mod unknowns;

use std::collections::VecDeque;
use std::net::IpAddr;

use anyhow::{Context, Result};

pub use report::{Outcome, Report};
pub use run::Audience;
pub use unknowns::Note;

use azbatch_azure::{Batch, list_price};
use azbatch_core::config::{Config, Source};
use azbatch_core::model::event::{EventKind, VmRef};
use azbatch_core::model::{BadInput, Clock, Slurm};
use azbatch_report::Stamp;
use azbatch_slurm::Client;
use azbatch_state::history::{Cursor, History};
use azbatch_state::ledger::LedgerFile;
use azbatch_sys::clock::SystemClock;
use job::Srun;
use observer::Observer;
use order::Order;
use report::{Cause, Stage};
use run::Run;
use unknowns::Answers;

/// A new VM is compared with so many of the last ones, to see whether Batch reuses ids and addresses.
const EARLIER_VMS: usize = 20;

pub struct Wishes<'a> {
    pub pool: &'a str,
    pub user: Option<&'a str>,
    pub partition: Option<&'a str>,
}

/// `confirm` is given what the run may cost. Nothing is bought unless it succeeds. Once the job has been
/// submitted, whatever goes wrong is part of the report.
pub fn run(
    config: &Config,
    wishes: &Wishes,
    confirm: impl FnOnce(&str) -> Result<()>,
    audience: &dyn Audience,
) -> Result<Report> {
    const FIRST: &str = "nothing was bought; mend what `slurm-azbatch check` finds first";
    let (source, owner, slurm) =
        (find_pool(config, wishes.pool)?, job::owner(wishes.user)?, &Client::new(config));
    azbatch_controller::cluster_name::check(config, slurm).context(FIRST)?;
    let size = Batch::new(&source.account)
        .and_then(|it| it.pool_details(&source.pool_id))
        .context(FIRST)?
        .state
        .vm_size;
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION"),
        slurm: azbatch_slurm::installed_release(config.slurm.bin_dir.as_deref())
            .ok()
            .map(|it| it.to_string()),
        began: Stamp(SystemClock.now()),
        vm_size: size,
        priority: source.priority,
        nodes: 0,
        new_vms: 0,
        stages: Vec::new(),
        azure: Answers::default().into_notes(),
    };
    let order =
        match (cooldown(config, source)?, Order::new(config, source, wishes.partition, &slurm.nodes()?)) {
            (None, Ok(order)) => order,
            (Some(problem), _) | (_, Err(problem)) => {
                audience.show(&problem);
                return Ok(Report { stages: vec![problem], ..report });
            }
        };
    let questions = job::questions(config, &order, &owner)?;
    let listed =
        || list_price::look_up(&source.account, &report.vm_size, source.priority, &config.currency).ok();
    confirm(&order.describe(&report.vm_size, source.price.or_else(listed), &config.currency))?;

    // The question may have stood for long, and the job must not queue for a node that another has got since.
    let shown = slurm.nodes()?;
    let is_free = |name| shown.get(name).is_some_and(order::is_free);
    anyhow::ensure!(
        order.nodes.iter().all(is_free),
        "a node has been taken meanwhile, so nothing was bought; try again"
    );
    let (earlier, cursor) = earlier_vms(config, source)?;
    let (observer, began) = (Observer::new(source)?, SystemClock.now());
    let srun = Srun::start(slurm, &order, &owner, &questions)?;
    let (order, events, outcomes) = (&order, Vec::new(), Vec::new());
    let mut run =
        Run { config, slurm, order, audience, observer, began, cursor, srun, job: None, events, outcomes };
    run.follow_job(&questions);
    run.release();

    // A pool that the reconciler has not resized may be one that is not ours to touch.
    let Run { mut observer, events, outcomes, .. } = run;
    let kinds = || events.iter().map(|event| &event.kind);
    let was_resized =
        kinds().any(|it| matches!(it, EventKind::Resizing { pools, .. } if pools.contains(&source.name)));
    if was_resized && outcomes.iter().all(|it| it.cause != Some(Cause::Interrupted)) {
        observer.probe(&|| audience.interrupts());
    }
    observer.answers.learn_from_history(source, &events, &earlier, &observer.vms);
    report.new_vms =
        kinds().filter(|it| matches!(it, EventKind::VmAppeared { vm, .. } if vm.pool == source.name)).count();
    Ok(Report {
        began: Stamp(began),
        nodes: order.nodes.len(),
        stages: outcomes,
        azure: observer.answers.into_notes(),
        ..report
    })
}

/// A table's name stands for its first source.
fn find_pool<'a>(config: &'a Config, name: &str) -> Result<&'a Source, BadInput> {
    config.sources().find(|source| source.name == name || source.table == name).ok_or_else(|| {
        let names = Vec::from_iter(config.sources().map(|source| source.name.as_str())).join(", ");
        BadInput(format!("{} has no pool {name:?}; give --live one of: {names}", config.path.display()))
    })
}

/// A source that is cooling down would fail the job at once, for an old cause.
fn cooldown(config: &Config, source: &Source) -> Result<Option<Outcome>> {
    let record = LedgerFile::new(&config.state_dir).read()?.sources.remove(&source.name);
    let cooldown = record.and_then(|record| record.cooldown).filter(|it| it.until > SystemClock.now());
    Ok(cooldown.map(|cooldown| {
        let problem = stages::failed(Stage::Allocation, &cooldown.reason, source);
        let message = format!(
            "the pool is cooling down until {}, because of this: {}",
            cooldown.until, problem.message
        );
        let fix = problem.fix.map(|fix| format!("{fix}; saving the config again ends the wait"));
        Outcome { message, fix, ..problem }
    }))
}

type EarlierVms = Vec<(VmRef, Option<IpAddr>)>;

/// The source's last VMs that have served a node and gone, and the end of the history.
fn earlier_vms(config: &Config, source: &Source) -> Result<(EarlierVms, Cursor)> {
    let (mut cursor, mut bound, mut gone) = (Cursor::default(), EarlierVms::new(), VecDeque::new());
    History::new(&config.state_dir).read_without_runs(&mut cursor, |line| {
        match matches!(line.kind, "bound" | "vm_gone").then(|| line.event()).flatten().map(|event| event.kind)
        {
            Some(EventKind::Bound { vm, address, .. }) if vm.pool == source.name => bound.push((vm, address)),
            Some(EventKind::VmGone { vm, .. }) => gone.extend(bound.extract_if(.., |(it, _)| *it == vm)),
            _ => {}
        }
        gone.drain(..gone.len().saturating_sub(EARLIER_VMS));
    })?;
    Ok((gone.into(), cursor))
}
