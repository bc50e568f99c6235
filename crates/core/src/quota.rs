//! Whether a Batch account's quota has room for its pools at `max_nodes`.

use std::collections::BTreeMap;

use crate::config::{Config, Source};
use crate::genconf::Hardware;
use crate::model::Priority;
use crate::shapes::Series;

/// An account's limits. Azure does not say how much of them is in use.
#[derive(Debug, Default)]
pub struct Quota {
    pub pools: Option<u32>,
    /// Absent when the subscription's own quota applies.
    pub dedicated_cores: Option<u32>,
    pub spot_cores: Option<u32>,
    /// Empty unless Batch enforces it.
    pub dedicated_cores_per_family: BTreeMap<String, u32>,
}

/// `quota` is `dedicated`, `spot` or a family's name.
#[derive(Debug, PartialEq)]
pub enum Shortfall {
    /// The source can never fill.
    TooSmall {
        set: String,
        quota: String,
        limit: u32,
        cores: Option<u64>,
        room: u32,
    },
    /// The node sets cannot all be full at once, which may be meant so.
    Shared {
        quota: String,
        limit: u32,
        cores: u64,
    },
    UnknownLimit,
    UnknownSize {
        set: String,
    },
    UnknownFamily {
        set: String,
    },
}

impl Shortfall {
    pub fn cause_and_fix(&self) -> (String, String) {
        match self {
            Shortfall::TooSmall { set, quota, limit, cores, room } => {
                let cores = cores.map(|cores| format!("{cores} ")).unwrap_or_default();
                let otherwise = match room {
                    0 => "or choose another size or priority".to_owned(),
                    _ if set.contains('/') => format!("or give that source `max_vms = {room}`"),
                    _ => format!("or lower its `max_nodes` to {room}"),
                };
                let cause = format!("{set} needs {cores}cores, and the {quota} quota is {limit}");
                (cause, format!("ask Azure for more, {otherwise}"))
            }
            Shortfall::Shared { quota, limit, cores } => (
                format!("the pools together need {cores} cores, and the {quota} quota is {limit}"),
                "ask Azure for more if they must all be full at once".into(),
            ),
            Shortfall::UnknownLimit => (
                "the subscription's own compute quota applies".into(),
                "look it up with `az vm list-usage`".into(),
            ),
            Shortfall::UnknownSize { set } => {
                (format!("it is not known how many cores {set} needs"), "set its `vm_size` or `cpus`".into())
            }
            Shortfall::UnknownFamily { set } => (
                format!("it is not known which family's quota {set} draws on"),
                "look its size up in the account's quotas, with `az batch account show`".into(),
            ),
        }
    }
}

impl Quota {
    /// Empty only if every source is known to fit.
    pub fn shortfalls(&self, config: &Config, sources: &[(&Source, &Hardware)]) -> Vec<Shortfall> {
        let (mut found, mut totals) = (Vec::new(), BTreeMap::<(String, u32), BTreeMap<_, (u64, u64)>>::new());
        for &(source, hardware) in sources {
            let (name, set, priority) = (|| source.name.clone(), &config[source.owner], source.priority);
            let per_vm = hardware.listed.as_ref().map(|size| size.quota_cores).or(set.shape.cpus);
            let cores_of = |vms: u32| per_vm.map(|cores| u64::from(cores) * u64::from(vms));
            let cores = cores_of(source.max_vms);
            let total = if priority == Priority::Spot { self.spot_cores } else { self.dedicated_cores };
            let mut limits = Vec::from_iter(total.map(|limit| (priority.to_string(), limit)));
            if total.is_none() && !found.contains(&Shortfall::UnknownLimit) {
                found.push(Shortfall::UnknownLimit);
            }
            if priority == Priority::Dedicated && !self.dedicated_cores_per_family.is_empty() {
                match self.of_family(hardware) {
                    Some(limit) => limits.push(limit),
                    None => found.push(Shortfall::UnknownFamily { set: name() }),
                }
            }
            found.extend(cores.is_none().then(|| Shortfall::UnknownSize { set: name() }));
            for (quota, limit) in limits {
                if cores.unwrap_or(1) > u64::from(limit) {
                    let room = limit / per_vm.unwrap_or(1).max(1);
                    found.push(Shortfall::TooSmall { set: name(), quota, limit, cores, room });
                } else {
                    // A node set has no more VMs than nodes, however many sources it has.
                    let (sum, most) = totals.entry((quota, limit)).or_default().entry(set.id).or_default();
                    (*sum, *most) =
                        (*sum + cores.unwrap_or(0), cores_of(set.max_nodes).unwrap_or(0).max(*most));
                }
            }
        }
        let totals = totals
            .into_iter()
            .map(|(quota, sets)| (quota, sets.values().map(|(sum, most)| sum.min(most)).sum::<u64>()));
        let shared = totals.filter(|((_, limit), cores)| *cores > u64::from(*limit));
        found.extend(shared.map(|((quota, limit), cores)| Shortfall::Shared { quota, limit, cores }));
        found
    }

