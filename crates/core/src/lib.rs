//! The words, the config and every decision. Nothing here reads a file, a socket or a clock.

pub mod config;
pub mod digest;
pub mod genconf;
pub mod hostlist;
pub mod images;
pub mod model;
pub mod plan;
pub mod quota;
pub mod release;
pub mod shapes;
pub mod tres;
