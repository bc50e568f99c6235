//! Keeps the prices fresh, and counts what pools and accounts have spent.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use azbatch_core::config::{Budget, Config, Source};
use azbatch_core::model::{Job, Spending};
use azbatch_state::meter::{Basis, Meter};
use azbatch_state::prices::PriceBook;
use azbatch_state::product::Product;
use azbatch_state::runs::Runs;

use super::accounts::Accounts;
use super::ports::Host;

/// Spot prices change about once a month.
const PRICE_LIFE: Duration = Duration::from_secs(24 * 3600);
const PRICE_RETRY: Duration = Duration::from_secs(60);
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);
/// While no budget waits for it, a long history is read this many bytes in a round.
const BYTES_A_ROUND: u64 = 2 << 20;

pub struct SpendingTracker {
    pub current: Spending,
    meter: Meter,
    meter_is_unsaved: bool,
    /// When the meter is next settled and saved, on the monotonic clock.
    checkpoint_due: Duration,
    accounts: Accounts,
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
            meter: host.read_checkpoint(),
            meter_is_unsaved: false,
            checkpoint_due: Duration::ZERO,
            accounts: Accounts::new(host),
            book_is_writable: book.is_ok(),
            book: book.unwrap_or_default(),
            book_is_unsaved: false,
            failed: HashMap::new(),
            last_error: None,
        }
    }

    /// This never waits for Azure, and no failure of it stops the cluster. `jobs` are those that `runs` has just seen.
    pub fn update(&mut self, config: &Config, jobs: Option<&[Job]>, runs: &Runs, host: &mut impl Host) {
        self.current = Spending::default();
        let outcome = self
            .refresh_prices(config, host)
            .and(self.accounts.update(config, jobs.unwrap_or_default(), host))
            .and(self.count(config, jobs.is_some(), runs, host));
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

    fn count(
        &mut self,
        config: &Config,
        runs_are_fresh: bool,
        runs: &Runs,
        host: &mut impl Host,
    ) -> Result<()> {
        let is_needed =
            !config.account_budgets.is_empty() || budgets(config).any(|it| it.per_month.is_some());
        let is_due = host.elapsed() >= self.checkpoint_due;
        let running = &if is_needed || is_due { runs.unfinished() } else { Vec::new() };
        let (book, now) = (&self.book, host.now());
        let basis = Basis { config, ledger: host.ledger(), book, running, now };
        let most = if is_needed { u64::MAX } else { BYTES_A_ROUND };
        let read = self.meter.advance(&host.history(), basis, most);
        if is_needed {
            let reading = self.meter.reading(basis);
            let sources = Vec::from_iter(config.sources().map(|source| Product::sized(source, "")));
            for (seller, spent) in reading.by_seller(book, now.start_of_month()) {
                let source = sources.iter().find(|product| book.seller(product) == seller);
                let name = source.map_or_else(|| format!("{}/{}", seller.0, seller.1), |it| it.pool.clone());
                self.current.this_month.insert(name, spent.known_cost);
            }
            if read.is_ok() {
                self.current.accounts = reading.budgeted(config, book, &self.accounts.tree);
            }
        }
        let read = read?;
        let has_vms = basis.ledger.pools.values().any(|pool| !pool.vms.is_empty());
        self.meter_is_unsaved |= read > 0 || has_vms;
        if self.meter_is_unsaved && is_due {
            // In its first round, a reconciler does not know yet what has happened to the VMs in the ledger.
            if is_due && runs_are_fresh && read < most && !self.checkpoint_due.is_zero() {
                self.meter.settle(basis);
            }
            (self.meter_is_unsaved, self.checkpoint_due) = (false, host.elapsed() + CHECKPOINT_EVERY);
            host.write_checkpoint(&self.meter)?;
        }
        Ok(())
    }

    fn refresh_prices(&mut self, config: &Config, host: &mut impl Host) -> Result<()> {
        let corrected = host.read_corrections().map(|corrections| self.book.corrections = corrections);
        self.book_is_unsaved |= self.book.note_config(config, host.ledger(), host.now());
        for source in config.sources() {
            let product = Product::of(source, host.ledger());
            if !product.size.is_empty() && source.price.is_none() {
                self.look_up_if_due(source, &product, &config.currency, host);
            }
            if let Some(price) = source.price.or_else(|| self.book.rate(&config.currency, &product).latest())
            {
                self.current.prices.insert(source.name.clone(), price);
            } else if !self.failed.contains_key(&product) {
                self.current.awaited.insert(source.name.clone());
            }
        }
        if self.book_is_unsaved && self.book_is_writable {
            host.write_prices(&self.book)?;
            self.book_is_unsaved = false;
        }
        corrected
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
                self.book_is_unsaved |= self.book.note_unlisted(currency, product, host.now());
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
