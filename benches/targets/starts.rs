//! How long a job waits for anything but Azure.

use std::thread::sleep;
use std::time::Duration;

use batch_sim::Timing;
use testbed::{Cluster, wait_for, wait_until};

use crate::measure::{median, quantile, seconds};
use crate::report::Report;
use crate::rig::{self, SAMPLES};

const BETWEEN_JOBS: Duration = Duration::from_secs(25);
const SCRIPT: &str = "date +%s.%N; scontrol show node $SLURMD_NODENAME | grep -o 'NodeAddr=[^ ]*'";

pub fn trickle(report: &mut Report) {
    let config = "
        [slurm]
        suspend_time = '10s'

        [pools.a]
        vm_size = 'Standard_F8s_v2'
        max_nodes = 20
        price = 1
        sources = [{ pool_id = 'x' }, { pool_id = 'y' }, { pool_id = 'z' }]";
    let whole = Timing::recorded();
    let timing = Timing {
        allocation: whole.allocation / 3,
        allocation_spread: whole.allocation_spread / 3,
        starting: (whole.creating + whole.starting + whole.start_task) / 3,
        removal: whole.removal / 3,
        removal_spread: whole.removal_spread / 3,
        ..Timing::instant()
    };
    let cluster = rig::cluster(config).timing(timing).start();
    cluster.set_uptime_of_new_vms(timing.starting);
    cluster.start_follower();
    let submit = |nth| {
        let submitted = rig::now();
        // On a node that another job has just left, it would wait for no VM, and so prove nothing.
        let job = cluster.sbatch(&[&format!("--nodelist=a-{nth}")], SCRIPT);
        sleep(BETWEEN_JOBS.saturating_sub(rig::now() - submitted));
        (job, submitted)
    };
    let jobs = Vec::from_iter((0..SAMPLES).map(submit));
    let beyond =
        Vec::from_iter(jobs.into_iter().map(|(job, submitted)| wait_beyond_azure(&cluster, job, submitted)));
    report.median_at_most("sbatch to the first line, beyond allocation and boot", &beyond, 6.0);
    report.at_most("  nine in ten", quantile(&beyond, 0.9), 15.0, "s");
}

fn wait_beyond_azure(cluster: &Cluster, job: u32, submitted: Duration) -> f64 {
    let (started, address) = wait_for("the job has started", || {
        let output = cluster.job_output(job);
        let (time, address) = output.trim().split_once("\nNodeAddr=")?;
        Some((Duration::from_secs_f64(time.parse().ok()?), address.to_owned()))
    });
    let world = cluster.sim().world();
    let vm = world
        .all_vms()
        .iter()
        .rfind(|vm| vm.address.to_string() == address && vm.allocated < started)
        .expect("it had a VM");
    assert!(vm.requested > submitted, "job {job} did not get a VM of its own");
    ((started - submitted) - (vm.ready.expect("it has booted") - vm.requested)).as_secs_f64()
}

pub fn warm(report: &mut Report) {
    let cluster = rig::cluster("[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\nwarm = 1").start();
    cluster.start_follower();
    let sample = |_| {
        wait_until(
            "only the warm VM is left",
            || matches!(&cluster.vms("a")[..], [vm] if vm.ready.is_some()),
        );
        rig::pause_at_random();
        let mut node = String::new();
        let taken = seconds(|| node = cluster.run(&["srun", "printenv", "SLURMD_NODENAME"]));
        rig::set_state(&cluster, &node, "POWER_DOWN");
        cluster.wait_for_node(&node, "POWERED_DOWN");
        taken
    };
    report.median_at_most(
        "srun on a node that is off, with a warm VM",
        &Vec::from_iter((0..SAMPLES).map(sample)),
        4.0,
    );
}

/// What our prolog adds to a job on one of the site's own nodes.
pub fn own_nodes(report: &mut Report) {
    let srun = |setting: &str, script: &str| {
        let config = format!(
            "[slurm]\nsettings = {{ {setting} }}\nlines = ['NodeName=own NodeAddr=10.0.0.20 CPUs=1 RealMemory=100']\n\
             [pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 1\n[partitions.p]\npools = ['a']\n[partitions.own]\nnodes = ['own']"
        );
        let cluster = rig::cluster(&config).start();
        cluster.sh(script);
        let _node = cluster.start_node("own", [10, 0, 0, 20]);
        median((0..SAMPLES).map(|_| {
            cluster.wait_for_node("own", "IDLE");
            sleep(Duration::from_millis(500));
            seconds(|| drop(cluster.run(&["srun", "--partition=own", "true"])))
        }))
    };
    report.note(
        "srun on the site's own node, without our prolog",
        srun("PrologSlurmctld = ''", "") * 1000.0,
        "ms",
    );
    let empty_prolog = "mount --bind /bin/true /usr/libexec/slurm-azbatch/prolog";
    report.note("with a prolog that does nothing", srun("", empty_prolog) * 1000.0, "ms");
    report.note("with ours", srun("", "") * 1000.0, "ms");
}
