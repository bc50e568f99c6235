//! The simulated Azure of a cluster: its accounts and pools, and the machines behind its VMs.

mod config;
mod machines;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use batch_sim::{Account, AccountKey, PoolKey, PoolSpec, Server, Switches, Timing, World};

use crate::daemons::MUNGE_KEY;
use crate::host::Host;
use crate::image::Slurm;
use crate::network::Network;
pub(crate) use config::Config;
pub(crate) use machines::Fleet;
use machines::VM_ADDRESSES;
pub use machines::{Hardware, METADATA};

/// Accounts are served on each controller's loopback, one to a port, from this one up.
const FIRST_PORT: u16 = 9000;

/// What a test may choose about its Azure.
pub(crate) struct Options {
    pub config: String,
    /// Pools that the config does not describe fully, with their accounts' tables.
    pub pools: Vec<(String, PoolSpec)>,
    pub switches: Switches,
    pub timing: Timing,
    pub hollow: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (switches, timing) = (Switches::default(), Timing::instant());
        Self { config: String::new(), pools: Vec::new(), switches, timing, hollow: false }
    }
}

pub(crate) struct Azure {
    pub server: Server,
    pub fleet: Arc<Fleet>,
    pub hollow: bool,
    /// By the names of their `[batch.*]` tables.
    pub accounts: Vec<(String, AccountKey)>,
}

impl Azure {
    pub fn start(options: Options, network: &Arc<Network>, image: Slurm, head: &Host) -> Self {
        let config = Config::parse(&options.config);
        let mut world = World::new(1, options.switches, options.timing);
        let mut accounts = Vec::new();
        for table in config.accounts() {
            let account = world.add_account(Account::new(&account_name(&table)));
            accounts.push((table, account));
        }
        for (table, spec) in options.pools.into_iter().chain(config.sized_pools()) {
            let (_, account) = accounts.iter().find(|(name, _)| *name == table).unwrap_or(&accounts[0]);
            if world.find_pool(*account, &spec.id).is_none() {
                world.add_pool(*account, spec);
            }
        }

        let fleet = Arc::new(Fleet::default());
        let server = if options.hollow {
            world.set_subnet(VM_ADDRESSES);
            Server::start(world)
        } else {
            Server::with_machines(world, machines::Namespaces::new(network.clone(), image, fleet.clone()))
        };
        let azure = Self { server, fleet, hollow: options.hollow, accounts };
        head.run(&["ip", "address", "add", &format!("{METADATA}/32"), "dev", "eth0"]);
        azure.serve_accounts_on(head);
        azure.listen(head, azure.accounts[0].1, METADATA, 80);
        azure
    }

    /// Lets a controller reach the accounts at the endpoints that the config gives.
    pub fn serve_accounts_on(&self, controller: &Host) {
        for (port, (_, account)) in (FIRST_PORT..).zip(&self.accounts) {
            self.listen(controller, *account, Ipv4Addr::LOCALHOST, port);
        }
        if self.hollow {
            // A hollow VM then refuses connections at once, and thousands of them do not fill the
            // kernel's table of neighbours, which all namespaces share.
            controller.run(&["ip", "route", "add", "local", "10.2.0.0/16", "dev", "lo"]);
        }
    }

    /// `text`, with whatever it leaves out about the cluster, its accounts and its agent.
    pub fn complete_config(&self, text: &str, controllers: &[&str]) -> String {
        let mut config = Config::parse(text);
        let metadata_url = format!("http://{METADATA}");
        config.fill(&[], "cluster", "demo");
        config.fill(&["slurm"], "controllers", controllers.to_vec());
        config.fill(&["agent"], "metadata_url", &*metadata_url);
        if !config.has(&["agent", "munge_key_secret"]) {
            config.fill(&["agent"], "munge_key_file", MUNGE_KEY);
        }
        for table in config.accounts() {
            let index = self.accounts.iter().position(|(name, _)| *name == table);
            let index = index.expect("every account is in the config that the cluster starts with");
            let endpoint = format!("http://127.0.0.1:{}", usize::from(FIRST_PORT) + index);
            let table_path = ["batch", table.as_str()];
            for key in ["endpoint", "authority_url", "arm_url", "prices_url"] {
                config.fill(&table_path, key, &*endpoint);
            }
            let account = self.server.world().account(self.accounts[index].1).clone();
            config.fill(&table_path, "account_name", &*account.name);
            config.fill(&table_path, "region", &*account.location);
            config.fill(&table_path, "resource_id", account.resource_id());
            config.fill(&table_path, "metadata_url", &*metadata_url);
        }
        config.into_text()
    }

    #[track_caller]
    pub fn pool(&self, id: &str) -> PoolKey {
        let world = self.server.world();
        let found = self.accounts.iter().find_map(|(_, account)| world.find_pool(*account, id));
        found.unwrap_or_else(|| panic!("no account has a pool {id}"))
    }

    fn listen(&self, host: &Host, account: AccountKey, address: Ipv4Addr, port: u16) {
        let listener = host.on_network(|| TcpListener::bind((address, port))).expect("the port is free");
        self.server.listen(account, listener).expect("the simulator can listen");
    }
}

/// Azure allows only lower-case letters and digits.
fn account_name(table: &str) -> String {
    table.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}
