//! `cluster` and `pool create|delete` against the simulator's Resource Manager.
//! What happens on the machines is tested in `tests/deployment`.

mod create;
mod destroy;
mod parts;
mod plan;
mod quota;
mod route;
mod site;
mod sizes;
