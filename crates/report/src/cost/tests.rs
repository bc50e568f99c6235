use super::*;
use crate::script::{Script, minute, run, vm};
use crate::test_config;
use azbatch_core::model::Priority;
use azbatch_core::model::event::{Event, EventKind};
use azbatch_core::model::ledger::VmRecord;
use azbatch_state::checkpoint;
use azbatch_state::meter::{Basis, Meter};

const ALL_DAY: (i64, i64) = (0, 1440);

/// Pool `a` costs 2.00 an hour, and `b` has no price.
struct Site {
    config: Config,
    ledger: Ledger,
    accounted: Vec<JobRun>,
    spread: bool,
    _state_dir: tempfile::TempDir,
}

impl Site {
    fn after(events: &[Event]) -> Site {
        let dir = tempfile::tempdir().unwrap();
        History::new(dir.path()).append(events).unwrap();
        Site {
            config: test_config(dir.path(), ""),
            ledger: Ledger::default(),
            accounted: Vec::new(),
            spread: false,
            _state_dir: dir,
        }
    }

    fn report(&self, by: By, (from, to): (i64, i64)) -> Report {
        let question = Question { from: minute(from), to: minute(to), by, spread: self.spread };
        let mut costing = Costing::new(&self.config, &self.ledger, question, minute(ALL_DAY.1)).unwrap();
        self.accounted.iter().for_each(|run| costing.add_accounted(run));
        costing.add_recorded(&History::new(&self.config.state_dir)).unwrap();
        costing.finish(None)
    }

    /// The rows that are not empty, in VM minutes.
    fn minutes(&self, by: By, window: (i64, i64)) -> String {
        let report = self.report(by, window);
        let rows = report.rows().filter(|row| row.vm_hours > 1e-6).map(|row| {
            format!("{}={}", row.name.unwrap_or(row.kind.name()), (row.vm_hours * 600.0).round() / 10.0)
        });
        rows.collect::<Vec<_>>().join(" ")
    }
}

fn morning() -> Script {
    let mut script = Script::default();
    script.appeared("a0").ready(5, "a0").serves(15, "a0", "a-0").gone(120, "a0");
    script.ran(1, "a-0", (20, 80), "cpu=4,mem=1G").ran(2, "a-0", (40, 60), "cpu=1,mem=4G");
    script.appeared("a10").gone(18, "a10");
    script.at(
        16,
        EventKind::VmFailed {
            vm: vm("a10"),
            node: None,
            reason: azbatch_core::model::reasons::Failure::ResumeTimeout,
        },
    );
    script
}

const MORNING: &str = "job1=30 job2=5 boot=5 idle=70 warm=10 failed=8";

#[test]
fn a_job_pays_for_its_largest_share_of_the_node_and_the_rest_has_rows_of_its_own() {
    let site = Site::after(&morning().events());
    assert_eq!(site.minutes(By::Job, ALL_DAY), MORNING);
    assert_eq!(site.minutes(By::User, (50, 100)), "alice=15 bob=2.5 idle=32.5");
    assert_eq!(site.minutes(By::Account, (50, 100)), "physics=17.5 idle=32.5");
    assert_eq!(site.minutes(By::Partition, (50, 100)), "p=17.5 idle=32.5");
}

#[test]
fn jobs_that_claim_more_than_the_node_share_it() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").gone(60, "a0");
    script.ran(1, "a-0", (0, 60), "cpu=1,gres/gpu=2").ran(2, "a-0", (0, 30), "cpu=4");
    assert_eq!(Site::after(&script.events()).minutes(By::Job, ALL_DAY), "job1=50 job2=10");
}

#[test]
fn a_requeued_job_pays_for_each_run_on_the_vm_that_it_had() {
    let mut script = Script::default();
    script
        .appeared("a0")
        .serves(0, "a0", "a-0")
        .at(10, EventKind::VmEvicted { vm: vm("a0"), node: None, since: None })
        .gone(40, "a0");
    script.appeared("a11").serves(12, "a11", "a-0").gone(32, "a11");
    script.ran(1, "a-0", (0, 11), "cpu=8").ran(1, "a-[0-1],onprem", (12, 32), "cpu=24");
    assert_eq!(Site::after(&script.events()).minutes(By::Job, ALL_DAY), "job1=30 boot=1");
}

