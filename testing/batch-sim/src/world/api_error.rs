//! How Batch refuses a request.

/// A refusal, as Batch words it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: u16,
    pub code: &'static str,
    pub message: &'static str,
    pub values: Vec<(&'static str, String)>,
}

impl ApiError {
    pub fn new(status: u16, code: &'static str, message: &'static str) -> Self {
        Self { status, code, message, values: Vec::new() }
    }

    pub(crate) fn with(mut self, key: &'static str, value: impl Into<String>) -> Self {
        self.values.push((key, value.into()));
        self
    }

    pub(crate) fn invalid_property(name: &str, reason: &str) -> Self {
        let message = "The value provided for one of the properties in the request body is invalid.";
        Self::new(400, "InvalidPropertyValue", message).with("PropertyName", name).with("Reason", reason)
    }

    pub(crate) fn missing_property(name: &str) -> Self {
        let message = "A required property was not specified in the request body.";
        Self::new(400, "MissingRequiredProperty", message).with("PropertyName", name)
    }

    pub fn pool_not_found() -> Self {
        Self::new(404, "PoolNotFound", "The specified pool does not exist.")
    }

    pub(crate) fn node_not_found() -> Self {
        Self::new(404, "NodeNotFound", "The specified node does not exist.")
    }

    pub(crate) fn condition_not_met() -> Self {
        Self::new(
            412,
            "ConditionNotMet",
            "The condition specified using HTTP conditional header(s) is not met.",
        )
    }

    pub(super) fn wrong_state(reason: &str) -> Self {
        let message = "The specified operation is not valid for the current state of the resource.";
        Self::new(409, "OperationInvalidForCurrentState", message).with("Reason", reason)
    }
}
