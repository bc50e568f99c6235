//! Runs each errand on a thread of its own, so that a hung account delays no other pool.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use super::errand::{Errand, Outcome, Report};
use azbatch_azure::Batch;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::{Account, Clock, CloudError};
use azbatch_sys::clock::SystemClock;

pub struct Crew {
    clients: Vec<(Account, Arc<Batch>)>,
    save: Arc<dyn Fn(EventKind) + Send + Sync>,
    sender: Sender<(Account, Report)>,
    receiver: Receiver<(Account, Report)>,
}

impl Crew {
    pub fn new(save: impl Fn(EventKind) + Send + Sync + 'static) -> Crew {
        let (sender, receiver) = mpsc::channel();
        Crew { clients: Vec::new(), save: Arc::new(save), sender, receiver }
    }

    pub fn send(&mut self, errands: Vec<Errand>) {
        for errand in errands {
            if let Err(error) = self.start(errand.clone()) {
                let _ = self.sender.send((errand.account.clone(), errand.fail(error, SystemClock.now())));
            }
        }
    }

    fn start(&mut self, errand: Errand) -> Result<(), CloudError> {
        let (client, save, sender) = (self.client(&errand.account)?, self.save.clone(), self.sender.clone());
        let work = move || {
            let report = errand.run(&*client, &SystemClock, &mut |event| save(event));
            let _ = sender.send((errand.account, report));
        };
        match std::thread::Builder::new().spawn(work) {
            Ok(_) => Ok(()),
            Err(error) => Err(CloudError::Unavailable(format!("cannot start a thread: {error}"))),
        }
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

    /// Waits up to `patience` for one report, and gives all that have come.
    pub fn reports(&mut self, patience: Duration) -> Vec<Report> {
        let first = self.receiver.recv_timeout(patience).ok();
        let mut reports = Vec::new();
        for (account, report) in first.into_iter().chain(self.receiver.try_iter()) {
            // A new client reads the key and certificate files again, which may have been put right.
            if matches!(report.outcome, Outcome::Listed(Err(CloudError::Refused(_)))) {
                self.clients.retain(|(known, _)| *known != account);
            }
            reports.push(report);
        }
        reports
    }
}
