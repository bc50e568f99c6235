//! Proving who we are: with Batch's shared key, or with a token that Microsoft's SDK gets from Entra ID.

mod azure_cli;
pub(crate) mod credential;
mod sdk_transport;
mod shared_key;
mod sign_in;
mod token_cache;
