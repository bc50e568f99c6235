//! What a host boots from.

use std::path::{Path, PathBuf};

/// A root file system, named for the Slurm that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slurm {
    /// This machine's own packages: 22.05 on Debian 12, and 24.11 on Debian 13.
    Installed,
    /// 22.05: this machine's on Debian 12, and otherwise from the tree that `scripts/build-slurm-tree bookworm` makes.
    Bookworm,
    /// 24.11, from the tree that `scripts/build-slurm-tree trixie` makes.
    Trixie,
    /// The newest that Debian has, from the tree that `scripts/build-slurm-tree sid` makes.
    Sid,
    /// None yet: a fresh VM with sshd, whose apt offers 24.11. `scripts/build-bare-tree` makes it.
    Bare,
}

impl Slurm {
    /// The release for every test that is not about a particular one: 24.11, unless `make test-newest` swaps it.
    pub fn main() -> Self {
        match std::env::var("MAIN_SLURM").as_deref() {
            Err(_) | Ok("trixie") => Self::Trixie,
            Ok("sid") => Self::Sid,
            Ok(other) => panic!("MAIN_SLURM is {other:?}: set it to trixie or sid"),
        }
    }

    pub fn is_22_05(self) -> bool {
        let is_debian_12 =
            || std::fs::read_to_string("/etc/debian_version").is_ok_and(|it| it.starts_with("12"));
        self == Self::Bookworm || (self == Self::Installed && is_debian_12())
    }

    pub(crate) fn root(self) -> &'static Path {
        let (root, proof) = match self {
            Self::Installed => ("/", "usr/sbin/slurmctld"),
            Self::Bookworm if Self::Installed.is_22_05() => ("/", "usr/sbin/slurmctld"),
            Self::Bookworm => ("/var/cache/slurm-azbatch-tests/bookworm", "usr/sbin/slurmctld"),
            Self::Trixie => ("/var/cache/slurm-azbatch-tests/trixie", "usr/sbin/slurmctld"),
            Self::Sid => ("/var/cache/slurm-azbatch-tests/sid", "usr/sbin/slurmctld"),
            Self::Bare => ("/var/cache/slurm-azbatch-tests/bare", "usr/sbin/sshd"),
        };
        let root = Path::new(root);
        let target = if self == Self::Sid { "test-newest" } else { "test-tools" };
        assert!(
            root.join(proof).exists(),
            "this test needs {}: run `make {target}`",
            root.join(proof).display()
        );
        root
    }
}

/// The folder of built programs that hosts have installed under `/usr`.
#[derive(Clone, Debug)]
pub struct Binaries(pub(crate) PathBuf);

impl Binaries {
    /// The programs in the same folder as `program`.
    pub fn beside(program: impl AsRef<Path>) -> Self {
        let program = std::path::absolute(program).expect("the program's path is valid");
        Self(program.parent().expect("a program is in a folder").to_owned())
    }
}

/// The programs that Cargo built for the calling integration test or benchmark.
#[macro_export]
macro_rules! binaries {
    () => {
        $crate::Binaries::beside(env!("CARGO_BIN_EXE_slurm-azbatch"))
    };
}
