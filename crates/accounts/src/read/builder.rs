//! Gathers records into a [`State`], and checks that they form trees.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::values::{Values, check_name, is_unsafe};
use crate::model::{
    Account, Association, Cluster, Error, Field, Key, Kind, Name, ROOT, Scope, Settings, State, User, Value,
    lower_case,
};
use azbatch_core::tres;

/// A key and its value, as written. The key of `QOS+=a` is `QOS+`.
pub(super) type Pair<'a> = (&'a str, Cow<'a, str>);

const MOST_WARNINGS: usize = 20;
/// Dumps show it on the line of a cluster. It is no part of any association.
const UNSYNCED_KEY: &str = "Classification";

/// One value of the record in hand. `None` clears it.
type Entry = (Field, Option<Name>, Option<Value>);

pub(super) struct Builder {
    pub author: Author,
    state: State,
    values: Values,
    keys: HashMap<String, Key>,
    /// Where the record in hand starts.
    pub line: usize,
    cluster: Option<Name>,
    /// Each use of an account as a parent: cluster, account and line. It may be defined further down.
    parents: Vec<(Name, Name, usize)>,
}

impl Builder {
    pub fn new(author: Author) -> Self {
        let (state, values, keys) = Default::default();
        Self { author, state, values, keys, line: 0, cluster: None, parents: Vec::new() }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::at(self.line, message)
    }

    /// Starts a cluster, or returns to one, and gives its root account.
    pub fn cluster(&mut self, name: &str, pairs: &[Pair]) -> Result<Name, Error> {
        let name = self.name(name)?;
        self.state.clusters.entry(name.clone()).or_default();
        self.cluster = Some(name);
        let entries = self.entries(pairs, "a cluster", &[Scope::Limit])?;
        self.store(|cluster| merge(&mut cluster.settings, entries))?;
        self.name(ROOT)
    }

    pub fn parent(&mut self, name: &str) -> Result<Name, Error> {
        let name = self.account_name(name)?;
        let cluster = self.cluster.clone().ok_or_else(|| self.error(NO_CLUSTER))?;
        self.parents.push((cluster, name.clone(), self.line));
        Ok(name)
    }

    /// Adds an account under `parent`, or under the one that its `Parent` key names.
    pub fn account(&mut self, name: &str, parent: &Name, pairs: &[Pair]) -> Result<Name, Error> {
        let name = self.account_name(name)?;
        let mut entries = self.entries(pairs, "an account", &[Scope::Limit, Scope::Account])?;
        let parent = match take(&mut entries, Field::Parent) {
            Some(named) => self.parent(&named.to_string())?,
            None => parent.clone(),
        };
        if &*name == ROOT {
            if &*parent != ROOT {
                return Err(self.error(format!("the account root cannot be under {parent}; remove the line")));
            }
            entries.retain(|(field, ..)| field.scope() == Scope::Limit);
            return self.store(|cluster| merge(&mut cluster.settings, entries)).map(|()| name);
        }
        let new = Account { parent: parent.clone(), settings: Settings::default() };
        let mut first_parent = parent.clone();
        self.store(|cluster| {
            cluster.unsafe_accounts.extend(is_unsafe(&name).then(|| name.clone()));
            let account = cluster.accounts.entry(name.clone()).or_insert(new);
            first_parent = account.parent.clone();
            merge(&mut account.settings, entries)
        })?;
        if first_parent != parent {
            let problem = format!("the account {name} is under both {first_parent} and {parent}; keep one");
            return Err(self.error(problem));
        }
        Ok(name)
    }

    pub fn user(&mut self, name: &str, account: &Name, pairs: &[Pair]) -> Result<(), Error> {
        if self.author == Author::Person {
            let spelled = check_name(name).map_err(|problem| self.error(problem))?;
            return self.association(spelled, account, pairs);
        }
        let safe: Vec<_> = pairs.iter().filter(|pair| !self.holds_unsafe_name(pair)).cloned().collect();
        if is_unsafe(name) || safe.len() < pairs.len() {
            self.store(|cluster| {
                cluster.unsafe_users.insert(lower_case(name).into());
                None
            })?;
        }
        self.association(name, account, &safe)
    }

    fn holds_unsafe_name(&mut self, (key, text): &Pair) -> bool {
        !text.is_empty()
            && match self.key(key).map(|(field, _)| field.kind()) {
                Ok(Kind::Name) => is_unsafe(text),
                Ok(Kind::Names) => text.split(',').any(is_unsafe),
                _ => false,
            }
    }

    fn association(&mut self, spelled: &str, account: &Name, pairs: &[Pair]) -> Result<(), Error> {
        let mut entries = self.entries(pairs, "a user", &[Scope::Limit, Scope::Membership, Scope::User])?;
        let partition =
            take(&mut entries, Field::Partition).map(|name| self.name(&name.to_string())).transpose()?;
        self.store(|cluster| {
            let key = Name::from(lower_case(spelled));
            let user = cluster.users.entry(key).or_insert_with_key(|key| User {
                name: if **key == *spelled { key.clone() } else { spelled.into() },
                settings: Settings::default(),
                associations: Vec::with_capacity(1),
                first_account: account.clone(),
            });
            let index = user.position(account, partition.as_deref()).unwrap_or_else(|index| {
                let new = Association { account: account.clone(), partition, settings: Settings::default() };
                user.associations.insert(index, new);
                index
            });
            let own =
                merge(&mut user.settings, entries.extract_if(.., |(field, ..)| field.scope() == Scope::User));
            merge(&mut user.associations[index].settings, entries).or(own)
        })
    }

