//! What a server's threads share.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::http::{Request, Response};
use crate::services::Services;
use crate::world::World;
use crate::world::api_fault::Operation;
use crate::world::keys::AccountKey;

type Handler = Arc<dyn Fn(&Request) -> Option<Response> + Send + Sync>;

#[derive(Clone, Debug)]
pub struct LoggedRequest {
    /// When it arrived, since the Unix epoch.
    pub at: Duration,
    /// The account whose listener it reached.
    pub account: AccountKey,
    /// `None` unless it was for Batch's data plane.
    pub operation: Option<Operation>,
    pub pool_id: Option<String>,
    /// `None` if it got no answer.
    pub status: Option<u16>,
    pub request: Request,
}

pub(super) struct Shared {
    /// Locked before `services` by whoever needs both.
    pub(super) world: Mutex<World>,
    pub(super) services: Mutex<Services>,
    pub(super) log: Mutex<Vec<LoggedRequest>>,
    pub(super) mounted: Mutex<Vec<Handler>>,
    pub(super) connections: Mutex<HashMap<(SocketAddr, usize), TcpStream>>,
    pub(super) stopping: AtomicBool,
    pub(super) started: Instant,
    pub(super) started_since_epoch: Duration,
}

/// A test that fails while it holds a lock should not bury its message under others.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub(super) fn now(&self) -> Duration {
        self.started_since_epoch + self.started.elapsed()
    }

    pub(super) fn world(&self) -> MutexGuard<'_, World> {
        let mut world = lock(&self.world);
        world.advance_to(self.now());
        world
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }
}
