//! There is one reconciler at a time: the process that holds this lock.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::locking::{LOCK_MODE, Locked, READABLE_MODE};
use azbatch_core::model::Time;
use azbatch_sys::fs::{StateDir, is_read_only};

/// Holds `follow <version>` or `other <version>`, for the reconciler that has it. In 0.1.0 the others left it empty.
const LOCK: &str = "reconciler.lock";
/// Whoever wants the holder to leave keeps this file locked, so a request dies with its maker.
const YIELD: &str = "reconciler.yield";
/// Holds the time of the last round, in milliseconds since 1970.
pub(super) const HEARTBEAT: &str = "heartbeat";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");
const TAKE_OVER_POLL: Duration = Duration::from_millis(100);
/// A lease lasts for many times this long.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);
/// Each confirmation adds a byte to the lock's file, which is cut back once it has this size.
const LONGEST_LOCK_FILE: u64 = 2048;
const EIO: i32 = 5;

pub struct ReconcilerLock {
    dir: StateDir,
    file: Locked,
    last_beat: Cell<Option<Time>>,
    /// It was taken while `state_dir` was read-only.
    read_only: bool,
    /// When it was last known to be ours. Absent once it is lost.
    confirmed: Cell<Option<Instant>>,
    /// The file took a write when it was locked, so a later refusal is news.
    took_a_write: bool,
}

impl ReconcilerLock {
    /// `None` if another reconciler is running.
    pub fn try_acquire(state_dir: &Path) -> Result<Option<ReconcilerLock>> {
        let dir = StateDir::create(state_dir)?;
        let (file, read_only) = match dir.append(LOCK, LOCK_MODE) {
            Err(error) if is_read_only(&error) => (lock_without_writing(state_dir), true),
            file => (lock(file?), false),
        };
        let cannot_lock = || format!("cannot lock {}", state_dir.join(LOCK).display());
        let Some(file) = file.with_context(cannot_lock)? else { return Ok(None) };
        if !read_only {
            sign(&file.0, "other").with_context(cannot_lock)?;
            remove_abandoned_drafts(&dir);
        }
        let (took_a_write, confirmed) = (write_through(&file.0).is_ok(), Cell::new(Some(Instant::now())));
        Ok(Some(ReconcilerLock { dir, file, last_beat: Cell::new(None), read_only, confirmed, took_a_write }))
    }

    /// Waits for the lock, for `--follow`; `None` once `stop` says so. A detached or older holder is
    /// asked to yield. Behind an equal, as on a backup controller, it stands by.
    pub fn take_over(state_dir: &Path, stop: impl Fn() -> bool) -> Result<Option<ReconcilerLock>> {
        let dir = StateDir::create(state_dir)?;
        let request = match dir.append(YIELD, LOCK_MODE) {
            Err(error) if is_read_only(&error) => None,
            file => Some(Locked(file?)),
        };
        while !stop() {
            if let Some(lock) = Self::try_acquire(state_dir)? {
                let _ = sign(&lock.file.0, "follow");
                return Ok(Some(lock));
            }
            let holder = dir.read(LOCK)?.unwrap_or_default();
            match &request {
                Some(request) if must_yield_to_us(&String::from_utf8_lossy(&holder)) => {
                    succeeded(request.0.try_lock())?;
                }
                Some(request) => request.0.unlock()?,
                None => {}
            }
            std::thread::sleep(TAKE_OVER_POLL);
        }
        Ok(None)
    }

    /// Like `try_acquire`, but first has a reconciler of an older release leave, which could not read our ledger.
    pub fn replace_older(state_dir: &Path) -> Result<Option<ReconcilerLock>> {
        if Self::is_held_by_older(state_dir) {
            let request = Locked(StateDir::create(state_dir)?.append(YIELD, LOCK_MODE)?);
            // If someone else is asking already, they will take its place.
            while Self::is_held_by_older(state_dir) && succeeded(request.0.try_lock())? {
                std::thread::sleep(TAKE_OVER_POLL);
            }
        }
        Self::try_acquire(state_dir)
    }

    pub fn is_held_by_older(state_dir: &Path) -> bool {
        Self::is_held(state_dir)
            && fs::read_to_string(state_dir.join(LOCK))
                .is_ok_and(|holder| holder.is_empty() || is_older(&holder))
    }

    /// Whether a reconciler is known to be running. Asking never turns a starting one away.
    pub fn is_held(state_dir: &Path) -> bool {
        probe(state_dir).unwrap_or(false)
    }

    /// Whether the running reconciler, if any, is a `--follow` one.
    pub fn is_held_by_follower(state_dir: &Path) -> io::Result<bool> {
        Ok(probe(state_dir)? && fs::read_to_string(state_dir.join(LOCK))?.starts_with("follow "))
    }

