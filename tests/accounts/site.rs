//! A controller with slurmdbd, and the QOS and TRES that the tests name.

use testbed::{Cluster, Slurm, binaries, wait_until};

use crate::{Ran, run_with_input};

const CONF: &str = "\
GresTypes=gpu,scratch
AccountingStorageTRES=gres/gpu,gres/gpu:a100,gres/gpu:1g.5gb,gres/gpumem,gres/scratch,license/solver,bb/lua
AccountingStorageEnforce=associations
NodeName=n-0 State=DOWN CPUs=1 NodeAddr=127.255.255.254
PartitionName=p Nodes=n-0 Default=YES
";

pub struct Site(pub Cluster);

impl Site {
    pub fn start(slurm: Slurm) -> Self {
        let site = Self(Cluster::plain(slurm).binaries(binaries!()).slurm_conf(CONF).accounting().start());
        wait_until("slurmdbd knows the TRES", || site.sacctmgr("-nP list tres").contains("solver"));
        site.sacctmgr("add qos burst,spot,long");
        site
    }

    /// Runs a line of arguments as a shell would split it.
    #[track_caller]
    pub fn sacctmgr(&self, line: &str) -> String {
        self.0.sh(&format!("sacctmgr -i {line}"))
    }

    /// The sorted records of sacctmgr's own dump, each after the name of its parent.
    pub fn records(&self, cluster: &str) -> Vec<String> {
        self.sacctmgr(&format!("dump {cluster} file=/tmp/dump 2>/dev/null"));
        records_of(&self.0.head().read("/tmp/dump").unwrap())
    }

    /// Ends the last line of `desired`, and agrees to deletions.
    pub fn sync(&self, desired: &str, options: &[&str]) -> Ran {
        self.sync_as_is(&format!("{desired}\n"), &[&["--yes"], options].concat())
    }

    pub fn sync_as_is(&self, desired: &str, options: &[&str]) -> Ran {
        run_with_input(self.0.command("slurm-azbatch").args(["accounts", "sync", "-"]).args(options), desired)
    }

    /// Applies once, and demands that a second run finds nothing to do.
    #[track_caller]
    pub fn converge(&self, desired: &str, options: &[&str]) -> Ran {
        let applied = self.sync(desired, &[&["--apply"], options].concat());
        assert_eq!(applied.status, 0, "{desired}\n{}", applied.stderr);
        self.assert_matches(desired, options);
        applied
    }

    #[track_caller]
    pub fn assert_matches(&self, desired: &str, options: &[&str]) {
        let again = self.sync(desired, &[&["--check"], options].concat());
        assert_eq!((again.status, &*again.stdout), (0, ""), "{desired}\n{}", again.stderr);
    }
}

pub fn records_of(dump: &str) -> Vec<String> {
    let mut parent = "";
    let mut records = Vec::new();
    for line in dump.lines().filter(|line| !line.starts_with('#') && !line.starts_with("QOS - ")) {
        match line.strip_prefix("Parent - ") {
            Some(name) => parent = name,
            None => records.push(format!("{parent} {line}")),
        }
    }
    records.sort();
    records
}
