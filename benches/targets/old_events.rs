//! `status`, `metrics` and `why` on a cluster with ten million old events, or as many as `$OLD_EVENTS` says.

use testbed::STATE_DIR;

use crate::measure::{median, seconds};
use crate::report::Report;
use crate::{history, rig};

const CONFIG: &str = "
    [pools.a]
    vm_size = 'Standard_F8s_v2'
    max_nodes = 100
    price = 0.4
    [partitions.p]
    pools = ['a']
    [budget.accounts.lab1]
    total = 1e9";

pub fn run(report: &mut Report) {
    let events =
        std::env::var("OLD_EVENTS").map_or(10_000_000, |it| it.parse().expect("OLD_EVENTS is a number"));
    let cluster = &rig::cluster(CONFIG).hollow_vms().start();
    let last_job = cluster.head().within(|| history::write(STATE_DIR.as_ref(), events, 1, 50));
    let last_job = last_job.expect("the history can be written");
    let why = |job: u64| {
        seconds(|| drop(cluster.head().run_as("alice", &["slurm-azbatch", "why", &job.to_string()])))
    };
    report.note("old events", events as f64, "");
    report.note("why JOB, before there is a cache", why(last_job / 2), "s");
    report.note(
        "the first status, which makes the cache",
        seconds(|| drop(cluster.run(&["slurm-azbatch", "status"]))),
        "s",
    );
    let slowest = [1, last_job / 2, last_job].map(why).into_iter().fold(0.0, f64::max);
    report.at_most("why JOB", slowest, 2.0, "s");

    for verb in ["status", "metrics"] {
        // The two take turns, so that the machine's other work slows both alike.
        let (mut with, mut without) = (Vec::new(), Vec::new());
        for _ in 0..10 {
            let time = || rig::time_runs(cluster, &format!("PATH=$PATH slurm-azbatch {verb}"), 10, 0.0);
            with.extend(time());
            cluster.sh(&format!("cd {STATE_DIR}; mkdir aside; mv history* aside"));
            without.extend(time());
            cluster.sh(&format!("cd {STATE_DIR}; mv aside/* .; rmdir aside"));
        }
        let (with, without) = (median(with), median(without));
        report.note(&format!("{verb} with no events"), without, "ms");
        report.note(&format!("{verb} with the old events"), with, "ms");
        report.at_most(&format!("{verb}: how much longer"), (with / without - 1.0) * 100.0, 20.0, "%");
    }
}
