//! A site's own controller, taken through docs/getting-started.md, and two nodes.

use std::sync::Arc;

use batch_sim::{Account, PoolKey, PoolSpec, Server, Switches, Timing, VmKey, World};
use guests::{AZURE, Fleet, Guest, Image, Lab, Machine, steps, wait_for, wait_until};
use serde_json::json;
use testbed::METADATA;

use crate::support::{
    VM_SIZE, has_run_a_round, job_fields, logs, main_pid, metadata_is_open_to, now, package, sbatch,
    wait_for_job,
};

const ADA: u32 = 2001;

#[test]
fn a_controller_and_two_nodes() {
    let logs = logs("getting-started");
    let mut site = Site::new(Lab::new(&logs));
    steps!(
        &logs,
        &mut site,
        [
            the_site_has_a_controller_with_a_share,
            the_package_installs_and_init_writes_a_config,
            apply_starts_slurm_and_check_finds_no_problem,
            a_job_boots_a_bare_vm_and_one_that_runs_debians_slurmd,
            start_tasks_wait_for_apts_lock_and_for_the_shares,
            both_vms_join_and_the_job_runs,
            the_metadata_service_is_closed_to_users_from_the_first_and_through_a_firewall_reload,
            a_jobs_nodes_know_each_others_names,
            names_are_found_again_after_a_restart_of_systemd_resolved,
            a_node_admits_a_user_only_during_their_job,
            open_mpi_runs_across_both_nodes,
            a_job_may_lock_any_amount_of_memory,
            a_job_is_held_to_its_memory,
            a_job_runs_on_through_an_upgrade_of_the_package,
            a_job_runs_on_through_a_restart_of_the_agent_and_a_second_start_task,
            a_job_runs_on_through_a_reboot_of_the_controller,
            a_rebooted_node_stays_closed_and_is_replaced,
            a_failed_start_task_leaves_the_metadata_service_closed,
            the_requeued_job_finds_the_new_vm_by_its_name,
            the_vms_are_released,
        ]
    );
}

pub struct Site {
    pub sim: Server,
    pub fleet: Fleet,
    pub head: Guest,
    /// The pools `bare` and `ready`, which have one node each.
    pools: [PoolKey; 2],
    resource_id: String,
    /// A job on both nodes, which runs until it is cancelled and leaves room for others.
    long_job: String,
}

impl Site {
    pub fn new(lab: Arc<Lab>) -> Self {
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let account = world.add_account(Account::new("acct"));
        let resource_id = world.account(account).resource_id();
        let pools = ["bare", "ready"].map(|id| world.add_pool(account, pool(id)));
        let fleet = Fleet::new(lab.clone(), |pool| if pool == "bare" { Image::Bare } else { Image::Node });
        let sim = Server::with_machines(world, fleet.clone());
        lab.serve(&sim, account);
        let head = lab.start(Machine::new("head", Image::Server, [10, 0, 0, 4]));
        Self { sim, fleet, head, pools, resource_id, long_job: String::new() }
    }

    /// Waits until each pool has a VM.
    fn vms(&self) -> [VmKey; 2] {
        self.pools
            .map(|pool| wait_for("the pool has a VM", || self.sim.world().vms(pool).last().map(|vm| vm.key)))
    }

    fn nodes(&self) -> [Arc<Guest>; 2] {
        self.vms().map(|vm| self.fleet.guest(vm))
    }

    /// Gives its exit code, or `None` if the VM has been removed first.
    fn wait_for_start_task(&self, vm: VmKey) -> Option<i32> {
        wait_for("the start task has ended", || {
            let vm = self.sim.world().vm(vm).clone();
            vm.task_run.and_then(|run| run.exit_code).map(Some).or(vm.departure.map(|_| None))
        })
    }

    /// Whether `ada` gets in to a node by SSH.
    fn admits_ada(&self, node: &Guest) -> bool {
        let ssh = format!("ssh -oBatchMode=yes -oStrictHostKeyChecking=no {} true", node.address());
        let output = self.head.command_as("ada", &ssh).output().unwrap();
        let refusal = String::from_utf8_lossy(&output.stderr).contains("only while they have a job");
        assert!(output.status.success() || refusal, "{output:?}");
        !refusal
    }

    /// Runs a batch job until it is in `state`, and gives what it printed.
    #[track_caller]
    fn run_job(&self, options: &str, script: &str, state: &str) -> String {
        let job = sbatch(&self.head, "ada", options, script);
        wait_for_job(&self.head, &job, state);
        self.head.sh_as("ada", &format!("cat slurm-{job}.out"))
    }

