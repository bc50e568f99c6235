//! Telling one version of a file from the next without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

/// Two writes within one tick of the kernel's clock get the same modification time, so the inode and the
/// length are compared too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Stamp {
        Stamp { inode: file.ino(), length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}
