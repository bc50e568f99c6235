//! What Slurm keeps once for all clusters: users' roles, and accounts' descriptions.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::sides::Draft;
use crate::model::{Change, Difference, Error, Field, Name, ROOT, Rules, Skip, State, Target, User, Value};

/// Two values for one shared field would undo each other on every run.
pub(super) fn check_clusters_agree(desired: &State) -> Result<(), Error> {
    if desired.clusters.len() < 2 {
        return Ok(());
    }
    let mut seen = HashMap::new();
    for (cluster_name, cluster) in desired.clusters() {
        let accounts = cluster.accounts.iter().map(|(name, account)| (name, &account.settings));
        let users = cluster.users.iter().map(|(name, user)| (name, &user.settings));
        for (name, settings) in accounts.chain(users) {
            for field in [Field::Description, Field::Organization, Field::AdminLevel] {
                let Some(value) = settings.get(field) else { continue };
                let (first_cluster, first) = *seen.entry((name, field)).or_insert((cluster_name, value));
                if first != value {
                    return Err(Error::new(format!(
                        "{field} of {name} is '{first}' on {first_cluster} but '{value}' on {cluster_name}; \
                         Slurm keeps one for all clusters, so make them agree"
                    )));
                }
            }
        }
    }
    Ok(())
}

/// What all the synced clusters together ask for one user.
struct Roles<'a> {
    name: &'a Name,
    held: Option<&'a User>,
    level: Option<&'a Value>,
    coordinates: BTreeSet<&'a str>,
}

pub(super) fn compare_roles(
    current: &State,
    desired: &State,
    synced: &[&str],
    rules: &Rules,
    draft: &mut Draft,
) -> Result<(), Error> {
    let is_elsewhere = |account: &str| {
        current.clusters().any(|(name, cluster)| !synced.contains(&name) && cluster.has_account(account))
    };
    let will_exist = |account: &str| {
        is_elsewhere(account) || synced.iter().any(|&name| desired.clusters[name].has_account(account))
    };
    for (key, Roles { name, held, level, mut coordinates }) in
        gather(current, desired, synced, &draft.leavers)
    {
        if rules.users.contains(&**key) || (held.is_none() && !draft.new_users.contains(key)) {
            continue;
        }
        let compares =
            |field| held.is_none() || !(rules.skips(Skip::UserSpecs) || rules.ignores(field, None));
        let now = |field| held.and_then(|user| user.settings.get(field));
        let mut differences = Vec::new();

        let level_now = now(Field::AdminLevel).cloned().unwrap_or(Value::from_text("None"));
        // Slurm treats root as an administrator, whatever the database says.
        if level.is_some_and(|level| *level != level_now) && compares(Field::AdminLevel) && &**key != ROOT {
            differences.push(Difference::of(Field::AdminLevel, Some(&level_now), level));
        }
        if compares(Field::Coordinator) {
            let has = |account: &str| now(Field::Coordinator).is_some_and(|accounts| accounts.has(account));
            coordinates.retain(|&account| !draft.untouchable.contains(account));
            if let Some(account) = coordinates.iter().find(|account| !has(account) && !will_exist(account)) {
                return Err(Error::new(format!(
                    "user {name} is Coordinator of {account}, which is not an account in this file; add it"
                )));
            }
            // A role holds on every cluster, so it is not ours to take from one that we do not sync.
            let held = now(Field::Coordinator).into_iter().flat_map(Value::items);
            let kept = held.filter(|&account| draft.untouchable.contains(account) || is_elsewhere(account));
            let accounts = Value::from_items(coordinates.into_iter().chain(kept));
            if accounts.as_ref() != now(Field::Coordinator) {
                differences.push(Difference::of(
                    Field::Coordinator,
                    now(Field::Coordinator),
                    accounts.as_ref(),
                ));
            }
        }
        draft.changes.extend(Change::modify(Target::of_user(name), differences));
    }
    Ok(())
}

/// The users of the synced clusters who have a role, or should have one.
fn gather<'a>(
    current: &'a State,
    desired: &'a State,
    synced: &[&str],
    leavers: &HashSet<Name>,
) -> BTreeMap<&'a Name, Roles<'a>> {
    let has_role = |user: &User| {
        [Field::AdminLevel, Field::Coordinator].iter().any(|&it| user.settings.get(it).is_some())
    };
    let holders: BTreeSet<&Name> = current
        .clusters
        .values()
        .flat_map(|it| &it.users)
        .filter(|(_, user)| has_role(user))
        .map(|(key, _)| key)
        .collect();
    let mut all = BTreeMap::new();
    for (key, user) in synced.iter().flat_map(|&name| &desired.clusters[name].users) {
        if has_role(user) || holders.contains(key) {
            let held = current.clusters.values().find_map(|cluster| cluster.user(key));
            let name = &held.unwrap_or(user).name;
            let roles =
                all.entry(key).or_insert(Roles { name, held, level: None, coordinates: BTreeSet::new() });
            roles.level = roles.level.or(user.settings.get(Field::AdminLevel));
            roles
                .coordinates
                .extend(user.settings.get(Field::Coordinator).into_iter().flat_map(Value::items));
        }
    }
    // Slurm drops a user's roles only with their last association on any cluster.
    let unsynced = current.clusters().filter(|(name, _)| !synced.contains(name));
    for (key, user) in unsynced.flat_map(|(_, cluster)| &cluster.users) {
        if leavers.contains(key) {
            let (name, held) = (&user.name, Some(user));
            all.entry(key).or_insert(Roles { name, held, level: None, coordinates: BTreeSet::new() });
        }
    }
    all
}
