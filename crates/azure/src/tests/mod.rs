//! The client against the simulator, over real sockets.

mod batch;
#[cfg(feature = "conformance")]
mod conformance;
mod fixture;
mod other_services;
mod sign_in;
mod transport;
