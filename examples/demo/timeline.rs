//! Prints each change in Slurm and Batch as it happens.

use std::collections::BTreeMap;
use std::time::Instant;

use testbed::{Cluster, wait_until};

/// A state by where it was seen and what has it, such as `("Slurm", "job 1")`.
type States = BTreeMap<(&'static str, String), String>;

pub struct Timeline<'a> {
    cluster: &'a Cluster,
    pools: Vec<&'static str>,
    started: Instant,
    seen: States,
}

impl<'a> Timeline<'a> {
    pub fn new(cluster: &'a Cluster, pools: Vec<&'static str>) -> Self {
        let mut timeline = Self { cluster, pools, started: Instant::now(), seen: States::new() };
        timeline.seen = timeline.look();
        timeline
    }

    pub fn say(&self, who: &str, what: &str) {
        println!("{:5.1} s  {who:<6} {what}", self.started.elapsed().as_secs_f64());
    }

    pub fn follow_until(&mut self, what: &str, condition: impl Fn() -> bool) {
        wait_until(what, || {
            // Asked first, so that the change which ends the wait is printed too.
            let done = condition();
            let now = self.look();
            let mut changes: Vec<_> =
                now.iter().filter(|(key, state)| self.seen.get(key) != Some(state)).collect();
            // Of changes seen together, Slurm's caused Batch's.
            changes.sort_by_key(|((source, _), _)| *source != "Slurm");
            for ((source, subject), state) in changes {
                self.say(source, &format!("{subject} {state}"));
            }
            self.seen = now;
            done
        });
    }

    fn look(&self) -> States {
        let mut states = States::new();
        for (name, state) in self.rows(&["sinfo", "-hN", "-o", "%N|%T %o"]) {
            states.insert(("Slurm", format!("node {name}")), describe_node(&state));
        }
        for (id, state) in self.rows(&["squeue", "-h", "-t", "all", "-o", "%i|%T %N"]) {
            states.insert(("Slurm", format!("job {id}")), describe_job(&state));
        }
        for id in &self.pools {
            let pool = self.cluster.pool(id);
            let world = self.cluster.sim().world();
            let target = world.pool(pool).target;
            let wish = format!("has a target of {} dedicated, {} spot", target.dedicated, target.spot);
            states.insert(("Batch", format!("pool {id}")), wish);
            for vm in world.all_vms().iter().filter(|vm| vm.pool == pool) {
                let state = if vm.gone.is_some() { "gone" } else { vm.state.as_str() };
                states.insert(("Batch", format!("pool {id}: VM {}", vm.address)), format!("is {state}"));
            }
        }
        states
    }

    fn rows(&self, command: &[&str]) -> Vec<(String, String)> {
        let output = self.cluster.run(command);
        output.lines().filter_map(|line| line.split_once('|')).map(|(a, b)| (a.into(), b.into())).collect()
    }
}

fn describe_node(state_and_address: &str) -> String {
    let (state, address) = state_and_address.split_once(' ').unwrap_or_default();
    let has_address = address.parse::<std::net::IpAddr>().is_ok_and(|address| !address.is_loopback());
    match state.chars().last() {
        Some('~') if state.starts_with("drain") => "is held back".to_owned(),
        Some('~') => "is off".to_owned(),
        Some('%') => "is powering down".to_owned(),
        Some('#') if has_address => format!("is bound to {address}"),
        Some('#') => "is powering up".to_owned(),
        _ => "is up".to_owned(),
    }
}

fn describe_job(state_and_nodes: &str) -> String {
    match state_and_nodes.split_once(' ').unwrap_or((state_and_nodes, "")) {
        ("CONFIGURING", nodes) => format!("is given {nodes}"),
        ("RUNNING" | "COMPLETING", _) => "is running".to_owned(),
        (state, _) => format!("is {}", state.to_lowercase()),
    }
}
