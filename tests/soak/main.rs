//! `make soak`: random faults on real Slurm, after which every job must have run exactly once, every
//! pool must be empty, and every node must be able to run a job.

mod faults;
mod run;
mod site;
mod users;
mod verdict;
mod watch;

use batch_sim::Switches;
use fastrand::Rng;

use run::Run;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}: set it to a whole number")))
}

#[test]
fn random_faults_harm_no_job_and_leak_no_vm() {
    let (minutes, seed) =
        (setting("MINUTES").unwrap_or(20), setting("SEED").unwrap_or(fastrand::u64(..1_000_000)));
    println!("\nmake soak MINUTES={minutes} SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    let cluster = site::start(Switches::random(&mut rng));
    let mut run = Run::new(&cluster, rng, &format!("{}/soak-{seed}", env!("CARGO_TARGET_TMPDIR")));
    run.suffer(60 * minutes);
    run.settle();
    run.try_every_node();
    let passed = run.report();
    // A cluster that is dropped in a panic prints every log, and there are hundreds.
    drop(cluster);
    assert!(passed, "the soak failed with SEED={seed}");
}
