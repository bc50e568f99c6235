//! Finds and runs the system's own programs, whatever PATH we were started with.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use azbatch_sys::process::{self, Output};

const USUAL_FOLDERS: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Long enough to install packages from a slow mirror.
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Our PATH and then the usual folders: `sudo` and Batch both may leave out `sbin`.
pub(crate) fn search_path() -> String {
    match std::env::var("PATH") {
        Ok(path) if !path.is_empty() => format!("{path}:{USUAL_FOLDERS}"),
        _ => USUAL_FOLDERS.to_owned(),
    }
}

/// One run of a program. Secrets go in through [`Tool::input`], which no error shows.
pub struct Tool {
    command: Command,
    input: Option<Vec<u8>>,
}

impl Tool {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.env("PATH", search_path()).env("LC_ALL", "C");
        Self { command, input: None }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Some(bytes.into());
        self
    }

    /// What the program printed. A failure becomes an error with the command and its last words.
    pub fn run(mut self) -> Result<String> {
        self.output()?.success().with_context(|| {
            let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
            format!("`{}`", words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" "))
        })
    }

    /// For programs that answer a question with their exit status.
    pub fn succeeds(mut self) -> Result<bool> {
        Ok(self.output()?.status.success())
    }

    pub fn output(&mut self) -> Result<Output> {
        process::capture(&mut self.command, self.input.as_deref(), TIME_LIMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_the_command_and_its_last_words_but_not_its_input() {
        let tool = Tool::new("sh").args(["-c", "seq 100 >&2; exit 3"]).input("hunter2");
        let error = format!("{:#}", tool.run().unwrap_err());
        assert!(error.contains("seq 100") && error.ends_with("99; 100"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
