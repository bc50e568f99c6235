//! Workloads on the virtual clock, for their waits and their bills. docs/performance.md gives the method.

use std::time::Duration;

use azbatch_core::model::{JobState, Time};
use batch_sim::Timing;

use crate::happening::Happening;
use crate::outside::{DEFAULT_SUSPEND_TIME, Outside, Setup};
use crate::run::Run;
use crate::slurm::{JobSpec, ModelJob};
use crate::units::{minutes, seconds, time_of};

/// The model shares nodes out by their CPUs, so those stand for the GPUs.
const CPUS_A_GPU: u32 = 8;
const GPUS: [u32; 4] = [1, 2, 4, 8];

/// A node set with three sources for each number of GPUs. A VM is ready in 104 s on average.
fn start(gpus: &[u32], suspend_time: Duration) -> Run {
    let table = |gpus: &u32| {
        let sources = ["a", "b", "c"].map(|source| format!("{{ pool_id = 'g{gpus}-{source}' }}")).join(", ");
        format!(
            "[pools.g{gpus}]\nbatch = 'east'\nvm_size = 'Standard_F{}s_v2'\nprice = {gpus}\n\
             max_nodes = 1000\nsources = [{sources}]\n",
            gpus * CPUS_A_GPU
        )
    };
    let mut setup =
        Setup { traced: false, nap: seconds(20), ..Setup::new(&String::from_iter(gpus.iter().map(table))) };
    (setup.slurm.suspend_time, setup.slurm.configuring) = (suspend_time, seconds(1));
    setup.timing = Timing::recorded();
    let mut run = Run::new(setup);
    run.happen(Happening::Quota(format!("g{0}/g{0}-a", gpus[0]), 1_000_000));
    run
}

/// Submits each job at its time, and goes on until every VM has gone.
fn play(run: &mut Run, jobs: &[(Duration, Duration, u32)]) {
    let began = run.now();
    let submit = |&(at, runtime, gpus): &(_, _, u32)| {
        let (nodes, cpus) = (gpus.div_ceil(8) as usize, gpus.min(8) * CPUS_A_GPU);
        (began + at, Happening::Submit(JobSpec { nodes, cpus, runtime, requeueable: true, constraint: None }))
    };
    run.outside_mut().script = jobs.iter().map(submit).collect();
    run.pass(jobs.iter().map(|job| job.0).max().unwrap_or_default() + minutes(30)).unwrap();
    // Only long jobs are left, and a round that comes later changes nothing for those.
    run.outside_mut().setup.nap = minutes(10);
    let have_ended = |outside: &Outside| outside.slurm.listed().all(|job| job.shown.state == JobState::Ended);
    assert!(run.pass_until(jobs.iter().map(|job| job.1).max().unwrap_or_default(), have_ended).unwrap());
    run.settle().unwrap();
    assert!(run.outside().slurm.jobs.iter().all(|job| job.succeeded() && job.shown.restarts == 0));
}

fn wait_of(job: &ModelJob) -> Duration {
    job.shown.started.unwrap_or(Time(0)).since(job.shown.submitted)
}

/// The real Slurm of `make bench` runs this at a third of Azure's times. Here they are whole.
#[test]
fn jobs_that_trickle_in_wait_little_longer_than_azure_takes() {
    let mut run = start(&[1], seconds(10));
    let jobs = Vec::from_iter((0..60).map(|nth| (seconds(25 * nth), seconds(1), 1)));
    play(&mut run, &jobs);
    let outside = run.outside();
    let azures_time = |job: &ModelJob| {
        let vm = outside.azure.vm(outside.slurm.runs.iter().find(|run| run.job == job.shown.id).unwrap().vm);
        // A job that has got a VM which was asked for earlier has waited for only a part of its time.
        time_of(vm.ready.unwrap()).since(time_of(vm.requested).max(job.shown.submitted))
    };
    let mut beyond =
        Vec::from_iter(outside.slurm.jobs.iter().map(|job| wait_of(job).saturating_sub(azures_time(job))));
    beyond.sort();
    let [median, ninth_in_ten, worst] = [30, 53, 59].map(|nth| beyond[nth]);
    println!("beyond Azure's time: median {median:?}, nine in ten {ninth_in_ten:?}, worst {worst:?}");
    assert!(median <= seconds(8) && ninth_in_ten <= seconds(30), "{beyond:?}");
}

