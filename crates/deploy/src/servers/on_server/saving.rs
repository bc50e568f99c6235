//! Saves the accounting database to the data disks, which outlive the primary controller, and brings it back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::dumps;
use super::mariadb::{self, ROSTER_TABLE, sql};
use super::steps::Step;
use crate::servers::layout::{CONTROL_MOUNT, DATABASE, DUMPS, PROGRAM, RECORDS, SAVING_UNIT};
use azbatch_node::host::tool::Tool;
use azbatch_node::host::{files, systemd};
use azbatch_sys::process;

fn folder() -> PathBuf {
    Path::new(CONTROL_MOUNT).join(DUMPS)
}

/// While this file exists, the database holds a part of a dump and nothing else.
fn restore_mark() -> PathBuf {
    Path::new(RECORDS).join("restoring")
}

/// Whether `create` has set this database up. One that was lost, and that slurmdbd began anew, has no roster.
fn is_set_up() -> Result<bool> {
    Ok(mariadb::tables()?.iter().any(|table| table == ROSTER_TABLE))
}

fn is_empty() -> Result<bool> {
    Ok(restore_mark().try_exists()? || !mariadb::holds_records()?)
}

pub fn save(step: Step) -> Result<()> {
    if is_empty()? {
        log::warn!(
            "the accounting database is empty, so it is not saved; `cluster create` restores the newest dump"
        );
        return Ok(());
    }
    ensure!(
        is_set_up()? || dumps::newest(&folder())?.is_none(),
        "the accounting database has been replaced, and would push the saved ones out; \
         run `cluster create` to keep it, or drop it first to get the newest dump back"
    );
    let saved = dumps::add(&folder(), |draft| {
        let dump =
            Tool::new("mariadb-dump").args(["--single-transaction", "--comments", "--max-allowed-packet=1G"]);
        dump.arg("--result-file").arg(draft).arg(DATABASE).run().map(drop)
    })?;
    step(&format!("saved the accounting database as {}", saved.display()));
    Ok(())
}

pub fn restore_if_empty(step: Step) -> Result<()> {
    files::ensure_folder(&folder(), 0o700, files::ROOT)?;
    if !is_empty()? {
        if !is_set_up()? && dumps::newest(&folder()).is_ok_and(|newest| newest.is_some()) {
            log::warn!(
                "the accounting database has records of its own, so no dump in {} is restored",
                folder().display()
            );
        }
        return Ok(());
    }
    let newest = dumps::newest(&folder())?;
    if newest.is_none() && !restore_mark().try_exists()? {
        return Ok(());
    }
    // Both remember the ids of the database that they have seen.
    Tool::new("systemctl").args(["stop", "slurmctld.service", "slurmdbd.service"]).run()?;
    files::ensure(&restore_mark(), b"", 0o600)?;
    sql(&format!("DROP DATABASE IF EXISTS {DATABASE}; CREATE DATABASE {DATABASE};"))?;
    if let Some(dump) = newest {
        step(&format!("restoring the accounting database from {}", dump.display()));
        load(&dump).with_context(|| {
            format!("cannot restore {}; move it away to use the one before", dump.display())
        })?;
    }
    fs::remove_file(restore_mark())?;
    // If the mark came back after a power cut, the next set-up would drop newer records.
    Ok(File::open(RECORDS)?.sync_all()?)
}

/// A dump may be larger than memory, and take longer than any limit that we could set.
fn load(dump: &Path) -> Result<()> {
    let mut client = Command::new(process::find("mariadb")?);
    let output =
        client.args(["--batch", "--max-allowed-packet=1G", DATABASE]).stdin(File::open(dump)?).output()?;
    // The lines before the last quote the statement, with users' records.
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}: {}",
        output.status,
        complaint.trim_end().lines().next_back().unwrap_or_default()
    );
    Ok(())
}

pub fn every_night() -> Result<()> {
    const TIMER: &str = "azbatch-accounting.timer";
    let service = format!(
        "[Unit]
Description=Save Slurm's accounting database to the data disks
After=mariadb.service
RequiresMountsFor={CONTROL_MOUNT}

[Service]
Type=oneshot
ExecStart={PROGRAM} machine save-accounting
"
    );
    // With `Persistent`, a cluster that is stopped at night saves when it starts.
    let timer = "[Unit]
Description=Save Slurm's accounting database every night

[Timer]
OnCalendar=03:00
Persistent=true

[Install]
WantedBy=timers.target
";
    systemd::install_unit(SAVING_UNIT, &service)?;
    systemd::install_unit(TIMER, timer)?;
    systemd::enable(TIMER)?;
    systemd::ensure_started(TIMER)
}
