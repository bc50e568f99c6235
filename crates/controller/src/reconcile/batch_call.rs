//! One call about one Batch pool, which either lists it or writes to it.

use std::time::Duration;

use azbatch_core::model::event::{EventKind, VmRef};
use azbatch_core::model::{Account, Clock, Cloud, CloudError, Counts, PoolKey, Time};
use azbatch_core::plan::{Listing, PoolAction, PoolWrite};

/// One listing asks for at most so many VMs singly. The others are left in doubt until the next.
const MOST_ASKED_FOR: usize = 20;

#[derive(Clone, Debug)]
pub struct BatchCall {
    pub pool: PoolKey,
    pub account: Account,
    pub pool_id: String,
    /// Without one, the pool is listed.
    pub write: Option<PoolAction>,
    /// For a listing, the ids of the VMs that should be in it, and whether each is retired.
    pub expected: Vec<(String, bool)>,
}

#[derive(Debug)]
pub struct BatchReply {
    pub pool: PoolKey,
    /// When it came, on the monotonic clock.
    pub at: Duration,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub enum Outcome {
    Listed(Result<Listing, CloudError>),
    Written(Result<(), CloudError>),
}

impl BatchCall {
    /// `save` must have stored its event by the time that it returns.
    pub fn run(&self, cloud: &dyn Cloud, clock: &dyn Clock, save: &mut dyn FnMut(EventKind)) -> BatchReply {
        let outcome = match &self.write {
            None => Outcome::Listed(self.list(cloud)),
            Some(action) => Outcome::Written(self.write(cloud, action, save)),
        };
        BatchReply { pool: self.pool.clone(), at: clock.elapsed(), outcome }
    }

    pub fn fail(&self, error: CloudError, at: Duration) -> BatchReply {
        let outcome =
            if self.write.is_some() { Outcome::Written(Err(error)) } else { Outcome::Listed(Err(error)) };
        BatchReply { pool: self.pool.clone(), at, outcome }
    }

    /// The pool is read first: if it was steady then, the listing holds all that its last resize brought.
    fn list(&self, cloud: &dyn Cloud) -> Result<Listing, CloudError> {
        let (state, vms) = match cloud.pool(&self.pool_id) {
            Err(CloudError::NotFound(_)) => (None, Vec::new()),
            state => (Some(state?), cloud.vms(&self.pool_id)?),
        };
        let vms = vms.into_iter().map(|vm| (vm.id.clone(), vm)).collect();
        // The loop sets the time, by its own clock.
        let mut listing =
            Listing { at: Time::default(), took: Duration::ZERO, state, vms, gone: Default::default() };
        let Some(state) = &listing.state else { return Ok(listing) };
        // If the count agrees, that is proof enough for VMs that we are removing, and for an empty pool.
        let (count_agrees, is_empty) = (state.steady && !listing.is_short(), listing.vms.is_empty());
        let mut absent = Vec::from_iter(self.expected.iter().filter(|(id, _)| !listing.vms.contains_key(id)));
        let certain = absent.extract_if(.., |(_, retired)| count_agrees && (*retired || is_empty));
        listing.gone.extend(certain.map(|(id, _)| id.clone()));
        absent.sort_by_key(|(_, retired)| *retired);
        for (id, _) in absent.into_iter().take(MOST_ASKED_FOR) {
            match cloud.vm(&self.pool_id, id) {
                Err(CloudError::NotFound(_)) => drop(listing.gone.insert(id.clone())),
                vm => drop(listing.vms.insert(id.clone(), vm?)),
            }
        }
        Ok(listing)
    }

    fn write(
        &self,
        cloud: &dyn Cloud,
        action: &PoolAction,
        save: &mut dyn FnMut(EventKind),
    ) -> Result<(), CloudError> {
        let (id, etag) = (&self.pool_id, &action.etag);
        match &action.write {
            PoolWrite::Claim { metadata } => cloud.set_metadata(id, etag, metadata),
            PoolWrite::Resize { current, targets, timeout, .. } => {
                self.confirm(cloud, etag, *current)?;
                action.event.iter().cloned().for_each(save);
                cloud.resize(id, etag, *targets, *timeout)
            }
            PoolWrite::StopResize { .. } => cloud.stop_resize(id),
            PoolWrite::Remove { ids, failed, wait_for_tasks, whole_pool } => {
                self.save_start_task_output(cloud, failed, save);
                whole_pool.map(|current| self.confirm(cloud, etag, current)).transpose()?;
                action.event.iter().cloned().for_each(save);
                match whole_pool {
                    Some(_) => cloud.remove_all(id, etag, *wait_for_tasks),
                    None => cloud.remove(id, etag, ids, *wait_for_tasks),
                }
            }
        }
    }

    /// Counts move without the ETag changing, and a target under them lets Batch choose who goes.
    fn confirm(&self, cloud: &dyn Cloud, etag: &str, current: Counts) -> Result<(), CloudError> {
        let pool = cloud.pool(&self.pool_id)?;
        match pool.steady && pool.etag == etag && pool.current == current {
            true => Ok(()),
            false => Err(CloudError::Conflict("the pool has changed since it was listed".to_owned())),
        }
    }

    /// A broken VM may serve no file. That must not keep it billing.
    fn save_start_task_output(&self, cloud: &dyn Cloud, vms: &[VmRef], save: &mut dyn FnMut(EventKind)) {
        let mut unanswered = 0;
        for vm in vms {
            let output = cloud.start_task_output(&self.pool_id, &vm.id).unwrap_or_else(|error| {
                unanswered +=
                    u32::from(matches!(error, CloudError::Unavailable(_) | CloudError::Throttled { .. }));
                format!("(it could not be read: {error})")
            });
            save(EventKind::StartTaskOutput { vm: vm.clone(), output });
            if unanswered >= 3 {
                break;
            }
        }
    }
}
