//! Reading and changing resources of any kind, and following what takes a while.

use std::time::Duration;

use serde_json::Value;
use ureq::http::Method;

use super::client::Arm;
use crate::backoff::Backoff;
use crate::error::{Error, Result, explain, found};
use crate::http::{Reply, Request};

/// Something that Azure has accepted, and may still be doing.
#[must_use]
pub struct Operation(Reply);

impl Arm {
    pub fn get(&self, id: &str, api_version: &str) -> Result<Option<Value>> {
        found(self.read(id, api_version))
    }

    /// Empty if the resource group does not exist. Any other 404 is an error, since resources may still exist.
    pub fn list(&self, path: &str, api_version: &str) -> Result<Vec<Value>> {
        match self.service.list(&self.url(path, &[("api-version", api_version)]), Some) {
            Err(Error::Refused(refusal)) if refusal.code == "ResourceGroupNotFound" => Ok(Vec::new()),
            items => items,
        }
    }

    pub fn put(&self, id: &str, api_version: &str, body: &Value) -> Result<()> {
        self.service
            .send(&self.request(Method::PUT, id, api_version)?.body("application/json", body))
            .map(drop)
    }

    /// `None` if it is gone already.
    pub fn delete(&self, id: &str, api_version: &str) -> Result<Option<Operation>> {
        let request = self.request(Method::DELETE, id, api_version)?.repeatable();
        Ok(found(self.service.send(&request))?.map(Operation))
    }

    /// `action`, such as `start`, must do no harm when it is done twice.
    pub fn act(&self, id: &str, action: &str, api_version: &str) -> Result<Operation> {
        let request = self.request(Method::POST, &format!("{id}/{action}"), api_version)?.repeatable();
        self.service.send(&request).map(Operation)
    }

    pub fn wait(&self, Operation(first): Operation) -> Result<()> {
        let mut polling = Polling::start();
        let mut retry_after = first.retry_after();
        if let Some(link) = first.header("azure-asyncoperation") {
            loop {
                polling.pause(retry_after)?;
                let reply = self.service.follow(link, &first)?;
                let status: Value = reply.json()?;
                match status["status"].as_str().unwrap_or_default() {
                    "Succeeded" => return Ok(()),
                    end @ ("Failed" | "Canceled") => return Err(Error::Failed(reason(&status, end))),
                    _ => retry_after = reply.retry_after(),
                }
            }
        }
        let Some(link) = first.header("location").filter(|_| first.status == 202) else { return Ok(()) };
        loop {
            polling.pause(retry_after)?;
            match self.service.follow(link, &first)? {
                reply if reply.status == 202 => retry_after = reply.retry_after(),
                _ => return Ok(()),
            }
        }
    }

    fn request(&self, method: Method, id: &str, api_version: &str) -> Result<Request> {
        Request::new(method, &self.url(id, &[("api-version", api_version)]))
    }
}

/// Azure's reason in a status that holds an `error`; failing that, how it ended.
pub(super) fn reason(status: &Value, end: &str) -> String {
    match explain(status) {
        (code, message) if code.is_empty() && message.is_empty() => end.to_owned(),
        (code, message) => format!("{code}: {message}"),
    }
}

/// Spaces out the polls of a long operation. The first come quickly, because many operations end at once.
pub(super) struct Polling(Backoff);

impl Polling {
    pub fn start() -> Polling {
        Polling(Backoff::new(Duration::from_millis(50), Duration::from_secs(2 * 3600)))
    }

    pub fn pause(&mut self, retry_after: Option<Duration>) -> Result<()> {
        let too_long = "Azure has not finished within two hours, and may still be at work";
        if self.0.wait(retry_after) { Ok(()) } else { Err(Error::Failed(too_long.into())) }
    }
}
