//! Which Batch pools this cluster may drive.
//!
//! A pool's mark is `cluster@address,address`, with the addresses of the controllers. Names get changed and disks
//! get copied, so only the addresses decide. A mark with a controller's name instead was written by the first
//! release, or where that name could not be looked up.

use core::net::IpAddr;
use std::collections::BTreeSet;

use super::observed::{Listing, SlurmView};
use crate::config::Config;
use crate::model::ledger::PoolRecord;
use crate::model::reasons::Refusal;
use crate::model::{Counts, OWNER_KEY, Place, PoolKey, PoolState, Power, Vm};

/// Who we are to a Batch pool.
#[derive(Clone, Debug)]
pub struct Identity {
    cluster: String,
    /// The controllers' names, in lower case and with the primary first.
    names: Vec<String>,
    addresses: BTreeSet<IpAddr>,
    /// An address is known for every controller.
    is_complete: bool,
    /// The addresses are the controllers', and not merely those of this machine.
    speaks_for_controllers: bool,
}

impl Identity {
    /// For a reconciler. A machine that has no controller's address may be a copy of one, with the same config, so
    /// it goes by its own address. That also serves a controller behind address translation.
    pub fn of_machine(config: &Config, place: &Place) -> Identity {
        let configured = Identity::of_controllers(config, place);
        let is_controller = match place.addresses.as_slice() {
            [] => configured.addresses.is_empty(),
            own => own.iter().any(|address| configured.addresses.contains(address)),
        };
        if is_controller {
            return configured;
        }
        let addresses = place.addresses.iter().take(1).copied().collect();
        Identity { addresses, is_complete: true, speaks_for_controllers: false, ..configured }
    }

    /// For an administrator's command. A workstation speaks for the controllers, but a machine with the name of one
    /// can run slurmctld, and is judged as its reconciler would be.
    pub fn of_command(config: &Config, place: &Place) -> Identity {
        match config.slurm.hosts().any(|(name, _)| is_named(place, name)) {
            true => Identity::of_machine(config, place),
            false => Identity::of_controllers(config, place),
        }
    }

    /// For controllers that `[deploy]` makes, whose addresses are in the config before they exist.
    pub fn of_deployment(config: &Config) -> Identity {
        Identity::of_controllers(config, &Place::default())
    }

    fn of_controllers(config: &Config, place: &Place) -> Identity {
        let each = Vec::from_iter(config.slurm.hosts().map(|(name, host)| addresses_of(name, host, place)));
        Identity {
            cluster: config.cluster.clone(),
            names: config.slurm.hosts().map(|(name, _)| name.to_ascii_lowercase()).collect(),
            is_complete: each.iter().all(|addresses| !addresses.is_empty()),
            addresses: each.into_iter().flatten().collect(),
            speaks_for_controllers: true,
        }
    }

    pub fn speaks_for_controllers(&self) -> bool {
        self.speaks_for_controllers
    }

    pub fn mark(&self) -> String {
        let addresses = Vec::from_iter(self.addresses.iter().map(IpAddr::to_string));
        let hosts = if addresses.is_empty() { &self.names } else { &addresses };
        format!("{}@{}", self.cluster, hosts.join(","))
    }

    pub fn owns(&self, mark: &str) -> bool {
        let goes_by_name = self.speaks_for_controllers && self.is_named_in(mark);
        hosts_in(mark).any(|host| match host.parse() {
            Ok(address) => self.addresses.contains(&address),
            Err(_) => goes_by_name && self.names.contains(&host.to_ascii_lowercase()),
        })
    }

    /// Clusters in separate networks can have the same addresses. So the name must agree too before a pool is
    /// deleted, or is taken although the config does not name it.
    pub fn owns_by_name_too(&self, mark: &str) -> bool {
        self.owns(mark) && self.is_named_in(mark)
    }

    /// Whether a mark needs no rewriting. A failed look-up takes no address out of it.
    pub fn is_up_to_date(&self, mark: &str) -> bool {
        let listed: BTreeSet<IpAddr> = hosts_in(mark).filter_map(|host| host.parse().ok()).collect();
        let agrees =
            if self.is_complete { listed == self.addresses } else { listed.is_superset(&self.addresses) };
        agrees && self.owns_by_name_too(mark)
    }

    /// The pool's metadata, with our mark in place of any other.
    pub fn metadata_for(&self, pool: &PoolState) -> Vec<(String, String)> {
        let others = pool.metadata.iter().filter(|(key, _)| !key.eq_ignore_ascii_case(OWNER_KEY)).cloned();
        others.chain([(OWNER_KEY.to_owned(), self.mark())]).collect()
    }

