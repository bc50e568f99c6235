//! Whether an account's quota has room for its pools at `max_nodes`.

use std::collections::BTreeSet;

use super::findings::Test;
use azbatch_azure::Arm;
use azbatch_core::config::{Config, Source};
use azbatch_core::genconf::Hardware;
use azbatch_core::model::Account;
use azbatch_core::quota::{Quota, Shortfall};

/// Batch's cap on a pool with inter-node communication, where the subscription's own quota applies.
const MOST_COUPLED_IN_OWN_SUBSCRIPTION: u32 = 80;

pub(super) fn check(config: &Config, account: &Account, sources: &[(&Source, &Hardware)], mut test: Test) {
    let Some(resource_id) = &account.resource_id else {
        return test.skip("only Azure Resource Manager knows it", "set the account's `resource_id`");
    };
    match Arm::new(account).and_then(|arm| arm.batch_account(resource_id)) {
        Ok(found) => compare(config, &found.quota, sources, test),
        Err(error) => test
            .problem(error.to_string(), "correct `resource_id`, and use an `auth` that may read the account"),
    }
}

fn compare(config: &Config, quota: &Quota, sources: &[(&Source, &Hardware)], mut test: Test) {
    if quota.dedicated_cores.is_none() {
        let most = MOST_COUPLED_IN_OWN_SUBSCRIPTION;
        for (source, _) in
            sources.iter().filter(|(source, it)| it.inter_node == Some(true) && source.max_vms > most)
        {
            let message = format!("in such an account Batch caps {} at {most} VMs", source.name);
            test.problem(message, format!("lower its `max_nodes` to {most}"));
        }
    }
    let pools = BTreeSet::from_iter(sources.iter().map(|(source, _)| &source.key)).len();
    if let Some(limit) = quota.pools.filter(|&limit| pools > limit as usize) {
        test.problem(
            format!("the config has {pools} Batch pools, and the quota is {limit}"),
            "ask Azure for more",
        );
    }
    for shortfall in quota.shortfalls(config, sources) {
        let (cause, fix) = shortfall.cause_and_fix();
        match shortfall {
            Shortfall::TooSmall { .. } => test.problem(cause, fix),
            Shortfall::Shared { .. } => test.warning(cause, fix),
            Shortfall::UnknownLimit | Shortfall::UnknownSize { .. } | Shortfall::UnknownFamily { .. } => {
                test.skip(cause, fix)
            }
        }
    }
    test.otherwise("it has room for every pool at once");
}
