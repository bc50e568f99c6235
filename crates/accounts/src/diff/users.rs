//! The users of one cluster: their associations, default accounts and WCKeys.

use super::accounts::Tree;
use super::sides::{Draft, Sides, addition, differences};
use crate::model::{
    Association, Change, Difference, Error, Field, Name, ROOT, Rules, Settings, Skip, User, Value,
};

pub(super) fn compare(sides: &Sides, tree: &Tree, draft: &mut Draft) -> Result<(), Error> {
    let mut found = Findings::default();
    let wanted = sides.desired.users.iter().map(|(name, user)| (name, sides.current.user(name), Some(user)));
    let surplus = sides.current.users.iter().filter(|(name, _)| sides.desired.user(name).is_none());
    for (key, current, desired) in wanted.chain(surplus.map(|(name, user)| (name, Some(user), None))) {
        let Some(either) = current.or(desired).filter(|_| !sides.rules.users.contains(&**key)) else {
            continue;
        };
        let user = UserSides { sides, tree, name: &either.name, current, desired };
        let mut accounts = user.add_and_modify(&mut found);
        if current.is_none() && !accounts.is_empty() {
            draft.new_users.insert(key.clone());
        }
        accounts.extend(user.delete(&mut found));
        if current.is_some() && accounts.is_empty() {
            draft.leavers.insert(key.clone());
        }
        found.defaults.extend(user.defaults(&accounts)?);
    }

    // Neighbours in one account that change alike can share a command.
    found.modifications.sort_by(|a, b| a.target.cmp(&b.target));
    found.deletions.sort_by(|a, b| (a.0, &a.1.target).cmp(&(b.0, &b.1.target)));
    draft.changes.extend(found.additions.into_iter().chain(found.modifications).chain(found.defaults));
    draft.deletions.extend(found.deletions.into_iter().map(|(_, change)| change));
    Ok(())
}

#[derive(Default)]
struct Findings {
    additions: Vec<Change>,
    modifications: Vec<Change>,
    defaults: Vec<Change>,
    /// With whether it is in the user's default account. Slurm wants those to go last.
    deletions: Vec<(bool, Change)>,
}

struct UserSides<'a> {
    sides: &'a Sides<'a>,
    tree: &'a Tree<'a>,
    name: &'a Name,
    current: Option<&'a User>,
    desired: Option<&'a User>,
}

impl<'a> UserSides<'a> {
    /// Gives the accounts in which the user gains an association.
    fn add_and_modify(&self, found: &mut Findings) -> Vec<&'a Name> {
        let Some(desired) = self.desired else { return Vec::new() };
        // A new user's first association sets the default account.
        let first = desired.default_account().unwrap_or(&desired.first_account);
        let in_order = [true, false].into_iter().flat_map(|is_first| {
            desired.associations().filter(move |wanted| (wanted.account() == first) == is_first)
        });
        let mut gained = Vec::new();
        for wanted in in_order.filter(|wanted| !self.tree.is_ignored(wanted.account())) {
            let target = || self.sides.target.with_association(self.name, wanted);
            if let Some(held) = counterpart(self.current, wanted) {
                let differences = self.sides.compare(Skip::UserSpecs, &held.settings, &wanted.settings);
                if !differences.is_empty() {
                    found.modifications.extend(Change::modify(target(), differences));
                }
            } else if !self.sides.rules.skips(Skip::CreateUser) && self.tree.has(&wanted.account) {
                found.additions.push(addition(target(), &wanted.settings));
                gained.push(&wanted.account);
            }
        }
        gained
    }

    /// Gives the accounts in which the user keeps an association.
    fn delete(&self, found: &mut Findings) -> Vec<&'a Name> {
        let Some(current) = self.current else { return Vec::new() };
        let mut kept = Vec::new();
        for held in current.associations() {
            if counterpart(self.desired, held).is_none() && self.may_delete(held) {
                let is_default = current.default_account() == Some(held.account());
                found
                    .deletions
                    .push((is_default, Change::delete(self.sides.target.with_association(self.name, held))));
            } else {
                kept.push(&held.account);
            }
        }
        kept
    }

    fn may_delete(&self, held: &Association) -> bool {
        let Sides { desired, rules, .. } = self.sides;
        let account = held.account();
        if self.tree.is_doomed(account) {
            return true;
        }
        let is_root =
            &**self.name == ROOT && (self.desired.is_none() || (account == ROOT && held.partition.is_none()));
        let stays_with_account = !desired.has_account(account) && rules.skips(Skip::DeleteAccount);
        !(is_root || stays_with_account || self.tree.is_ignored(account) || rules.skips(Skip::DeleteUser))
    }

    /// `accounts` are those that the user ends up in, new ones first.
    fn defaults(&self, accounts: &[&Name]) -> Result<Option<Change>, Error> {
        let Some(&first) = accounts.first() else { return Ok(None) };
        let none = Settings::default();
        let desired = self.desired.map_or(&none, User::settings);
        let mut differences = match self.current {
            Some(current) => self.sides.compare(Skip::UserSpecs, &current.settings, desired),
            None => differences(&none, desired, &Rules::default()),
        };
        let asked = differences.iter().find(|difference| difference.field == Field::DefaultAccount);
        let asked = asked.and_then(|difference| difference.after()?.text());
        let usable = |name: &str| accounts.iter().copied().find(|account| ***account == *name);
        if let (Some(asked), Some(user)) = (asked.filter(|name| usable(name).is_none()), self.desired)
            && user.associations().all(|wanted| wanted.account() != asked)
        {
            return Err(Error::new(format!(
                "{} has DefaultAccount={asked} but is not in that account; add the user to it, or change the default",
                self.sides.target.with_user(self.name)
            )));
        }
        let held = self.current.map_or(Some(&**first), User::default_account);
        // A default that is about to be deleted has to move, whatever the rules say.
        let chosen = asked.and_then(usable).or(held.map(|held| usable(held).unwrap_or(first)));

        differences.retain(|difference| matches!(difference.field, Field::WcKeys | Field::DefaultWcKey));
        if let Some(chosen) = chosen.filter(|chosen| Some(chosen.as_ref()) != held) {
            let (old, new) = (held.map(Value::from_text), Value::from_text(chosen.clone()));
            differences.insert(0, Difference::of(Field::DefaultAccount, old.as_ref(), Some(&new)));
        }
        self.keep_default_wckey_listed(&mut differences);
        Ok(if differences.is_empty() {
            None
        } else {
            Change::modify(self.sides.target.with_user(self.name), differences)
        })
    }

    /// Slurm takes as the default only a WCKey that the user has, and does not let that one go.
    fn keep_default_wckey_listed(&self, differences: &mut Vec<Difference>) {
        let held = |field| self.current.and_then(|user| user.settings.get(field));
        let last =
            |field| differences.iter().find(|it| it.field == field).map_or(held(field), Difference::after);
        if differences.iter().all(|difference| difference.field == Field::DefaultAccount) {
            return;
        }
        let keys = Value::from_items(
            [Field::WcKeys, Field::DefaultWcKey].into_iter().filter_map(last).flat_map(Value::items),
        );
        differences.retain(|difference| difference.field != Field::WcKeys);
        if keys.as_ref() != held(Field::WcKeys) {
            differences.push(Difference::of(Field::WcKeys, held(Field::WcKeys), keys.as_ref()));
            differences.sort_unstable();
        }
    }
}

fn counterpart<'a>(user: Option<&'a User>, association: &Association) -> Option<&'a Association> {
    user?.association(association.account(), association.partition())
}
