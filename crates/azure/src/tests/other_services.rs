use std::time::Duration;

use batch_sim::Response;

use super::fixture::{Azure, SIZE};
use crate::arm::client::Arm;
use crate::metadata::InstanceMetadata;
use crate::prices::Prices;
use crate::vault::Vault;

#[test]
fn an_accounts_quota_is_read_with_its_families() {
    let azure = Azure::start();
    azure.server.world().account_mut(azure.key).quota.family_cores.insert("standardFSv2Family".into(), 16);
    let id = azure.account.resource_id.as_ref().unwrap();
    let account = Arm::new(&azure.account).unwrap().batch_account(id).unwrap();
    assert_eq!((account.location.as_str(), account.quota.spot_cores), ("eastus", Some(1_000_000)));
    assert_eq!(account.quota.dedicated_cores_per_family["standardfsv2family"], 16);
}

#[test]
fn sizes_are_paged_and_come_from_batch_when_compute_is_forbidden() {
    let azure = Azure::start();
    azure.server.services().page_size = 2;
    let known = azure.server.world().sizes.len();
    let check = || {
        let id = azure.account.resource_id.as_ref().unwrap();
        let sizes = Arm::new(&azure.account).unwrap().vm_sizes(id, "eastus").unwrap();
        assert_eq!(sizes.len(), known);
        assert_eq!(sizes.iter().find(|size| size.name == SIZE).unwrap().capability("vcpus"), Some("8"));
        azure.server.requests().pop().unwrap().request.path
    };
    assert!(check().ends_with("Microsoft.Compute/skus"));
    azure.server.mount(|request| request.path.contains("Microsoft.Compute").then(|| Response::empty(403)));
    assert!(check().ends_with("virtualMachineSkus"));
}

#[test]
fn prices_are_paged_and_need_no_credential() {
    let azure = Azure::start();
    azure.server.services().page_size = 1;
    let size = azure.server.world().sizes.iter().find(|size| size.name == SIZE).unwrap().clone();
    let prices = Prices::new(&azure.account).unwrap().hourly("eastus", SIZE, "USD").unwrap();
    assert!(
        (prices.dedicated.unwrap() - size.price).abs() + (prices.spot.unwrap() - size.spot_price).abs()
            < 1e-9
    );
    assert_eq!(azure.server.services().tokens_issued(), 0);
}

#[test]
fn a_secret_is_absent_until_it_is_set() {
    let azure = Azure::start();
    let vault = Vault::new(&azure.account.endpoint, &azure.account.endpoint, None, None).unwrap();
    assert_eq!(vault.secret("munge-key").unwrap(), None);
    vault.set_secret("munge-key", "c2VjcmV0").unwrap();
    assert_eq!(vault.secret("munge-key").unwrap().unwrap(), "c2VjcmV0");
    azure.server.services().has_role = false;
    assert_eq!(vault.secret("munge-key").unwrap_err().status(), Some(403));
}

#[test]
fn a_vm_finds_its_own_name_in_an_eviction_notice() {
    let azure = Azure::start();
    azure.grow(&azure.batch(), 0, 1);
    let vm = azure.server.world().vms(azure.pool).next().unwrap().key;
    let metadata = InstanceMetadata::new(&format!("{}/vm/{}", azure.account.endpoint, vm.0));
    assert!(metadata.scheduled_events().unwrap().is_empty());
    azure.server.world().evict_with_notice(vm, Duration::from_secs(3600));
    let event = metadata.scheduled_events().unwrap().remove(0);
    assert_eq!((event.event_type.as_str(), event.resources), ("Preempt", vec![metadata.vm_name().unwrap()]));
}
