//! The words of the whole crate: a [`State`], the [`Change`]s between two states, and the [`Rules`] for them.

mod change;
mod error;
mod field;
mod rules;
mod settings;
mod tree;

pub(crate) use change::Level;
pub use change::{Action, Change, Difference, Target};
pub use error::Error;
pub(crate) use error::quoted;
pub use field::Field;
pub(crate) use field::{Key, Kind, Scope};
pub use rules::{Rules, Skip};
pub(crate) use settings::{Entry, Name, PARENT_SHARE, ROOT, lower_case};
pub use settings::{Setting, Settings, Value};
pub use tree::{Account, Association, Cluster, State, User};
pub(crate) use tree::{breadth_first, top_down};
