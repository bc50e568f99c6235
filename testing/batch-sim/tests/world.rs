//! The model's rules, and each switch in both positions.

use std::time::Duration;

use batch_sim::*;

const MINUTE: Duration = Duration::from_secs(60);

fn world(switches: Switches) -> (World, PoolKey) {
    let mut world = World::new(1, switches, Timing { jitter: 0.0, ..Timing::realistic() });
    let account = world.add_account(Account::new("test"));
    let pool = world.add_pool(account, PoolSpec::new("a", "Standard_F8s_v2").with_start_task("true"));
    (world, pool)
}

fn grown(switches: Switches, dedicated: u32, spot: u32) -> (World, PoolKey) {
    let (mut world, pool) = world(switches);
    grow(&mut world, pool, dedicated, spot);
    (world, pool)
}

fn grow(world: &mut World, pool: PoolKey, dedicated: u32, spot: u32) {
    world.resize(pool, Resize::to(dedicated, spot), None).unwrap();
    world.advance_by(2 * MINUTE);
}

fn remove_first(world: &mut World, pool: PoolKey) {
    let id = world.vms(pool).next().unwrap().id.clone();
    world.remove_nodes(pool, &[id], None).unwrap();
}

fn errors(world: &World, pool: PoolKey) -> Vec<&str> {
    world.pool(pool).resize_errors.iter().map(|error| error.code).collect()
}

#[test]
fn a_pool_is_steady_before_its_vms_are_ready() {
    let (mut world, pool) = world(Switches::default());
    world.resize(pool, Resize::to(1, 0), None).unwrap();
    let etag = world.pool(pool).etag();
    let mut states = Vec::new();
    while let Some(next) = world.next_event() {
        world.advance_to(next);
        assert!(world.pool(pool).is_steady());
        states.push(world.vm(VmKey(0)).state.as_str());
    }
    assert_eq!(states, ["creating", "starting", "waitingforstarttask", "idle"]);
    assert_eq!(world.pool(pool).etag(), etag);
}

#[test]
fn a_lowered_target_is_recorded_as_batchs_choice_and_a_named_removal_is_not() {
    let (mut world, pool) = grown(Switches::default(), 4, 0);
    remove_first(&mut world, pool);
    world.advance_by(MINUTE);
    assert_eq!(world.chosen_by_batch().count(), 0);
    grow(&mut world, pool, 1, 0);
    assert_eq!((world.chosen_by_batch().count(), world.pool(pool).vm_count()), (2, 1));
}

#[test]
fn a_removal_takes_at_most_a_hundred_ids() {
    let (mut world, pool) = grown(Switches::default(), 101, 0);
    let ids: Vec<String> = world.vms(pool).map(|vm| vm.id.clone()).collect();
    assert_eq!(world.remove_nodes(pool, &ids, None).unwrap_err().status, 400);
    assert_eq!(world.remove_nodes(pool, &ids[1..], None), Ok(()));
}

#[test]
fn quota_is_shared_by_an_accounts_pools() {
    let (mut world, first) = grown(Switches::default(), 2, 0);
    let account = world.pool(first).account;
    let second = world.add_pool(account, PoolSpec::new("b", "Standard_F8s_v2"));
    let quota = &mut world.account_mut(account).quota;
    (quota.dedicated_cores, quota.spot_cores) = (30, 0);
    grow(&mut world, second, 2, 1);
    assert_eq!(world.pool(second).vm_count(), 1);
    assert_eq!(errors(&world, second), ["AccountCoreQuotaReached", "AccountLowPriorityCoreQuotaReached"]);
}

#[test]
fn time_spent_preempted_is_not_billed() {
    let (mut world, pool) = grown(Switches::default(), 0, 1);
    let before = world.billed(pool);
    world.evict(VmKey(0));
    world.advance_by(10 * MINUTE);
    assert_eq!((world.billed(pool), world.pool(pool).current().spot), (before, 1));
    world.restore(VmKey(0));
    world.advance_by(MINUTE);
    assert_eq!((world.billed(pool), world.vm(VmKey(0)).state), (before + MINUTE, VmState::Idle));
}

#[test]
fn spoiled_boots_come_in_the_order_given() {
    let (mut world, pool) = world(Switches::default());
    for fault in [BootFault::Unusable, BootFault::StartTaskFails, BootFault::StartTaskHangs] {
        world.fail_boots(pool, fault, 1);
    }
    world.fail_boots(pool, BootFault::Slow(10 * MINUTE), 1);
    grow(&mut world, pool, 5, 0);
    let states: Vec<_> = world.vms(pool).map(|vm| vm.state.as_str()).collect();
    assert_eq!(states, ["unusable", "starttaskfailed", "waitingforstarttask", "starting", "idle"]);
}

#[test]
fn an_api_fault_hits_only_what_it_names_and_then_ends() {
    let (mut world, pool) = world(Switches::default());
    let account = world.pool(pool).account;
    world.inject(ApiFault::new(Failure::Hang).on(Operation::Resize).after(1).lasting(MINUTE));
    assert_eq!(world.next_failure(account, Operation::GetPool), None);
    assert_eq!(world.next_failure(account, Operation::Resize), None);
    assert_eq!(world.next_failure(account, Operation::Resize), Some(Failure::Hang));
    world.advance_by(MINUTE);
    assert_eq!(world.next_failure(account, Operation::Resize), None);
}

