//! Installing, upgrading and removing, under a running job.

use batch_sim::{PoolSpec, StartTask};
use serde_json::json;
use testbed::{Cluster, STATE_DIR, Slurm, wait_for, wait_until};

use crate::{Machine, ONE_POOL, PROGRAMS, package, share};

const EXAMPLE: &str = "/etc/slurm/azbatch.toml.example";

struct Format {
    extension: &'static str,
    install: &'static str,
    reinstall: &'static str,
    remove: &'static str,
}

const DEB: Format = Format {
    extension: ".deb",
    install: "dpkg --install",
    reinstall: "dpkg --install",
    remove: "dpkg --purge",
};
const RPM: Format = Format {
    extension: ".rpm",
    install: "rpm --upgrade",
    reinstall: "rpm --upgrade --replacepkgs",
    remove: "rpm --erase",
};

/// Waits until the service, as SlurmUser, is the only reconciler, and is not the process `earlier`.
fn service_in_charge(cluster: &Cluster, earlier: Option<u32>) -> u32 {
    let pid = wait_for("the service is the only reconciler", || {
        let service = cluster.head().pids("^/usr/bin/slurm-azbatch reconcile --follow");
        service.first().copied().filter(|&pid| Some(pid) != earlier && cluster.reconciler_pids() == service)
    });
    assert_eq!(cluster.run(&["ps", "-o", "user=", &pid.to_string()]), "slurm");
    pid
}

fn a_job_runs_on_through_an_upgrade_and_a_removal(
    slurm: Slurm,
    Format { extension, install, reinstall, remove }: Format,
) {
    // The VMs' image lacks the agent, so the site's own start task installs its package.
    let start_task = StartTask {
        user_identity: Some(json!({ "autoUser": { "elevationLevel": "admin" } })),
        ..StartTask::new(&format!("sh -c '{install} /shared/azbatch-node*'"))
    };
    let cluster = Cluster::packaged(slurm, install, &package("current", "slurm-azbatch", extension))
        .config(ONE_POOL)
        .pool(PoolSpec { start_task: Some(start_task), ..PoolSpec::new("a", "Standard_F8s_v2") })
        .start();
    share(cluster.network(), &package("current", "azbatch-node", extension));
    let next = share(cluster.network(), &package("next", "slurm-azbatch", extension));
    let start_job = |node: &str| {
        let job = cluster
            .sbatch(&["--nodelist", node], "hostname; until [ -e /shared/finish ]; do sleep 0.2; done");
        wait_until("the job runs", || cluster.job_output(job).trim() == node);
        job
    };

    let first_job = start_job("a-0");
    let first_vm = cluster.vm_of("a-0").key;
    wait_until("a hook's reconciler runs", || cluster.reconciler_pids().len() == 1);
    cluster.run(&["systemctl", "start", "slurm-azbatch"]);
    let old_service = service_in_charge(&cluster, None);

    cluster.sh(&format!("echo '# mine' >>{EXAMPLE}; cp /etc/slurm/azbatch.toml /tmp/config"));
    cluster.sh("echo 'mistake = 1' >>/etc/slurm/azbatch.toml");
    let said = cluster.sh(&format!("{install} {next} 2>&1"));
    assert!(said.contains("is not restarted") && said.contains("mistake"), "{said}");
    assert_eq!(service_in_charge(&cluster, None), old_service);

    cluster.sh(&format!("cp /tmp/config /etc/slurm/azbatch.toml; {reinstall} {next}"));
    let service = service_in_charge(&cluster, Some(old_service));

    // As at a site whose config is elsewhere.
    cluster.sh(&format!(
        "mkdir /etc/elsewhere /etc/systemd/system/slurm-azbatch.service.d
         echo Environment=SLURM_CONF=/etc/elsewhere/slurm.conf >/etc/systemd/system/slurm-azbatch.service.d/site.conf
         cp /etc/slurm/* /etc/elsewhere; rm /etc/slurm/azbatch.toml
         {reinstall} {next}
         cp /tmp/config /etc/slurm/azbatch.toml"
    ));
    service_in_charge(&cluster, Some(service));
    assert!(cluster.head().read(EXAMPLE).unwrap().ends_with("# mine\n"));
    start_job("a-1");
    assert_eq!(cluster.vm_of("a-0").key, first_vm);
    cluster.run(&["/usr/libexec/slurm-azbatch/suspend", "--force", "--wait", "a-1"]);
    cluster.run(&["scancel", "--state=PENDING"]);
    cluster.wait_for_pool_size("a", 1);

    let said = cluster.sh(&format!("{remove} slurm-azbatch 2>&1"));
    assert!(said.contains("VMs still exist") && said.contains("a (1)"), "{said}");
    assert!(cluster.reconciler_pids().is_empty());
    let left = PROGRAMS.iter().filter(|program| cluster.head().succeeds(&["test", "-e", program]));
    assert_eq!(Vec::from_iter(left), [&"/usr/libexec/slurm-azbatch/prolog"], "slurm.conf still names it");
    assert!(cluster.head().read(&format!("{STATE_DIR}/ledger.toml")).unwrap().contains("a-0"));
    cluster.run(&["cmp", "/tmp/config", "/etc/slurm/azbatch.toml"]);

    cluster.head().write("/shared/finish", "");
    assert_eq!(cluster.wait_for_job(first_job, "COMPLETED").get("Restarts"), "0");
    let next_job = cluster.sbatch(&["--nodelist", "a-0"], "true");
    assert_eq!(cluster.wait_for_job(next_job, "COMPLETED").get("Restarts"), "0");
}

#[test]
fn a_job_runs_on_through_the_debs_upgrade_and_removal() {
    a_job_runs_on_through_an_upgrade_and_a_removal(Slurm::Trixie, DEB);
}

#[test]
fn a_job_runs_on_through_the_rpms_upgrade_and_removal() {
    a_job_runs_on_through_an_upgrade_and_a_removal(Slurm::Installed, RPM);
}

#[test]
fn the_deb_installs_before_slurm_does_and_leaves_quietly() {
    let Machine { host, controller_package, node_package, _network } = Machine::boot(Slurm::Bare, ".deb");
    host.run(&["dpkg", "--install", &node_package]);
    host.run(&["dpkg", "--install", &controller_package]);
    assert_eq!(host.run(&["id", "-u", "slurm"]), "64030");
    assert_eq!(host.run(&["stat", "-c", "%U:%G %a", STATE_DIR]), "slurm:slurm 755");
    assert!(host.succeeds(&["systemctl", "is-enabled", "slurm-azbatch"]));
    assert!(!host.succeeds(&["systemctl", "is-active", "slurm-azbatch"]), "there is no config yet");

    // A site with another SlurmUser.
    host.run(&["chown", "alice", STATE_DIR]);
    host.run(&["dpkg", "--install", &controller_package]);
    let said = host.sh("dpkg --purge slurm-azbatch 2>&1");
    assert!(!said.contains("VMs"), "{said}");
    assert_eq!(host.run(&["stat", "-c", "%U", STATE_DIR]), "alice");
}
