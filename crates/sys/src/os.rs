//! The calls that have no safe wrapper. All of the product's `unsafe` is in this file.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::SigSet;

/// Puts the process into a known state. Every `main` calls this first, before any thread exists.
///
/// Slurm 22.05 starts its hooks with descriptors 0 to 2 closed and most signals blocked.
pub fn start() {
    reopen_standard_descriptors();
    let _ = SigSet::empty().thread_set_mask();
    // SAFETY: installs no handler. An inherited "ignore" would lose our children's exit statuses.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    #[cfg(target_env = "gnu")]
    tune_glibc();
}

/// Keeps a file that we open later from becoming standard output.
fn reopen_standard_descriptors() {
    for descriptor in 0..=2 {
        // SAFETY: F_GETFD only inspects, and the path is NUL-terminated. `open` returns the lowest
        // free descriptor, which is the closed one.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == -1 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            }
        }
    }
}

#[cfg(target_env = "gnu")]
fn tune_glibc() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    // A static binary crashes when glibc loads a name service module such as `sss`, so only the
    // built-in services are used. `sys::user` asks `getent` about everyone else.
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"passwd", c"files"),
        (c"group", c"files"),
        (c"initgroups", c"files"),
        (c"services", c"files"),
    ] {
        // SAFETY: both strings are NUL-terminated and static, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
    // An arena per thread would keep each thread's peak for ever, and ours mostly wait.
    // SAFETY: takes two integers.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
}

/// Makes `command` start in a session of its own, with default signals and only descriptors 0 to 2.
pub(super) fn detach_on_start(command: &mut Command) {
    let last_signal = libc::SIGRTMAX();
    // SAFETY: between fork and exec the closure makes only system calls and does not allocate.
    unsafe {
        command.pre_exec(move || {
            nix::unistd::setsid()?;
            for signal in 1..=last_signal {
                libc::signal(signal, libc::SIG_DFL);
            }
            SigSet::empty().thread_set_mask()?;
            // Marked rather than closed: std reports a failed exec through one of them.
            if libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                // Linux before 5.11.
                for descriptor in 3..libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 65536) {
                    libc::fcntl(descriptor as libc::c_int, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
            Ok(())
        });
    }
}

/// Sleeps until one of the descriptors is ready, a signal arrives or `limit` has passed.
pub(super) fn wait_until_ready(
    readable: [Option<BorrowedFd>; 2],
    writable: Option<BorrowedFd>,
    limit: Duration,
) -> io::Result<()> {
    let mut entries = [(readable[0], libc::POLLIN), (readable[1], libc::POLLIN), (writable, libc::POLLOUT)]
        .map(|(fd, events)| libc::pollfd { fd: fd.map_or(-1, |fd| fd.as_raw_fd()), events, revents: 0 });
    let millis = limit.as_millis().try_into().unwrap_or(libc::c_int::MAX);
    // SAFETY: the pointer and length describe `entries`, whose descriptors are borrowed.
    if unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) } >= 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) }
}
