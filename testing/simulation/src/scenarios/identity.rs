//! A name and its VM stay together.

use super::*;
use azbatch_core::model::ledger::{Hook, HookCall};

#[test]
fn hooks_for_a_busy_node_change_nothing() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(srun(1));
    let (before, at) = (run.node("a-0"), run.outside().now);
    for hook in [Hook::Resume, Hook::Resume, Hook::Suspend, Hook::ResumeFail] {
        run.0.outside_mut().slurm.calls.push(HookCall { hook, at, nodes: vec!["a-0".to_owned()], job: None });
    }
    run.pass(minutes(2));
    assert_eq!((run.node("a-0"), run.job(job).state, run.bought("a")), (before, JobState::Running, 1));
    run.finish();
}

#[test]
fn a_jobs_names_get_the_addresses_of_their_vms_together_and_before_they_register() {
    let mut run = Scenario::new(two_pools(""));
    run.submit(srun(2));
    run.within(minutes(3), |outside| outside.slurm.nodes.iter().any(|node| node.shown.address.is_some()));
    let mut addresses = ["a-0", "a-1"].map(|name| run.node(name).address.unwrap());
    addresses.sort();
    assert_eq!(addresses.to_vec(), run.vms("a").iter().map(|vm| vm.address).collect::<Vec<_>>());
    assert_eq!(run.node("a-0").power, Power::PoweringUp);
    run.finish();
}

#[test]
fn a_vm_that_takes_the_address_of_a_vanished_one_keeps_the_name_that_it_may_have_read() {
    let mut setup = two_pools("");
    setup.switches.reuse_at_once = true;
    let mut run = Scenario::new(setup);
    let job = run.submit(srun(1));
    run.within(minutes(5), |outside| outside.slurm.node("a-0").unwrap().shown.address.is_some());
    let address = run.node("a-0").address;
    run.happen(Kill { after_calls: 0, down_for: minutes(3) });
    run.happen(MuteAgents(1));
    run.happen(ToVm(0, VmFault::Vanishes));
    run.happen(LateVm(a()));
    run.pass(minutes(4));
    assert_eq!((run.node("a-0").address, run.bought("a")), (address, 2));
    let placeholders = run.outside().trace.text().matches("SetAddresses([127.255.255.254])").count();
    assert_eq!(placeholders, 1, "its address was taken away");
    run.runs_within(minutes(30), job);
    run.finish();
}
