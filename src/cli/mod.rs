//! Arguments, wiring and output: one module for each program or verb.

mod accounts;
pub mod admin;
mod apply;
mod check;
mod check_live;
mod cluster;
pub mod gen_conf;
pub mod hook;
mod import;
mod init;
mod instant;
mod machine;
mod node;
pub mod node_agent;
mod node_logs;
mod orders;
mod package;
mod pool;
pub mod prolog;
mod reconcile;
mod records;
mod report;
mod reprice;
mod ssh;
mod why_from_slurm;

use std::io::{self, Write};
use std::process::ExitCode;

use azbatch_core::model::BadInput;
use azbatch_sys::confirm::NotConfirmed;

/// How a command that met no error ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done = 0,
    /// The command has already said what went wrong.
    Failed = 1,
    Drift = 3,
}

const BAD_INPUT: u8 = 2;

/// Prints a command's error, and gives its exit status.
pub(crate) fn finish(program: &str, result: anyhow::Result<Outcome>) -> ExitCode {
    let error = match result {
        Ok(outcome) => return ExitCode::from(outcome as u8),
        Err(error) => error,
    };
    if !error.is::<ReaderLeft>() {
        let _ = writeln!(io::stderr(), "{program}: {error:#}");
    }
    failure_status(&error)
}

fn failure_status(error: &anyhow::Error) -> ExitCode {
    let lacks_yes = matches!(error.downcast_ref(), Some(NotConfirmed::NoTerminal(_)));
    let bad_input = lacks_yes || error.is::<BadInput>() || error.chain().any(|cause| cause.is::<BadInput>());
    ExitCode::from(if bad_input { BAD_INPUT } else { Outcome::Failed as u8 })
}

/// Whoever read our output has gone, as `head` does. That needs no message.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct ReaderLeft;

/// Writes a result to stdout. Unlike `print!`, it does not panic when that fails.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    print_with(|stdout| stdout.write_all(text.as_bytes()))
}

/// Like [`print`], for a result that is written piece by piece.
pub(crate) fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::with_capacity(64 << 10, io::stdout().lock());
    write(&mut stdout).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Writes a line to stderr. A failure is ignored, so that a closed pipe does not stop the work.
fn progress(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}
