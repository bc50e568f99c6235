//! What the reconciler tells the prologs of jobs that wait for their nodes, so that none of them has to ask Slurm.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::slurm::{Job, JobId, JobState, Node, Power};
use super::time::Time;

/// Each job that waits costs the controller a process and a thread. Further jobs are left to Slurm's timer.
const MOST_WAITING: usize = 400;
/// A job cannot start while its prolog runs, so that waits only while a reconciler keeps it informed.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Starts {
    /// When Slurm was read.
    pub at: Time,
    /// The jobs that have a node which is not up yet.
    pub waiting: BTreeSet<JobId>,
    pub nodes_up: BTreeSet<String>,
}

impl Starts {
    pub fn of(nodes: &BTreeMap<String, Node>, jobs: &[Job], at: Time) -> Starts {
        let is_up = |node: &Node| node.power == Power::On;
        let waits = |job: &&Job| {
            job.state == JobState::Configuring
                && job.nodes.iter().filter_map(|it| nodes.get(it)).any(|it| !is_up(it))
        };
        let mut waiting = Vec::from_iter(jobs.iter().filter(waits).map(|job| (job.started, job.id)));
        waiting.sort_unstable();
        let up = nodes.iter().filter(|(_, node)| node.cloud && is_up(node));
        Starts {
            at,
            waiting: waiting.into_iter().take(MOST_WAITING).map(|(_, id)| id).collect(),
            nodes_up: up.map(|(name, _)| name.clone()).collect(),
        }
    }

    /// While jobs wait, their prologs must also hear now and then that nothing has changed.
    pub fn is_news_after(&self, told: &Starts) -> bool {
        let is_due = self.at < told.at || self.at.since(told.at) > LONGEST_SILENCE / 5;
        (&self.waiting, &self.nodes_up) != (&told.waiting, &told.nodes_up)
            || (is_due && !self.waiting.is_empty())
    }

    /// Whether the prolog that has run `since` then is to go on waiting. `nodes` are those of the job's that are ours.
    pub fn holds_back(&self, job: JobId, nodes: &[String], since: Time, now: Time) -> bool {
        let is_awaited = match self.at > since {
            true => self.waiting.contains(&job),
            false => {
                self.waiting.len() < MOST_WAITING && nodes.iter().any(|node| !self.nodes_up.contains(node))
            }
        };
        let last_news = self.at.max(since);
        is_awaited && now.since(last_news).max(last_news.since(now)) < LONGEST_SILENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(jobs: u32, at: i64) -> Starts {
        let node = |name: &str, power| (name.to_owned(), Node { cloud: true, power, ..Node::default() });
        let job = |id| Job {
            id,
            state: JobState::Configuring,
            nodes: vec!["a-0".into(), "a-1".into()],
            ..Job::default()
        };
        let nodes = [node("a-0", Power::On), node("a-1", Power::PoweringUp)].into();
        Starts::of(&nodes, &Vec::from_iter((1..=jobs).map(job)), Time(at * 1000))
    }

    #[test]
    fn a_prolog_waits_only_for_a_node_that_is_not_up_and_only_while_it_gets_news() {
        // The jobs that wait, when Slurm was read, the job and its node, the time, and whether it waits on.
        let table = [
            (0, 90, 1, "a-0", 100, false),
            (0, 90, 1, "a-1", 100, true),
            (0, 90, 1, "a-1", 116, false),
            (1, 150, 1, "a-1", 160, true),
            (1, 150, 1, "a-1", 166, false),
            (1, 150, 1, "a-1", 120, false),
            (1, 150, 2, "a-1", 150, false),
            (500, 90, 501, "a-1", 100, false),
            (500, 101, 400, "a-1", 101, true),
            (500, 101, 401, "a-1", 101, false),
        ];
        for row @ (jobs, at, job, node, now, expected) in table {
            let waits = starts(jobs, at).holds_back(job, &[node.to_owned()], Time(100_000), Time(now * 1000));
            assert_eq!(waits, expected, "{row:?}");
        }
    }
}