#[test]
fn a_job_that_never_ran_has_no_time_of_its_own_whoever_else_gives_it_a_start() {
    let waited = run(3, "a-0", (10, 18), "cpu=8");
    let mut script = morning();
    script.at(18, EventKind::JobNeverRan(waited.clone())).at(19, EventKind::JobRan(waited.clone()));
    let mut site = Site::after(&script.events());
    site.accounted = vec![waited];
    assert_eq!(site.minutes(By::Job, ALL_DAY), MORNING);
}

#[test]
fn a_job_that_shrank_pays_once_though_it_is_also_seen_as_one_run() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").gone(60, "a0");
    script.appeared("a1").serves(1, "a1", "a-1").gone(60, "a1");
    script.ran(1, "a-[0-1]", (10, 20), "cpu=8").ran(1, "a-0", (20, 40), "cpu=4").ran(
        1,
        "a-0",
        (10, 40),
        "cpu=4",
    );
    assert_eq!(Site::after(&script.events()).minutes(By::Job, ALL_DAY), "job1=20 idle=99");
}

#[test]
fn a_task_of_an_array_goes_by_its_display_id_in_every_form() {
    let mut site = Site::after(&morning().events());
    let task = |job, id: &str| JobRun { display_id: Some(id.into()), ..run(job, "a-0", (90, 99), "cpu=1") };
    site.accounted = vec![task(8, "7_1"), task(7, "7_2")];
    let report = site.report(By::Job, ALL_DAY);
    let mut text = Vec::new();
    report.write_table(&mut text).and_then(|()| report.write_csv(&mut text)).unwrap();
    let text = String::from_utf8(text).unwrap();
    for part in ["\n2  ", "\n7_2  ", "\n7_1  ", "partition,display_id,", "job8,8,bob,physics,p,7_1,"] {
        assert!(text.contains(part), "{part:?} in {text}");
    }
    let rows = serde_json::to_value(&report).unwrap()["rows"].take();
    assert!(rows[1]["display_id"].is_null() && rows[2]["display_id"] == "7_2", "{rows:#}");
}

#[test]
fn repeated_events_change_nothing() {
    let events = morning().events();
    let each_twice: Vec<_> = events.iter().flat_map(|event| [event.clone(), event.clone()]).collect();
    for history in [each_twice, [events.clone(), events].concat()] {
        assert_eq!(Site::after(&history).minutes(By::Job, ALL_DAY), MORNING);
    }
}

#[test]
fn rotation_keeps_every_row() {
    let site = Site::after(&[]);
    let mut history = History::rotating_always(&site.config.state_dir);
    let chatter = Event { at: minute(200), kind: EventKind::CooledDown { pool: "a".into() } };
    for event in morning().events().into_iter().chain(std::iter::repeat_n(chatter, 20)) {
        history.append(&[event]).unwrap();
    }
    assert_eq!(site.minutes(By::Job, ALL_DAY), MORNING);
}

#[test]
fn a_vm_without_an_end_runs_on_only_if_the_ledger_has_it() {
    let mut site = Site::after(&Script::default().appeared("a1400").ready(1410, "a1400").events());
    assert_eq!(site.minutes(By::Job, ALL_DAY), "boot=10");
    let record = VmRecord { allocated: Some(minute(1400)), priority: Priority::Spot, ..VmRecord::default() };
    site.ledger
        .pools
        .entry(site.config.node_sets[0].sources[0].key.clone())
        .or_default()
        .vms
        .insert("a1400".into(), record);
    assert_eq!(site.minutes(By::Job, ALL_DAY), "boot=10 warm=30");
}

#[test]
fn slurmdbds_times_go_before_ours() {
    let mut site = Site::after(&morning().events());
    site.accounted = vec![run(1, "a-0", (20, 30), "cpu=4"), run(3, "a-0", (100, 110), "cpu=8")];
    assert_eq!(site.minutes(By::Job, ALL_DAY), "job1=5 job2=5 job3=10 boot=5 idle=85 warm=10 failed=8");
}