#[test]
#[ignore = "it needs the reference data and takes minutes; run `make replay DATA=FOLDER`"]
fn a_week_of_a_real_gpu_cluster() {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let path = format!("{}/traces/philly-week.csv", variable("DATA").expect("DATA names the reference data"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let mut jobs = Vec::from_iter(text.lines().skip(1).map(|line| {
        let numbers = Vec::from_iter(line.split(',').map(|number| number.parse::<u32>().unwrap()));
        (seconds(numbers[0].into()), seconds(numbers[1].into()), numbers[2])
    }));
    jobs.retain(|job| variable("HOURS").is_none_or(|hours| job.0 < minutes(60) * hours.parse().unwrap()));
    let suspend_time =
        variable("SUSPEND_TIME").map_or(DEFAULT_SUSPEND_TIME, |it| seconds(it.parse().unwrap()));
    let mut run = start(&GPUS, suspend_time);
    play(&mut run, &jobs);

    let outside = run.outside();
    let used: f64 = jobs.iter().map(|(_, runtime, gpus)| runtime.as_secs_f64() * f64::from(*gpus)).sum();
    let wait = outside.slurm.jobs.iter().map(wait_of).sum::<Duration>() / jobs.len() as u32;
    println!(
        "{} jobs, {:.0} GPU hours, {} VMs, {} rounds",
        jobs.len(),
        used / 3600.0,
        outside.azure.all_vms().len(),
        run.rounds
    );
    println!("as shares of the GPU time used:\nGPUs  billed  booting  no job  unused beside jobs");
    let mut bill = 0.0;
    for gpus in GPUS {
        let [billed, booting, occupied, worked] = gpu_seconds(&outside, gpus).map(|time| time / used);
        println!(
            "{gpus:4}  {billed:6.3}  {booting:7.3}  {:6.3}  {:6.3}",
            billed - booting - occupied,
            occupied - worked
        );
        bill += billed;
    }
    println!(
        "bill over GPU time used: {bill:.3}, target 1.10\nmean wait: {:.1} s, target 60",
        wait.as_secs_f64()
    );
    assert!(bill <= 1.10 && wait <= seconds(60), "a target is missed");
}

/// Of the VMs with so many GPUs: their whole time, their boots, the time with any job, and the jobs' own share.
fn gpu_seconds(outside: &Outside, gpus: u32) -> [f64; 4] {
    let (mut billed, mut booting, mut occupied, mut worked) = (0.0, 0.0, 0.0, 0.0);
    let mut runs = Vec::from_iter(outside.slurm.runs.iter());
    runs.sort_by_key(|run| (run.vm, run.from));
    let has_that_size = |vm: &&batch_sim::Vm| outside.azure.pool(vm.pool).size.vcpus == gpus * CPUS_A_GPU;
    for vm in outside.azure.all_vms().iter().filter(has_that_size) {
        billed += vm.billed(outside.azure.now()).as_secs_f64();
        booting += vm.ready.map_or(Duration::ZERO, |ready| ready - vm.allocated).as_secs_f64();
        let mut counted = Time(0);
        for run in
            runs[runs.partition_point(|run| run.vm < vm.key)..].iter().take_while(|run| run.vm == vm.key)
        {
            occupied += run.to.since(run.from.max(counted)).as_secs_f64();
            worked +=
                run.to.since(run.from).as_secs_f64() * f64::from(run.cpus) / f64::from(gpus * CPUS_A_GPU);
            counted = counted.max(run.to);
        }
    }
    [billed, booting, occupied, worked].map(|time| time * f64::from(gpus))
}
