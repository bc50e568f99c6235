//! Whether an account's quota has room for its pools at `max_nodes`.

use super::findings::Test;
use azbatch_azure::{Arm, BatchAccount};
use azbatch_core::config::NodeSet;
use azbatch_core::genconf::Hardware;
use azbatch_core::model::{Account, Priority};
use azbatch_core::shapes::VmSize;

/// Batch's cap on a pool with inter-node communication, where the subscription's own quota applies.
const MOST_COUPLED_IN_OWN_SUBSCRIPTION: u32 = 80;

pub(super) fn check(account: &Account, sets: &[(&NodeSet, &Hardware)], mut test: Test) {
    let Some(resource_id) = &account.resource_id else {
        return test.skip("only Azure Resource Manager knows it", "set the account's `resource_id`");
    };
    match Arm::new(account).and_then(|arm| arm.batch_account(resource_id)) {
        Ok(quota) => compare(&quota, sets, test),
        Err(error) => test
            .problem(error.to_string(), "correct `resource_id`, and use an `auth` that may read the account"),
    }
}

fn compare(quota: &BatchAccount, sets: &[(&NodeSet, &Hardware)], mut test: Test) {
    if quota.dedicated_cores.is_none() {
        test.skip("the subscription's own compute quota applies", "look it up with `az vm list-usage`");
        let most = MOST_COUPLED_IN_OWN_SUBSCRIPTION;
        for (set, _) in sets.iter().filter(|(set, it)| it.inter_node == Some(true) && set.max_nodes > most) {
            let message = format!("in such an account Batch caps {} at {most} VMs", set.name);
            test.problem(message, format!("lower its `max_nodes` to {most}"));
        }
    }
    let sized: Vec<_> =
        sets.iter().filter_map(|(set, hardware)| Some((*set, hardware.listed.as_ref()?))).collect();
    let mut against = |what: &str, limit: Option<u32>, priority, family: Option<&str>| {
        let in_family = |size: &VmSize| {
            family.is_none_or(|it| size.family.as_ref().is_some_and(|its| its.eq_ignore_ascii_case(it)))
        };
        let drawing: Vec<_> = sized
            .iter()
            .copied()
            .filter(|(set, size)| set.source.priority == priority && in_family(size))
            .collect();
        limit.inspect(|&limit| compare_one(what, limit, &drawing, &mut test));
    };
    against("dedicated", quota.dedicated_cores, Priority::Dedicated, None);
    against("spot", quota.spot_cores, Priority::Spot, None);
    for (family, &limit) in &quota.dedicated_cores_per_family {
        against(family, Some(limit), Priority::Dedicated, Some(family));
    }
    test.otherwise("it has room for every pool at once");
}

/// A pool that can never fill is a problem. Pools that cannot all fill at once may be meant so.
fn compare_one(what: &str, limit: u32, sets: &[(&NodeSet, &VmSize)], test: &mut Test) {
    let cores = |(set, size): &(&NodeSet, &VmSize)| u64::from(set.max_nodes) * u64::from(size.quota_cores);
    let too_large: Vec<_> = sets.iter().filter(|set| cores(set) > u64::from(limit)).collect();
    for &entry @ (set, size) in &too_large {
        test.problem(
            format!("{} needs {} cores, and the {what} quota is {limit}", set.name, cores(entry)),
            format!("ask Azure for more, or lower its `max_nodes` to {}", limit / size.quota_cores.max(1)),
        );
    }
    let total: u64 = sets.iter().map(cores).sum();
    if too_large.is_empty() && total > u64::from(limit) {
        let message = format!("the pools together need {total} cores, and the {what} quota is {limit}");
        test.warning(message, "ask Azure for more if they must all be full at once");
    }
}