    fn is_named_in(&self, mark: &str) -> bool {
        mark.split_once('@').is_some_and(|(cluster, _)| cluster.trim().eq_ignore_ascii_case(&self.cluster))
    }
}

fn hosts_in(mark: &str) -> impl Iterator<Item = &str> {
    mark.split_once('@').into_iter().flat_map(|(_, hosts)| hosts.split(',')).map(str::trim)
}

fn is_named(place: &Place, name: &str) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    short(&place.host_name) == short(name)
}

/// Every copy of a machine has the same loopback addresses, so its main address stands in for those.
fn addresses_of(name: &str, host: &str, place: &Place) -> Vec<IpAddr> {
    let looked_up = || place.resolved.get(host).cloned().unwrap_or_default();
    let (loopback, others): (Vec<_>, Vec<_>) =
        host.parse().map_or_else(|_| looked_up(), |it| vec![it]).into_iter().partition(IpAddr::is_loopback);
    match others.is_empty() && (!loopback.is_empty() || is_named(place, name)) {
        true => place.addresses.iter().take(1).copied().collect(),
        false => others,
    }
}

pub fn owner(pool: &PoolState) -> Option<&str> {
    pool.metadata.iter().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_KEY)).map(|(_, value)| value.as_str())
}

/// Why the pool must be left untouched, if `mark` is its mark.
pub fn refusal(pool: &PoolState, has_vms: bool, mark: Option<&str>, us: &Identity) -> Option<Refusal> {
    let empty = !has_vms && pool.current == Counts::default() && pool.target == Counts::default();
    match mark {
        _ if pool.deleting => Some(Refusal::BeingDeleted),
        Some(other) if !us.owns(other) => Some(Refusal::OtherCluster(other.to_owned())),
        _ if pool.autoscale => Some(Refusal::Autoscale),
        None if !empty => Some(Refusal::UnmarkedVms),
        _ => pool.ignores_start_task.then_some(Refusal::IgnoresStartTask),
    }
}

/// The mark that another tool has dropped from a pool whose VMs the ledger or Slurm knows.
///
/// The ledger gives the mark as it was, so a copy of the ledger does not make the pool the copy's.
pub(super) fn dropped_mark(
    config: &Config,
    us: &Identity,
    (key, record): (&PoolKey, &PoolRecord),
    listing: &Listing,
    slurm: &SlurmView,
) -> Option<String> {
    let is_recorded = |vm: &Vm| record.vms.get(&vm.id).is_some_and(|it| it.allocated == vm.allocated);
    let target = listing.state.as_ref()?.target;
    let was_ordered =
        record.operation.as_ref().is_some_and(|it| it.targets == target) && target != Counts::default();
    let is_in_use = || {
        let addresses: BTreeSet<IpAddr> = listing.vms.values().filter_map(|vm| vm.address).collect();
        slurm.nodes.iter().any(|(name, node)| {
            node.power != Power::Off
                && node.address.is_some_and(|address| addresses.contains(&address))
                && config
                    .node_set_of(name)
                    .is_some_and(|set| set.sources.iter().any(|source| source.key == *key))
        })
    };
    let is_known = was_ordered || listing.vms.values().any(is_recorded) || is_in_use();
    let assumed = || us.speaks_for_controllers.then(|| us.mark());
    record.mark.clone().or_else(assumed).filter(|_| is_known)
}

/// A Batch pool in the list of its account's pools.
#[derive(Clone, Debug)]
pub struct AccountPool {
    pub id: String,
    pub state: PoolState,
    pub subnet_id: Option<String>,
}

