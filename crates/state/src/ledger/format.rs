//! The ledger as TOML: a `format` line, tables with one record to a line, and `[[calls]]` last.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use azbatch_core::model::ledger::{Call, JobRecord, Ledger, NodeRecord, PoolRecord, SetRecord, VmRecord};
use azbatch_core::model::{JobId, PoolKey};

pub const FORMAT: u64 = 1;
const PREAMBLE: &str = "# Written by slurm-azbatch. Times are milliseconds since 1970.\n";
const CALL_HEADER: &str = "\n[[calls]]\n";

/// The TOML parser needs some fifty times its input's size, so it gets this many lines at a time.
const LINES_PER_CHUNK: usize = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    Damaged(String),
    #[error("it has format {0}, and this release knows only format {FORMAT}; upgrade slurm-azbatch")]
    Newer(u64),
}

/// Any run of whole lines, under the header of their table.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    sets: BTreeMap<String, SetRecord>,
    pools: BTreeMap<PoolKey, PoolRecord>,
    jobs: BTreeMap<JobId, JobRecord>,
    nodes: BTreeMap<String, NodeRecord>,
    vms: BTreeMap<PoolKey, BTreeMap<String, VmRecord>>,
    calls: Vec<Call>,
}

/// Looks no further than the first line that says something.
pub fn check(text: &str) -> Result<(), Unreadable> {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let number = first
        .and_then(|line| line.split('#').next()?.split_once('='))
        .filter(|(key, _)| key.trim() == "format")
        .and_then(|(_, number)| number.trim().parse().ok());
    match number {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => Err(Unreadable::Newer(newer)),
        _ => Err(Unreadable::Damaged("it does not start with a format number".into())),
    }
}

pub fn parse(text: &str) -> Result<Ledger, Unreadable> {
    check(text)?;
    parse_tables(text)
}

/// The calls that hooks have added to `before` to make `after`, if that is all that happened.
pub fn appended_calls(before: &str, after: &str) -> Option<Vec<Call>> {
    let tail = after.strip_prefix(before).filter(|tail| tail.is_empty() || tail.starts_with(CALL_HEADER))?;
    parse_tables(tail).ok().map(|ledger| ledger.calls)
}

fn parse_tables(text: &str) -> Result<Ledger, Unreadable> {
    let mut ledger = Ledger::default();
    let mut header = "";
    let mut chunk = String::new();
    let (mut first_line, mut lines_in_chunk) = (1, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let starts_table = line.starts_with('[');
        if starts_table || (lines_in_chunk >= LINES_PER_CHUNK && !header.starts_with("[[")) {
            merge(&mut ledger, &chunk, first_line)?;
            chunk.clear();
            (first_line, lines_in_chunk) = (number, 0);
            if starts_table {
                header = line;
            } else if !header.is_empty() {
                chunk.push_str(header);
                first_line -= 1;
            }
        }
        chunk.push_str(line);
        lines_in_chunk += 1;
    }
    merge(&mut ledger, &chunk, first_line)?;
    Ok(ledger)
}

fn merge(ledger: &mut Ledger, text: &str, first_line: usize) -> Result<(), Unreadable> {
    let chunk: Chunk = toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = first_line + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Unreadable::Damaged(format!("line {line}: {}", error.message()))
    })?;
    ledger.sets.extend(chunk.sets);
    ledger.pools.extend(chunk.pools);
    ledger.jobs.extend(chunk.jobs);
    ledger.nodes.extend(chunk.nodes);
    ledger.calls.extend(chunk.calls);
    for (key, vms) in chunk.vms {
        let orphans = || Unreadable::Damaged(format!("line {first_line}: [pools] lacks {key}"));
        ledger.pools.get_mut(&key).ok_or_else(orphans)?.vms.extend(vms);
    }
    Ok(())
}

pub fn render(ledger: &Ledger) -> Result<String> {
    let mut text = format!("{PREAMBLE}format = {FORMAT}\n");
    write_table(&mut text, "sets", &ledger.sets)?;
    write_table(&mut text, "pools", &ledger.pools)?;
    write_table(&mut text, "jobs", &ledger.jobs)?;
    write_table(&mut text, "nodes", &ledger.nodes)?;
    for (key, pool) in &ledger.pools {
        let mut name = "vms.".to_owned();
        write_key(&mut name, &key.to_string());
        write_table(&mut text, &name, &pool.vms)?;
    }
    write_calls(&mut text, &ledger.calls)?;
    Ok(text)
}

pub fn write_calls(text: &mut String, calls: &[Call]) -> Result<()> {
    for call in calls {
        text.push_str(CALL_HEADER);
        for (key, value) in fields(&serde_json::to_value(call)?) {
            write_pair(text, key, value);
            text.push('\n');
        }
    }
    Ok(())
}