    /// Runs a step of the long job on each node, which shows that the job is whole.
    #[track_caller]
    fn on_both_nodes(&self, script: &str) -> String {
        let srun = format!("srun --jobid={} --overlap --nodes=2 --ntasks=2", self.long_job);
        self.head.sh_as(
            "ada",
            &format!("set -o pipefail; {srun} bash -euc {} | sort", shlex::try_quote(script).unwrap()),
        )
    }

    #[track_caller]
    fn assert_the_long_job_is_unharmed(&self) {
        assert_eq!(self.on_both_nodes("hostname"), "bare-0\nready-0");
        assert_eq!(job_fields(&self.head, &self.long_job, "State,RestartCnt").unwrap(), "RUNNING 0");
        assert_eq!(self.sim.world().all_vms().len(), 2);
    }
}

fn pool(id: &str) -> PoolSpec {
    let group = "/subscriptions/s/resourceGroups/g/providers";
    let subnet = format!("{group}/Microsoft.Network/virtualNetworks/net/subnets/nodes");
    let identity =
        json!({ "resourceId": format!("{group}/Microsoft.ManagedIdentity/userAssignedIdentities/nodes") });
    let mut pool = PoolSpec::new(id, VM_SIZE);
    pool.other.insert("networkConfiguration".into(), json!({ "subnetId": subnet }));
    pool.other
        .insert("identity".into(), json!({ "type": "UserAssigned", "userAssignedIdentities": [identity] }));
    pool
}

pub fn the_site_has_a_controller_with_a_share(site: &mut Site) {
    site.head.wait_until_up();
    site.head.write("/etc/azure-ca.pem", site.sim.ca_pem());
    // The short grace period spares clients a wait of 90 s after the controller's reboot.
    site.head.sh(&format!(
        "mkdir -p /shared/home
         useradd --uid {ADA} --create-home --home-dir /shared/home/ada --shell /bin/bash ada
         echo '/shared 10.0.0.0/16(rw,no_subtree_check)' >>/etc/exports
         printf '[nfsd]\\ngrace-time=10\\nlease-time=10\\n' >>/etc/nfs.conf
         systemctl restart nfs-server"
    ));
    site.head.sh_as(
        "ada",
        "ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cp .ssh/{id_ed25519.pub,authorized_keys}",
    );
}

fn the_package_installs_and_init_writes_a_config(site: &mut Site) {
    install(site, 1);
}

pub fn install(site: &mut Site, max_nodes: u32) {
    site.head.write("/tmp/slurm-azbatch.deb", package("current", "slurm-azbatch"));
    site.head.sh(&format!(
        "apt-get -qq install /tmp/slurm-azbatch.deb
         slurm-azbatch init --endpoint {AZURE} --output /etc/slurm/azbatch.toml \
             --cluster demo --controller 'head(10.0.0.4)' --max-nodes {max_nodes} \
             --set account_name=acct --set region=eastus --set resource_id={} --set ca_file=/etc/azure-ca.pem \
             --set arm_url={AZURE} --set prices_url={AZURE} --set metadata_url=http://{METADATA}
         # Installing Slurm on an emulated VM can outlast the default, if the host is busy.
         sed -i '/^max_nodes/a boot_timeout = \"30m\"' /etc/slurm/azbatch.toml
         install -D /usr/libexec/slurm-azbatch/node-agent /shared/azbatch/node-agent
         cp /etc/azure-ca.pem /shared/azbatch
         cat >>/etc/slurm/azbatch.toml <<END
share = '/shared/azbatch/node-agent'
munge_key_secret = '{AZURE}/secrets/munge-key'
mounts = ['10.0.0.4:/shared /shared nfs vers=4.1', '10.0.0.4:/srv /data nfs vers=4.1']
users = ['ada:{ADA}:{ADA}:/shared/home/ada']
ca_file = '/shared/azbatch/azure-ca.pem'
metadata_url = 'http://{METADATA}'
END",
        site.resource_id
    ));
    let key = site.head.sh("base64 /etc/munge/munge.key");
    site.sim.services().secrets.insert("munge-key".into(), key);
}

pub fn apply_starts_slurm_and_check_finds_no_problem(site: &mut Site) {
    let before = now(&site.head);
    site.head.sh("slurm-azbatch apply --yes; systemctl enable --now slurm-azbatch");
    wait_until("the reconciler has run a round", || has_run_a_round(&site.head, &before));
    let findings = site.head.sh("slurm-azbatch check; gen-conf --diff");
    assert!(findings.contains("0 problem(s)") && findings.contains("0 skipped"), "{findings}");
    assert_eq!(site.head.sh("ps -o unit= -C slurmctld | uniq"), "slurmctld.service");
}

