//! Times on the command line.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use azbatch_core::config::values::parse_time;
use azbatch_core::model::{Clock, Time};
use azbatch_sys::clock::SystemClock;

#[derive(Clone)]
pub(super) struct Instant {
    pub at: Time,
    /// The start of the month that holds the moment before it, in the time zone that it named.
    pub start_of_month: Time,
}

impl Instant {
    pub fn in_utc(at: Time) -> Instant {
        Instant { at, start_of_month: (at - Duration::from_millis(1)).start_of_month() }
    }
}

pub(super) fn parse(text: &str) -> Result<Instant, String> {
    let text = text.trim();
    let time = |at: Timestamp| Time(at.as_millisecond());
    if let Some((civil, zone)) = text.split_once('[') {
        let in_zone = || {
            let at = text
                .parse::<Zoned>()
                .or_else(|error| format!("{civil}-01[{zone}").parse().map_err(|_| error))?;
            let first = at.checked_sub(Duration::from_millis(1))?.first_of_month()?.start_of_day()?;
            Ok(Instant { at: time(at.timestamp()), start_of_month: time(first.timestamp()) })
        };
        return in_zone()
            .map_err(|error: jiff::Error| format!("{error}; write it like 2026-03-14T09:30[Europe/Berlin]"));
    }
    let in_utc =
        |text: &str| Ok::<_, jiff::Error>(text.parse::<DateTime>()?.to_zoned(TimeZone::UTC)?.timestamp());
    let at = text.parse::<Timestamp>().or_else(|_| in_utc(text)).or_else(|_| in_utc(&format!("{text}-01")));
    Ok(Instant::in_utc(match (at, parse_time(text)) {
        (Ok(at), _) => time(at),
        // A duration needs a unit here. Slurm reads 09:30 as a duration, but a user would mean a time of day.
        (_, Ok(ago)) if text.ends_with(char::is_alphabetic) => SystemClock.now() - ago,
        _ if text.eq_ignore_ascii_case("now") => SystemClock.now(),
        _ => {
            return Err(
                "write it like 2026-03, 2026-03-14, 2026-03-14T09:30, 2026-03-14T09:30+01:00, 7d or now"
                    .into(),
            );
        }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_is_in_utc_unless_it_says_otherwise() {
        for text in
            ["2026-03", "2026-03-01", "2026-03-01 00:00", "2026-03-01T00:00:00Z", "2026-03-01T01:00+01:00"]
        {
            assert_eq!(parse(text).unwrap().at.to_string(), "2026-03-01T00:00:00Z", "{text}");
        }
        assert!(SystemClock.now().since(parse("2h").unwrap().at) > Duration::from_secs(7100));
        for text in ["", "2026", "2026-13", "2026-02-30", "03/01/2026", "09:30", "yesterday"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_named_time_zone_is_used_for_the_instant_and_for_its_month() {
        for text in ["2026-04", "2026-04-01", "2026-04-01T00:00", "2026-04-01T00:00+02:00"] {
            let Instant { at, start_of_month } = parse(&format!("{text}[Europe/Berlin]")).unwrap();
            assert_eq!(
                format!("{start_of_month} {at}"),
                "2026-02-28T23:00:00Z 2026-03-31T22:00:00Z",
                "{text}"
            );
        }
        for text in
            ["2026-04-01[Europe/Berlim]", "2026-04-01T00:00+05:00[Europe/Berlin]", "7d[Europe/Berlin]"]
        {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
