//! Reads Slurm's accounts, compares two states, and applies the difference with `sacctmgr`.
//!
//! The part that other programs may rely on is listed in `slurm_azbatch::accounts`.

#![warn(missing_docs)]

#[doc(hidden)]
pub mod apply;
mod change;
#[doc(hidden)]
pub mod database;
mod diff;
mod field;
mod read;
mod rules;
mod settings;
mod steps;
#[cfg(test)]
mod tests;
mod tree;
mod write;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

pub use change::{Action, Change, Difference, Target};
pub use diff::Loss;
pub use diff::Plan;
pub use field::Field;
pub use rules::{Rules, Skip};
pub use settings::{Setting, Settings, Value};
pub use steps::Step;
pub use tree::{Account, Association, Cluster, State, User};

/// Names recur on many lines and in many changes, so they are shared.
type Name = Arc<str>;

/// The account at the top of every cluster, and the user who is always in it.
const ROOT: &str = "root";

/// Why a file, a rule or a plan is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    line: Option<usize>,
    message: String,
}

impl Error {
    fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    /// The line of the file, counted from 1, if the error is about one.
    pub fn line(&self) -> Option<usize> {
        self.line
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "line {line}: {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

/// Slurm changes only ASCII letters.
fn lower_case(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        text.to_ascii_lowercase().into()
    } else {
        text.into()
    }
}

/// Quotes the user's text in a message, shortened if it is long.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
