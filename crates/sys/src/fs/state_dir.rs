//! A folder that belongs to SlurmUser but that root also writes to.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

const FOLDER_MODE: u32 = 0o755;

/// An open folder. Whatever root makes in it is given to the folder's owner, who must be able to
/// use it later. No symbolic link inside it is followed, so its owner cannot redirect root's writes.
///
/// Every `name` is a single path component.
#[derive(Debug)]
pub struct StateDir {
    path: PathBuf,
    handle: File,
    /// Set only when we are root.
    owner: Option<(u32, u32)>,
}

impl StateDir {
    /// Opens a folder that exists.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let flags = OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
            let handle = File::from(nix::fcntl::open(path, flags, Mode::empty())?);
            let metadata = handle.metadata()?;
            io::Result::Ok(Self { path: path.to_owned(), handle, owner: None }.with_owner_of(Some(&metadata)))
        };
        open().with_context(|| format!("cannot open the folder {}", path.display()))
    }

    /// Opens a folder, making it and its parents if need be.
    pub fn create(path: &Path) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(FOLDER_MODE)
            .create(path)
            .with_context(|| format!("cannot create the folder {}", path.display()))?;
        Self::open(path)
    }

    pub(super) fn with_owner_of(self, model: Option<&Metadata>) -> Self {
        let owner = model.filter(|_| geteuid().is_root()).map(|model| (model.uid(), model.gid()));
        Self { owner, ..self }
    }

    /// The folder's path, for messages and listings.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a folder inside this one, making it if need be.
    pub fn subdir(&self, name: &str) -> Result<Self> {
        self.attempt("open the folder", name.as_ref(), || {
            match mkdirat(&self.handle, name, Mode::from_bits_truncate(FOLDER_MODE)) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let handle = self.open_at(name.as_ref(), OFlag::O_DIRECTORY, 0)?;
            self.give_to_owner(&handle)?;
            Ok(Self { path: self.path.join(name), handle, owner: self.owner })
        })
    }

    /// Replaces a file atomically and durably. It gets exactly `mode`, whatever the umask.
    pub fn write(&self, name: impl AsRef<OsStr>, contents: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let name = name.as_ref();
        let draft = format!(".{}-{:016x}.tmp", std::process::id(), fastrand::u64(..));
        self.attempt("write", name, || {
            let mut file =
                self.open_at(draft.as_ref(), OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL, 0o600)?;
            self.give_to_owner(&file)?;
            file.set_permissions(Permissions::from_mode(mode))?;
            file.write_all(contents.as_ref())?;
            file.sync_all()?;
            renameat(&self.handle, draft.as_str(), &self.handle, name)?;
            self.handle.sync_all()
        })
        .inspect_err(|_| drop(self.remove(&draft)))
    }

    /// Reads a whole file, or gives `None` if it does not exist.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.attempt("read", name.as_ref(), || {
            let mut bytes = Vec::new();
            match self.open_at(name.as_ref(), OFlag::O_RDONLY, 0) {
                Ok(mut file) => file.read_to_end(&mut bytes).map(|_| Some(bytes)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    /// Opens a file for reading and appending, or to lock it. A missing one is made with `mode`.
    pub fn append(&self, name: &str, mode: u32) -> Result<File> {
        let flags = OFlag::O_RDWR | OFlag::O_APPEND;
        self.attempt("open", name.as_ref(), || {
            let file = match self.open_at(name.as_ref(), flags | OFlag::O_CREAT | OFlag::O_EXCL, mode) {
                Ok(new) => new.set_permissions(Permissions::from_mode(mode)).map(|()| new),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    self.open_at(name.as_ref(), flags | OFlag::O_CREAT, mode)
                }
                Err(error) => Err(error),
            }?;
            self.give_to_owner(&file)?;
            Ok(file)
        })
    }

    /// Renames a file, replacing any that has the new name.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.attempt("rename", from.as_ref(), || Ok(renameat(&self.handle, from, &self.handle, to)?))
    }

    /// Removes a file if it exists.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.attempt("remove", name.as_ref(), || {
            match unlinkat(&self.handle, name, UnlinkatFlags::NoRemoveDir) {
                Ok(()) | Err(Errno::ENOENT) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }

    fn open_at(&self, name: &OsStr, flags: OFlag, mode: u32) -> io::Result<File> {
        // O_NONBLOCK does nothing to a regular file, and keeps a FIFO from hanging us.
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        Ok(openat(&self.handle, name, flags, Mode::from_bits_truncate(mode))?.into())
    }

    fn give_to_owner(&self, file: &File) -> io::Result<()> {
        let Some((uid, gid)) = self.owner else { return Ok(()) };
        let metadata = file.metadata()?;
        // A file with a second hard link may also be a system file elsewhere, so its owner is left alone.
        if metadata.uid() == 0
            && (uid, gid) != (0, metadata.gid())
            && (metadata.is_dir() || metadata.nlink() == 1)
        {
            fchown(file, Some(uid), Some(gid))?;
        }
        Ok(())
    }

    fn attempt<T>(&self, verb: &str, name: &OsStr, action: impl FnOnce() -> io::Result<T>) -> Result<T> {
        action().with_context(|| format!("cannot {verb} {}", self.path.join(name).display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn everything_made_in_the_folder_belongs_to_its_owner() {
        let folder = tempfile::tempdir().unwrap();
        if geteuid().is_root() {
            chown(folder.path(), Some(4321), Some(4322)).unwrap();
        }
        let state = StateDir::open(folder.path()).unwrap();
        state.write("ledger", "x", 0o644).unwrap();
        state.subdir("history").unwrap().append("events", 0o644).unwrap();
        let owner =
            |name| folder.path().join(name).metadata().map(|found| (found.uid(), found.gid())).unwrap();
        for name in ["ledger", "history", "history/events"] {
            assert_eq!(owner(name), owner("."), "{name}");
        }
    }

    #[test]
    fn links_out_of_the_folder_are_not_followed() {
        let (folder, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let precious = outside.path().join("precious");
        fs::write(&precious, "kept").unwrap();
        symlink(&precious, folder.path().join("file")).unwrap();
        symlink(outside.path(), folder.path().join("folder")).unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        assert!(state.append("file", 0o644).is_err());
        assert!(state.read("file").is_err());
        assert!(state.subdir("folder").is_err());
        state.write("file", "new", 0o644).unwrap();
        assert_eq!(state.read("file").unwrap().unwrap(), b"new");
        assert_eq!(fs::read_to_string(precious).unwrap(), "kept");
    }

    #[test]
    fn a_failed_write_leaves_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        state.subdir("taken").unwrap();
        assert!(state.write("taken", "x", 0o644).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
