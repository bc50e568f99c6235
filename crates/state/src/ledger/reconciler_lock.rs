//! There is one reconciler at a time: the process that holds this lock.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::locking::{LOCK_MODE, Locked, READABLE_MODE};
use azbatch_core::model::Time;
use azbatch_sys::fs::StateDir;

/// Holds `follow <version>` while a `--follow` reconciler has it.
const LOCK: &str = "reconciler.lock";
/// Whoever wants the holder to leave keeps this file locked, so a request dies with its maker.
const YIELD: &str = "reconciler.yield";
/// Holds the time of the last round, in milliseconds since 1970.
pub(super) const HEARTBEAT: &str = "heartbeat";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");
const TAKE_OVER_POLL: Duration = Duration::from_millis(100);

pub struct ReconcilerLock {
    dir: StateDir,
    file: Locked,
    last_beat: Cell<Option<Time>>,
}

impl ReconcilerLock {
    /// `None` if another reconciler is running.
    pub fn try_acquire(state_dir: &Path) -> Result<Option<ReconcilerLock>> {
        let dir = StateDir::create(state_dir)?;
        let file = Locked(dir.append(LOCK, LOCK_MODE)?);
        let cannot_lock = || format!("cannot lock {}", state_dir.join(LOCK).display());
        while !succeeded(file.0.try_lock()).with_context(cannot_lock)? {
            // A probe's lock is shared and brief. Only a reconciler's keeps out a shared one.
            if is_locked_exclusively(&file.0).with_context(cannot_lock)? {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        file.0.set_len(0).with_context(cannot_lock)?;
        remove_abandoned_drafts(&dir);
        Ok(Some(ReconcilerLock { dir, file, last_beat: Cell::new(None) }))
    }

    /// Waits for the lock, for `--follow`; `None` once `stop` says so. A detached or older holder is
    /// asked to yield. Behind an equal, as on a backup controller, it stands by.
    pub fn take_over(state_dir: &Path, stop: impl Fn() -> bool) -> Result<Option<ReconcilerLock>> {
        let dir = StateDir::create(state_dir)?;
        let request = Locked(dir.append(YIELD, LOCK_MODE)?);
        while !stop() {
            if let Some(lock) = Self::try_acquire(state_dir)? {
                // On a full disk we merely look like a detached one.
                let _ = writeln!(&lock.file.0, "follow {VERSION}");
                return Ok(Some(lock));
            }
            let holder = dir.read(LOCK)?.unwrap_or_default();
            if must_yield_to_us(&String::from_utf8_lossy(&holder)) {
                succeeded(request.0.try_lock())?;
            } else {
                request.0.unlock()?;
            }
            std::thread::sleep(TAKE_OVER_POLL);
        }
        Ok(None)
    }

    /// Whether a reconciler is known to be running. Asking never turns a starting one away.
    pub fn is_held(state_dir: &Path) -> bool {
        probe(state_dir).unwrap_or(false)
    }

    /// Whether the running reconciler, if any, is a `--follow` one.
    pub fn is_held_by_follower(state_dir: &Path) -> io::Result<bool> {
        Ok(probe(state_dir)? && fs::read_to_string(state_dir.join(LOCK))?.starts_with("follow "))
    }

    /// A `--follow` reconciler is waiting for this one to exit.
    pub fn asked_to_yield(&self) -> bool {
        File::open(self.dir.path().join(YIELD)).and_then(|file| is_locked_exclusively(&file)).unwrap_or(false)
    }

    /// False once the lock's file has been deleted, after which a second reconciler could start.
    pub fn is_intact(&self) -> bool {
        self.file.0.metadata().is_ok_and(|file| file.nlink() > 0)
    }

    /// Says that a round has been completed. It writes only every few seconds.
    pub fn beat(&self, now: Time) {
        if self.last_beat.get().is_none_or(|last| now < last || now.since(last) >= HEARTBEAT_INTERVAL) {
            self.last_beat.set(Some(now));
            if let Err(error) = self.dir.write(HEARTBEAT, format!("{}\n", now.0), READABLE_MODE) {
                log::debug!("{error:#}");
            }
        }
    }
}

/// An error for a user who may not open the lock.
pub(super) fn probe(state_dir: &Path) -> io::Result<bool> {
    match File::open(state_dir.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        file => is_locked_exclusively(&file?),
    }
}

fn is_locked_exclusively(file: &File) -> io::Result<bool> {
    let free = succeeded(file.try_lock_shared())?;
    if free {
        file.unlock()?;
    }
    Ok(!free)
}

fn succeeded(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn must_yield_to_us(holder: &str) -> bool {
    let numbers = |version: &str| -> Vec<u64> {
        version.trim().split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
    };
    holder.strip_prefix("follow ").is_none_or(|version| numbers(version) < numbers(VERSION))
}

/// A program that is killed while it replaces a file leaves its draft behind.
fn remove_abandoned_drafts(dir: &StateDir) {
    for entry in fs::read_dir(dir.path()).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if name.starts_with('.') && name.ends_with(".tmp") && age() > Some(Duration::from_secs(3600)) {
            let _ = dir.remove(&name);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;
    use crate::ledger::Liveness;

    #[test]
    fn only_one_reconciler_holds_the_lock() {
        let dir = tempfile::tempdir().unwrap();
        assert!(!ReconcilerLock::is_held(dir.path()));
        let lock = ReconcilerLock::try_acquire(dir.path()).unwrap().unwrap();
        lock.beat(Time(7000));
        assert!(ReconcilerLock::try_acquire(dir.path()).unwrap().is_none());
        assert_eq!(
            Liveness::read(dir.path(), Time(0)),
            Liveness { running: true, last_round: Some(Time(7000)) }
        );
        drop(lock);
        assert!(!Liveness::read(dir.path(), Time(7000)).running);
    }

    #[test]
    fn a_probe_delays_a_starting_reconciler_but_does_not_turn_it_away() {
        let dir = tempfile::tempdir().unwrap();
        let probe = Locked(File::create(dir.path().join(LOCK)).unwrap());
        probe.0.lock_shared().unwrap();
        std::thread::scope(|scope| {
            let starting = scope.spawn(|| ReconcilerLock::try_acquire(dir.path()).unwrap());
            std::thread::sleep(Duration::from_millis(50));
            drop(probe);
            assert!(starting.join().unwrap().is_some());
        });
    }

    #[test]
    fn a_follower_takes_over_from_a_detached_reconciler() {
        let dir = tempfile::tempdir().unwrap();
        let detached = ReconcilerLock::try_acquire(dir.path()).unwrap().unwrap();
        assert!(!detached.asked_to_yield());
        std::thread::scope(|scope| {
            let follower = scope.spawn(|| ReconcilerLock::take_over(dir.path(), || false).unwrap());
            while !detached.asked_to_yield() && !follower.is_finished() {
                std::thread::sleep(Duration::from_millis(5));
            }
            drop(detached);
            assert!(!follower.join().unwrap().unwrap().asked_to_yield());
        });
    }

    #[test]
    fn a_second_follower_stands_by_unless_it_is_newer() {
        let dir = tempfile::tempdir().unwrap();
        let first = ReconcilerLock::take_over(dir.path(), || false).unwrap().unwrap();
        let asks = || {
            let (tried, asked) = (AtomicBool::new(false), AtomicBool::new(false));
            let after_one_try = || {
                asked.store(first.asked_to_yield(), Ordering::Relaxed);
                tried.swap(true, Ordering::Relaxed)
            };
            assert!(ReconcilerLock::take_over(dir.path(), after_one_try).unwrap().is_none());
            asked.into_inner()
        };
        assert!(!asks());
        fs::write(dir.path().join(LOCK), "follow 0.0.9\n").unwrap();
        assert!(asks());
        assert!(!first.asked_to_yield(), "the request ends with its maker");
    }
}
