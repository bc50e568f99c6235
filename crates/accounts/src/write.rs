//! A [`State`] as text, and the `Key=value` pairs that commands share with it.

use std::collections::HashMap;
use std::fmt::Write;

use toml_writer::{ToTomlKey, ToTomlValue};

use crate::model::{Association, Cluster, Entry, Field, Kind, ROOT, Setting, State, User};

/// One text for each field, in the form that every release of sacctmgr reads correctly: whole minutes
/// and whole MiB. The entries of a TRES list must be next to each other.
pub(super) fn pairs<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<(Field, String)> {
    let mut pairs: Vec<(Field, String)> = Vec::new();
    for (field, resource, value) in entries {
        let mut text = match pairs.pop_if(|(last, _)| *last == field) {
            Some((_, earlier)) => earlier + ",",
            None => String::new(),
        };
        if let Some(resource) = resource {
            text.extend([resource, "="]);
        }
        match value {
            Some(value) => _ = write!(text, "{value}"),
            None if field == Field::Qos => {}
            None => text.push_str("-1"),
        }
        pairs.push((field, text));
    }
    pairs
}

fn entry(setting: &Setting) -> Entry<'_> {
    (setting.field, setting.resource(), Some(&setting.value))
}

/// One line of the flat format.
pub(super) fn record(title: &str, name: &str, pairs: impl IntoIterator<Item = (Field, String)>) -> String {
    let mut line = format!("{title} - '{name}'");
    for (field, text) in pairs {
        let quote = if text.bytes().all(|byte| byte.is_ascii_digit()) { "" } else { "'" };
        let _ = write!(line, ":{field}={quote}{text}{quote}");
    }
    line.replace('#', "\\#") + "\n"
}

impl State {
    /// The state in the flat format. With one cluster, `sacctmgr load` reads it too.
    pub fn to_flat(&self) -> String {
        let mut text = String::new();
        for (name, cluster) in self.clusters() {
            text += &record("Cluster", name, pairs(cluster.settings.iter().map(entry)));
            let mut blocks: HashMap<&str, String> = HashMap::new();
            for (account, members) in members(cluster) {
                let lines = members
                    .into_iter()
                    .map(|(user, held)| record("User", user.name(), user_pairs(user, held)));
                blocks.insert(account, lines.collect());
            }
            for (name, account) in cluster.accounts() {
                *blocks.entry(account.parent()).or_default() +=
                    &record("Account", name, pairs(account.settings.iter().map(entry)));
            }
            for parent in [ROOT].into_iter().chain(cluster.accounts().map(|(name, _)| name)) {
                if let Some(block) = blocks.get(parent) {
                    text.extend([&record("Parent", parent, []), block].map(String::as_str));
                }
            }
        }
        text
    }

    /// The state as TOML.
    pub fn to_toml(&self) -> String {
        let mut text = String::new();
        for (name, cluster) in self.clusters() {
            let members = members(cluster);
            let mut table = |path: String, account: &str, pairs: Vec<(Field, String)>| {
                let _ = writeln!(text, "{}[{path}]", if text.is_empty() { "" } else { "\n" });
                text.extend(pairs.into_iter().map(|pair| toml_pair(pair) + "\n"));
                if let Some(members) = members.get(account) {
                    text += "users = [\n";
                    for (user, held) in members {
                        let keys: String =
                            user_pairs(user, held).map(|pair| format!(", {}", toml_pair(pair))).collect();
                        let _ = writeln!(text, "  {{ name = {}{keys} }},", user.name().to_toml_value());
                    }
                    text += "]\n";
                }
            };
            let path = format!("clusters.{}", name.to_toml_key());
            table(path.clone(), ROOT, pairs(cluster.settings.iter().map(entry)));
            for (name, account) in cluster.accounts() {
                let mut keys = vec![(Field::Parent, account.parent().to_owned())];
                keys.extend(pairs(account.settings.iter().map(entry)));
                table(format!("{path}.accounts.{}", name.to_toml_key()), name, keys);
            }
        }
        text
    }
}

fn members(cluster: &Cluster) -> HashMap<&str, Vec<(&User, &Association)>> {
    let mut members: HashMap<_, Vec<_>> = HashMap::new();
    for user in cluster.users() {
        for association in user.associations() {
            members.entry(association.account()).or_default().push((user, association));
        }
    }
    members
}

fn user_pairs(user: &User, association: &Association) -> impl Iterator<Item = (Field, String)> {
    let partition = association.partition().map(|name| (Field::Partition, name.to_owned()));
    partition.into_iter().chain(pairs(user.settings.iter().chain(association.settings.iter()).map(entry)))
}

fn toml_pair((field, text): (Field, String)) -> String {
    let value = match field.kind() {
        Kind::Count | Kind::Minutes | Kind::Share if text.parse::<u64>().is_ok() => text,
        Kind::Names | Kind::QosList => text.split(',').collect::<Vec<_>>().to_toml_value(),
        Kind::Resources => {
            let limits = text.split(',').filter_map(|entry| entry.split_once('='));
            let limits: Vec<_> =
                limits.map(|(name, amount)| format!("{} = {amount}", name.to_toml_key())).collect();
            format!("{{ {} }}", limits.join(", "))
        }
        _ => text.to_toml_value(),
    };
    format!("{field} = {value}")
}
