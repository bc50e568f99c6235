//! Which sources may give a VM to which node.

use std::cell::OnceCell;

use super::observed::SlurmView;
use crate::config::{Config, NodeSet, Source};
use crate::model::{Node, Priority};
use crate::shapes::{Series, Shape, VmSize};

/// Slurm accepts a node that has this share of the memory that it declares.
const ENOUGH_MEMORY: f64 = 0.9;

/// What Batch says of the pool behind a source, as far as that is known.
#[derive(Clone, Default)]
pub struct PoolTraits {
    pub vm_size: Option<String>,
    pub network: Option<String>,
    pub inter_node_communication: bool,
}

pub struct Lenders<'a> {
    config: &'a Config,
    slurm: &'a SlurmView,
    /// One for each source.
    pools: Vec<PoolTraits>,
    /// One for each source. Most rounds need none of these, so each is made when it is first asked for.
    profiles: Vec<OnceCell<Profile<'a>>>,
    /// One for each node set.
    groups: Vec<OnceCell<Vec<Vec<&'a Source>>>>,
}

/// What a source's VMs are like.
struct Profile<'a> {
    /// In lower case; empty if unknown.
    size: String,
    listed: Option<VmSize>,
    shape: Option<Shape>,
    /// One of its own nodes, as Slurm declares it.
    declared: Option<&'a Node>,
    region: Option<String>,
    /// The positions of the partitions that its own node set is in.
    partitions: Vec<usize>,
}

impl<'a> Lenders<'a> {
    pub fn new(config: &'a Config, slurm: &'a SlurmView, pools: Vec<PoolTraits>) -> Lenders<'a> {
        let profiles = pools.iter().map(|_| OnceCell::new()).collect();
        Lenders { config, slurm, pools, profiles, groups: vec![OnceCell::new(); config.node_sets.len()] }
    }

    fn profile(&self, source: &Source) -> &Profile<'a> {
        self.profiles[source.id.0].get_or_init(|| {
            let set = &self.config[source.owner];
            let size = self.pools[source.id.0].vm_size.as_ref().or(source.vm_size.as_ref());
            let size = size.map(|size| size.to_ascii_lowercase()).unwrap_or_default();
            let partitions =
                self.config.partitions.iter().enumerate().filter(|(_, it)| it.node_sets.contains(&set.id));
            let listed = VmSize::built_in(&size);
            Profile {
                shape: Shape::new(&size, listed, &set.shape).ok(),
                listed: listed.cloned(),
                declared: set.node_names().next().and_then(|name| self.slurm.nodes.get(&name)),
                region: source.account.known_region(),
                partitions: partitions.map(|(position, _)| position).collect(),
                size,
            }
        })
    }

    /// The size that Batch gives, or else the config's, in lower case.
    pub fn size_of(&self, source: &Source) -> Option<&str> {
        Some(self.profile(source).size.as_str()).filter(|size| !size.is_empty())
    }

    /// Whether the config's size for the source is a known one, or its table says what that size has.
    pub fn has_a_shape(&self, source: &Source) -> bool {
        let size = source.vm_size.as_deref().unwrap_or_default();
        Shape::new(size, VmSize::built_in(size), &self.config[source.owner].shape).is_ok()
    }

    /// One of the source's own nodes, as Slurm declares it.
    pub fn declared(&self, source: &Source) -> Option<&'a Node> {
        self.profile(source).declared
    }

    /// What an hour of the source's VMs costs, going by their shape alone.
    pub fn rough_price(&self, source: &Source) -> f64 {
        let profile = self.profile(source);
        // The table's overrides are the same for all of its sources, so they would hide the difference.
        let own = Shape::new(&profile.size, profile.listed.as_ref(), &Default::default()).ok();
        own.as_ref().or(profile.shape.as_ref()).map_or(0.0, |shape| shape.rough_price(source.priority))
    }

    /// Whether the node set's jobs count on a fabric that reaches only the VMs of one Batch pool.
    pub fn is_coupled(&self, set: &NodeSet) -> bool {
        set.inter_node == Some(true)
            || set.sources.iter().any(|it| self.pools[it.id.0].inter_node_communication)
    }

    /// The sources that may supply a node of this set, by node set: its own, then those that it borrows from.
    pub fn groups_for(&self, set: &'a NodeSet) -> &[Vec<&'a Source>] {
        self.groups[set.id.0].get_or_init(|| {
            let lenders = match &set.fallback {
                _ if self.is_coupled(set) => Vec::new(),
                Some(listed) => listed.iter().map(|&id| self.config[id].sources.iter().collect()).collect(),
                None => self.lenders_like(set),
            };
            [set.sources.iter().collect()].into_iter().chain(lenders).collect()
        })
    }

    pub fn sources_of(&self, set: &'a NodeSet) -> impl Iterator<Item = &'a Source> {
        self.groups_for(set).iter().flatten().copied()
    }

    fn lenders_like(&self, set: &NodeSet) -> Vec<Vec<&'a Source>> {
        let stands_in = |lender: &&Source| set.sources.iter().any(|own| self.stands_in(lender, own));
        let groups =
            self.config.node_sets.iter().map(|it| Vec::from_iter(it.sources.iter().filter(stands_in)));
        let mut groups = Vec::from_iter(groups.filter(|group| !group.is_empty()));
        groups.sort_by_key(|group| {
            let cents = (self.rough_price(group[0]) * 100.0) as u64;
            (self.config[group[0].owner].weight.unwrap_or(1), cents)
        });
        groups
    }

    /// Whether a node set without a `fallback` key borrows from `lender`. Nobody has chosen that, so the VM must
    /// be no less reliable than the node's own, and not much dearer.
    fn stands_in(&self, source: &Source, own: &Source) -> bool {
        let (lender, set) = (&self.config[source.owner], &self.config[own.owner]);
        let (theirs, ours) = (self.profile(source), self.profile(own));
        let Some((vm, node)) = theirs.declared.zip(ours.declared) else { return false };
        let same_kind = match (&theirs.shape, &ours.shape) {
            (Some(vm), Some(node)) => vm.shortfall(node).is_none(),
            _ => node.gpus == 0 || theirs.size == ours.size,
        };
        lender.id != set.id
            && self.takes_every_job_of(lender, set)
            && (source.priority == Priority::Dedicated || own.priority == Priority::Spot)
            && !differ(&theirs.region, &ours.region)
            && is_at_least(vm, node)
            && vm.cpus <= node.cpus.saturating_mul(2)
            && vm.gpus == node.gpus
            && same_kind
            && Series::of(&theirs.size).is_arm == Series::of(&ours.size).is_arm
            && set.features.iter().all(|feature| lender.features.contains(feature))
    }

    /// Whether `other` is in every partition that `set` is in.
    pub fn takes_every_job_of(&self, other: &NodeSet, set: &NodeSet) -> bool {
        let (theirs, ours) =
            (&self.profile(other.first_source()).partitions, &self.profile(set.first_source()).partitions);
        !ours.is_empty() && ours.iter().all(|partition| theirs.contains(partition))
    }

    /// False if the source's VMs are known to have less than the node declares.
    pub fn is_large_enough(&self, source: &Source, node: &Node) -> bool {
        let vm = self.profile(source);
        // A node that gen-conf declared for this very size is believed, since its table may correct our list.
        let is_made_for_it = |node: &Node| {
            !node.dynamic_cloud && node.features.split(',').any(|it| it.eq_ignore_ascii_case(&vm.size))
        };
        if is_made_for_it(node)
            || vm.declared.is_some_and(|own| is_made_for_it(own) && is_at_least(own, node))
        {
            return true;
        }
        match &vm.listed {
            Some(size) => {
                size.vcpus >= node.cpus
                    && size.gpus >= node.gpus
                    && size.memory_mib as f64 >= node.memory_mib as f64 * ENOUGH_MEMORY
            }
            None => vm.declared.is_none_or(|own| is_at_least(own, node)),
        }
    }

    /// Whether the two sources' VMs are known to be in different regions or networks.
    pub fn are_apart(&self, one: &Source, other: &Source) -> bool {
        differ(&self.profile(one).region, &self.profile(other).region)
            || differ(&self.pools[one.id.0].network, &self.pools[other.id.0].network)
    }
}

