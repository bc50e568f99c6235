//! Images follow sizes: which image a machine gets, and whether its size and image can work.
//!
//! `choice` picks an image, `fit` says what is wrong with a size and an image, and `review` turns that into
//! warnings and refusals at the config's keys.

mod change;
mod choice;
mod fit;
mod review;
#[cfg(test)]
mod tests;

pub use change::next;
pub use choice::{HPC_IMAGE, PoolImage, for_size, key_of_pool, of_pool, of_servers};
pub use fit::{Concern, concerns, suits};
pub use review::Review;