#[test]
fn a_job_pays_for_gpus_that_slurmdbd_does_not_account_for() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").ran(1, "a-0", (0, 59), "cpu=1,gres/gpu=2").gone(60, "a0");
    let mut site = Site::after(&script.events());
    site.accounted = vec![run(1, "a-0", (0, 60), "cpu=1")];
    assert_eq!(site.minutes(By::Job, ALL_DAY), "job1=60");
}

#[test]
fn an_evicted_vm_is_billed_until_the_time_that_batch_gives() {
    let evicted = EventKind::VmEvicted { vm: vm("a0"), node: None, since: Some(minute(20)) };
    let site = Site::after(&Script::default().appeared("a0").at(50, evicted).gone(60, "a0").events());
    assert_eq!(site.minutes(By::Job, ALL_DAY), "boot=20");
}

#[test]
fn a_missing_price_is_unknown_in_every_form() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").ran(1, "a-0", (0, 60), "cpu=8").gone(60, "a0");
    script.appeared("b0").serves(0, "b0", "b-0").ran(2, "b-0", (0, 30), "cpu=8").gone(30, "b0");
    let report = Site::after(&script.events()).report(By::Pool, ALL_DAY);
    let (mut table, mut csv) = (Vec::new(), Vec::new());
    report.write_table(&mut table).and_then(|()| report.write_csv(&mut csv)).unwrap();
    let expected = "\
From 1970-01-01T00:00:00Z to 1970-01-02T00:00:00Z, in USD

POOL   USE   VM HOURS     COST
a      jobs    1.0000   2.0000
b      jobs    0.5000  unknown
total          1.5000  2.0000+

0.5000 VM hours of b have no price; `slurm-azbatch reprice` gives them one.
";
    assert_eq!(String::from_utf8(table).unwrap(), expected);
    assert!(String::from_utf8(csv).unwrap().ends_with("job,b,0.50000000,unknown,USD\n"));
    let json = serde_json::to_value(&report).unwrap();
    assert!(json["rows"][1]["cost"].is_null() && json["total"]["cost"].is_null());
    assert_eq!(json["total"]["known_cost"], 2.0);
}

#[test]
fn a_job_name_stays_text_in_a_spreadsheet() {
    let names = [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "' =1"),
        ("x;=1", "x;'=1"),
        ("a,\"b\"", "a,\"b\""),
    ];
    let mut site =
        Site::after(&Script::default().appeared("a0").serves(0, "a0", "a-0").gone(9, "a0").events());
    let named =
        |(job, (name, _)): (u32, (&str, _))| JobRun { name: name.into(), ..run(job, "a-0", (0, 1), "cpu=1") };
    site.accounted = (1..).zip(names).map(named).collect();
    let mut text = Vec::new();
    site.report(By::Job, ALL_DAY).write_csv(&mut text).unwrap();
    let rows: Vec<_> = csv::Reader::from_reader(&text[..]).records().map(Result::unwrap).collect();
    assert_eq!(
        rows.iter().take(names.len()).map(|row| &row[1]).collect::<Vec<_>>(),
        names.map(|name| name.1)
    );
}

#[test]
fn on_any_day_the_rows_add_up_to_the_vms_time_and_so_do_its_parts() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script = Script::default();
        let mut billed = 0;
        for index in 0..30 {
            let (start, length) = (index * 20, random.i64(4..75));
            let (id, node) = (format!("a{start}"), format!("a-{}", index % 4));
            script
                .appeared(&id)
                .ready(start + 1, &id)
                .serves(start + 3, &id, &node)
                .gone(start + length, &id);
            billed += length;
            for _ in 0..random.u8(..5) {
                let started = start + random.i64(0..length);
                let tres = format!("cpu={},mem={}G", random.u8(1..=8), random.u8(1..=16));
                script.ran(random.u32(1..60), &node, (started, started + random.i64(0..40)), &tres);
            }
        }
        let site = Site::after(&script.events());
        let cut = random.i64(1..600);
        for by in [By::Job, By::User, By::Account, By::Partition, By::Pool] {
            let parts = [(0, cut), (cut, ALL_DAY.1)].map(|window| site.report(by, window));
            let rows: f64 = parts.iter().flat_map(Report::rows).map(|row| row.cost.unwrap()).sum();
            let totals: f64 = parts.iter().map(|part| part.total().cost.unwrap()).sum();
            let expected = billed as f64 / 30.0;
            assert!(
                (rows - expected).abs() < 1e-6 && (totals - expected).abs() < 1e-6,
                "seed {seed}, {by:?}"
            );
        }
    }
}

