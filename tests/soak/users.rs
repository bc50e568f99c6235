//! The jobs that users submit and cancel.

use fastrand::Rng;
use testbed::Cluster;

use crate::site::{FOLDER, attempt};
use crate::watch::Watch;

/// The options of each kind of job, and how many tasks it has if it is an array.
const KINDS: [(&str, usize); 9] = [
    ("-c2", 0),
    ("-c2", 0),
    ("-c4 --constraint=dedicated", 0),
    ("--exclusive", 0),
    ("--exclusive -N3", 0),
    ("--mem=40G", 0),
    ("--array=0-2 --exclusive", 3),
    ("--array=0-3 -c2", 4),
    ("-c2 : --mem=40G", 0),
];

pub fn submit_any(cluster: &Cluster, watch: &mut Watch, rng: &mut Rng) -> Result<String, String> {
    let (options, tasks) = KINDS[rng.usize(..KINDS.len())];
    submit(cluster, watch, options, tasks, rng.u32(2..40))
}

/// Gives a line for the diary.
pub fn submit(
    cluster: &Cluster,
    watch: &mut Watch,
    options: &str,
    tasks: usize,
    seconds: u32,
) -> Result<String, String> {
    let (script, seconds) = (format!("{FOLDER}/job"), seconds.to_string());
    let words: Vec<_> =
        ["sbatch", "--parsable"].into_iter().chain(options.split(' ')).chain([&*script, &seconds]).collect();
    let id =
        attempt(cluster, "alice", &words).map_err(|error| format!("sbatch {options} failed: {error}"))?;
    let names = (0..tasks).map(|task| format!("{id}_{task}")).chain((tasks == 0).then(|| id.clone()));
    watch.jobs.extend(names.map(|name| (name, Default::default())));
    Ok(format!("job {id}: {options}, {seconds} s"))
}

pub fn cancel_any(cluster: &Cluster, watch: &mut Watch, rng: &mut Rng) -> Option<String> {
    let name = rng.choice(watch.unfinished().map(|(name, _)| name.clone()).collect::<Vec<_>>())?;
    watch.jobs.get_mut(&name)?.cancelled = true;
    Some(format!("job {name} {}", attempt(cluster, "alice", &["scancel", &name]).err().unwrap_or_default()))
}
