//! Following the history a part at a time, from a place that outlives the reader.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::part::Outline;
use azbatch_core::model::event::Event;

/// How far a reader has come. The default is the very beginning.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub(super) segment: u64,
    pub(super) offset: u64,
    /// Of the files that have been read, and of the last bytes.
    pub(super) fingerprint: u64,
    /// Of what has been read of each file.
    pub(super) outlines: BTreeMap<u64, Outline>,
}

pub trait Events {
    /// Whether what was read up to there is still what the history begins with.
    fn holds(&self, bookmark: &Bookmark) -> bool;
    /// Visits the events that follow, and moves the bookmark. It may stop after about `most` bytes, and gives the
    /// number of bytes that it read.
    fn follow(&self, bookmark: &mut Bookmark, most: u64, visit: &mut dyn FnMut(Event)) -> Result<u64>;
}

/// A history in memory, in which each event counts as a byte.
impl Events for &[Event] {
    fn holds(&self, bookmark: &Bookmark) -> bool {
        bookmark.offset as usize <= self.len()
    }

    fn follow(&self, bookmark: &mut Bookmark, _: u64, visit: &mut dyn FnMut(Event)) -> Result<u64> {
        let read = std::mem::replace(&mut bookmark.offset, self.len() as u64);
        self.iter().skip(read as usize).cloned().for_each(visit);
        Ok(bookmark.offset.saturating_sub(read))
    }
}
