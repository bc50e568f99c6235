//! Why a resource could not be made or deleted.

/// Azure's code and message.
pub(super) type Problem = (String, String);

pub(super) fn problem<T>(code: &str, message: impl Into<String>) -> Result<T, Problem> {
    Err((code.to_owned(), message.into()))
}
