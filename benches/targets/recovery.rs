//! How soon a job is on its way again after a stock-out or an eviction.

use std::time::Duration;

use batch_sim::{Operation, Timing};
use testbed::{Cluster, wait_for, wait_until};

use crate::measure::seconds;
use crate::report::Report;
use crate::rig::{self, SAMPLES};

const ALLOCATION: Duration = Duration::from_secs(2);

pub fn stock_out(report: &mut Report) {
    let config = "
        [pools.a]
        vm_size = 'Standard_F8s_v2'
        max_nodes = 40
        cooldown = '3s'
        sources = [{ pool_id = 'sold-out', price = 1 }, { pool_id = 'other', price = 2 }]";
    let timing = Timing { allocation: ALLOCATION, ..Timing::instant() };
    let cluster = rig::cluster(config).timing(timing).hollow_vms().start();
    cluster.start_follower();
    let sold_out = cluster.pool("sold-out");
    cluster.sim().world().set_capacity(sold_out, Some(0));
    let sample = |_| {
        // The failure must not fall in step with the polling.
        let allocation = ALLOCATION.mul_f64(1.0 + fastrand::f64());
        cluster.sim().world().set_timing(sold_out, Timing { allocation, ..Timing::instant() });
        let submitted = rig::now();
        cluster.sbatch(&["--exclusive"], "true");
        let resize_of = |pool_id: &str| {
            wait_for("the source is asked for a VM", || {
                let mut requests = cluster.sim().requests().into_iter().filter(|it| it.at > submitted);
                requests.find(|it| {
                    it.operation == Some(Operation::Resize) && it.pool_id.as_deref() == Some(pool_id)
                })
            })
        };
        let (failed, asked) = (resize_of("sold-out").at + allocation, resize_of("other").at);
        // The cool-down ends meanwhile, and the VM arrives.
        std::thread::sleep(ALLOCATION * 2);
        (asked - failed).as_secs_f64()
    };
    report.median_at_most(
        "stock-out to another VM being asked for",
        &Vec::from_iter((0..SAMPLES).map(sample)),
        3.0,
    );
}

pub fn eviction(report: &mut Report) {
    let cluster =
        rig::cluster("[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\npriority = 'spot'").start();
    cluster.start_follower();
    let sample = |_| {
        let job = cluster.sbatch(&[], "sleep 600");
        let vm = cluster.vm_of(cluster.wait_for_job(job, "RUNNING").get("NodeList")).key;
        rig::pause_at_random();
        let taken = seconds(|| {
            cluster.sim().world().evict(vm);
            wait_until_placed_again(&cluster, job);
        });
        cluster.wait_for_job(job, "RUNNING");
        cluster.run(&["scancel", &job.to_string()]);
        cluster.wait_for_job(job, "CANCELLED");
        taken
    };
    report.median_at_most(
        "eviction to the job being placed again",
        &Vec::from_iter((0..SAMPLES).map(sample)),
        3.0,
    );
}

fn wait_until_placed_again(cluster: &Cluster, id: u32) {
    wait_until("the job is placed again", || {
        let job = cluster.job(id);
        (job.is("CONFIGURING") || job.is("RUNNING")) && job.get("Restarts") == "1"
    });
}
