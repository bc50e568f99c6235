//! What an hour of a VM costs: the config's price, or Azure's list as the reconciler has seen it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use azbatch_core::config::{Config, Source};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Priority, Time};
use azbatch_sys::fs::StateDir;

const FILE: &str = "prices.json";
const FORMAT: u64 = 1;

/// What a price is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Product {
    /// The name of the source.
    pub pool: String,
    /// In lower case; empty if unknown.
    pub size: String,
    pub priority: Priority,
}

impl Product {
    pub fn new(pool: &str, size: &str, priority: Priority) -> Product {
        Product { pool: pool.to_owned(), size: size.to_ascii_lowercase(), priority }
    }

    /// What `source` buys at present. Batch's word on the size goes before the config's.
    pub fn of(source: &Source, ledger: &Ledger) -> Product {
        let listed = ledger.pools.get(&source.key).and_then(|record| record.vm_size.as_deref());
        Product::new(&source.name, listed.or(source.vm_size.as_deref()).unwrap_or_default(), source.priority)
    }
}

/// Every price that has been in force, so that old VMs keep their cost. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PriceBook {
    prices: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    product: Product,
    currency: String,
    /// The config's last price for it, which goes before `steps`.
    #[serde(skip_serializing_if = "Option::is_none")]
    configured: Option<f64>,
    /// When Azure's list last gave it.
    listed: Option<Time>,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Step {
    since: Time,
    per_hour: f64,
}

#[derive(Serialize, Deserialize)]
struct Stored<Book> {
    format: u64,
    #[serde(flatten)]
    book: Book,
}

/// A price over time. The first one also holds for all time before it.
#[derive(Clone, Debug, Default)]
pub struct Rate(Vec<Step>);

impl Rate {
    pub fn latest(&self) -> Option<f64> {
        self.0.last().map(|step| step.per_hour)
    }

    /// Of one VM.
    pub fn cost(&self, from: Time, to: Time) -> Option<f64> {
        let (first, later) = self.0.split_first()?;
        let (mut cost, mut start, mut per_hour) = (0.0, from, first.per_hour);
        for step in later.iter().take_while(|step| step.since < to) {
            cost += per_hour * start.hours_until(step.since);
            (start, per_hour) = (start.max(step.since), step.per_hour);
        }
        Some(cost + per_hour * start.hours_until(to))
    }
}

impl PriceBook {
    /// A missing or damaged file gives an empty book; a newer one is an error.
    pub fn read(state_dir: &Path) -> Result<PriceBook> {
        let path = state_dir.join(FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(PriceBook::default()),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        if let Ok(Stored { format, book: serde::de::IgnoredAny }) = serde_json::from_slice(&bytes) {
            ensure!(
                format <= FORMAT,
                "{} has format {format}, and this release knows only format {FORMAT}; upgrade slurm-azbatch",
                path.display()
            );
        }
        let stored = serde_json::from_slice::<Stored<PriceBook>>(&bytes)
            .inspect_err(|error| log::warn!("ignoring {}, which is damaged: {error}", path.display()));
        Ok(stored.map(|stored| stored.book).unwrap_or_default())
    }

    pub fn write(&self, state_dir: &Path) -> Result<()> {
        let text = serde_json::to_string_pretty(&Stored { format: FORMAT, book: self })? + "\n";
        StateDir::create(state_dir)?.write(FILE, text, 0o644)
    }

    /// The config's price holds for the past too, so that a wrong one can be put right.
    pub fn rate(&self, config: &Config, product: &Product) -> Rate {
        let sells = |source: &&Source| {
            let size = source.vm_size.as_ref().filter(|_| !product.size.is_empty());
            source.name == product.pool
                && source.priority == product.priority
                && size.is_none_or(|size| size.eq_ignore_ascii_case(&product.size))
        };
        let entry = self.entry(&config.currency, product);
        match config.sources().find(sells).and_then(|source| source.price).or_else(|| entry?.configured) {
            Some(per_hour) => Rate(vec![Step { since: Time(0), per_hour }]),
            None => Rate(entry.map(|entry| entry.steps.clone()).unwrap_or_default()),
        }
    }

    /// When Azure's list last gave the price.
    pub fn listed(&self, currency: &str, product: &Product) -> Option<Time> {
        self.entry(currency, product)?.listed
    }

    /// Notes a price from Azure's list.
    pub fn note_listed(&mut self, currency: &str, product: &Product, per_hour: f64, now: Time) {
        let entry = self.entry_mut(currency, product);
        entry.listed = Some(now);
        if entry.steps.last().is_none_or(|last| last.per_hour != per_hour) {
            entry.steps.push(Step { since: now, per_hour });
        }
    }

    /// Keeps the config's price, or its lack of one, for when the pool has left the config. True if it is news.
    pub fn note_configured(&mut self, currency: &str, product: &Product, per_hour: Option<f64>) -> bool {
        let news = self.entry(currency, product).and_then(|entry| entry.configured) != per_hour;
        if news {
            self.entry_mut(currency, product).configured = per_hour;
        }
        news
    }

    fn entry(&self, currency: &str, product: &Product) -> Option<&Entry> {
        let wanted = |entry: &&Entry| {
            let same_size = product.size.is_empty() || entry.product.size == product.size;
            entry.currency == currency
                && (&entry.product.pool, entry.product.priority) == (&product.pool, product.priority)
                && same_size
        };
        self.prices.iter().rev().find(wanted)
    }

    fn entry_mut(&mut self, currency: &str, product: &Product) -> &mut Entry {
        let found =
            self.prices.iter().position(|entry| entry.currency == currency && entry.product == *product);
        let index = found.unwrap_or_else(|| {
            let (product, currency) = (product.clone(), currency.to_owned());
            self.prices.push(Entry { product, currency, configured: None, listed: None, steps: Vec::new() });
            self.prices.len() - 1
        });
        &mut self.prices[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_config;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_book_of_format_1_is_read() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), include_str!("../../../tests/data/formats/prices-1.json"))
            .unwrap();
        let (book, product) =
            (PriceBook::read(dir.path()).unwrap(), Product::new("b", "Standard_F8s_v2", Priority::Dedicated));
        assert_eq!(
            book.rate(&test_config(dir.path(), ""), &product).cost(Time(0), Time(2 * HOUR)),
            Some(0.75)
        );
        assert_eq!(book.listed("USD", &product), Some(Time(2 * HOUR)));
        let configured = Product::new("gone", "Standard_F8s_v2", Priority::Spot);
        assert_eq!(book.rate(&test_config(dir.path(), ""), &configured).latest(), Some(0.125));
    }

