//! The error that is the user's to correct.

/// A mistake in what the user typed or wrote. Anywhere in an error's chain, it makes the exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);
