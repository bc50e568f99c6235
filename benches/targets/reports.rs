//! `cost` and `why` over a history of a million events.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::measure::{peak_mib, seconds};
use crate::report::Report;

const EVENTS: u64 = 1_000_000;
const NODES: u64 = 1000;
/// 2025-01-01, in milliseconds.
const START: u64 = 1_735_689_600_000;

pub fn run(report: &mut Report) {
    let cost = |by, form: &[&'static str]| [&["cost", "--from", "2025-01", "--by", by], form].concat();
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
    fs::create_dir(dir.join("history"))?;
    let mut file = BufWriter::new(File::create(dir.join("history/000001.jsonl"))?);
    let (mut written, mut at, mut job) = (0, START, 0);
    for index in 0.. {
        let node = format!("a-{}", index % NODES);
        let vm = format!(r#""vm":{{"pool":"a","id":"tvmps_{index:064x}_d","allocated":{at}}}"#);
        let named = format!(r#"{vm},"node":"{node}""#);
        let mut write = |at: u64, kind: &str, fields: &str| {
            written += 1;
            writeln!(file, r#"{{"v":1,"at":{at},"event":"{kind}",{fields}}}"#)
        };
        write(at, "requested", &format!(r#""pool":"a","nodes":["{node}"],"job":{}"#, job + 1))?;
        write(
            at,
            "resizing",
            r#""pools":["a"],"from":{"dedicated":0,"spot":0},"to":{"dedicated":1,"spot":0}"#,
        )?;
        write(at, "vm_appeared", &format!(r#"{vm},"size":"standard_f8s_v2","priority":"dedicated""#))?;
        at += 60_000;
        write(at, "vm_ready", &vm)?;
        write(at, "bound", &format!(r#"{named},"address":"10.0.0.5","cpus":8,"memory_mib":15000,"gpus":0"#))?;
        write(at, "registered", &named)?;
        for _ in 0..jobs_per_vm {
            (job, at) = (job + 1, at + 10_000);
            let (user, started, cpus) = (job % 200, at - 10_000, 1 + job % 8);
            let who =
                format!(r#""name":"run-{job}","user":"user{user}","account":"physics","partition":"p""#);
            let what = format!(
                r#""submitted":{started},"started":{started},"ended":{at},"tres":"cpu={cpus},mem=2G,node=1,billing={cpus}""#
            );
            write(at, "job_ran", &format!(r#""job":{job},{who},"nodes":"{node}",{what}"#))?;
        }
        write(at, "vm_released", &format!(r#"{named},"reason":"Slurm has powered its node down""#))?;
        write(at, "vm_gone", &named)?;
        if written >= EVENTS {
            break;
        }
    }
    file.flush()
}
