//! Finding and running other programs, always with a time limit and never through a shell.
//!
//! Errors name the program but not its arguments or input.

mod find;
mod output;
mod pump;

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::Result;

pub use find::{find, is_executable, sibling};
use output::into_text;
pub use output::{Output, TimedOut};

/// Runs a program that must succeed, and gives its standard output.
pub fn run(command: &mut Command, limit: Duration) -> Result<String> {
    capture(command, None, limit)?.success()
}

/// Runs a program to its end, whatever its exit status. Without `input` it reads `/dev/null`.
///
/// At the time limit the program is killed, and so is its process group if the command asked for
/// one with `process_group(0)`. A daemon that it leaves behind is not waited for.
pub fn capture(command: &mut Command, input: Option<&[u8]>, limit: Duration) -> Result<Output> {
    let mut stdout = Vec::new();
    let output = pump::run(command, input, limit, &mut |chunk| {
        stdout.extend_from_slice(chunk);
        Ok(())
    })?;
    Ok(Output { stdout: into_text(stdout), ..output })
}

/// Like [`capture`], but hands each line of standard output to `on_line` as it comes.
///
/// A line keeps its `\n`, so that one that was cut off can be told. An error from `on_line` kills
/// the program.
pub fn stream(
    command: &mut Command,
    input: Option<&[u8]>,
    limit: Duration,
    mut on_line: impl FnMut(&str) -> Result<()>,
) -> Result<Output> {
    let mut pending = Vec::new();
    let mut deliver = |bytes: &[u8]| match std::str::from_utf8(bytes) {
        Ok(text) => text.split_inclusive('\n').try_for_each(&mut on_line),
        Err(_) => String::from_utf8_lossy(bytes).split_inclusive('\n').try_for_each(&mut on_line),
    };
    let output = pump::run(command, input, limit, &mut |chunk| {
        let whole_lines = chunk.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if whole_lines > 0 {
            pending.extend_from_slice(&chunk[..whole_lines]);
            deliver(&pending)?;
            pending.clear();
        }
        pending.extend_from_slice(&chunk[whole_lines..]);
        Ok(())
    })?;
    deliver(&pending)?;
    Ok(output)
}

/// Starts a program that outlives us and our process group: in a new session, in `/`, with default
/// signals, `/dev/null` as descriptors 0 to 2 and no others. All of that holds when this returns.
pub fn spawn_detached(command: &mut Command) -> Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
    crate::os::detach_on_start(command);
    pump::spawn(command)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::process::CommandExt;

    use nix::sys::signal::{SigSet, Signal, kill};
    use nix::unistd::{Pid, getsid};

    use super::*;

    const AMPLE: Duration = Duration::from_secs(120);

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn input_and_output_larger_than_a_pipe_do_not_deadlock() {
        let text = "a line, ü\n".repeat(100_000) + "cut off";
        let mut lines = Vec::new();
        let output = stream(&mut Command::new("cat"), Some(text.as_bytes()), AMPLE, |line| {
            lines.push(line.to_owned());
            Ok(())
        });
        assert!(output.unwrap().status.success());
        assert!(lines.iter().eq(text.split_inclusive('\n')));
    }

    #[test]
    fn a_failure_quotes_standard_error_even_if_the_input_was_not_read() {
        let output = capture(&mut shell("echo no such node >&2; exit 3"), Some(&vec![0; 1 << 20]), AMPLE);
        let error = output.unwrap().success().unwrap_err();
        assert_eq!(error.to_string(), "sh failed (exit status: 3): no such node");
    }

    #[test]
    fn a_program_is_killed_at_its_time_limit_whatever_it_does_with_its_output() {
        for script in ["sleep 1000", "exec sleep 1000 >&- 2>&-", "exec yes >&2"] {
            let error = run(shell(script).process_group(0), Duration::from_millis(100)).unwrap_err();
            assert!(error.is::<TimedOut>(), "{script}: {error:#}");
        }
    }

    #[test]
    fn a_daemon_that_keeps_the_pipes_is_not_waited_for() {
        let pid = run(&mut shell("sleep 1000 & echo $!"), AMPLE).unwrap();
        kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    }

    #[test]
    fn a_detached_program_inherits_no_session_signal_mask_or_descriptor() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let inheritable = nix::unistd::dup(file.as_file()).unwrap();
        SigSet::from(Signal::SIGTERM).thread_block().unwrap();
        let mut child = spawn_detached(Command::new("sleep").arg("1000")).unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let session = getsid(Some(pid));
        let status = std::fs::read_to_string(format!("/proc/{pid}/status"));
        let descriptor = std::fs::read_link(format!("/proc/{pid}/fd/{}", inheritable.as_raw_fd()));
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(session, Ok(pid));
        assert!(status.unwrap().contains("SigBlk:\t0000000000000000"));
        assert_ne!(descriptor.ok().as_deref(), Some(file.path()));
    }
}
