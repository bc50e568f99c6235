//! Runs each call to Azure on a thread of its own, so that a hung account delays no other.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow};
use azbatch_azure::{Batch, PoolDetails, list_price};
use azbatch_core::config::Config;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::{Account, Census, Clock, CloudError};
use azbatch_core::plan::ownership::AccountPool;
use azbatch_state::account_tree::Parents;
use azbatch_state::product::Product;
use azbatch_sys::clock::SystemClock;

use super::batch_call::{BatchCall, BatchReply, Outcome};

type AccountCensus = Vec<(String, Census)>;

pub struct Threads {
    clients: Vec<(Account, Arc<Batch>)>,
    sender: Sender<(Account, BatchReply)>,
    receiver: Receiver<(Account, BatchReply)>,
    price_look_ups: HashMap<Product, JoinHandle<Result<f64>>>,
    /// By endpoint.
    pool_lists: HashMap<String, JoinHandle<Result<Vec<AccountPool>>>>,
    censuses: HashMap<String, JoinHandle<Result<AccountCensus>>>,
    account_parents: Option<Receiver<Result<Parents>>>,
}

impl Threads {
    pub fn new() -> Threads {
        let (sender, receiver) = mpsc::channel();
        Threads {
            clients: Vec::new(),
            sender,
            receiver,
            price_look_ups: HashMap::new(),
            pool_lists: HashMap::new(),
            censuses: HashMap::new(),
            account_parents: None,
        }
    }

    /// `save` stores what the call finds out before it writes.
    pub fn start(&mut self, call: BatchCall, mut save: impl FnMut(EventKind) + Send + 'static) {
        let (sender, its_call) = (self.sender.clone(), call.clone());
        let started = self.client(&call.account).and_then(|client| {
            let work = move || {
                sender
                    .send((its_call.account.clone(), its_call.run(&*client, &SystemClock, &mut save)))
                    .is_ok()
            };
            Builder::new()
                .spawn(work)
                .map_err(|error| CloudError::Unavailable(format!("cannot start a thread: {error}")))
        });
        if let Err(error) = started {
            self.fail(&call, error);
        }
    }

    /// Answers a call without making it.
    pub fn fail(&self, call: &BatchCall, error: CloudError) {
        let _ = self.sender.send((call.account.clone(), call.fail(error, SystemClock.elapsed())));
    }

    fn client(&mut self, account: &Account) -> Result<Arc<Batch>, CloudError> {
        if let Some((_, client)) = self.clients.iter().find(|(known, _)| known == account) {
            return Ok(client.clone());
        }
        let client =
            Arc::new(Batch::new(account).map_err(|error| CloudError::Refused(format!("{error:#}")))?);
        self.clients.push((account.clone(), client.clone()));
        Ok(client)
    }

    pub fn replies(&mut self, patience: Duration) -> Vec<BatchReply> {
        let first = self.receiver.recv_timeout(patience).ok();
        let mut replies = Vec::new();
        for (account, reply) in first.into_iter().chain(self.receiver.try_iter()) {
            // A new client reads the key and certificate files again, which may have been put right.
            if matches!(reply.outcome, Outcome::Listed(Err(CloudError::Refused(_)))) {
                self.clients.retain(|(known, _)| *known != account);
            }
            replies.push(reply);
        }
        replies
    }

    pub fn list_price(
        &mut self,
        account: &Account,
        product: &Product,
        currency: &str,
    ) -> Option<Result<f64>> {
        let (account, wanted, currency) = (account.clone(), product.clone(), currency.to_owned());
        poll(&mut self.price_look_ups, product.clone(), move || {
            list_price::look_up(&account, &wanted.size, wanted.priority, &currency)
        })
    }

    pub fn account_parents(&mut self, config: &Config, patience: Duration) -> Option<Result<Parents>> {
        let receiver = self.account_parents.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            let (slurm, cluster) = (azbatch_slurm::Client::new(config), config.cluster.clone());
            // A thread that cannot start drops its sender, which ends the wait.
            let _ = Builder::new().spawn(move || sender.send(slurm.account_parents(&cluster)));
            receiver
        });
        let answer = receiver.recv_timeout(patience);
        self.account_parents.take_if(|_| !matches!(answer, Err(RecvTimeoutError::Timeout)))?;
        Some(answer.unwrap_or_else(|_| Err(anyhow!("cannot run a thread to list Slurm's accounts"))))
    }

    pub fn census(&mut self, account: &Account) -> Option<Result<AccountCensus>> {
        let client = self.client(account);
        poll(&mut self.censuses, account.endpoint.clone(), move || Ok(client?.census()?))
    }

    pub fn list_pools(&mut self, account: &Account) -> Option<Result<Vec<AccountPool>>> {
        let client = self.client(account);
        poll(&mut self.pool_lists, account.endpoint.clone(), move || {
            let brief = |PoolDetails { id, state, subnet_id, .. }| AccountPool { id, state, subnet_id };
            Ok(client?.pools()?.into_iter().map(brief).collect())
        })
    }
}

/// Starts `work` unless it is under way for this key, and gives its answer once there is one.
fn poll<K: Eq + Hash, T: Send + 'static>(
    threads: &mut HashMap<K, JoinHandle<Result<T>>>,
    key: K,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Option<Result<T>> {
    let thread = match threads.remove(&key) {
        Some(thread) if thread.is_finished() => {
            return Some(thread.join().unwrap_or_else(|_| Err(anyhow!("it crashed"))));
        }
        Some(thread) => Ok(thread),
        None => Builder::new().spawn(work),
    };
    thread.map(|thread| threads.insert(key, thread)).err().map(|error| Err(error.into()))
}
