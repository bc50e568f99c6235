//! What 200 Batch pools with steady VMs ask of Batch, and how soon an eviction among them is seen.

use std::thread::sleep;
use std::time::Duration;

use batch_sim::Operation;
use testbed::{wait_for, wait_until};

use crate::report::Report;
use crate::rig::{self, SAMPLES};

const POOLS: usize = 200;
const WATCHED: Duration = Duration::from_secs(120);

pub fn run(report: &mut Report) {
    let table = |nth| {
        format!("[pools.p{nth}]\nvm_size = 'Standard_F2s_v2'\npriority = 'spot'\nmax_nodes = 2\nwarm = 1\n")
    };
    let cluster = rig::cluster(&String::from_iter((0..POOLS).map(table))).hollow_vms().start();
    cluster.start_follower();
    wait_until("every pool has its VM", || rig::all_ready_at(&cluster, POOLS).is_some());
    sleep(Duration::from_secs(10));
    let before = cluster.sim().requests().len();
    sleep(WATCHED);
    let a_minute = (cluster.sim().requests().len() - before) as f64 * 60.0 / WATCHED.as_secs_f64();
    report.at_most("Batch calls a minute, 200 pools with steady VMs", a_minute, 1000.0, "");

    let sample = |nth| {
        let id = format!("p{nth}");
        let vm = cluster.vms(&id)[0].key;
        rig::pause_at_random();
        let evicted = rig::now();
        cluster.sim().world().evict(vm);
        let listed = wait_for("the pool is listed", || {
            let listings =
                cluster.sim().requests().into_iter().filter(|it| it.operation == Some(Operation::ListNodes));
            listings.filter(|it| it.pool_id.as_ref() == Some(&id)).map(|it| it.at).find(|&at| at > evicted)
        });
        (listed - evicted).as_secs_f64()
    };
    // Listing every pool every 4 s would take 2 s in the median.
    report.median_at_most(
        "an eviction there to its pool being listed",
        &Vec::from_iter((0..SAMPLES).map(sample)),
        2.5,
    );
}