fn a_job_boots_a_bare_vm_and_one_that_runs_debians_slurmd(site: &mut Site) {
    site.fleet.hold_start_tasks(true);
    site.long_job = sbatch(&site.head, "ada", "--nodes=2", "sleep infinity");
    let [bare, ready] = site.nodes();
    assert_eq!(bare.ask("command -v slurmd munged mount.nfs nft"), None);
    wait_until("the image's slurmd runs", || ready.ask("pgrep -x slurmd").is_some());
    let key = |guest: &Guest| guest.sh("cksum /etc/munge/munge.key");
    assert_ne!(key(&ready), key(&site.head));

    for node in [bare, ready] {
        node.write("/root/first-try.py", include_str!("first-try.py"));
        node.sh(&format!("systemd-run --quiet python3 /root/first-try.py {ADA} {METADATA}"));
    }
}

fn start_tasks_wait_for_apts_lock_and_for_the_shares(site: &mut Site) {
    let (vms, [bare, _]) = (site.vms(), site.nodes());
    // A new VM has no lists until an update of its own has ended.
    bare.sh("rm -f /var/lib/apt/lists/*Packages*
         systemd-run --quiet --unit=update --service-type=notify --property=NotifyAccess=all python3 -c \"if 1:
             import fcntl, os, signal
             fcntl.lockf(lock := open('/var/lib/apt/lists/lock', 'w'), fcntl.LOCK_EX)
             os.system('systemd-notify --ready')
             signal.pause()\"");
    site.head.sh("exportfs -u 10.0.0.0/16:/shared");
    site.fleet.hold_start_tasks(false);
    let wait_for_words = |vm, words| wait_until(words, || site.fleet.start_task_log(vm).contains(words));
    wait_for_words(vms[0], "has no installation candidate");
    bare.sh("systemctl stop update");
    wait_for_words(vms[1], "mount.nfs: ");
    site.head.sh("exportfs -r");
    // The task's shell mounts the share that holds the agent, and the agent mounts the others.
    wait_for_words(vms[1], "waiting for 10.0.0.4:/srv");
    site.head.sh("echo '/srv 10.0.0.0/16(ro,no_subtree_check)' >>/etc/exports; exportfs -r");
}

fn both_vms_join_and_the_job_runs(site: &mut Site) {
    assert_eq!(site.vms().map(|vm| site.wait_for_start_task(vm)), [Some(0); 2]);
    wait_for_job(&site.head, &site.long_job, "RUNNING");
    let seen = site.on_both_nodes("echo $(hostname) $(whoami) $(stat -f -c %T .)");
    assert_eq!(seen, "bare-0 ada nfs\nready-0 ada nfs");

    let [_, ready] = site.nodes();
    assert_eq!(
        ready.sh("systemctl is-enabled slurmd || systemctl is-active slurmd || true"),
        "disabled\ninactive"
    );
    assert!(!ready.console().contains("systemd[1]: Reloading..."), "a reload is slow on a busy VM");
}

fn the_metadata_service_is_closed_to_users_from_the_first_and_through_a_firewall_reload(site: &mut Site) {
    for node in site.nodes() {
        assert_eq!(node.sh("cat /tmp/first-try"), "closed");
        assert_eq!(metadata_is_open_to(&node, [0, ADA]), [true, false]);
        node.sh("systemctl restart nftables; systemctl reload nftables");
        assert_eq!(metadata_is_open_to(&node, [0, ADA]), [true, false]);
    }
}

fn a_jobs_nodes_know_each_others_names(site: &mut Site) {
    let [bare, ready] = site.nodes().map(|node| node.address());
    let seen = site.on_both_nodes("echo $(getent hosts bare-0 ready-0)");
    assert_eq!(seen, [format!("{bare} bare-0 {ready} ready-0").as_str(); 2].join("\n"));
}

fn names_are_found_again_after_a_restart_of_systemd_resolved(site: &mut Site) {
    let [_, ready] = site.nodes();
    ready.sh("systemctl restart systemd-resolved");
    wait_until("bare-0 is found", || ready.ask("getent hosts bare-0").is_some());
    ready.sh("test -L /etc/resolv.conf");
}

fn a_node_admits_a_user_only_during_their_job(site: &mut Site) {
    let [bare, ready] = site.nodes();
    assert!(site.admits_ada(&bare));
    site.head.sh(&format!("scancel {}", site.long_job));
    wait_for_job(&site.head, &site.long_job, "CANCELLED");
    assert!(!site.admits_ada(&bare) && !site.admits_ada(&ready));
}

fn open_mpi_runs_across_both_nodes(site: &mut Site) {
    let mpirun = "mpirun --mca pml ob1 --mca btl tcp,self mpi-sum | sort";
    assert_eq!(site.run_job("--nodes=2 --ntasks-per-node=1", mpirun, "COMPLETED"), "bare-0 3\nready-0 3");
}

