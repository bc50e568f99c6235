//! What the health checks cost a VM.

use std::thread::sleep;
use std::time::Duration;

use testbed::wait_until;

use crate::report::Report;
use crate::rig;

/// With a check every second, this holds an hour's checks.
const WATCHED: Duration = Duration::from_secs(60);
const TICKS_A_SECOND: f64 = 100.0;

pub fn run(report: &mut Report) {
    let config = "[agent]\nhealth_interval = '1s'\nmounts = ['none /data tmpfs']\n\
                  [pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 1";
    let cluster = rig::cluster(config).start();
    rig::set_state(&cluster, "a-0", "POWER_UP");
    wait_until("the node is up", || !cluster.node("a-0").state().contains("POWER"));
    let host = cluster.host_of(cluster.vm_of("a-0").key);
    let agent = host.pids("^[^ ]*node-agent run")[0];
    // Its own user and system time, and those of the programs that it has run.
    let seconds = || {
        let stat = host.read(&format!("/proc/{agent}/stat")).expect("the agent runs");
        stat.split(' ').skip(13).take(4).flat_map(str::parse::<f64>).sum::<f64>() / TICKS_A_SECOND
    };
    let before = seconds();
    sleep(WATCHED);
    // A thousandth of a core is 60 ms a minute.
    report.at_most(
        "processor time of one round of checks",
        (seconds() - before) * 1000.0 / WATCHED.as_secs_f64(),
        60.0,
        "ms",
    );
}
