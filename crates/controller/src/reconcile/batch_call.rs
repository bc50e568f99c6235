//! One call about one Batch pool, which either lists it or writes to it.

use azbatch_core::model::event::{EventKind, VmRef};
use azbatch_core::model::{Account, Clock, Cloud, CloudError, PoolKey, Time};
use azbatch_core::plan::{Listing, PoolAction, PoolWrite};

#[derive(Clone, Debug)]
pub struct BatchCall {
    pub pool: PoolKey,
    pub account: Account,
    pub pool_id: String,
    /// Without one, the pool is listed.
    pub write: Option<PoolAction>,
}

#[derive(Debug)]
pub struct BatchReply {
    pub pool: PoolKey,
    pub at: Time,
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
            None => Outcome::Listed(self.list(cloud, clock)),
            Some(action) => Outcome::Written(self.write(cloud, action, save)),
        };
        BatchReply { pool: self.pool.clone(), at: clock.now(), outcome }
    }

    pub fn fail(&self, error: CloudError, at: Time) -> BatchReply {
        let outcome =
            if self.write.is_some() { Outcome::Written(Err(error)) } else { Outcome::Listed(Err(error)) };
        BatchReply { pool: self.pool.clone(), at, outcome }
    }

    /// The pool is read first: if it was steady then, the listing holds all that its last resize brought.
    fn list(&self, cloud: &dyn Cloud, clock: &dyn Clock) -> Result<Listing, CloudError> {
        let (state, vms) = match cloud.pool(&self.pool_id) {
            Err(CloudError::NotFound(_)) => (None, Vec::new()),
            state => (Some(state?), cloud.vms(&self.pool_id)?),
        };
        Ok(Listing { at: clock.now(), state, vms: vms.into_iter().map(|vm| (vm.id.clone(), vm)).collect() })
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
                // Counts move without the ETag changing, and a target under them lets Batch choose who goes.
                let pool = cloud.pool(id)?;
                if !pool.steady || pool.etag != *etag || pool.current != *current {
                    return Err(CloudError::Conflict("the pool has changed since it was listed".to_owned()));
                }
                cloud.resize(id, etag, *targets, *timeout)
            }
            PoolWrite::StopResize { .. } => cloud.stop_resize(id),
            PoolWrite::Remove { ids, failed } => {
                self.save_start_task_output(cloud, failed, save);
                cloud.remove(id, etag, ids)
            }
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
