//! Reading and replacing the ledger's file.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::format::{self, Unreadable};
use super::locking::{LOCK_MODE, Locked, READABLE_MODE};
use azbatch_core::model::ledger::{HookCall, Ledger};
use azbatch_sys::fs::{Stamp, StateDir, decode_text, is_read_only};

const FILE: &str = "ledger.toml";
const SET_ASIDE: &str = "ledger.toml.damaged";
const LOCK: &str = "ledger.lock";

/// The lock is held for milliseconds. Some Slurm releases freeze while a hook runs, so a holder that
/// has been stopped must not keep one waiting for ever.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// The ledger in one `state_dir`. Only the holder of the [`super::ReconcilerLock`] may update it.
pub struct LedgerFile {
    state_dir: PathBuf,
    /// The ledger in force.
    ledger: Ledger,
    /// What the file holds, to tell whether `ledger` needs writing.
    stored: Ledger,
    text: String,
    stamp: Option<Stamp>,
}

impl LedgerFile {
    pub fn new(state_dir: &Path) -> LedgerFile {
        LedgerFile {
            state_dir: state_dir.to_owned(),
            ledger: Ledger::default(),
            stored: Ledger::default(),
            text: String::new(),
            stamp: None,
        }
    }

    /// The ledger as it is on disk; an empty one if there is none. Takes no lock and writes nothing.
    pub fn read(&self) -> Result<Ledger> {
        if self.state_dir.try_exists().is_ok_and(|exists| !exists) {
            return Ok(Ledger::default());
        }
        let Some(bytes) = StateDir::open(&self.state_dir)?.read(FILE)? else { return Ok(Ledger::default()) };
        match decode(bytes).and_then(|text| format::parse(&text)) {
            Err(Unreadable::Damaged(damage)) => {
                bail!("{}: {damage}; `slurm-azbatch reconcile` rebuilds it", self.cannot_use())
            }
            ledger => ledger.with_context(|| self.cannot_use()),
        }
    }

    /// Whether the file can be opened, and if not, why.
    pub fn probe(&self) -> std::io::Result<()> {
        std::fs::File::open(self.state_dir.join(FILE)).map(drop)
    }

    /// The ledger as the last [`LedgerFile::update`] left it.
    pub fn in_force(&self) -> &Ledger {
        &self.ledger
    }

    /// Records a hook's calls without parsing the rest.
    pub fn append_calls(&self, calls: &[HookCall]) -> Result<()> {
        let (dir, _lock) = self.lock()?;
        let mut text = match self.load(&dir)? {
            Some(text) => text,
            None => format::render(&Ledger::default())?,
        };
        format::write_calls(&mut text, calls)?;
        dir.write(FILE, text, READABLE_MODE)
    }

    /// Whether the file has changed since the last [`LedgerFile::update`]. Cheap enough to poll.
    pub fn changed(&self) -> bool {
        self.current_stamp() != self.stamp
    }

    /// Runs `change` on the current ledger under the lock, and writes the result if it differs.
    ///
    /// The inner result is the write's. After a failed one the changed ledger stays in force, and
    /// every later update tries again.
    pub fn update<T>(&mut self, change: impl FnOnce(&mut Ledger) -> T) -> Result<(T, Result<()>)> {
        let (dir, _lock) = match self.lock() {
            Ok((dir, lock)) => (dir, Some(lock)),
            // No hook can write either, and the failure to save will tell of it.
            Err(error) if is_read_only(&error) => (StateDir::open(&self.state_dir)?, None),
            Err(error) => return Err(error),
        };
        if self.stamp.is_none() || self.changed() {
            self.catch_up(&dir)?;
            self.stamp = self.current_stamp();
        }
        let value = change(&mut self.ledger);
        Ok((value, self.save(&dir)))
    }

    fn catch_up(&mut self, dir: &StateDir) -> Result<()> {
        let text = self.load(dir)?.unwrap_or_default();
        if let Some(calls) = format::appended_calls(&self.text, &text) {
            self.ledger.calls.extend_from_slice(&calls);
            self.stored.calls.extend(calls);
            self.text = text;
            return Ok(());
        }
        let (stored, text) = match format::parse(&text) {
            Ok(stored) => (stored, text),
            Err(_) if text.is_empty() => Default::default(),
            Err(damage) => self.set_aside(dir, &damage).map(|()| Default::default())?,
        };
        if self.ledger == Ledger::default() {
            self.ledger = stored.clone();
        } else {
            // The file is out of date, lost or restored, so we know more than it does, except for what hooks added.
            self.ledger.calls.extend_from_slice(&stored.calls);
        }
        (self.stored, self.text) = (stored, text);
        Ok(())
    }

    fn save(&mut self, dir: &StateDir) -> Result<()> {
        if self.ledger != self.stored {
            let text = format::render(&self.ledger)?;
            dir.write(FILE, &text, READABLE_MODE)?;
            self.stored.clone_from(&self.ledger);
            self.text = text;
            self.stamp = self.current_stamp();
        }
        Ok(())
    }

    /// The file's text, if there is one that starts with a format number that we know.
    fn load(&self, dir: &StateDir) -> Result<Option<String>> {
        let Some(bytes) = dir.read(FILE)? else { return Ok(None) };
        match decode(bytes).and_then(|text| format::check(&text).map(|_| text)) {
            Ok(text) => Ok(Some(text)),
            Err(damage @ Unreadable::Damaged(_)) => self.set_aside(dir, &damage).map(|()| None),
            Err(newer) => Err(newer).with_context(|| self.cannot_use()),
        }
    }

