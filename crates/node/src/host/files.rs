//! Files and folders with a given content, mode and owner.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt, chown};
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

/// Changes lines of one of the system's own files, and says whether that made a difference.
///
/// It writes in place. So the file keeps its owner and security label, and a version that its owner
/// has just put in its place is not overwritten.
pub(crate) fn edit(path: &Path, change: impl Fn(Vec<&str>) -> Vec<String>) -> Result<bool> {
    // One character for each byte, so that a comment in any encoding stays as it is.
    let changed = |old: &[u8]| {
        let text: String = old.iter().copied().map(char::from).collect();
        let lines = change(text.lines().collect());
        let bytes = lines.iter().flat_map(|line| line.chars().chain(['\n'])).map(|c| c as u8);
        lines.iter().ne(text.lines()).then(|| Vec::from_iter(bytes))
    };
    if changed(&fs::read(path).unwrap_or_default()).is_none() {
        return Ok(false);
    }
    let write = || {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        let Some(new) = changed(&old) else { return Ok(false) };
        file.write_all_at(&new, 0)?;
        file.set_len(new.len() as u64).map(|()| true)
    };
    write().with_context(|| format!("cannot change {}", path.display()))
}

/// Puts `ours` at the top of a file, in place of the lines that an earlier call put there.
pub(crate) fn keep_first(path: &Path, ours: &[String]) -> Result<()> {
    const MARK: &str = " # slurm-azbatch";
    edit(path, |lines| {
        let theirs = lines.into_iter().filter(|line| !line.ends_with(MARK)).map(str::to_owned);
        ours.iter().map(|line| format!("{line}{MARK}")).chain(theirs).collect()
    })
    .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_lines_are_replaced_and_the_others_keep_every_byte() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, b"# caf\xe9\n").unwrap();
        keep_first(file.path(), &["a long line".into(), "another".into()]).unwrap();
        keep_first(file.path(), &["short".into()]).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"short # slurm-azbatch\n# caf\xe9\n");
    }
}
