//! Stretches of the history that a search can pass over without parsing them.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
use serde::{Deserialize, Serialize};

use super::line::Line;
use azbatch_core::model::{JobId, Time};

/// The lowest and highest job number in a file, and its earliest and latest time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline((JobId, JobId), (Time, Time));

impl Outline {
    pub(super) const EMPTY: Outline = Outline((JobId::MAX, 0), (Time(i64::MAX), Time(i64::MIN)));

    pub(super) fn add(&mut self, line: Line) {
        let Outline(jobs, times) = self;
        *jobs = job_numbers(line.text.as_bytes())
            .fold(*jobs, |(least, most), job| (least.min(job), most.max(job)));
        *times = (times.0.min(line.at), times.1.max(line.at));
    }
}

/// Each of its answers is true when in doubt.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    File(Outline),
    Lines(&'a [u8]),
}

impl Part<'_> {
    pub fn may_name_job(self, job: JobId) -> bool {
        match self {
            Part::File(Outline((least, most), _)) => (least..=most).contains(&job),
            Part::Lines(bytes) => job_numbers(bytes).any(|named| named == job),
        }
    }

    pub fn may_hold(self, text: &str) -> bool {
        match self {
            Part::File(_) => true,
            Part::Lines(bytes) => memmem::find(bytes, text.as_bytes()).is_some(),
        }
    }

    pub fn may_overlap(self, from: Time, to: Time) -> bool {
        let at = |line: Option<&[u8]>| Some(Line::parse(str::from_utf8(line?).ok()?)?.at);
        let times = match self {
            Part::File(Outline(_, times)) => Some(times),
            Part::Lines(bytes) => {
                let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
                at(lines.next()).zip(at(lines.next_back())).filter(|(first, last)| first <= last)
            }
        };
        times.is_none_or(|(first, last)| first <= to && from <= last)
    }
}

/// The values of every `job` and `jobs` field.
fn job_numbers(bytes: &[u8]) -> impl Iterator<Item = JobId> {
    static FIELD: LazyLock<Finder> = LazyLock::new(|| Finder::new("\"job"));
    let values = FIELD.find_iter(bytes).filter_map(|start| {
        let rest = &bytes[start + FIELD.needle().len()..];
        let value = rest.strip_prefix(b"\":").or_else(|| rest.strip_prefix(b"s\":["))?;
        Some(&value[..value.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b',' | b' '))?])
    });
    values
        .flat_map(|value| value.split(|&byte| byte == b','))
        .filter_map(|it| str::from_utf8(it).ok()?.trim().parse().ok())
}
