//! Time and memory.

use std::process::Command;
use std::time::Instant;

/// Seconds that `work` takes.
pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&Vec::from_iter(samples), 0.5)
}

/// The least sample that so large a share of them does not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut samples = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * share).ceil() as usize).max(1) - 1]
}

/// A program's peak resident memory in MiB, given a command for GNU `time` followed by that program.
///
/// The kernel's count starts from the size of the process that forks, so this large one cannot ask.
pub fn peak_mib(mut time: Command) -> f64 {
    let output = time.env("TIME", "%M").output().expect("GNU time is installed");
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{time:?} failed: {messages}");
    let kib: f64 = messages.lines().last().and_then(|line| line.parse().ok()).expect("time prints a number");
    kib / 1024.0
}
