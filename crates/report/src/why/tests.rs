use anyhow::Result;
use azbatch_core::config::Config;
use azbatch_core::genconf::Leaving;
use azbatch_core::model::event::{EventKind, JobRun};
use azbatch_core::model::reasons::{Cap, Failure, Wait};
use azbatch_state::history::History;
use azbatch_state::ledger::Liveness;
use jiff::tz::TimeZone;

use super::story::{entries, tidy};
use super::{Present, Subject};
use crate::script::{Script, minute, run, vm};
use crate::test_config;
use azbatch_core::model::ledger::{Cause, Cooldown, JobRecord, JobStage, Ledger, NodeRecord};
use azbatch_core::model::{BadInput, Counts, Job, JobState, Node, Power};

fn resize(pool: &str) -> EventKind {
    EventKind::Resizing {
        pools: vec![pool.into()],
        from: Counts::default(),
        to: Counts { spot: 1, dedicated: 0 },
    }
}

/// Job 7's first VM fails and its second serves. Job 17 waits on the other pool.
fn first_boots() -> Script {
    let mut script = Script::default();
    script.requested(1, "a-0", 7).at(1, resize("a")).appeared("a2");
    script.at(
        3,
        EventKind::VmFailed {
            vm: vm("a2"),
            node: None,
            reason: Failure::Error { message: "exit 32".into() },
        },
    );
    script.at(
        4,
        EventKind::StartTaskOutput { vm: vm("a2"), output: "mounting\n\x1b[31mno such share\n".into() },
    );
    script.appeared("a5").appeared("a6").ready(7, "a5").serves(7, "a5", "a-0");
    script.ran(7, "a-0", (8, 10), "cpu=1").ran(7, "a-0", (8, 10), "cpu=1").gone(25, "a5");
    script.requested(2, "b-0", 17).at(2, resize("b")).appeared("b3").serves(5, "b3", "b-0");
    script
}

/// Job 8 comes later.
fn history() -> Script {
    let mut script = first_boots();
    script.requested(30, "a-0", 8).at(30, resize("a"));
    script
}

fn tell(subject: Subject, whole: bool, ledger: impl Fn(&Config) -> Ledger, jobs: Vec<Job>) -> Result<String> {
    tell_from(&history(), subject, whole, ledger, jobs)
}

fn tell_from(
    script: &Script,
    subject: Subject,
    whole: bool,
    ledger: impl Fn(&Config) -> Ledger,
    jobs: Vec<Job>,
) -> Result<String> {
    let dir = tempfile::tempdir().unwrap();
    History::new(dir.path()).append(&script.events()).unwrap();
    let config = test_config(dir.path(), "");
    let nodes = [("a-0".into(), Node { power: Power::PoweringUp, ..Node::default() })].into();
    let present = Present {
        config: &config,
        ledger: &ledger(&config),
        nodes: Some(nodes),
        jobs: Some(jobs),
        left: Leaving::default(),
        liveness: Liveness { running: true, last_round: None },
        now: minute(31),
    };
    let mut text = Vec::new();
    present.story(subject, whole)?.write_text(&mut text, &TimeZone::UTC)?;
    Ok(String::from_utf8(text)?)
}

fn resizing(_: &Config) -> Ledger {
    let mut ledger = Ledger::default();
    let waiting = NodeRecord {
        asked: minute(30),
        waiting: Some(Wait::Allocation { source: "a".into(), until: minute(35), then: None }),
        ..NodeRecord::default()
    };
    ledger.nodes.insert("a-0".into(), waiting);
    ledger
}

