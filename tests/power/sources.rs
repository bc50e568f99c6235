//! One node set with several sources.

use serde_json::Value;
use testbed::{Slurm, wait_until};

use crate::{ENDLESS, Site, on_both_releases};

on_both_releases!(a_job_goes_from_a_sold_out_source_to_the_next_and_after_two_evictions_to_a_dedicated_one);

/// The sizes differ in their memory and in their threads.
const CONFIG: &str = "
    [pools.a]
    vm_size = 'Standard_F8s_v2'
    max_nodes = 3
    sources = [
      { pool_id = 'sure', price = 0.4 },
      { pool_id = 'cheap', priority = 'spot', price = 0.1 },
      { pool_id = 'amd', priority = 'spot', vm_size = 'Standard_F8as_v6', price = 0.2 },
    ]";

fn a_job_goes_from_a_sold_out_source_to_the_next_and_after_two_evictions_to_a_dedicated_one(slurm: Slurm) {
    let site = Site::start(slurm, CONFIG);
    assert_eq!(site.node("a-0").get("AvailableFeatures"), "azbatch-mixed");
    site.sell_out("cheap", Some(0));
    let job = site.sbatch(&[], ENDLESS);
    for (restarts, pool) in [("0", "amd"), ("1", "amd"), ("2", "sure")] {
        wait_until("the job runs", || {
            Some(site.job(job)).is_some_and(|it| it.is("RUNNING") && it.get("Restarts") == restarts)
        });
        let vm = site.vm_of(site.job(job).get("NodeList"));
        assert_eq!(vm.pool, site.pool(pool), "after {restarts} evictions");
        if pool == "amd" {
            site.sim().world().evict(vm.key);
        }
    }
    let why = site.run(&["slurm-azbatch", "why", &job.to_string()]);
    let told = [
        "is a/cheap, the cheapest",
        "is a/amd, as pool a/cheap cools down (Azure has no capacity",
        "the job has been evicted twice",
    ];
    assert!(told.iter().all(|words| why.contains(words)), "{why}");

    let status: Value = serde_json::from_str(&site.run(&["slurm-azbatch", "status", "--json"])).unwrap();
    let (table, sure) = (&status["pools"][0], &status["pools"][0]["sources"][0]);
    assert!(
        table["busy"] == 1
            && table["priority"].is_null()
            && table["out_of_service"] == Value::Array(Vec::new()),
        "{table:#}"
    );
    assert!(sure["name"] == "a/sure" && sure["cost_per_hour"] == 0.4, "{sure:#}");
    assert!(site.run(&["slurm-azbatch", "cost"]).contains("a/amd"));
}

#[test]
fn the_vm_of_a_source_that_has_left_finishes_its_job_and_takes_no_other() {
    let site = Site::start(Slurm::main(), CONFIG);
    let (job, vm) = site.occupy("a-0", &[]);
    site.write_config(&CONFIG.replace("{ pool_id = 'cheap'", "# "));
    site.wait_for_reason("a-0", "a source that has left the config");
    site.assert_undisturbed(job, "cheap", &vm);
    site.run(&["scancel", &job.to_string()]);
    site.wait_for_pool_size("cheap", 0);
    site.wait_until_available("a-0");
}
