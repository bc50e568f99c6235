//! Slurm's notation for lists of hosts, such as `small-[0-3,7],big-1`.
//!
//! Results agree with `scontrol show hostnames`, `hostlist` and `hostlistsorted` of Slurm 23.11 and
//! later. Oddities that scontrol lets pass, such as `n[1-]` or a space before a number, are errors.

use std::cmp::Ordering;
use std::fmt::{self, Write};

/// The most hosts that one list may name. A Slurm cluster has at most 65,536 nodes.
const MAX_HOSTS: u64 = 1 << 18;
/// Slurm's own limit on a single range.
const MAX_RANGE: u64 = 1 << 16;
const MAX_NAME_BYTES: usize = 255;

/// What is wrong with a hostlist.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad hostlist item {item:?}: {problem}")]
pub struct Error {
    item: String,
    problem: Problem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("its brackets do not pair up; write it like name-[0-3,7]")]
    Brackets,
    #[error("brackets hold numbers and ranges; write it like name-[0-3,7]")]
    NotANumber,
    #[error("a range runs backwards; put the lower number first")]
    Reversed,
    #[error("a number is too large")]
    HugeNumber,
    #[error("one range may hold at most {MAX_RANGE} hosts")]
    HugeRange,
    #[error("a list may hold at most {MAX_HOSTS} hosts")]
    TooMany,
    #[error("a name may be at most {MAX_NAME_BYTES} bytes long")]
    LongName,
}

/// The names in a hostlist, in its order and with its duplicates.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut hosts = Vec::new();
    let mut in_brackets = false;
    let separates = |character| {
        in_brackets = character == '[' || (in_brackets && character != ']');
        !in_brackets && matches!(character, ',' | ' ' | '\t' | '\n' | '\r')
    };
    for item in list.split(separates).filter(|item| !item.is_empty()) {
        expand_item(item, &mut hosts)
            .map_err(|problem| Error { item: item.chars().take(80).collect(), problem })?;
    }
    Ok(hosts)
}

/// The shortest hostlist for these names that keeps their order.
pub fn compress(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let hosts: Vec<_> = hosts.into_iter().collect();
    join(hosts.iter().map(|host| Host::parse(host.as_ref())))
}

/// A hostlist for these names in Slurm's sort order. Duplicates are kept.
pub fn compress_sorted(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let hosts: Vec<_> = hosts.into_iter().collect();
    let hosts = hosts.iter().map(|host| Host::parse(host.as_ref()));
    // Slurm sorts by padding first, and a number that continues a range counts as padded like that.
    let mut run: Option<(&str, Range)> = None;
    let mut hosts: Vec<_> = hosts
        .map(|host| {
            run = host.number.map(|number| match run {
                Some((prefix, range)) if prefix == host.prefix && range.is_continued_by(number) => {
                    (prefix, Range { last: number.last, ..range })
                }
                _ => (host.prefix, number),
            });
            (run.map(|(_, range)| (range.width, range.last)), host)
        })
        .collect();
    hosts.sort_by(|(a_number, a), (b_number, b)| {
        natural_order(a.prefix, b.prefix).then(a_number.cmp(b_number))
    });
    join(hosts.into_iter().map(|(_, host)| host))
}

/// Consecutive numbers, each padded with zeros to `width`.
#[derive(Clone, Copy)]
struct Range {
    first: u64,
    last: u64,
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Result<Self, Problem> {
        let number = |digits: &str| {
            if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                return Err(Problem::NotANumber);
            }
            digits.parse::<u64>().map_err(|_| Problem::HugeNumber)
        };
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let range = Self { first: number(low)?, last: number(high)?, width: low.len() };
        match range.last.checked_sub(range.first) {
            None => Err(Problem::Reversed),
            Some(MAX_RANGE..) => Err(Problem::HugeRange),
            Some(_) => Ok(range),
        }
    }

    fn len(self) -> u64 {
        self.last - self.first + 1
    }

    fn is_continued_by(self, next: Self) -> bool {
        self.last.checked_add(1) == Some(next.first) && self.width.max(digit_count(next.first)) == next.width
    }
}

impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { first, last, width } = *self;
        write!(out, "{first:0width$}")?;
        if last > first { write!(out, "-{last:0width$}") } else { Ok(()) }
    }
}

fn digit_count(number: u64) -> usize {
    number.checked_ilog10().unwrap_or(0) as usize + 1
}

fn expand_item(item: &str, hosts: &mut Vec<String>) -> Result<(), Problem> {
    // Each bracket, with the text before it.
    let mut brackets = Vec::new();
    let mut suffix = item;
    let (mut count, mut longest) = (1_u64, 0);
    while let Some((text, rest)) = suffix.split_once('[') {
        let (ranges, rest) = rest.split_once(']').ok_or(Problem::Brackets)?;
        let ranges = ranges.split(',').map(Range::parse).collect::<Result<Vec<_>, _>>()?;
        count = count.saturating_mul(ranges.iter().map(|range| range.len()).sum());
        longest += text.len();
        longest += ranges.iter().map(|range| range.width.max(digit_count(range.last))).max().unwrap_or(0);
        brackets.push((text, ranges));
        suffix = rest;
    }
    if suffix.contains(']') || brackets.iter().any(|(text, _)| text.contains(']')) {
        return Err(Problem::Brackets);
    }
    if count > MAX_HOSTS - hosts.len() as u64 {
        return Err(Problem::TooMany);
    }
    if longest + suffix.len() > MAX_NAME_BYTES {
        return Err(Problem::LongName);
    }
    let Some((last, leading)) = brackets.split_last() else {
        hosts.push(item.to_owned());
        return Ok(());
    };
    // Slurm's order: the last bracket runs fastest, then the first, the second and so on.
    let mut prefixes = vec![String::new()];
    for (text, ranges) in leading {
        prefixes = numbers(ranges)
            .flat_map(|number| prefixes.iter().map(move |prefix| format!("{prefix}{text}{number}")))
            .collect();
    }
    let (text, ranges) = last;
    for prefix in prefixes {
        hosts.extend(numbers(ranges).map(|number| format!("{prefix}{text}{number}{suffix}")));
    }
    Ok(())
}

