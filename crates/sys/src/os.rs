//! The calls that have no safe wrapper. All of the product's `unsafe` is in this file.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::SigSet;

/// Puts the process into a known state. Every `main` calls this first, before any thread exists.
///
/// Slurm 22.05 starts its hooks with most signals blocked. It also closes descriptors 0 to 2, but Rust's
/// runtime opens those on `/dev/null` before `main`.
pub fn start() {
    let _ = SigSet::empty().thread_set_mask();
    // SAFETY: installs no handler. An inherited "ignore" would lose our children's exit statuses.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    #[cfg(target_env = "gnu")]
    tune_glibc();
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
    // built-in services are used. `user.rs` asks `getent` about everyone else.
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
    // glibc gives each thread a malloc arena, which keeps that thread's peak memory. Our threads mostly
    // wait, so they can share two.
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
            // std reports a failed exec through one of these descriptors, so they must stay open until exec.
            if libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0 {
                // Linux before 5.11 lacks this call, so each descriptor is marked in turn.
                for descriptor in 3..libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 65536) {
                    libc::fcntl(descriptor as libc::c_int, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
            Ok(())
        });
    }
}
