//! Gives nodes that are just registering a moment before Slurm reads new files.
//!
//! The slurmd of a warm VM reports a boot time of "now", which Slurm rounds. If it must register again in its first
//! seconds, Slurm can take that for a reboot and kill the node's jobs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use azbatch_core::model::{Clock, Node, Power, Slurm, Time};
use azbatch_sys::clock::SystemClock;

const NEW_FOR: Duration = Duration::from_secs(8);
/// On a busy cluster some node may always be new.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub(super) fn let_them_settle(slurm: &impl Slurm) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT
        && slurm.nodes()?.values().any(|node| is_new(node, SystemClock.now()))
    {
        sleep(Duration::from_secs(1));
    }
    Ok(())
}

fn is_new(node: &Node, now: Time) -> bool {
    match node.power {
        Power::PoweringUp => node.address.is_some(),
        Power::On => node.cloud && node.slurmd_started.is_some_and(|started| now.since(started) < NEW_FOR),
        Power::PoweringDown | Power::Off => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_new_from_getting_its_vm_until_its_slurmd_has_run_a_while() {
        let waiting = Node { power: Power::PoweringUp, cloud: true, ..Node::default() };
        let bound = Node { address: Some([10, 0, 0, 9].into()), ..waiting.clone() };
        let up = Node { power: Power::On, slurmd_started: Some(Time(0)), ..bound.clone() };
        let at = |millis| [&waiting, &bound, &up].map(|node| is_new(node, Time(millis)));
        assert_eq!((at(2000), at(9000)), ([false, true, true], [false, true, false]));
    }
}
