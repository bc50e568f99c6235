use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use batch_sim::{ApiFault, Failure, Operation, Response};
use serde_json::json;

use super::fixture::{Azure, POOL, resize};
use crate::batch::client::Batch;
use crate::error::Error;
use crate::http::{Http, Request};
use azbatch_core::model::{Cloud, CloudError};

#[test]
fn a_write_whose_outcome_is_unknown_is_never_sent_again() {
    for failure in [Failure::LostReply, Failure::TimedOut, Failure::Internal] {
        let azure = Azure::start();
        azure.inject(ApiFault::new(failure).on(Operation::Resize).times(1));
        assert!(matches!(resize(&azure.batch(), 1, 0), Err(CloudError::Unavailable(_))), "{failure:?}");
        assert_eq!(azure.server.count(Operation::Resize), 1, "{failure:?}");
    }
}

#[test]
fn a_read_is_repeated_after_any_passing_failure() {
    for failure in [Failure::LostReply, Failure::TimedOut, Failure::Internal] {
        let azure = Azure::start();
        azure.inject(ApiFault::new(failure).times(1));
        azure.batch().pool(POOL).unwrap();
        assert_eq!(azure.server.count(Operation::GetPool), 2, "{failure:?}");
    }
}

#[test]
fn a_throttled_write_is_sent_again_but_not_before_retry_after() {
    for failure in [Failure::Throttled, Failure::Unavailable] {
        let azure = Azure::start();
        azure.inject(ApiFault::new(failure).on(Operation::Resize).times(1));
        resize(&azure.batch(), 1, 0).unwrap();
        let resizes =
            azure.server.requests().into_iter().filter(|it| it.operation == Some(Operation::Resize));
        let times: Vec<_> = resizes.map(|it| it.at).collect();
        assert!(times.len() == 2 && times[1] - times[0] >= Duration::from_secs(1), "{times:?}");
    }
}

#[test]
fn a_long_retry_after_is_reported_and_silences_the_whole_account() {
    let azure = Azure::start();
    azure.server.services().retry_after = Duration::from_secs(250);
    azure.inject(ApiFault::new(Failure::Throttled).times(1));
    let batch = azure.batch();
    let error = batch.pool(POOL).unwrap_err();
    assert!(matches!(error, CloudError::Throttled { retry_after: Some(wait), .. } if wait.as_secs() == 250));
    assert!(matches!(batch.vms(POOL), Err(CloudError::Throttled { .. })));
    assert_eq!(azure.server.count(Operation::ListNodes), 0);
}

#[test]
fn retry_after_may_be_a_date_by_the_servers_clock() {
    let azure = Azure::start();
    azure.server.mount(|request| {
        let reply = Response::empty(429).with_header("Date", "Tue, 01 Dec 2026 12:00:00 GMT");
        request
            .path
            .starts_with("/pools")
            .then(|| reply.with_header("Retry-After", "Tue, 01 Dec 2026 12:02:00 GMT"))
    });
    let error = azure.batch().pool(POOL).unwrap_err();
    assert!(matches!(error, CloudError::Throttled { retry_after: Some(wait), .. } if wait.as_secs() == 120));
}

#[test]
fn a_silent_server_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let request = Request::get(&format!("http://{}/", silent.local_addr().unwrap())).unwrap();
    let result = Http::new(None, None).unwrap().with_timeout(Duration::from_millis(200)).send(&request);
    assert!(matches!(result, Err(Error::NoReply { cause, .. }) if cause.contains("timeout")));
}

#[test]
fn an_oversized_reply_is_refused() {
    let azure = Azure::start();
    azure.server.mount(|request| {
        request.path.starts_with("/pools").then(|| Response::bytes(200, "x", vec![b' '; 33 << 20]))
    });
    assert!(azure.batch().vms(POOL).unwrap_err().to_string().contains("larger than 32 MiB"));
}

#[test]
fn neither_a_link_nor_a_redirect_takes_the_credential_to_another_server() {
    let (azure, other) = (Azure::start(), Azure::start());
    let elsewhere = format!("{}/pools", other.account.endpoint);
    azure.server.mount(move |request| match request.path.strip_prefix("/pools/pool")? {
        "/nodes" => Some(Response::json(200, &json!({"value": [], "odata.nextLink": elsewhere}))),
        _ => Some(Response::empty(307).with_header("Location", &elsewhere)),
    });
    assert!(azure.batch().vms(POOL).unwrap_err().to_string().contains("links to another server"));
    assert!(azure.batch().pool(POOL).unwrap_err().to_string().contains("307"));
    assert!(other.server.requests().is_empty());
}

#[test]
fn a_list_that_links_to_itself_ends_with_an_error() {
    let azure = Azure::start();
    azure.server.mount(|request| {
        let page = json!({"value": [], "odata.nextLink": format!("{}{}", request.origin, request.path)});
        request.path.ends_with("/nodes").then(|| Response::json(200, &page))
    });
    assert!(azure.batch().vms(POOL).unwrap_err().to_string().contains("does not end"));
}

#[test]
fn a_private_authority_is_trusted_only_when_ca_file_names_it() {
    let mut azure = Azure::start();
    azure.account.endpoint = azure.server.tls_endpoint(azure.key).unwrap();
    assert!(matches!(azure.batch().pool(POOL), Err(CloudError::Refused(text)) if text.contains("ca_file")));

    azure.account.ca_file =
        azure.file("ca.pem", &format!("\u{feff}{}", azure.server.ca_pem().replace('\n', "\r\n")));
    azure.batch().pool(POOL).unwrap();

    azure.account.ca_file = azure.file("ca.pem", "not a certificate");
    assert!(Batch::new(&azure.account).err().unwrap().to_string().contains("holds no certificate"));
}

/// Tunnels one connection to `target`, and reports the head of the request for it.
fn proxy_to(target: SocketAddr) -> (SocketAddr, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, heads)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let mut from_client = BufReader::new(client.try_clone().unwrap());
        let head: Vec<_> =
            (&mut from_client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        sender.send(head.join("\n")).unwrap();
        let server = TcpStream::connect(target).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &server, &mut client));
            std::io::copy(&mut from_client, &mut &server).ok();
            server.shutdown(Shutdown::Both).ok();
        });
    });
    (address, heads)
}

#[test]
fn batch_is_reached_through_the_proxy_and_the_metadata_service_is_not() {
    let mut azure = Azure::start();
    azure.account.endpoint = azure.server.tls_endpoint(azure.key).unwrap();
    azure.account.ca_file = azure.file("ca.pem", &azure.server.ca_pem());
    let target = azure.account.endpoint.trim_start_matches("https://").parse().unwrap();
    let (proxy, heads) = proxy_to(target);
    azure.account.proxy = Some(format!("http://{proxy}"));
    azure.batch().pool(POOL).unwrap();
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT {target} ")) && !head.contains("Bearer"), "{head}");
}
