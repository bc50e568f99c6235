//! One difference between two states.

use std::fmt;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::field::{Field, Kind};
use super::settings::{Entry, Name, Value};
use super::tree::{Association, State, User};

/// What happens to a [`Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// It is created.
    Add,
    /// Some of its values change. A move is a change of [`Field::Parent`].
    Modify,
    /// It is deleted.
    Delete,
}

/// What a change is about. The names that it has tell which:
///
/// | Names | Target |
/// |---|---|
/// | cluster | a cluster |
/// | cluster, account | an account |
/// | cluster, account, user and perhaps partition | a user's association |
/// | cluster, user | a user's default account and WCKeys |
/// | user | a user's admin level and coordinator roles |
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub(crate) cluster: Option<Name>,
    pub(crate) account: Option<Name>,
    pub(crate) partition: Option<Name>,
    pub(crate) user: Option<Name>,
}

/// The rows of the table at [`Target`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Cluster,
    Account,
    Association,
    User,
}

impl Target {
    pub(crate) fn of_cluster(cluster: &Name) -> Self {
        Self { cluster: Some(cluster.clone()), account: None, partition: None, user: None }
    }

    pub(crate) fn of_user(user: &Name) -> Self {
        Self { cluster: None, account: None, partition: None, user: Some(user.clone()) }
    }

    pub(crate) fn with_account(&self, account: &Name) -> Self {
        Self { account: Some(account.clone()), ..self.clone() }
    }

    pub(crate) fn with_user(&self, user: &Name) -> Self {
        Self { user: Some(user.clone()), ..self.clone() }
    }

    pub(crate) fn with_association(&self, user: &Name, association: &Association) -> Self {
        let (account, partition) = (Some(association.account.clone()), association.partition.clone());
        Self { cluster: self.cluster.clone(), account, partition, user: Some(user.clone()) }
    }

    /// The user in the cluster, apart from any account.
    pub(crate) fn user_alone(&self) -> Self {
        Self { account: None, partition: None, ..self.clone() }
    }

    pub(crate) fn user_in<'a>(&self, state: &'a State) -> Option<&'a User> {
        state.cluster(self.cluster()?)?.user(self.user()?)
    }

    pub(crate) fn level(&self) -> Level {
        match (&self.account, &self.user) {
            (None, None) => Level::Cluster,
            (Some(_), None) => Level::Account,
            (Some(_), Some(_)) => Level::Association,
            (None, Some(_)) => Level::User,
        }
    }

    /// The cluster's name.
    pub fn cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    /// The account's name.
    pub fn account(&self) -> Option<&str> {
        self.account.as_deref()
    }

    /// The user's name.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The partition's name.
    pub fn partition(&self) -> Option<&str> {
        self.partition.as_deref()
    }
}

/// Such as `user odalys in tides (partition gpu) on heron`.
impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.user(), self.account()) {
            (Some(user), Some(account)) => write!(out, "user {user} in {account}")?,
            (Some(user), None) => write!(out, "user {user}")?,
            (None, Some(account)) => write!(out, "account {account}")?,
            (None, None) => return write!(out, "cluster {}", self.cluster().unwrap_or_default()),
        }
        self.partition().map_or(Ok(()), |partition| write!(out, " (partition {partition})"))?;
        self.cluster().map_or(Ok(()), |cluster| write!(out, " on {cluster}"))
    }
}

/// One value that changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub(crate) field: Field,
    pub(crate) resource: Option<Name>,
    pub(crate) old: Option<Value>,
    pub(crate) new: Option<Value>,
}

impl Difference {
    pub(crate) fn of(field: Field, old: Option<&Value>, new: Option<&Value>) -> Self {
        Self { field, resource: None, old: old.cloned(), new: new.cloned() }
    }

    pub(crate) fn entry(&self) -> Entry<'_> {
        (self.field, self.resource(), self.after())
    }

    /// Its key.
    pub fn field(&self) -> Field {
        self.field
    }

    /// The resource, if the field is a TRES list.
    pub fn resource(&self) -> Option<&str> {
        self.resource.as_deref()
    }

    /// The value now, if it is set.
    pub fn before(&self) -> Option<&Value> {
        self.old.as_ref()
    }

    /// The value that it gets, unless it is cleared.
    pub fn after(&self) -> Option<&Value> {
        self.new.as_ref()
    }
}

/// Something to create, change or delete. It serializes as an entry of `accounts sync --json`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) action: Action,
    pub(crate) target: Target,
    pub(crate) differences: Vec<Difference>,
}

impl Change {
    pub(crate) fn modify(target: Target, differences: Vec<Difference>) -> Option<Self> {
        (!differences.is_empty()).then_some(Self { action: Action::Modify, target, differences })
    }

    pub(crate) fn delete(target: Target) -> Self {
        Self { action: Action::Delete, target, differences: Vec::new() }
    }

    pub(crate) fn difference(&self, field: Field) -> Option<&Difference> {
        self.differences.iter().find(|difference| difference.field == field)
    }

    /// The value that this gives a field.
    pub(crate) fn after(&self, field: Field) -> Option<&Value> {
        self.difference(field)?.after()
    }

    /// What happens.
    pub fn action(&self) -> Action {
        self.action
    }

    /// To what.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The values that change: all that are given when adding, and none when deleting.
    pub fn differences(&self) -> &[Difference] {
        &self.differences
    }
}

/// A line that starts with `+`, `~` or `-`, and an indented one for each value.
impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.action {
            Action::Add => '+',
            Action::Modify => '~',
            Action::Delete => '-',
        };
        write!(out, "{sign} {}", self.target)?;
        let show = |value: Option<&Value>| value.map_or("(unset)".to_owned(), Value::to_string);
        for difference in &self.differences {
            write!(out, "\n    {}", difference.field)?;
            difference.resource().map_or(Ok(()), |resource| write!(out, ".{resource}"))?;
            match self.action {
                Action::Add => write!(out, ": {}", show(difference.after()))?,
                _ => write!(out, ": {} -> {}", show(difference.before()), show(difference.after()))?,
            }
        }
        Ok(())
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("action", &self.action)?;
        map.serialize_entry("cluster", &self.target.cluster())?;
        map.serialize_entry("account", &self.target.account())?;
        map.serialize_entry("user", &self.target.user())?;
        map.serialize_entry("partition", &self.target.partition())?;
        map.serialize_entry("fields", &self.differences)?;
        map.end()
    }
}

impl Serialize for Difference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let plain = |value: &Value| match (value.number(), self.field.kind()) {
            (Some(number), _) => serde_json::Value::from(number),
            (None, Kind::Names | Kind::QosList) => value.items().collect(),
            (None, _) => value.text().into(),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("field", self.field.name())?;
        map.serialize_entry("tres", &self.resource())?;
        map.serialize_entry("before", &self.before().map(plain))?;
        map.serialize_entry("after", &self.after().map(plain))?;
        map.end()
    }
}
