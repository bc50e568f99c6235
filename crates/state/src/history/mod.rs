//! What has happened, as JSON lines in numbered files ("segments") under `state_dir/history`.
//!
//! Only the reconciler appends, always to the file with the highest number. Files are never renamed,
//! so readers need no lock. Old ones are thinned to the events that `cost` and `metrics` need.

mod follow;
mod line;
mod part;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use follow::{Bookmark, Events};
pub use line::Line;
use part::Outline;
pub use part::Part;

use crate::fingerprint::fingerprint;
use crate::tally::Tally;
use azbatch_core::model::event::{Event, JobRun};
use azbatch_sys::fs::StateDir;

const FOLDER: &str = "history";
const MODE: u32 = 0o644;
const SEGMENT_BYTES: u64 = 8 << 20;
/// The number of files, counted from the newest, that keep every event.
const WHOLE_SEGMENTS: u64 = 16;
/// While the disk is full, unwritten events wait in memory up to this size. Later ones are dropped.
const BACKLOG_BYTES: usize = 8 << 20;
const BUFFER_BYTES: usize = 256 << 10;
/// No event is nearly this long. The limit bounds the memory needed to read a file without newlines.
const LONGEST_LINE: u64 = 16 << 20;

pub struct History {
    state_dir: PathBuf,
    segment_bytes: u64,
    backlog: Vec<u8>,
}

/// How far a reader has come. The default is the very beginning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    segment: u64,
    offset: u64,
}

impl History {
    pub fn new(state_dir: &Path) -> History {
        History { state_dir: state_dir.to_owned(), segment_bytes: SEGMENT_BYTES, backlog: Vec::new() }
    }

    /// Starts a new file at every append, so that a test need not write megabytes to see one thinned.
    pub fn rotating_always(state_dir: &Path) -> History {
        History { segment_bytes: 1, ..History::new(state_dir) }
    }

    /// Appends durably. Events that cannot be written are kept, and go first the next time.
    pub fn append(&mut self, events: &[Event]) -> Result<()> {
        if self.backlog.len() < BACKLOG_BYTES {
            events.iter().try_for_each(|event| line::write(&mut self.backlog, event))?;
        }
        if self.backlog.is_empty() {
            return Ok(());
        }
        let dir = StateDir::create(&self.state_dir)?.subdir(FOLDER)?;
        let Cursor { mut segment, offset } = self.end()?;
        let full = offset >= self.segment_bytes;
        segment += u64::from(full);
        append_lines(&dir.append(&name_of(segment), MODE)?, &self.backlog)
            .with_context(|| format!("cannot write {}", self.path_of(segment).display()))?;
        self.backlog = Vec::new();
        match segment.checked_sub(WHOLE_SEGMENTS) {
            Some(old) if full => thin(&dir, old),
            _ => Ok(()),
        }
    }

    pub fn exists(&self) -> bool {
        self.state_dir.join(FOLDER).is_dir()
    }

    /// Where the next event will be.
    pub fn end(&self) -> Result<Cursor> {
        let segment = self.segments()?.pop().unwrap_or(1);
        Ok(Cursor { segment, offset: fs::metadata(self.path_of(segment)).map_or(0, |file| file.len()) })
    }

    /// Visits the lines after `cursor`, and moves it past them.
    pub fn read_from(&self, cursor: &mut Cursor, mut visit: impl FnMut(Line)) -> Result<()> {
        self.read_text(cursor, |text| Line::parse(text).into_iter().for_each(&mut visit))
    }

    /// Like [`History::read_from`], but passes over `job_ran` lines unparsed. A history may hold a million
    /// of them and little else.
    pub fn read_without_runs(&self, cursor: &mut Cursor, mut visit: impl FnMut(Line)) -> Result<()> {
        self.read_text(cursor, |text| {
            if !line::is_job_run(text) {
                Line::parse(text).into_iter().for_each(&mut visit);
            }
        })
    }

    /// Visits the run of every `job_ran` line. Each is parsed once, straight into a [`JobRun`].
    pub fn read_runs(&self, mut visit: impl FnMut(JobRun)) -> Result<()> {
        self.read_text(&mut Cursor::default(), |text| {
            if line::is_job_run(text) {
                serde_json::from_str(text).into_iter().for_each(&mut visit);
            }
        })
    }

