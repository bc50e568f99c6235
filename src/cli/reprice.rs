//! `reprice`, the only way to change what the past has cost.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::instant::{self, Instant};
use super::{Outcome, print, records};
use azbatch_core::model::{BadInput, Clock};
use azbatch_report::cost::{Repricing, Wish};
use azbatch_state::corrections;
use azbatch_state::ledger::LedgerFile;
use azbatch_sys::clock::SystemClock;
use azbatch_sys::{config_file, confirm, user};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The pool, as the config or `cost` names it
    pool: String,
    /// What one VM cost for one hour
    #[arg(long, value_parser = parse_price)]
    price: f64,
    /// When the price starts to count, written as for `cost`
    #[arg(long, value_name = "TIME", value_parser = instant::parse)]
    from: Instant,
    /// The first instant that keeps its price
    #[arg(long, value_name = "TIME", value_parser = instant::parse, default_value = "now")]
    to: Instant,
    /// Only VMs of this size, if the pool had several
    #[arg(long)]
    size: Option<String>,
    /// Why, for the record
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    reason: String,
    /// Do not ask
    #[arg(long)]
    yes: bool,
}

pub(super) fn run(config: Option<&Path>, arguments: Arguments) -> Result<Outcome> {
    let Arguments { pool, price, from, to, size, reason, yes } = arguments;
    let (config, now) = (config_file::load(config)?, SystemClock.now());
    let (from, to) = (from.at, to.at);
    ensure!(
        from < to,
        BadInput(format!("--from ({from}) must be before --to ({to}), which is not included"))
    );
    ensure!(
        to <= now,
        BadInput(format!("--to ({to}) has not come yet; for the future, set `price` in the config"))
    );
    records::ensure_present(&config)?;
    let wish = Wish { pool: pool.clone(), size, from, to, per_hour: price, user: who_asks(), reason };
    let Repricing { corrections, before } =
        Repricing::new(&config, &LedgerFile::new(&config.state_dir).read()?, wish, now)?;
    let unpriced = before
        .cost()
        .map_or(format!(" and {:.4} hours without a price", before.unpriced_hours), |_| String::new());
    print(&format!(
        "From {from} to {to}, {pool} had {:.4} VM hours. They will cost {:.4} {}, instead of {:.4}{unpriced}.\n",
        before.hours,
        before.hours * price,
        config.currency,
        before.known_cost
    ))?;
    confirm::ask("Correct the price?", yes)?;
    corrections::add(&config.state_dir, &corrections)
        .context("nothing was changed; run it as root or SlurmUser")?;
    print("The correction is recorded.\n").map(|()| Outcome::Done)
}

fn who_asks() -> String {
    let uid = user::own_uid().to_string();
    let own = user::by_name(&uid).ok().flatten().map_or(uid, |user| user.name);
    std::env::var("SUDO_USER").map_or(own.clone(), |caller| format!("{caller} as {own}"))
}

fn parse_price(text: &str) -> Result<f64, &'static str> {
    let price = text.trim().parse::<f64>().ok().filter(|price| (0.0..1e9).contains(price));
    price.ok_or("write a number such as 0.42, without a currency")
}
