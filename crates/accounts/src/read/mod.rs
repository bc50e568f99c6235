//! From text to a [`State`]. Each format cuts its text into records, and one builder reads those.

mod builder;
pub mod ending;
mod flat;
mod toml;
mod values;

use crate::model::{Cluster, Error, ROOT, State};
pub(super) use builder::Author;

pub(super) fn parse(text: &str, author: Author) -> Result<State, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut builder = builder::Builder::new(author);
    if toml::is_toml(text) {
        toml::read(text, &mut builder)?;
    } else {
        flat::read(text, &mut builder)?;
    }
    builder.finish()
}

impl State {
    /// Reads `sacctmgr`'s flat format, with any number of clusters, or the equivalent TOML.
    ///
    /// # Errors
    /// A line that cannot be read, an unknown key, an unknown parent or a cycle.
    pub fn parse(text: &str) -> Result<Self, Error> {
        parse(text, Author::Person)
    }
}

/// What `sacctmgr add cluster` makes.
pub(super) fn fresh_cluster() -> Cluster {
    let text =
        format!("Cluster - new:QOS=normal\nUser - {ROOT}:DefaultAccount={ROOT}:AdminLevel=Administrator");
    State::parse(&text).ok().and_then(|state| state.clusters.into_values().next()).unwrap_or_default()
}
