//! A model of the node agent and its slurmd, on each VM.

use std::collections::BTreeMap;
use std::time::Duration;

use azbatch_core::model::Time;
use batch_sim::VmKey;

#[derive(Default)]
pub struct Agents {
    pub running: BTreeMap<VmKey, Agent>,
    /// The name that each VM has on its disk.
    pub names: BTreeMap<VmKey, String>,
    /// So many of the next agents to start never get slurmd going.
    pub mute: usize,
    /// So many of the next slurmds to register report too little memory.
    pub too_small: usize,
}

pub struct Agent {
    pub booted: Option<Duration>,
    pub step: Step,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Waiting,
    Asking(Time),
    StartingSlurmd(Time),
    Serving,
    Mute,
}

impl Agents {
    pub fn next_event(&self) -> Option<Time> {
        let due = |agent: &Agent| match agent.step {
            Step::Asking(due) | Step::StartingSlurmd(due) => Some(due),
            Step::Waiting | Step::Serving | Step::Mute => None,
        };
        self.running.values().filter_map(due).min()
    }
}
