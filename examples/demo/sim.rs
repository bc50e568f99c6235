//! The `sim` command of the demo's shell, with which Azure is made to misbehave.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use batch_sim::BootFault;
use testbed::Cluster;

pub const USAGE: &str = "  sim sell-out POOL     Azure has no more VMs for the pool
  sim restock POOL      it has some again
  sim evict NODE        Azure takes the node's spot VM back
  sim break-boot POOL   the pool's next VM fails its start task";

const PROGRAM: &str = "#!/bin/bash\nexec 3<>/dev/tcp/127.0.0.1/7070\necho \"$*\" >&3\nexec cat <&3\n";

pub fn install(cluster: &Cluster) -> TcpListener {
    cluster.head().write_with_mode("/usr/local/bin/sim", PROGRAM, 0o755);
    cluster.head().on_network(|| TcpListener::bind("127.0.0.1:7070").expect("the port is free"))
}

/// Answers each use of the command, until one says `quit`.
pub fn serve(cluster: &Cluster, listener: &TcpListener) {
    for mut client in listener.incoming().flatten() {
        let line = BufReader::new(&client).lines().map_while(Result::ok).next().unwrap_or_default();
        if line == "quit" {
            return;
        }
        let answer = obey(cluster, &Vec::from_iter(line.split_whitespace()))
            .unwrap_or_else(|| format!("usage:\n{USAGE}"));
        let _ = writeln!(client, "{answer}");
    }
}

fn obey(cluster: &Cluster, words: &[&str]) -> Option<String> {
    let &[verb, name] = words else { return None };
    if verb == "evict" {
        let address = cluster.command("sinfo").args(["-h", "-n", name, "-o", "%o"]).output().ok()?.stdout;
        let address = String::from_utf8_lossy(&address).trim().parse().ok();
        let mut world = cluster.sim().world();
        let vm = address.and_then(|it| world.vm_at(it)).filter(|vm| vm.priority == batch_sim::Priority::Spot);
        let Some(vm) = vm.map(|vm| vm.key) else { return Some(format!("{name} has no spot VM")) };
        world.evict(vm);
        return Some(format!("Azure has evicted the VM of {name}"));
    }
    let account = cluster.account("main");
    let mut world = cluster.sim().world();
    let Some(pool) = world.find_pool(account, name) else { return Some(format!("Batch has no pool {name}")) };
    match verb {
        "sell-out" => {
            let has = world.pool(pool).vm_count() as u32;
            world.set_capacity(pool, Some(has));
            Some(format!("{name} is sold out"))
        }
        "restock" => {
            world.set_capacity(pool, None);
            Some(format!("{name} has VMs again"))
        }
        "break-boot" => {
            world.fail_boots(pool, BootFault::StartTaskFails, 1);
            Some(format!("the next VM of {name} will fail to boot"))
        }
        _ => None,
    }
}
