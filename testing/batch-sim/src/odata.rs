//! Conventions that Azure's services share: times, filters and page links.

use std::fmt::Write;
use std::time::Duration;

use jiff::fmt::rfc2822;
use jiff::{Span, SpanRelativeTo, Timestamp};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::server::http::Request;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

fn timestamp(since_epoch: Duration) -> Timestamp {
    Timestamp::UNIX_EPOCH + since_epoch
}

/// With seven digits of fraction, as Batch writes it.
pub(crate) fn iso_time(since_epoch: Duration) -> String {
    format!("{:.7}", timestamp(since_epoch))
}

pub(crate) fn http_date(since_epoch: Duration) -> String {
    timestamp(since_epoch).strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
}

pub(crate) fn parse_http_date(text: &str) -> Option<Duration> {
    let time = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
    time.as_duration().try_into().ok()
}

pub(crate) fn iso_duration(time: Duration) -> String {
    match (time.as_secs() / 60, time.as_secs() % 60) {
        (minutes, 0) => format!("PT{minutes}M"),
        (minutes, seconds) => format!("PT{minutes}M{seconds}S"),
    }
}

pub(crate) fn parse_iso_duration(text: &str) -> Option<Duration> {
    let span: Span = text.parse().ok().filter(|_| text.starts_with('P'))?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// The request's own URL, with `name` set to `encoded_value`.
pub(crate) fn next_link(request: &Request, name: &str, encoded_value: &str) -> String {
    let mut link = format!("{}{}?", request.origin, request.path);
    for (key, value) in request.query.iter().filter(|(key, _)| key != name) {
        write!(link, "{key}={}&", utf8_percent_encode(value, ESCAPED)).ok();
    }
    link + name + "=" + encoded_value
}

/// A `$filter` made of `eq` and `ne` comparisons, joined by `and` and `or`. Brackets may go around a
/// comparison, or around a run of `or` between two `and`.
pub(crate) struct Filter {
    /// Each must hold. One holds if all comparisons of any of its alternatives do.
    groups: Vec<Vec<Vec<Comparison>>>,
}

struct Comparison {
    field: String,
    equal: bool,
    value: String,
}

impl Filter {
    /// `None` if the text is malformed, or names a field outside `fields`.
    pub fn parse(text: Option<&str>, fields: &[&str]) -> Option<Self> {
        let comparison = |text: &str| {
            let (field, rest) = text.trim_matches([' ', '(', ')']).split_once(' ')?;
            let (operator, value) = rest.split_once(' ')?;
            (fields.contains(&field) && ["eq", "ne"].contains(&operator)).then(|| Comparison {
                field: field.to_owned(),
                equal: operator == "eq",
                value: value.trim_matches('\'').to_owned(),
            })
        };
        let group =
            |text: &str| text.split(" or ").map(|all| all.split(" and ").map(comparison).collect()).collect();
        let groups = match text {
            None => Vec::new(),
            Some(text) if text.contains('(') => text.split(" and ").map(group).collect::<Option<_>>()?,
            Some(text) => vec![group(text)?],
        };
        Some(Self { groups })
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn accepts<'a>(&self, field: impl Fn(&str) -> &'a Value) -> bool {
        let holds = |comparison: &Comparison| {
            let same = match field(&comparison.field) {
                Value::String(text) => text.eq_ignore_ascii_case(&comparison.value),
                other => comparison.value.parse::<Value>().is_ok_and(|value| value == *other),
            };
            same == comparison.equal
        };
        self.groups.iter().all(|group| group.iter().any(|alternative| alternative.iter().all(holds)))
    }

    /// Looks each field up in `item`, where `a/b` is the member `b` of `a`.
    pub fn accepts_item(&self, item: &Value) -> bool {
        self.accepts(|field| field.split('/').fold(item, |value, member| &value[member]))
    }
}
