//! The product on a cluster, and the simulated Azure that it drives.

use std::sync::Arc;

use batch_sim::{AccountKey, PoolKey, Server, Vm, VmKey};

use super::{Cluster, STATE_DIR};
use crate::azure::{Azure, Hardware, METADATA};
use crate::daemons;
use crate::host::{Host, lock};
use crate::wait::{wait_for, wait_until};

impl Cluster {
    /// The simulator, with its faults and its log of requests.
    pub fn sim(&self) -> &Server {
        &self.azure().server
    }

    /// Lets another host reach the simulator as the head does.
    pub fn serve_azure_on(&self, host: &Host) {
        host.run(&["ip", "route", "add", &METADATA.to_string(), "dev", "eth0"]);
        self.azure().serve_accounts_on(host);
    }

    /// The account of a `[batch.*]` table.
    #[track_caller]
    pub fn account(&self, table: &str) -> AccountKey {
        let accounts = &self.azure().accounts;
        accounts.iter().find(|(name, _)| name == table).expect("the config has this account").1
    }

    /// The pool with this id, in the first account that has one. Ask before taking `sim().world()`.
    #[track_caller]
    pub fn pool(&self, id: &str) -> PoolKey {
        self.azure().pool(id)
    }

    /// The VMs that a pool lists, oldest first.
    pub fn vms(&self, pool_id: &str) -> Vec<Vm> {
        let pool = self.pool(pool_id);
        self.sim().world().vms(pool).cloned().collect()
    }

    /// Waits until a node has the address of a listed VM.
    #[track_caller]
    pub fn vm_of(&self, node: &str) -> Vm {
        wait_for(&format!("{node} has a VM"), || {
            let address = self.node(node).get("NodeAddr").parse().ok()?;
            self.sim().world().vm_at(address).cloned()
        })
    }

    /// Waits until a VM has been powered on.
    #[track_caller]
    pub fn host_of(&self, vm: VmKey) -> Arc<Host> {
        wait_for("the VM is on", || lock(&self.azure().fleet.hosts).get(&vm).cloned())
    }

    /// Waits until a pool is steady, and lists and wants exactly `count` VMs.
    #[track_caller]
    pub fn wait_for_pool_size(&self, pool_id: &str, count: usize) {
        let key = self.pool(pool_id);
        wait_until(&format!("pool {pool_id} has settled at {count} VMs"), || {
            let world = self.sim().world();
            let pool = world.pool(key);
            let target = (pool.target.dedicated + pool.target.spot) as usize;
            pool.is_steady() && pool.vm_count() == count && target == count
        });
    }

    /// Changes what slurmd finds on the VMs that a pool boots from now on.
    pub fn alter_hardware(&self, pool_id: &str, alter: impl FnOnce(&mut Hardware)) {
        let pool = self.pool(pool_id);
        let mut hardware = Hardware::of(&self.sim().world().pool(pool).size);
        alter(&mut hardware);
        lock(&self.azure().fleet.hardware).insert(pool_id.to_owned(), hardware);
    }

    /// Makes the VMs that boot from now on look as if they had been up for so long, and so not like warm ones.
    pub fn set_uptime_of_new_vms(&self, uptime: std::time::Duration) {
        *lock(&self.azure().fleet.uptime) = Some(uptime);
    }

    /// Replaces azbatch.toml, completing it as [`Builder::config`](super::Builder::config) does.
    pub fn write_config(&self, toml: &str) {
        let config = self.azure().complete_config(toml, &self.controller_names());
        for controller in self.controllers() {
            controller.write("/etc/slurm/azbatch.new", &config);
            controller.run(&["mv", "/etc/slurm/azbatch.new", "/etc/slurm/azbatch.toml"]);
        }
    }

    /// Runs `gen-conf --write` and adapts the result to test hosts. Slurm is not told.
    pub fn generate_slurm_conf(&self) {
        self.controllers().for_each(|host| drop(host.run(&["gen-conf", "--write", "/etc/slurm"])));
        self.install_slurm_conf(&self.head.read("/etc/slurm/slurm.conf").expect("gen-conf wrote it"));
    }

    /// Runs `reconcile --follow` on the head as SlurmUser, as the unit `reconciler`. Nothing restarts it.
    pub fn start_follower(&self) {
        let command =
            "/usr/bin/setpriv --reuid slurm --regid slurm --init-groups slurm-azbatch reconcile --follow";
        daemons::start(&self.head, "reconciler", command);
    }

    /// The reconcilers that run on the head, for [`Host::signal`].
    pub fn reconciler_pids(&self) -> Vec<u32> {
        self.head.pids("^[^ ]*slurm-azbatch .*reconcile")
    }

    /// The product's log. Test hosts have no syslog, so it is a file in `state_dir`.
    pub fn log(&self) -> String {
        self.head.read(&format!("{STATE_DIR}/azbatch.log")).unwrap_or_default()
    }

    /// Leaves no space in a [small](super::Builder::small_state_dir) `state_dir`.
    pub fn fill_state_dir(&self) {
        self.sh(&format!("! head -c 2M /dev/zero >{STATE_DIR}/ballast || exit 1"));
    }

    pub fn free_state_dir(&self) {
        self.run(&["rm", &format!("{STATE_DIR}/ballast")]);
    }

    fn azure(&self) -> &Azure {
        self.azure.as_ref().expect("a plain cluster has no Azure: use Cluster::builder")
    }
}
