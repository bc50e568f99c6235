//! `node-agent` on test hosts under real Slurm, and `pool attach` against the Batch simulator.

mod attach;
mod delivery;
mod eviction;
mod images;
mod logins;
mod metadata;
mod naming;
mod peers;
mod preparing;
mod rig;
mod stand_in;
