//! Living beside a site's own files. The rule: adding Azure changes nothing about how the site's nodes,
//! partitions and users behave, and nothing in its files shapes our nodes or lets a job reach them unintended.

pub(super) mod conflicts;
pub(super) mod defaults;
pub(super) mod merge;
#[cfg(test)]
mod tests;
