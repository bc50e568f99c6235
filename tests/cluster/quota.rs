//! `create` reads the Batch account's quota before it buys anything.

use batch_sim::Quota;

use crate::site::Site;

fn set_quota(site: &Site, change: impl FnOnce(&mut Quota)) {
    change(&mut site.sim.world().account_mut(site.account).quota);
}

#[test]
fn with_no_quota_only_the_account_is_made_and_a_later_create_goes_on() {
    let cases: [(fn(&mut Quota), _); 3] = [
        (|quota| quota.pools = 0, "allows no pool"),
        (|quota| quota.dedicated_cores = 7, "allows no VM"),
        (|quota| quota.family_cores = [("standardFSv2Family".into(), 0)].into(), "allows no VM"),
    ];
    for ((limit, cause), may_list_sizes) in cases.into_iter().flat_map(|case| [(case, true), (case, false)]) {
        let site = Site::new();
        site.sim.services().may_list_sizes = may_list_sizes;
        set_quota(&site, limit);
        let ran = site.run("cluster create --no-set-up");
        assert!(ran.status == 1 && ran.stderr.contains(cause), "{}", ran.stderr);
        assert_eq!(site.changes(), ["PUT resourceGroups/hpc", "PUT batchAccounts/acct"]);

        set_quota(&site, |quota| *quota = batch_sim::Account::new("ample").quota);
        assert!(!site.create().stderr.contains("quota is"));
        assert!(site.pool("big").is_some());
    }
}

#[test]
fn a_shortfall_is_a_warning_and_so_is_no_quota_once_the_servers_exist() {
    let site = Site::new();
    set_quota(&site, |quota| quota.dedicated_cores = 8);
    let warnings = site.create().stderr;
    assert!(warnings.contains("small needs 32 cores, and the dedicated quota is 8"), "{warnings}");
    site.resource("virtualMachines/lab-ctl0");

    set_quota(&site, |quota| quota.dedicated_cores = 0);
    assert!(site.create().stderr.contains("the dedicated quota is 0"));
}

#[test]
fn pools_beyond_the_quota_wait_for_a_later_create() {
    let site = Site::new();
    set_quota(&site, |quota| quota.pools = 1);
    for _ in 0..2 {
        assert!(site.create().stderr.contains("acct/small is not made, as the account's quota is 1"));
        assert!(site.pool("big").is_some() && site.pool("small").is_none());
    }
    site.refuse("pool create small", 1, "allows no pool");
    let both = site.run("pool create");
    assert!(both.status == 1 && both.stderr.contains("no room for small"), "{}", both.stderr);
    set_quota(&site, |quota| quota.pools = 2);
    site.create();
    assert!(site.pool("small").is_some());
}
