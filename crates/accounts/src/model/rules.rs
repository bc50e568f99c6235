//! What a site keeps out of the sync.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::error::{Error, quoted};
use super::field::{Field, Kind};
use super::settings::ROOT;
use super::tree::{Cluster, State};
use azbatch_core::tres;

/// A kind of change to leave out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Skip {
    /// Creates no cluster, nor anything in one that is missing.
    CreateCluster,
    /// Deletes no cluster, even if that is forced.
    DeleteCluster,
    /// Creates no account, nor the users of one that is missing.
    CreateAccount,
    /// Deletes no account, nor the users of one that is surplus.
    DeleteAccount,
    /// Adds no user to an account.
    CreateUser,
    /// Takes no user out of an account, unless the account itself is deleted.
    DeleteUser,
    /// Does not compare the limits of clusters.
    ClusterSpecs,
    /// Compares only the parents of accounts.
    AccountSpecs,
    /// Does not compare the limits, defaults and roles of users.
    UserSpecs,
}

const SKIPS: [(&str, Skip); 9] = [
    ("create-cluster", Skip::CreateCluster),
    ("delete-cluster", Skip::DeleteCluster),
    ("create-account", Skip::CreateAccount),
    ("delete-account", Skip::DeleteAccount),
    ("create-user", Skip::CreateUser),
    ("delete-user", Skip::DeleteUser),
    ("cluster-specs", Skip::ClusterSpecs),
    ("account-specs", Skip::AccountSpecs),
    ("user-specs", Skip::UserSpecs),
];

/// Reads names such as `delete-user`, in any case and with `_` for `-`.
impl FromStr for Skip {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = SKIPS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text.replace('_', "-")));
        found.map(|&(_, skip)| skip).ok_or_else(|| {
            Error::new(format!(
                "cannot skip {}; choose from {}",
                quoted(text),
                SKIPS.map(|(name, _)| name).join(", ")
            ))
        })
    }
}

/// The default makes every change but the deletion of a cluster.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    skips: BTreeSet<Skip>,
    force_delete_cluster: bool,
    fields: Vec<(Field, Option<String>)>,
    pub(crate) clusters: BTreeSet<String>,
    pub(crate) accounts: BTreeSet<String>,
    pub(crate) users: BTreeSet<String>,
}

impl Rules {
    /// Leaves out a kind of change.
    pub fn skip(&mut self, skip: Skip) -> &mut Self {
        self.skips.insert(skip);
        self
    }

    /// Deletes the clusters that the desired state does not name, except those that hold an ignored
    /// account or user. Otherwise they are left alone.
    pub fn force_delete_cluster(&mut self) -> &mut Self {
        self.force_delete_cluster = true;
        self
    }

    /// Does not compare a field, such as `Fairshare`, or one resource of it, such as
    /// `GrpTRESMins.billing`. It is still set on what is created.
    ///
    /// # Errors
    /// An unknown field, or a resource of one that is not a TRES list.
    pub fn ignore_field(&mut self, field: &str) -> Result<&mut Self, Error> {
        let (key, resource) =
            field.split_once('.').map_or((field, None), |(key, resource)| (key, Some(resource)));
        let (field, implied) = Field::look_up(key).map_err(Error::new)?;
        let resource = match resource {
            None if field == Field::Partition => {
                return Err(Error::new("Partition cannot be ignored: it tells a user's associations apart"));
            }
            None => implied.map(str::to_owned),
            Some(name) if field.kind() == Kind::Resources => Some(resource_name(name)?),
            Some(name) => {
                return Err(Error::new(format!("{field} is not a TRES list, so it has no {}", quoted(name))));
            }
        };
        self.fields.push((field, resource));
        Ok(self)
    }

    /// Never creates, changes or deletes this cluster or anything in it.
    pub fn ignore_cluster(&mut self, name: &str) -> &mut Self {
        self.clusters.insert(name.trim().to_ascii_lowercase());
        self
    }

    /// Leaves this account and everything below it as they are. The steps for a move or a QOS change
    /// above it may alter them briefly, and then put them back.
    pub fn ignore_account(&mut self, name: &str) -> &mut Self {
        self.accounts.insert(name.trim().to_ascii_lowercase());
        self
    }

    /// Leaves this user as it is, and keeps each account that holds the user. The steps for a QOS change
    /// above may alter the user's associations briefly, and then put them back.
    pub fn ignore_user(&mut self, name: &str) -> &mut Self {
        self.users.insert(name.trim().to_ascii_lowercase());
        self
    }

    /// Takes a flag of ColdFront's `slurm_sync`, such as `skip_delete_user`, `force_delete_cluster`,
    /// `ignore_fairshare` or `ignore_grptresmins_cpu`.
    #[doc(hidden)]
    pub fn flag(&mut self, flag: &str) -> Result<&mut Self, Error> {
        match flag.trim().to_ascii_lowercase().split_once(['_', '-']) {
            Some(("skip", what)) => Ok(self.skip(what.parse()?)),
            Some(("force", "delete_cluster" | "delete-cluster")) => Ok(self.force_delete_cluster()),
            Some(("ignore", field)) => self.ignore_field(&field.replacen(['_', '-'], ".", 1)),
            _ => Err(Error::new(format!(
                "unknown flag {}; write skip_…, ignore_FIELD, ignore_FIELD_TRES or force_delete_cluster",
                quoted(flag)
            ))),
        }
    }

    pub(crate) fn skips(&self, skip: Skip) -> bool {
        self.skips.contains(&skip)
    }

    pub(crate) fn deletes_clusters(&self) -> bool {
        self.force_delete_cluster && !self.skips(Skip::DeleteCluster)
    }

    /// Root does not count: it is in every cluster.
    pub(crate) fn ignores_part_of(&self, cluster: &Cluster) -> bool {
        self.accounts.iter().any(|name| cluster.account(name).is_some())
            || self.users.iter().any(|name| name != ROOT && cluster.user(name).is_some())
    }

    /// A note for each ignored name that neither state has, since a misspelled one protects nothing.
    pub(crate) fn unmatched(&self, states: [&State; 2]) -> Vec<String> {
        let clusters = || states.into_iter().flat_map(State::clusters);
        let mut notes = Vec::new();
        let mut check = |kind, names: &BTreeSet<String>, has: fn((&str, &Cluster), &str) -> bool| {
            for name in names.iter().filter(|name| !clusters().any(|cluster| has(cluster, name))) {
                notes.push(format!("there is no {kind} {} to ignore; is it misspelled?", quoted(name)));
            }
        };
        check("cluster", &self.clusters, |(own, _), name| own == name);
        check("account", &self.accounts, |(_, cluster), name| cluster.has_account(name));
        check("user", &self.users, |(_, cluster), name| name == ROOT || cluster.user(name).is_some());
        notes
    }

    pub(crate) fn ignores(&self, field: Field, resource: Option<&str>) -> bool {
        self.fields
            .iter()
            .any(|(ignored, only)| *ignored == field && (only.is_none() || only.as_deref() == resource))
    }
}

fn resource_name(name: &str) -> Result<String, Error> {
    match tres::canonical_name(name) {
        Ok(known) if name.contains('/') || !known.contains('/') => Ok(known.into_owned()),
        _ => {
            Err(Error::new(format!("unknown TRES {}; write it like cpu, billing or gres/gpu", quoted(name))))
        }
    }
}
