//! What has happened to a job or a node, pieced together from the history.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::outlook::Step;
use super::present::Present;
use super::repeats;
use crate::display::Stamp;
use crate::narrate::{counted, printable, sentence};
use crate::timeline::Timeline;
use azbatch_core::hostlist;
use azbatch_core::model::event::{Event, EventKind, JobRun};
use azbatch_core::model::ledger::Hook;
use azbatch_core::model::{BadInput, Job, JobId, JobState, Time, span};
use azbatch_state::checkpoint;
use azbatch_state::history::{Bookmark, History, Part};

/// A story has at most so many events, the latest. It bounds the memory for a node that ran for years.
const LONGEST_STORY: usize = 50_000;
/// Of more like events in a row, the text shows only the first and the last.
const LONGEST_RUN: usize = 6;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    JobId(JobId),
    Node(String),
}

/// The number of the job that the history knows as `display_id`, such as `7_2`.
pub fn recorded_job(history: &History, display_id: &str) -> Result<Option<JobId>> {
    let (field, mut job) = (format!("\"display_id\":\"{display_id}\""), None);
    history.search(
        &Bookmark::default(),
        &mut job,
        |_, part| part.may_hold(&field),
        |job, line| {
            if line.kind.starts_with("job_") && line.text.contains(&field) {
                *job = line.event().as_ref().and_then(run_in).map(|run| run.job).or(*job);
            }
        },
    )?;
    Ok(job)
}

fn run_in(event: &Event) -> Option<&JobRun> {
    match &event.kind {
        EventKind::JobRan(run) | EventKind::JobNeverRan(run) => Some(run),
        _ => None,
    }
}

#[derive(Debug, Serialize)]
pub struct Story {
    #[serde(flatten)]
    subject: Subject,
    at: Stamp,
    timeline: Vec<Entry>,
    /// How things stand.
    state: String,
    next: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub(super) struct Entry {
    at: Stamp,
    /// Its kind in the history.
    pub event: String,
    text: String,
    /// It is about a VM that failed just as an earlier one did. The text only counts those.
    #[serde(skip)]
    is_a_repeat: bool,
}

impl Present<'_> {
    /// A node's story starts at Slurm's last request for it, unless `whole` is set.
    pub fn story(&self, subject: Subject, whole: bool) -> Result<Story> {
        let job = match subject {
            Subject::JobId(id) => self.jobs().iter().find(|job| job.id == id),
            Subject::Node(_) => None,
        };
        let events = self.events(&subject, job, whole)?;
        let (state, next) = match &subject {
            Subject::JobId(id) if job.is_none() && events.is_empty() => {
                let slurm =
                    if self.jobs.is_some() { "Slurm does not know it" } else { "Slurm does not answer" };
                return Err(BadInput(format!("the history has no job {id}, and {slurm}")).into());
            }
            Subject::JobId(_) => self.outlook_of_job(job),
            Subject::Node(name) if events.is_empty() && !self.is_ours(name) => {
                let config = self.config.path.display();
                return Err(
                    BadInput(format!("{name:?} is neither a job's number nor a node of {config}")).into()
                );
            }
            Subject::Node(name) => self.outlook_of_node(name, &events),
        };
        let mut timeline = entries(&events);
        let recorded = events.iter().rev().find_map(run_in).filter(|_| matches!(subject, Subject::JobId(_)));
        let submission = job
            .map(|job| (job.submitted, &job.user, job.id, &job.partition))
            .or_else(|| recorded.and_then(|run| Some((run.submitted?, &run.user, run.job, &run.partition))));
        if let Some((submitted, user, id, partition)) = submission {
            // A requeue renews Slurm's time of submission, so an earlier one in the history goes first.
            let first = events.iter().filter_map(|event| submission_in(event, id)).min();
            let (event, text) = match first.is_none() && job.is_some_and(|job| job.restarts > 0) {
                true => ("job_requeued", format!("Slurm requeued {user}'s job {id} in {partition}")),
                false => ("job_submitted", format!("{user} submitted job {id} to {partition}")),
            };
            let submitted = first.unwrap_or(submitted);
            timeline.insert(0, Entry::new(submitted, event, text));
            if let Some(started) =
                job.filter(|job| job.state == JobState::Running).and_then(|job| job.started)
            {
                let at = after_registration(started, started, &registrations(&events));
                timeline.push(Entry::new(at, "job_started", format!("job {id} started")));
            }
            timeline.sort_by_key(|entry| entry.at.0);
        }
        Ok(Story { subject, at: Stamp(self.now), timeline, state, next })
    }

