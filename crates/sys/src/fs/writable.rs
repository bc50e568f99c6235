//! Whether anyone could write to a folder.

use std::io::{self, ErrorKind};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access};

/// Why nothing can be saved in the folder, whoever tries.
pub fn write_obstacle(folder: &Path) -> Option<io::Error> {
    let system = statvfs(folder).ok()?;
    // An NFS export that has turned read-only leaves the mount's flags as they were.
    if system.flags().contains(FsFlags::ST_RDONLY) || access(folder, AccessFlags::W_OK) == Err(Errno::EROFS) {
        return Some(Errno::EROFS.into());
    }
    (system.blocks() > 0 && system.blocks_available() == 0).then(|| Errno::ENOSPC.into())
}

/// Whether the cause of the error is a read-only file system.
pub fn is_read_only(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::ReadOnlyFilesystem)
}
