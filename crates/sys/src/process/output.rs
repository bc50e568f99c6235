//! How a program ended.

use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, bail};

/// The error of a program that was killed at its time limit. What it had done by then is unknown.
#[derive(Debug, thiserror::Error)]
#[error("{program} did not finish within {limit:?}")]
pub struct TimedOut {
    pub(super) program: String,
    pub(super) limit: Duration,
}

/// How a program ended and what it wrote. Bytes that are not UTF-8 are replaced.
#[derive(Debug)]
pub struct Output {
    pub(super) program: String,
    pub status: ExitStatus,
    /// Empty after `stream`.
    pub stdout: String,
    /// The last 64 KiB or more.
    pub stderr: String,
}

impl Output {
    /// Gives the standard output, or after a failure an error with the last lines of standard error.
    pub fn success(self) -> Result<String> {
        if self.status.success() {
            return Ok(self.stdout);
        }
        let lines: Vec<_> = self.stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        match &lines[lines.len().saturating_sub(5)..] {
            [] => bail!("{} failed ({})", self.program, self.status),
            last => bail!("{} failed ({}): {}", self.program, self.status, last.join("; ")),
        }
    }
}

pub(super) fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
