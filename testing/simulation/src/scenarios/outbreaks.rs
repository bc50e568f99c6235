//! Many nodes fall sick at once.

use azbatch_core::model::reasons::Halt;
use batch_sim::BootFault;

use super::*;
use crate::outside::DEFAULT_SUSPEND_TIME;

/// Eleven idle nodes, all sick, so that three may be replaced at a time.
fn outbreak() -> Scenario {
    let mut setup = Setup::new("[pools.a]\nbatch = 'east'\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 11");
    setup.slurm.suspend_time = DEFAULT_SUSPEND_TIME;
    let mut run = Scenario::new(setup);
    let job = run.start(sbatch(11));
    (0..11).for_each(|nth| run.happen(FaultDrains(format!("a-{nth}"), "health: /shared does not answer")));
    run.pass(minutes(1));
    assert_eq!(sick_vms_left(&run), 11, "they have a job");
    run.happen(Cancel(job));
    run
}

fn sick_vms_left(run: &Scenario) -> usize {
    run.outside().azure.all_vms()[..11].iter().filter(|vm| vm.departure.is_none()).count()
}

fn halts(run: &Scenario, wanted: Halt) -> usize {
    run.events(|event| matches!(event, EventKind::ReplacingHalted { reason, .. } if *reason == wanted))
}

#[test]
fn while_new_vms_fail_too_only_a_fifth_are_replaced_and_the_rest_go_after_suspend_time() {
    let mut run = outbreak();
    run.happen(BadBoots(a(), BootFault::StartTaskFails, 100));
    run.happen(Kill { after_calls: 40, down_for: seconds(5) });
    run.submit(sbatch(1));
    run.pass(minutes(12));
    assert_eq!(
        (sick_vms_left(&run), halts(&run, Halt::AtTheCap), halts(&run, Halt::ReplacementsFail)),
        (8, 1, 1)
    );
    run.pass(minutes(6));
    assert_eq!(sick_vms_left(&run), 0);
    run.finish();
}

#[test]
fn each_new_vm_that_registers_lets_another_sick_one_go() {
    let mut run = outbreak();
    (0..11).for_each(|_| _ = run.submit(sbatch(1)));
    run.within(minutes(14), |outside| outside.azure.all_vms()[..11].iter().all(|vm| vm.departure.is_some()));
    assert_eq!(halts(&run, Halt::ReplacementsFail), 0);
    run.finish();
}
