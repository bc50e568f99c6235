//! The site's own script.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::tool::search_path;

/// Runs a script with these variables added to its environment.
///
/// Its output must not go to a pipe, which would keep us waiting for any daemon that it starts.
pub fn run(path: &Path, variables: &[(&str, &str)], stdout: Stdio, stderr: Stdio) -> Result<()> {
    let run = || {
        let mut command = command(path)?;
        command.envs(variables.iter().copied());
        let status = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).status();
        let status = status.context("cannot start the interpreter that its #! line names")?;
        ensure!(status.success(), "{status}");
        Ok(())
    };
    run().with_context(|| format!("the script {} failed", path.display()))
}

pub(crate) fn command(path: &Path) -> Result<Command> {
    let mut command = command_for(&path.canonicalize()?)?;
    command.env("PATH", search_path());
    Ok(command)
}

/// Scripts from shares and downloads often have lost their execute bit, or have no `#!` line.
fn command_for(path: &Path) -> Result<Command> {
    let file = File::open(path)?;
    let executable = file.metadata()?.permissions().mode() & 0o111 != 0;
    let mut start = Vec::new();
    file.take(256).read_to_end(&mut start)?;
    if executable && start.starts_with(b"\x7fELF") {
        return Ok(Command::new(path));
    }
    let start = String::from_utf8_lossy(&start);
    let interpreter =
        start.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or("/bin/sh").trim();
    let (program, argument) = interpreter.split_once([' ', '\t']).unwrap_or((interpreter, ""));
    let mut command = Command::new(program);
    command.args(Some(argument.trim()).filter(|argument| !argument.is_empty())).arg(path);
    Ok(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_text(text: &str) -> Result<()> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        run(file.path(), &[("ROLE", "login")], Stdio::inherit(), Stdio::inherit())
    }

    #[test]
    fn a_script_needs_neither_an_execute_bit_nor_an_interpreter_line() {
        run_text("test \"$ROLE\" = login").unwrap();
        run_text("#!/usr/bin/env bash\n[[ $ROLE == log* ]]").unwrap();
    }

    #[test]
    fn a_failing_script_is_named_with_its_status() {
        let error = format!("{:#}", run_text("#!/bin/sh -e\n(exit 7)\ntrue").unwrap_err());
        assert!(error.starts_with("the script /") && error.ends_with("exit status: 7"), "{error}");
    }
}
