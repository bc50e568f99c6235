//! Keeps queued jobs from starting while there is no money for them, and lets them go on afterwards.
//!
//! What is done to a job survives a reconfigure. It is noted both in the ledger and in the job's comment, so that
//! it can be undone after either has been lost.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::draft::Draft;
use super::snapshot::Snapshot;
use super::supply::Supply;
use super::{budget, notes};
use crate::hostlist;
use crate::model::ledger::{JobRecords, Restraint, Restraints};
use crate::model::reasons::Cap;
use crate::model::{Job, JobComment, JobId, JobState, JobUpdate, Note, NoteKind};

/// A job that is released under the hourly cap has this long to be placed, before the next may count on its money.
const TIME_TO_BE_PLACED: Duration = Duration::from_secs(60);

/// What a restrained job is to be told, and what is to be done to it.
pub type Steps = HashMap<JobId, (Option<Note>, Vec<JobUpdate>)>;

/// The partitions that have nodes of ours.
#[derive(Default)]
struct Reach<'a> {
    only_ours: HashSet<&'a str>,
    shared: HashSet<&'a str>,
    our_nodes: String,
}

impl<'a> Reach<'a> {
    fn of(seen: &Snapshot<'a>) -> Reach<'a> {
        let ours = HashSet::<_>::from_iter(seen.nodes.iter().map(|node| node.name));
        let partitions = |of_ours: bool| -> HashSet<&'a str> {
            let nodes = seen.slurm.nodes.iter().filter(|(name, _)| ours.contains(name.as_str()) == of_ours);
            nodes.flat_map(|(_, node)| node.partitions.split(',')).collect()
        };
        let theirs = partitions(false);
        let (shared, only_ours) = partitions(true).into_iter().partition(|name| theirs.contains(name));
        Reach { only_ours, shared, our_nodes: hostlist::compress_sorted(ours) }
    }

    /// How to keep a job off our nodes without keeping it off the site's.
    fn restraint_for(&self, job: &Job, excludes_nodes: bool) -> Option<Restraint> {
        let partitions = || job.partition.split(',');
        if partitions().all(|name| self.only_ours.contains(name)) {
            return Some(Restraint::Held);
        }
        let reaches_ours =
            partitions().any(|name| self.only_ours.contains(name) || self.shared.contains(name));
        (reaches_ours && !job.constrained && !excludes_nodes).then_some(Restraint::KeptOff)
    }
}

/// `refused` has the jobs that Slurm placed and that got no VM in this round, for want of money. A heterogeneous job
/// is there under its first component.
pub fn follow(
    seen: &Snapshot,
    supply: &Supply,
    refused: Vec<(JobId, Restraint)>,
    lost_a_node: &JobRecords,
    records: &mut Restraints,
    draft: &mut Draft,
) -> Steps {
    let reach = if seen.spent.is_empty() { Reach::default() } else { Reach::of(seen) };
    for (partition, access) in seen.spent.access_changes(seen.slurm, &reach.only_ours) {
        draft.set_access(partition, access);
    }
    let mut left =
        budget::left_of_the_hour(seen.config, &seen.observed.spending, |it| supply[it].committed());
    let (mut steps, mut before, refused) =
        (Steps::new(), std::mem::take(records), BTreeMap::from_iter(refused));
    let mut jobs = Vec::from_iter(seen.slurm.jobs.iter().filter(|job| job.state != JobState::Ended));
    jobs.sort_by_key(|job| job.id);
    for job in jobs {
        let refusal = refused.get(&job.leader.unwrap_or(job.id)).cloned();
        let known = before.remove(&job.id).or_else(|| match JobComment::read(&job.admin_comment).kind()? {
            NoteKind::Held => Some(Restraint::Held),
            NoteKind::KeptOff => Some(Restraint::KeptOff),
            NoteKind::Waiting => None,
        });
        let excludes_nodes = seen.slurm.jobs_that_exclude_nodes.contains(&job.id);
        let is_free = job.state == JobState::Pending && !job.is_held();
        let wanted = match (seen.spent.cap_of(job), refusal, known.clone()) {
            (Some(cap), _, Some(Restraint::KeptOff)) => Some((Restraint::KeptOff, cap.clone())),
            // A job that has started is never touched, and a hold that came too late is taken back.
            _ if job.state == JobState::Running => None,
            (Some(cap), _, Some(_)) => Some((Restraint::Held, cap.clone())),
            (Some(cap), Some(_), None) => {
                Some((reach.restraint_for(job, excludes_nodes).unwrap_or(Restraint::Held), cap.clone()))
            }
            (Some(cap), None, None) => {
                reach.restraint_for(job, excludes_nodes).filter(|_| is_free).map(|it| (it, cap.clone()))
            }
            (None, Some(over), _) | (None, None, Some(over @ Restraint::OverTheCap { .. })) => {
                let (step, record) = follow_cap(seen, job, over, &mut left);
                steps.insert(job.id, step);
                records.extend(record.map(|record| (job.id, record)));
                continue;
            }
            (None, None, Some(known)) if seen.spent.is_in_doubt => {
                steps.insert(job.id, (JobComment::read(&job.admin_comment).note, Vec::new()));
                records.insert(job.id, known);
                continue;
            }
            (None, None, _) => None,
        };
        let was_kept_off = known == Some(Restraint::KeptOff);
        match (wanted, known) {
            (Some((Restraint::KeptOff, cap)), _) => {
                // It has been placed and refused if our nodes are more than they were, or its owner has changed the list.
                let is_due = !excludes_nodes || lost_a_node.contains_key(&job.id);
                let exclude = (is_free && is_due).then(|| JobUpdate::Exclude(reach.our_nodes.clone()));
                steps.insert(job.id, (Some(notes::of(NoteKind::KeptOff, &cap)), Vec::from_iter(exclude)));
                records.insert(job.id, Restraint::KeptOff);
            }
            (Some((restraint, cap)), _) => {
                steps.insert(job.id, hold(job, &cap));
                records.insert(job.id, restraint);
            }
            (None, Some(known)) => {
                let updates = lifting(job, &known, excludes_nodes);
                // Slurm lets only a pending job's list be changed, and this one may yet be requeued.
                let keeps_its_list = was_kept_off && excludes_nodes && job.state != JobState::Pending;
                let is_undone = updates.is_empty() || job.state == JobState::Running;
                records.extend((keeps_its_list || !is_undone).then_some((job.id, known)));
                steps.insert(job.id, (None, updates));
            }
            (None, None) => {}
        }
    }
    steps
}

