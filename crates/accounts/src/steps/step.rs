//! One `sacctmgr` command. Each names its cluster and partition, since sacctmgr otherwise applies it to all.

use std::borrow::Cow;
use std::fmt;

use crate::model::{Action, Change, Difference, Field, Level, ROOT, Target, Value};
use crate::write;

/// One `sacctmgr` command. It is displayed as a line for a POSIX shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step<'a> {
    pub(super) change: Cow<'a, Change>,
    pub(super) all_partitions: bool,
}

impl Step<'_> {
    pub(super) fn owned(change: Change) -> Self {
        Self { change: Cow::Owned(change), all_partitions: false }
    }

    /// What this command changes. When a user leaves a cluster, one command deletes all partitions of
    /// their default account, and its target names none.
    pub fn change(&self) -> &Change {
        &self.change
    }

    /// A step that changes one field of `target`.
    pub(super) fn setting(target: Target, field: Field, old: Option<&Value>, new: Option<&Value>) -> Self {
        Self::owned(Change {
            action: Action::Modify,
            target,
            differences: vec![Difference::of(field, old, new)],
        })
    }

    /// The arguments for `sacctmgr`, without `-i`. They need no quoting.
    pub fn arguments(&self) -> Vec<String> {
        self.arguments_for(self.change.target.user().unwrap_or_default())
    }

    /// The same command for other users, separated by commas.
    pub(crate) fn arguments_for(&self, users: &str) -> Vec<String> {
        let Change { action, target, differences } = &*self.change;
        let needs_partition = *action != Action::Add && !self.all_partitions;
        let cluster = target.cluster().map(|name| format!("cluster={name}"));
        let account = target.account().unwrap_or(ROOT);
        let (entity, mut selection) = match (target.level(), action) {
            (Level::Cluster, Action::Add | Action::Delete) => {
                ("cluster", vec![format!("name={}", target.cluster().unwrap_or_default())])
            }
            // A cluster's limits go through its root account, as `modify cluster` refuses some of them.
            (Level::Cluster | Level::Account, _) => {
                ("account", [format!("name={account}")].into_iter().chain(cluster).collect())
            }
            (Level::Association | Level::User, _) => {
                ("user", [format!("name={users}")].into_iter().chain(cluster).collect())
            }
        };
        if target.level() == Level::Association {
            selection.push(format!("account={account}"));
            selection.extend(
                target.partition().or(needs_partition.then_some("")).map(|name| format!("partition={name}")),
            );
        }
        let words =
            |verb: &[&str], rest: Vec<String>| verb.iter().map(|&word| word.to_owned()).chain(rest).collect();
        match (action, &differences[..]) {
            (Action::Modify, [list]) if matches!(list.field, Field::Coordinator | Field::WcKeys) => {
                let (verb, items) = match missing(list.after(), list.before()) {
                    gained if gained.is_empty() => ("delete", missing(list.before(), list.after())),
                    gained => ("add", gained),
                };
                if list.field == Field::Coordinator {
                    return words(
                        &[verb, "coordinator"],
                        vec![format!("account={items}"), format!("names={users}")],
                    );
                }
                selection.push(format!("wckeys={items}"));
                words(&[verb, "user"], selection)
            }
            (Action::Modify, _) => {
                selection.extend(["set".to_owned()].into_iter().chain(assignments(differences)));
                words(&["modify", entity, "where"], selection)
            }
            (Action::Add, _) => {
                words(&["add", entity], selection.into_iter().chain(assignments(differences)).collect())
            }
            (Action::Delete, _) => words(&["delete", entity, "where"], selection),
        }
    }
}

fn assignments(differences: &[Difference]) -> impl Iterator<Item = String> {
    write::pairs(differences.iter().map(Difference::entry)).into_iter().map(|(field, text)| {
        match differences.iter().find(|it| it.field == Field::Qos && field == Field::Qos) {
            // A relative list is merged into the one that is there.
            Some(qos) if qos.after().is_some_and(Value::is_relative) => {
                format!("QOS={}", missing(qos.after(), qos.before()))
            }
            _ => format!("{field}={text}"),
        }
    })
}

/// The items of `list` that `other` lacks, separated by commas.
fn missing(list: Option<&Value>, other: Option<&Value>) -> String {
    let items =
        list.into_iter().flat_map(Value::items).filter(|item| other.is_none_or(|other| !other.has(item)));
    items.collect::<Vec<_>>().join(",")
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("sacctmgr -i")?;
        for word in self.arguments() {
            out.write_str(" ")?;
            if word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"=,.:/+-_@".contains(&byte)) {
                out.write_str(&word)?;
            } else {
                write!(out, "'{}'", word.replace('\'', r"'\''"))?;
            }
        }
        Ok(())
    }
}
