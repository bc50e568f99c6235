//! Slurm's accounts, users and limits: read them, compare two states, and get the `sacctmgr` commands
//! that turn one into the other. Nothing in the public part runs a program or touches a file.
//!
//! ```
//! use slurm_azbatch::accounts::{Action, Field, Plan, Rules, State};
//!
//! let current = State::parse("Cluster - heron\nAccount - tides:GrpTRES=mem=2G:MaxJobs=5")?;
//! let desired = State::parse("Cluster - heron\nAccount - Tides:GrpTRES=mem=2048\nParent - tides\nUser - odalys")?;
//! assert_eq!(desired.cluster("heron").unwrap().account("tides").unwrap().parent(), "root");
//!
//! let plan = Plan::new(&current, &desired, &Rules::default())?;
//! let commands: Vec<String> = plan.steps().iter().map(ToString::to_string).collect();
//! assert_eq!(commands, [
//!     "sacctmgr -i modify account where name=tides cluster=heron set MaxJobs=-1",
//!     "sacctmgr -i add user name=odalys cluster=heron account=tides",
//! ]);
//!
//! // A rule of the site's own: no new user without a job limit.
//! let unlimited = plan.changes().iter().filter(|change| {
//!     change.action() == Action::Add
//!         && change.target().user().is_some()
//!         && change.differences().iter().all(|difference| difference.field() != Field::MaxJobs)
//! });
//! assert_eq!(unlimited.count(), 1);
//! # Ok::<(), slurm_azbatch::accounts::Error>(())
//! ```

pub use azbatch_accounts::{
    Account, Action, Association, Change, Cluster, Difference, Error, Field, Plan, Rules, Setting, Settings,
    Skip, State, Step, Target, User, Value,
};