#[test]
fn a_job_that_slurm_has_forgotten_has_its_own_story_and_nobody_elses() {
    let expected = "\
1970-01-01 (UTC)
00:01:00        +0s  Slurm asked for a-0 for job 7
00:01:00        +0s  resize of a: spot VMs from 0 to 1
00:02:00        +1m  VM a2 is booting in a (Standard_F8s_v2, spot)
00:03:00        +2m  VM a2 failed: exit 32
00:04:00        +3m  the start task of VM a2 wrote:
                     | mounting
                     |  [31mno such share
00:05:00        +4m  VM a5 is booting in a (Standard_F8s_v2, spot)
00:07:00        +6m  VM a5 is ready
00:07:00        +6m  a-0 is bound to VM a5 of a
00:07:00        +6m  a-0 registered with Slurm
00:10:00        +9m  job 7 ran on a-0 for 2m
00:25:00       +24m  VM a5 is gone
                     `slurm-azbatch node logs VM` shows all that a start task wrote

Now:  job 7 has ended
";
    assert_eq!(tell(Subject::JobId(7), false, resizing, Vec::new()).unwrap(), expected);
}

#[test]
fn a_nodes_story_starts_at_its_last_request_and_ends_with_the_next_timer() {
    let expected = "\
1970-01-01 (UTC)
00:30:00        +0s  Slurm asked for a-0 for job 8
00:30:00        +0s  resize of a: spot VMs from 0 to 1

Now:  a-0 is waiting for Azure to allocate a VM in pool a
Next: at 00:35:00 (in 4m), if a has given no VM, the job is moved if other nodes can take it, or else waits on
";
    let node = || Subject::Node("a-0".into());
    assert_eq!(tell(node(), false, resizing, Vec::new()).unwrap(), expected);
    assert!(tell(node(), true, resizing, Vec::new()).unwrap().contains("job 7 ran on a-0"));
}

#[test]
fn a_job_that_joins_a_booting_node_shares_its_story() {
    let job = Job { id: 9, state: JobState::Configuring, nodes: vec!["a-0".into()], ..Job::default() };
    let story = tell(Subject::JobId(9), false, resizing, vec![job]).unwrap();
    assert!(
        story.contains("a-0 for job 8")
            && story.contains("waiting for Azure to allocate a VM in pool a (a-0)"),
        "{story}"
    );
    assert!(!story.contains("job 7"), "{story}");
}

#[test]
fn a_job_keeps_the_story_of_a_boot_that_it_shared() {
    let story = |submitted, listed: Option<JobState>| {
        let mut script = first_boots();
        let recorded = JobRun { submitted: Some(minute(submitted)), ..run(9, "a-0", (9, 12), "cpu=1") };
        if listed != Some(JobState::Running) {
            script.at(12, EventKind::JobRan(recorded)).requested(30, "a-0", 8);
        }
        let job = |state| Job {
            id: 9,
            state,
            nodes: vec!["a-0".into()],
            submitted: minute(submitted),
            started: Some(minute(9)),
            ..Job::default()
        };
        tell_from(&script, Subject::JobId(9), false, resizing, Vec::from_iter(listed.map(job))).unwrap()
    };
    for listed in [Some(JobState::Running), Some(JobState::Ended), None] {
        let shared = story(3, listed);
        for part in ["a-0 for job 7", "submitted job 9", "VM a2 failed", "a-0 registered"] {
            assert_eq!(shared.matches(part).count(), 1, "{part:?} in {shared}");
        }
        assert!(!shared.contains("job 7 ran") && !shared.contains("job 8"), "{shared}");
        let latecomer = story(8, listed);
        assert!(!latecomer.contains("is booting") && !latecomer.contains("registered"), "{latecomer}");
    }
}

#[test]
fn a_job_that_ended_after_its_node_came_up_need_not_have_run() {
    let (mut script, waited) = (history(), run(9, "a-0", (1, 8), "cpu=1"));
    script.at(8, EventKind::JobNeverRan(waited.clone())).at(9, EventKind::JobRan(waited));
    let story = tell_from(&script, Subject::JobId(9), false, resizing, Vec::new()).unwrap();
    assert!(story.contains("job 9 ended while it waited for a-0") && !story.contains("ran on"), "{story}");
}

#[test]
fn a_pending_job_is_told_when_its_pool_is_tried_again() {
    let cooling = |_: &Config| {
        let mut ledger = Ledger::default();
        let cooldown = Cooldown {
            since: minute(30),
            until: minute(40),
            cause: Cause::Capacity,
            reason: Failure::Error { message: "sold out".into() },
        };
        ledger.sources.entry("b".into()).or_default().cooldown = Some(cooldown);
        ledger
    };
    let job = Job { id: 9, partition: "q,p".into(), reason: "Resources".into(), ..Job::default() };
    let story = tell(Subject::JobId(9), false, cooling, vec![job]).unwrap();
    assert!(
        story.ends_with("Next: at 00:40:00 (in 9m), b is tried again; it failed with: sold out\n"),
        "{story}"
    );
}

#[test]
fn a_note_whose_cause_has_gone_is_told_as_past() {
    let admin_comment = "site=7 azbatch: the budget is reached".to_owned();
    let job =
        Job { id: 9, partition: "p".into(), reason: "Dependency".into(), admin_comment, ..Job::default() };
    let story = tell(Subject::JobId(9), false, resizing, vec![job]).unwrap();
    assert!(story.contains("is pending (Dependency); it was last told: the budget is reached\n"), "{story}");
}

fn spent(_: &Config) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.sources.entry("a".into()).or_default().capped =
        Some(Cap::Monthly { node_set: Some("a".into()), limit: 8.0 });
    ledger
}

fn pending(reason: &str) -> Job {
    Job { id: 9, partition: "p".into(), reason: reason.into(), ..Job::default() }
}

