use batch_sim::{ApiFault, BootFault, Failure, Operation, Response};
use serde_json::json;

use super::fixture::{Azure, POOL};
use azbatch_core::model::{Cloud, CloudError, Counts, Priority, VmState};

#[test]
fn a_pool_grows_in_both_priorities_and_loses_exactly_the_named_vm() {
    let azure = Azure::start();
    let batch = azure.batch();
    let vms = azure.grow(&batch, 2, 1);
    assert_eq!(vms.iter().filter(|vm| vm.priority == Priority::Spot).count(), 1);
    assert!(
        vms.iter().all(|vm| vm.state == VmState::Ready && vm.address.is_some() && vm.allocated.is_some())
    );
    let pool = batch.pool(POOL).unwrap();
    assert_eq!(
        (pool.current, pool.target),
        (Counts { dedicated: 2, spot: 1 }, Counts { dedicated: 2, spot: 1 })
    );

    assert_eq!(batch.vm(POOL, &vms[1].id).unwrap(), vms[1]);
    batch.remove(POOL, &pool.etag, &[vms[1].id.clone()], true).unwrap();
    testbed::wait_until("the removal", || batch.vms(POOL).unwrap() == [vms[0].clone(), vms[2].clone()]);
    assert!(matches!(batch.vm(POOL, &vms[1].id), Err(CloudError::NotFound(_))));
}

#[test]
fn a_stale_etag_is_a_conflict_and_an_unknown_pool_is_not_found() {
    let azure = Azure::start();
    let batch = azure.batch();
    let stale = batch.pool(POOL).unwrap().etag;
    let items = [("a".to_owned(), "\"b\"".to_owned())];
    batch.set_metadata(POOL, &stale, &items).unwrap();
    assert_eq!(batch.pool(POOL).unwrap().metadata, items);
    assert!(matches!(batch.set_metadata(POOL, &stale, &[]), Err(CloudError::Conflict(_))));
    assert!(
        matches!(batch.pool("other"), Err(CloudError::NotFound(text)) if text.starts_with("PoolNotFound"))
    );
}

#[test]
fn a_404_that_is_not_batchs_own_does_not_mean_that_the_pool_is_gone() {
    let azure = Azure::start();
    azure.server.mount(|request| request.path.starts_with("/pools").then(|| Response::empty(404)));
    assert!(matches!(azure.batch().pool(POOL), Err(CloudError::Refused(_))));
}

#[test]
fn a_reply_that_lacks_the_list_or_the_counts_is_not_an_empty_pool() {
    let azure = Azure::start();
    azure.server.mount(|request| request.path.starts_with("/pools").then(|| Response::json(200, &json!({}))));
    assert!(matches!(azure.batch().vms(POOL), Err(CloudError::Unavailable(_))));
    assert!(matches!(azure.batch().pool(POOL), Err(CloudError::Unavailable(_))));
}

#[test]
fn a_stock_out_shows_as_a_resize_error() {
    let azure = Azure::start();
    azure.server.world().set_capacity(azure.pool, Some(0));
    let batch = azure.batch();
    assert_eq!(azure.grow(&batch, 1, 0), []);
    assert_eq!(batch.pool(POOL).unwrap().resize_errors[0].code, "AllocationFailed");
}

#[test]
fn a_failed_start_task_gives_its_status_and_its_output() {
    let azure = Azure::start();
    azure.server.world().fail_boots(azure.pool, BootFault::StartTaskFails, 1);
    let batch = azure.batch();
    let vm = azure.grow(&batch, 1, 0).remove(0);
    assert_eq!(vm.state, VmState::StartTaskFailed);
    assert_eq!(vm.error.unwrap(), "the start task exited with status 1");
    assert_eq!(batch.start_task_output(POOL, &vm.id).unwrap(), BootFault::STDERR.trim());
}

#[test]
fn only_the_end_of_a_long_output_is_asked_for() {
    let azure = Azure::start();
    let output = format!("{}the cause", "x".repeat(1_999_991));
    azure.server.mount(move |request| match request.path.rsplit_once("%2F")?.1 {
        "stderr.txt" => Some(Response::bytes(200, "text/plain", output.clone())),
        _ => Some(Response::empty(404)),
    });
    let tail = azure.batch().start_task_output(POOL, "vm").unwrap();
    assert!(
        tail.starts_with("(the first 951424 bytes") && tail.len() < 1_100_000 && tail.ends_with("the cause")
    );
    assert_eq!(
        azure.server.requests().pop().unwrap().request.header("ocp-range"),
        Some("bytes=951424-1999999")
    );
}

#[test]
fn a_list_is_followed_to_its_end_or_not_given_at_all() {
    let azure = Azure::start();
    let batch = azure.batch();
    let all = azure.grow(&batch, 7, 0);
    azure.server.services().page_size = 2;
    azure.inject(ApiFault::new(Failure::Internal).on(Operation::ListNodes).after(1).times(1));
    assert_eq!(batch.vms(POOL).unwrap(), all);

    azure.server.mount(|request| request.parameter("$skiptoken").map(|_| Response::empty(400)));
    assert!(batch.vms(POOL).is_err());
}

#[test]
fn a_pool_can_be_listed_changed_and_deleted() {
    let azure = Azure::start();
    azure.server.world().edit_pool(azure.pool, |pool| {
        pool.auto_scale = true;
        pool.other.insert("networkConfiguration".into(), json!({"subnetId": "/the/subnet"}));
    });
    let batch = azure.batch();
    let pool = batch.pools().unwrap().remove(0);
    assert_eq!(
        (pool.id.as_str(), pool.subnet_id.as_deref(), pool.state.autoscale),
        (POOL, Some("/the/subnet"), true)
    );
    assert!(batch.supported_images().unwrap().iter().any(|it| Some(&it.image) == pool.image.as_ref()));

    let task = json!({"startTask": {"commandLine": "false", "waitForSuccess": false}});
    batch.patch_pool(POOL, &pool.state.etag, &task).unwrap();
    batch.disable_autoscale(POOL).unwrap();
    let state = batch.pool_details(POOL).unwrap().state;
    assert!(state.ignores_start_task && !state.autoscale);

    batch.delete_pool(POOL, &state.etag).unwrap();
    testbed::wait_until("the pool to go", || matches!(batch.pool(POOL), Err(CloudError::NotFound(_))));
}

#[test]
fn a_pools_hardware_profile_is_read() {
    let azure = Azure::start();
    let machine = json!({"hardwareProfile": {"vmSizeProperties": {"vCPUsAvailable": 4, "vCPUsPerCore": 1}}});
    azure.server.world().edit_pool(azure.pool, |pool| {
        pool.other.insert("virtualMachineConfiguration".into(), machine);
    });
    let pool = azure.batch().pool_details(POOL).unwrap();
    assert_eq!((pool.vcpus_available, pool.vcpus_per_core), (Some(4), Some(1)));
}
