//! Writes the syntax of Slurm's files.

use std::time::Duration;

use crate::config::values::{Limit, Settings};

/// `Key=value` pairs in the order in which they were first set.
#[derive(Default)]
pub(super) struct Pairs(Vec<Pair>);

struct Pair {
    key: String,
    value: String,
    is_list: bool,
}

impl Pairs {
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.push(Pair { key: key.to_owned(), value: value.to_string(), is_list: false });
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// A list that the site's settings add to, where they replace any other value. Left out while empty.
    pub fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
        if !items.is_empty() {
            self.0.push(Pair { key: key.to_owned(), value: items.join(","), is_list: true });
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.key.eq_ignore_ascii_case(key)).map(|pair| pair.value.as_str())
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|pair| !pair.key.eq_ignore_ascii_case(key));
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = (&str, &mut String)> {
        self.0.iter_mut().map(|pair| (pair.key.as_str(), &mut pair.value))
    }

    pub fn apply(&mut self, settings: &Settings) {
        for (key, value) in &settings.0 {
            let is_it = |pair: &Pair| pair.key.eq_ignore_ascii_case(key);
            match self.0.iter().position(is_it) {
                Some(at) if self.0[at].is_list => self.0[at].value = merge_lists(&self.0[at].value, value),
                Some(at) => {
                    let pair = Pair { key: self.0[at].key.clone(), value: value.clone(), is_list: false };
                    self.0.retain(|pair| !is_it(pair));
                    self.0.insert(at, pair);
                }
                None => self.set(key, value),
            }
        }
    }

    /// A pair whose value is empty is left out, which lets a setting take one of ours away.
    pub fn render(&self) -> impl Iterator<Item = String> {
        let pairs = self.0.iter().filter(|pair| !pair.value.is_empty());
        pairs.map(|pair| format!("{}={}", pair.key, escape(&pair.value)))
    }

    pub fn one_line(&self) -> String {
        self.render().collect::<Vec<_>>().join(" ")
    }
}

/// Ours and then the site's. An item of the site's replaces ours of the same name, as in `name=2`.
fn merge_lists(ours: &str, site: &str) -> String {
    let name = |item: &str| item.split('=').next().unwrap_or(item).trim().to_ascii_lowercase();
    let site: Vec<&str> = site.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    let kept = ours.split(',').filter(|item| !site.iter().any(|theirs| name(theirs) == name(item)));
    kept.chain(site.iter().copied()).collect::<Vec<_>>().join(",")
}

pub(super) fn escape(value: &str) -> String {
    let value = value.replace('#', "\\#");
    let needs_quotes = value.is_empty() || value.contains(char::is_whitespace);
    if needs_quotes && !value.contains('"') { format!("\"{value}\"") } else { value }
}

/// A heading and its lines, or nothing if there are none.
pub(super) fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    let text = join_lines(lines);
    if text.is_empty() { text } else { format!("\n# {heading}\n{text}") }
}

pub(super) fn join_lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Rounded up, so that no time becomes zero.
pub(super) fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// A SuspendTime. INFINITE would switch all power saving off, so that no node is ever resumed either.
pub(super) fn idle_seconds(limit: Limit) -> u64 {
    const TEN_YEARS: u64 = 3650 * 86_400;
    match limit {
        Limit::After(time) => seconds(time),
        Limit::Never => TEN_YEARS,
    }
}

/// A job's time limit, as `days-hh:mm:ss`.
pub(super) fn clock_time(limit: Limit) -> String {
    let Limit::After(time) = limit else { return "INFINITE".to_owned() };
    let total = seconds(time);
    let clock = format!("{:02}:{:02}:{:02}", total / 3600 % 24, total / 60 % 60, total % 60);
    if total < 86_400 { clock } else { format!("{}-{clock}", total / 86_400) }
}
