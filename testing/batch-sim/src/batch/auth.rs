//! Checks of Shared Key signatures and bearer tokens.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::hmac;

use crate::odata;
use crate::server::http::Request;
use crate::services::{Denial, Services};
use crate::world::account::Account;
use crate::world::api_error::ApiError;

const LARGEST_CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);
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

pub(super) fn check(
    request: &Request,
    account: &Account,
    now: Duration,
    services: &Services,
) -> Result<(), ApiError> {
    let failed = |status, detail: &str| {
        let message = "Server failed to authenticate the request. Make sure the value of Authorization header \
                       is formed correctly.";
        ApiError::new(status, "AuthenticationFailed", message).with("AuthenticationErrorDetail", detail)
    };
    if let Some(credential) =
        request.header("authorization").and_then(|value| value.strip_prefix("SharedKey "))
    {
        return check_signature(request, credential, account, now).map_err(|detail| failed(403, &detail));
    }
    services.authorize(request, &services.audiences.batch).map_err(|denial| match denial {
        Denial::Unauthenticated(detail) => failed(401, detail),
        Denial::NoRole => {
            let message =
                "The account being accessed does not have sufficient permissions to execute this operation.";
            ApiError::new(403, "InsufficientAccountPermissions", message)
        }
    })
}

fn check_signature(
    request: &Request,
    credential: &str,
    account: &Account,
    now: Duration,
) -> Result<(), String> {
    if !account.allows_shared_key {
        return Err("Shared Key authentication is not allowed for this account.".to_owned());
    }
    let (name, signature) = credential.split_once(':').unwrap_or_default();
    if name != account.name {
        return Err(format!("The account '{name}' is not the one being accessed."));
    }
    let date = request.header("ocp-date").or(request.header("date")).and_then(odata::parse_http_date);
    if date.is_none_or(|date| date.abs_diff(now) > LARGEST_CLOCK_SKEW) {
        return Err(
            "The request's date is missing, or more than 15 minutes from the server's time.".to_owned()
        );
    }
    let text = string_to_sign(request, &account.name);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64.decode(&account.key).unwrap_or_default());
    hmac::verify(&key, text.as_bytes(), &BASE64.decode(signature).unwrap_or_default()).map_err(|_| {
        format!(
            "The MAC signature found in the HTTP request '{signature}' is not the same as any computed \
             signature. Server used following string to sign: '{text}'."
        )
    })
}

fn string_to_sign(request: &Request, account: &str) -> String {
    let mut lines = vec![request.method.clone()];
    lines.extend(SIGNED_HEADERS.map(|name| match name {
        "date" if request.header("ocp-date").is_some() => String::new(),
        "content-length" if !["GET", "HEAD"].contains(&request.method.as_str()) => {
            request.body.len().to_string()
        }
        _ => request.header(name).unwrap_or_default().to_owned(),
    }));
    let sorted_lines = |mut pairs: Vec<(String, String)>| {
        pairs.sort();
        pairs.into_iter().map(|(name, value)| format!("{name}:{value}"))
    };
    lines.extend(sorted_lines(
        request.headers.iter().filter(|(name, _)| name.starts_with("ocp-")).cloned().collect(),
    ));
    lines.push(format!("/{account}{}", request.path));
    lines.extend(sorted_lines(
        request.query.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect(),
    ));
    lines.join("\n")
}
