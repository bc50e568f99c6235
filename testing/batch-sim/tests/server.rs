//! What the server adds to the world: machines, failing connections and the services around Batch.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use batch_sim::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn world(switches: Switches) -> (World, AccountKey, PoolKey) {
    let mut world = World::new(1, switches, Timing::instant());
    let account = world.add_account(Account::new("test"));
    let pool = world.add_pool(account, PoolSpec::new("a", "Standard_F8s_v2").with_start_task("start me"));
    (world, account, pool)
}

/// Sends one request on a connection of its own, and returns all that comes back.
fn send(url: &str, request_line: &str, header: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let content =
        format!("Content-Type: application/json; odata=minimalmetadata\r\nContent-Length: {}", body.len());
    write!(stream, "{request_line} HTTP/1.1\r\n{header}\r\n{content}\r\n\r\n{body}").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

fn bearer(server: &Server, resource: &str) -> String {
    format!("Authorization: Bearer {}", server.services().issue_token(resource))
}

struct Scripted {
    calls: Sender<String>,
    exits: Receiver<i32>,
}

impl Machines for Scripted {
    fn subnet(&self) -> Subnet {
        Subnet { first: [127, 9, 0, 1].into(), size: 4 }
    }

    fn boot(&mut self, boot: &Boot) -> anyhow::Result<()> {
        let command = &boot.start_task.as_ref().unwrap().command_line;
        assert!(boot.environment.contains(&("AZ_BATCH_POOL_ID".to_owned(), "a".to_owned())));
        Ok(self.calls.send(format!("{:?} {} {command}", boot.kind, boot.address))?)
    }

    fn poll(&mut self, _: VmKey) -> TaskStatus {
        TaskStatus { exit_code: self.exits.try_recv().ok(), stdout: b"hello".to_vec(), stderr: Vec::new() }
    }

    fn destroy(&mut self, _: VmKey) {
        self.calls.send("destroy".to_owned()).unwrap();
    }
}

#[test]
fn a_vm_is_ready_when_its_machine_says_so_and_gone_only_once_destroyed() {
    let (mut world, _, pool) = world(Switches::default());
    world.edit_pool(pool, |spec| spec.start_task.as_mut().unwrap().max_task_retry_count = 1);
    let ((calls, called), (exit, exits)) = (channel(), channel());
    let server = Server::with_machines(world, Scripted { calls, exits });
    let wait_until = |condition: &dyn Fn(&World) -> bool| {
        let deadline = Instant::now() + PATIENCE;
        while !condition(&server.world()) {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(5));
        }
    };

    server.world().resize(pool, Resize::to(1, 0), None).unwrap();
    assert_eq!(called.recv_timeout(PATIENCE).unwrap(), "FreshDisk 127.9.0.1 start me");
    exit.send(3).unwrap();
    assert_eq!(called.recv_timeout(PATIENCE).unwrap(), "TaskOnly 127.9.0.1 start me");
    assert_eq!(server.world().vm(VmKey(0)).state, VmState::WaitingForStartTask);
    exit.send(0).unwrap();
    wait_until(&|world| world.vm(VmKey(0)).state == VmState::Idle);
    assert_eq!(server.world().vm(VmKey(0)).task_run.as_ref().unwrap().stdout, b"hello");

    server.world().delete_pool(pool, None).unwrap();
    wait_until(&|world| world.pool(pool).vm_count() == 0);
    assert_eq!(called.try_recv().unwrap(), "destroy");
}

#[test]
fn each_failure_has_its_answer_and_its_effect() {
    let flipped = Switches { no_retry_after: true, timed_out_write_applies: true, ..Switches::default() };
    for (switches, failure, status, retry_after, resizes) in [
        (Switches::default(), Failure::Throttled, Some(429), true, 0),
        (flipped, Failure::Unavailable, Some(503), false, 0),
        (Switches::default(), Failure::TimedOut, Some(500), false, 0),
        (flipped, Failure::TimedOut, Some(500), false, 1),
        (flipped, Failure::Hang, None, false, 0),
        (flipped, Failure::LostReply, None, false, 1),
    ] {
        let (mut world, account, pool) = world(switches);
        world.inject(ApiFault::new(failure));
        let server = Server::start(world);
        let (url, token) =
            (server.endpoint(account).unwrap(), bearer(&server, "https://batch.core.windows.net/"));
        let reply = send(
            &url,
            "POST /pools/a/resize?api-version=2025-06-01",
            &token,
            r#"{"targetDedicatedNodes":1}"#,
        );
        assert_eq!(reply.get(9..12).map(|code| code.parse().unwrap()), status, "{failure:?}");
        assert_eq!(server.requests()[0].status, status);
        assert_eq!(reply.contains("Retry-After: 1"), retry_after, "{failure:?}");
        assert_eq!(server.world().pool(pool).resizes, resizes, "{failure:?}");
    }
}

#[test]
fn a_vm_is_told_of_its_eviction() {
    let (mut world, account, pool) = world(Switches::default());
    let vm = world.add_late_vm(pool, Priority::Spot).unwrap();
    let server = Server::start(world);
    let url = server.endpoint(account).unwrap();
    let ask = |route| {
        send(&url, &format!("GET /vm/0/metadata/{route}?api-version=2020-07-01"), "Metadata: true", "")
    };
    assert!(ask("scheduledevents").contains(r#""Events":[]"#));
    server.world().evict_with_notice(vm, Duration::from_secs(3600));
    let name = ask("instance/compute/name").lines().last().unwrap().to_owned();
    assert!(ask("scheduledevents").contains(&format!(r#""Resources":["{name}"]"#)));
}

#[test]
fn a_secret_needs_a_token_for_the_vault() {
    let (world, account, _) = world(Switches::default());
    let server = Server::start(world);
    server.services().secrets.insert("key".to_owned(), "hush".to_owned());
    let url = server.endpoint(account).unwrap();
    let read = |resource| send(&url, "GET /secrets/key?api-version=7.4", &bearer(&server, resource), "");
    assert!(read("https://vault.azure.net").contains(r#""value":"hush""#));
    assert!(read("https://management.azure.com").starts_with("HTTP/1.1 401"));
}

#[test]
fn pages_by_offset_skip_a_vm_that_stays_when_an_earlier_one_leaves() {
    for (by_offset, shown) in [(false, [true; 4]), (true, [true, true, false, true])] {
        let (mut world, account, pool) = world(Switches::default());
        let vms = [(); 4].map(|()| world.add_late_vm(pool, Priority::Dedicated).unwrap());
        let ids = vms.map(|vm| world.vm(vm).id.clone());
        world.vanish_between_pages(vms[0]);
        let server = Server::start(world);
        server.services().pages_by_offset = by_offset;
        let url = server.endpoint(account).unwrap();
        let token = bearer(&server, "https://batch.core.windows.net/");

        let first = send(&url, "GET /pools/a/nodes?api-version=2025-06-01&maxresults=2", &token, "");
        let body: serde_json::Value = serde_json::from_str(first.split_once("\r\n\r\n").unwrap().1).unwrap();
        let next = body["odata.nextLink"].as_str().unwrap();
        let second = send(&url, &format!("GET {}", &next[next.find("/pools").unwrap()..]), &token, "");
        assert_eq!(ids.map(|id| first.contains(&id) || second.contains(&id)), shown, "{second}");
        assert_eq!(server.services().entries_skipped(), usize::from(by_offset));
    }
}
