//! The life of a VM: `inventory` notes that it exists, `state` judges it, and `change` moves it on.

pub mod adopt;
pub mod change;
pub mod inventory;
pub mod state;
