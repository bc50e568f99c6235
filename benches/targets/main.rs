//! Measures the product against its performance targets. docs/performance.md gives the method.
//!
//! Arguments name the benchmarks to run; with none, all run. The exit status is 1 if a target is missed.

mod accounts;
mod agents;
mod burst;
mod calls;
mod gen_conf;
mod health;
mod history;
mod hook;
mod idle;
mod measure;
mod old_events;
mod recovery;
mod report;
mod reports;
mod rig;
mod scale;
mod starts;

use std::process::ExitCode;

use report::Report;

type Benchmark = fn(&mut Report);

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("gen-conf", gen_conf::run),
    ("hook", hook::run),
    ("trickle", starts::trickle),
    ("warm", starts::warm),
    ("own-nodes", starts::own_nodes),
    ("stock-out", recovery::stock_out),
    ("eviction", recovery::eviction),
    ("calls", calls::run),
    ("burst", burst::run),
    ("scale", scale::run),
    ("idle", idle::run),
    ("agents", agents::run),
    ("health", health::run),
    ("reports", reports::run),
    ("old-events", old_events::run),
    ("accounts", accounts::run),
];

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<&str> = BENCHMARKS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("there is no benchmark named {unknown}; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }

    let mut report = Report::default();
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n{name}");
            run(&mut report);
        }
    }
    report.finish()
}