/// The pools of one account that have our mark and VMs, but that are not `configured`.
///
/// A twin of this cluster in another network has the same mark. So if we are known to use certain networks in this
/// account, a pool elsewhere is left alone.
pub fn strays<'a>(
    us: &Identity,
    pools: &'a [AccountPool],
    is_configured: impl Fn(&str) -> bool,
) -> Vec<&'a AccountPool> {
    let network = |pool: &AccountPool| {
        Some(pool.subnet_id.as_ref()?.to_ascii_lowercase().split("/subnets/").next()?.to_owned())
    };
    let (configured, mut others): (Vec<_>, Vec<_>) = pools.iter().partition(|pool| is_configured(&pool.id));
    let networks: BTreeSet<String> = configured.into_iter().filter_map(network).collect();
    others.retain(|pool| {
        let (state, mark) = (&pool.state, owner(&pool.state));
        mark.is_some_and(|mark| us.owns_by_name_too(mark))
            && refusal(state, false, mark, us).is_none()
            && (state.current != Counts::default() || state.target != Counts::default())
            && network(pool).is_none_or(|network| networks.is_empty() || networks.contains(&network))
    });
    others
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(controllers: &str) -> Config {
        let text = format!(
            "cluster = 'demo'\nslurm.controllers = {controllers}\npools.a.max_nodes = 1\n\
             batch.main.endpoint = 'https://east.invalid'"
        );
        Config::parse(&text, "/azbatch.toml".as_ref()).unwrap()
    }

    /// `head` is what that name stands for there.
    fn place(host_name: &str, address: &str, head: &str) -> Place {
        let resolved = [("head".to_owned(), Vec::from_iter(head.parse().ok()))].into();
        Place { host_name: host_name.into(), addresses: vec![address.parse().unwrap()], resolved }
    }

    #[test]
    fn a_mark_is_ours_by_its_addresses() {
        let config = config("['new(10.0.0.6)', 'head(10.0.0.4)']");
        let us = Identity::of_machine(&config, &place("new", "10.0.0.6", ""));
        assert_eq!(us.mark(), "demo@10.0.0.4,10.0.0.6");
        for mark in ["demo@10.0.0.4", "old@10.0.0.3, 10.0.0.4", "demo@head", "DEMO@Head"] {
            assert!(us.owns(mark) && !us.is_up_to_date(mark), "{mark}");
        }
        for mark in ["demo@10.0.0.40", "other@head", "demo@gone", "demo", "", "@"] {
            assert!(!us.owns(mark), "{mark}");
        }
        assert!(us.is_up_to_date("DEMO@10.0.0.6,10.0.0.4"));
    }

    #[test]
    fn a_copy_of_the_controller_owns_nothing_however_the_controller_is_given() {
        for (controllers, head, head_on_copy) in [
            ("['head(10.0.0.4)']", "", ""),
            ("['head(127.0.0.1)']", "", ""),
            ("['head(192.0.2.1)']", "", ""),
            ("['head']", "", ""),
            ("['head']", "127.0.1.1", "127.0.1.1"),
            ("['head']", "10.0.0.4", "10.0.0.4"),
            ("['head']", "10.0.0.4", "10.0.0.9"),
        ] {
            let (config, copy) = (config(controllers), place("head", "10.0.0.9", head_on_copy));
            let mark = Identity::of_command(&config, &place("head", "10.0.0.4", head)).mark();
            assert_eq!(mark, "demo@10.0.0.4", "{controllers}");
            assert!(!Identity::of_machine(&config, &copy).owns(&mark), "{controllers}");
            assert!(!Identity::of_command(&config, &copy).owns(&mark), "{controllers}");
        }
    }

    #[test]
    fn a_workstation_writes_a_mark_that_the_controller_owns_but_may_run_no_reconciler() {
        for controllers in ["['head(10.0.0.4)']", "['head']"] {
            let (config, laptop) = (config(controllers), place("laptop", "192.168.1.2", ""));
            let mark = Identity::of_command(&config, &laptop).mark();
            assert!(Identity::of_machine(&config, &place("head", "10.0.0.4", "")).owns(&mark), "{mark}");
            assert!(!Identity::of_machine(&config, &laptop).owns(&mark), "{mark}");
        }
    }

    #[test]
    fn a_failed_look_up_takes_no_address_out_of_the_mark() {
        let us = Identity::of_machine(&config("['head', 'backup']"), &place("head", "10.0.0.4", ""));
        assert!(us.is_up_to_date("demo@10.0.0.4,10.0.0.5"));
    }

    #[test]
    fn no_pool_of_a_cluster_with_our_address_in_another_network_is_a_stray() {
        let pool = |id: &str, mark: &str, network: &str, spot| AccountPool {
            id: id.into(),
            state: PoolState {
                metadata: vec![(OWNER_KEY.into(), mark.into())],
                current: Counts { dedicated: 0, spot },
                ..PoolState::default()
            },
            subnet_id: Some(format!("/virtualNetworks/{network}/subnets/{id}")),
        };
        let pools = [
            pool("a", "demo@10.0.0.4", "ours", 1),
            pool("dropped", "demo@10.0.0.4", "OURS", 1),
            pool("empty", "demo@10.0.0.4", "ours", 0),
            pool("twin", "demo@10.0.0.4", "theirs", 1),
            pool("neighbour", "other@10.0.0.4", "ours", 1),
        ];
        let found = strays(&Identity::of_deployment(&config("['head(10.0.0.4)']")), &pools, |id| id == "a");
        assert_eq!(Vec::from_iter(found.iter().map(|pool| &pool.id)), ["dropped"]);
    }
}
