//! Where the `log` macros write: standard error, and for programs that nobody watches also syslog,
//! or a file in `state_dir` on a machine without one.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::Result;
use log::{Level, LevelFilter, Log, Metadata, Record};
use syslog::{Facility, Formatter3164, LoggerBackend};

use crate::fs::StateDir;

/// The log in `state_dir`. When it is full it becomes `azbatch.log.1`, replacing the one before.
pub const FILE_NAME: &str = "azbatch.log";
const FILE_LIMIT: u64 = 8 << 20;
const SYSLOG_SOCKET: &str = "/dev/log";
const SYSLOG_TIMEOUT: Duration = Duration::from_millis(100);

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Sends messages to standard error. `SLURM_AZBATCH_LOG` (`error` to `debug`) sets the level.
pub fn init(program: &'static str) {
    if log::set_logger(LOGGER.get_or_init(|| Logger { program, archive: Mutex::new(None) })).is_ok() {
        let level = std::env::var("SLURM_AZBATCH_LOG").ok().and_then(|level| level.parse().ok());
        log::set_max_level(level.unwrap_or(LevelFilter::Info));
    }
}

/// From now on also keeps messages in syslog or, failing that, in `state_dir`. Call it after
/// [`init`]: with `None` before the config is read, and again once the folder is known.
pub fn keep(state_dir: Option<&Path>) {
    if let Some(logger) = LOGGER.get() {
        let archive = Archive {
            socket: SYSLOG_SOCKET.into(),
            state_dir: state_dir.map(Path::to_owned),
            file_limit: FILE_LIMIT,
        };
        *logger.archive.lock().unwrap_or_else(PoisonError::into_inner) = Some(archive);
    }
}

struct Logger {
    program: &'static str,
    archive: Mutex<Option<Archive>>,
}

impl Log for Logger {
    /// Libraries are kept out: the HTTP client logs headers, which hold secrets.
    fn enabled(&self, metadata: &Metadata) -> bool {
        ["slurm_azbatch", "azbatch_"].iter().any(|ours| metadata.target().starts_with(ours))
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let label = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        let message = format!("{label}{}", record.args());
        let archive = self.archive.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = archive.as_ref().map(|archive| archive.store(self.program, record.level(), &message));
        // Under systemd standard error leads to the journal too, which would show each line twice.
        if kept != Some(Kept::InSyslog) || !stderr_is_the_journal() {
            let _ = io::stderr().write_all(format!("{}: {message}\n", self.program).as_bytes());
        }
    }

    fn flush(&self) {}
}

fn stderr_is_the_journal() -> bool {
    let Ok(journal) = std::env::var("JOURNAL_STREAM") else { return false };
    nix::sys::stat::fstat(io::stderr())
        .is_ok_and(|file| journal == format!("{}:{}", file.st_dev, file.st_ino))
}

/// Each message opens its destination afresh, so a restarted syslog or a rotated file loses nothing.
struct Archive {
    socket: PathBuf,
    state_dir: Option<PathBuf>,
    file_limit: u64,
}

#[derive(Debug, PartialEq)]
enum Kept {
    InSyslog,
    InFile,
    Nowhere,
}

impl Archive {
    fn store(&self, program: &str, level: Level, message: &str) -> Kept {
        // A message may quote outside text. Line breaks are removed so that it cannot forge a log entry.
        let line = message.replace(char::is_control, " ");
        if self.send_to_syslog(program, level, &line).is_ok() {
            return Kept::InSyslog;
        }
        match &self.state_dir {
            Some(folder) if self.append_to_file(folder, program, &line).is_ok() => Kept::InFile,
            _ => Kept::Nowhere,
        }
    }

    /// A stuck syslog daemon must not hold up a hook, and slurmctld with it. The crate's own constructors
    /// set no time-out and may connect to a stream socket, which can block, so the socket is opened here.
    fn send_to_syslog(&self, program: &str, level: Level, line: &str) -> Result<()> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SYSLOG_TIMEOUT))?;
        socket.connect(&self.socket)?;
        let format = Formatter3164 {
            facility: Facility::LOG_DAEMON,
            hostname: None,
            process: "slurm-azbatch".into(),
            pid: std::process::id(),
        };
        let mut syslog = syslog::Logger::new(LoggerBackend::Unix(socket), format);
        let message = format!("{program}: {line}");
        Ok(match level {
            Level::Error => syslog.err(message),
            Level::Warn => syslog.warning(message),
            Level::Info => syslog.info(message),
            Level::Debug | Level::Trace => syslog.debug(message),
        }?)
    }

    fn append_to_file(&self, folder: &Path, program: &str, line: &str) -> Result<()> {
        let folder = StateDir::open(folder)?;
        let mut file = folder.append(FILE_NAME, 0o640)?;
        let entry = format!("{:.3} {program}[{}]: {line}\n", jiff::Timestamp::now(), std::process::id());
        file.write_all(entry.as_bytes())?;
        // Of several writers that find the file full, only the first may move it aside.
        if file.metadata()?.len() > self.file_limit
            && file.try_lock().is_ok()
            && folder.append(FILE_NAME, 0o640)?.metadata()?.len() > self.file_limit
        {
            folder.rename(FILE_NAME, &format!("{FILE_NAME}.1"))?;
            folder.append(FILE_NAME, 0o640)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive_in(folder: &Path) -> Archive {
        Archive { socket: folder.join("log"), state_dir: Some(folder.to_owned()), file_limit: 1000 }
    }

    #[test]
    fn syslog_gets_one_line_with_its_severity() {
        let folder = tempfile::tempdir().unwrap();
        let archive = archive_in(folder.path());
        let syslog = UnixDatagram::bind(&archive.socket).unwrap();
        assert_eq!(archive.store("resume", Level::Error, "two\nlines"), Kept::InSyslog);
        let mut entry = [0; 100];
        let length = syslog.recv(&mut entry).unwrap();
        let entry = String::from_utf8_lossy(&entry[..length]);
        let end = format!(" slurm-azbatch[{}]: resume: two lines", std::process::id());
        assert!(entry.starts_with("<27>") && entry.ends_with(&end), "{entry}");
    }

    #[test]
    fn a_syslog_that_reads_nothing_does_not_block_and_the_file_gets_the_message() {
        let folder = tempfile::tempdir().unwrap();
        let archive = archive_in(folder.path());
        let _stuck = UnixDatagram::bind(&archive.socket).unwrap();
        assert!((0..100_000).any(|_| archive.store("resume", Level::Info, "message") == Kept::InFile));
    }

    #[test]
    fn without_syslog_two_bounded_files_hold_the_latest_messages() {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..200 {
            let kept = archive_in(folder.path()).store("resume", Level::Info, &format!("message {number}"));
            assert_eq!(kept, Kept::InFile);
        }
        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        let both = read("azbatch.log.1") + &read("azbatch.log");
        assert!(both.ends_with("]: message 199\n"));
        assert!((1000..2200).contains(&both.len()));
    }
}
