//! Puts new files on trial: slurmctld runs on them, or the old ones come back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::daemon::{self, Starter};
use azbatch_core::config::Config;
use azbatch_core::genconf::{Declared, FileKind};
use azbatch_core::hostlist;
use azbatch_core::model::Slurm;
use azbatch_slurm::Client;
use azbatch_slurm::folder::{self, FileChange, Folder};

/// slurmctld can take minutes to read the state of a long queue.
const TIME_TO_START: Duration = Duration::from_secs(300);
/// How long the process may be missing, or a failed reconfigure may yet succeed.
const GRACE: Duration = Duration::from_secs(5);

/// What each file held before the trial, or `None` if it did not exist.
type OldFiles = BTreeMap<PathBuf, Option<Vec<u8>>>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Undo {
    files: OldFiles,
    /// The partitions that we have closed, and that only reading the files again would open.
    pub closed: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reload {
    Start,
    Restart,
    Reconfigure,
}

/// This file exists from before the first write until slurmctld is known to run on what is installed.
fn record(folder: &Folder) -> PathBuf {
    folder.0.join("azbatch.undo")
}

pub(super) fn was_cut_short(folder: &Folder) -> bool {
    record(folder).exists()
}

/// Whether slurmctld read other files than those that a client reads now.
pub(super) fn runs_other_files(settings: &BTreeMap<String, String>) -> bool {
    settings.get("HASH_VAL").is_some_and(|verdict| verdict.starts_with("Different"))
}

pub(super) fn so_far(folder: &Folder) -> Undo {
    fs::read(record(folder)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// Notes what `changes` replace. From now on the files must be read again, even if this run is cut short.
pub(super) fn begin(folder: &Folder, changes: &[FileChange], closed: &BTreeSet<String>) -> Result<Undo> {
    let mut undo = so_far(folder);
    for change in changes {
        undo.files.entry(change.path.clone()).or_insert_with(|| change.old.clone());
    }
    undo.closed.extend(closed.iter().cloned());
    azbatch_sys::fs::write_atomic(&record(folder), serde_json::to_vec(&undo)?, 0o600)?;
    Ok(undo)
}

pub(super) fn run(
    config: &Config,
    folder: &Folder,
    changes: &[FileChange],
    reload: Reload,
    wanted: &Declared,
) -> Result<()> {
    let starter = Starter::find(config)?;
    let old = begin(folder, changes, &BTreeSet::new())?.files;

    let client = Client::new(config).with_slurm_conf(folder.path(FileKind::Slurm));
    let attempt = folder::install(changes).and_then(|()| match reload {
        Reload::Start | Reload::Restart => {
            starter.restart(folder).and_then(|()| await_success(TIME_TO_START, || verify(&client, wanted)))
        }
        Reload::Reconfigure => match client.reconfigure() {
            Ok(()) => await_success(TIME_TO_START, || verify(&client, wanted)),
            Err(error) => await_success(GRACE, || verify(&client, wanted)).map_err(|_| error),
        },
    });
    let Err(failure) = attempt else {
        // A backup that takes over reads the saved partitions, and ends if they name a node that has left.
        client.save_partitions()?;
        return forget(folder);
    };

    let failure = format!("slurmctld did not take the new files ({failure:#}), and its log says why");
    put_back(&old).with_context(|| format!("{failure}; the old ones cannot be put back from NAME.bak"))?;
    if folder.read(FileKind::Slurm)?.is_none_or(|bytes| bytes.is_empty()) {
        forget(folder)?;
        bail!("{failure}; there was no slurm.conf to go back to");
    }
    let runs_the_old = || {
        ensure!(!runs_other_files(&client.settings()?), "it runs on other files");
        Ok(())
    };
    let recovery = match daemon::pid().is_some() && runs_the_old().is_ok() {
        true => Ok(()),
        false => starter.restart(folder).and_then(|()| await_success(TIME_TO_START, runs_the_old)),
    };
    forget(folder)?;
    Err(match recovery {
        Ok(()) => anyhow!("{failure}; the old files are back, and it runs on them"),
        Err(error) => {
            anyhow!("{failure}; the old files are back, but it does not start on them either: {error:#}")
        }
    })
}

fn forget(folder: &Folder) -> Result<()> {
    fs::remove_file(record(folder)).with_context(|| format!("cannot remove {}", record(folder).display()))
}

/// slurm.conf goes back before the fragment goes, so that it never includes a missing file.
fn put_back(old: &OldFiles) -> Result<()> {
    for (path, bytes) in old.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?))) {
        if fs::read(path).ok().as_ref() != Some(bytes) {
            azbatch_sys::fs::write_atomic(path, bytes, folder::mode_of(path))?;
        }
    }
    let new = old.iter().filter(|(path, bytes)| bytes.is_none() && path.exists());
    new.into_iter().try_for_each(|(path, _)| Ok(fs::remove_file(path)?))
}

fn verify(client: &Client, wanted: &Declared) -> Result<()> {
    ensure!(!runs_other_files(&client.settings()?), "it still runs on the old ones");
    let (nodes, partitions) = (client.nodes()?, client.partitions()?);
    let is_ours = |name: &&String| wanted.nodes[*name].get("State") == Some("CLOUD");
    let missing =
        hostlist::compress_sorted(wanted.nodes.keys().filter(is_ours).filter(|it| !nodes.contains_key(*it)));
    ensure!(missing.is_empty(), "it does not know {missing}");
    match wanted.partitions.keys().find(|name| partitions.iter().all(|(known, _)| known != *name)) {
        Some(name) => bail!("it does not know the partition {name}"),
        None => Ok(()),
    }
}

/// Gives up early once slurmctld has ended.
fn await_success(limit: Duration, test: impl Fn() -> Result<()>) -> Result<()> {
    let (started, mut last_seen) = (Instant::now(), Instant::now());
    loop {
        if daemon::pid().is_some() {
            match test() {
                Err(_) if started.elapsed() < limit => last_seen = Instant::now(),
                outcome => return outcome,
            }
        }
        ensure!(last_seen.elapsed() < GRACE, "it has ended");
        sleep(Duration::from_millis(200));
    }
}
