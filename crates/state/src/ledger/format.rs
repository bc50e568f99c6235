//! The ledger as TOML: a `format` line, tables with one record to a line, and `[[calls]]` last.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

use super::format_1;

use azbatch_core::model::ledger::{
    HookCall, JobRecord, Ledger, NodeRecord, NodeSetRecords, PoolRecord, Restraints, SourceRecord, VmRecord,
};
use azbatch_core::model::{JobId, PoolKey};

pub const FORMAT: u64 = 2;
const PREAMBLE: &str = "# Written by slurm-azbatch. Times are milliseconds since 1970.\n";
const CALL_HEADER: &str = "\n[[calls]]\n";

/// The TOML parser needs some fifty times its input's size, so it gets this many lines at a time.
const LINES_PER_CHUNK: usize = 200;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    Damaged(String),
    #[error("it has format {0}, and this release knows formats up to {FORMAT}; upgrade slurm-azbatch")]
    Newer(u64),
}

/// Any run of whole lines, under the header of their table.
#[derive(Deserialize)]
#[serde(bound = "Job: DeserializeOwned")]
struct Chunk<Job> {
    #[serde(default)]
    node_sets: NodeSetRecords,
    #[serde(default, alias = "sets")]
    sources: BTreeMap<String, SourceRecord>,
    #[serde(default)]
    pools: BTreeMap<PoolKey, PoolRecord>,
    #[serde(default)]
    jobs: BTreeMap<JobId, Job>,
    #[serde(default)]
    restraints: Restraints,
    #[serde(default)]
    nodes: BTreeMap<String, NodeRecord>,
    #[serde(default)]
    vms: BTreeMap<PoolKey, BTreeMap<String, VmRecord>>,
    #[serde(default)]
    calls: Vec<HookCall>,
}

/// The text's format number. This looks no further than the first line that says something.
pub fn check(text: &str) -> Result<u64, Unreadable> {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    let number = first
        .and_then(|line| line.split('#').next()?.split_once('='))
        .filter(|(key, _)| key.trim() == "format")
        .and_then(|(_, number)| number.trim().parse().ok());
    match number {
        Some(known @ 1..=FORMAT) => Ok(known),
        Some(newer) if newer > FORMAT => Err(Unreadable::Newer(newer)),
        _ => Err(Unreadable::Damaged("it does not start with a format number".into())),
    }
}

pub fn parse(text: &str) -> Result<Ledger, Unreadable> {
    match check(text)? {
        1 => parse_tables::<format_1::Job>(text),
        _ => parse_tables::<JobRecord>(text),
    }
}

/// The calls that hooks have added to `before` to make `after`, if that is all that happened.
pub fn appended_calls(before: &str, after: &str) -> Option<Vec<HookCall>> {
    let tail = after.strip_prefix(before).filter(|tail| tail.is_empty() || tail.starts_with(CALL_HEADER))?;
    parse_tables::<JobRecord>(tail).ok().map(|ledger| ledger.calls)
}

fn parse_tables<Job: DeserializeOwned + Into<JobRecord>>(text: &str) -> Result<Ledger, Unreadable> {
    let mut ledger = Ledger::default();
    let mut header = "";
    let mut chunk = String::new();
    let (mut first_line, mut lines_in_chunk) = (1, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let starts_table = line.starts_with('[');
        if starts_table || (lines_in_chunk >= LINES_PER_CHUNK && !header.starts_with("[[")) {
            merge::<Job>(&mut ledger, &chunk, first_line)?;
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
    merge::<Job>(&mut ledger, &chunk, first_line)?;
    Ok(ledger)
}

fn merge<Job: DeserializeOwned + Into<JobRecord>>(
    ledger: &mut Ledger,
    text: &str,
    first_line: usize,
) -> Result<(), Unreadable> {
    let chunk: Chunk<Job> = toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = first_line + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Unreadable::Damaged(format!("line {line}: {}", error.message()))
    })?;
    ledger.node_sets.extend(chunk.node_sets);
    ledger.sources.extend(chunk.sources);
    ledger.pools.extend(chunk.pools);
    ledger.jobs.extend(chunk.jobs.into_iter().map(|(id, job)| (id, job.into())));
    ledger.restraints.extend(chunk.restraints);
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
    write_table(&mut text, "node_sets", &ledger.node_sets)?;
    write_table(&mut text, "sources", &ledger.sources)?;
    write_table(&mut text, "pools", &ledger.pools)?;
    write_table(&mut text, "jobs", &ledger.jobs)?;
    write_table(&mut text, "restraints", &ledger.restraints)?;
    write_table(&mut text, "nodes", &ledger.nodes)?;
    for (key, pool) in &ledger.pools {
        write_table(&mut text, &format!("vms.{}", key.to_string().to_toml_key()), &pool.vms)?;
    }
    write_calls(&mut text, &ledger.calls)?;
    Ok(text)
}

