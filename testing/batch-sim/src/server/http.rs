//! As much of HTTP/1.1 as Azure's clients use.

use std::io::{self, BufRead, Read, Write};
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use serde_json::Value;

const LONGEST_HEAD: u64 = 64 << 10;
const LONGEST_BODY: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// As sent: still percent-encoded, without the query.
    pub path: String,
    /// Decoded.
    pub query: Vec<(String, String)>,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub peer: IpAddr,
    /// The scheme and host that the client asked for, such as `http://127.0.0.1:8080`.
    pub origin: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        find(&self.query, name)
    }

    /// The path's parts, decoded.
    pub fn segments(&self) -> Vec<String> {
        self.path.split('/').filter(|part| !part.is_empty()).map(decode).collect()
    }

    /// The body as JSON, or null if it is not.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// A field of a form-encoded body.
    pub fn form_field(&self, name: &str) -> Option<String> {
        find(&parse_pairs(&String::from_utf8_lossy(&self.body)), name).map(str::to_owned)
    }

    pub(crate) fn bearer_token(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }

    /// Reads the next request of a connection. `None` means that the client has closed it.
    pub(super) fn read(input: &mut impl BufRead, peer: IpAddr, scheme: &str) -> io::Result<Option<Self>> {
        let mut head = Vec::new();
        let mut limited = input.by_ref().take(LONGEST_HEAD);
        while !head.ends_with(b"\r\n\r\n") {
            if limited.read_until(b'\n', &mut head)? == 0 {
                return Ok(None);
            }
        }
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head).map_err(io::Error::other)?;
        let target = parsed.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let headers: Vec<_> = (parsed.headers.iter())
            .map(|header| {
                (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).into_owned())
            })
            .collect();
        Ok(Some(Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            path: path.to_owned(),
            query: parse_pairs(query),
            body: read_body(input, &headers)?,
            origin: format!("{scheme}://{}", find(&headers, "host").unwrap_or_default()),
            headers,
            peer,
        }))
    }
}

fn read_body(input: &mut impl BufRead, headers: &[(String, String)]) -> io::Result<Vec<u8>> {
    let mut input = input.take(LONGEST_BODY);
    let mut body = Vec::new();
    if find(headers, "transfer-encoding").is_none() {
        let length = find(headers, "content-length").unwrap_or("0").parse().map_err(io::Error::other)?;
        append_exactly(&mut input, length, &mut body)?;
        return Ok(body);
    }
    loop {
        let mut line = String::new();
        input.read_line(&mut line)?;
        let length = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        append_exactly(&mut input, length, &mut body)?;
        input.read_line(&mut line)?;
        if length == 0 {
            return Ok(body);
        }
    }
}

fn append_exactly(input: &mut impl Read, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    let read = input.take(length).read_to_end(body)?;
    if read as u64 == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn find<'a>(pairs: &'a [(String, String)], name: &str) -> Option<&'a str> {
    pairs.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn parse_pairs(text: &str) -> Vec<(String, String)> {
    let pairs = text.split('&').filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (decode(name), decode(&value.replace('+', " ")))).collect()
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new() }
    }

    pub fn bytes(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::empty(status) }.with_header("Content-Type", content_type)
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::bytes(status, "application/json; charset=utf-8", body.to_string())
    }

    pub fn with_header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub(super) fn write(&self, output: &mut impl Write, head_only: bool) -> io::Result<()> {
        let mut message = Vec::with_capacity(self.body.len() + 512);
        write!(message, "HTTP/1.1 {} {}\r\n", self.status, if self.status < 400 { "OK" } else { "Error" })?;
        for (name, value) in &self.headers {
            write!(message, "{name}: {value}\r\n")?;
        }
        write!(message, "Content-Length: {}\r\n\r\n", self.body.len())?;
        if !head_only {
            message.extend(&self.body);
        }
        output.write_all(&message)?;
        output.flush()
    }
}
