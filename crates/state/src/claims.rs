//! Finds the VMs on which a job ran, and its share of them.

use std::borrow::BorrowMut;
use std::collections::HashMap;
use std::time::Duration;

use crate::fleet::{Claim, VmLife};
use azbatch_core::hostlist;
use azbatch_core::model::Time;
use azbatch_core::model::event::JobRun;
use azbatch_core::tres::Tres;

/// A VM that has been asked for cannot be called off, and may take this long to be allocated.
pub const LATE_DELIVERY: Duration = Duration::from_secs(15 * 60);

/// Some VMs, which it owns or borrows, arranged to take the claims of jobs.
pub struct Claims<Life> {
    /// Sorted by the time at which each VM was bound to its node.
    pub lives: Vec<Life>,
    /// Indices into `lives`.
    by_node: HashMap<Box<str>, Vec<u32>>,
    /// Parsed TRES strings, kept because most jobs repeat one of a few requests.
    amounts_by_tres: HashMap<String, [f32; 3]>,
}

impl<Life: BorrowMut<VmLife>> Claims<Life> {
    pub fn new(mut lives: Vec<Life>) -> Self {
        lives.sort_unstable_by_key(|life| (life.borrow().bound, life.borrow().start, life.borrow().product));
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (index, life) in (0..).zip(&lives) {
            if let Some(node) = &life.borrow().node {
                by_node.entry(node.clone()).or_default().push(index);
            }
        }
        Claims { lives, by_node, amounts_by_tres: HashMap::new() }
    }

    /// Gives the run a claim on each of these VMs that it used. Returns whether it used any.
    pub fn add(&mut self, run: &JobRun, payer: impl FnOnce() -> u32) -> bool {
        let Some((vms, share)) = self.find(run) else { return false };
        let seconds = |time: Time| u32::try_from(time.0 / 1000).unwrap_or(0);
        let (started, ended, payer) = (seconds(run.started), seconds(run.ended), payer());
        for vm in vms {
            let claims = &mut self.lives[vm].borrow_mut().claims;
            // Most VMs run one job. A Vec would make room for four, which wastes memory over many VMs.
            if claims.is_empty() {
                claims.reserve_exact(1);
            }
            claims.push(Claim { job: run.job, started, ended, share, payer });
        }
        true
    }

    /// Notes which VMs were bought for a job that ended while it waited: the next that each of its nodes got.
    pub fn add_order(&mut self, wait: &JobRun, payer: u32) {
        for node in hostlist::expand(&wait.nodes).unwrap_or_default() {
            let Some(vms) = self.by_node.get(node.as_str()) else { continue };
            let next = vms.get(vms.partition_point(|&vm| self.life(vm as usize).bound < wait.started));
            if let Some(&vm) = next.filter(|&&vm| self.life(vm as usize).start <= wait.ended + LATE_DELIVERY)
            {
                self.lives[vm as usize].borrow_mut().orderer = Some(payer);
            }
        }
    }

    /// Raises the claims that the job has made during this run to the run's share.
    pub fn raise(&mut self, run: &JobRun) {
        let Some((vms, share)) = self.find(run) else { return };
        let middle = run.started.0.midpoint(run.ended.0) / 1000;
        let is_its = |claim: &&mut Claim| {
            claim.job == run.job && (claim.started.into()..=claim.ended.into()).contains(&middle)
        };
        for vm in vms {
            let claims = self.lives[vm].borrow_mut().claims.iter_mut();
            claims.filter(is_its).for_each(|claim| claim.share = claim.share.max(share));
        }
    }

    /// The VMs that the run used, and its share of each.
    fn find(&mut self, run: &JobRun) -> Option<(Vec<usize>, f32)> {
        // Most jobs have one node, whose name needs no parsing.
        let list = run.nodes.contains(['[', ',']).then(|| hostlist::expand(&run.nodes).unwrap_or_default());
        let nodes = list.as_deref().unwrap_or(std::slice::from_ref(&run.nodes));
        let vms: Vec<_> = nodes.iter().filter_map(|node| self.vm_serving(node, run)).collect();
        let share = (!vms.is_empty()).then(|| self.share(run, &vms, nodes.len()))?;
        Some((vms, share))
    }

    fn life(&self, vm: usize) -> &VmLife {
        self.lives[vm].borrow()
    }

    /// The VM that served as `node` during the run. If the times fit several, it is the one that overlaps most.
    fn vm_serving(&self, node: &str, run: &JobRun) -> Option<usize> {
        let vms = self.by_node.get(node)?;
        // Slurm's times are cut down to whole seconds.
        let ended = run.ended + Duration::from_secs(1);
        let bound_by_then = vms.partition_point(|&vm| self.life(vm as usize).bound < ended);
        let overlapping = vms[..bound_by_then].iter().rev().map(|&vm| vm as usize);
        if let Some(latest) = overlapping.clone().next().filter(|&vm| self.life(vm).end < run.started) {
            return self.life(latest).closed.is_none().then_some(latest);
        }
        overlapping.take_while(|&vm| self.life(vm).end >= run.started).max_by_key(|&vm| {
            let life = self.life(vm);
            life.end.min(ended).since(life.bound.max(run.started))
        })
    }

    /// The largest fraction that the job holds of its nodes' CPUs, memory or GPUs.
    ///
    /// Slurm reports only the job's totals, so it is taken to fill each of its nodes equally.
    fn share(&mut self, run: &JobRun, vms: &[usize], nodes: usize) -> f32 {
        let amounts = self.amounts(&run.tres);
        let fractions = (0..amounts.len()).filter_map(|resource| {
            let ours: f32 = vms.iter().map(|&vm| self.life(vm).capacity[resource]).sum();
            let capacity = ours * nodes as f32 / vms.len() as f32;
            (capacity > 0.0 && amounts[resource] > 0.0).then(|| amounts[resource] / capacity)
        });
        fractions.reduce(f32::max).map_or(1.0, |share| share.min(1.0))
    }

    /// The CPUs, MiB and GPUs in a TRES string, in the order of [`VmLife::capacity`].
    fn amounts(&mut self, text: &str) -> [f32; 3] {
        if let Some(amounts) = self.amounts_by_tres.get(text) {
            return *amounts;
        }
        let tres: Tres = text.parse().unwrap_or_default();
        let amounts = ["cpu", "mem", "gres/gpu"].map(|name| tres.total(name) as f32);
        if self.amounts_by_tres.len() < 10_000 {
            self.amounts_by_tres.insert(text.to_owned(), amounts);
        }
        amounts
    }
}