    fn set_aside(&self, dir: &StateDir, damage: &Unreadable) -> Result<()> {
        match dir.rename(FILE, SET_ASIDE) {
            Err(error) if is_read_only(&error) => return Ok(()),
            renamed => renamed?,
        }
        log::warn!(
            "{}: {damage}; it is kept as {SET_ASIDE}, and rebuilt from Slurm and Batch",
            self.cannot_use()
        );
        Ok(())
    }

    fn lock(&self) -> Result<(StateDir, Locked)> {
        let dir = StateDir::create(&self.state_dir)?;
        let file = dir.append(LOCK, LOCK_MODE)?;
        let cannot_lock = || format!("cannot lock {}", self.state_dir.join(LOCK).display());
        let started = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok((dir, Locked(file))),
                Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
                Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                    bail!("{}: another process has held it for {LOCK_PATIENCE:?}", cannot_lock())
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// Opening the file makes NFS ask its server, where `stat` could answer from a minute-old cache.
    fn current_stamp(&self) -> Option<Stamp> {
        File::open(self.state_dir.join(FILE)).ok()?.metadata().ok().map(Stamp::from)
    }

    fn cannot_use(&self) -> String {
        format!("cannot use the ledger {}", self.state_dir.join(FILE).display())
    }
}

fn decode(bytes: Vec<u8>) -> Result<String, Unreadable> {
    decode_text(bytes).map_err(|error| Unreadable::Damaged(error.to_string()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use azbatch_core::model::Time;
    use azbatch_core::model::ledger::Hook;

    fn call(job: u32) -> HookCall {
        HookCall { hook: Hook::Resume, at: Time(1), nodes: vec!["a-0".into()], job: Some(job) }
    }

    fn take_calls(store: &mut LedgerFile) -> Vec<HookCall> {
        let (calls, written) = store.update(|ledger| std::mem::take(&mut ledger.calls)).unwrap();
        written.unwrap();
        calls
    }

    fn add_node(store: &mut LedgerFile, name: &str) {
        store.update(|ledger| ledger.nodes.insert(name.into(), Default::default())).unwrap().1.unwrap();
    }

    #[test]
    fn reading_a_missing_ledger_gives_an_empty_one_and_makes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(LedgerFile::new(&dir.path().join("none")).read().unwrap(), Ledger::default());
        assert_eq!(LedgerFile::new(dir.path()).read().unwrap(), Ledger::default());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_hook_wakes_the_reconciler_and_its_own_writes_do_not() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = LedgerFile::new(dir.path());
        add_node(&mut store, "a-0");
        assert!(!store.changed());
        LedgerFile::new(dir.path()).append_calls(&[call(1), call(2)]).unwrap();
        assert!(store.changed());
        assert_eq!(take_calls(&mut store), [call(1), call(2)]);
        assert!(!store.changed());
        let on_disk = store.read().unwrap();
        assert!(on_disk.calls.is_empty() && on_disk.nodes.contains_key("a-0"));
    }

    #[test]
    fn an_update_that_changes_nothing_writes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = LedgerFile::new(dir.path());
        add_node(&mut store, "a-0");
        let before = store.current_stamp();
        add_node(&mut LedgerFile::new(dir.path()), "a-0");
        assert!(store.current_stamp() == before);
    }

    #[test]
    fn overlapping_hooks_lose_no_call_and_repeat_none() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = LedgerFile::new(dir.path());
        let mut calls = Vec::new();
        std::thread::scope(|scope| {
            for job in 0..16 {
                let hook = LedgerFile::new(dir.path());
                scope.spawn(move || hook.append_calls(&[call(job)]).unwrap());
                calls.extend(take_calls(&mut store));
            }
        });
        calls.extend(take_calls(&mut store));
        calls.sort_by_key(|call| call.job);
        assert_eq!(calls, (0..16).map(call).collect::<Vec<_>>());
    }

    #[test]
    fn what_could_not_be_written_stays_in_force_and_is_written_later() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join(FILE);
        let mut store = LedgerFile::new(dir.path());
        let obstruct = |ledger: &mut Ledger| {
            ledger.nodes.insert("a-0".into(), Default::default());
            fs::create_dir(&file).unwrap();
        };
        assert!(store.update(obstruct).unwrap().1.is_err());
        fs::remove_dir(&file).unwrap();
        LedgerFile::new(dir.path()).append_calls(&[call(1)]).unwrap();
        assert_eq!(take_calls(&mut store), [call(1)]);
        assert!(store.read().unwrap().nodes.contains_key("a-0"));
    }

    #[test]
    fn a_damaged_ledger_is_set_aside() {
        for damaged in [&b""[..], b"\0\0\0", b"\xff", b"format = 1\n[nodes]\na-0 = { asked = "] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(FILE), damaged).unwrap();
            let mut store = LedgerFile::new(dir.path());
            assert!(format!("{:#}", store.read().unwrap_err()).contains(FILE));
            add_node(&mut store, "b-0");
            assert_eq!(store.read().unwrap().nodes.keys().collect::<Vec<_>>(), ["b-0"]);
            assert_eq!(fs::read(dir.path().join(SET_ASIDE)).unwrap(), damaged);
        }
    }

    #[test]
    fn a_newer_ledger_is_refused_untouched_by_everyone() {
        let dir = tempfile::tempdir().unwrap();
        let newer = "# later\nformat = 99\nnew syntax";
        fs::write(dir.path().join(FILE), newer).unwrap();
        let mut store = LedgerFile::new(dir.path());
        let errors = [store.read().err(), store.append_calls(&[call(1)]).err(), store.update(|_| ()).err()];
        for error in errors {
            assert!(format!("{:#}", error.unwrap()).contains("format 99"));
        }
        assert!(store.update(|_| ()).is_err());
        assert_eq!(fs::read_to_string(dir.path().join(FILE)).unwrap(), newer);
    }
}
