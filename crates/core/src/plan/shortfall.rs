//! Reads Batch's account of a resize that brought too few VMs.

use super::draft::shortened;
use crate::model::reasons::{Failure, Lack};
use crate::model::{Priority, ResizeError};

/// Leaves room in a node's Reason for what we say around Azure's message.
const LONGEST_DETAIL: usize = 150;

fn lack_of(error: &ResizeError) -> Lack {
    match error.code.to_ascii_lowercase().as_str() {
        "accountcorequotareached" => Lack::DedicatedQuota,
        "accountvmseriescorequotareached" => Lack::SeriesQuota,
        "accountlowprioritycorequotareached" | "accountspotcorequotareached" => Lack::SpotQuota,
        "allocationfailed" => Lack::Capacity,
        "allocationtimedout" | "resizestopped" => Lack::CapacityInTime,
        "communicationenabledpoolreachedmaxvmcount" => Lack::InterNodeLimit,
        _ => Lack::Other,
    }
}

/// The priority whose quota has run out, if that is what lacks.
pub fn quota_of(lack: Lack) -> Option<Priority> {
    match lack {
        Lack::DedicatedQuota | Lack::SeriesQuota => Some(Priority::Dedicated),
        Lack::SpotQuota => Some(Priority::Spot),
        _ => None,
    }
}

/// Why there are too few VMs of this priority. An error about its quota goes before any other.
pub fn explain(errors: &[ResizeError], priority: Priority) -> (Lack, Failure) {
    let applicable = errors.iter().filter(|error| quota_of(lack_of(error)).is_none_or(|it| it == priority));
    let error = applicable.min_by_key(|error| quota_of(lack_of(error)).is_none());
    let lack = error.map_or(Lack::Unexplained, lack_of);
    let ResizeError { code, message } = error.cloned().unwrap_or_default();
    let detail = if quota_of(lack).is_some() { String::new() } else { shortened(message, LONGEST_DETAIL) };
    (lack, Failure::Shortfall { lack, code, detail })
}
