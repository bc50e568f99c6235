//! The testbed's own promises.

use std::path::Path;

use testbed::{Cluster, Network, Slurm, wait_until};

const ONE_NODE: &str = "NodeName=n1 CPUs=64\nPartitionName=p Nodes=n1 Default=YES";

#[test]
fn what_a_host_writes_stays_on_it_except_in_the_shared_folder() {
    let network = Network::new(None);
    let one = network.boot(Slurm::main(), "one", [10, 0, 0, 1]);
    let two = network.boot(Slurm::main(), "two", [10, 0, 0, 2]);
    for path in ["/etc/testbed-probe", "/usr/testbed-probe", "/var/run/testbed-probe"] {
        one.write(path, "here");
        assert_eq!(one.run(&["cat", path]), "here");
        assert_eq!(two.read(path), None);
        assert!(!Path::new(path).exists());
    }
    one.write("/shared/note", "for all");
    assert_eq!(two.read("/shared/note").as_deref(), Some("for all"));
    assert_eq!(one.run(&["ip", "route"]), "10.0.0.0/8 dev eth0 proto kernel scope link src 10.0.0.1");
}

#[test]
fn killing_a_host_ends_its_processes() {
    let network = Network::new(None);
    let host = network.boot(Slurm::main(), "one", [10, 0, 0, 1]);
    let mut sleeper = host.command("sleep").arg("1000").spawn().unwrap();
    wait_until("sleep runs", || !host.pids("^sleep 1000").is_empty());
    host.kill();
    assert!(!sleeper.wait().unwrap().success());
}

#[test]
fn systemctl_runs_a_unit_as_its_user_and_restarts_it() {
    let network = Network::new(None);
    let host = network.boot(Slurm::main(), "one", [10, 0, 0, 1]);
    let unit = "[Service]\nUser=alice\nEnvironment=\"WORD=a b\"\nRestart=always\n\
                ExecStart=/bin/sh -c \"echo $$(id -un) ${WORD} >>/shared/runs; exec sleep 1000\"\n";
    host.write("/etc/systemd/system/probe.service", unit);
    host.run(&["systemctl", "start", "probe"]);
    let first = testbed::wait_for("the service runs", || host.pids("^sleep 1000").pop());
    host.signal(first, "KILL");
    wait_until("it has run twice", || host.read("/shared/runs").unwrap() == "alice a b\nalice a b\n");
    host.run(&["systemctl", "stop", "probe"]);
    assert!(!host.succeeds(&["systemctl", "is-active", "probe"]));
    assert!(host.pids("sleep 1000").is_empty());
}

fn runs_and_accounts_for_a_job(slurm: Slurm) {
    let cluster = Cluster::plain(slurm).slurm_conf(ONE_NODE).accounting().start();
    let _node = cluster.start_node("n1", [10, 1, 0, 1]);
    let job = cluster.sbatch(&["-c64"], "srun hostname; id -un");
    cluster.wait_for_job(job, "COMPLETED");
    assert_eq!(cluster.job_output(job), "n1\nalice\n");
    wait_until("sacct shows the job", || {
        cluster.run(&["sacct", "-aXnP", "-o", "User,State"]) == "alice|COMPLETED"
    });
}

#[test]
fn the_installed_slurm_runs_and_accounts_for_a_job() {
    runs_and_accounts_for_a_job(Slurm::Installed);
}

#[test]
fn the_main_slurm_runs_and_accounts_for_a_job() {
    runs_and_accounts_for_a_job(Slurm::main());
}