#[test]
fn a_note_is_the_cause_only_of_a_wait_that_we_can_have_caused() {
    let is_cause = |job: Job, note: &str| {
        let job = Job { admin_comment: format!("azbatch: {note}"), ..job };
        let story = tell(Subject::JobId(9), false, spent, vec![job]).unwrap();
        assert!(story.contains(&format!(": {note}\n")), "{story}");
        !story.contains("it was last told")
    };
    let delayed = |restarts, minutes: i64| Job {
        restarts,
        submitted: minute(30),
        eligible: Some(minute(30 + minutes)),
        ..pending("BeginTime")
    };
    for job in [pending("Resources"), pending("ReqNodeNotAvail, UnavailableNodes:a-0"), delayed(1, 2)] {
        assert!(is_cause(job, "no money"));
    }
    assert!(is_cause(Job { reason: "Cleaning".into(), ..delayed(1, 2) }, "no money"));
    for job in [pending("Dependency"), pending("JobHeldUser"), delayed(0, 2), delayed(1, 600)] {
        assert!(!is_cause(job, "no money"));
    }
}

#[test]
fn a_note_is_the_cause_of_a_hold_that_we_placed() {
    let held = |_: &Config| {
        let (at, reason) = (minute(30), Failure::Evicted);
        let record = JobRecord {
            evictions: 0,
            stage: JobStage::Held,
            at,
            reason,
            restarts: 0,
            over_quota: Vec::new(),
        };
        Ledger { jobs: [(9, record)].into(), ..Ledger::default() }
    };
    let job = Job { admin_comment: "azbatch: no quota".into(), ..pending("JobHeldUser") };
    let story = tell(Subject::JobId(9), false, held, vec![job]).unwrap();
    assert!(story.contains("is pending (JobHeldUser): no quota\n"), "{story}");
}

#[test]
fn a_step_on_another_day_has_its_date() {
    let job = Job { eligible: Some(minute(3 * 1440)), ..pending("BeginTime") };
    let story = tell(Subject::JobId(9), false, spent, vec![job]).unwrap();
    assert!(story.contains("Next: at 1970-01-04 00:00:00 (in "), "{story}");
    let month = story.lines().last().unwrap();
    assert!(month.starts_with("Next: at 1970-02-01 00:00:00 (in ") && month.contains("a buys"), "{story}");
}

#[test]
fn a_job_that_must_be_changed_is_not_left_to_the_scheduler() {
    for reason in ["DependencyNeverSatisfied", "PartitionTimeLimit"] {
        let story = tell(Subject::JobId(9), false, resizing, vec![pending(reason)]).unwrap();
        assert!(story.contains("Next: it cannot start until") && !story.contains("scheduler"), "{story}");
    }
}

#[test]
fn a_job_that_no_longer_fits_is_told_so_and_no_other_node_is_blamed() {
    let dir = tempfile::tempdir().unwrap();
    let config = &test_config(dir.path(), "");
    let next = |reason: &str, left| {
        let drained = Node { drained: true, reason: Some("bad disk".into()), ..Node::default() };
        let (nodes, liveness) =
            (Some([("a-0".into(), drained)].into()), Liveness { running: true, last_round: None });
        let present = Present {
            config,
            ledger: &Ledger::default(),
            nodes,
            jobs: None,
            left,
            liveness,
            now: minute(31),
        };
        let (_, steps) = present.outlook_of_job(Some(&pending(reason)));
        steps.into_iter().map(|step| step.text).collect::<Vec<_>>().join("\n")
    };
    let none = Leaving::default;
    for (reason, left, cause) in [
        ("BadConstraints", none(), "no nodes with the features"),
        ("PartitionNodeLimit", none(), "number of nodes"),
        ("PartitionConfig", none(), "more than its partition has"),
        ("ReqNodeNotAvail, UnavailableNodes:a-4", none(), "a-4 unavailable"),
        ("Resources", Leaving { dropped_nodes: ["a-4".into()].into(), ..none() }, "it asks for a-4"),
        ("Resources", Leaving { partitions: ["p".into()].into(), ..none() }, "p has left the config"),
    ] {
        let told = next(reason, left);
        assert!(told.contains(cause) && !told.contains('\n') && !told.contains("a-0"), "{told}");
    }
    for reason in ["Resources", "ReqNodeNotAvail, UnavailableNodes:a-[0,4]"] {
        assert!(next(reason, none()).contains("no job goes to a-0"));
    }
}

#[test]
fn a_job_that_ended_before_its_node_was_seen_to_register_is_told_after_that() {
    let node = || "a-0".to_owned();
    let bound =
        EventKind::Bound { vm: vm("a0"), node: node(), address: None, cpus: 8, memory_mib: 1, gpus: 0 };
    let mut script = Script::default();
    script
        .at(1, bound)
        .ran(7, "a-0", (2, 2), "cpu=1")
        .at(3, EventKind::Registered { vm: vm("a0"), node: node() });
    let told: Vec<_> = entries(&tidy(script.events())).into_iter().map(|entry| entry.event).collect();
    assert_eq!(told, ["bound", "registered", "job_ran"]);
}

#[test]
fn an_unknown_job_or_node_is_bad_input() {
    for subject in [Subject::JobId(1), Subject::Node("a-4".into()), Subject::Node(String::new())] {
        assert!(tell(subject, false, resizing, Vec::new()).unwrap_err().is::<BadInput>());
    }
}
