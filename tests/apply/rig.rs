//! A cluster on a site's own slurm.conf, and the commands that its administrator runs.

use batch_sim::PoolSpec;
use testbed::{Builder, Cluster, STATE_DIR, Slurm, binaries, wait_until};

pub const SLURM_CONF: &str = "/etc/slurm/slurm.conf";

/// What every site's file begins with.
pub const BASICS: &str = "\
ClusterName=demo
SlurmctldHost=head(10.0.0.4)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm-azbatch/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
";

/// A cluster whose config has no pool yet. Batch has `a`, `b` and `g`, unmarked and without a start task.
pub fn unadopted(slurm: Slurm) -> Builder {
    let pools = [("a", "Standard_F8s_v2"), ("b", "Standard_F8s_v2"), ("g", "Standard_NC24rs_v3")];
    let builder =
        Cluster::builder(slurm, binaries!()).slurm_conf("NodeName=none State=FUTURE\nPartitionName=none");
    pools.into_iter().fold(builder, |builder, (id, size)| builder.pool(PoolSpec::new(id, size)))
}

/// Starts slurmctld from nothing, on a site's own files.
pub fn become_site(cluster: &Cluster, lines: &str, files: &[(&str, &str)]) {
    cluster.stop_slurmctld();
    cluster.sh(&format!(
        "cd /etc/slurm; rm -rf azbatch.conf* gres.conf* topology.* slurm.conf* {STATE_DIR}/slurmctld/*"
    ));
    cluster.head().write(SLURM_CONF, format!("{BASICS}{lines}"));
    files.iter().for_each(|(name, text)| cluster.head().write(&format!("/etc/slurm/{name}"), text));
    cluster.start_slurmctld();
}

/// The output and errors of a command that must end with `status`.
#[track_caller]
pub fn exits(cluster: &Cluster, status: i32, command: &str) -> String {
    let mut words = command.split(' ');
    let output = cluster.command(words.next().unwrap()).args(words).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command}:\n{text}");
    text
}

#[track_caller]
pub fn apply(cluster: &Cluster) -> String {
    exits(cluster, 0, "slurm-azbatch apply --yes")
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Slurm's folder, with the time of each file.
pub fn files(cluster: &Cluster) -> String {
    cluster.sh("cd /etc/slurm; stat -c '%n %s %y' *")
}

/// Submits a job that runs until [`finish`].
pub fn submit(cluster: &Cluster, options: &str) -> u32 {
    let script = "echo started; until [ -e /shared/end-$SLURM_JOB_ID ]; do sleep 0.3; done; srun true";
    cluster.sbatch(&Vec::from_iter(options.split_whitespace()), script)
}

#[track_caller]
pub fn start(cluster: &Cluster, options: &str) -> u32 {
    let job = submit(cluster, options);
    wait_until("the job has started", || cluster.job_output(job).contains("started"));
    job
}

/// Lets the job end. It must have run once, and still be able to start a step.
#[track_caller]
pub fn finish(cluster: &Cluster, job: u32) {
    assert!(cluster.job(job).is("RUNNING"), "{:?}", cluster.job(job));
    cluster.head().write(&format!("/shared/end-{job}"), "");
    assert_eq!(cluster.wait_for_job(job, "COMPLETED").get("Restarts"), "0");
}

pub fn has_node(cluster: &Cluster, name: &str) -> bool {
    cluster.head().succeeds(&["scontrol", "show", "node", name])
}

macro_rules! on_both_releases {
    ($($test:ident),* $(,)?) => {
        mod slurm_22_05 {
            $(#[test] fn $test() { super::$test(testbed::Slurm::Installed) })*
        }
        mod main_slurm {
            $(#[test] fn $test() { super::$test(testbed::Slurm::main()) })*
        }
    };
}
pub(crate) use on_both_releases;
