//! What a correction of past prices applies to, and what it changes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use azbatch_core::config::Config;
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{BadInput, Time};
use azbatch_state::amount::Amount;
use azbatch_state::corrections::Correction;
use azbatch_state::fleet::Fleet;
use azbatch_state::history::{Cursor, History};
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;

pub struct Wish {
    /// A table of the config, or one that it had at the time.
    pub pool: String,
    pub size: Option<String>,
    pub from: Time,
    pub to: Time,
    pub per_hour: f64,
    pub user: String,
    pub reason: String,
}

pub struct Repricing {
    pub corrections: Vec<Correction>,
    /// The VM time that they touch, as it is priced without them.
    pub before: Amount,
}

impl Repricing {
    pub fn new(config: &Config, ledger: &Ledger, wish: Wish, now: Time) -> Result<Repricing> {
        let Wish { pool, size, from, to, per_hour, user, reason } = wish;
        let mut fleet = Fleet::new(from);
        History::new(&config.state_dir).read_without_runs(&mut Cursor::default(), |line| fleet.read(line))?;
        fleet.catch_up(config, ledger, now);
        let (products, book) = (fleet.products().to_vec(), PriceBook::in_force(config, ledger, now)?);
        let rates = Vec::from_iter(products.iter().map(|product| book.rate(&config.currency, product)));
        let present =
            config.sources().find(|source| source.name == pool).map(|source| Product::sized(source, ""));
        let named = products.iter().filter(|product| product.pool == pool).chain(&present);
        let sellers = BTreeSet::from_iter(named.map(|product| book.seller(product)));

        let mut touched = BTreeMap::<_, (&Product, Amount)>::new();
        for life in fleet.into_lives().iter().filter(|life| life.start.max(from) < life.end.min(to)) {
            let product = &products[life.product];
            let has_size = size.as_ref().is_none_or(|size| size.eq_ignore_ascii_case(&product.size));
            if has_size && sellers.contains(&book.seller(product)) {
                touched
                    .entry((&product.size, book.seller(product)))
                    .or_insert((product, Amount::default()))
                    .1 += rates[life.product].amount(life.start.max(from), life.end.min(to));
            }
        }
        let of_size = size.map(|size| format!(" of the size {size}")).unwrap_or_default();
        ensure!(
            !touched.is_empty(),
            BadInput(format!(
                "no pool {pool} had a VM{of_size} from {from} to {to}; `slurm-azbatch cost` lists those that had"
            ))
        );
        let sizes = BTreeSet::from_iter(
            touched.keys().map(|(size, _)| size.as_str()).filter(|size| !size.is_empty()),
        );
        ensure!(
            sizes.len() <= 1,
            BadInput(format!(
                "{pool} had VMs of {} in that time; name one with --size",
                Vec::from_iter(sizes).join(" and ")
            ))
        );
        let corrections = touched.values().map(|&(product, _)| {
            let (user, reason, currency) = (user.clone(), reason.clone(), config.currency.clone());
            Correction { at: now, user, reason, product: product.clone(), currency, from, to, per_hour }
        });
        Ok(Repricing { corrections: corrections.collect(), before: touched.values().map(|it| it.1).sum() })
    }
}
