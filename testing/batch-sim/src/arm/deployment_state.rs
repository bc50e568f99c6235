//! How far a template deployment has come.

use serde_json::Value;

use super::problem::Problem;

#[derive(Debug)]
pub(super) struct Deployment {
    pub(super) subscription: String,
    pub(super) parameters: Value,
    pub(super) steps: Vec<Step>,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) id: String,
    pub(super) resource: Value,
    pub(super) after: Vec<String>,
    pub(super) state: State,
}

#[derive(Debug, PartialEq)]
pub(super) enum State {
    Waiting,
    Running,
    Succeeded,
    Failed(Problem),
}
