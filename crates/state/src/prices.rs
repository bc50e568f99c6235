//! What an hour of a VM has cost: the config's price or Azure's, each from when it was first seen.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::corrections::{self, Correction};
use crate::product::Product;
use crate::rate::Rate;
use crate::stored;
use azbatch_core::config::{Config, Source};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{Priority, Time};

const FILE: &str = "prices.json";
const FORMAT: u64 = 2;

/// Every price that has been in force, so that old VMs keep their cost. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PriceBook {
    /// Format 1 knows a source only by its name. These are the Batch pools that the names were first seen to have.
    #[serde(default)]
    names: Vec<Name>,
    prices: Vec<Entry>,
    /// They have a file of their own, since it is not the reconciler that writes them.
    #[serde(skip)]
    pub corrections: Vec<Correction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Name {
    name: String,
    priority: Priority,
    batch_pool: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// As [`PriceBook::seller`] gives it.
    pool: String,
    /// Empty for a price that holds for any size without an entry of its own.
    size: String,
    priority: Priority,
    currency: String,
    /// The last step is the config's.
    #[serde(default)]
    from_config: bool,
    /// When Azure's list last gave the last step.
    listed: Option<Time>,
    steps: Rate,
    /// Format 1 has this instead of the config's steps, and it held for all time.
    #[serde(skip_serializing)]
    configured: Option<f64>,
}

/// A Batch pool and a priority, which is what prices and spending follow.
pub type Seller<'a> = (&'a str, Priority);

impl PriceBook {
    /// The book as it is stored, without corrections. A missing or damaged file gives an empty one.
    pub fn read(state_dir: &Path) -> Result<PriceBook> {
        let mut book: PriceBook = stored::read_or_default(state_dir, FILE, FORMAT)?;
        for entry in &mut book.prices {
            if let Some(price) = entry.configured.take() {
                entry.steps = Rate::default();
                entry.set_by_config(price, Time(0));
            }
        }
        Ok(book)
    }

    /// The book with its corrections, as it will be once a reconciler has seen this config.
    pub fn in_force(config: &Config, ledger: &Ledger, now: Time) -> Result<PriceBook> {
        let mut book = PriceBook::read(&config.state_dir)?;
        book.corrections = corrections::read(&config.state_dir)?;
        book.note_config(config, ledger, now);
        Ok(book)
    }

    pub fn write(&self, state_dir: &Path) -> Result<()> {
        stored::write(state_dir, FILE, FORMAT, self)
    }

    /// The product's Batch pool, or its name if that was never learnt.
    pub fn seller<'a>(&'a self, product: &'a Product) -> Seller<'a> {
        let by_name =
            || self.names.iter().find(|it| it.name == product.pool && it.priority == product.priority);
        let batch_pool = product.batch_pool.as_ref().or_else(|| Some(&by_name()?.batch_pool));
        (batch_pool.unwrap_or(&product.pool), product.priority)
    }

    pub fn rate(&self, currency: &str, product: &Product) -> Rate {
        let mut rate = self.entry(currency, product).map(|entry| entry.steps.clone()).unwrap_or_default();
        for it in self.corrections.iter().filter(|it| it.currency == currency) {
            let sizes = ["", product.size.as_str()];
            if self.seller(&it.product) == self.seller(product) && sizes.contains(&it.product.size.as_str()) {
                rate.correct(it.from, it.to, it.per_hour);
            }
        }
        rate
    }

    /// When Azure's list last gave the price.
    pub fn listed(&self, currency: &str, product: &Product) -> Option<Time> {
        self.entry(currency, product)?.listed
    }

    /// Notes a price from Azure's list. It also fills a gap in this month, when only the look-up was failing.
    pub fn note_listed(&mut self, currency: &str, product: &Product, per_hour: f64, now: Time) {
        let entry = self.entry_mut(currency, product);
        let since = if entry.steps.latest().is_none() { now.start_of_month() } else { now };
        let gap = entry.steps.0.pop_if(|gap| gap.per_hour.is_none() && gap.since >= since);
        entry.steps.change(gap.map_or(since, |gap| gap.since), Some(per_hour));
        (entry.listed, entry.from_config) = (Some(now), false);
    }