// The toml crate would spread a record, or a string with a line break, over many lines.
fn write_table(text: &mut String, name: &str, rows: &BTreeMap<impl ToString, impl Serialize>) -> Result<()> {
    if !rows.is_empty() {
        writeln!(text, "\n[{name}]")?;
    }
    for (key, record) in rows {
        write_pair(text, &key.to_string(), &serde_json::to_value(record)?);
        text.push('\n');
    }
    Ok(())
}

/// TOML has no null: a field without a value is left out.
fn fields(record: &Value) -> impl Iterator<Item = (&String, &Value)> {
    record.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

fn write_pair(text: &mut String, key: &str, value: &Value) {
    write_key(text, key);
    text.push_str(" = ");
    write_value(text, value);
}

fn write_key(text: &mut String, key: &str) {
    let bare = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if !key.is_empty() && key.bytes().all(bare) { text.push_str(key) } else { write_string(text, key) }
}

fn write_value(text: &mut String, value: &Value) {
    match value {
        Value::String(string) => write_string(text, string),
        Value::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(if index == 0 { "" } else { ", " });
                write_value(text, item);
            }
            text.push(']');
        }
        Value::Object(_) => {
            text.push('{');
            for (index, (key, field)) in fields(value).enumerate() {
                text.push_str(if index == 0 { " " } else { ", " });
                write_pair(text, key, field);
            }
            text.push_str(" }");
        }
        number_or_boolean => text.push_str(&number_or_boolean.to_string()),
    }
}

fn write_string(text: &mut String, string: &str) {
    text.push('"');
    for character in string.chars() {
        match character {
            '"' | '\\' => text.extend(['\\', character]),
            control if control.is_control() => text.push_str(&format!("\\u{:04X}", u32::from(control))),
            plain => text.push(plain),
        }
    }
    text.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::ledger::{Hook, Stage};
    use azbatch_core::model::{Account, Time};

    fn ledger_of(nodes: usize, words: &str) -> Ledger {
        let mut ledger = Ledger::default();
        let account = Account { endpoint: "https://a.example".into(), ..Account::default() };
        let pool = ledger.pools.entry(PoolKey::new(&account, "p")).or_default();
        pool.account = account;
        for index in 0..nodes {
            let name = format!("a-{index}");
            let vm = VmRecord { stage: Stage::Bound, name: Some(name.clone()), ..VmRecord::default() };
            pool.vms.insert(format!("{words}{index}"), vm);
            let node = NodeRecord { jobs: vec![1, 2], waiting: Some(words.into()), ..NodeRecord::default() };
            ledger.nodes.insert(name, node);
        }
        ledger.sets.entry(words.into()).or_default();
        ledger.jobs.entry(7).or_default().reason = words.into();
        ledger.calls.push(Call { hook: Hook::Resume, at: Time(5), nodes: vec![words.into()], job: None });
        ledger
    }

    /// A field that was renamed would be dropped without a word, and so go missing here.
    #[test]
    fn nothing_in_a_ledger_of_format_1_is_lost() {
        let stored = include_str!("../../../../tests/data/formats/ledger-1.toml");
        assert_eq!(render(&parse(stored).unwrap()).unwrap(), stored);
    }

    #[test]
    fn a_large_ledger_is_valid_toml_with_a_line_for_each_node_and_vm() {
        let ledger = ledger_of(450, "vm");
        let text = render(&ledger).unwrap();
        assert_eq!(parse(&text).unwrap(), ledger);
        assert_eq!(text.lines().count() - render(&ledger_of(1, "vm")).unwrap().lines().count(), 2 * 449);
        assert_eq!(text.parse::<toml::Table>().unwrap()["nodes"].as_table().unwrap().len(), 450);
    }

    #[test]
    fn any_text_comes_back_as_it_went_in() {
        let alphabet: Vec<char> = "a.\"'\\\n\r\t\0\u{7f}\u{85}\u{feff}[]#={é😀".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let words: String = (0..random.usize(..8)).filter_map(|_| random.choice(&alphabet)).collect();
            let ledger = ledger_of(1, &words);
            assert_eq!(parse(&render(&ledger).unwrap()).unwrap(), ledger, "{words:?}");
        }
    }

    #[test]
    fn damage_is_reported_with_its_line_in_the_whole_file() {
        let text = render(&ledger_of(450, "vm")).unwrap().replace("a-99 = {", "a-99 = ?");
        let line = 1 + text.lines().position(|line| line.contains('?')).unwrap();
        assert!(line > 2 * LINES_PER_CHUNK);
        assert!(parse(&text).unwrap_err().to_string().starts_with(&format!("line {line}: ")));
    }

    #[test]
    fn a_ledger_cut_off_anywhere_is_read_or_called_damaged() {
        let text = render(&ledger_of(2, "vm")).unwrap();
        let damaged = (0..text.len()).filter_map(|end| parse(&text[..end]).err());
        assert!(damaged.inspect(|error| assert!(matches!(error, Unreadable::Damaged(_)))).count() > 100);
    }
}