    fn events(&self, subject: &Subject, job: Option<&Job>, whole: bool) -> Result<Vec<Event>> {
        let mut timeline = match (subject, job.filter(|job| job.state == JobState::Configuring)) {
            (Subject::JobId(id), Some(job)) => {
                let asked =
                    job.nodes.iter().filter_map(|node| Some(self.ledger.nodes.get(node)?.asked)).min();
                Timeline::of_job(*id).with_nodes(&job.nodes, asked.unwrap_or(job.submitted))
            }
            (Subject::JobId(id), None) => Timeline::of_job(*id),
            (Subject::Node(name), _) => Timeline::of_nodes(std::slice::from_ref(name)),
        };
        let latest_only = matches!(subject, Subject::Node(_)) && !whole;
        let mut events = Vec::new();
        let known = checkpoint::read(&self.config.state_dir).bookmark;
        History::new(&self.config.state_dir).search(
            &known,
            &mut timeline,
            Timeline::wants,
            |timeline, line| {
                timeline.read(line);
                for event in timeline.take() {
                    if latest_only && matches!(event.kind, EventKind::Requested { .. }) {
                        events.clear();
                    } else if events.len() == LONGEST_STORY {
                        events.drain(..LONGEST_STORY / 2);
                    }
                    events.push(event);
                }
            },
        )?;
        if let Subject::JobId(_) = subject {
            let present =
                job.filter(|job| job.state != JobState::Ended).and_then(|job| JobRun::of(job, self.now));
            let recorded = || events.iter().rev().find_map(|event| Some((run_in(event)?.clone(), event.at)));
            let unrecorded =
                || job.and_then(|job| JobRun::of(job, self.now)).map(|run| (run.clone(), run.ended));
            if let Some((run, until)) =
                present.map(|run| (run, self.now)).or_else(recorded).or_else(unrecorded)
            {
                events.splice(..0, self.shared_events(&known, &run, until, &events)?);
            }
        }
        Ok(tidy(events))
    }

    /// What happened to those of a run's nodes that Slurm asked for on behalf of another job.
    fn shared_events(
        &self,
        known: &Bookmark,
        run: &JobRun,
        until: Time,
        own: &[Event],
    ) -> Result<Vec<Event>> {
        let Some(submitted) = run.submitted else { return Ok(Vec::new()) };
        let mut nodes: HashSet<_> = hostlist::expand(&run.nodes).unwrap_or_default().into_iter().collect();
        for node in own.iter().filter(|event| event.at >= submitted).flat_map(requested) {
            nodes.remove(node);
        }
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        // A node can have been on its way up for so long when the job came.
        let boot = self.config.sources().map(|source| source.allocation_timeout + source.boot_timeout).max();
        let since = submitted - boot.unwrap_or_default();
        let mut timeline = Timeline::of_job(run.job).with_nodes(&Vec::from_iter(nodes), since);
        let (mut events, mut asked) = (Vec::new(), HashSet::new());
        let wants = |_: &Timeline, part: Part| part.may_overlap(since, until);
        History::new(&self.config.state_dir).search(known, &mut timeline, wants, |timeline, line| {
            if (since..=until).contains(&line.at) {
                timeline.read(line);
                for event in timeline.take() {
                    // The name's earlier VM served others while this job was pending.
                    if requested(&event).iter().any(|node| asked.contains(node)) {
                        events.clear();
                        asked.clear();
                    }
                    asked.extend(requested(&event).iter().cloned());
                    events.push(event);
                }
            }
        })?;
        let registered = events.iter().rfind(|event| matches!(event.kind, EventKind::Registered { .. }));
        if registered.is_some_and(|event| event.at < submitted) {
            events.retain(|event| event.at >= submitted);
        }
        Ok(events)
    }
}

