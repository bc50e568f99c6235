//! One line of the history: `{"v":2,"at":<milliseconds>,"event":"<kind>",…}`.

use serde::{Deserialize, Serialize};

use azbatch_core::model::Time;
use azbatch_core::model::event::{Event, EventKind};

pub(super) const VERSION: u64 = 2;
/// How the lines of each version start. Version 1 has its reasons in words, and is otherwise the same.
const KNOWN_STARTS: [&str; 2] = [r#"{"v":2,"#, r#"{"v":1,"#];

/// A line of which only the time and the kind have been decoded. Building its [`Event`] costs several
/// times as much, so readers first look at `kind` and `text` to see whether they want it.
#[derive(Clone, Copy, Deserialize)]
pub struct Line<'a> {
    pub at: Time,
    /// The name of a variant of [`EventKind`], in snake case.
    #[serde(rename = "event")]
    pub kind: &'a str,
    /// The whole line.
    #[serde(skip)]
    pub text: &'a str,
}

impl<'a> Line<'a> {
    /// `None` for a line that is torn or otherwise damaged.
    pub(super) fn parse(text: &'a str) -> Option<Line<'a>> {
        Some(Line { text, ..serde_json::from_str(text).ok()? })
    }

    /// `None` for a kind of event that a later release has added, or one whose fields are damaged.
    pub fn event(&self) -> Option<Event> {
        Some(Event { at: self.at, kind: serde_json::from_str::<EventKind>(self.text).ok()? })
    }

    /// Whether `cost` needs this event. Such events are kept when an old file is thinned.
    pub fn is_billing(&self) -> bool {
        self.kind.starts_with("vm_")
            || matches!(self.kind, "bound" | "registered" | "job_ran" | "job_never_ran")
    }
}

/// Tells a `job_ran` line without parsing it. A job's name cannot match, because JSON escapes its quotes.
pub(super) fn is_job_run(text: &str) -> bool {
    text.contains(r#""event":"job_ran""#)
}

/// The line's version, if it is one that only a later release can read.
pub(super) fn newer_version(text: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Version {
        v: u64,
    }
    if KNOWN_STARTS.iter().any(|start| text.starts_with(start)) {
        return None;
    }
    serde_json::from_str(text).ok().map(|Version { v }| v).filter(|&version| version > VERSION)
}

pub(super) fn write(out: &mut Vec<u8>, event: &Event) -> serde_json::Result<()> {
    #[derive(Serialize)]
    struct Versioned<'a> {
        v: u64,
        #[serde(flatten)]
        event: &'a Event,
    }
    serde_json::to_writer(&mut *out, &Versioned { v: VERSION, event })?;
    out.push(b'\n');
    Ok(())
}
