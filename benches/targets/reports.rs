//! `cost` and `why` over a history of a million events.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::history::{self, NODES};
use crate::measure::{peak_mib, seconds};
use crate::report::Report;

const EVENTS: u64 = 1_000_000;

pub fn run(report: &mut Report) {
    let cost = |by, form: &[&'static str]| [&["cost", "--from", "2020-01", "--by", by], form].concat();
    for (history, jobs_per_vm) in [("a VM for each job", 1), ("1,000 jobs on each VM", 1000)] {
        let dir = tempfile::tempdir().expect("a temporary folder");
        write_site(dir.path(), jobs_per_vm).expect("the history can be written");
        let mut most = 0.0_f64;
        for (label, words) in [
            ("cost --by user", cost("user", &[])),
            ("cost --by job", cost("job", &[])),
            ("cost --by job --csv", cost("job", &["--csv"])),
            ("cost --by job --json", cost("job", &["--json"])),
            ("why JOB", vec!["why", "50000"]),
            ("why NODE", vec!["why", "a-7"]),
            ("status", vec!["status"]),
        ] {
            let mut time = Command::new("time");
            time.arg(env!("CARGO_BIN_EXE_slurm-azbatch")).args(words).stdout(Stdio::null());
            time.arg("--config").arg(dir.path().join("azbatch.toml"));
            let taken = seconds(|| most = most.max(peak_mib(time)));
            report.at_most(&format!("{history}: {label}"), taken, 4.0, "s");
        }
        report.at_most(&format!("{history}: peak memory of any"), most, 100.0, "MiB");
    }
}

/// A config and its history. `bin_dir` holds no Slurm, so the reports read the history alone.
fn write_site(dir: &Path, jobs_per_vm: u64) -> std::io::Result<()> {
    let config = format!(
        "cluster = 'bench'\nstate_dir = {dir:?}\n[slurm]\ncontrollers = ['head']\nbin_dir = {dir:?}\n\
         [batch.main]\nendpoint = 'http://127.0.0.1:9'\naccount_name = 'main'\n\
         [pools.a]\nmax_nodes = {NODES}\nprice = 0.4\n[partitions.p]\npools = ['a']\n"
    );
    fs::write(dir.join("azbatch.toml"), config)?;
    history::write(dir, EVENTS, jobs_per_vm, 1).map(drop)
}
