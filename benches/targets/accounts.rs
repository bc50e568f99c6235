//! `accounts sync`: planning for a large site, and creating in bulk.

use std::fmt::Write;
use std::process::{Command, Stdio};

use testbed::{Cluster, Slurm, binaries};

use crate::measure::{median, peak_mib, seconds};
use crate::report::Report;

const PROGRAM: &str = env!("CARGO_BIN_EXE_slurm-azbatch");
const USERS_PER_ACCOUNT: usize = 19;

/// A cluster as `sacctmgr dump` prints it. Each association has limits of its own, and `edit` is added
/// to the job limit of every hundredth user.
fn site(accounts: usize, edit: usize) -> String {
    let mut text = "Cluster - 'demo':Fairshare=1:QOS='normal'\n".to_owned();
    for account in 0..accounts {
        let (name, cpus) = (format!("project{account}"), account + 1);
        writeln!(
            text,
            "Parent - 'root'\nAccount - '{name}':Description='{name}':Fairshare=10:GrpTRES=cpu={cpus}"
        )
        .unwrap();
        writeln!(text, "Parent - '{name}'").unwrap();
        for user in (0..USERS_PER_ACCOUNT).map(|nth| account * USERS_PER_ACCOUNT + nth) {
            let jobs = user + if user % 100 == 0 { edit } else { 0 };
            let limits = format!("GrpTRES=cpu={cpus},mem={}G:MaxJobs={jobs}", user + 1);
            writeln!(text, "User - 'user{user}':DefaultAccount='{name}':Fairshare=1:{limits}").unwrap();
        }
    }
    text
}

pub fn run(report: &mut Report) {
    plan(report);
    create(report);
}

fn plan(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("desired", site(5000, 1)), ("similar", site(5000, 0)), ("empty", site(0, 0))] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let sync = |mut command: Command, current: &str| {
        command
            .args(["accounts", "sync", "desired", "--current", current])
            .current_dir(&folder)
            .stdin(Stdio::null());
        command
    };
    for (current, what, commands) in [("similar", "1% differ", 950), ("empty", "all new", 100_000)] {
        let times = (0..5).map(|_| {
            seconds(|| {
                let output = sync(Command::new(PROGRAM), current).output().unwrap();
                assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), commands);
            })
        });
        report.at_most(&format!("plan 100,000 associations, {what}"), median(times), 1.0, "s");
    }
    let mut time = Command::new("time");
    time.arg(PROGRAM);
    report.note("peak memory, 1% differ", peak_mib(sync(time, "similar")), "MiB");
}

/// The baseline is a sample, taken first: on the empty database it is at its fastest.
fn create(report: &mut Report) {
    const SAMPLE: u32 = 20;
    let nodes = "NodeName=n-0 State=DOWN NodeAddr=127.255.255.254\nPartitionName=p Nodes=n-0";
    let cluster = Cluster::plain(Slurm::main()).binaries(binaries!()).slurm_conf(nodes).accounting().start();
    cluster.sh("sacctmgr -i add account name=sample cluster=demo");
    let add = "sacctmgr -i add user name=sample$n cluster=demo account=sample MaxJobs=$n GrpTRES=cpu=$n";
    let sample = seconds(|| drop(cluster.sh(&format!("for n in $(seq {SAMPLE}); do {add}; done"))));
    let baseline = sample / f64::from(SAMPLE) * 1000.0;
    report.note("1,000 associations, one sacctmgr each (scaled from 20)", baseline, "s");

    cluster.head().write("/tmp/desired", site(50, 0));
    let ours = seconds(|| {
        drop(cluster.sh("slurm-azbatch accounts sync /tmp/desired --apply --ignore-account sample"))
    });
    let created = cluster.sh("sacctmgr -nP list assoc format=account | grep -c project");
    assert_eq!(created, "1000");
    report.note("1,000 associations, accounts sync --apply", ours, "s");
    report.at_most("  as a share of one sacctmgr each", ours / baseline, 0.1, "");
}