    fn of_family(&self, hardware: &Hardware) -> Option<(String, u32)> {
        // Azure is not consistent in its spelling: `Standard NCASv3_T4 Family` stands beside `standardFSv2Family`.
        let plain = |name: &str| name.replace([' ', '_'], "").to_ascii_lowercase();
        let from_azure = hardware.listed.as_ref().and_then(|size| size.family.clone());
        let family = from_azure.clone().or(hardware.vm_size.as_deref().map(|size| Series::of(size).family));
        let mut families = self.dedicated_cores_per_family.iter();
        match families.clone().find(|(name, _)| family.as_deref().is_some_and(|it| plain(it) == plain(name)))
        {
            Some((name, &limit)) => Some((name.clone(), limit)),
            // A new account has 0 for every family, and then it does not matter which is this size's.
            None => (from_azure.is_none() && families.all(|(_, &limit)| limit == 0))
                .then(|| ("per-family".into(), 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The causes, for dedicated pools of two VMs with these keys, in an account with 100 cores.
    fn causes(families: &[(&str, u32)], pools: &[&str]) -> Vec<String> {
        let mut text =
            "cluster = 'c'\nslurm.controllers = ['h']\nbatch.main.endpoint = 'https://a.invalid'\n"
                .to_owned();
        for (index, keys) in pools.iter().enumerate() {
            text += &format!("[pools.p{index}]\nmax_nodes = 2\n{keys}\n");
        }
        let config = Config::parse(&text, "/azbatch.toml".as_ref()).unwrap();
        let size = |source: &Source| Hardware::of_size(source.vm_size.as_deref().unwrap(), &[]);
        let hardware: Vec<_> = config.sources().map(size).collect();
        let quota = Quota {
            dedicated_cores: Some(100),
            dedicated_cores_per_family: families.iter().map(|&(name, limit)| (name.into(), limit)).collect(),
            ..Quota::default()
        };
        let sets: Vec<_> = config.sources().zip(&hardware).collect();
        quota.shortfalls(&config, &sets).iter().map(|it| it.cause_and_fix().0).collect()
    }

    const T4: &str = "vm_size = 'Standard_NC16as_T4_v3'";

    #[test]
    fn a_familys_quota_is_found_without_azures_list_of_sizes() {
        let families = |limit| [("standardDSv5Family", 50), ("Standard NCASv3_T4 Family", limit)];
        assert_eq!(causes(&families(32), &[T4, "vm_size = 'Standard_D8s_v5'"]), [""; 0]);
        assert_eq!(
            causes(&families(0), &[T4]),
            ["p0 needs 32 cores, and the Standard NCASv3_T4 Family quota is 0"]
        );
        assert!(causes(&families(32), &[T4, T4])[0].starts_with("the pools together need 64 cores"));
    }

    #[test]
    fn a_pools_sources_together_need_no_more_than_its_nodes() {
        let pool = format!("{T4}\nsources = [{{ pool_id = 'a' }}, {{ pool_id = 'b' }}]");
        assert_eq!(causes(&[("Standard NCASv3_T4 Family", 32)], &[&pool]), [""; 0]);
    }

    #[test]
    fn what_is_not_known_never_counts_as_room() {
        assert_eq!(causes(&[("other", 9)], &[T4]), ["it is not known which family's quota p0 draws on"]);
        assert_eq!(causes(&[("other", 0)], &[T4]), ["p0 needs 32 cores, and the per-family quota is 0"]);
        let new = "vm_size = 'Standard_Z64_v9'";
        assert_eq!(causes(&[], &[new]), ["it is not known how many cores p0 needs"]);
        assert_eq!(
            causes(&[], &[&format!("{new}\ncpus = 64")]),
            ["p0 needs 128 cores, and the dedicated quota is 100"]
        );
        assert_eq!(
            causes(&[], &[&format!("{T4}\npriority = 'spot'")]),
            ["the subscription's own compute quota applies"]
        );
    }
}