#[test]
fn overhead_goes_to_the_jobs_of_its_vm_and_day_then_of_its_pool_then_of_its_month() {
    let mut script = Script::default();
    script.appeared("a0").serves(10, "a0", "a-0").gone(80, "a0");
    script.ran(1, "a-0", (10, 40), "cpu=8").ran(2, "a-0", (40, 50), "cpu=8");
    script.appeared("a100").serves(100, "a100", "a-1").ran(3, "a-1", (100, 120), "cpu=8").gone(120, "a100");
    let minutes =
        |script: &Script| Site { spread: true, ..Site::after(&script.events()) }.minutes(By::Job, ALL_DAY);
    assert_eq!(minutes(&script), "job1=60 job2=20 job3=20");
    script.appeared("a200").gone(250, "a200");
    script.appeared("b0").serves(0, "b0", "b-0").ran(4, "b-0", (0, 50), "cpu=8").gone(50, "b0");
    assert_eq!(minutes(&script), "job1=90 job2=30 job3=30 job4=50");
    let mut script = Script::default();
    script.appeared("b0").gone(30, "b0");
    assert_eq!(minutes(&script), "boot=30");
    script.appeared("a0").serves(0, "a0", "a-0").ran(1, "a-0", (0, 10), "cpu=8").gone(10, "a0");
    assert_eq!(minutes(&script), "job1=40");
}

#[test]
fn a_job_that_is_cancelled_during_its_boot_pays_for_the_vms_that_ran_nothing_else() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").ran(1, "a-0", (0, 10), "cpu=8").gone(10, "a0");
    script.at(22, EventKind::JobNeverRan(run(2, "a-[0-2]", (20, 22), "cpu=24")));
    script.appeared("a21").serves(25, "a21", "a-0").gone(36, "a21");
    script.appeared("a23").serves(26, "a23", "a-1").ran(3, "a-1", (30, 40), "cpu=8").gone(43, "a23");
    script.appeared("a100").serves(101, "a100", "a-2").gone(145, "a100");
    let mut site = Site::after(&script.events());
    assert!(!site.minutes(By::Job, ALL_DAY).contains("job2"));
    site.spread = true;
    assert_eq!(site.minutes(By::Job, ALL_DAY), "job1=20 job2=30 job3=40");
}

const FEBRUARY: i64 = 31 * 1440;

#[test]
fn what_happens_in_a_later_month_does_not_change_a_statement() {
    let id = format!("a{}", FEBRUARY - 60);
    let mut script = Script::default();
    script.appeared(&id).serves(FEBRUARY - 50, &id, "a-0").ran(
        1,
        "a-0",
        (FEBRUARY - 50, FEBRUARY - 40),
        "cpu=8",
    );
    script.ran(2, "a-0", (FEBRUARY + 5, FEBRUARY + 500), "cpu=8").gone(FEBRUARY + 510, &id);
    let site = Site { spread: true, ..Site::after(&script.events()) };
    assert_eq!(site.minutes(By::Job, (0, FEBRUARY)), "job1=60");
    assert_eq!(site.minutes(By::Job, (0, 2 * FEBRUARY)), "job1=60 job2=510");
}