fn submission_in(event: &Event, id: JobId) -> Option<Time> {
    match &event.kind {
        EventKind::Requested { job, submitted, .. } => submitted.filter(|_| *job == Some(id)),
        _ => run_in(event).filter(|run| run.job == id)?.submitted,
    }
}

fn requested(event: &Event) -> &[String] {
    if let EventKind::Requested { nodes, .. } = &event.kind { nodes } else { &[] }
}

/// Puts events in order of time, and drops those that a crash has repeated or that add nothing.
pub(super) fn tidy(mut events: Vec<Event>) -> Vec<Event> {
    let (mut told, registrations) = (HashSet::new(), registrations(&events));
    events.retain_mut(|event| match &event.kind {
        EventKind::JobRan(run) => {
            event.at = after_registration(run.ended, run.started, &registrations);
            told.insert(format!("{} {}", run.job, run.started))
        }
        // A reconciler that starts later takes it for a run, which shares this key.
        EventKind::JobNeverRan(run) => {
            event.at = run.ended;
            told.insert(format!("{} {}", run.job, run.started))
        }
        EventKind::Called { hook: Hook::Resume, .. } => false,
        EventKind::VmAppeared { .. }
        | EventKind::VmReady { .. }
        | EventKind::Bound { .. }
        | EventKind::VmGone { .. } => told.insert(format!("{:?}", event.kind)),
        what => told.insert(format!("{} {what:?}", event.at)),
    });
    events.sort_by_key(|event| (event.at, run_in(event).is_some()));
    events
}

/// A short job can end before the reconciler sees its nodes registered, and Slurm cuts its times down to whole
/// seconds. Neither must put a step of the job that started at `started` before that registration.
fn after_registration(at: Time, started: Time, registrations: &[(Time, Time)]) -> Time {
    let served_it = |&&(bound, _): &&(Time, Time)| bound < started + Duration::from_secs(1);
    registrations.iter().filter(served_it).fold(at, |at, &(_, registered)| at.max(registered))
}

/// When each VM that registered was bound, and when it registered.
fn registrations(events: &[Event]) -> Vec<(Time, Time)> {
    let mut bound = HashMap::new();
    let mut registrations = Vec::new();
    for event in events {
        match &event.kind {
            EventKind::Bound { vm, .. } => drop(bound.insert(vm, event.at)),
            EventKind::Registered { vm, .. } => {
                registrations.extend(bound.remove(vm).map(|at| (at, event.at)))
            }
            _ => {}
        }
    }
    registrations
}

/// A job that ended while it waited for a VM is recorded as a run if no reconciler saw it wait.
pub(super) fn entries(events: &[Event]) -> Vec<Entry> {
    let mut waiting_since = HashMap::new();
    let (mut entries, repeats) = (Vec::new(), repeats::vms(events));
    for event in events {
        let mut entry = Entry::of(event);
        match &event.kind {
            EventKind::Requested { nodes, .. } => {
                waiting_since.extend(nodes.iter().map(|node| (node, event.at)))
            }
            EventKind::Bound { node, .. } => drop(waiting_since.remove(node)),
            EventKind::JobRan(run) => {
                let waited_for = |node| waiting_since.get(node).is_some_and(|&since| since >= run.started);
                if hostlist::expand(&run.nodes).unwrap_or_default().iter().any(waited_for) {
                    entry = Entry::of(&Event { at: event.at, kind: EventKind::JobNeverRan(run.clone()) });
                }
            }
            _ => {}
        }
        entry.is_a_repeat = repeats::vm_in(event).is_some_and(|vm| repeats.contains(vm));
        entries.push(entry);
    }
    entries
}

