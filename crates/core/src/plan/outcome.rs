//! Learns how the last write to each pool ended.

use super::observed::PoolView;
use super::reasons;
use super::round::Round;
use crate::model::event::EventKind;
use crate::model::ledger::{Cause, Operation};
use crate::model::{CloudError, PoolKey, PoolState, Priority};

impl Round<'_> {
    pub(super) fn learn_outcomes(&mut self) {
        for key in self.pool_keys() {
            let Some(sight) = self.sight(&key) else { continue };
            let azure_error = sight.read_error.as_ref().or(sight.write_error.as_ref());
            let azure_error = azure_error.filter(|error| !matches!(error, CloudError::Conflict(_)));
            let error = azure_error.map(ToString::to_string).or_else(|| self.refusal(&key));
            let pools = self.set_names(&key);
            let Some(record) = self.ledger.pools.get_mut(&key) else { continue };
            if let (Some(message), None) = (&error, &record.error) {
                self.plan.events.push(EventKind::AzureError { pools, message: message.clone() });
            }
            record.error = error;

            let Some(operation) = record.operation.clone() else { continue };
            let over = match (&sight.write_error, &sight.view) {
                (Some(CloudError::Refused(message)), _) => {
                    for (_, set) in self.sets_growing(&key, &operation) {
                        self.cool_down(set, Cause::Capacity, message);
                    }
                    true
                }
                (_, Some(view)) if !sight.outdated => self.has_ended(&key, &operation, view),
                _ => false,
            };
            if let Some(record) = self.ledger.pools.get_mut(&key).filter(|_| over) {
                record.operation = None;
            }
        }
    }

    pub(super) fn sets_growing(&self, key: &PoolKey, operation: &Operation) -> Vec<(Priority, usize)> {
        let growing = Priority::BOTH.into_iter().filter(|&priority| operation.adds[priority] > 0);
        growing.filter_map(|priority| Some((priority, self.set_at(key, priority)?))).collect()
    }

    fn has_ended(&mut self, key: &PoolKey, operation: &Operation, view: &PoolView) -> bool {
        match &view.state {
            Some(state) if state.etag != operation.etag && !state.steady => false,
            Some(state) if state.etag != operation.etag && state.target == operation.targets => {
                self.weigh_resize(key, operation, view, state);
                true
            }
            // It never took effect. If it still does, its If-Match keeps the next one from doubling it.
            _ => true,
        }
    }

    fn weigh_resize(&mut self, key: &PoolKey, operation: &Operation, view: &PoolView, state: &PoolState) {
        let existing = view.existing();
        for (priority, set) in self.sets_growing(key, operation) {
            let record = self.set_record(set);
            record.wanting_since = None;
            let awaited_quota = std::mem::take(&mut record.awaits_quota);
            if existing[priority] >= state.target[priority] {
                continue;
            }
            let shortfall = reasons::shortfall(&state.resize_errors, priority);
            let pools = vec![self.config.node_sets[set].name.clone()];
            self.plan.events.push(EventKind::AzureError { pools, message: shortfall.reason.clone() });
            if shortfall.quota.is_some() && operation.crowded && !awaited_quota {
                self.set_record(set).awaits_quota = true;
            } else {
                self.cool_down_for(set, &shortfall);
            }
        }
    }
}