fn a_job_may_lock_any_amount_of_memory(site: &mut Site) {
    assert_ne!(site.head.sh_as("ada", "ulimit -l"), "unlimited");
    assert_eq!(site.run_job("", "ulimit -l; srun bash -c 'ulimit -l'", "COMPLETED"), "unlimited\nunlimited");
}

fn a_job_is_held_to_its_memory(site: &mut Site) {
    let fill = |size| format!("dd if=/dev/zero of=/dev/null bs={size} count=1 iflag=fullblock status=none");
    let said = site.run_job(
        "--mem=100",
        &format!("{} && echo fits; {}", fill("50M"), fill("300M")),
        "OUT_OF_MEMORY",
    );
    assert!(said.starts_with("fits"), "{said}");
}

fn a_job_runs_on_through_an_upgrade_of_the_package(site: &mut Site) {
    site.long_job = sbatch(&site.head, "ada", "--nodes=2 --requeue", "sleep infinity");
    wait_for_job(&site.head, &site.long_job, "RUNNING");
    let pids = || ["slurmctld", "slurm-azbatch"].map(|unit| main_pid(&site.head, unit));
    let [slurmctld, reconciler] = pids();
    site.head.write("/tmp/next.deb", package("next", "slurm-azbatch"));
    site.head.sh("apt-get -qq install /tmp/next.deb");
    let upgraded = now(&site.head);
    wait_until("the new reconciler has run a round", || has_run_a_round(&site.head, &upgraded));
    let after = pids();
    assert!(after[0] == slurmctld && after[1] != reconciler, "{after:?}");
    site.assert_the_long_job_is_unharmed();
}

fn a_job_runs_on_through_a_restart_of_the_agent_and_a_second_start_task(site: &mut Site) {
    let ([_, vm], [_, node]) = (site.vms(), site.nodes());
    let daemons = || node.sh("pgrep -x munged; pgrep -x slurmd");
    let before = daemons();
    node.sh("systemctl restart azbatch-node");
    site.sim.world().rerun_start_task(vm, None);
    assert_eq!(site.wait_for_start_task(vm), Some(0));
    assert_eq!(daemons(), before);
    site.assert_the_long_job_is_unharmed();
}

fn a_job_runs_on_through_a_reboot_of_the_controller(site: &mut Site) {
    site.head.reboot();
    let rebooted = now(&site.head);
    wait_until("the reconciler has run a round", || has_run_a_round(&site.head, &rebooted));
    wait_for_job(&site.head, &site.long_job, "RUNNING");
    site.assert_the_long_job_is_unharmed();
}

fn a_rebooted_node_stays_closed_and_is_replaced(site: &mut Site) {
    let ([_, vm], [_, node]) = (site.vms(), site.nodes());
    node.reboot();
    // Users exist from the last boot, and Batch has not yet run the start task.
    wait_until("sshd listens", || node.ask("systemctl is-active ssh").is_some());
    assert_eq!(metadata_is_open_to(&node, [0, ADA]), [true, false]);
    assert_eq!(node.ask("pgrep -x slurmd || systemctl is-active azbatch-node"), None);

    site.fleet.hold_start_tasks(true);
    site.sim.world().rerun_start_task(vm, None);
    wait_until("another VM has taken its place", || site.vms()[1] != vm);
    assert_ne!(site.nodes()[1].address(), node.address());
}

fn a_failed_start_task_leaves_the_metadata_service_closed(site: &mut Site) {
    let ([_, vm], [_, node]) = (site.vms(), site.nodes());
    let secrets = std::mem::take(&mut site.sim.services().secrets);
    // Batch is not told, so that the VM is not removed before it has been looked at.
    let attempt = site.fleet.start_task(vm).output().unwrap();
    assert!(String::from_utf8_lossy(&attempt.stderr).contains("has no secret munge-key"), "{attempt:?}");
    node.sh("id ada");
    assert_eq!(metadata_is_open_to(&node, [0, ADA]), [true, false]);
    site.sim.services().secrets = secrets;
    site.fleet.hold_start_tasks(false);
    assert_eq!(site.wait_for_start_task(vm), Some(0));
}

fn the_requeued_job_finds_the_new_vm_by_its_name(site: &mut Site) {
    wait_for_job(&site.head, &site.long_job, "RUNNING");
    assert_eq!(job_fields(&site.head, &site.long_job, "RestartCnt").unwrap(), "1");
    a_jobs_nodes_know_each_others_names(site);
}

fn the_vms_are_released(site: &mut Site) {
    site.head
        .sh(&format!("scancel {}; scontrol update NodeName=bare-0,ready-0 State=POWER_DOWN", site.long_job));
    wait_until("the pools are empty", || {
        site.pools.iter().all(|&pool| site.sim.world().pool(pool).vm_count() == 0)
    });
    assert_eq!(site.sim.world().chosen_by_batch().count(), 0);
}
