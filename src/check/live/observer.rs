//! Watches the Batch pool during a run, and asks Batch what watching cannot show.
//!
//! A probe is sent only to a pool that has no VM to keep and has ordered none. It carries the ETag under which that
//! was seen, so Batch refuses it if the reconciler has ordered a VM for some job since.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::unknowns::{Answers, Sample, Unknown};
use azbatch_azure::{Batch, Error, Probe};
use azbatch_core::config::Source;
use azbatch_core::model::{Cloud, CloudError, Counts, PoolState, Vm, VmState};

/// How long an empty pool is given to turn steady after a probe.
const SETTLING: Duration = Duration::from_secs(120);

pub struct Observer<'a> {
    batch: Batch,
    source: &'a Source,
    pub answers: Answers,
    /// Every VM that has been listed with an address.
    pub vms: Vec<Vm>,
}

impl<'a> Observer<'a> {
    pub fn new(source: &'a Source) -> anyhow::Result<Observer<'a>> {
        let batch = Batch::without_retries(&source.account)?;
        Ok(Observer { batch, source, answers: Answers::default(), vms: Vec::new() })
    }

    /// `None` if the pool cannot be read, or has changed between the requests.
    pub fn look(&mut self) -> Option<Sample> {
        let (pool, vms) = (self.pool()?, self.batch.vms(&self.source.pool_id));
        let sample = Sample { pool, vms: self.heed(vms)? };
        let is_news = |vm: &&Vm| !self.vms.iter().any(|it| (&it.id, it.allocated) == (&vm.id, vm.allocated));
        let news =
            Vec::from_iter(sample.vms.iter().filter(|vm| vm.address.is_some()).filter(is_news).cloned());
        self.vms.extend(news);
        self.pool().filter(|again| *again == sample.pool)?;
        self.answers.learn_from_sample(self.source, &sample);
        // Removing VMs keeps a pool busy for much longer than any probe does.
        let all_are_leaving =
            !sample.vms.is_empty() && sample.vms.iter().all(|vm| vm.state == VmState::Leaving);
        if all_are_leaving && sample.pool.target == Counts::default() {
            self.try_while_busy(&sample.pool);
        }
        Some(sample)
    }

    /// It ends as soon as the pool is in use, or `is_interrupted` says so.
    pub fn probe(&mut self, is_interrupted: &dyn Fn() -> bool) -> Option<()> {
        let pool = self.once_steady(is_interrupted)?;
        match self.send(&pool, Probe::StopResize) {
            Ok(()) => self.answers.note(Unknown::StopWhenSteady, "accepted"),
            Err(error) => self.note_refusal(Unknown::StopWhenSteady, &error),
        }

        let pool = self.once_steady(is_interrupted)?;
        let resized = self.send(&pool, Probe::ResizeToZero);
        let busy = self.empty_pool()?;
        if matches!(&resized, Err(Error::Refused(refusal)) if refusal.code == "OperationTimedOut") {
            let answer = if busy.etag == pool.etag { "had no effect" } else { "took effect" };
            self.answers.note(Unknown::TimedOutWrite, answer);
        }
        self.try_while_busy(&busy);
        if !busy.steady && self.send(&busy, Probe::StopResize).is_ok() {
            let stopped = self.empty_pool()?;
            self.answers.note(
                Unknown::EtagAfterStop,
                if stopped.etag == busy.etag { "unchanged" } else { "changed" },
            );
        }

        let pool = self.once_steady(is_interrupted)?;
        match self.send(&pool, Probe::RemoveUnknownVm) {
            Ok(()) => {
                let errors = self.once_steady(is_interrupted)?.resize_errors;
                match errors.iter().find(|error| !pool.resize_errors.contains(error)) {
                    Some(error) => self.answers.note_with_code(Unknown::AbsentVm, "fails later", &error.code),
                    None => self.answers.note(Unknown::AbsentVm, "ignored"),
                }
            }
            Err(error) => self.note_refusal(Unknown::AbsentVm, &error),
        }
        Some(())
    }

    fn try_while_busy(&mut self, pool: &PoolState) {
        if !pool.steady
            && !self.answers.has(Unknown::BusyCode)
            && let Err(error) = self.send(pool, Probe::ResizeToZero)
        {
            self.note_refusal(Unknown::BusyCode, &error);
        }
    }

    /// A refusal for want of rights, or because of the ETag, says nothing about the probe itself.
    fn note_refusal(&mut self, unknown: Unknown, error: &Error) {
        if let Error::Refused(refusal) = error
            && matches!(refusal.status, 400 | 404 | 409)
        {
            self.answers.note_with_code(unknown, "refused", &refusal.code);
        }
    }

    fn send(&self, pool: &PoolState, probe: Probe) -> Result<(), Error> {
        self.batch.probe(&self.source.pool_id, &pool.etag, probe)
    }

    fn once_steady(&mut self, is_interrupted: &dyn Fn() -> bool) -> Option<PoolState> {
        let began = Instant::now();
        while began.elapsed() < SETTLING && !is_interrupted() {
            match self.pool() {
                Some(pool) if !is_empty(&pool) => return None,
                Some(pool) if pool.steady => return Some(pool),
                _ => sleep(Duration::from_secs(1)),
            }
        }
        None
    }

    fn empty_pool(&mut self) -> Option<PoolState> {
        self.pool().filter(is_empty)
    }

    fn pool(&mut self) -> Option<PoolState> {
        self.heed(self.batch.pool(&self.source.pool_id))
    }

    fn heed<T>(&mut self, reply: Result<T, CloudError>) -> Option<T> {
        if let Err(CloudError::Throttled { retry_after, .. }) = &reply {
            self.answers.note(Unknown::RetryAfter, if retry_after.is_some() { "given" } else { "missing" });
        }
        reply.ok()
    }
}

fn is_empty(pool: &PoolState) -> bool {
    [pool.current, pool.target] == [Counts::default(); 2]
}
