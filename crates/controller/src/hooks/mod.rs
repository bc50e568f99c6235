//! What `resume`, `suspend` and `resume-fail` do: record the call, and see that a reconciler runs. `prolog`
//! only waits.
//!
//! Nothing here may reach `azure`, so that the linker leaves the HTTP client out of these programs.

pub mod by_hand;
pub mod prolog;
mod record;
mod resume_file;
pub mod wait;

pub use record::{explain, record};
pub use resume_file::JobsByNode;