fn numbers(ranges: &[Range]) -> impl Iterator<Item = Range> {
    ranges
        .iter()
        .flat_map(|&range| (range.first..=range.last).map(move |n| Range { first: n, last: n, ..range }))
}

/// A name, split before its trailing digits.
struct Host<'a> {
    prefix: &'a str,
    number: Option<Range>,
}

impl<'a> Host<'a> {
    fn parse(name: &'a str) -> Self {
        let prefix = name.trim_end_matches(|character: char| character.is_ascii_digit());
        match Range::parse(&name[prefix.len()..]) {
            Ok(number) if name.len() <= MAX_NAME_BYTES => Self { prefix, number: Some(number) },
            _ => Self { prefix: name, number: None },
        }
    }
}

fn join<'a>(hosts: impl Iterator<Item = Host<'a>>) -> String {
    let mut items: Vec<(&str, Vec<Range>)> = Vec::new();
    for host in hosts {
        match (items.last_mut(), host.number) {
            (Some((prefix, ranges)), Some(number)) if *prefix == host.prefix && !ranges.is_empty() => {
                match ranges.last_mut() {
                    Some(range) if range.is_continued_by(number) && range.len() < MAX_RANGE => {
                        range.last = number.last;
                    }
                    _ => ranges.push(number),
                }
            }
            _ => items.push((host.prefix, host.number.into_iter().collect())),
        }
    }
    let mut list = String::new();
    for (prefix, ranges) in items {
        let bracketed = ranges.iter().map(|range| range.len()).sum::<u64>() > 1;
        list.push_str(if list.is_empty() { "" } else { "," });
        list.push_str(prefix);
        list.push_str(if bracketed { "[" } else { "" });
        for (index, range) in ranges.iter().enumerate() {
            let _ = write!(list, "{}{range}", if index > 0 { "," } else { "" });
        }
        list.push_str(if bracketed { "]" } else { "" });
    }
    list
}

/// Compares runs of digits by value, so that `pool2-` comes before `pool10-`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        text.as_bytes()
            .chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit())
            .map(|piece| (if piece[0].is_ascii_digit() { b'0' } else { piece[0] }, piece.len(), piece))
    }
    pieces(a).cmp(pieces(b))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// What scontrol accepts only by accident.
    const QUIRKS: [&str; 14] = [
        "n[1, 2]",
        "n[ 1-2]",
        "n[1 -2]",
        "n[1- 2]",
        "n[+1]",
        "n[1-]",
        "n[99999999999999999999]",
        "n]",
        "n1-2]",
        "n[[1-2]]",
        "n[1-2]]",
        "n[1[2]]",
        "n[",
        "n][",
    ];

    fn vectors(kind: &str) -> Vec<Value> {
        let all: Value =
            serde_json::from_str(include_str!("../../../tests/data/hostlist-vectors.json")).unwrap();
        all[kind].as_array().unwrap().clone()
    }

    fn names(list: &Value) -> Option<Vec<String>> {
        serde_json::from_value(list.clone()).ok()
    }

    #[test]
    fn expansion_agrees_with_scontrol() {
        for case in vectors("expand") {
            let list = case["expr"].as_str().unwrap();
            let expected = match list {
                _ if QUIRKS.contains(&list) => None,
                // scontrol clamps this to 64 bits, and so names another host.
                "n99999999999999999999" => Some(vec![list.to_owned()]),
                _ => names(&case.get("newer").unwrap_or(&case)["hosts"]),
            };
            assert_eq!(expand(list).ok(), expected, "{list:?}");
        }
        for case in vectors("expand_large") {
            let hosts = expand(case["expr"].as_str().unwrap()).unwrap();
            assert_eq!(case["count"], hosts.len());
            assert_eq!([&case["first"], &case["last"]], [&hosts[0], &hosts[hosts.len() - 1]]);
        }
    }

    #[test]
    fn compression_agrees_with_scontrol() {
        for case in vectors("compress") {
            let hosts = names(&case["hosts"]).unwrap();
            assert_eq!(case["hostlist"], compress(&hosts));
            assert_eq!(case["sorted"], compress_sorted(&hosts));
        }
    }

    #[test]
    fn any_list_that_expands_survives_compression() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["n", "ü", "-", "0", "1", "9", "10", ",", ",", " ", "[", "]", "[08-11]", "[9,1-2]"];
        for _ in 0..5000 {
            let list: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(hosts) = expand(&list) {
                assert_eq!(expand(&compress(&hosts)), Ok(hosts), "{list:?}");
            }
        }
    }

    #[test]
    fn a_list_past_the_limits_is_refused_before_it_is_built() {
        let problem = |list: &str| expand(list).unwrap_err().problem;
        assert_eq!(problem(&"n[1-65536]".repeat(9)), Problem::TooMany);
        assert_eq!(problem(&"n[1-65536],".repeat(9)), Problem::TooMany);
        assert_eq!(problem(&format!("n[{}1-9]", "0".repeat(70_000))), Problem::LongName);
    }
}
