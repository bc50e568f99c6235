//! One HTTP exchange: TLS, the proxy, time-outs and the size limit. No retries, no credentials.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ureq::http::{HeaderMap, Method, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use super::error::{Error, Refusal, Result, one_line};
use super::url;

/// A page of Compute SKUs, the largest reply that we ask for, has a few MiB.
const MAX_REPLY_BYTES: u64 = 32 << 20;
/// Room for a system's whole bundle of certificates.
const MAX_CA_FILE_BYTES: u64 = 4 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Batch gives up on a request after 30 s. We wait longer, because its error says more than a time-out.
const REPLY_TIMEOUT: Duration = Duration::from_secs(40);

/// Not `Debug`: headers and bodies hold secrets.
#[derive(Clone)]
pub(super) struct Request {
    pub method: Method,
    pub uri: Uri,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Whether it does no harm if it arrives twice.
    pub repeatable: bool,
}

impl Request {
    pub fn new(method: Method, url: &str) -> Result<Request> {
        let repeatable = method.is_safe();
        Ok(Request { method, uri: url::parse(url)?, headers: Vec::new(), body: Vec::new(), repeatable })
    }

    pub fn get(url: &str) -> Result<Request> {
        Request::new(Method::GET, url)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Request {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn body(self, content_type: &str, body: impl ToString) -> Request {
        Request { body: body.to_string().into_bytes(), ..self.header("content-type", content_type) }
    }

    pub fn repeatable(self) -> Request {
        Request { repeatable: true, ..self }
    }

    /// The Content-Length on the wire. Batch wants one on every write, even without a body.
    pub fn content_length(&self) -> Option<usize> {
        (!self.method.is_safe()).then_some(self.body.len())
    }
}

pub(super) struct Reply {
    pub host: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| self.unexpected(error))
    }

    /// Like `json`, but an error quotes nothing from the body.
    pub fn secret_json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected("not the JSON that was asked for"))
    }

    pub fn unexpected(&self, cause: impl ToString) -> Error {
        Error::BadReply { host: self.host.clone(), cause: one_line(&cause.to_string()) }
    }

    /// Retry-After, which holds seconds or a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?.trim();
        if let Ok(seconds) = value.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let date = |text: &str| jiff::fmt::rfc2822::parse(text).ok().map(|time| time.timestamp());
        let now = self.header("date").and_then(date).unwrap_or_else(jiff::Timestamp::now);
        date(value)?.duration_since(now).try_into().ok()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Http {
    agent: ureq::Agent,
    timeout: Duration,
    /// Only the metadata service, which never leaves the host, speaks plain HTTP.
    allows_plain_http: bool,
}

impl Http {
    /// The environment's proxy variables are ignored: Slurm would not pass them to a hook.
    pub fn new(proxy: Option<&str>, ca_file: Option<&Path>) -> Result<Http> {
        // The address may hold a password, so the error does not repeat it.
        let wrong = |_| Error::Setting("proxy is not an address such as http://proxy.example:3128".into());
        let proxy = proxy.map(ureq::Proxy::new).transpose().map_err(wrong)?;
        let roots = ca_file.map_or(Ok(RootCerts::WebPki), read_roots)?;
        Ok(Http { agent: agent(proxy, roots), timeout: REPLY_TIMEOUT, allows_plain_http: false })
    }

    pub fn for_metadata() -> Http {
        Http { agent: agent(None, RootCerts::WebPki), timeout: REPLY_TIMEOUT, allows_plain_http: true }
    }

    pub fn with_timeout(self, timeout: Duration) -> Http {
        Http { timeout, ..self }
    }

