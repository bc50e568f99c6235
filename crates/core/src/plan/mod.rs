//! The planner: from the config, the ledger and what was observed, the next step. It does no I/O.
//!
//! A *set* is one `[pools.*]` table, known by its index in the config; a *pool* is a Batch pool.
//! Every step is level-triggered. The ledger is saved before any action is taken, so a step may assume
//! that what it recorded survives, but never that what it asked for was done.

mod action;
mod adopt;
mod budget;
mod cooldown;
mod deadline;
mod demand;
mod dynamic;
mod health;
mod holds;
mod inventory;
mod jobs;
mod names;
mod observed;
mod outcome;
pub mod ownership;
mod reasons;
mod requests;
mod resize;
mod round;
mod stock;

pub use action::{Pace, Plan, PoolAction, PoolWrite, SlurmAction};
pub use observed::{Observed, PoolSight, PoolView, SlurmView};

use crate::config::Config;
use crate::model::Time;
use crate::model::ledger::Ledger;
use round::Round;

/// Brings `ledger` up to date with what was observed, and says what to do.
pub fn plan(config: &Config, ledger: &mut Ledger, observed: &Observed, now: Time) -> Plan {
    inventory::enrol_pools(config, ledger);
    let Some(slurm) = &observed.slurm else {
        return while_slurm_is_silent(ledger, observed);
    };
    let mut round = Round::new(config, ledger, observed, slurm, now);
    round.note_calls();

    let first_seen = round.take_inventory();
    round.adopt_vms(&first_seen);
    round.judge_vms();
    round.end_cooldowns();
    round.learn_outcomes();

    let names = round.follow_names();
    let mut stocks = round.count_stock(&names);
    round.serve_requests(&names.requests, &mut stocks);
    round.hold_names(&names, &stocks);
    let demands = round.weigh_demand(stocks);
    round.resize_pools(&demands);
    round.follow_jobs();
    round.finish()
}

/// Lets every set try again in the next round, as after a change that may have removed the cause.
pub fn cut_cooldowns_short(ledger: &mut Ledger, now: Time) {
    for cooldown in ledger.sets.values_mut().filter_map(|set| set.cooldown.as_mut()) {
        cooldown.until = now;
    }
}

/// Only Slurm knows which VMs are needed, so without it nothing is bought and nothing is removed.
fn while_slurm_is_silent(ledger: &Ledger, observed: &Observed) -> Plan {
    Plan {
        waits: vec!["Slurm is not answering".to_owned()],
        idle: round::holds_nothing(ledger) && !observed.unfinished,
        ..Plan::default()
    }
}