impl Entry {
    fn new(at: Time, event: &str, text: String) -> Entry {
        Entry { at: Stamp(at), event: event.into(), text, is_a_repeat: false }
    }

    fn of(event: &Event) -> Entry {
        let fields = serde_json::to_value(&event.kind).unwrap_or_default();
        Entry::new(event.at, fields["event"].as_str().unwrap_or_default(), sentence(event))
    }
}

impl Story {
    pub(super) fn without_history(job: &Job, now: Time, state: String, next: Vec<Step>) -> Story {
        let (Job { id, user, partition, .. }, entry) = (job, Entry::new);
        let mut timeline = vec![match job.restarts {
            0 => entry(job.submitted, "job_submitted", format!("{user} submitted job {id} to {partition}")),
            _ => entry(
                job.submitted,
                "job_requeued",
                format!("Slurm requeued {user}'s job {id} in {partition}"),
            ),
        }];
        let started = job.started.filter(|_| job.state == JobState::Running);
        timeline.extend(started.map(|at| entry(at, "job_started", format!("job {id} started"))));
        Story { subject: Subject::JobId(*id), at: Stamp(now), timeline, state, next }
    }

    pub fn write_text(&self, out: &mut dyn Write, zone: &TimeZone) -> io::Result<()> {
        let start = self.timeline.first().map_or(self.at.0, |first| first.at.0);
        let mut day = String::new();
        let (repeats, told): (Vec<_>, Vec<_>) = self.timeline.iter().partition(|entry| entry.is_a_repeat);
        for run in told.chunk_by(|a, b| a.event == b.event) {
            for (index, entry) in run.iter().enumerate() {
                if run.len() > LONGEST_RUN && (1..run.len() - 1).contains(&index) {
                    if index == 1 {
                        writeln!(out, "{:21}... and {} more like it", "", run.len() - 2)?;
                    }
                    continue;
                }
                let today = entry.at.local(zone, "%F (%Z)");
                if today != day {
                    writeln!(out, "{today}")?;
                    day = today;
                }
                let elapsed = format!("+{}", span(entry.at.0.since(start)));
                let mut lines = entry.text.lines().map(printable);
                writeln!(
                    out,
                    "{}  {elapsed:>9}  {}",
                    entry.at.local(zone, "%T"),
                    lines.next().unwrap_or_default()
                )?;
                lines.try_for_each(|line| writeln!(out, "{:21}| {line}", ""))?;
            }
        }
        if let count @ 1.. = repeats.iter().filter(|entry| entry.event == "vm_failed").count() {
            writeln!(out, "{:21}... and {} failed in the same way", "", counted(count, "more VM"))?;
        }
        if self.timeline.iter().any(|entry| entry.event == "start_task_output") {
            writeln!(out, "{:21}`slurm-azbatch node logs VM` shows all that a start task wrote", "")?;
        }
        if !self.timeline.is_empty() {
            writeln!(out)?;
        }
        match &self.subject {
            Subject::JobId(job) => writeln!(out, "Now:  job {job} {}", printable(&self.state))?,
            Subject::Node(node) => writeln!(out, "Now:  {node} {}", printable(&self.state))?,
        }
        for Step { at, text } in &self.next {
            let when = at.map(|at| {
                let today = at.local(zone, "%F") == self.at.local(zone, "%F");
                let time = at.local(zone, if today { "%T" } else { "%F %T" });
                format!("at {time} (in {}), ", span(at.0.since(self.at.0)))
            });
            writeln!(out, "Next: {}{}", when.unwrap_or_default(), printable(text))?;
        }
        Ok(())
    }
}
