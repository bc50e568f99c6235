//! From a listening socket to the service that a request is for.

use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::http::{Request, Response};
use super::shared::{LoggedRequest, Shared, lock};
use crate::world::api_fault::Failure;
use crate::world::keys::AccountKey;
use crate::{arm, batch, identity, metadata, odata, prices, vault};

/// What a listener serves.
#[derive(Clone)]
pub(super) struct Site {
    pub shared: Arc<Shared>,
    pub account: AccountKey,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Site {
    /// Returns when the server shuts the listener down.
    pub fn accept_all(&self, listener: &TcpListener) {
        for (number, stream) in listener.incoming().enumerate() {
            if self.shared.is_stopping() {
                return;
            }
            let Ok(stream) = stream else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let site = self.clone();
            // A connection that breaks concerns only its client.
            thread::spawn(move || site.serve(stream, number).ok());
        }
    }

    fn serve(&self, stream: TcpStream, number: usize) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let peer = stream.peer_addr()?.ip();
        let key = (stream.local_addr()?, number);
        lock(&self.shared.connections).insert(key, stream.try_clone()?);
        let result = match &self.tls {
            None => self.converse(stream, peer, "http"),
            Some(config) => ServerConnection::new(config.clone())
                .map_err(io::Error::other)
                .and_then(|session| self.converse(StreamOwned::new(session, stream), peer, "https")),
        };
        lock(&self.shared.connections).remove(&key);
        result
    }

    fn converse(&self, stream: impl Read + Write, peer: IpAddr, scheme: &str) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        while let Some(request) = Request::read(&mut stream, peer, scheme)? {
            let at = self.shared.now();
            let (response, failure) = self.answer(&request);
            let answered = !matches!(failure, Some(Failure::Hang | Failure::LostReply));
            let head_only = request.method == "HEAD";
            let route = batch::Route::of(&request);
            lock(&self.shared.log).push(LoggedRequest {
                at,
                account: self.account,
                operation: route.as_ref().map(|route| route.operation),
                pool_id: route.and_then(|route| route.pool_id),
                status: answered.then_some(response.status),
                request,
            });
            match failure {
                Some(Failure::Hang) => return io::copy(&mut stream, &mut io::sink()).map(drop),
                Some(Failure::LostReply) => return Ok(()),
                Some(Failure::SlowReply(delay)) => thread::sleep(delay),
                _ => {}
            }
            response.with_header("Date", odata::http_date(at)).write(stream.get_mut(), head_only)?;
        }
        Ok(())
    }

    fn answer(&self, request: &Request) -> (Response, Option<Failure>) {
        let mounted = lock(&self.shared.mounted).clone();
        if let Some(response) = mounted.iter().find_map(|handler| handler(request)) {
            return (response, None);
        }
        let mut world = self.shared.world();
        let mut services = lock(&self.shared.services);
        let response = identity::answer(request, &mut services)
            .or_else(|| metadata::answer(request, &mut world, &mut services))
            .or_else(|| vault::answer(request, &mut services))
            .or_else(|| prices::answer(request, &world, &services))
            .or_else(|| arm::answer(request, &mut world, &mut services));
        match response {
            Some(response) => (response, None),
            None => batch::answer(request, self.account, &mut world, &services),
        }
    }
}