    /// Notes that the config has no price and Azure's list gives none. An earlier listed one stays. True if it is news.
    pub fn note_unlisted(&mut self, currency: &str, product: &Product, now: Time) -> bool {
        let entry = self.entry_mut(currency, product);
        entry.listed.is_none() && {
            entry.from_config = false;
            entry.steps.change(now, None)
        }
    }

    /// Notes the config's names and prices. True if any of it is news.
    pub fn note_config(&mut self, config: &Config, ledger: &Ledger, now: Time) -> bool {
        let (currency, mut news) = (&config.currency, false);
        for source in config.sources() {
            let present = Product::of(source, ledger);
            news |= self.note_name(source, &present, currency);
            let Some(price) = source.price else { continue };
            // While Batch still has another size than the config names, that size keeps the price that it has.
            let is_meant = source.vm_size.is_none() || self.entry(currency, &present).is_none();
            let named = Product::sized(source, source.vm_size.as_deref().unwrap_or_default());
            for product in is_meant.then_some(present).into_iter().chain([named]) {
                news |= self.entry_mut(currency, &product).set_by_config(price, now);
            }
        }
        news
    }

    /// Hands what format 1 recorded under the source's name to its Batch pool, once.
    fn note_name(&mut self, source: &Source, present: &Product, currency: &str) -> bool {
        let (name, priority) = (source.name.clone(), source.priority);
        let batch_pool = self.seller(present).0.to_owned();
        if self
            .names
            .iter()
            .any(|it| it.priority == priority && (it.name == name || it.batch_pool == batch_pool))
        {
            return false;
        }
        let is_its = |entry: &&mut Entry| entry.priority == priority && entry.pool == name;
        // In format 1, the price of a table without `vm_size` held for every size that its pool had had.
        let recorded = self.entry(currency, &Product { batch_pool: None, ..present.clone() });
        let for_all = recorded.filter(|entry| entry.from_config && source.vm_size.is_none()).cloned();
        for entry in self.prices.iter_mut().filter(is_its) {
            if let Some(for_all) = for_all.clone().filter(|_| entry.currency == currency) {
                *entry = Entry { size: entry.size.clone(), ..for_all };
            }
            entry.pool.clone_from(&batch_pool);
        }
        self.names.push(Name { name, priority, batch_pool });
        true
    }

    fn entry(&self, currency: &str, product: &Product) -> Option<&Entry> {
        let seller = self.seller(product);
        let mut entries = self
            .prices
            .iter()
            .filter(|it| it.currency == currency && (it.pool.as_str(), it.priority) == seller);
        let of_size = |size: &str| entries.clone().find(|entry| entry.size == size);
        of_size(&product.size).or(of_size("")).or(entries.next_back().filter(|_| product.size.is_empty()))
    }

    /// A new entry starts with the prices that the product had without it.
    fn entry_mut(&mut self, currency: &str, product: &Product) -> &mut Entry {
        let (pool, priority) = self.seller(product);
        let is_it = |it: &Entry| {
            it.currency == currency && it.pool == pool && (&it.size, it.priority) == (&product.size, priority)
        };
        let (found, pool) = (self.prices.iter().position(is_it), pool.to_owned());
        let index = found.unwrap_or_else(|| {
            let steps = self.entry(currency, product).map(|entry| entry.steps.clone()).unwrap_or_default();
            let (size, currency) = (product.size.clone(), currency.to_owned());
            let (from_config, listed, configured) = Default::default();
            self.prices.push(Entry {
                pool,
                size,
                priority,
                currency,
                from_config,
                listed,
                steps,
                configured,
            });
            self.prices.len() - 1
        });
        &mut self.prices[index]
    }
}

