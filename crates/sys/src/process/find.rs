//! Where programs are. Slurm gives its hooks no `PATH`.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Finds a program on `PATH`, if there is one, or else in the system's usual folders.
pub fn find(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
    first_with(name, folders.chain(SYSTEM_FOLDERS.map(PathBuf::from)))
        .with_context(|| format!("cannot find the program {name}; install it"))
}

/// Finds another of our own programs, such as `resume` or `slurm-azbatch`, relative to this one.
pub fn sibling(name: &str) -> Result<PathBuf> {
    let own = env::current_exe()
        .or_else(|error| invoked_path().ok_or(error))
        .context("cannot tell where this program is; is /proc mounted?")?;
    sibling_of(&own, name).with_context(|| {
        format!("cannot find the program {name} near {}; install all of slurm-azbatch", own.display())
    })
}

/// In a chroot without `/proc`, only the first argument tells where this program is. It is of no use if it
/// is a bare name, which the shell found on `PATH`.
fn invoked_path() -> Option<PathBuf> {
    let invoked = PathBuf::from(env::args_os().next()?);
    invoked.canonicalize().ok().filter(|_| invoked.components().count() > 1)
}

fn sibling_of(own: &Path, name: &str) -> Option<PathBuf> {
    const LIBEXEC: &str = "libexec/slurm-azbatch";
    let folder = own.parent()?;
    let folders = if folder.ends_with(LIBEXEC) {
        vec![folder.to_owned(), folder.ancestors().nth(2)?.join("bin")]
    } else if folder.ends_with("bin") {
        vec![folder.with_file_name(LIBEXEC), folder.to_owned()]
    } else {
        vec![folder.to_owned()]
    };
    first_with(name, folders)
}

fn first_with(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    folders.into_iter().map(|folder| folder.join(name)).find(|path| is_executable(path))
}

/// Whether `path` is a file with an execute bit.
pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_programs_find_each_other_in_every_layout() {
        let root = tempfile::tempdir().unwrap();
        for pair in [
            ["usr/bin/slurm-azbatch", "usr/libexec/slurm-azbatch/resume"],
            ["target/release/slurm-azbatch", "target/release/resume"],
            [".cargo/bin/slurm-azbatch", ".cargo/bin/resume"],
        ] {
            let [command, hook] = pair.map(|program| root.path().join(program));
            for program in [&command, &hook] {
                std::fs::create_dir_all(program.parent().unwrap()).unwrap();
                crate::fs::write_atomic(program, "", 0o755).unwrap();
            }
            assert_eq!(sibling_of(&command, "resume").as_ref(), Some(&hook));
            assert_eq!(sibling_of(&hook, "slurm-azbatch").as_ref(), Some(&command));
            assert_eq!(sibling_of(&hook, "suspend"), None);
        }
    }
}