#[test]
fn an_account_is_rolled_up_into_the_parents_that_it_had_at_the_end_of_the_period() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").ran(1, "a-0", (0, 30), "cpu=8").gone(120, "a0");
    script.at(90, EventKind::JobRan(JobRun { account: "lasers".into(), ..run(2, "a-0", (30, 90), "cpu=8") }));
    let site = Site::after(&script.events());
    let mut tree = AccountTree::default();
    tree.note([("lasers".into(), "physics".into()), ("physics".into(), "root".into())].into(), minute(5));
    tree.note([("lasers".into(), "root".into())].into(), minute(2000));
    let question = Question { from: minute(0), to: minute(1440), by: By::Account, spread: false };
    let mut costing = Costing::new(&site.config, &site.ledger, question, minute(3000)).unwrap();
    costing.add_recorded(&History::new(&site.config.state_dir)).unwrap();
    let (report, mut text) = (costing.finish(Some(&tree)), Vec::new());
    report.write_table(&mut text).and_then(|()| report.write_csv(&mut text)).unwrap();
    let text = String::from_utf8(text).unwrap();
    let table = "root          1.5000  3.0000\n  physics     1.5000  3.0000\n    lasers    1.0000  2.0000\n";
    for part in [
        table,
        "total         2.0000  4.0000",
        "job,physics,1.50000000,3.00000000,USD,root,0.50000000,1.00000000",
    ] {
        assert!(text.contains(part), "{part:?} in {text}");
    }
}

/// Ten weeks of VMs that live for up to three days, and of their jobs.
fn random_weeks(random: &mut fastrand::Rng) -> Vec<Event> {
    let mut script = Script::default();
    for index in 0..300 {
        let (start, length) =
            (index * 330, if random.u8(..8) == 0 { random.i64(9..4000) } else { random.i64(9..90) });
        let (id, node) = (format!("{}{start}", if random.bool() { "a" } else { "b" }), format!("n-{index}"));
        script.appeared(&id).ready(start + 1, &id).serves(start + 3, &id, &node).gone(start + length, &id);
        if random.u8(..3) == 0 {
            let wait = run(5000 + index as u32, &node, (start, start + 2), "cpu=8");
            script.at(start + 2, EventKind::JobNeverRan(JobRun { account: "x".into(), ..wait }));
        }
        for job in 0..random.u32(..4) {
            let started = start + random.i64(3..length);
            let (times, tres) =
                ((started, random.i64(started..start + length)), format!("cpu={}", random.u8(1..=8)));
            let account = ["x", "y", "z"][random.usize(..3)].into();
            script.at(
                times.1,
                EventKind::JobRan(JobRun { account, ..run(index as u32 * 4 + job, &node, times, &tres) }),
            );
        }
    }
    script.events()
}

#[test]
fn a_meter_that_is_saved_and_restored_at_any_time_shows_what_cost_spread_shows() {
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let events = random_weeks(&mut random);
        let mut site = Site { spread: true, ..Site::after(&[]) };
        let state_dir = site.config.state_dir.clone();
        let config = |day: u32| {
            test_config(
                &state_dir,
                &format!("price = 0.5\n[budget.accounts.x]\ntotal = 9\nfrom = 1970-01-{day}"),
            )
        };
        let (mut history, tree) = (History::new(&state_dir), AccountTree::default());
        let (mut now, mut written) = (Time(0), 0);
        site.config = config(20);
        let book = PriceBook::in_force(&site.config, &site.ledger, now).unwrap();
        while written < events.len() {
            now = now + std::time::Duration::from_secs(60 * random.u64(1..3000));
            let due = events.partition_point(|event| event.at <= now);
            history.append(&events[std::mem::replace(&mut written, due)..due]).unwrap();
            let running = Vec::from_iter(events[due..].iter().filter_map(|event| match &event.kind {
                EventKind::JobRan(run) if run.started <= now => Some(JobRun { ended: now, ..run.clone() }),
                _ => None,
            }));
            let mut ledger = Ledger::default();
            for event in &events[due..] {
                if let EventKind::VmGone { vm, .. } = &event.kind
                    && vm.allocated <= Some(now)
                {
                    let record = VmRecord { allocated: vm.allocated, ..VmRecord::default() };
                    let pool =
                        ledger.pools.entry(site.config.node_sets[0].sources[0].key.clone()).or_default();
                    pool.vms.insert(vm.id.clone(), record);
                }
            }
            let basis = Basis { config: &site.config, ledger: &ledger, book: &book, running: &running, now };
            let mut meter = checkpoint::read(&state_dir);
            meter.advance(&history, basis, u64::MAX).unwrap();
            meter.settle(basis);
            checkpoint::write(&state_dir, &meter).unwrap();
        }
        // The second day lies among days that the meter has merged.
        for (day, must_read_again) in [(20, false), (11, true)] {
            site.config = config(day);
            let basis = Basis { config: &site.config, ledger: &site.ledger, book: &book, running: &[], now };
            let mut meter = checkpoint::read(&state_dir);
            assert_eq!(meter.advance(&history, basis, u64::MAX).unwrap() > 0, must_read_again);
            let shown = &meter.reading(basis).budgeted(&site.config, &book, &tree)["x"];
            for (from, shown) in [
                (i64::from(day - 1) * 1440, shown.total),
                (now.start_of_month().0 / 60_000, shown.this_month),
            ] {
                let report = site.report(By::Account, (from, 9 * FEBRUARY));
                let billed = report.rows().find(|row| row.name == Some("x")).unwrap().known_cost;
                assert!((shown - billed).abs() < 1e-6, "seed {seed}, from {from}: {shown} is not {billed}");
                let rows: f64 = report.rows().map(|row| row.known_cost).sum();
                assert!((rows - report.total().known_cost).abs() < 1e-6 && report.rows().count() == 3);
            }
        }
    }
}

