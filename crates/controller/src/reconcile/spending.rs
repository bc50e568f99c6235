//! Keeps the prices fresh, and counts what the month has cost.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::{Budget, Config, Source};
use azbatch_core::model::Spending;
use azbatch_state::meter::Meter;
use azbatch_state::prices::{PriceBook, Product};

use super::ports::Host;

/// Spot prices change about once a month.
const PRICE_LIFE: Duration = Duration::from_secs(24 * 3600);
const PRICE_RETRY: Duration = Duration::from_secs(60);

pub struct SpendingTracker {
    pub current: Spending,
    meter: Meter,
    book: PriceBook,
    /// False when the price file could not be read, so that it must not be replaced.
    book_is_writable: bool,
    book_is_unsaved: bool,
    /// When each look-up last failed, on the monotonic clock.
    failed: HashMap<Product, Duration>,
    /// A lasting error is logged once, not in every round.
    last_error: Option<String>,
}

impl SpendingTracker {
    pub fn new(host: &impl Host) -> SpendingTracker {
        let book = host.read_prices().inspect_err(|error| log::warn!("{error:#}"));
        SpendingTracker {
            current: Spending::default(),
            meter: Meter::new(),
            book_is_writable: book.is_ok(),
            book: book.unwrap_or_default(),
            book_is_unsaved: false,
            failed: HashMap::new(),
            last_error: None,
        }
    }

    /// This never waits for the network, and no failure of it stops the cluster.
    pub fn update(&mut self, config: &Config, host: &mut impl Host) {
        self.current = Spending::default();
        let mut outcome = self.refresh_prices(config, host);
        if budgets(config).any(|budget| budget.per_month.is_some()) {
            let read = |fleet: &mut _| host.read_history_into(fleet);
            outcome = outcome.and(self.meter.advance_with(config, host.ledger(), host.now(), read));
            let spent = self.meter.this_month(config, &self.book).into_iter();
            self.current.this_month = spent.map(|(source, spent)| (source, spent.known)).collect();
        }
        let error = outcome.err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != self.last_error) {
            log::warn!("{error}");
        }
        self.last_error = error;
    }

    /// Whether a budget cannot be judged until a look-up has ended.
    pub fn awaits_prices(&self, config: &Config) -> bool {
        let is_asked_for =
            |source: &Source| source.vm_size.is_some() && self.current.awaited.contains(&source.name);
        budgets(config).any(|budget| budget != Budget::default()) && config.sources().any(is_asked_for)
    }

    fn refresh_prices(&mut self, config: &Config, host: &mut impl Host) -> Result<()> {
        for source in config.sources() {
            let product = Product::of(source, host.ledger());
            if !product.size.is_empty() {
                self.book_is_unsaved |= self.book.note_configured(&config.currency, &product, source.price);
                if source.price.is_none() {
                    self.look_up_if_due(source, &product, &config.currency, host);
                }
            }
            if let Some(price) = source.price.or_else(|| self.book.rate(config, &product).latest()) {
                self.current.prices.insert(source.name.clone(), price);
            } else if !self.failed.contains_key(&product) {
                self.current.awaited.insert(source.name.clone());
            }
        }
        if self.book_is_unsaved && self.book_is_writable {
            host.write_prices(&self.book)?;
            self.book_is_unsaved = false;
        }
        Ok(())
    }

    fn look_up_if_due(&mut self, source: &Source, product: &Product, currency: &str, host: &mut impl Host) {
        let is_fresh =
            self.book.listed(currency, product).is_some_and(|at| host.now().since(at) < PRICE_LIFE);
        if is_fresh || self.failed.get(product).is_some_and(|&at| host.elapsed() < at + PRICE_RETRY) {
            return;
        }
        match host.list_price(source, product, currency) {
            None => {}
            Some(Ok(price)) => {
                self.book.note_listed(currency, product, price, host.now());
                self.failed.remove(product);
                self.book_is_unsaved = true;
            }
            Some(Err(error)) => {
                let is_news = self.failed.insert(product.clone(), host.elapsed()).is_none();
                if is_news {
                    log::warn!("cannot look up the price of pool {}: {error:#}", source.name);
                }
            }
        }
    }
}

fn budgets(config: &Config) -> impl Iterator<Item = Budget> {
    config.node_sets.iter().map(|set| set.budget).chain([config.budget])
}
