//! Reading what people wrote, and writing so that a crash leaves the old file or the new one.

mod stamp;
mod state_dir;
mod text;
mod writable;

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

pub use stamp::Stamp;
pub use state_dir::StateDir;
pub use text::decode_text;
pub use writable::{is_read_only, write_obstacle};

const SECRET_LIMIT: u64 = 64 << 10;

/// Replaces `path` atomically and durably. The file gets exactly `mode`, whatever the umask.
///
/// A symbolic link is followed and kept, and root keeps the owner of the file that it replaces.
/// For files under `state_dir` use [`StateDir::write`].
pub fn write_atomic(path: &Path, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let name = target.file_name().with_context(|| format!("{} is not a file name", path.display()))?;
    let folder = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let previous = target.metadata().ok();
    ensure!(
        previous.as_ref().is_none_or(|previous| previous.is_file()),
        "cannot write {}: it is not a regular file",
        path.display()
    );
    StateDir::open(folder)?.with_owner_of(previous.as_ref()).write(name, contents, mode)
}

/// Reads a file or pipe of at most `limit` bytes.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || read_at_most(File::open(path)?, limit);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Like [`read_text`], for standard input.
pub fn read_stdin(limit: u64) -> Result<String> {
    let read = || decode_text(read_at_most(std::io::stdin().as_fd().try_clone_to_owned()?.into(), limit)?);
    read().context("cannot read standard input")
}

fn read_at_most(file: File, limit: u64) -> Result<Vec<u8>> {
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.reserve_exact(usize::try_from(size)? + 1);
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    }
    if size.max(bytes.len() as u64) > limit {
        bail!("it is larger than the limit of {}; is it the right file?", describe_size(limit));
    }
    Ok(bytes)
}

/// Reads a file that a person saved, of at most `limit` bytes, as [`decode_text`] describes.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    decode_text(read_bytes(path, limit)?).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a key, password or token, without the white space around it. No error quotes the file.
pub fn read_secret(path: &Path) -> Result<String> {
    let text = read_text(path, SECRET_LIMIT)?;
    let secret = text.trim();
    ensure!(!secret.is_empty(), "{} is empty; put the secret in it", path.display());
    Ok(secret.to_owned())
}

/// Whether the file's mode lets every user read it.
pub fn is_world_readable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 != 0)
}

fn describe_size(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        20..64 => format!("{} MiB", bytes >> 20),
        10..20 => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_atomic_write_sets_the_mode_keeps_a_link_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        write_atomic(&file, "old", 0o666).unwrap();
        assert!(is_world_readable(&file));
        std::os::unix::fs::symlink(&file, &link).unwrap();
        write_atomic(&link, "new", 0o660).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "new");
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o660);
        assert!(link.is_symlink());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read_text(Path::new("/dev/zero"), 1 << 20).unwrap_err();
        assert!(format!("{error:#}").contains("/dev/zero: it is larger than the limit of 1 MiB"));
    }

    #[test]
    fn a_secret_is_trimmed_and_may_not_be_empty() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "\u{feff} key==\r\n").unwrap();
        assert_eq!(read_secret(file.path()).unwrap(), "key==");
        fs::write(&file, "\n").unwrap();
        assert!(read_secret(file.path()).unwrap_err().to_string().contains("is empty"));
    }
}
