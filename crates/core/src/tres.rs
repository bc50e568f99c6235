//! Slurm's strings of trackable resources (TRES), read as maps.
//!
//! Slurm spells one request in many ways, depending on the release, the field and what the user
//! typed. [`Tres`] reads them all and gives each resource the name that accounting uses.
//!
//! ```
//! # extern crate azbatch_core as slurm_azbatch;
//! use slurm_azbatch::tres::Tres;
//!
//! let old: Tres = "cpu:4,gres:gpu:a100:2,mem:1.50G".parse()?;
//! let new: Tres = "cpu=4,gres/gpu:a100=2,mem=1536M".parse()?;
//! assert_eq!(old, new);
//! assert_eq!(new.get("mem"), Some(1536));
//! assert_eq!(new.total("gres/gpu"), 2);
//! assert_eq!(new.to_string(), "cpu=4,gres/gpu:a100=2,mem=1536");
//! # Ok::<(), slurm_azbatch::tres::ParseError>(())
//! ```

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// The resources that every cluster has, in the order of their ids from 1.
const BUILT_IN: [&str; 8] = ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];
/// The kinds of resource that are written `kind/name`, and before Slurm 23.11 `kind:name`.
const KINDS: [&str; 5] = ["gres", "license", "bb", "fs", "ic"];

/// An amount of each resource, by name. It serializes as a map.
///
/// Names are in lower case, such as `cpu`, `gres/gpu`, `gres/gpu:a100` and `license/solver`. A site's
/// numeric id, such as `1001`, stays a number. `mem` is in MiB, rounded to the nearest; elsewhere a
/// suffix is a power of 1024. In a limit, -1 means that the limit is cleared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Tres(BTreeMap<String, i64>);

impl Tres {
    /// The amount of exactly this resource.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    /// The amount of a resource over all of its types: `gres/gpu` if that is given, since it includes
    /// the typed entries, and otherwise the sum of every `gres/gpu:TYPE`.
    pub fn total(&self, name: &str) -> i64 {
        self.get(name).unwrap_or_else(|| {
            self.iter()
                .filter(|(typed, _)| typed.strip_prefix(name).is_some_and(|rest| rest.starts_with(':')))
                .fold(0, |sum, (_, amount)| sum.saturating_add(amount))
        })
    }

    /// Sets the amount of a resource.
    pub fn insert(&mut self, name: impl Into<String>, amount: i64) {
        self.0.insert(name.into(), amount);
    }

    /// Names and amounts, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, &amount)| (name.as_str(), amount))
    }

    /// Whether no resource is named, as after parsing an unset field: `""`, `N/A` or `(null)`.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Of two entries for one resource the later counts, except that those of a node's `Gres`, which
/// Slurm lists once for each group of sockets, add up.
impl FromStr for Tres {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut tres = Self::default();
        for entry in split(text) {
            let (name, amount) = parse_entry(entry)?;
            let earlier = if entry.ends_with(')') { tres.get(&name).unwrap_or(0) } else { 0 };
            tres.insert(name, amount.saturating_add(earlier));
        }
        Ok(tres)
    }
}

/// `name=amount,…` with no units, which every release of `sacctmgr` reads correctly.
impl fmt::Display for Tres {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().enumerate().try_for_each(|(index, (name, amount))| {
            write!(out, "{}{name}={amount}", if index > 0 { "," } else { "" })
        })
    }
}

/// An entry of a TRES string that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad TRES entry {entry:?}: {problem}")]
pub struct ParseError {
    entry: String,
    problem: &'static str,
}

/// The entries of a TRES string. Commas inside brackets, as in `(IDX:0,2)`, do not separate.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    text.split(move |character| {
        in_brackets = character == '(' || (in_brackets && character != ')');
        character == ',' && !in_brackets
    })
    .map(str::trim)
    .filter(|entry| !matches!(*entry, "" | "N/A" | "(null)"))
}

/// One entry's name and amount. A name that needs no change is borrowed.
pub fn parse_entry(entry: &str) -> Result<(Cow<'_, str>, i64), ParseError> {
    let parsed = match entry.split_once('=') {
        Some((name, amount)) => {
            canonical_name(name.trim()).and_then(|name| parse_amount(amount.trim(), &name).map(|n| (name, n)))
        }
        None => parse_colon_form(entry),
    };
    parsed.map_err(|problem| ParseError { entry: entry.chars().take(80).collect(), problem })
}

