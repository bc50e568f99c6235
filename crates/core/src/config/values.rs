//! The kinds of value that the config holds. Each checks itself as it is read, so its error has a line.

use core::net::IpAddr;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use http::Uri;
use serde::de::{self, Deserialize, Deserializer};

use super::mistake::suggest;
use crate::shapes::Margin;

/// Implements `Deserialize` for a type with a function from its text. A number counts as its digits.
macro_rules! from_text {
    ($type:ty, $parse:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                let text = deserializer.deserialize_any($crate::config::values::Scalar)?;
                parse(&text).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use from_text;

/// Reads a string, number or boolean as one line of text.
pub(super) struct Scalar;

impl de::Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<String, E> {
        if text.chars().any(|c| c.is_control() && c != '\t') {
            return Err(E::custom("a value cannot hold a line break or control character; remove it"));
        }
        Ok(text.trim().to_owned())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_bool<E>(self, flag: bool) -> Result<String, E> {
        Ok(if flag { "yes" } else { "no" }.to_owned())
    }
}

/// One line of text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text(pub String);

from_text!(Text, |text| match text {
    "" => Err("the value is empty; fill it in, or remove the key".to_owned()),
    _ => Ok(Text(text.to_owned())),
});

/// Text that is a single value wherever it stands in Slurm's files.
#[derive(Clone, Debug, PartialEq)]
pub struct Word(pub String);

from_text!(Word, |text| made_of(text, "-_.").map(Word));

/// Node names or device files, with Slurm's bracketed ranges.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranges(pub String);

from_text!(Ranges, |text| made_of(text, "-_./[],").map(Ranges));

/// `text`, if it has only ASCII letters, digits and the characters of `others`.
pub fn made_of(text: &str, others: &str) -> Result<String, String> {
    if is_placeholder(text) {
        return Err(format!("{text:?} is a placeholder; fill it in"));
    }
    match text.chars().find(|&c| !c.is_ascii_alphanumeric() && !others.contains(c)) {
        Some(c) => Err(format!("{text:?} cannot hold {c:?}; use letters, digits and any of `{others}`")),
        None if text.is_empty() => Err("the value is empty; fill it in".to_owned()),
        None => Ok(text.to_owned()),
    }
}

/// Whether `text` still has a part such as `<region>` to fill in.
pub fn is_placeholder(text: &str) -> bool {
    text.split_once('<').is_some_and(|(_, rest)| rest.contains('>'))
}

/// The choice that `text` names, in any letter case and with `-` and `_` alike.
pub fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let plain = |word: &str| word.to_ascii_lowercase().replace(['-', '_'], "");
    let found = choices.iter().find(|(name, _)| plain(name) == plain(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        format!("unknown value {text:?}; {}", suggest(text, &names))
    })
}

/// A length of time, written as `15m`, `1h30m`, Slurm's `7-00:00:00` or Batch Shipyard's `7.00:00:00`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

from_text!(Time, |text| parse_time(text).map(Time));

/// A time that may also be `infinite`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    After(Duration),
    Never,
}

from_text!(Limit, |text| match text.to_ascii_lowercase().as_str() {
    "infinite" | "unlimited" | "never" => Ok(Limit::Never),
    _ => parse_time(text).map(Limit::After),
});

pub fn parse_time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(366 * 86_400);
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Err(format!("{text} has no unit; write \"{text}s\", \"{text}m\" or \"{text}h\""));
    }
    let time = if text.contains([':', '-']) { clock_time(text) } else { time_with_units(text) };
    match time {
        Some(time) if time <= YEAR => Ok(time),
        Some(_) => Err(format!("{text:?} is over a year; shorten it")),
        None => Err(format!("{text:?} is not a time; write it as \"15m\", \"1h30m\" or \"7-00:00:00\"")),
    }
}

