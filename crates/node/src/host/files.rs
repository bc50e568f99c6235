//! Files and folders with a given content, mode and owner.

use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};

use azbatch_sys::fs::write_atomic;

/// A uid and a gid.
pub type Owner = (u32, u32);

pub const ROOT: Owner = (0, 0);

/// Makes `path` a file of root's with this content.
pub fn ensure(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    ensure_owned(path, content, mode, ROOT)
}

/// The file is replaced in one step, and is never readable by more people than `mode` allows.
pub fn ensure_owned(path: &Path, content: &[u8], mode: u32, (uid, gid): Owner) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder).with_context(context)?;
    write_atomic(path, content, mode)?;
    chown(path, Some(uid), Some(gid)).with_context(context)
}

pub fn ensure_folder(path: &Path, mode: u32, (uid, gid): Owner) -> Result<()> {
    let make = || {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
        chown(path, Some(uid), Some(gid))?;
        fs::set_permissions(path, Permissions::from_mode(mode))
    };
    make().with_context(|| format!("cannot make the folder {}", path.display()))
}
