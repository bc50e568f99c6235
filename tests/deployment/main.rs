//! Set-up steps that need no cluster, on Debian trees that have nothing of Slurm's installed.

mod disks;
mod metadata;
mod vm;