pub fn write_calls(text: &mut String, calls: &[HookCall]) -> Result<()> {
    for call in calls {
        text.push_str(CALL_HEADER);
        for (key, value) in fields(&serde_json::to_value(call)?) {
            writeln!(text, "{key} = {}", on_one_line(value))?;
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
        writeln!(
            text,
            "{} = {}",
            key.to_string().to_toml_key(),
            on_one_line(&serde_json::to_value(record)?)
        )?;
    }
    Ok(())
}

/// TOML has no null: a field without a value is left out.
fn fields(record: &Value) -> impl Iterator<Item = (&String, &Value)> {
    record.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

fn on_one_line(value: &Value) -> String {
    match value {
        Value::String(text) => TomlStringBuilder::new(text).as_basic().to_toml_value(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(on_one_line)).join(", ")),
        Value::Object(_) => {
            let pairs = fields(value).map(|(key, field)| format!("{key} = {}", on_one_line(field)));
            format!("{{ {} }}", Vec::from_iter(pairs).join(", "))
        }
        number_or_boolean => number_or_boolean.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::ledger::{Hook, JobStage, VmStage};
    use azbatch_core::model::reasons::{Failure, Wait};
    use azbatch_core::model::{Account, Time};

    fn ledger_of(nodes: usize, words: &str) -> Ledger {
        let mut ledger = Ledger::default();
        let account = Account { endpoint: "https://a.example".into(), ..Account::default() };
        let pool = ledger.pools.entry(PoolKey::new(&account, "p")).or_default();
        pool.account = account;
        for index in 0..nodes {
            let name = format!("a-{index}");
            let vm = VmRecord { stage: VmStage::Bound, name: Some(name.clone()), ..VmRecord::default() };
            pool.vms.insert(format!("{words}{index}"), vm);
            let node = NodeRecord {
                jobs: vec![1, 2],
                waiting: Some(Wait::Recorded(words.into())),
                ..NodeRecord::default()
            };
            ledger.nodes.insert(name, node);
        }
        ledger.sources.entry(words.into()).or_default();
        let reason = Failure::Error { message: words.into() };
        ledger.jobs.insert(
            7,
            JobRecord {
                evictions: 0,
                stage: JobStage::Held,
                at: Time(1),
                reason,
                restarts: 0,
                over_quota: Vec::new(),
            },
        );
        ledger.calls.push(HookCall { hook: Hook::Resume, at: Time(5), nodes: vec![words.into()], job: None });
        ledger
    }

    /// A field that was renamed would be dropped without a word, and so go missing here.
    #[test]
    fn nothing_in_a_ledger_of_format_2_is_lost() {
        let stored = include_str!("../../../../tests/data/formats/ledger-2.toml");
        assert_eq!(render(&parse(stored).unwrap()).unwrap(), stored);
    }

    #[test]
    fn a_ledger_of_format_1_changes_only_in_its_names_and_its_jobs_stages() {
        let stored = include_str!("../../../../tests/data/formats/ledger-1.toml");
        let changes = [
            ("format = 1", "format = 2"),
            ("[sets]", "[sources]"),
            ("crowded", "leaving_vms_held_quota"),
            ("passed", "sets_tried"),
            ("foreign_drain", "admins_drain"),
            ("hold = true, hurry = true", "stage = 'to-be-held'"),
        ];
        let expected = changes.iter().fold(stored.to_owned(), |text, (old, new)| text.replace(old, new));
        let migrated = render(&parse(stored).unwrap()).unwrap();
        assert_eq!(migrated.parse::<toml::Table>().unwrap(), expected.parse().unwrap());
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
