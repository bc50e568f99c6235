//! From text to a [`State`]. Each format cuts its text into records, and one builder reads those.

mod builder;
mod flat;
mod toml;
mod values;

use super::{Error, State};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    Person,
    /// `sacctmgr dump`. A key that we do not know is then a newer release's, and no mistake.
    Slurm,
}

pub(super) fn parse(text: &str, author: Author) -> Result<State, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut builder = builder::Builder::new(author);
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    if first.is_some_and(|line| line.starts_with('[') || line.starts_with("clusters")) {
        toml::read(text, &mut builder)?;
    } else {
        flat::read(text, &mut builder)?;
    }
    builder.finish()
}
