//! Runs made from a seed: a random config, workload and set of faults, then calm, and all must settle.
//!
//! `SIM_SEEDS=n` tries the seeds below n. `SIM_SEED=n` runs that one and prints its trace. `SIM_SHOWN=n`
//! lists so many failures in place of 50.

use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use batch_sim::{ApiFault, BootFault, Failure, Operation, Switches, TargetAfterRemoval, Timing};
use fastrand::Rng;

use super::happening::{ADMINS_REASON, Happening, PoolEdit, VmFault};
use super::invariants::Verdict;
use super::outside::Setup;
use super::run::Run;
use super::settled::ENDLESS;
use super::slurm::{JobSpec, Settings};
use crate::units::{minutes, seconds};
use azbatch_core::model::{JobId, NodeUpdate};

const SEEDS: u64 = 300;
/// Jobs and faults all fall within this time, so that they meet.
const STORM: Duration = minutes(3);

fn chance(rng: &mut Rng, one_in: u32) -> bool {
    rng.u32(..one_in) == 0
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn up_to(rng: &mut Rng, most: Duration) -> Duration {
    Duration::from_millis(rng.u64(..=most.as_millis() as u64))
}

/// Later tables are never smaller, so any may be a fallback of those before it.
fn random_pools(rng: &mut Rng) -> String {
    let names = &["a", "b", "c"][..pick(rng, &[1, 2, 2, 2, 3])];
    let (mut text, mut vcpus) = (String::new(), 4);
    // The last table's account, Batch pool and priority, if another table may still join it there.
    let mut shareable: Option<(&str, &str, bool)> = None;
    for (nth, name) in names.iter().enumerate() {
        let shared = shareable.take().filter(|_| chance(rng, 4));
        let (account, pool_id, spot) = match shared {
            Some((account, pool_id, spot)) => (account, pool_id, !spot),
            None => (pick(rng, &["east", "east", "west"]), *name, !chance(rng, 3)),
        };
        if shared.is_none() {
            vcpus *= pick(rng, &[1, 2]);
            shareable = Some((account, pool_id, spot));
        }
        let mut line = |line: String| writeln!(text, "{line}").unwrap();
        line(format!(
            "[pools.{name}]\nbatch = '{account}'\npool_id = '{pool_id}'\nvm_size = 'Standard_F{vcpus}s_v2'"
        ));
        line(format!("priority = '{}'", if spot { "spot" } else { "dedicated" }));
        let max_nodes = rng.u32(1..=4);
        line(format!("max_nodes = {max_nodes}\nweight = {}", nth + 1));
        line(format!(
            "allocation_timeout = '1m'\nboot_timeout = '1m'\ncooldown = '{}s'",
            pick(rng, &[20, 90])
        ));
        let is_budgeted = chance(rng, 12);
        let has_sources = shared.is_none() && chance(rng, 3);
        if has_sources {
            shareable = None;
            line(format!("sources = [{{}}, {}]", random_sources(rng, name, is_budgeted)));
        }
        if has_sources && chance(rng, 4) {
            line("inter_node = true".to_owned());
        } else if nth + 1 < names.len() && rng.bool() {
            line(format!("fallback = {:?}", &names[rng.usize(nth + 1..names.len())..]));
        } else if chance(rng, 4) {
            line("fallback = []".to_owned());
        }
        if chance(rng, 5) {
            line(format!("warm = {}", rng.u32(1..=max_nodes.min(2))));
        }
        if chance(rng, 5) {
            line("overallocate = { 2 = 0.5 }".to_owned());
        }
        if is_budgeted {
            line(format!("budget = {{ per_hour = {}.5 }}", rng.u32(1..=2)));
            line(pick(rng, &["", "price = 1.0"]).to_owned());
        }
    }
    if chance(rng, 10) {
        writeln!(text, "[budget]\nper_month = 0.0{}", rng.u32(1..=9)).unwrap();
    }
    text
}

/// One or two further sources. Budgets are judged at one price for all.
fn random_sources(rng: &mut Rng, table: &str, same_price: bool) -> String {
    let sources = (0..rng.u32(1..=2)).map(|nth| {
        let price = if same_price { "" } else { pick(rng, &["", "", ", price = 1.05", ", price = 2"]) };
        let other = pick(
            rng,
            &["", "", ", priority = 'spot'", ", priority = 'dedicated'", ", batch = 'west'", ", max_vms = 1"],
        );
        format!("{{ pool_id = '{table}{nth}'{price}{other} }}")
    });
    Vec::from_iter(sources).join(", ")
}

fn random_setup(seed: u64, rng: &mut Rng) -> Setup {
    // A stage that takes no time is one that the reconciler never sees.
    let mut stage = |most| if chance(rng, 3) { Duration::ZERO } else { up_to(rng, seconds(most)) };
    let mut timing = Timing {
        allocation: stage(20) + seconds(1),
        creating: stage(5),
        starting: stage(5),
        start_task: stage(5) + seconds(1),
        removal: stage(20),
        stopping: stage(5),
        empty_resize: stage(1),
        retry: stage(40) + seconds(10),
        jitter: 0.5,
        ..Timing::instant()
    };
    let slurm = Settings {
        suspend_time: seconds(pick(rng, &[5, 5, 5, 40, 40, 40, 900])),
        resume_timeout: Duration::ZERO,
        suspend_timeout: seconds(pick(rng, &[3600, 3600, 60])),
        configuring: seconds(pick(rng, &[0, 20])),
        keeps_reasons: rng.bool(),
        exempts_drained: chance(rng, 4),
    };
    let switches = Switches::random(rng);
    let latency = Duration::from_millis(pick(rng, &[50, 600, 1500]));
    let slowest_reply = Duration::from_millis(pick(rng, &[0, 0, 0, 0, 0, 0, 3000, 20_000]));
    // If Batch replaced a removed VM before it had even answered, no client could lower the target in time.
    if switches.target_after_removal == TargetAfterRemoval::Unchanged {
        timing.retry += slowest_reply * 3;
    }
    Setup {
        seed,
        switches,
        timing,
        slurm,
        latency,
        slowest_reply,
        nap: seconds(pick(rng, &[10, 20])),
        detached: chance(rng, 3),
        ..Setup::new(&random_pools(rng))
    }
}

fn random_job(rng: &mut Rng, pools: &[String]) -> JobSpec {
    JobSpec {
        nodes: pick(rng, &[1, 1, 1, 2, 2, 3]),
        cpus: pick(rng, &[2, 4, 4, 8]),
        runtime: if chance(rng, 10) { ENDLESS } else { up_to(rng, seconds(90)) },
        requeueable: !chance(rng, 4),
        constraint: chance(rng, 5).then(|| pick(rng, pools)),
    }
}

fn random_api_fault(rng: &mut Rng) -> ApiFault {
    use {Failure::*, Operation::*};
    let slow = SlowReply(up_to(rng, seconds(20)));
    let fault =
        ApiFault::new(pick(rng, &[Throttled, Unavailable, Internal, TimedOut, Hang, LostReply, slow]));
    if rng.bool() {
        fault.lasting(up_to(rng, seconds(150)))
    } else {
        fault
            .on(pick(rng, &[Resize, Resize, RemoveNodes, StopResize, PatchPool, GetPool, ListNodes]))
            .times(rng.usize(1..4))
    }
}

/// One fault, and sometimes its sequel.
fn random_fault(rng: &mut Rng, run: &Run) -> Vec<Happening> {
    use {BootFault::*, Happening::*};
    let outside = run.outside();
    let pool = pick(rng, &outside.sets).name;
    let node = outside.slurm.nodes[rng.usize(1..outside.slurm.nodes.len())].name.clone();
    let (vm, time, reason) = (rng.usize(..100), up_to(rng, seconds(100)), ADMINS_REASON.to_owned());
    let long = if chance(rng, 3) { up_to(rng, seconds(870)) } else { time };
    let down_for = if chance(rng, 8) { up_to(rng, minutes(20)) } else { seconds(2) };
    match rng.u32(..43) {
        0..=2 => vec![Capacity(pool.clone(), Some(rng.u32(..3))), Capacity(pool, None)],
        3 => vec![Quota(pool, pick(rng, &[0, 4, 8, 16]))],
        4 => vec![AllocationTakes(pool, long + seconds(30))],
        5 | 6 => vec![BadBoots(
            pool,
            pick(rng, &[Unusable, StartTaskFails, StartTaskHangs, Slow(time)]),
            rng.usize(1..5),
        )],
        7 => vec![MuteAgents(rng.usize(1..4))],
        8 | 9 => vec![ToVm(vm, VmFault::Evicted), ToVm(0, VmFault::Restored)],
        10 => {
            vec![ToVm(vm, pick(rng, &[VmFault::Unusable, VmFault::ContactLost])), ToVm(0, VmFault::Recovers)]
        }
        11 | 12 => {
            let faults =
                [VmFault::Vanishes, VmFault::Reboots, VmFault::StartTaskFails, VmFault::BatchTaskStarts];
            vec![ToVm(vm, pick(rng, &faults))]
        }
        13 => vec![Api(random_api_fault(rng))],
        14 | 15 => vec![ApiOfAccount(pool, random_api_fault(rng))],
        16 | 17 => vec![Kill { after_calls: rng.u32(..30), down_for }; 3],
        18 => vec![pick(rng, &[LedgerLost, LedgerLost, DiskFull(time)])],
        19 => vec![SlurmDown(time)],
        20 => vec![ListingsSkipAVm(time)],
        // Without a reconciler that is always there, only a hook can start one.
        21 if !outside.setup.detached => vec![pick(rng, &[LateVm(pool), HooksLost(time)])],
        23 => vec![Admin(node.clone(), NodeUpdate::Drain(reason)), Admin(node, NodeUpdate::Resume)],
        24 => vec![SmallVms(rng.usize(1..4))],
        26 => vec![pick(rng, &[ConfigTouched, ConfigBroken]), ConfigTouched],
        27 | 28 => vec![Reconfigure; 2],
        29 | 30 => vec![FaultDrains(node, pick(rng, &["Epilog error", "Prolog error", "NHC: bad disk"]))],
        31 => vec![RemovalTakes(pool, long)],
        32 => vec![LedgerBackedUp, LedgerRestored],
        33 => vec![LockLost],
        34 => vec![ClockSteps(pick(rng, &[900, -3600]))],
        35 => vec![ConfigRespelt],
        36 => {
            let edits = [
                PoolEdit::AddsMetadata,
                PoolEdit::WaitsForStartTask(false),
                PoolEdit::AutoScale(true),
                PoolEdit::NewStartTask,
            ];
            vec![PoolEdited(pool, pick(rng, &edits))]
        }
        38 | 39 => vec![Paused(pool.clone(), true), Paused(pool, false)],
        40 | 41 => vec![VmOrdered(node, chance(rng, 2).then_some(long)); 2],
        42 => vec![KeepsFailed(pool.clone(), long), BadBoots(pool, StartTaskFails, 2)],
        25 => vec![CredentialsRefused(time)],
        22 => vec![Admin(node, pick(rng, &[NodeUpdate::Drain(reason.clone()), NodeUpdate::Down(reason)]))],
        _ => {
            let updates = [NodeUpdate::PowerUp, NodeUpdate::PowerDownWhenIdle, NodeUpdate::PowerDownForce];
            vec![Admin(node, pick(rng, &updates))]
        }
    }
}

fn harms_the_ledger(happening: &Happening) -> bool {
    match happening {
        Happening::Ambush(happening) => harms_the_ledger(happening),
        _ => matches!(happening, Happening::LedgerLost | Happening::LedgerRestored | Happening::DiskFull(_)),
    }
}

fn random_script(rng: &mut Rng, run: &Run) -> Vec<(Duration, Happening)> {
    let pools: Vec<String> = run.outside().config.node_sets.iter().map(|set| set.name.clone()).collect();
    let mut script = Vec::new();
    for nth in 0..rng.u32(2..=6) {
        let job = random_job(rng, &pools);
        let submission = match rng.u32(..12) {
            0 => Happening::SubmitArray(JobSpec { nodes: 1, requeueable: true, ..job }, 3),
            1 => Happening::SubmitHeterogeneous(JobSpec { nodes: 1, ..job }),
            _ => Happening::Submit(job),
        };
        script.push((up_to(rng, STORM * (nth + 1) / 7), submission));
    }
    if chance(rng, 4) {
        let first = script.iter().map(|(at, _)| *at).min().unwrap_or_default();
        script.push((first + up_to(rng, minutes(1)), Happening::Cancel(1)));
    }
    for _ in 0..rng.usize(1..=8) {
        let mut at = up_to(rng, STORM * 2 / 3);
        for happening in random_fault(rng, run) {
            script
                .push((at, if chance(rng, 4) { Happening::Ambush(Box::new(happening)) } else { happening }));
            at += up_to(rng, STORM / 3);
        }
    }
    // Once a pool has left the config, only the ledger knows of it.
    let loses_ledger = script.iter().any(|(_, what)| harms_the_ledger(what));
    if pools.len() > 1 && !loses_ledger && chance(rng, 8) {
        let at = up_to(rng, STORM * 2 / 3);
        script.push((at, Happening::LastPoolDropped));
        script.push((at + up_to(rng, STORM / 3), Happening::NodesDeleted(pools[pools.len() - 1].clone())));
    }
    script.sort_by_key(|(at, _)| *at);
    script
}

fn simulate(seed: u64, traced: bool) -> (Run, Verdict) {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run::new(Setup { traced, ..random_setup(seed, &mut rng) });
    let script = random_script(&mut rng, &run);
    let (start, length) = (run.now(), script.iter().map(|(at, _)| *at).fold(STORM, Duration::max));
    run.outside_mut().script = script.into_iter().map(|(at, what)| (start + at, what)).collect();
    let verdict = weather(&mut run, length);
    (run, verdict)
}

fn weather(run: &mut Run, storm: Duration) -> Verdict {
    run.pass(storm)?;
    run.happen(Happening::Calm);
    let jobs = 1..=run.outside().slurm.jobs.len() as JobId;
    // A job that needs more than a budget allows is meant to wait.
    if run.outside().config.node_sets.iter().all(|pool| pool.budget.per_hour.is_none()) {
        run.settle()?;
    }
    jobs.for_each(|job| run.happen(Happening::Cancel(job)));
    run.settle()?;
    run.every_node_runs_a_job_after_a_reconfigure()
}

fn story(seed: u64) -> (String, Verdict) {
    let (run, verdict) = simulate(seed, true);
    let outside = run.outside();
    (
        format!(
            "{}\n{:?}\n{}",
            outside.setup.pools,
            Setup { pools: String::new(), ..outside.setup.clone() },
            outside.trace.text()
        ),
        verdict,
    )
}

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

#[test]
fn random_runs_keep_the_invariants_and_settle() {
    if let Some(seed) = number_from("SIM_SEED") {
        let (story, verdict) = story(seed);
        println!("{story}");
        return verdict.unwrap();
    }
    let seeds = number_from("SIM_SEEDS").unwrap_or(SEEDS);
    let (next, rounds, vms) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds) {
            let verdict = std::panic::catch_unwind(|| {
                let (run, verdict) = simulate(seed, false);
                rounds.fetch_add(run.rounds, Ordering::Relaxed);
                vms.fetch_add(run.outside().azure.all_vms().len() as u64, Ordering::Relaxed);
                verdict
            });
            if let Err(violation) = verdict.unwrap_or_else(|_| Err("it panicked".to_owned())) {
                failures.lock().unwrap().push((seed, violation));
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let mut failures = failures.into_inner().unwrap();
    failures.sort();
    println!("{seeds} seeds, {rounds:?} rounds, {vms:?} VMs, {} failures", failures.len());
    failures
        .iter()
        .take(number_from("SIM_SHOWN").unwrap_or(50) as usize)
        .for_each(|(seed, violation)| println!("SIM_SEED={seed}: {violation}"));
    if let Some((seed, violation)) = failures.first() {
        panic!("SIM_SEED={seed}: {violation}\n{}", story(*seed).0);
    }
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..5 {
        assert_eq!(story(seed).0, story(seed).0);
    }
}
