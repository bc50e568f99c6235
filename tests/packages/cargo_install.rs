//! `cargo install --git`, which puts every program in one folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use testbed::{Binaries, Cluster, Slurm, stdout_of};

use crate::ONE_POOL;

/// A repository with the working tree as it is, committed or not.
fn publish(folder: &Path) -> String {
    stdout_of(Command::new("git").arg("init").arg(folder));
    let author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
    for arguments in [&["add", "--all"][..], &["commit", "--message", "Publish"]] {
        let mut git = Command::new("git");
        git.env("GIT_DIR", folder.join(".git")).env("GIT_WORK_TREE", env!("CARGO_MANIFEST_DIR"));
        stdout_of(git.args(author).args(arguments));
    }
    format!("file://{}", folder.display())
}

#[test]
fn cargo_install_gives_a_set_that_runs_a_job() {
    let scratch = TempDir::new().unwrap();
    let url = publish(&scratch.path().join("repository"));
    let root = scratch.path().join("root");
    // A debug build in the tests' own folder finds most dependencies built already.
    let target_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(scratch.path()).args(["install", "--locked", "--debug", "--git", &url]);
    stdout_of(cargo.arg("--root").arg(&root).arg("--target-dir").arg(target_dir));

    let binaries = Binaries::beside(root.join("bin/slurm-azbatch"));
    let cluster = Cluster::builder(Slurm::main(), binaries).config(ONE_POOL).start();
    for program in fs::read_dir(root.join("bin")).unwrap().map(Result::unwrap) {
        let path = format!("/opt/azbatch/bin/{}", program.file_name().to_string_lossy());
        cluster.head().write_with_mode(&path, fs::read(program.path()).unwrap(), 0o755);
    }
    // The controller is left with no other copy.
    cluster.stop_slurmctld();
    cluster
        .sh("mount -t tmpfs none /usr/libexec/slurm-azbatch; mount --bind /dev/null /usr/bin/slurm-azbatch
                ln -sf /opt/azbatch/bin/gen-conf /usr/bin/gen-conf");
    cluster.generate_slurm_conf();
    cluster.start_slurmctld();

    assert!(cluster.sh("scontrol show config").contains("= /opt/azbatch/bin/resume\n"));
    assert_eq!(
        cluster.head().run_as("alice", &["timeout", "180", "srun", "--nodelist=a-0", "hostname"]),
        "a-0"
    );
}