#[test]
fn an_omitted_target_stays_or_becomes_zero() {
    for (omitted_target_becomes_zero, spot) in [(false, 2), (true, 0)] {
        let (mut world, pool) = grown(Switches { omitted_target_becomes_zero, ..Switches::default() }, 1, 2);
        let request = Resize { target: PerPriority { dedicated: Some(1), spot: None }, timeout: None };
        world.resize(pool, request, None).unwrap();
        assert_eq!(world.pool(pool).target.spot, spot);
    }
}

#[test]
fn a_removal_moves_the_target_in_one_of_three_ways() {
    use TargetAfterRemoval::*;
    for (target_after_removal, target) in [(TargetMinusN, 4), (CurrentMinusN, 2), (Unchanged, 5)] {
        let (mut world, pool) = world(Switches { target_after_removal, ..Switches::default() });
        world.set_capacity(pool, Some(3));
        grow(&mut world, pool, 5, 0);
        remove_first(&mut world, pool);
        assert_eq!(world.pool(pool).target.dedicated, target);
    }
}

#[test]
fn an_unknown_id_is_refused_fails_later_or_is_ignored() {
    for (unknown_node, accepted, codes, left) in [
        (UnknownNode::Refused, false, vec![], 1),
        (UnknownNode::FailsLater, true, vec!["RemoveNodesFailed"], 1),
        (UnknownNode::Ignored, true, vec![], 0),
    ] {
        let (mut world, pool) = grown(Switches { unknown_node, ..Switches::default() }, 1, 0);
        let ids = [world.vm(VmKey(0)).id.clone(), "nobody".to_owned()];
        assert_eq!(world.remove_nodes(pool, &ids, None).is_ok(), accepted);
        world.advance_by(MINUTE);
        assert_eq!((errors(&world, pool), world.pool(pool).vm_count()), (codes, left));
    }
}

#[test]
fn a_busy_pool_answers_409_with_the_chosen_code() {
    for (busy_code, code) in
        [(BusyCode::PoolBeingResized, "PoolBeingResized"), (BusyCode::Unlisted, "PoolNotSteady")]
    {
        let (mut world, pool) = world(Switches { busy_code, ..Switches::default() });
        world.resize(pool, Resize::to(1, 0), None).unwrap();
        let error = world.resize(pool, Resize::to(2, 0), None).unwrap_err();
        assert_eq!((error.status, error.code), (409, code));
    }
}

#[test]
fn vms_may_come_in_waves_and_without_an_address_while_the_count_stands_still() {
    let (mut world, pool) = world(Switches { waves: true, late_address: true, ..Switches::default() });
    world.resize(pool, Resize::to(6, 0), None).unwrap();
    world.advance_by(Duration::from_secs(30));
    let addressed: Vec<bool> = world.vms(pool).map(|vm| vm.shows_address).collect();
    assert_eq!((addressed, world.pool(pool).current().dedicated), (vec![true, true, false, false], 0));
}

#[test]
fn a_failed_resize_ends_at_once_or_at_its_timeout() {
    for (failure_waits_for_timeout, code) in [(false, "AllocationFailed"), (true, "AllocationTimedout")] {
        let (mut world, pool) = world(Switches { failure_waits_for_timeout, ..Switches::default() });
        world.set_capacity(pool, Some(0));
        grow(&mut world, pool, 1, 0);
        assert_eq!(world.pool(pool).is_steady(), !failure_waits_for_timeout);
        world.advance_by(14 * MINUTE);
        assert_eq!(errors(&world, pool), [code]);
    }
}

#[test]
fn a_spot_shortfall_is_always_filled_later_and_a_dedicated_one_may_be() {
    for (shortfall_filled_later, dedicated) in [(false, 0), (true, 1)] {
        let (mut world, pool) = world(Switches { shortfall_filled_later, ..Switches::default() });
        world.set_capacity(pool, Some(0));
        grow(&mut world, pool, 1, 1);
        world.set_capacity(pool, None);
        world.advance_by(2 * MINUTE);
        assert_eq!(world.pool(pool).current(), PerPriority { dedicated, spot: 1 });
    }
}

#[test]
fn a_restored_vm_keeps_its_identity_and_perhaps_its_address() {
    for restored_vm_changes_address in [false, true] {
        let (mut world, _) = grown(Switches { restored_vm_changes_address, ..Switches::default() }, 0, 1);
        let before = world.vm(VmKey(0)).clone();
        world.evict(before.key);
        world.restore(before.key);
        let after = world.vm(before.key);
        assert_eq!((&after.id, after.allocated), (&before.id, before.allocated));
        assert_eq!(after.address != before.address, restored_vm_changes_address);
    }
}

#[test]
fn a_stop_may_change_the_etag_and_may_be_refused_when_steady() {
    for on in [false, true] {
        let switches =
            Switches { stop_changes_etag: on, stop_refused_when_steady: on, ..Switches::default() };
        let (mut world, pool) = world(switches);
        assert_eq!(world.stop_resize(pool, None).is_err(), on);
        world.resize(pool, Resize::to(1, 0), None).unwrap();
        let etag = world.pool(pool).etag();
        world.stop_resize(pool, Some(&etag)).unwrap();
        assert_eq!(world.pool(pool).etag() != etag, on);
    }
}

#[test]
fn ids_and_addresses_may_be_reused_at_once() {
    for reuse_at_once in [false, true] {
        let (mut world, pool) = grown(Switches { reuse_at_once, ..Switches::default() }, 1, 0);
        remove_first(&mut world, pool);
        world.advance_by(MINUTE);
        grow(&mut world, pool, 1, 0);
        let [old, new] = world.all_vms() else { panic!("expected two VMs") };
        assert_eq!((old.id == new.id, old.address == new.address), (reuse_at_once, reuse_at_once));
        assert_ne!(old.allocated, new.allocated);
    }
}