impl Entry {
    fn set_by_config(&mut self, per_hour: f64, now: Time) -> bool {
        self.listed = None;
        !std::mem::replace(&mut self.from_config, true) | self.steps.change(now, Some(per_hour))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_config;

    const SIZED: &str = "vm_size = 'Standard_F8s_v2'\n";

    fn hour(hour: i64) -> Time {
        Time(hour * 3_600_000)
    }

    /// As a history of format 1 names it.
    fn product(pool: &str) -> Product {
        Product::new(pool, None, "Standard_F8s_v2", Priority::Dedicated)
    }

    fn hours<const N: usize>(book: &PriceBook, product: &Product) -> [Option<f64>; N] {
        std::array::from_fn(|at| {
            book.rate("USD", product).amount(hour(at as i64), hour(at as i64 + 1)).cost()
        })
    }

    fn note(book: &mut PriceBook, table: &str, at: i64) -> bool {
        book.note_config(&test_config("/state".as_ref(), table), &Ledger::default(), hour(at))
    }

    #[test]
    fn a_book_of_each_format_is_read() {
        let dir = tempfile::tempdir().unwrap();
        let with = |file: &str, text: &str| {
            std::fs::write(dir.path().join(file), text).unwrap();
            hours(
                &PriceBook::in_force(&test_config(dir.path(), ""), &Ledger::default(), hour(9)).unwrap(),
                &product("b"),
            )
        };
        assert_eq!(
            with(FILE, include_str!("../../../tests/data/formats/prices-1.json")),
            [Some(0.5), Some(0.25)]
        );
        assert_eq!(with(FILE, include_str!("../../../tests/data/formats/prices-2.json")), [None, Some(0.25)]);
        let corrections = include_str!("../../../tests/data/formats/corrections-1.json");
        assert_eq!(with("corrections.json", corrections), [None, Some(1.125)]);
    }

    #[test]
    fn a_price_that_is_halved_and_then_deleted_counts_from_when_it_was_seen() {
        let (mut book, product) = (PriceBook::default(), product("b"));
        assert!(note(&mut book, &format!("{SIZED}price = 3.02"), 1));
        assert!(note(&mut book, &format!("{SIZED}price = 1.51"), 2));
        assert!(!note(&mut book, &format!("{SIZED}price = 1.51"), 3) && !note(&mut book, SIZED, 3));
        assert!(book.note_unlisted("USD", &product, hour(3)));
        note(&mut book, &format!("{SIZED}price = 9"), 4);
        book.note_listed("USD", &product, 0.5, hour(5));
        book.note_listed("EUR", &product, 7.0, hour(5));
        assert!(!book.note_unlisted("USD", &product, hour(6)));
        assert_eq!(
            hours(&book, &product),
            [Some(3.02), Some(3.02), Some(1.51), None, Some(9.0), Some(0.5), Some(0.5)]
        );
    }

    #[test]
    fn a_listed_price_fills_the_time_in_which_the_list_failed_but_not_that_of_a_closed_month() {
        let (mut book, product, february) = (PriceBook::default(), product("b"), 31 * 24);
        book.note_unlisted("USD", &product, hour(1));
        book.note_listed("USD", &product, 2.0, hour(february + 5));
        let amount = book.rate("USD", &product).amount(hour(february - 1), hour(february + 6));
        assert_eq!((amount.known_cost, amount.unpriced_hours), (12.0, 1.0));
    }

    #[test]
    fn a_price_follows_the_batch_pool_and_the_size_whatever_the_table_is_called() {
        let mut book = PriceBook::default();
        note(&mut book, &format!("{SIZED}price = 1"), 0);
        note(
            &mut book,
            &format!(
                "pool_id = 'other'\nprice = 7\n[pools.c]\nmax_nodes = 1\npool_id = 'B'\n{SIZED}price = 2"
            ),
            1,
        );
        note(&mut book, "vm_size = 'Standard_F2s_v2'\nprice = 5", 2);
        assert_eq!(hours(&book, &product("b")), [Some(1.0), Some(2.0), Some(2.0)]);
        assert_eq!(
            hours(&book, &Product { batch_pool: Some("main./other".into()), ..product("b") }),
            [Some(7.0)]
        );
    }

    #[test]
    fn a_damaged_book_is_put_aside_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join(FILE), "{\"format\": 1, \"pri").unwrap();
        PriceBook::read(dir.path()).unwrap().write(dir.path()).unwrap();
        assert_eq!(
            std::fs::read_to_string(dir.path().join("prices.json.damaged")).unwrap(),
            "{\"format\": 1, \"pri"
        );
        std::fs::write(dir.path().join(FILE), "{\"format\": 3, \"prices\": 0}").unwrap();
        assert!(PriceBook::read(dir.path()).unwrap_err().to_string().contains("format 3"));
    }
}
