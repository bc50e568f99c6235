//! The parts of a resource id.

pub(super) fn name_of(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

/// The last segment of the type.
pub(super) fn kind_of(id: &str) -> &str {
    id.rsplit('/').nth(1).unwrap_or_default()
}
