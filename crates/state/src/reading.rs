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
    /// Today's time of each VM that may yet run its first job of the day, with its product. It is in `periods` too.
    pub(crate) undecided: Vec<(usize, Amount)>,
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
        // One account's boot must not use up the budgets of others meanwhile.
        if let Some(pools) = months.get_mut(&self.now.start_of_month()) {
            for &(product, amount) in &self.undecided {
                pools.entry(book.seller(&self.products[product])).and_modify(|pot| pot.left += amount * -1.0);
            }
        }
        let mut accounts = HashMap::<_, Amount>::new();
        for (start, pools) in months {
            // As in the month's statement, so that moving an account takes no closed month along.
            let end = (start + DAY * 32).start_of_month();
            for (payer, amount) in spread::month(pools.into_values()).charged {
                for account in tree.lineage(&self.accounts[payer as usize], end) {
                    *accounts.entry(account.to_owned()).or_default() += amount;
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_that_is_moved_takes_no_closed_month_along() {
        let (january, february) = (Time(0), Time(0) + DAY * 31);
        let mut tree = AccountTree::default();
        tree.note([("optics".into(), "physics".into())].into(), january);
        tree.note([("optics".into(), "bio".into())].into(), february + DAY);
        let period = |last_day, hours| {
            let mut pot = Pot::default();
            pot.add(Some(0), Amount { hours, ..Amount::default() });
            (last_day, Period { last_day, pots: [(0, pot)].into() })
        };
        let reading = Reading {
            now: february + DAY * 2,
            periods: [period(january, 3.0), period(february, 4.0)].into(),
            products: vec![Product::new("a", None, "size", Default::default())],
            accounts: vec!["optics".into()],
            ..Reading::default()
        };
        let accounts = reading.by_account(&PriceBook::default(), &tree, january);
        assert_eq!(["optics", "physics", "bio"].map(|name| accounts[name].hours), [7.0, 3.0, 4.0]);
    }
}