    /// Any status but 2xx is an error. Redirects are not followed, since they would carry the credential.
    pub fn send(&self, request: &Request) -> Result<Reply> {
        let host = url::host(&request.uri);
        let local = url::is_loopback(&request.uri);
        #[cfg(test)]
        assert!(local, "a test tried to reach {host}");
        if request.uri.scheme_str() == Some("http") && !local && !self.allows_plain_http {
            return Err(Error::Setting(format!("{host} is not a loopback address, so it needs https://")));
        }
        let reply = self.exchange(request, &host).map_err(|error| classify(error, host))?;
        log::debug!("{} {}{}: {}", request.method, reply.host, request.uri.path(), reply.status);
        match reply.status {
            200..=299 => Ok(reply),
            status => Err(Error::Refused(Refusal::parse(status, &reply.body, reply.retry_after()))),
        }
    }

    fn exchange(&self, request: &Request, host: &str) -> std::result::Result<Reply, ureq::Error> {
        let mut head = ureq::http::Request::builder().method(request.method.clone()).uri(request.uri.clone());
        for (name, value) in &request.headers {
            head = head.header(name, value);
        }
        let response = match request.content_length() {
            Some(length) => self.run(head.header("content-length", length).body(request.body.as_slice())?),
            None => self.run(head.body(())?),
        };
        let (head, body) = response?.into_parts();
        let body = body.into_with_config().limit(MAX_REPLY_BYTES).read_to_vec()?;
        Ok(Reply { host: host.to_owned(), status: head.status.as_u16(), headers: head.headers, body })
    }

    fn run(
        &self,
        request: ureq::http::Request<impl ureq::AsSendBody>,
    ) -> std::result::Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request).timeout_global(Some(self.timeout)).build())
    }
}

fn agent(proxy: Option<ureq::Proxy>, roots: RootCerts) -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(proxy)
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .allow_non_standard_methods(true)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .max_idle_connections_per_host(10)
        .user_agent(concat!("slurm-azbatch/", env!("CARGO_PKG_VERSION")))
        .build()
        .new_agent()
}

fn read_roots(path: &Path) -> Result<RootCerts> {
    let wrong =
        |cause: &dyn std::fmt::Display| Error::Setting(format!("ca_file {}: {cause}", path.display()));
    let pem = azbatch_sys::fs::read_text(path, MAX_CA_FILE_BYTES)
        .map_err(|error| Error::Setting(format!("ca_file: {error:#}")))?;
    let mut certificates = Vec::new();
    for item in ureq::tls::parse_pem(pem.as_bytes()) {
        if let PemItem::Certificate(certificate) = item.map_err(|error| wrong(&error))? {
            certificates.push(certificate);
        }
    }
    if certificates.is_empty() {
        return Err(wrong(&"holds no certificate; it must be in PEM format"));
    }
    Ok(RootCerts::new_with_certs(&certificates))
}

/// A write is sent again after `Unreachable`, so that is given only for errors that come before the first
/// byte is sent.
fn classify(error: ureq::Error, host: String) -> Error {
    use ureq::Error as Ureq;
    let cause = match &error {
        Ureq::Io(error) => error.to_string(),
        other => other.to_string(),
    };
    match error {
        // rustls's errors arrive inside io::Error, and ureq does not export their type.
        _ if cause.contains("invalid peer certificate") => Error::Setting(format!(
            "{host}: {cause}; if a private authority signed it, name that authority's certificate in ca_file"
        )),
        Ureq::Http(_) | Ureq::BadUri(_) | Ureq::Tls(_) => Error::Setting(format!("{host}: {cause}")),
        Ureq::HostNotFound
        | Ureq::ConnectionFailed
        | Ureq::ConnectProxyFailed(_)
        | Ureq::Timeout(ureq::Timeout::Resolve | ureq::Timeout::Connect) => {
            Error::Unreachable { host, cause }
        }
        Ureq::Io(error)
            if error.kind() == ErrorKind::ConnectionRefused || cause.contains("failed to lookup") =>
        {
            Error::Unreachable { host, cause }
        }
        Ureq::BodyExceedsLimit(limit) => {
            Error::BadReply { host, cause: format!("larger than {} MiB", limit >> 20) }
        }
        _ => Error::NoReply { host, cause },
    }
}
