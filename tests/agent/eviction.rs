//! What happens between Azure's notice and an eviction, a reboot, a redeployment or a termination.

use serde_json::json;
use testbed::{Slurm, stdout_of, wait_until};

use crate::rig::{EVENTS, Rig};

/// Notes each signal, and runs until the test lets it go.
const PATIENT_JOB: &str = "trap 'echo got URG' URG; trap 'echo got USR1' USR1; echo started
                           until [ -e /shared/finish ]; do sleep 0.2; done; true";

fn serve_notice(rig: &Rig, event_type: &str, vm: &str) {
    rig.metadata.serve("/metadata/instance/compute/name", "pool_3");
    let event =
        json!({ "EventId": "1", "EventType": event_type, "EventStatus": "Scheduled", "Resources": [vm] });
    rig.metadata.serve(EVENTS, json!({ "DocumentIncarnation": 2, "Events": [event] }));
}

fn announce(rig: &Rig, event_type: &str, vm: &str) {
    serve_notice(rig, event_type, vm);
    // The agent has dealt with one answer by the time that it asks for the next.
    let polls = rig.metadata.requests(EVENTS).len();
    wait_until("the agent has read the notice twice", || rig.metadata.requests(EVENTS).len() >= polls + 3);
}

fn a_notice_drains_the_node_and_signals_its_jobs_without_ending_them(slurm: Slurm) {
    let rig = Rig::new(slurm);
    rig.join(&[]);
    let listening = rig.start_job(PATIENT_JOB);
    rig.vm.write("/shared/step.sh", PATIENT_JOB);
    let with_step = rig.start_job("srun sh /shared/step.sh");
    let unaware = rig.start_job("echo started; until [ -e /shared/finish ]; do sleep 0.2; done");
    let mut srun = rig.cluster.head().command_as("alice", "srun");
    let mut srun =
        srun.args(["--nodelist=a-0", "--output=/shared/srun.out", "sh", "-c", PATIENT_JOB]).spawn().unwrap();
    let srun_output = || rig.vm.read("/shared/srun.out").unwrap_or_default();
    wait_until("srun's task has started", || srun_output().contains("started"));

    announce(&rig, "Preempt", "pool_4");
    announce(&rig, "Freeze", "pool_3");
    assert!(!rig.cluster.node("a-0").is("DRAIN"));

    announce(&rig, "Preempt", "pool_3");
    assert!(rig.cluster.wait_for_node("a-0", "DRAIN").get("Reason").starts_with("azbatch: eviction notice"));
    wait_until("all kinds of job have the signal", || {
        let outputs = [rig.cluster.job_output(listening), rig.cluster.job_output(with_step), srun_output()];
        outputs.iter().all(|output| output.contains("got URG"))
    });
    rig.vm.write("/shared/finish", "");
    rig.cluster.wait_for_job(with_step, "COMPLETED");
    assert!(srun.wait().unwrap().success());
    rig.cluster.wait_for_job(unaware, "COMPLETED");
    rig.cluster.wait_for_job(listening, "COMPLETED");
    assert_eq!(rig.cluster.job_output(listening), "started\ngot URG\n");
    assert!(!rig.service_log().contains("cannot signal"));
    assert!(rig.metadata.requests(EVENTS)[0].contains("metadata: true"));
}

#[test]
fn a_notice_drains_the_node_and_signals_its_jobs_on_slurm_22_05() {
    a_notice_drains_the_node_and_signals_its_jobs_without_ending_them(Slurm::Installed);
}

#[test]
fn a_notice_drains_the_node_and_signals_its_jobs_on_slurm_24_11() {
    a_notice_drains_the_node_and_signals_its_jobs_without_ending_them(Slurm::main());
}

#[test]
fn a_notice_sends_the_chosen_signal_and_keeps_an_administrators_drain() {
    let rig = Rig::new(Slurm::main());
    rig.join(&["--eviction-signal", "USR1"]);
    let job = rig.start_job(PATIENT_JOB);
    rig.update("a-0", &["State=DRAIN", "Reason=bad disk"]);
    announce(&rig, "Preempt", "pool_3");
    wait_until("the job has the signal", || rig.cluster.job_output(job).contains("got USR1"));
    assert!(rig.cluster.node("a-0").get("Reason").starts_with("bad disk"));
}

#[test]
fn a_dedicated_vm_is_drained_for_a_redeployment() {
    let rig = Rig::new(Slurm::main());
    stdout_of(rig.start_task(&[]).env("AZ_BATCH_NODE_IS_DEDICATED", "true"));
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
    serve_notice(&rig, "Redeploy", "pool_3");
    assert!(
        rig.cluster.wait_for_node("a-0", "DRAIN").get("Reason").starts_with("azbatch: redeployment notice")
    );
}

#[test]
fn a_notice_of_a_reboot_or_a_termination_drains_the_node_and_signals_nothing() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    let job = rig.start_job(PATIENT_JOB);
    for (event_type, word) in [("Reboot", "reboot"), ("Terminate", "termination")] {
        announce(&rig, event_type, "pool_3");
        // The notice still stands, so the node is drained again.
        rig.update("a-0", &["State=UNDRAIN"]);
        assert!(
            rig.cluster
                .wait_for_node("a-0", "DRAIN")
                .get("Reason")
                .starts_with(&format!("azbatch: {word} notice"))
        );
    }
    assert_eq!(rig.cluster.job_output(job), "started\n");
}