    pub fn finish(self) -> Result<State, Error> {
        let clusters = &self.state.clusters;
        let rooted: HashMap<_, HashSet<_>> =
            clusters.iter().map(|(name, cluster)| (name, cluster.top_down().into_iter().collect())).collect();
        let adrift = || {
            self.parents
                .iter()
                .filter(|(cluster, name, _)| &**name != ROOT && !rooted[cluster].contains(name))
        };
        if let Some((cluster, name, line)) =
            adrift().find(|(cluster, name, _)| !clusters[cluster].has_account(name))
        {
            return Err(Error::at(
                *line,
                format!("the parent {name} is not an account of {cluster} in this file; add it"),
            ));
        }
        match adrift().next() {
            Some((cluster, name, line)) => Err(Error::at(*line, describe_cycle(&clusters[cluster], name))),
            None => Ok(self.state),
        }
    }

    fn name(&mut self, text: &str) -> Result<Name, Error> {
        self.values.name(text).map_err(|problem| self.error(problem))
    }

    fn account_name(&mut self, text: &str) -> Result<Name, Error> {
        if self.author == Author::Slurm && is_unsafe(text) {
            return Ok(lower_case(text).into());
        }
        self.name(text)
    }

    /// Edits the present cluster. `edit` gives any field of which it replaced an earlier value.
    fn store(&mut self, edit: impl FnOnce(&mut Cluster) -> Option<Field>) -> Result<(), Error> {
        let cluster = self.cluster.as_ref().and_then(|name| self.state.clusters.get_mut(name));
        if let Some(field) = edit(cluster.ok_or_else(|| Error::at(self.line, NO_CLUSTER))?) {
            self.warn(format!("{field} is given two values; the later one counts"));
        }
        Ok(())
    }

    fn warn(&mut self, message: String) {
        if self.state.warnings.len() < MOST_WARNINGS {
            self.state.warnings.push(self.error(message));
        }
    }

    fn entries(&mut self, pairs: &[Pair], record: &str, scopes: &[Scope]) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::with_capacity(pairs.len());
        for (key, text) in pairs {
            if key.eq_ignore_ascii_case(UNSYNCED_KEY) {
                continue;
            }
            let (key, sign) = key.split_at(key.len() - usize::from(key.ends_with(['+', '-'])));
            let (field, resource) = match self.key(key.trim_end()) {
                Err(_) if self.author == Author::Slurm => continue,
                found => found.map_err(|problem| self.error(problem))?,
            };
            if !scopes.contains(&field.scope()) {
                return Err(self.error(format!("{record} has no {field}; remove it")));
            }
            self.read_value((field, resource), sign, text.trim(), &mut entries)
                .map_err(|problem| self.error(format!("{field}: {problem}")))?;
        }
        Ok(entries)
    }

    fn key(&mut self, key: &str) -> Result<Key, String> {
        if let Some(&known) = self.keys.get(key) {
            return Ok(known);
        }
        Field::look_up(key).inspect(|&found| _ = self.keys.insert(key.to_owned(), found))
    }

    fn read_value(
        &mut self,
        key: Key,
        sign: &str,
        text: &str,
        entries: &mut Vec<Entry>,
    ) -> Result<(), String> {
        let (field, resource) = key;
        let text: Cow<str> = match (resource, sign) {
            _ if text.is_empty() => return Ok(()),
            (Some(resource), "") => format!("{resource}={text}").into(),
            (None, "") => text.into(),
            _ if field == Field::Qos => {
                text.split(',').map(|name| format!("{sign}{},", name.trim())).collect()
            }
            _ => return Err(format!("only QOS takes {sign}=; write =")),
        };
        if field.kind() == Kind::Resources {
            for entry in tres::split(&text) {
                let (resource, amount) = self.values.resource(entry)?;
                entries.push((field, Some(resource), amount));
            }
        } else {
            entries.push((field, None, self.values.value(field, &text)?));
        }
        Ok(())
    }
}

const NO_CLUSTER: &str = "no cluster has been named yet; put a line like \"Cluster - name\" first";

fn take(entries: &mut Vec<Entry>, wanted: Field) -> Option<Value> {
    entries.extract_if(.., |(field, ..)| *field == wanted).last()?.2
}

/// Lists add up, and of other values the last counts, as in `sacctmgr load`. Gives a field that lost one.
fn merge(settings: &mut Settings, entries: impl IntoIterator<Item = Entry>) -> Option<Field> {
    let mut replaced = None;
    for (field, resource, value) in entries {
        match (field.kind(), settings.get(field)) {
            (kind @ (Kind::Names | Kind::QosList), Some(earlier)) => {
                let items = earlier.items().chain(value.iter().flat_map(Value::items));
                let list =
                    if kind == Kind::Names { Value::from_items(items) } else { Value::from_qos(items) };
                settings.set(field, None, list);
            }
            _ => {
                let earlier = settings.set(field, resource, value.clone());
                replaced = replaced.or((earlier.is_some() && earlier != value).then_some(field));
            }
        }
    }
    replaced
}

/// `start` exists and root does not lead to it, so its parents lead into a cycle.
fn describe_cycle(cluster: &Cluster, start: &str) -> String {
    let parent = |name: &&str| cluster.account(name).map(Account::parent);
    let mut seen = HashSet::new();
    let first = std::iter::successors(Some(start), parent).find(|&name| !seen.insert(name)).unwrap_or(start);
    let others = std::iter::successors(parent(&first), parent).take_while(|&name| name != first).take(10);
    let ring: Vec<_> = [first].into_iter().chain(others).chain([first]).collect();
    format!("accounts form a cycle: {}; put one of them under root", ring.join(" is under "))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    Person,
    /// `sacctmgr dump`. A key that we do not know is then a newer release's, and no mistake.
    Slurm,
}
