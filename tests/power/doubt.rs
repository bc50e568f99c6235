//! What we cannot be sure of kills nothing.

use testbed::{STATE_DIR, Slurm, wait_until};

use crate::{Site, one_pool};

#[test]
fn a_busy_vm_that_two_listings_skip_keeps_its_job() {
    let site = Site::start(Slurm::main(), &one_pool(""));
    let names = ["a-0", "a-1"];
    let [first, second] = names.map(|name| site.power_up(name));
    let (job, vm) = site.occupy("a-2", &["--nodelist=a-2"]);

    site.sim().services().pages_by_offset = true;
    for (skips, (page_size, vanishing)) in [(2, first), (1, second)].into_iter().enumerate() {
        site.sim().services().page_size = page_size;
        site.sim().world().vanish_between_pages(vanishing.key);
        wait_until("a listing has skipped the busy VM", || site.sim().services().entries_skipped() > skips);
    }
    names.iter().for_each(|name| site.wait_until_available(name));
    site.assert_undisturbed(job, "a", &vm);
}

#[test]
fn an_older_ledger_does_not_fail_a_job_on_the_nodes_later_vm() {
    let site = Site::start(Slurm::main(), &one_pool(""));
    site.power_up("a-0");
    let backup = site.head().read(&format!("{STATE_DIR}/ledger.toml")).unwrap();
    site.update("a-0", &["State=POWER_DOWN"]);
    site.wait_for_pool_size("a", 0);
    site.wait_until_available("a-0");
    let (job, vm) = site.occupy("a-0", &[]);

    site.kill_reconcilers();
    site.head().write(&format!("{STATE_DIR}/ledger.toml"), &backup);
    site.run(&["slurm-azbatch", "reconcile"]);
    site.power_up("a-1");
    site.update("a-1", &["State=POWER_DOWN"]);
    site.wait_until_available("a-1");
    site.assert_undisturbed(job, "a", &vm);
}
