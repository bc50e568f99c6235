//! A simulated Azure, and an account that leads only to it.

use std::path::PathBuf;
use std::time::Duration;

use batch_sim::{AccountKey, ApiFault, PoolKey, PoolSpec, Server, Switches, Timing, World};
use tempfile::TempDir;

use crate::batch::client::Batch;
use azbatch_core::model::{Account, Cloud, CloudError, Counts, Vm, VmState};

pub const POOL: &str = "pool";
pub const SIZE: &str = "Standard_F8s_v2";

/// One account with one empty pool, and settings that lead every outside address to the simulator.
pub struct Azure {
    pub server: Server,
    pub key: AccountKey,
    pub pool: PoolKey,
    pub account: Account,
    pub folder: TempDir,
}

impl Azure {
    pub fn start() -> Azure {
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let simulated = batch_sim::Account::new("acct");
        let resource_id = Some(simulated.resource_id());
        let key = world.add_account(simulated);
        let pool = world.add_pool(key, PoolSpec::new(POOL, SIZE).with_start_task("true"));
        let server = Server::start(world);
        let url = server.endpoint(key).unwrap();
        let account = Account {
            name: "main".into(),
            account_name: "acct".into(),
            resource_id,
            authority_url: Some(url.clone()),
            metadata_url: Some(url.clone()),
            arm_url: Some(url.clone()),
            prices_url: Some(url.clone()),
            endpoint: url,
            ..Account::default()
        };
        Azure { server, key, pool, account, folder: TempDir::new().unwrap() }
    }

    pub fn batch(&self) -> Batch {
        Batch::new(&self.account).unwrap()
    }

    pub fn file(&self, name: &str, text: &str) -> Option<PathBuf> {
        let path = self.folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        Some(path)
    }

    pub fn inject(&self, fault: ApiFault) {
        self.server.world().inject(fault);
    }

    /// Resizes the pool, and gives its VMs once none is still starting.
    pub fn grow(&self, batch: &Batch, dedicated: u32, spot: u32) -> Vec<Vm> {
        resize(batch, dedicated, spot).unwrap();
        testbed::wait_until("the VMs to boot", || {
            let booting = |vm: &Vm| matches!(vm.state, VmState::Creating | VmState::Starting);
            batch.pool(POOL).unwrap().steady && !batch.vms(POOL).unwrap().iter().any(booting)
        });
        batch.vms(POOL).unwrap()
    }
}

pub fn resize(batch: &Batch, dedicated: u32, spot: u32) -> Result<(), CloudError> {
    batch.resize(POOL, &batch.pool(POOL)?.etag, Counts { dedicated, spot }, Duration::from_secs(1))
}
