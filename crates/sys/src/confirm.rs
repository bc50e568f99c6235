//! Asking before something is destroyed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

/// Why the action may not go ahead.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotConfirmed {
    #[error("cancelled; nothing was changed")]
    Declined,
    /// Wrong usage: a script left out `--yes`.
    #[error("{0} There is no terminal to ask on, so nothing was changed; pass --yes to go ahead")]
    NoTerminal(String),
}

/// Asks `question`, such as "Delete the pool?", unless `yes` (the `--yes` flag) has answered it.
pub fn ask(question: &str, yes: bool) -> Result<(), NotConfirmed> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(NotConfirmed::NoTerminal(question.to_owned()));
    }
    let _ = write!(io::stderr(), "{question} [y/N] ");
    read_answer(io::stdin().lock())
}

/// Asks on the controlling terminal, for when standard input has carried data.
pub fn ask_on_tty(question: &str) -> Result<(), NotConfirmed> {
    let terminal = File::open("/dev/tty").map_err(|_| NotConfirmed::NoTerminal(question.to_owned()))?;
    let _ = write!(io::stderr(), "{question} [y/N] ");
    read_answer(BufReader::new(terminal))
}

fn read_answer(mut terminal: impl BufRead) -> Result<(), NotConfirmed> {
    let mut answer = String::new();
    let _ = terminal.read_line(&mut answer);
    match answer.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(NotConfirmed::Declined),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_yes_confirms() {
        for (answer, confirms) in
            [("y\n", true), (" YES\r\n", true), ("\n", false), ("", false), ("yy\n", false)]
        {
            assert_eq!(read_answer(answer.as_bytes()).is_ok(), confirms, "{answer:?}");
        }
    }
}
