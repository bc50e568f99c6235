use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use batch_sim::{Operation, Response};
use serde_json::json;

use super::fixture::{Azure, POOL, resize};
use crate::arm::client::Arm;
use crate::batch::client::Batch;
use crate::vault::Vault;
use azbatch_core::model::{Account, Auth, AzureCloud, Cloud, CloudError};

impl Azure {
    fn as_application(&self, auth: Auth) -> Account {
        let services = self.server.services();
        Account {
            auth,
            tenant_id: Some(services.tenant_id.clone()),
            client_id: Some(services.client_id.clone()),
            client_secret_file: self.file("secret", &format!("\u{feff}{}\r\n", services.client_secret)),
            token_file: self.file("token", &format!("{}\n", services.federated_token)),
            ..self.account.clone()
        }
    }

    fn with_az(&self, script: &str) -> Account {
        // A child writes it, because a program cannot be run while another test's fork holds it open.
        let path = self.folder.path().join("az");
        let source = self.file("az.txt", &format!("#!/bin/sh\n{script}\n")).unwrap();
        assert!(std::process::Command::new("cp").arg(source).arg(&path).status().unwrap().success());
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        Account { auth: Auth::AzureCli, az_path: Some(path), ..self.account.clone() }
    }
}

fn refusal(account: &Account) -> String {
    match Batch::new(account).unwrap().pool(POOL) {
        Err(CloudError::Refused(text)) => text,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_shared_key_signs_reads_writes_pages_and_files_and_may_be_rotated() {
    let mut azure = Azure::start();
    let key = azure.server.world().account(azure.key).key.clone();
    azure.account.auth = Auth::SharedKey;
    azure.account.key_file = azure.file("key", "b2xkIGtleQ==");
    let batch = azure.batch();
    assert!(
        matches!(batch.pool(POOL), Err(CloudError::Refused(text)) if text.starts_with("AuthenticationFailed"))
    );

    azure.file("key", &format!("\u{feff}{key}\r\n\r\n"));
    azure.server.services().page_size = 1;
    let vms = azure.grow(&batch, 3, 0);
    assert_eq!(vms.len(), 3);
    batch.start_task_output(POOL, &vms[0].id).unwrap();
    batch.delete_pool(POOL, &batch.pool(POOL).unwrap().etag).unwrap();
    assert_eq!(azure.server.services().tokens_issued(), 0);
}

#[test]
fn each_kind_of_token_is_reused_and_replaced_when_it_is_turned_down() {
    for auth in [Auth::ManagedIdentity, Auth::ClientSecret, Auth::WorkloadIdentity] {
        let azure = Azure::start();
        let batch = Batch::new(&azure.as_application(auth)).unwrap();
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| batch.pool(POOL).unwrap()))));
        assert_eq!(azure.server.services().tokens_issued(), 1, "{auth:?}");
        azure.server.services().revoke_tokens();
        resize(&batch, 1, 0).unwrap();
        assert_eq!(azure.server.services().tokens_issued(), 2, "{auth:?}");
    }
}

#[test]
fn az_is_asked_for_batchs_resource_and_its_complaint_is_passed_on() {
    let azure = Azure::start();
    let token = azure.server.services().issue_token("https://batch.core.windows.net/");
    let account = azure.with_az(&format!(
        r#"[ "$*" = "account get-access-token -o json --scope https://batch.core.windows.net//.default --tenant t" ] &&
        echo '{{"accessToken": "{token}", "expires_on": 99999999999, "tokenType": "Bearer"}}'"#
    ));
    Batch::new(&Account { tenant_id: Some("t".into()), ..account }).unwrap().pool(POOL).unwrap();
    assert!(
        refusal(&azure.with_az("echo 'Please run az login' >&2; exit 1")).contains("Please run az login")
    );
}

#[test]
fn each_sovereign_cloud_gets_tokens_for_its_own_services() {
    for (cloud, batch, arm) in [
        (AzureCloud::UsGovernment, "batch.core.usgovcloudapi.net", "management.usgovcloudapi.net"),
        (AzureCloud::China, "batch.chinacloudapi.cn", "management.chinacloudapi.cn"),
        (AzureCloud::Bleu, "batch.sovcloud-api.fr", "management.sovcloud-api.fr"),
    ] {
        let azure = Azure::start();
        azure.server.services().audiences.batch = format!("https://{batch}/");
        azure.server.services().audiences.arm = format!("https://{arm}");
        let public = azure.as_application(Auth::ClientSecret);
        assert!(refusal(&public).starts_with("AuthenticationFailed"));
        let account = Account { cloud, ..public };
        Batch::new(&account).unwrap().pool(POOL).unwrap();
        Arm::new(&account).unwrap().batch_account(account.resource_id.as_ref().unwrap()).unwrap();
    }
}