/// `[gres:]name[:type][:count][(detail)]`.
fn parse_colon_form(entry: &str) -> Result<(Cow<'static, str>, i64), &'static str> {
    let entry = entry.replace(":(null)", "").replace(":no_consume", "");
    let (body, detail) = match entry.split_once('(') {
        Some((body, detail)) => (body, detail.strip_suffix(')').ok_or("a bracket is not closed")?),
        None => (entry.as_str(), ""),
    };
    let (name, amount) = match (detail.strip_prefix("CNT:"), body.rsplit_once(':')) {
        (Some(count), _) => (body, Some(count)),
        (None, Some((name, last))) if split_amount(last).is_some() => (name, Some(last)),
        _ => (body, None),
    };
    let name = canonical_name(name)?;
    let amount = match amount {
        Some(amount) => parse_amount(amount, &name)?,
        None if name.starts_with("gres/") || name.starts_with("license/") => 1,
        None => return Err("it has no count"),
    };
    Ok((Cow::Owned(name.into_owned()), amount))
}

/// The name that accounting uses for a resource.
pub fn canonical_name(name: &str) -> Result<Cow<'_, str>, &'static str> {
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return canonical_name(&name.to_ascii_lowercase()).map(|name| Cow::Owned(name.into_owned()));
    }
    if BUILT_IN.contains(&name) {
        return Ok(name.into());
    }
    if let Ok(id) = name.parse::<usize>() {
        return Ok(BUILT_IN.get(id.wrapping_sub(1)).copied().unwrap_or(name).into());
    }
    let allowed = |character: char| character.is_alphanumeric() || "_-.+@/:".contains(character);
    if !name.chars().all(allowed) || name.split(['/', ':']).any(str::is_empty) {
        return Err("write it as name=count, such as cpu=4 or gres/gpu:a100=2");
    }
    let name: Cow<str> = match name.split_once(':') {
        Some((kind, rest)) if KINDS.contains(&kind) => format!("{kind}/{rest}").into(),
        _ if name.contains('/') => name.into(),
        _ => format!("gres/{name}").into(),
    };
    if name.matches(':').count() > 1 { Err("it has too many fields") } else { Ok(name) }
}

/// The digits before and after the point, and the power of 1024 that the suffix stands for.
fn split_amount(text: &str) -> Option<(&str, &str, Option<u32>)> {
    let digits = text.find(|character: char| !character.is_ascii_digit() && character != '.');
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let power = match suffix.as_bytes() {
        [] => None,
        [unit, rest @ ..] if [&b""[..], b"b", b"ib"].iter().any(|tail| rest.eq_ignore_ascii_case(tail)) => {
            Some(b"kmgtp".iter().position(|known| known.eq_ignore_ascii_case(unit))? as u32 + 1)
        }
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    (!whole.is_empty() && !fraction.contains('.')).then_some((whole, fraction, power))
}

fn parse_amount(text: &str, name: &str) -> Result<i64, &'static str> {
    const TOO_LARGE: &str = "the count is too large";
    const MEBI: u32 = 2;
    // sacctmgr prints -1 as an unsigned number.
    if matches!(text, "-1" | "18446744073709551615") {
        return Ok(-1);
    }
    let (whole, fraction, power) =
        split_amount(text).ok_or("the count must be a number, with K, M, G, T or P if you like")?;
    let own_unit = if name == "mem" { MEBI } else { 0 };
    if power.is_none() && fraction.bytes().any(|digit| digit != b'0') {
        return Err("the count must be a whole number");
    }
    let fraction = &fraction[..fraction.len().min(9)];
    let digits = whole.bytes().chain(fraction.bytes());
    let scaled = digits
        .map(|digit| u128::from(digit - b'0'))
        .try_fold(0_u128, |number, digit| number.checked_mul(10)?.checked_add(digit))
        .and_then(|number| number.checked_mul(1024_u128.pow(power.unwrap_or(own_unit))))
        .ok_or(TOO_LARGE)?;
    let divisor = 10_u128.pow(fraction.len() as u32) * 1024_u128.pow(own_unit);
    i64::try_from(scaled.saturating_add(divisor / 2) / divisor).map_err(|_| TOO_LARGE)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn every_spelling_of_every_release_gives_its_map() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../../tests/data/tres-vectors.json")).unwrap();
        for case in cases {
            let text = case["text"].as_str().unwrap();
            let parsed = text.parse::<Tres>().ok();
            assert_eq!(serde_json::to_value(&parsed).unwrap(), case["map"], "{text}");
        }
    }

    #[test]
    fn typed_gpus_are_counted_once() {
        let gpus = |text: &str| text.parse::<Tres>().unwrap().total("gres/gpu");
        assert_eq!(gpus("gres/gpu=24,gres/gpu:a100=15"), 24);
        assert_eq!(gpus("gpu:a100:2(S:0),gpu:a100:2(S:1),gpu:t4:1,gpumem:8G"), 5);
    }

    #[test]
    fn whatever_parses_is_printed_so_that_it_parses_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["gres", "gpu", "mem", "Ü", "/", ":", "=", ",", "(", ")", "1", "99999999999", ".", "G", "-"];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            if let Ok(tres) = text.parse::<Tres>() {
                assert_eq!(tres.to_string().parse(), Ok(tres), "{text}");
            }
        }
    }
}
