//! Batch's Shared Key signatures.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::percent_decode_str;
use ring::hmac;

use crate::http::Request;

/// The standard headers that are signed, in the order that Batch prescribes.
const SIGNED_HEADERS: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

/// The value of the Authorization header, or `None` if the key is not base64.
pub(super) fn authorization(account: &str, key: &str, request: &Request) -> Option<String> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(key).ok()?);
    let signature = hmac::sign(&key, string_to_sign(account, request).as_bytes());
    Some(format!("SharedKey {account}:{}", BASE64.encode(signature)))
}

fn string_to_sign(account: &str, request: &Request) -> String {
    let mut lines = vec![request.method.to_string()];
    lines.extend(SIGNED_HEADERS.map(|wanted| {
        let value = match wanted {
            "content-length" => request.content_length().map(|length| length.to_string()),
            _ => request.headers.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.clone()),
        };
        value.unwrap_or_default()
    }));

    let mut ocp_headers: Vec<_> =
        request.headers.iter().filter(|(name, _)| name.starts_with("ocp-")).collect();
    ocp_headers.sort();
    lines.extend(ocp_headers.iter().map(|(name, value)| format!("{name}:{value}")));

    lines.push(format!("/{account}{}", request.uri.path()));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pairs = request.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (decode(name).to_lowercase(), decode(value))).collect();
    pairs.sort();
    lines.extend(pairs.iter().map(|(name, value)| format!("{name}:{value}")));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn signatures_equal_those_of_the_official_sdk() {
        let file: Value =
            serde_json::from_str(include_str!("../../../../tests/data/sharedkey-vectors.json")).unwrap();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let vectors = file["vectors"].as_array().unwrap();
        assert_eq!(vectors.len(), 3);
        for vector in vectors {
            let mut request =
                Request::new(text(&vector["method"]).parse().unwrap(), &text(&vector["url"])).unwrap();
            request.body = text(&vector["body"]).into_bytes();
            for (name, value) in vector["headers"].as_object().unwrap() {
                request = request.header(&name.to_lowercase(), text(value));
            }
            assert_eq!(string_to_sign("myaccount", &request), vector["stringToSign"]);
            assert_eq!(
                authorization("myaccount", &text(&file["key"]), &request).unwrap(),
                vector["authorization"]
            );
        }
    }
}