#[test]
fn a_wrong_credential_is_final_and_names_its_cause_but_not_the_secret() {
    let azure = Azure::start();
    let account = azure.as_application(Auth::ClientSecret);
    azure.file("secret", "hunter2");
    let text = refusal(&account);
    assert!(text.contains("AADSTS7000215") && !text.contains("hunter2"), "{text}");

    let text = refusal(&Account {
        auth: Auth::SharedKey,
        key_file: azure.file("key", "hunter2!"),
        ..account.clone()
    });
    assert!(text.contains("key_file") && text.contains("not base64") && !text.contains("hunter2"), "{text}");

    let text = refusal(&Account { client_secret_file: Some(azure.folder.path().join("absent")), ..account });
    assert!(text.contains("client_secret_file") && text.contains("absent"), "{text}");

    azure.server.services().has_managed_identity = false;
    assert!(refusal(&azure.account).contains("Identity not found"));
    assert_eq!(azure.server.count(Operation::GetPool), 0);
}

#[test]
fn a_missing_role_is_final_after_one_fresh_token() {
    let azure = Azure::start();
    azure.server.services().has_role = false;
    assert!(refusal(&azure.account).starts_with("InsufficientAccountPermissions"));
    assert_eq!(azure.server.count(Operation::GetPool), 2);
}

#[test]
fn a_rotated_client_secret_is_used_without_a_restart() {
    let azure = Azure::start();
    let batch = Batch::new(&azure.as_application(Auth::ClientSecret)).unwrap();
    batch.pool(POOL).unwrap();
    azure.server.services().client_secret = "a&new=secret+".into();
    azure.server.services().revoke_tokens();
    azure.file("secret", "a&new=secret+");
    batch.pool(POOL).unwrap();
}

#[test]
fn entra_id_is_trusted_through_ca_file() {
    let azure = Azure::start();
    let authority_url = azure.server.tls_endpoint(azure.key).ok();
    let account = Account { authority_url, ..azure.as_application(Auth::ClientSecret) };
    assert!(refusal(&account).contains("ca_file"));
    let ca_file = azure.file("ca.pem", &azure.server.ca_pem());
    Batch::new(&Account { ca_file, ..account }).unwrap().pool(POOL).unwrap();
}

#[test]
fn a_managed_identity_may_be_named_by_its_resource_id() {
    let azure = Azure::start();
    let url = &azure.account.endpoint;
    Vault::new(url, url, Some("/subscriptions/s/reader"), None).unwrap().secret("key").unwrap();
    assert_eq!(azure.server.requests()[0].request.parameter("msi_res_id"), Some("/subscriptions/s/reader"));
}

#[test]
fn a_write_waits_for_a_metadata_service_that_is_being_updated() {
    let azure = Azure::start();
    let updating = AtomicBool::new(true);
    azure.server.mount(move |_| updating.swap(false, Ordering::Relaxed).then(|| Response::empty(410)));
    let etag = "\"stale\"";
    assert!(matches!(azure.batch().set_metadata(POOL, etag, &[]), Err(CloudError::Conflict(_))));
}

#[test]
fn the_sdk_does_not_retry_a_throttled_sign_in_by_itself() {
    for auth in [Auth::ManagedIdentity, Auth::ClientSecret, Auth::WorkloadIdentity] {
        let azure = Azure::start();
        azure.server.mount(|_| Some(Response::empty(429).with_header("Retry-After", "100")));
        let error = Batch::new(&azure.as_application(auth)).unwrap().pool(POOL).unwrap_err();
        let wait = Some(Duration::from_secs(100));
        assert!(
            matches!(error, CloudError::Throttled { retry_after, .. } if retry_after == wait),
            "{auth:?}"
        );
        assert_eq!(azure.server.requests().len(), 1, "{auth:?}");
    }
}

#[test]
fn an_answer_that_is_not_a_token_is_refused_without_being_quoted() {
    for reply in [json!({}), json!("hunter2"), json!({"access_token": "hunter2", "expires_in": "hunter2"})] {
        let azure = Azure::start();
        let az = azure.with_az(&format!("echo '{reply}'"));
        azure.server.mount(move |_| Some(Response::json(200, &reply)));
        for account in [az, azure.account.clone(), azure.as_application(Auth::ClientSecret)] {
            let text = refusal(&account);
            assert!(text.contains("no access token") && !text.contains("hunter2"), "{text}");
        }
    }
}

#[test]
fn a_secret_that_the_authority_echoes_is_masked() {
    let azure = Azure::start();
    let account = azure.as_application(Auth::ClientSecret);
    azure.file("secret", "hunter2");
    azure.server.mount(|_| Some(Response::bytes(400, "text/plain", "hunter2 is wrong")));
    assert!(refusal(&account).ends_with("*** is wrong"));
}
