//! The forms of Resource Manager's replies.

use serde_json::{Value, json};

use crate::odata;
use crate::server::http::{Request, Response};
use crate::services::Services;

pub(crate) fn error(status: u16, code: &str, message: &str) -> Response {
    Response::json(status, &json!({"error": {"code": code, "message": message}}))
}

/// The page of `items` that the request asks for.
pub(super) fn page(request: &Request, items: impl Iterator<Item = Value>, services: &Services) -> Response {
    let skip = request.parameter("$skiptoken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let mut items = items.skip(skip);
    let mut page = json!({"value": items.by_ref().take(services.page_size).collect::<Vec<_>>()});
    if items.next().is_some() {
        page["nextLink"] =
            odata::next_link(request, "$skiptoken", &(skip + services.page_size).to_string()).into();
    }
    Response::json(200, &page)
}
