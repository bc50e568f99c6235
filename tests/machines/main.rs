//! The packages that `make test-machines` has built, on booted guests.

mod created;
mod getting_started;
mod health;
mod support;