/// Slurm's forms: after days the fields start at hours, and without days they end at seconds.
fn clock_time(text: &str) -> Option<Duration> {
    let number = |field: &str| field.parse::<u32>().ok().map(u64::from);
    let (days, clock) = text.split_once(['-', '.']).map_or((None, text), |(days, clock)| (Some(days), clock));
    let fields = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    let (hours, minutes, seconds) = match (days, &fields[..]) {
        (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
        (Some(_), &[hours, minutes]) => (hours, minutes, 0),
        (Some(_), &[hours]) => (hours, 0, 0),
        (None, &[minutes, seconds]) => (0, minutes, seconds),
        _ => return None,
    };
    Some(Duration::from_secs(((days.map_or(Some(0), number)? * 24 + hours) * 60 + minutes) * 60 + seconds))
}

fn time_with_units(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.to_ascii_lowercase().parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// An amount of memory in MiB: a bare number as in slurm.conf, or one with a unit such as `60G`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory(pub u64);

from_text!(Memory, |text| parse_memory(text).map(Memory));

from_text!(Margin, |text| match text.strip_suffix('%').map(|percent| percent.trim().parse()) {
    Some(Ok(percent)) if (0.0..100.0).contains(&percent) => Ok(Margin::Percent(percent)),
    Some(_) => Err(format!("{text:?} is not a share below 100%; write it as \"5%\"")),
    None => parse_memory(text).map(Margin::Mib),
});

fn parse_memory(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = match unit.to_ascii_lowercase().as_str() {
        "" | "m" | "mb" | "mib" => 1.0,
        "g" | "gb" | "gib" => 1024.0,
        "t" | "tb" | "tib" => 1024.0 * 1024.0,
        _ => f64::NAN,
    };
    let mib = number.trim().parse::<f64>().ok().map(|number| number * scale);
    mib.filter(|mib| (0.0..1e9).contains(mib))
        .map(|mib| mib as u64)
        .ok_or_else(|| format!("{text:?} is not an amount of memory; write it as \"60G\" or \"15000M\""))
}

/// An amount of money, or a share: a finite number that is not negative.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Amount(pub f64);

from_text!(Amount, |text| match text.parse::<f64>() {
    Ok(number) if number.is_finite() && number >= 0.0 => Ok(Amount(number)),
    _ => Err(format!("{text:?} is not an amount; write a number such as 1.5, not negative and with no unit")),
});

/// A URL that a credential may be sent to, without a trailing slash. It is not echoed in errors.
#[derive(Clone, Debug, PartialEq)]
pub struct Url(pub String);

from_text!(Url, |text| match parse_url(text)? {
    (url, host) if url.starts_with("https:") || is_loopback(&host) => Ok(Url(url)),
    _ => Err("plain http:// is accepted for loopback addresses only; use https://".to_owned()),
});

/// The instance metadata service, which has no TLS: it may also be plain HTTP on a link-local address.
#[derive(Clone, Debug, PartialEq)]
pub struct MetadataUrl(pub String);

from_text!(MetadataUrl, |text| match parse_url(text)? {
    (url, host) if url.starts_with("https:") || is_loopback(&host) => Ok(MetadataUrl(url)),
    (url, host) if host.parse().is_ok_and(|ip: core::net::Ipv4Addr| ip.is_link_local()) =>
        Ok(MetadataUrl(url)),
    _ => Err("plain http:// is accepted for loopback and link-local addresses only; use https://".to_owned()),
});

/// A proxy, which only ever sees TLS and so may itself be plain HTTP.
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyUrl(pub String);

from_text!(ProxyUrl, |text| parse_url(text).map(|(url, _)| ProxyUrl(url)));

/// The URL, with `https://` if it had no scheme, and its host.
pub fn parse_url(text: &str) -> Result<(String, String), String> {
    if is_placeholder(text) {
        return Err("the URL still holds a <placeholder>; fill it in".to_owned());
    }
    if text.contains('@') {
        return Err("a URL here cannot hold a user name or password; remove them".to_owned());
    }
    let url = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let parse = || {
        let uri: Uri = made_of(&url, "-_.:/[]~%").ok()?.parse().ok()?;
        let (scheme, authority, host) = (uri.scheme_str()?, uri.authority()?, uri.host()?);
        // `Uri` accepts an empty host, and any text as a port.
        let well_formed = ["http", "https"].contains(&scheme)
            && host.contains(|c: char| c.is_ascii_alphanumeric())
            && (authority == host || uri.port().is_some());
        let url = format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/'));
        well_formed.then(|| (url, host.trim_matches(['[', ']']).to_ascii_lowercase()))
    };
    parse().ok_or_else(|| "not a URL; write it as \"https://host\" or \"https://host:port\"".to_owned())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Free-form `Key = value` pairs for one of Slurm's files. A list becomes a comma-separated value.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    /// Slurm's keys ignore case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value.as_str())
    }
}

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Settings, D::Error> {
        let mut settings = Settings::default();
        for (key, SettingValue(value)) in BTreeMap::<String, SettingValue>::deserialize(deserializer)? {
            let key = made_of(&key, "_").map_err(de::Error::custom)?;
            if settings.get(&key).is_some() {
                return Err(de::Error::custom(format!(
                    "{key} is set twice, as Slurm ignores case; remove one"
                )));
            }
            settings.0.push((key, value));
        }
        Ok(settings)
    }
}

struct SettingValue(String);

impl<'de> Deserialize<'de> for SettingValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<SettingValue, D::Error> {
        let items = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(items) => items,
            item => vec![item],
        };
        let items: Result<Vec<String>, _> =
            items.into_iter().map(|item| item.deserialize_any(Scalar)).collect();
        let value = items.map_err(|error| de::Error::custom(error.message()))?.join(",");
        if value.ends_with('\\') {
            return Err(de::Error::custom(
                "a final backslash would join the next line to this one; remove it",
            ));
        }
        Ok(SettingValue(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_a_time_is_read() {
        let week = 7 * 86_400;
        let cases = [
            ("15m", 900),
            ("15M", 900),
            ("15 min", 900),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("7d", week),
            ("7-00:00:00", week),
            ("7.00:00:00", week),
            ("7-0", week),
            ("0-01:30", 5400),
            ("00:15:00", 900),
            ("36:00:00", 129_600),
            ("15:30", 930),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse_time(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_refused() {
        for text in ["", "15", "1.5", "-5m", "5m ago", "1:2:3:4", "soon", "2 months", "4000000000-0", "é:"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_url_gets_a_lower_case_scheme_and_loses_its_final_slash() {
        for (text, url, host) in [
            ("A.example/", "https://A.example", "a.example"),
            ("HTTP://[::1]:80/x//", "http://[::1]:80/x", "::1"),
        ] {
            assert_eq!(parse_url(text), Ok((url.to_owned(), host.to_owned())));
        }
        for text in ["", "https://", "https://:80", "a:b", "a:", "a:65536", "a/?b", "a#b", "a b", "ftp://a"] {
            assert!(parse_url(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_is_in_mib_unless_it_has_a_unit() {
        for (text, mib) in [("15000", 15_000), ("60G", 61_440), ("1.5 gib", 1536), ("1T", 1 << 20)] {
            assert_eq!(parse_memory(text), Ok(mib), "{text}");
        }
        for text in ["G", "-1G", "16 bananas", "inf", "1e30"] {
            assert!(parse_memory(text).is_err(), "{text}");
        }
    }
}