pub fn is_at_least(vm: &Node, node: &Node) -> bool {
    vm.cpus >= node.cpus && vm.memory_mib >= node.memory_mib && vm.gpus >= node.gpus
}

fn differ(one: &Option<String>, other: &Option<String>) -> bool {
    one.as_ref().zip(other.as_ref()).is_some_and(|(one, other)| !one.eq_ignore_ascii_case(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `a` borrows from `b` by default, if these lines are added to their tables.
    fn borrows(a: &str, b: &str) -> bool {
        let size = |lines: &str| if lines.contains("vm_size") { "" } else { "vm_size = 'Standard_F8s_v2'" };
        let (in_p, account) = (
            if b.contains("# elsewhere") { "" } else { "'b'" },
            if b.contains("# west") { "west" } else { "east" },
        );
        let text = format!(
            "cluster = 'demo'\nslurm.controllers = ['head']\npartitions.p.pools = ['a', {in_p}]\npartitions.q.pools = ['b']\n\
             batch.east.endpoint = 'https://one.eastus.batch.azure.com'\nbatch.west.endpoint = 'https://two.westus.batch.azure.com'\n\
             [pools.a]\nmax_nodes = 1\nbatch = 'east'\n{}\n{a}\n[pools.b]\nmax_nodes = 1\nbatch = '{account}'\n{}\n{b}",
            size(a),
            size(b)
        );
        let config = Config::parse(&text, "/azbatch.toml".as_ref()).unwrap();
        let declare = |set: &NodeSet| {
            let size = set.first_source().vm_size.as_deref().unwrap();
            let shape = Shape::new(size, VmSize::built_in(size), &set.shape).unwrap();
            let node = Node {
                cpus: shape.cpus,
                memory_mib: shape.memory_mib,
                gpus: shape.gpu_count(),
                ..Node::default()
            };
            (format!("{}-0", set.name), node)
        };
        let slurm =
            SlurmView { nodes: config.node_sets.iter().map(declare).collect(), ..SlurmView::default() };
        Lenders::new(&config, &slurm, vec![PoolTraits::default(); 2]).groups_for(&config.node_sets[0]).len()
            == 2
    }

    #[test]
    fn without_a_fallback_key_a_node_borrows_only_a_vm_like_its_own() {
        let table = [
            ("", "", true),
            ("priority = 'spot'", "", true),
            ("", "vm_size = 'Standard_F16s_v2'", true),
            ("features = ['x']", "features = ['x', 'y']", true),
            ("fallback = []", "", false),
            ("inter_node = true", "", false),
            ("features = ['x']", "", false),
            ("", "priority = 'spot'", false),
            ("", "vm_size = 'Standard_F4s_v2'", false),
            ("", "vm_size = 'Standard_F32s_v2'", false),
            ("", "vm_size = 'Standard_NC8as_T4_v3'", false),
            ("", "vm_size = 'Standard_D8ps_v5'", false),
            ("vm_size = 'Standard_NC6s_v3'", "vm_size = 'Standard_NC16as_T4_v3'", false),
            ("", "# west", false),
            ("", "# elsewhere", false),
        ];
        for (a, b, expected) in table {
            assert_eq!(borrows(a, b), expected, "{a:?} from {b:?}");
        }
    }
}
