//! What a meter shows: the spending of pools and accounts, day by day and further back month by month.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::account_tree::AccountTree;
use crate::amount::Amount;
use crate::prices::{PriceBook, Seller};
use crate::product::Product;
use crate::spread::{self, Pot};
use azbatch_core::config::Config;
use azbatch_core::model::{AccountSpending, DAY, Time};

/// The present rate of spending is the average of so many days before today, and today.
pub const RECENT_DAYS: u32 = 7;

/// One day, or several within a month.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Period {
    pub last_day: Time,
    /// By product. Each holds the spread days of VMs.
    pub pots: BTreeMap<usize, Pot>,
}

#[derive(Default)]
pub struct Reading {
    pub(crate) now: Time,
    /// When the first VM was allocated.
    pub(crate) first: Option<Time>,
    /// By their first instants.
    pub(crate) periods: BTreeMap<Time, Period>,
    pub(crate) products: Vec<Product>,
    /// The names of the pots' payers.
    pub(crate) accounts: Vec<String>,
}

impl Reading {
    /// The midnight since which the present rate is taken, and for how many of those hours there has been a cluster.
    pub fn recently(&self) -> (Time, f64) {
        let since = self.now.start_of_day() - DAY * RECENT_DAYS;
        (since, self.first.map_or(0.0, |first| first.max(since).hours_until(self.now)))
    }

    pub fn by_seller<'a>(&'a self, book: &'a PriceBook, since: Time) -> BTreeMap<Seller<'a>, Amount> {
        let mut sellers = BTreeMap::<_, Amount>::new();
        for (&product, pot) in self.since(since).flat_map(|(_, period)| &period.pots) {
            *sellers.entry(book.seller(&self.products[product])).or_default() += pot.total();
        }
        sellers
    }

    /// On the Batch pool and priority of a product, or else on all.
    pub fn spent(&self, book: &PriceBook, of: Option<&Product>, since: Time) -> Amount {
        let is_its = |product: &Product| of.is_none_or(|of| book.seller(of) == book.seller(product));
        let counts = Vec::from_iter(self.products.iter().map(is_its));
        let pots = self.since(since).flat_map(|(_, period)| &period.pots);
        pots.filter(|(product, _)| counts[**product]).map(|(_, pot)| pot.total()).sum()
    }

    /// What each account has been charged together with its sub-accounts, from the start of a month, a budget's
    /// `from` or a recent midnight.
    pub fn by_account(&self, book: &PriceBook, tree: &AccountTree, since: Time) -> HashMap<String, Amount> {
        let mut months = BTreeMap::<Time, BTreeMap<Seller, Pot>>::new();
        for (start, period) in self.since(since) {
            let pools = months.entry(start.start_of_month()).or_default();
            for (&product, pot) in &period.pots {
                pools.entry(book.seller(&self.products[product])).or_default().merge(pot);
            }
        }
        let mut all = Pot::default();
        months.into_values().for_each(|pools| all.merge(&spread::month(pools.into_values())));
        let mut accounts = HashMap::<_, Amount>::new();
        for (payer, amount) in all.charged {
            for account in tree.lineage(&self.accounts[payer as usize], Time(i64::MAX)) {
                *accounts.entry(account.to_owned()).or_default() += amount;
            }
        }
        accounts
    }

    /// The spending of each account that has a budget.
    pub fn budgeted(
        &self,
        config: &Config,
        book: &PriceBook,
        tree: &AccountTree,
    ) -> BTreeMap<String, AccountSpending> {
        let mut by_start = HashMap::new();
        let mut spent = |account: &str, since: Time| {
            let accounts = by_start.entry(since).or_insert_with(|| self.by_account(book, tree, since));
            accounts.get(account).map_or(0.0, |amount| amount.known_cost)
        };
        let mut budgeted = BTreeMap::new();
        for (name, budget) in &config.account_budgets {
            let (this_month, total) = (spent(name, self.now.start_of_month()), spent(name, budget.from));
            budgeted.insert(name.clone(), AccountSpending { this_month, total, ..Default::default() });
        }
        for account in tree.accounts() {
            for &above in &tree.lineage(account, Time(i64::MAX))[1..] {
                budgeted.get_mut(above).map(|it| it.sub_accounts.insert(account.to_owned()));
            }
        }
        budgeted
    }

    fn since(&self, since: Time) -> impl Iterator<Item = (&Time, &Period)> {
        self.periods.range(since..).take_while(|(start, _)| **start <= self.now)
    }
}
