//! One line of the history: `{"v":1,"at":<milliseconds>,"event":"<kind>",…}`.

use serde::Serialize;

use azbatch_core::model::Time;
use azbatch_core::model::event::{Event, EventKind};

pub(super) const VERSION: u64 = 1;

/// A line whose head has been read. Parsing the rest costs twenty times as much, so readers first
/// look at `kind` and `text`.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub at: Time,
    /// The name of a variant of [`EventKind`], in snake case.
    pub kind: &'a str,
    pub text: &'a str,
    /// What follows the head.
    pub(super) fields: &'a str,
}

pub(super) enum Skipped {
    Damaged,
    Newer(u64),
}

impl<'a> Line<'a> {
    pub(super) fn read(text: &'a str) -> Result<Line<'a>, Skipped> {
        let (version, rest) = number_after("{\"v\":", text).ok_or(Skipped::Damaged)?;
        if version > VERSION {
            return Err(Skipped::Newer(version));
        }
        let head = || {
            let (at, rest) = number_after(",\"at\":", rest)?;
            let rest = rest.strip_prefix(",\"event\":\"")?;
            let (kind, rest) = rest.split_at(rest.bytes().position(|byte| byte == b'"')?);
            Some(Line { at: Time(at.try_into().ok()?), kind, text, fields: &rest[1..] })
        };
        head().ok_or(Skipped::Damaged)
    }

    /// `None` for a torn line, or a kind of event that a later release has added.
    pub fn event(&self) -> Option<Event> {
        Some(Event { at: self.at, kind: serde_json::from_str::<EventKind>(self.text).ok()? })
    }

    /// Whether `cost` needs it, so that it outlives rotation.
    pub fn is_billing(&self) -> bool {
        self.kind.starts_with("vm_")
            || matches!(self.kind, "bound" | "registered" | "job_ran" | "job_never_ran")
    }
}

/// The number between `key`, with which `text` starts, and a comma; and the text from that comma on.
pub(super) fn number_after<'a>(key: &str, text: &'a str) -> Option<(u64, &'a str)> {
    const MOST_DIGITS: usize = u64::MAX.ilog10() as usize;
    let rest = text.strip_prefix(key)?;
    let (mut number, mut length) = (0, 0);
    for digit in rest.bytes().take(MOST_DIGITS).take_while(u8::is_ascii_digit) {
        (number, length) = (number * 10 + u64::from(digit - b'0'), length + 1);
    }
    let is_json = length == 1 || (length > 1 && !rest.starts_with('0'));
    (is_json && rest[length..].starts_with(',')).then(|| (number, &rest[length..]))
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
