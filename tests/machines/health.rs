//! Nodes lose their share: first one of them, and then all.

use batch_sim::VmKey;
use guests::{Lab, steps, wait_for, wait_until};

use crate::getting_started::{
    Site, apply_starts_slurm_and_check_finds_no_problem, install, the_site_has_a_controller_with_a_share,
};
use crate::support::{job_fields, logs, sbatch, wait_for_job};

#[test]
fn a_share_is_cut_off() {
    let logs = logs("health");
    let mut site = Site::new(Lab::new(&logs));
    steps!(
        &logs,
        &mut site,
        [
            the_site_has_a_controller_with_a_share,
            the_pool_has_three_nodes,
            apply_starts_slurm_and_check_finds_no_problem,
            a_job_runs_on_each,
            a_node_without_its_share_is_drained_and_the_next_job_gets_a_new_vm,
            an_outage_of_the_file_server_costs_one_vm,
            every_node_is_back_in_service_afterwards,
        ]
    );
}

fn the_pool_has_three_nodes(site: &mut Site) {
    install(site, 3);
    site.head.sh("echo '/srv 10.0.0.0/16(ro,no_subtree_check)' >>/etc/exports; exportfs -r
                  sed -i '/^.slurm.$/a suspend_time = \"2h\"' /etc/slurm/azbatch.toml");
}

fn vm_of(site: &Site, node: &str) -> VmKey {
    let address = site.head.sh(&format!("sinfo -h -n {node} -o %o")).parse().unwrap();
    site.sim.world().vm_at(address).unwrap().key
}

fn vms_let_go(site: &Site) -> usize {
    site.sim.world().all_vms().iter().filter(|vm| vm.departure.is_some()).count()
}

fn drained(site: &Site) -> String {
    site.head.sh("sinfo -RhN -o '%N %E'")
}

fn a_job_runs_on_each(site: &mut Site) {
    let job = sbatch(&site.head, "ada", "--nodelist=ready-[0-2]", "true");
    wait_for_job(&site.head, &job, "COMPLETED");
}

fn a_node_without_its_share_is_drained_and_the_next_job_gets_a_new_vm(site: &mut Site) {
    let options = "--nodelist=ready-0 --exclusive --chdir=/tmp";
    let first = sbatch(&site.head, "ada", options, "until [ -e /tmp/finish ]; do sleep 2; done");
    wait_for_job(&site.head, &first, "RUNNING");
    let (vm, next) = (vm_of(site, "ready-0"), sbatch(&site.head, "ada", "--nodelist=ready-0", "ls /shared"));
    let node = site.fleet.guest(vm);
    node.sh("nft 'add table ip cut; add chain ip cut out { type filter hook output priority 0; }; \
             add rule ip cut out tcp dport 2049 drop'");
    wait_until("it is drained", || drained(site) == "ready-0 health: /shared does not answer");

    node.sh("touch /tmp/finish");
    wait_for_job(&site.head, &first, "COMPLETED");
    wait_for_job(&site.head, &next, "COMPLETED");
    assert_eq!(job_fields(&site.head, &next, "RestartCnt").unwrap(), "0");
    assert!(vm_of(site, "ready-0") != vm && vms_let_go(site) == 1);
}

fn an_outage_of_the_file_server_costs_one_vm(site: &mut Site) {
    site.head.sh("systemctl stop nfs-server");
    let status = wait_for("two sick nodes are left", || {
        site.head.ask("slurm-azbatch status").filter(|status| {
            status.contains("2 nodes are out of service")
                && status.contains("outside the VMs")
                && vms_let_go(site) >= 2
        })
    });
    assert_eq!(vms_let_go(site), 2, "{status}");
}

fn every_node_is_back_in_service_afterwards(site: &mut Site) {
    site.head.sh("systemctl start nfs-server");
    wait_until("no node is drained", || drained(site).is_empty());
    assert_eq!(vms_let_go(site), 2);
    a_job_runs_on_each(site);
    assert_eq!(site.sim.world().chosen_by_batch().count(), 0);
}
