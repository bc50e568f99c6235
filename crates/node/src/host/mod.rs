//! Steps that prepare a machine: compute node, controller or login node.
//!
//! Every step looks before it acts, so running it again changes nothing and disturbs no daemon.
//! All of them need root. The callers decide the order.

/// Lets serde store a type as the text that `FromStr` reads and `Display` writes.
macro_rules! string_form {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = anyhow::Error;

            fn try_from(text: String) -> anyhow::Result<Self> {
                text.parse()
            }
        }

        impl From<$type> for String {
            fn from(value: $type) -> Self {
                value.to_string()
            }
        }
    };
}

pub mod files;
pub mod metadata;
pub mod mounts;
pub mod munge;
pub mod packages;
pub mod script;
mod slurm_offers;
pub mod systemd;
pub mod tool;
pub mod users;
pub(crate) mod waagent;
