//! A world behind HTTP(S), on the real clock.

mod connection;
pub mod http;
pub mod machines;
pub mod shared;
mod tls;

use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Instant, SystemTime};

use anyhow::Result;

use crate::services::Services;
use crate::world::World;
use crate::world::api_fault::Operation;
use crate::world::keys::AccountKey;
use connection::Site;
use http::{Request, Response};
use machines::Machines;
use shared::{LoggedRequest, Shared, lock};
use tls::Authority;

/// Serves until it is dropped.
///
/// Azure tells accounts apart by host name; here each has listeners of its own. Every listener also
/// stands in for Entra ID, the instance metadata service, Key Vault, Resource Manager and the price list.
pub struct Server {
    shared: Arc<Shared>,
    authority: OnceLock<Authority>,
    listeners: Mutex<Vec<TcpListener>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Server {
    /// A server whose VMs are hollow: they go through their states and run nothing.
    pub fn start(world: World) -> Self {
        let shared = Shared {
            world: Mutex::new(world),
            services: Mutex::default(),
            log: Mutex::default(),
            mounted: Mutex::default(),
            connections: Mutex::default(),
            stopping: AtomicBool::new(false),
            started: Instant::now(),
            started_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        let (listeners, threads) = Default::default();
        Self { shared: Arc::new(shared), authority: OnceLock::new(), listeners, threads }
    }

    /// A server whose VMs run on `machines`. The world must have no VM yet.
    pub fn with_machines(mut world: World, machines: impl Machines) -> Self {
        world.set_subnet(machines.subnet());
        world.link_machines();
        let server = Self::start(world);
        let shared = server.shared.clone();
        lock(&server.threads).push(thread::spawn(move || machines::drive(&shared, machines)));
        server
    }

    /// Serves an account over HTTP on a free loopback port, and returns its URL.
    pub fn endpoint(&self, account: AccountKey) -> Result<String> {
        self.listen(account, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)
    }

    /// Serves an account over HTTPS on a free loopback port, and returns its URL.
    pub fn tls_endpoint(&self, account: AccountKey) -> Result<String> {
        self.listen_tls(account, TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)
    }

    /// Serves an account over HTTP, and returns its URL. The listener may be in any network namespace.
    pub fn listen(&self, account: AccountKey, listener: TcpListener) -> Result<String> {
        self.open(Site { shared: self.shared.clone(), account, tls: None }, listener)
    }

    /// Like [`Server::listen`], with a certificate for the listener's address and for `localhost`.
    pub fn listen_tls(&self, account: AccountKey, listener: TcpListener) -> Result<String> {
        let names = vec![listener.local_addr()?.ip().to_string(), "localhost".to_owned()];
        let tls = Some(self.authority().server_config(names)?);
        self.open(Site { shared: self.shared.clone(), account, tls }, listener)
    }

    /// The certificate that a client must trust.
    pub fn ca_pem(&self) -> String {
        self.authority().pem.clone()
    }

    /// The world, brought up to the present. Requests wait while it is held.
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world()
    }

    /// Requests wait while this is held. Do not call [`Server::world`] meanwhile.
    pub fn services(&self) -> MutexGuard<'_, Services> {
        lock(&self.shared.services)
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        lock(&self.shared.log).clone()
    }

    /// How many requests of this kind have arrived, whatever their answer.
    pub fn count(&self, operation: Operation) -> usize {
        lock(&self.shared.log).iter().filter(|logged| logged.operation == Some(operation)).count()
    }

    /// Lets `handler` see each request first. If it answers, the simulator does not.
    pub fn mount(&self, handler: impl Fn(&Request) -> Option<Response> + Send + Sync + 'static) {
        lock(&self.shared.mounted).push(Arc::new(handler));
    }

    fn authority(&self) -> &Authority {
        self.authority.get_or_init(|| Authority::new().expect("the system has a source of randomness"))
    }

    fn open(&self, site: Site, listener: TcpListener) -> Result<String> {
        let url =
            format!("{}://{}", if site.tls.is_some() { "https" } else { "http" }, listener.local_addr()?);
        self.world().account_mut(site.account).url.get_or_insert_with(|| url.clone());
        listener.set_nonblocking(false)?;
        lock(&self.listeners).push(listener.try_clone()?);
        lock(&self.threads).push(thread::spawn(move || site.accept_all(&listener)));
        Ok(url)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        // Shutting a listener down wakes its `accept`. Connecting to it would too, but it may be in
        // another network namespace.
        for listener in lock(&self.listeners).drain(..) {
            TcpStream::from(OwnedFd::from(listener)).shutdown(Shutdown::Both).ok();
        }
        for connection in lock(&self.shared.connections).values() {
            connection.shutdown(Shutdown::Both).ok();
        }
        for thread in lock(&self.threads).drain(..) {
            thread.join().ok();
        }
    }
}
