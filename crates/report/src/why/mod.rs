//! The story of one job or node: what has happened, and what happens next.

mod from_slurm;
mod outlook;
mod present;
mod repeats;
mod story;
#[cfg(test)]
mod tests;

pub use from_slurm::from_slurm;
pub use present::Present;
pub use story::{Story, Subject, recorded_job};