    #[test]
    fn each_hour_costs_the_price_of_its_time_and_the_first_price_reaches_back() {
        let dir = tempfile::tempdir().unwrap();
        let config = test_config(dir.path(), "");
        let product = Product::new("b", "Standard_F8s_v2", Priority::Dedicated);
        let mut book = PriceBook::default();
        assert_eq!(book.rate(&config, &product).cost(Time(0), Time(HOUR)), None);
        for (hour, price) in [(1, 1.0), (2, 1.0), (3, 10.0), (4, 100.0)] {
            book.note_listed("USD", &product, price, Time(hour * HOUR));
        }
        book.note_listed("EUR", &product, 7.0, Time(0));
        book.write(dir.path()).unwrap();
        let rate = PriceBook::read(dir.path()).unwrap().rate(&config, &product);
        let cost = |from, to| rate.cost(Time(from * HOUR), Time(to * HOUR)).unwrap();
        assert_eq!([cost(0, 1), cost(0, 6), cost(3, 4), cost(5, 6)], [1.0, 213.0, 10.0, 100.0]);
    }

    #[test]
    fn the_configs_price_replaces_the_list_but_not_for_an_earlier_size() {
        let config = test_config("/state".as_ref(), "vm_size = 'Standard_F8s_v2'\nprice = 5.0");
        let mut book = PriceBook::default();
        let [present, earlier] =
            ["STANDARD_F8S_V2", "Standard_F2s_v2"].map(|size| Product::new("b", size, Priority::Dedicated));
        book.note_listed("USD", &present, 1.0, Time(0));
        book.note_listed("USD", &earlier, 0.25, Time(0));
        assert_eq!(book.rate(&config, &present).latest(), Some(5.0));
        assert_eq!(book.rate(&config, &earlier).latest(), Some(0.25));
    }

    #[test]
    fn the_configs_price_outlives_its_pool_and_taking_it_back_restores_the_list() {
        let config = test_config("/state".as_ref(), "");
        let product = Product::new("gone", "Standard_F8s_v2", Priority::Dedicated);
        let mut book = PriceBook::default();
        book.note_listed("USD", &product, 1.0, Time(0));
        book.note_listed("USD", &product, 2.0, Time(HOUR));
        for (configured, cost) in [(Some(100.0), 200.0), (None, 3.0)] {
            assert!(book.note_configured("USD", &product, configured));
            assert!(!book.note_configured("USD", &product, configured));
            assert_eq!(book.rate(&config, &product).cost(Time(0), Time(2 * HOUR)), Some(cost));
        }
    }

    #[test]
    fn a_damaged_book_is_empty_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), "{\"format\": 1, \"pri").unwrap();
        assert_eq!(PriceBook::read(dir.path()).unwrap(), PriceBook::default());
        std::fs::write(dir.path().join(FILE), "{\"format\": 2, \"prices\": 0}").unwrap();
        assert!(PriceBook::read(dir.path()).unwrap_err().to_string().contains("format 2"));
    }
}
