//! What we do never stalls slurmctld or its queue.

use std::time::Duration;

use batch_sim::Timing;
use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, cluster, on_both_releases, one_pool};

on_both_releases!(
    slurmctld_never_has_to_look_up_the_name_of_a_node_that_waits,
    a_job_too_wide_for_the_lender_pends_and_a_small_one_runs,
);

fn slurmctld_never_has_to_look_up_the_name_of_a_node_that_waits(slurm: Slurm) {
    let site = Site::start(slurm, &one_pool(""));
    let (running, vm) = site.occupy("a-0", &["--exclusive"]);
    let pool = site.pool("a");
    site.sim().world().set_timing(pool, Timing { allocation: Duration::from_secs(600), ..Timing::instant() });
    let waiting = site.sbatch(&["--nodes=3"], ENDLESS);
    let has_an_address = |name: &&str| site.node(name).get("NodeAddr").parse::<std::net::IpAddr>().is_ok();
    wait_until("each has an address", || ["a-1", "a-2", "a-3"].iter().all(has_an_address));

    site.run(&["scontrol", "reconfigure"]);
    site.run(&["scancel", &waiting.to_string()]);
    wait_until("the cancelled job has left", || site.job(waiting).is("CANCELLED"));
    site.assert_undisturbed(running, "a", &vm);
    let log = std::fs::read_to_string(site.head().log_dir().join("units/slurmctld.service.log")).unwrap();
    assert!(!log.contains("Unable to resolve \"a-"), "{log}");
}

fn a_job_too_wide_for_the_lender_pends_and_a_small_one_runs(slurm: Slurm) {
    let config = "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 4\nweight = 1\nfallback = ['b']\n\
                  [pools.b]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\nweight = 2\n\
                  [partitions.p]\npools = ['a', 'b']\n";
    let site = Site(cluster(slurm, config).start());
    site.sell_out("a", Some(0));
    let wide = site.sbatch(&["--nodes=3"], ENDLESS);
    wait_until("the wide job is requeued", || site.job(wide).get("Restarts") != "0");

    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    let wide = site.job(wide);
    assert!(wide.is("PENDING") && wide.get("Restarts") == "1", "{wide:?}");
}
