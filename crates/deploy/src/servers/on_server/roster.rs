//! Everyone who has ever been in `deploy.users`, and who has come and gone since the last set-up.

use std::collections::BTreeMap;

/// Each name, and whether it is still listed.
pub type Roster = BTreeMap<String, bool>;

#[derive(Default)]
pub struct Turnover {
    pub new: Vec<String>,
    /// Removed once, and now listed again.
    pub back: Vec<String>,
    /// All who are no longer listed, however long ago they left.
    pub removed: Vec<String>,
}

/// Brings the roster up to the names that are listed now.
pub fn update<'a>(roster: &mut Roster, listed: impl IntoIterator<Item = &'a str>) -> Turnover {
    let (before, mut turnover) = (roster.clone(), Turnover::default());
    roster.values_mut().for_each(|is_listed| *is_listed = false);
    for name in listed {
        roster.insert(name.to_owned(), true);
        match before.get(name) {
            None => turnover.new.push(name.to_owned()),
            Some(false) => turnover.back.push(name.to_owned()),
            Some(true) => {}
        }
    }
    turnover
        .removed
        .extend(roster.iter().filter(|(_, is_listed)| !**is_listed).map(|(name, _)| name.clone()));
    turnover
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_new_once_and_stays_removed_until_listed_again() {
        let mut roster = Roster::new();
        let mut list = |names: &str| {
            let Turnover { new, back, removed } = update(&mut roster, names.split(' '));
            [new, back, removed].map(|names| names.join(" "))
        };
        assert_eq!(list("ada bo"), ["ada bo", "", ""]);
        assert_eq!(list("bo"), ["", "", "ada"]);
        assert_eq!(list("bo cy"), ["cy", "", "ada"]);
        assert_eq!(list("ada bo"), ["", "ada", "cy"]);
    }
}
