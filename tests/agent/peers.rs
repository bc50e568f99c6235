//! A job's nodes find each other by name, on a slurm.conf that has no Prolog.

use std::net::UdpSocket;
use std::thread;

use testbed::{Slurm, wait_until};

use crate::rig::Rig;

/// What each node finds for both names. The batch script asks too, in its first line.
const LOOK_UP: &str = "getent hosts a-1 | cut -d' ' -f1; srun getent hosts a-0 a-1 | cut -d' ' -f1 | sort";

fn run_on_both(rig: &Rig, script: &str) -> String {
    let job = rig.cluster.sbatch(&["--nodes=2", "--nodelist=a-[0-1]"], script);
    rig.cluster.wait_for_job(job, "COMPLETED");
    rig.cluster.job_output(job).split_whitespace().collect::<Vec<_>>().join(" ")
}

fn a_jobs_nodes_find_each_other_and_never_a_former_vm(slurm: Slurm) {
    let rig = Rig::new(slurm);
    rig.join(&[]);
    let former = rig.join_another(slurm, "a-1", [10, 1, 0, 8]);
    assert_eq!(run_on_both(&rig, LOOK_UP), "10.1.0.8 10.1.0.7 10.1.0.7 10.1.0.8 10.1.0.8");

    rig.update("a-1", &["State=POWER_DOWN_FORCE"]);
    assert_eq!(rig.cluster.wait_for_node("a-1", "POWERING_DOWN").get("NodeAddr"), "10.1.0.8");
    drop(former);
    wait_until("a-1 is not found", || !rig.vm.succeeds(&["getent", "hosts", "a-1"]));
    rig.update("a-1", &["State=RESUME"]);
    let _next = rig.join_another(slurm, "a-1", [10, 1, 0, 9]);
    assert_eq!(run_on_both(&rig, LOOK_UP), "10.1.0.9 10.1.0.7 10.1.0.7 10.1.0.9 10.1.0.9");
}

#[test]
fn a_jobs_nodes_find_each_other_and_never_a_former_vm_on_22_05() {
    a_jobs_nodes_find_each_other_and_never_a_former_vm(Slurm::Installed);
}

#[test]
fn a_jobs_nodes_find_each_other_and_never_a_former_vm_on_24_11() {
    a_jobs_nodes_find_each_other_and_never_a_former_vm(Slurm::main());
}

#[test]
fn open_mpi_starts_processes_on_two_nodes() {
    let rig = Rig::new(Slurm::Installed);
    rig.join(&[]);
    let _other = rig.join_another(Slurm::Installed, "a-1", [10, 1, 0, 8]);
    assert_eq!(run_on_both(&rig, "HOME=/shared/alice mpirun --bind-to none hostname | sort"), "a-0 a-1");
}

/// The site's name server, which says that every name is 10.9.9.9.
fn serve_sites_dns(rig: &Rig) {
    let socket = rig.cluster.head().on_network(|| UdpSocket::bind("10.0.0.4:53").unwrap());
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, from)) = socket.recv_from(&mut query) {
            let wants_ipv4 = query[..length].ends_with(&[0, 1, 0, 1]);
            let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
            let answer: &[u8] =
                if wants_ipv4 { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 10, 9, 9, 9] } else { &[] };
            let _ = socket.send_to(&[&header, &query[12..length], answer].concat(), from);
        }
    });
}

#[test]
fn the_sites_dns_answers_for_all_but_nodes_whatever_happens_to_resolv_conf_slurmctld_or_the_agent() {
    let rig = Rig::new(Slurm::main());
    serve_sites_dns(&rig);
    let sites = "nameserver 10.0.0.4\nsearch vnet.example\n";
    rig.vm.write("/run/resolv.conf", sites);
    rig.vm.run(&["ln", "-s", "/run/resolv.conf", "/etc/resolv.conf"]);
    rig.join(&[]);
    let _other = rig.join_another(Slurm::main(), "a-1", [10, 1, 0, 8]);
    let find = |name: &str| rig.vm.sh(&format!("getent hosts {name} | cut -d' ' -f1"));
    assert_eq!(["a-1", "nas", "pypi.example", "off-0"].map(find), ["10.1.0.8", "10.9.9.9", "10.9.9.9", ""]);

    // A new DHCP lease.
    rig.vm.write("/run/new.conf", sites);
    rig.vm.run(&["mv", "/run/new.conf", "/run/resolv.conf"]);
    wait_until("a-1 is found again", || find("a-1") == "10.1.0.8");
    assert_eq!(rig.vm.run(&["readlink", "/etc/resolv.conf"]), "/run/resolv.conf");

    rig.start_job("getent hosts a-1 && echo started; sleep 600");
    rig.cluster.stop_slurmctld();
    wait_until("the agent has missed slurmctld", || {
        assert_eq!(["a-1", "pypi.example"].map(find), ["10.1.0.8", "10.9.9.9"]);
        rig.service_log().contains("cannot ask Slurm where a-1 is")
    });
    rig.vm.run(&["systemctl", "stop", "azbatch-node"]);
    assert_eq!(["a-0", "nas"].map(find), ["10.1.0.7", "10.9.9.9"]);
}

#[test]
fn looking_up_hundreds_of_nodes_takes_few_questions_to_slurmctld() {
    let rig = Rig::new(Slurm::main());
    rig.join(&[]);
    rig.cluster.run(&["sdiag", "--reset"]);
    assert_eq!(rig.vm.sh("getent hosts off-{0..199} || true"), "");
    let counts = rig.cluster.sh("sdiag | sed -n 's/.*REQUEST_NODE_INFO.* count:\\([0-9]*\\).*/\\1/p'");
    let questions: u32 = counts.lines().map(|count| count.parse::<u32>().unwrap()).sum();
    assert!((1..100).contains(&questions), "{questions}");
}
