//! The story of one job or node: what has happened, and what happens next.

mod outlook;
mod present;
mod story;
#[cfg(test)]
mod tests;

pub use present::Present;
pub use story::{Story, Subject, recorded_job};
