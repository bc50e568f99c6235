//! Azure takes its time. `allocation_timeout` is scaled down with the delays.

use std::time::Duration;

use batch_sim::{ApiFault, Failure, Operation, Timing};
use testbed::{Slurm, wait_until};

use crate::{Site, cluster, one_pool};

const LONG: Duration = Duration::from_secs(20);

fn impatient_site(timing: Timing) -> Site {
    Site(cluster(Slurm::main(), &one_pool("allocation_timeout = '5s'")).timing(timing).start())
}

#[test]
fn slow_replies_delay_a_job_and_nothing_else() {
    let site = Site::start(Slurm::main(), &one_pool(""));
    site.sim().world().inject(ApiFault::new(Failure::SlowReply(Duration::from_secs(4))));

    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    let story = site.run(&["slurm-azbatch", "why", "a-0"]);
    assert_eq!((site.sim().count(Operation::Resize), story.matches("resiz").count()), (1, 1), "{story}");
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
}

#[test]
fn with_nowhere_to_turn_srun_outlasts_a_slow_allocation() {
    let site = impatient_site(Timing { allocation: LONG, ..Timing::instant() });
    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    assert_eq!((site.sim().count(Operation::Resize), site.sim().count(Operation::StopResize)), (1, 0));
}

#[test]
fn srun_outlasts_a_slow_removal_and_the_pool_stays_open() {
    let site = impatient_site(Timing { removal: LONG, ..Timing::instant() });
    site.power_up("a-0");
    site.update("a-0", &["State=POWER_DOWN"]);
    wait_until("the removal has begun", || site.sim().count(Operation::RemoveNodes) == 1);

    assert_eq!(site.srun(&["echo", "ran"]), "ran");
    site.wait_until_available("a-3");
}

#[test]
fn an_unusable_vm_goes_although_batch_believes_that_it_runs_a_task() {
    let site = Site::start(Slurm::main(), &one_pool(""));
    let vm = site.power_up("a-0");
    site.sim().world().set_batch_task(vm.key, true);
    site.sim().world().make_unusable(vm.key);
    site.wait_for_pool_size("a", 0);
}
