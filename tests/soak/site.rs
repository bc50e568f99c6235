//! The cluster under test, and the ways in which its config may be spelt.

use std::time::{Duration, SystemTime};

use batch_sim::{Switches, Timing};
use fastrand::Rng;
use testbed::{Cluster, Slurm, binaries};

pub const POOLS: [&str; 3] = ["a", "b", "c"];
pub const FOLDER: &str = "/shared/soak";
pub const ALLOCATION_TIMEOUT: u64 = 30;
pub const BOOT_TIMEOUT: u64 = 60;
pub const COOLDOWN: u64 = 5;

/// Seconds on the clock that the simulator and the jobs also read.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the clock is set").as_secs()
}

pub fn usual_timing() -> Timing {
    Timing { jitter: 1.0, ..Timing::uniform(Duration::from_secs(1)) }
}

pub fn start(switches: Switches) -> Cluster {
    let builder = Cluster::builder(Slurm::main(), binaries!()).config(&config("", str::to_owned));
    let cluster = builder.switches(switches).timing(usual_timing()).start();
    for (name, text) in [("job", include_str!("guest/job")), ("fail-once", include_str!("guest/fail-once"))] {
        cluster.head().write_with_mode(&format!("{FOLDER}/{name}"), text, 0o755);
    }
    cluster.head().write_with_mode(&format!("{FOLDER}/runs"), "", 0o666);
    let mut services = cluster.sim().services();
    (services.page_size, services.pages_by_offset) = (3, true);
    drop(services);
    cluster.start_follower();
    cluster
}

/// The same config, with other letter case and trailing slashes wherever they mean nothing.
pub fn respelt_config(cluster: &Cluster, rng: &mut Rng) -> String {
    let key = cluster.account("main");
    let account = cluster.sim().world().account(key).clone();
    let [first, second] = [(); 2].map(|()| if rng.bool() { "/" } else { "" });
    let mut spell = |name: &str| match rng.u8(..3) {
        0 => name.to_uppercase(),
        1 => name.to_lowercase(),
        _ => name.to_owned(),
    };
    let head = format!(
        "cluster = '{}'\nstate_dir = '{}{first}'\n[batch.main]\nendpoint = '{}{second}'\nresource_id = '{}'",
        spell("Demo"),
        testbed::STATE_DIR,
        spell(account.url.as_deref().expect("the account is served")),
        spell(&account.resource_id()),
    );
    config(&head, spell)
}

/// Twenty nodes. Pool `a` can borrow from `b`; `b` and `c` have nowhere to turn.
/// The backfill interval is scaled down too, as each pass starts only one heterogeneous job.
fn config(head: &str, mut spell: impl FnMut(&str) -> String) -> String {
    let mut text = format!(
        "{head}\n[slurm]\nsuspend_time = '20s'\n\
         settings = {{ Prolog = '{FOLDER}/fail-once', Epilog = '{FOLDER}/fail-once', \
         SchedulerParameters = 'bf_interval=5' }}\n\
         [partitions.p]\npools = ['a', 'b', 'c']\n"
    );
    for (pool, size, keys) in [
        ("a", "Standard_F8s_v2", "max_nodes = 10\npriority = 'spot'\nfallback = ['b']"),
        ("b", "Standard_F8s_v2", "max_nodes = 6\nweight = 2\nfallback = []"),
        ("c", "Standard_F32s_v2", "max_nodes = 4\nweight = 3"),
    ] {
        text += &format!(
            "[pools.{pool}]\npool_id = '{}'\nvm_size = '{}'\n{keys}\nallocation_timeout = '{ALLOCATION_TIMEOUT}s'\n\
             boot_timeout = '{BOOT_TIMEOUT}s'\ncooldown = '{COOLDOWN}s'\n",
            spell(pool),
            spell(size)
        );
    }
    text
}

/// Runs a command on the controller, and gives its output or its complaint.
pub fn attempt(cluster: &Cluster, user: &str, words: &[&str]) -> Result<String, String> {
    let output =
        cluster.head().command_as(user, "timeout").arg("60").args(words).output().expect("nsenter runs");
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// A time of day in UTC, to find a moment in the logs.
pub fn clock(at: u64) -> String {
    format!("{:02}:{:02}:{:02}", at / 3600 % 24, at / 60 % 60, at % 60)
}