fn hold(job: &Job, cause: &impl std::fmt::Display) -> (Option<Note>, Vec<JobUpdate>) {
    let hold = (job.state == JobState::Pending && !job.is_held()).then_some(JobUpdate::HoldAsAdmin);
    (Some(notes::of(NoteKind::Held, cause)), Vec::from_iter(hold))
}

/// What still has to be undone.
fn lifting(job: &Job, restraint: &Restraint, excludes_nodes: bool) -> Vec<JobUpdate> {
    match restraint {
        Restraint::KeptOff if job.state == JobState::Pending && excludes_nodes => {
            // Slurm holds a job for which too few nodes are left.
            let release = (job.reason == "BadConstraints").then_some(JobUpdate::Release);
            [JobUpdate::Exclude(String::new())].into_iter().chain(release).collect()
        }
        Restraint::KeptOff => Vec::new(),
        // It was requeued, and need not sit out the two minutes that follow.
        Restraint::OverTheCap { .. } if job.is_held_by_admin() => {
            vec![JobUpdate::StartNow, JobUpdate::Release]
        }
        _ if job.is_held_by_admin() || job.state == JobState::Running => vec![JobUpdate::Release],
        _ => Vec::new(),
    }
}

/// Holds a job until the cluster's hourly cap has room for its VMs, of which `left` is what earlier jobs leave.
fn follow_cap(
    seen: &Snapshot,
    job: &Job,
    mut restraint: Restraint,
    left: &mut Option<f64>,
) -> ((Option<Note>, Vec<JobUpdate>), Option<Restraint>) {
    let Restraint::OverTheCap { vms, left: left_then, released } = &mut restraint else {
        return (Default::default(), None);
    };
    let (needs, limit) =
        (budget::cost_of(seen.config, &seen.observed.spending, vms), seen.config.budget.per_hour);
    if let (Some((left, limit)), None) = (left.zip(limit), *released) {
        // With the whole cap free, Slurm may choose cheaper nodes, so a job that seems too dear gets one more try.
        let is_worth_a_try = left >= needs || (left >= limit && *left_then < limit);
        if !is_worth_a_try || job.state != JobState::Pending {
            let cap = Cap::Hourly { node_set: None, limit };
            let never = (needs > limit)
                .then(|| format!("; its nodes cost {needs:.2}, so it must shrink or the budget rise"));
            return (hold(job, &format!("{cap}{}", never.unwrap_or_default())), Some(restraint));
        }
    }
    let since = *released.get_or_insert(seen.now);
    let is_to_be_placed = job.state == JobState::Pending && seen.now.since(since) < TIME_TO_BE_PLACED;
    *left = left.map(|left| if is_to_be_placed { left - needs } else { left });
    let updates = lifting(job, &restraint, false);
    let is_over = !is_to_be_placed && updates.is_empty();
    ((None, updates), (!is_over).then_some(restraint))
}
