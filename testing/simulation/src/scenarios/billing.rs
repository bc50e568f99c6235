//! A whole day's cost report, against the simulator's own record of VM time.

use batch_sim::{BootFault, Priority};

use super::*;
use azbatch_core::config::Config;
use azbatch_core::model::Time;
use azbatch_report::cost::{By, Costing, Question};
use azbatch_state::history::History;

const SPOT_PRICE: f64 = 0.5;
const DEDICATED_PRICE: f64 = 3.0;

/// Jobs, and what each must cost by the script alone.
#[derive(Default)]
struct Expected(Vec<(JobId, f64)>);

impl Expected {
    fn submit(
        &mut self,
        day: &mut Scenario,
        pool: &str,
        nodes: usize,
        cpus: u32,
        runtime: Duration,
    ) -> JobId {
        let job = day.submit(only_on(pool, JobSpec { cpus, runtime, ..sbatch(nodes) }));
        let per_cpu = if pool == "a" { SPOT_PRICE / 8.0 } else { DEDICATED_PRICE / 32.0 };
        self.0.push((job, nodes as f64 * f64::from(cpus) * per_cpu * runtime.as_secs_f64() / 3600.0));
        job
    }
}

#[test]
fn a_scripted_days_cost_matches_the_simulators_record_in_total_and_for_each_job() {
    let mut setup = two_pools(&format!("price = {SPOT_PRICE}\nwarm = 1"));
    setup.pools += &format!("price = {DEDICATED_PRICE}\n");
    setup.nap = seconds(5);
    let mut day = Scenario::new(setup);
    let midnight = day.0.now() + minutes(24 * 60);
    let mut expected = Expected::default();

    day.happen(BadBoots("b".into(), BootFault::StartTaskFails, 1));
    for hour in 1..=8 {
        expected.submit(&mut day, "a", 1 + hour as usize % 3, 8, minutes(5 * hour));
        let long = expected.submit(&mut day, "b", 1, 20, minutes(30));
        day.runs_within(minutes(15), long);
        expected.submit(&mut day, "b", 1, 4, minutes(hour));
        // It starts and ends between two of the reconciler's looks at Slurm.
        expected.submit(&mut day, "b", 1, 8, seconds(1));
        day.pass(minutes(55));
    }

    // Half an hour on a VM that is then evicted, and a whole hour on the next.
    let evicted = expected.submit(&mut day, "a", 1, 8, minutes(60));
    expected.0.last_mut().unwrap().1 *= 1.5;
    day.runs_within(minutes(5), evicted);
    day.pass(minutes(15));
    day.happen(Kill { after_calls: 0, down_for: minutes(1) });
    day.pass(minutes(15));
    (0..day.vms("a").len()).for_each(|_| day.happen(ToVm(0, VmFault::Evicted)));
    day.pass(minutes(90));
    day.0.outside_mut().setup.nap = minutes(5);
    day.pass(midnight.since(day.0.now()));

    let state_dir = tempfile::tempdir().unwrap();
    let mut history = History::new(state_dir.path());
    history.append(&day.0.disk().history).unwrap();
    let mut config = Config::clone(&day.outside().config);
    config.state_dir = state_dir.path().to_owned();
    let question = Question { from: Time(0), to: midnight, by: By::Job, spread: false };
    let mut costing = Costing::new(&config, &day.0.disk().ledger, question, midnight).unwrap();
    costing.add_recorded(&history).unwrap();
    let report = costing.finish(None);

    let azure = &day.outside().azure;
    let billed = azure.all_vms().iter().map(|vm| {
        let price = if vm.priority == Priority::Spot { SPOT_PRICE } else { DEDICATED_PRICE };
        vm.billed(azure.now()).as_secs_f64() / 3600.0 * price
    });
    let assert_close = |what: &str, cost: Option<f64>, wanted: f64| {
        assert!((cost.unwrap() / wanted - 1.0).abs() < 0.01, "{what} cost {cost:?}, not {wanted}");
    };
    assert_close("the day", report.total().cost, billed.sum());
    for (id, wanted) in expected.0 {
        let row = report.rows().find(|row| row.job.as_ref().is_some_and(|job| job.job_id == id));
        assert_close(&format!("job {id}"), row.and_then(|row| row.cost), wanted);
    }
    assert_eq!(report.rows().filter(|row| row.job.is_none() && row.vm_hours > 0.0).count(), 4);
}
