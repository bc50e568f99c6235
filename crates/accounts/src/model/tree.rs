//! Clusters, their trees of accounts, and the users in those.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::error::{Error, quoted};
use super::field::Field;
use super::settings::{Name, ROOT, Settings, lower_case};

/// What Slurm's database holds, or should hold. Names are given in lower case, except by [`User::name`],
/// and are looked up in any case.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub(crate) clusters: BTreeMap<Name, Cluster>,
    pub(crate) warnings: Vec<Error>,
}

impl State {
    /// What was read but is doubtful, such as two values for one key.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The cluster of this name.
    pub fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.clusters.get(&*lower_case(name))
    }

    /// Every cluster, by name.
    pub fn clusters(&self) -> impl Iterator<Item = (&str, &Cluster)> {
        self.clusters.iter().map(|(name, cluster)| (&**name, cluster))
    }

    /// Takes out what a file may not hold, for writing one, and gives a note on each.
    #[doc(hidden)]
    pub fn remove_unsafe(&mut self) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, cluster) in &mut self.clusters {
            notes.extend(cluster.unsafe_notes(name));
            // What is below such an account is not written, as root no longer leads to it.
            cluster.accounts.retain(|name, _| !cluster.unsafe_accounts.contains(name));
            cluster.users.retain(|name, _| !cluster.unsafe_users.contains(name));
        }
        notes
    }
}

/// One cluster. The account `root` is not among its accounts: the cluster's settings are root's.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub(crate) settings: Settings,
    pub(crate) accounts: BTreeMap<Name, Account>,
    pub(crate) users: BTreeMap<Name, User>,
    /// Those of Slurm's records that hold a name which no command can safely spell.
    pub(crate) unsafe_accounts: BTreeSet<Name>,
    pub(crate) unsafe_users: BTreeSet<Name>,
}

impl Cluster {
    /// The limits at the top of the tree.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The account of this name.
    pub fn account(&self, name: &str) -> Option<&Account> {
        self.accounts.get(&*lower_case(name))
    }

    /// Every account, each after its parent.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &Account)> {
        self.top_down().into_iter().map(|name| (&**name, &self.accounts[name]))
    }

    /// The user of this name.
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(&*lower_case(name))
    }

    /// Every user, by name.
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values()
    }

    pub(crate) fn top_down(&self) -> Vec<&Name> {
        top_down(self.accounts.iter().map(|(name, account)| (name, &account.parent)))
    }

    pub(crate) fn unsafe_notes(&self, cluster: &str) -> impl Iterator<Item = String> {
        let accounts = self.unsafe_accounts.iter().map(|name| ("account", name));
        accounts.chain(self.unsafe_users.iter().map(|name| ("user", name))).map(move |(kind, name)| {
            format!(
                "{kind} {} on {cluster} is ignored, as its record holds a name that sacctmgr may misread",
                quoted(name)
            )
        })
    }

    pub(crate) fn has_account(&self, name: &str) -> bool {
        name == ROOT || self.accounts.contains_key(name)
    }
}

/// Accounts in an order in which each follows its parent. Those that root does not lead to are left out.
pub(crate) fn top_down<'a>(parents: impl Iterator<Item = (&'a Name, &'a Name)>) -> Vec<&'a Name> {
    let mut children: HashMap<&str, Vec<&Name>> = HashMap::new();
    for (name, parent) in parents {
        children.entry(parent).or_default().push(name);
    }
    let top = children.remove(ROOT).unwrap_or_default();
    breadth_first(top, |name| children.remove(&***name).unwrap_or_default())
}

/// `order`, followed by everything below its items, each after its parent.
pub(crate) fn breadth_first<T, I: IntoIterator<Item = T>>(
    mut order: Vec<T>,
    mut children: impl FnMut(&T) -> I,
) -> Vec<T> {
    let mut visited = 0;
    while let Some(item) = order.get(visited) {
        order.extend(children(item));
        visited += 1;
    }
    order
}

/// An account in one cluster.
#[derive(Clone, Debug)]
pub struct Account {
    pub(crate) parent: Name,
    pub(crate) settings: Settings,
}

impl Account {
    /// The account above it, which may be `root`.
    pub fn parent(&self) -> &str {
        &self.parent
    }

    /// Its limits, and its `Description` and `Organization`, which all clusters share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}

/// A user in one cluster.
#[derive(Clone, Debug)]
pub struct User {
    pub(crate) name: Name,
    pub(crate) settings: Settings,
    /// Sorted by account and partition.
    pub(crate) associations: Vec<Association>,
    /// The account under which the file names the user first.
    pub(crate) first_account: Name,
}

impl User {
    /// The name as the file spells it, since slurmdbd can be set to keep its case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `DefaultAccount` and WCKeys, and `AdminLevel` and `Coordinator`, which all clusters share.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The user's associations, by account and then by partition.
    pub fn associations(&self) -> impl Iterator<Item = &Association> {
        self.associations.iter()
    }

    /// The association with this account and partition.
    pub fn association(&self, account: &str, partition: Option<&str>) -> Option<&Association> {
        let index = self.position(&lower_case(account), partition.map(lower_case).as_deref()).ok()?;
        Some(&self.associations[index])
    }

    pub(crate) fn position(&self, account: &str, partition: Option<&str>) -> Result<usize, usize> {
        self.associations
            .binary_search_by(|held| (held.account(), held.partition()).cmp(&(account, partition)))
    }

    pub(crate) fn default_account(&self) -> Option<&str> {
        self.settings.get(Field::DefaultAccount)?.text()
    }
}

/// A user's place in an account, for one partition or for all.
#[derive(Clone, Debug)]
pub struct Association {
    pub(crate) account: Name,
    pub(crate) partition: Option<Name>,
    pub(crate) settings: Settings,
}

impl Association {
    /// The account.
    pub fn account(&self) -> &str {
        &self.account
    }

    /// The partition, if it is for only one.
    pub fn partition(&self) -> Option<&str> {
        self.partition.as_deref()
    }

    /// Its limits.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
