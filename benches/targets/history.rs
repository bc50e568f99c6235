//! A long history, as the first release wrote it.

use std::fs;
use std::io::Write;
use std::path::Path;

pub const NODES: u64 = 1000;
const SEGMENT_BYTES: usize = 8 << 20;

/// Writes one VM of pool `a` after another, up to an hour ago, and gives the number of the last job.
pub fn write(dir: &Path, events: u64, jobs_per_vm: u64, accounts: u64) -> std::io::Result<u64> {
    fs::create_dir(dir.join("history"))?;
    let (mut file, mut segment) = (Vec::new(), 0);
    let span = events.div_ceil(8 + jobs_per_vm) * (60_000 + 10_000 * jobs_per_vm);
    let start = crate::rig::now().as_millis() as u64 - span - 3_600_000;
    let (mut written, mut at, mut job) = (0, start, 0);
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
            let account = job % accounts;
            let who =
                format!(r#""name":"run-{job}","user":"user{user}","account":"lab{account}","partition":"p""#);
            let what = format!(
                r#""submitted":{started},"started":{started},"ended":{at},"tres":"cpu={cpus},mem=2G,node=1,billing={cpus}""#
            );
            write(at, "job_ran", &format!(r#""job":{job},{who},"nodes":"{node}",{what}"#))?;
        }
        write(at, "vm_released", &format!(r#"{named},"reason":"Slurm has powered its node down""#))?;
        write(at, "vm_gone", &named)?;
        if file.len() >= SEGMENT_BYTES || written >= events {
            segment += 1;
            fs::write(dir.join(format!("history/{segment:06}.jsonl")), std::mem::take(&mut file))?;
        }
        if written >= events {
            break;
        }
    }
    Ok(job)
}