    /// Visits the lines of those parts that `searcher` wants, oldest first. What `known` says saves opening files.
    pub fn search<Searcher>(
        &self,
        known: &Bookmark,
        searcher: &mut Searcher,
        wants: impl Fn(&Searcher, Part) -> bool,
        mut visit: impl FnMut(&mut Searcher, Line),
    ) -> Result<()> {
        let known_before = if self.holds(known) { known.segment } else { 0 };
        for segment in self.segments()? {
            let outline = known.outlines.get(&segment).filter(|_| segment < known_before);
            if outline.is_some_and(|&outline| !wants(searcher, Part::File(outline))) {
                continue;
            }
            let path = self.path_of(segment);
            let mut on_block = |block: &[u8]| {
                if wants(searcher, Part::Lines(block)) {
                    for bytes in block.split_inclusive(|&byte| byte == b'\n') {
                        Line::parse(text_of(bytes)?).into_iter().for_each(|line| visit(searcher, line));
                    }
                }
                Ok(())
            };
            read_blocks(&path, &mut on_block).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(())
    }

    fn read_text(&self, cursor: &mut Cursor, mut visit: impl FnMut(&str)) -> Result<()> {
        for segment in self.segments()? {
            if segment > cursor.segment {
                *cursor = Cursor { segment, offset: 0 };
            }
            if segment == cursor.segment {
                let path = self.path_of(segment);
                read_segment(&path, &mut cursor.offset, u64::MAX, &mut visit)
                    .with_context(|| format!("cannot read {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn segments(&self) -> Result<Vec<u64>> {
        let folder = self.state_dir.join(FOLDER);
        let entries = match fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
        };
        let number = |name: &str| {
            let number: u32 = name.strip_suffix(".jsonl")?.parse().ok()?;
            Some(u64::from(number)).filter(|&number| name_of(number) == name)
        };
        let mut numbers: Vec<_> =
            entries.iter().filter_map(|entry| number(entry.file_name().to_str()?)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn fingerprint(&self, segments: &[u64], bookmark: &Bookmark) -> Option<u64> {
        let mut last = vec![0; bookmark.offset.min(512) as usize];
        let start = bookmark.offset - last.len() as u64;
        File::open(self.path_of(bookmark.segment)).ok()?.read_exact_at(&mut last, start).ok()?;
        Some(fingerprint((&segments[..segments.partition_point(|&it| it <= bookmark.segment)], last)))
    }

    fn path_of(&self, segment: u64) -> PathBuf {
        self.state_dir.join(FOLDER).join(name_of(segment))
    }
}

impl Events for History {
    fn holds(&self, bookmark: &Bookmark) -> bool {
        *bookmark == Bookmark::default()
            || self.segments().is_ok_and(|all| self.fingerprint(&all, bookmark) == Some(bookmark.fingerprint))
    }

    fn follow(&self, bookmark: &mut Bookmark, most: u64, visit: &mut dyn FnMut(Event)) -> Result<u64> {
        let (segments, mut read, mut outcome) = (self.segments()?, 0, Ok(()));
        for &segment in &segments {
            if segment < bookmark.segment || read >= most || outcome.is_err() {
                continue;
            }
            let start = if segment == bookmark.segment { bookmark.offset } else { 0 };
            let path = self.path_of(segment);
            (bookmark.segment, bookmark.offset) = (segment, start);
            let outline = bookmark.outlines.entry(segment).or_insert(Outline::EMPTY);
            let mut visit = |text: &str| {
                let line = Line::parse(text).inspect(|&line| outline.add(line));
                line.and_then(|line| line.event()).into_iter().for_each(&mut *visit);
            };
            outcome =
                read_segment(&path, &mut bookmark.offset, start.saturating_add(most - read), &mut visit)
                    .with_context(|| format!("cannot read {}", path.display()));
            read += bookmark.offset - start;
        }
        bookmark.fingerprint = self.fingerprint(&segments, bookmark).unwrap_or_default();
        outcome.map(|()| read)
    }
}

fn name_of(segment: u64) -> String {
    format!("{segment:06}.jsonl")
}

fn append_lines(mut file: &File, lines: &[u8]) -> io::Result<()> {
    if let Some(last) = file.metadata()?.len().checked_sub(1) {
        let mut byte = [0];
        file.read_exact_at(&mut byte, last)?;
        // A crash has left the last line unfinished. End it, or the next event would be lost with it.
        if byte != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    file.write_all(lines)?;
    file.sync_data()
}

/// Stops at the end of the line that reaches `until`.
fn read_segment(path: &Path, offset: &mut u64, until: u64, visit: &mut impl FnMut(&str)) -> Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    reader.seek(SeekFrom::Start(*offset))?;
    let mut bytes = Vec::new();
    while *offset < until {
        bytes.clear();
        let length = reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? as u64;
        // A last line without its end is still being written, or was torn.
        if !bytes.ends_with(b"\n") && length < LONGEST_LINE {
            return Ok(());
        }
        let text = text_of(&bytes)?;
        *offset += length;
        visit(text);
    }
    Ok(())
}

/// Visits a file in blocks of whole lines.
fn read_blocks(path: &Path, visit: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(BUFFER_BYTES, File::open(path)?), Vec::new());
    while !reader.fill_buf()?.is_empty() {
        if let Some(last) = memchr::memrchr(b'\n', reader.buffer()) {
            visit(&reader.buffer()[..=last])?;
            reader.consume(last + 1);
        }
        line.clear();
        reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            visit(&line)?;
        }
    }
    Ok(())
}

/// Nothing for a line that is no text, and an error for one that a later release wrote.
fn text_of(line: &[u8]) -> Result<&str> {
    let text = str::from_utf8(line).unwrap_or_default();
    if let Some(version) = line::newer_version(text) {
        bail!(
            "it has events of version {version}, and this release knows versions up to {}; upgrade slurm-azbatch",
            line::VERSION
        );
    }
    Ok(text)
}

/// Rewrites an old file with only the lines that `cost` and `metrics` need, and those that a later release wrote.
fn thin(dir: &StateDir, segment: u64) -> Result<()> {
    let Some(bytes) = dir.read(&name_of(segment))? else { return Ok(()) };
    let keep = |text: &&str| {
        line::newer_version(text).is_some()
            || Line::parse(text).is_some_and(|line| line.is_billing() || Tally::reads(line.kind))
    };
    let kept: String = String::from_utf8_lossy(&bytes).split_inclusive('\n').filter(keep).collect();
    dir.write(name_of(segment), kept, MODE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use azbatch_core::model::Time;
    use azbatch_core::model::event::{EventKind, VmRef};
    use azbatch_core::model::reasons::Failure;

    fn chatter(at: i64) -> Event {
        Event {
            at: Time(at),
            kind: EventKind::JobHeld { job: 1, reason: Failure::Recorded("two\nlines, é".into()) },
        }
    }

    fn billing(at: i64) -> Event {
        let vm = VmRef { pool: "a".into(), id: "vm".into(), allocated: None };
        Event { at: Time(at), kind: EventKind::VmGone { vm, node: None } }
    }

    fn events(history: &History, cursor: &mut Cursor) -> Vec<Event> {
        let mut events = Vec::new();
        history.read_from(cursor, |line| events.extend(line.event())).unwrap();
        events
    }

    #[test]
    fn nothing_in_a_history_of_any_version_is_lost() {
        let first = include_str!("../../../../tests/data/formats/history-1.jsonl");
        let second = include_str!("../../../../tests/data/formats/history-2.jsonl");
        let migrated = first.replace(r#"{"v":1,"#, r#"{"v":2,"#).replace(r#"],"message":"#, r#"],"error":"#);
        for (stored, expected) in [(first, migrated.as_str()), (second, second)] {
            let mut written = Vec::new();
            for text in stored.lines() {
                line::write(&mut written, &Line::parse(text).and_then(|line| line.event()).unwrap()).unwrap();
            }
            assert_eq!(String::from_utf8(written).unwrap(), expected);
        }
    }

    #[test]
    fn a_line_torn_at_any_byte_costs_only_itself() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::new(dir.path());
        history.append(&[chatter(1), chatter(2)]).unwrap();
        let whole = fs::read(history.path_of(1)).unwrap();
        for end in (whole.len() / 2..whole.len() - 1).rev().step_by(2) {
            fs::write(history.path_of(1), &whole[..end]).unwrap();
            assert_eq!(events(&history, &mut Cursor::default()), [chatter(1)]);
            history.append(&[chatter(3)]).unwrap();
            assert_eq!(events(&history, &mut Cursor::default()), [chatter(1), chatter(3)]);
        }
    }

    #[test]
    fn runs_are_told_from_other_lines_whatever_a_job_is_called() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::new(dir.path());
        let run = JobRun { name: r#"","event":"job_ran","#.into(), ..JobRun::default() };
        let kinds = [EventKind::JobRan(run.clone()), EventKind::JobNeverRan(run.clone())];
        history.append(&kinds.map(|kind| Event { at: Time(1), kind })).unwrap();
        fs::write(history.path_of(2), "{\"v\":1,\"at\":2,\"event\":\"job_ran\",\"job\":1\n").unwrap();
        let (mut runs, mut others) = (Vec::new(), Vec::new());
        history.read_runs(|run| runs.push(run)).unwrap();
        history.read_without_runs(&mut Cursor::default(), |line| others.push(line.kind.to_owned())).unwrap();
        assert_eq!((runs, others), (vec![run], vec!["job_never_ran".to_owned()]));
    }

    #[test]
    fn lines_that_the_buffer_cuts_are_read_whole_and_once() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::new(dir.path());
        let long = Event {
            at: Time(0),
            kind: EventKind::JobHeld { job: 1, reason: Failure::Recorded("é".repeat(BUFFER_BYTES)) },
        };
        let written: Vec<_> = (0..5000).map(chatter).chain([long]).chain((0..5000).map(billing)).collect();
        history.append(&written).unwrap();
        let mut cursor = Cursor::default();
        assert!(events(&history, &mut cursor) == written);
        assert_eq!(cursor.offset, history.end().unwrap().offset);
        let mut found = Vec::new();
        history
            .search(&Bookmark::default(), &mut found, |_, _| true, |found, line| found.extend(line.event()))
            .unwrap();
        assert!(found == written);
    }

    #[test]
    fn rotation_thins_old_files_to_what_cost_needs() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::rotating_always(dir.path());
        for at in 0..20 {
            history.append(&[chatter(at), billing(at)]).unwrap();
        }
        let thinned = (0..4).map(billing);
        let whole = (4..20).flat_map(|at| [chatter(at), billing(at)]);
        assert_eq!(events(&history, &mut Cursor::default()), thinned.chain(whole).collect::<Vec<_>>());
    }

    #[test]
    fn a_search_passes_over_files_that_lack_the_job_and_finds_the_same_without_a_bookmark() {
        let dir = tempfile::tempdir().unwrap();
        let (mut history, mut bookmark) = (History::rotating_always(dir.path()), Bookmark::default());
        for jobs in [vec![3, 41], vec![410], vec![40, 42], vec![7], vec![41]] {
            history.follow(&mut bookmark, u64::MAX, &mut drop).unwrap();
            let at = Time(jobs[0].into());
            history
                .append(&[Event {
                    at,
                    kind: EventKind::NodesFailed { nodes: Vec::new(), jobs, reason: Failure::Evicted },
                }])
                .unwrap();
        }
        for (known, files_opened) in [(bookmark, 4), (Bookmark::default(), 5)] {
            let (mut found, opened) = (Vec::new(), std::cell::Cell::new(0));
            let wants = |_: &Vec<i64>, part: Part| {
                opened.update(|count| count + u32::from(matches!(part, Part::Lines(_))));
                part.may_name_job(41)
            };
            history.search(&known, &mut found, wants, |found, line| found.push(line.at.0)).unwrap();
            assert_eq!((found, opened.get()), (vec![3, 41], files_opened));
        }
    }

    #[test]
    fn a_reader_follows_from_file_to_file() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::rotating_always(dir.path());
        history.append(&[chatter(1)]).unwrap();
        let mut cursor = history.end().unwrap();
        for at in 2..4 {
            history.append(&[chatter(at)]).unwrap();
            assert_eq!(events(&history, &mut cursor), [chatter(at)]);
        }
    }

    #[test]
    fn events_that_could_not_be_written_go_first_the_next_time() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::new(dir.path());
        fs::write(dir.path().join(FOLDER), "in the way").unwrap();
        assert!(history.append(&[chatter(1)]).is_err());
        fs::remove_file(dir.path().join(FOLDER)).unwrap();
        history.append(&[chatter(2)]).unwrap();
        assert_eq!(events(&history, &mut Cursor::default()), [chatter(1), chatter(2)]);
    }

    #[test]
    fn an_unknown_kind_is_skipped_and_a_newer_version_refused() {
        let dir = tempfile::tempdir().unwrap();
        let mut history = History::new(dir.path());
        history.append(&[chatter(1)]).unwrap();
        fs::write(history.path_of(2), "{\"v\":1,\"at\":2,\"event\":\"later\"}\n").unwrap();
        assert_eq!(events(&history, &mut Cursor::default()), [chatter(1)]);
        fs::write(history.path_of(3), "{\"v\":99,\"at\":3}\n").unwrap();
        let error = format!("{:#}", history.read_from(&mut Cursor::default(), |_| ()).unwrap_err());
        assert!(error.contains("000003.jsonl") && error.contains("version 99"), "{error}");
    }
}
