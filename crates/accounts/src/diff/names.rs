//! Names and texts that Slurm would take for others.

use std::collections::BTreeSet;

use crate::model::{
    Action, Change, Error, Field, Kind, ROOT, Rules, State, Target, Value, lower_case, quoted,
};
use crate::steps;

/// The rules, made to ignore each record with an unsafe name in the clusters that the plan may change.
pub(super) fn ignoring_unsafe(
    current: &State,
    desired: &State,
    rules: &Rules,
    notes: &mut Vec<String>,
) -> Rules {
    let mut wider = rules.clone();
    for (name, cluster) in current.clusters() {
        if !rules.clusters.contains(name) && (desired.cluster(name).is_some() || rules.deletes_clusters()) {
            wider.accounts.extend(cluster.unsafe_accounts.iter().map(ToString::to_string));
            wider.users.extend(cluster.unsafe_users.iter().map(ToString::to_string));
            notes.extend(cluster.unsafe_notes(name));
        }
    }
    wider
}

/// Some steps briefly change an ignored record and put it back. Refuses those that name an unsafe one.
pub(super) fn check_detours(current: &State, changes: &[Change]) -> Result<(), Error> {
    if current.clusters().all(|(_, it)| it.unsafe_accounts.is_empty() && it.unsafe_users.is_empty()) {
        return Ok(());
    }
    for step in steps::sequence(current, changes) {
        let change @ Change { target, .. } = step.change();
        let Some(cluster) = target.cluster().and_then(|name| current.cluster(name)) else { continue };
        let accounts = [target.account(), change.after(Field::DefaultAccount).and_then(Value::text)];
        let account = accounts.into_iter().flatten().find(|&name| cluster.unsafe_accounts.contains(name));
        let user = target.user().filter(|name| cluster.unsafe_users.contains(&*lower_case(name)));
        if let Some(name) = account.or(user) {
            return Err(Error::new(format!(
                "the plan needs a command for {}, whose record holds a name that sacctmgr may misread; \
                 delete that record, or make this change by hand: {step}",
                quoted(name)
            )));
        }
    }
    Ok(())
}

/// A file may repeat a text that sacctmgr would alter if Slurm has it, but not set one.
pub(super) fn check_texts(changes: &[Change]) -> Result<(), Error> {
    for Change { target, differences, .. } in changes {
        let texts = differences.iter().filter_map(|it| Some((it.field, it.after()?.text()?)));
        for (field, text) in texts.filter(|(field, _)| field.kind() == Kind::Text) {
            let lost = match text {
                _ if text.contains('\\') => "backslash in",
                _ if text.starts_with('=') => "= at the start of",
                _ => continue,
            };
            return Err(Error::new(format!(
                "{target}: {field}: Slurm does not keep the {lost} {}; remove it",
                quoted(text)
            )));
        }
    }
    Ok(())
}

/// MariaDB compares names without their accents, so the commands for a new josé would change jose.
pub(super) fn check_lookalikes(current: &State, changes: &[Change]) -> Result<(), Error> {
    let clusters = || current.clusters.values();
    let added = || changes.iter().filter(|change| change.action == Action::Add).map(|change| &change.target);
    let accounts = clusters().flat_map(|cluster| cluster.accounts.keys()).map(|name| &**name);
    let users = clusters().flat_map(|cluster| cluster.users.keys()).map(|name| &**name);
    check_new("account", accounts.chain([ROOT]).collect(), added().filter_map(Target::account).collect())?;
    check_new("user", users.chain([ROOT]).collect(), added().filter_map(Target::user).collect())
}

fn check_new(kind: &str, held: Vec<&str>, added: Vec<&str>) -> Result<(), Error> {
    if held.iter().chain(&added).all(|name| name.is_ascii()) {
        return Ok(());
    }
    let held: BTreeSet<_> = held.into_iter().map(lower_case).collect();
    let new: BTreeSet<_> = added.into_iter().map(lower_case).filter(|name| !held.contains(name)).collect();
    let all: Vec<_> = held.iter().chain(&new).collect();
    let accented: Vec<_> = all.iter().copied().filter(|name| !name.is_ascii()).collect();
    for name in &new {
        let others = if name.is_ascii() { &accented } else { &all };
        if let Some(other) = others.iter().find(|&&other| other != name && may_be_equal(name, other)) {
            return Err(Error::new(format!(
                "Slurm's database may take the new {kind} {} for {}; choose another name",
                quoted(name),
                quoted(other)
            )));
        }
    }
    Ok(())
}

/// Collations differ, so a Latin letter outside ASCII is taken to equal any character. Letters of other
/// scripts may equal each other, as a database in Latin-1 stores them all as `?`.
fn may_be_equal(one: &str, other: &str) -> bool {
    let is_letter = |character: &char| !('\u{300}'..='\u{36f}').contains(character);
    let is_accented = |character| matches!(character, '\u{c0}'..='\u{24f}' | '\u{1e00}'..='\u{1eff}');
    let alike =
        |a: char, b: char| a == b || is_accented(a) || is_accented(b) || !(a.is_ascii() || b.is_ascii());
    let [mut one, mut other] = [one, other].map(|name| name.chars().filter(is_letter));
    loop {
        match (one.next(), other.next()) {
            (Some(a), Some(b)) if alike(a, b) => {}
            ends => return ends == (None, None),
        }
    }
}
