//! `apply` on real Slurm: adopting a site's own cluster, and changing one that is at work.

mod changes;
mod recovery;
mod rig;
mod sites;
