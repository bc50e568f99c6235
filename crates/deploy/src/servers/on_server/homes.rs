//! Home folders and their SSH keys. They are made on the file server, as root is nobody elsewhere.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, ensure as require};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::marked_lines;
use crate::servers::order::Member;
use azbatch_node::host::files::{self, Owner};

const KEYS_FILE_LIMIT: u64 = 1 << 20;

/// Whoever has left the list loses the keys that we gave them, and keeps their files.
pub fn ensure_all(homes: &Path, members: &[Member]) -> Result<()> {
    members.iter().try_for_each(|member| ensure(&homes.join(&member.user.name), member))?;
    for entry in fs::read_dir(homes).with_context(|| format!("cannot list {}", homes.display()))?.flatten() {
        if members.iter().all(|member| entry.file_name() != *member.user.name) {
            let home = entry.metadata()?;
            set_keys(&entry.path(), (home.uid(), home.gid()), &[]);
        }
    }
    Ok(())
}

pub fn ensure(home: &Path, Member { user, ssh_keys }: &Member) -> Result<()> {
    let owner = (user.uid, user.gid);
    // A home that is still root's was left by a run that was cut short.
    if home.metadata().map_or(true, |found| found.uid() == 0) {
        files::ensure_folder(home, 0o700, files::ROOT)?;
        for start_file in fs::read_dir("/etc/skel").into_iter().flatten().flatten() {
            let copy = home.join(start_file.file_name());
            if let (Ok(content), Err(_)) = (fs::read(start_file.path()), copy.symlink_metadata()) {
                files::ensure_owned(&copy, &content, 0o644, owner)?;
            }
        }
        files::ensure_folder(home, 0o750, owner)?;
    }
    let holder = home.metadata()?.uid();
    require!(
        holder == user.uid,
        "{} belongs to uid {holder}, not {}; give {} that uid, or move the folder away",
        home.display(),
        user.uid,
        user.name
    );
    set_keys(home, owner, ssh_keys);
    Ok(())
}

/// A failure is only a warning, so that one user's broken home does not stop the set-up.
fn set_keys(home: &Path, owner: Owner, keys: &[String]) {
    let file = home.join(".ssh/authorized_keys");
    let write = || {
        if let Ok(found) = file.metadata() {
            require!(found.is_file() && found.len() < KEYS_FILE_LIMIT, "it is not a small, regular file");
        } else if keys.is_empty() {
            return Ok(());
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(home.join(".ssh"))?;
        marked_lines::ensure(&file, keys)
    };
    if let Err(error) = with_rights_of(owner, write) {
        log::warn!("cannot update {}: {error:#}", file.display());
    }
}

/// Does `work` with the user's rights, so that a link of theirs cannot make root write elsewhere.
fn with_rights_of<T>((uid, gid): Owner, work: impl FnOnce() -> T) -> T {
    let (own_gid, own_uid) = (setfsgid(Gid::from_raw(gid)), setfsuid(Uid::from_raw(uid)));
    let outcome = work();
    setfsuid(own_uid);
    setfsgid(own_gid);
    outcome
}
