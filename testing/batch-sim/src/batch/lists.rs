//! Paging, `$filter` and `$select`.

use serde_json::{Value, json};

use super::{Call, Reply, document, invalid_parameter};
use crate::odata::{self, Filter};
use crate::server::http::Request;
use crate::world::api_error::ApiError;

/// Real tokens hold these characters, which trip a client that encodes or signs them wrongly.
const TOKEN_START: &str = "WATV2:Sim/u^lat/ed==:";
const TOKEN_END: &str = "$1";
const MOST_RESULTS: usize = 1000;

/// The properties that `$select` asks for.
#[derive(Clone, Copy)]
pub(super) struct Selection<'a>(Option<&'a str>);

impl<'a> Selection<'a> {
    pub const ALL: Self = Self(None);

    pub fn of(request: &'a Request) -> Self {
        Self(request.parameter("$select"))
    }

    /// `a/b` selects the whole of `a`.
    pub fn includes(self, name: &str) -> bool {
        self.0.is_none_or(|list| list.split(',').any(|item| item.trim().split('/').next() == Some(name)))
    }
}

impl Call<'_> {
    /// The position of the item that was to come next, and how many earlier pages held.
    fn bookmark(&self) -> Result<(usize, usize), ApiError> {
        let Some(token) = self.request.parameter("$skiptoken") else { return Ok((0, 0)) };
        let read = || {
            let (next, offset) = token.strip_prefix(TOKEN_START)?.strip_suffix(TOKEN_END)?.split_once('-')?;
            Some((next.parse().ok()?, offset.parse().ok()?))
        };
        read().ok_or_else(|| invalid_parameter("$skiptoken", token))
    }

    /// The lowest position that has a bearing on the requested page.
    pub(super) fn page_start(&self) -> Result<usize, ApiError> {
        Ok(if self.services.pages_by_offset { 0 } else { self.bookmark()?.0 })
    }

    /// One page of `items`, which come with rising positions that survive changes to the list.
    pub(super) fn page<T>(
        &self,
        kind: &str,
        filterable: &[&str],
        items: impl Iterator<Item = (usize, T)>,
        render: impl Fn(&T, Selection) -> Value,
    ) -> Reply {
        let filter_text = self.request.parameter("$filter");
        let filter = Filter::parse(filter_text, filterable)
            .ok_or_else(|| invalid_parameter("$filter", filter_text.unwrap_or_default()))?;
        // The contract of 2024-07-01 allows only ten pools' counts on a page.
        let limit = if kind == "poolnodecounts" { 10 } else { MOST_RESULTS };
        let most = match self.request.parameter("maxresults") {
            None => limit,
            Some(text) => (text.parse().ok().filter(|most| (1..=limit).contains(most)))
                .ok_or_else(|| invalid_parameter("maxresults", text))?,
        };
        let start = self.page_start()?;
        let mut wanted = items.filter(|(position, item)| {
            *position >= start && (filter.is_empty() || filter.accepts_item(&render(item, Selection::ALL)))
        });
        let (due, offset) = self.bookmark()?;
        if self.services.pages_by_offset {
            let missed = wanted.by_ref().take(offset).filter(|(position, _)| *position >= due).count();
            self.services.skipped.update(|count| count + missed);
        }
        let size = most.min(self.services.page_size);
        let on_page = wanted.by_ref().take(size);
        let mut body = json!({});
        body["value"] = on_page.map(|(_, item)| render(&item, Selection::of(self.request))).collect();
        if let Some((next, _)) = wanted.next() {
            let token = format!(
                "{}{next}-{}{TOKEN_END}",
                TOKEN_START.replace('^', "%5E"),
                offset.saturating_add(size)
            );
            body["odata.nextLink"] = odata::next_link(self.request, "$skiptoken", &token).into();
        }
        Ok(document(200, self.request, kind, body))
    }
}
