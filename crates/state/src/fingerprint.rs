//! Tells values apart without keeping them.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash that is the same in every run of one build.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
