//! Building URLs so that a name can never become part of the syntax, and checking where they lead.

use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

use super::error::{Error, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Escapes one path segment or one value of a query.
pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Escapes each segment of a path, such as a resource id.
pub(super) fn escape_path(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

/// `path` starts with a slash and is escaped already. The query's names are constants, and need no escaping.
pub(super) fn join(base: &str, path: &str, query: &[(&str, &str)]) -> String {
    let pairs: Vec<_> = query.iter().map(|(name, value)| format!("{name}={}", escape(value))).collect();
    format!("{}{path}?{}", base.trim_end_matches('/'), pairs.join("&"))
}

/// An OData string literal.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn parse(url: &str) -> Result<Uri> {
    // Links from the price list hold raw spaces.
    match url.replace(' ', "%20").parse::<Uri>() {
        Ok(uri) if uri.host().is_some() && matches!(uri.scheme_str(), Some("http" | "https")) => Ok(uri),
        _ => Err(Error::Setting(format!("{url:?} is not an http(s) address"))),
    }
}

pub(super) fn host(uri: &Uri) -> String {
    let host = uri.host().unwrap_or_default();
    uri.port_u16().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

pub(super) fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// Whether a credential meant for `base` may go to `link`.
pub(super) fn same_origin(base: &str, link: &str) -> bool {
    let origin = |url| {
        let uri = parse(url).ok()?;
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        Some((uri.scheme()?.clone(), uri.host()?.to_ascii_lowercase(), port))
    };
    origin(base).is_some_and(|base| Some(base) == origin(link))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_scheme_host_and_port() {
        let base = "https://a.example/pools";
        assert!(same_origin(base, "https://A.example:443/x?$filter=a eq 'b'"));
        for other in
            ["http://a.example/", "https://a.example:8443/", "https://a.example@b.example/", "/pools"]
        {
            assert!(!same_origin(base, other), "{other}");
        }
    }

    #[test]
    fn a_name_cannot_change_the_path_or_the_query() {
        let filter = format!("name eq {}", literal("a'&b"));
        let url = join("https://a.example/", &format!("/pools/{}", escape("x/y?z")), &[("$filter", &filter)]);
        assert_eq!(url, "https://a.example/pools/x%2Fy%3Fz?$filter=name%20eq%20%27a%27%27%26b%27");
    }
}
