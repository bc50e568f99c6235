//! What the clusters share: the packages, and questions to a guest.

use std::path::{Path, PathBuf};
use std::{env, fs};

use guests::{Guest, wait_for};
use testbed::METADATA;

/// The size of every VM, which is small enough to emulate.
pub const VM_SIZE: &str = "Standard_D2lds_v5";

/// `release` is `current`, or `next` for the same programs under a higher version.
pub fn package(release: &str, name: &str) -> Vec<u8> {
    let folder = env::var_os("PACKAGES").expect("run this test with `make test-machines`");
    let mut files = fs::read_dir(Path::new(&folder).join(release)).unwrap().flatten();
    let file = files.find(|file| file.file_name().to_string_lossy().starts_with(name));
    fs::read(file.expect("the package was built").path()).unwrap()
}

pub fn logs(test: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("machines").join(test)
}

/// For each uid, whether it can connect to the simulator's metadata service.
pub fn metadata_is_open_to<const N: usize>(guest: &Guest, uids: [u32; N]) -> [bool; N] {
    let connect = format!("bash -c 'exec 3<>/dev/tcp/{METADATA}/80'");
    uids.map(|uid| {
        guest.sh(&format!("setpriv --reuid {uid} {connect} && echo open || echo closed")) == "open"
    })
}

/// Submits a script, whose output goes to `slurm-ID.out` in the user's home.
pub fn sbatch(guest: &Guest, user: &str, options: &str, script: &str) -> String {
    guest.sh_as(user, &format!("sbatch --parsable {options} --wrap {}", shlex::try_quote(script).unwrap()))
}

/// Fields of `squeue --Format`, with spaces between them.
pub fn job_fields(guest: &Guest, job: &str, fields: &str) -> Option<String> {
    let text = guest.ask(&format!("squeue --noheader --states=all --jobs={job} --Format={fields}"))?;
    Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Waits until a job is in `state`, and fails at once if it ends in another.
#[track_caller]
pub fn wait_for_job(guest: &Guest, job: &str, state: &str) {
    let ends = ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", state];
    let reached = wait_for(&format!("job {job} is {state}"), || {
        job_fields(guest, job, "State").filter(|now| ends.contains(&now.as_str()))
    });
    assert_eq!(reached, state, "job {job}");
}

pub fn main_pid(guest: &Guest, unit: &str) -> String {
    guest.sh(&format!("systemctl show --value --property=MainPID {unit}"))
}

/// Whether the reconciler in charge has finished a round at or after `since`, a time in RFC 3339.
pub fn has_run_a_round(controller: &Guest, since: &str) -> bool {
    let Some(status) = controller.ask("slurm-azbatch status --json") else { return false };
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    status["reconciler"]["last_round"].as_str().is_some_and(|round| time(round) >= time(since))
}

pub fn now(guest: &Guest) -> String {
    guest.sh("date --utc --iso-8601=seconds")
}
