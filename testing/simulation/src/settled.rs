//! What a cluster looks like once nothing is left to do: no VM leaked, no job stranded, no name stuck.

use std::time::Duration;

use batch_sim::VmState;

use super::outside::{LIST_PRICE, Outside, Set};
use super::slurm::{ModelJob, ModelNode};
use super::witness::has_admins_drain;
use azbatch_core::config::NodeSet;
use azbatch_core::model::{JobState, Power};

/// The runtime of a job that ends only when it is cancelled.
pub const ENDLESS: Duration = Duration::from_secs(1_000_000);

/// What `max_nodes` and the budget allow.
pub fn most_vms(table: &NodeSet) -> u32 {
    let affordable =
        table.budget.per_hour.map(|cap| (cap / table.first_source().price.unwrap_or(LIST_PRICE)) as u32);
    table.max_nodes.min(affordable.unwrap_or(u32::MAX))
}

impl Outside {
    /// The first thing that is not as it should end up.
    pub fn unsettled(&self) -> Option<String> {
        let busy = self.slurm.jobs.iter().any(|job| job.shown.state == JobState::Running);
        let ours = self.slurm.nodes.iter().filter(|node| !node.on_premises);
        (self.slurm.jobs.iter().find_map(|job| self.unsettled_job(job, busy)))
            .or_else(|| self.sets.iter().find_map(|set| self.unsettled_set(set)))
            .or_else(|| ours.into_iter().find_map(|node| self.unsettled_node(node, busy)))
    }

    fn unsettled_job(&self, job: &ModelJob, busy: bool) -> Option<String> {
        let fits = |node: &&ModelNode| {
            let wanted = job.spec.constraint.as_ref().is_none_or(|pool| *pool == node.shown.features);
            wanted && node.shown.cpus >= job.spec.cpus && !has_admins_drain(&node.view())
        };
        let fine = match job.shown.state {
            JobState::Ended => true,
            JobState::Running => {
                job.spec.runtime == ENDLESS
                    && self.slurm.nodes_of(job).all(|node| node.silent_since.is_none())
            }
            JobState::Pending => {
                busy || job.held || self.slurm.nodes.iter().filter(fits).count() < job.spec.nodes
            }
            JobState::Configuring | JobState::Completing => false,
        };
        (!fine).then(|| format!("job {} is {:?}", job.shown.id, job.shown.state))
    }

    fn unsettled_set(&self, set: &Set) -> Option<String> {
        let serves = |vm: &&batch_sim::Vm| self.slurm.nodes.iter().any(|node| node.vm == Some(vm.key));
        let (serving, spare): (Vec<_>, Vec<_>) = self.vms_of(set).partition(serves);
        let table = self.config.node_sets.iter().find(|table| table.name == set.table);
        let of_table =
            self.sets.iter().filter(|other| other.table == set.table).flat_map(|other| self.vms_of(other));
        let (all_serving, all_spare): (Vec<_>, Vec<_>) = of_table.partition(serves);
        let warm =
            table.map_or(0, |table| table.warm.min(most_vms(table).saturating_sub(all_serving.len() as u32)));
        let pool = self.azure.pool(set.pool);
        let target = pool.target[set.priority] as usize;
        let ready = spare.iter().all(|vm| vm.state == VmState::Idle);
        let fine = pool.is_steady()
            && ready
            && all_spare.len() == warm as usize
            && target == serving.len() + spare.len();
        let (name, serving, spare) = (&set.name, serving.len(), spare.len());
        (!fine).then(|| {
            format!("pool {name} has a target of {target}, {serving} VMs in use and {spare} for {warm} warm")
        })
    }

    /// As many of its pool's names are in service as the budget pays for.
    fn is_beyond_budget(&self, node: &ModelNode) -> bool {
        let in_service =
            |other: &&ModelNode| other.shown.features == node.shown.features && other.takes_jobs();
        let in_service = self.slurm.nodes.iter().filter(in_service).count() as u32;
        self.config.node_set_of(&node.name).is_some_and(|pool| in_service >= most_vms(pool))
    }

    /// While jobs run, names may be held back for the VMs that they have borrowed.
    fn unsettled_node(&self, node: &ModelNode, busy: bool) -> Option<String> {
        let shown = node.view();
        let fine = match shown.power {
            Power::On => node.cpus_in_use > 0,
            Power::PoweringUp => false,
            Power::Off | Power::PoweringDown if has_admins_drain(&shown) || (busy && shown.drained) => true,
            Power::Off | Power::PoweringDown if shown.drained && self.is_beyond_budget(node) => true,
            Power::Off | Power::PoweringDown
                if shown.drained && self.config.node_set_of(&node.name).is_none() =>
            {
                true
            }
            Power::Off => node.takes_jobs() && shown.address.is_none(),
            Power::PoweringDown => false,
        };
        (!fine).then(|| {
            format!(
                "{} is {:?}{} with the reason {:?}",
                node.name,
                shown.power,
                if node.unavailable { " and unavailable" } else { "" },
                shown.reason
            )
        })
    }
}
