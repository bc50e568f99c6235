//! Moves bytes to and from a child on the calling thread, until it ends or its time is up.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};

use super::output::{Output, TimedOut, into_text};

const CHUNK: usize = 64 << 10;
const STDERR_KEPT: usize = 64 << 10;
/// How often to look whether a child has ended while something else holds its pipes.
const EXIT_CHECK: Duration = Duration::from_millis(50);

pub(super) fn run(
    command: &mut Command,
    input: Option<&[u8]>,
    limit: Duration,
    on_stdout: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<Output> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
    let mut child = KillOnDrop(spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?);
    let mut stdin = non_blocking(child.0.stdin.take())?;
    let mut stdout = non_blocking(child.0.stdout.take())?;
    let mut stderr = non_blocking(child.0.stderr.take())?;

    let started = Instant::now();
    let mut input = input.unwrap_or_default();
    let mut buffer = vec![0; CHUNK];
    let mut stderr_tail = Vec::new();
    let mut pause = Duration::from_micros(50);
    loop {
        // The exit is checked before the pipes are read. If the child had ended by then and the pipes are
        // empty, no output is still to come.
        let ended = child.0.try_wait()?;
        feed(&mut stdin, &mut input);
        let stdout_bytes = read_some(&mut stdout, &mut buffer)?;
        on_stdout(&buffer[..stdout_bytes])?;
        let stderr_bytes = read_some(&mut stderr, &mut buffer)?;
        stderr_tail.extend_from_slice(&buffer[..stderr_bytes]);
        if stderr_tail.len() > 2 * STDERR_KEPT {
            stderr_tail.drain(..stderr_tail.len() - STDERR_KEPT);
        }

        let left = limit.saturating_sub(started.elapsed());
        match ended {
            Some(status) if stdout_bytes + stderr_bytes == 0 => {
                return Ok(Output { program, status, stdout: String::new(), stderr: into_text(stderr_tail) });
            }
            _ if left.is_zero() => return Err(TimedOut { program, limit }.into()),
            Some(_) => {}
            None if stdin.is_none() && stdout.is_none() && stderr.is_none() => {
                std::thread::sleep(pause.min(left));
                pause = (pause * 2).min(EXIT_CHECK);
            }
            None => {
                let open = [
                    stdin.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLOUT)),
                    stdout.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)),
                    stderr.as_ref().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)),
                ];
                let mut open: Vec<_> = open.into_iter().flatten().collect();
                match poll(&mut open, PollTimeout::try_from(left.min(EXIT_CHECK))?) {
                    Ok(_) | Err(Errno::EINTR) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
    }
}

pub(super) fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}", Path::new(command.get_program()).display()))
}

fn non_blocking<P: AsFd>(pipe: Option<P>) -> io::Result<Option<P>> {
    if let Some(pipe) = &pipe {
        fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    }
    Ok(pipe)
}

/// Writes what the pipe will take, and closes it after the last byte.
fn feed(pipe: &mut Option<ChildStdin>, input: &mut &[u8]) {
    let Some(open) = pipe else { return };
    match open.write(input) {
        Ok(count) => *input = &input[count..],
        Err(error) if is_transient(&error) => {}
        // The child stopped reading. Its exit status says whether that matters.
        Err(_) => *input = &[],
    }
    if input.is_empty() {
        *pipe = None;
    }
}

/// Reads what the pipe holds, and closes it at its end.
fn read_some(pipe: &mut Option<impl Read>, buffer: &mut [u8]) -> io::Result<usize> {
    let Some(open) = pipe else { return Ok(0) };
    match open.read(buffer) {
        Ok(0) => {
            *pipe = None;
            Ok(0)
        }
        Err(error) if is_transient(&error) => Ok(0),
        other => other,
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let pid = Pid::from_raw(self.0.id().cast_signed());
            if getpgid(Some(pid)) == Ok(pid) {
                let _ = killpg(pid, Signal::SIGKILL);
            }
            // Waiting for a child that we may not kill could take for ever.
            if self.0.kill().is_ok() {
                let _ = self.0.wait();
            }
        }
    }
}
