//! The operating system: files, programs, users, the log and the terminal.

pub mod clock;
pub mod config_file;
pub mod confirm;
pub mod fs;
pub mod log;
#[allow(unsafe_code)]
mod os;
pub mod place;
pub mod process;
pub mod user;

pub use os::start;