#[test]
fn a_vm_that_may_yet_run_a_job_counts_for_its_pool_but_against_no_account() {
    let mut script = Script::default();
    script.appeared("a0").serves(0, "a0", "a-0").appeared("a100");
    script.at(60, EventKind::JobRan(JobRun { account: "x".into(), ..run(1, "a-0", (0, 60), "cpu=8") }));
    script.gone(60, "a0");
    let mut site = Site::after(&script.events());
    let record = VmRecord { allocated: Some(minute(100)), ..VmRecord::default() };
    let pool = site.ledger.pools.entry(site.config.node_sets[0].sources[0].key.clone()).or_default();
    pool.vms.insert("a100".into(), record);
    let (config, ledger, now) = (&site.config, &site.ledger, minute(220));
    let book = &PriceBook::in_force(config, ledger, now).unwrap();
    let (mut meter, basis) = (Meter::default(), Basis { config, ledger, book, running: &[], now });
    meter.advance(&History::new(&config.state_dir), basis, u64::MAX).unwrap();
    let reading = meter.reading(basis);
    let of_x = reading.by_account(book, &AccountTree::default(), Time(0))["x"].hours;
    assert!(
        (of_x - 1.0).abs() < 1e-6 && (reading.spent(book, None, Time(0)).hours - 3.0).abs() < 1e-6,
        "{of_x}"
    );
}

#[test]
fn a_checkpoint_that_is_damaged_or_of_another_history_or_price_is_not_believed() {
    let mut script = Script::default();
    script.appeared("a0").gone(60, "a0").appeared("a100").gone(130, "a100");
    let site = Site::after(&script.events());
    let (state_dir, now) = (&site.config.state_dir, minute(1000));
    let spent = |price: f64| {
        let mut config = site.config.clone();
        config.node_sets[0].sources[0].price = Some(price);
        let book = &PriceBook::in_force(&config, &site.ledger, now).unwrap();
        let basis = Basis { config: &config, ledger: &site.ledger, book, running: &[], now };
        let mut meter: Meter = checkpoint::read(state_dir);
        let read = meter.advance(&History::new(state_dir), basis, u64::MAX).unwrap();
        checkpoint::write(state_dir, &meter).unwrap();
        (
            meter.reading(basis).by_seller(book, Time(0)).values().map(|it| it.known_cost).sum::<f64>(),
            read > 0,
        )
    };
    assert_eq!([spent(2.0), spent(2.0), spent(4.0)], [(3.0, true), (3.0, false), (6.0, true)]);
    let (cache, segment) = (state_dir.join("history.cache"), state_dir.join("history/000001.jsonl"));
    std::fs::write(&cache, std::fs::read_to_string(&cache).unwrap().replace("6.0", "7.0")).unwrap();
    assert_eq!(spent(4.0), (6.0, true));
    std::fs::write(&segment, std::fs::read_to_string(&segment).unwrap().replace("7800000", "9600000"))
        .unwrap();
    assert_eq!(spent(4.0), (8.0, true));
    std::fs::remove_file(segment).unwrap();
    assert_eq!(spent(4.0), (0.0, false));
}
