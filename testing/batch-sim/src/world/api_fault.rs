//! The ways in which a request can be made to fail.

use std::time::Duration;

use super::api_error::ApiError;
use super::keys::AccountKey;

/// The kinds of request to Batch's data plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    CreatePool,
    ListPools,
    GetPool,
    PatchPool,
    ReplacePoolProperties,
    DeletePool,
    DisableAutoScale,
    Resize,
    StopResize,
    RemoveNodes,
    ListNodes,
    GetNode,
    RebootNode,
    ListFiles,
    GetFile,
    NodeCounts,
    SupportedImages,
}

/// How a request fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// 429, without effect.
    Throttled,
    /// 503, without effect.
    Unavailable,
    /// 500 `InternalError`, without effect.
    Internal,
    /// 500 `OperationTimedOut`. A switch decides whether it took effect.
    TimedOut,
    /// No effect, and no answer until the client gives up.
    Hang,
    /// It takes effect, and the connection closes without an answer.
    LostReply,
    /// It takes effect at once, and the answer comes this much later.
    SlowReply(Duration),
}

impl Failure {
    /// What is answered in place of the real reply, if anything is.
    pub fn error(self) -> Option<ApiError> {
        let (status, code, message) = match self {
            Self::Throttled => {
                (429, "TooManyRequests", "Too many requests have been sent. Please retry later.")
            }
            Self::Unavailable => (503, "ServerBusy", "The server is currently unable to receive requests."),
            Self::Internal => (500, "InternalError", "The server encountered an internal error."),
            Self::TimedOut => (500, "OperationTimedOut", "The operation could not be completed in time."),
            Self::Hang | Self::LostReply | Self::SlowReply(_) => return None,
        };
        Some(ApiError::new(status, code, message))
    }
}

/// A rule that makes requests fail. Unless narrowed it hits every request until it is cleared.
#[derive(Clone, Debug)]
pub struct ApiFault {
    pub(super) failure: Failure,
    pub(super) account: Option<AccountKey>,
    pub(super) operation: Option<Operation>,
    pub(super) skip: usize,
    pub(super) times: usize,
    pub(super) lasting: Option<Duration>,
    pub(super) injected: Duration,
}

impl ApiFault {
    pub fn new(failure: Failure) -> Self {
        let injected = Duration::ZERO;
        Self { failure, account: None, operation: None, skip: 0, times: usize::MAX, lasting: None, injected }
    }

    pub fn in_account(self, account: AccountKey) -> Self {
        Self { account: Some(account), ..self }
    }

    pub fn on(self, operation: Operation) -> Self {
        Self { operation: Some(operation), ..self }
    }

    /// Lets this many matching requests through first.
    pub fn after(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    pub fn lasting(self, time: Duration) -> Self {
        Self { lasting: Some(time), ..self }
    }
}