    /// A `--follow` reconciler, or a newer one, is waiting for this one to exit.
    pub fn asked_to_yield(&self) -> bool {
        File::open(self.dir.path().join(YIELD)).and_then(|file| is_locked_exclusively(&file)).unwrap_or(false)
    }

    /// False once the lock's file has been deleted or `confirm` has failed, after which a second reconciler could start.
    pub fn is_intact(&self) -> bool {
        self.confirmed.get().is_some() && self.file.0.metadata().is_ok_and(|file| file.nlink() > 0)
    }

    /// Whether the lock is still ours, to be asked before acting. It goes to the disk at most once a second.
    pub fn confirm(&self) -> bool {
        if self.confirmed.get().is_some_and(|at| at.elapsed() >= CONFIRMED_FOR) {
            let lost = if self.read_only {
                // Others can now take the lock in the usual way, so we must too.
                self.dir.append(LOCK, LOCK_MODE).is_ok()
            } else {
                // Once an NFS lease has ended, only a write that must reach the server shows it.
                let has_ended = |error: io::Error| {
                    error.raw_os_error() == Some(EIO) || error.kind() == io::ErrorKind::StaleNetworkFileHandle
                };
                write_through(&self.file.0).is_err_and(has_ended) && self.took_a_write
            };
            self.confirmed.set((!lost).then(Instant::now));
        }
        self.is_intact()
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

/// Says who has the lock. On a full disk the file at least gets a length, which takes no space.
fn sign(mut file: &File, kind: &str) -> io::Result<()> {
    file.set_len(0)?;
    file.write_all(format!("{kind} {VERSION}\n").as_bytes()).or_else(|_| file.set_len(1))
}

/// `None` if another reconciler has it.
fn lock(file: File) -> io::Result<Option<Locked>> {
    while !succeeded(file.try_lock())? {
        // A probe's lock is shared and brief. Only a reconciler's keeps out a shared one.
        if is_locked_exclusively(&file)? {
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(Some(Locked(file)))
}

/// The file may not exist, and NFS locks only one that is open for writing. A lock on the folder then keeps out
/// at least this machine's other reconcilers.
fn lock_without_writing(state_dir: &Path) -> io::Result<Option<Locked>> {
    if ReconcilerLock::is_held(state_dir) {
        return Ok(None);
    }
    File::open(state_dir.join(LOCK)).and_then(lock).or_else(|_| {
        let folder = File::open(state_dir)?;
        Ok(succeeded(folder.try_lock())?.then_some(Locked(folder)))
    })
}

/// Adds an empty line, and waits until that is stored.
fn write_through(mut file: &File) -> io::Result<()> {
    if file.metadata()?.len() >= LONGEST_LOCK_FILE {
        file.set_len(LONGEST_LOCK_FILE / 2)?;
    }
    file.write_all(b"\n")?;
    file.sync_all()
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
    !holder.starts_with("follow ") || is_older(holder)
}

fn is_older(holder: &str) -> bool {
    let numbers = |version: &str| -> Vec<u64> {
        version.trim().split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
    };
    holder.split_once(' ').is_some_and(|(_, version)| numbers(version) < numbers(VERSION))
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
    fn confirming_the_lock_keeps_its_file_short_and_says_who_holds_it() {
        let dir = tempfile::tempdir().unwrap();
        let lock = ReconcilerLock::take_over(dir.path(), || false).unwrap().unwrap();
        (&lock.file.0).write_all(&[b'\n'; LONGEST_LOCK_FILE as usize]).unwrap();
        lock.confirmed.set(Some(Instant::now() - CONFIRMED_FOR));
        assert!(lock.confirm());
        let text = fs::read_to_string(dir.path().join(LOCK)).unwrap();
        assert!((text.len() as u64) < LONGEST_LOCK_FILE && !must_yield_to_us(&text));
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
    fn a_detached_reconciler_replaces_only_an_older_one() {
        let dir = tempfile::tempdir().unwrap();
        for signature in ["", "follow 0.1.0\n", "other 0.1.9\n\n"] {
            let holder = ReconcilerLock::try_acquire(dir.path()).unwrap().unwrap();
            assert!(ReconcilerLock::replace_older(dir.path()).unwrap().is_none());
            fs::write(dir.path().join(LOCK), signature).unwrap();
            std::thread::scope(|scope| {
                let newer = scope.spawn(|| ReconcilerLock::replace_older(dir.path()).unwrap());
                while !holder.asked_to_yield() && !newer.is_finished() {
                    std::thread::sleep(Duration::from_millis(5));
                }
                drop(holder);
                assert!(!newer.join().unwrap().unwrap().asked_to_yield());
            });
        }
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
