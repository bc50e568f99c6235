//! Batch's share of one step: each pool's mark, start task, size and image.

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::machine::NewMachine;
use azbatch_azure::{Batch, PoolDetails};
use azbatch_core::config::{Config, Source};
use azbatch_core::model::{Cloud, PoolKey};
use azbatch_core::plan::{outdated, ownership};
use azbatch_node::agent::attach::{self, Attachment, Consent};
use azbatch_node::agent::start_task;

pub(super) struct PoolStep {
    pub id: String,
    pub key: PoolKey,
    batch: Batch,
    pool: PoolDetails,
    attachment: Attachment,
    new_machine: Option<NewMachine>,
    /// VMs that booted with an earlier start task.
    pub outdated_vms: usize,
}

/// One for each Batch pool that a pool with nodes uses.
pub(super) fn plan(config: &Config, skip_missing: bool) -> Result<Vec<PoolStep>> {
    let (mut steps, mut seen) = (Vec::new(), Vec::new());
    for source in config.sources().filter(|source| source.max_vms > 0) {
        if !seen.contains(&&source.key) {
            seen.push(&source.key);
            let context = || format!("cannot use pool {}", source.name);
            steps.extend(PoolStep::plan(config, source, skip_missing).with_context(context)?);
        }
    }
    Ok(steps)
}

impl PoolStep {
    fn plan(config: &Config, source: &Source, skip_missing: bool) -> Result<Option<PoolStep>> {
        let (batch, id) = (Batch::new(&source.account)?, source.pool_id.clone());
        let pool = match batch.pool_details(&id) {
            Err(error) if error.status() == Some(404) => None,
            reply => Some(reply?).filter(|pool| !pool.state.deleting),
        };
        let Some(pool) = pool else {
            let message =
                format!("the account has no pool {id}; correct it, or run `pool create {}`", source.name);
            return if skip_missing {
                Ok(None)
            } else {
                bail!(config.reject(source.mistake("pool_id", message)))
            };
        };
        // A pool that is ours and runs another start task was attached with --no-agent.
        let task = &pool.json["startTask"];
        let is_left_alone =
            ownership::owner(&pool.state).is_some() && !task.is_null() && !start_task::is_ours(task);
        let attachment = match is_left_alone {
            true => Attachment::plan(config, source, None, Consent::default()),
            false => {
                let config = attach::with_checksum(config)?;
                Attachment::plan(&config, source, Some(&attach::local_site(&config)?), Consent::default())
            }
        };
        let outdated_vms = match outdated::newest_outdated(&pool.state) {
            Some(_) if attach::vm_count(&pool.state) > 0 => batch
                .vms(&id)?
                .iter()
                .filter(|vm| outdated::has_old_start_task(&pool.state, vm.allocated))
                .count(),
            _ => 0,
        };
        Ok(Some(PoolStep {
            attachment: attachment
                .with_context(|| format!("it needs `slurm-azbatch pool attach {}`", source.name))?,
            new_machine: NewMachine::plan(config, source, &batch, &pool)?,
            outdated_vms,
            key: source.key.clone(),
            id,
            batch,
            pool,
        }))
    }

    fn is_empty(&self) -> bool {
        self.pool.state.steady && attach::vm_count(&self.pool.state) == 0
    }

    /// The image for which the reconciler is to empty the pool. It sees a new size by itself.
    pub fn awaited_image(&self) -> Option<String> {
        self.new_machine.as_ref().filter(|_| !self.is_empty())?.image.clone()
    }

    /// The change that Batch can make now, apart from the attachment, in words and as a patch.
    fn next_patch(&self) -> Option<(String, Value)> {
        let (words, mut patch) = match (&self.new_machine, self.awaited_image()) {
            (Some(new), _) if self.is_empty() => (new.describe(), new.patch.clone()),
            (_, awaited) if awaited == outdated::next_image(&self.pool.state) => return None,
            (_, Some(image)) => (format!("no new job until it has the image {image}"), json!({})),
            (_, None) => ("open again, with the image that it has".to_owned(), json!({})),
        };
        let items = outdated::with_next_image(&self.pool.state, self.awaited_image());
        patch["metadata"] =
            items.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
        Some((words, patch))
    }

    /// What can be changed now.
    pub fn changes(&self) -> Vec<String> {
        let replaced =
            self.attachment.leaves_vms_behind().then(|| "its VMs replaced as they come free".to_owned());
        let patched = self.next_patch().map(|(words, _)| words);
        self.attachment.changes.iter().cloned().chain(replaced).chain(patched).collect()
    }

    /// The reconciler empties it.
    pub fn waits_to_be_empty(&self) -> Option<String> {
        let new = self.new_machine.as_ref().filter(|_| !self.is_empty())?.describe();
        let vms = attach::vm_count(&self.pool.state);
        Some(format!("pool {} gets {new} once its {vms} VM(s) have come free and gone", self.id))
    }

    /// Makes one change. If the pool has changed since it was read, it is left to the next step.
    pub fn carry_out(&self) -> Result<()> {
        let outcome = match self.next_patch() {
            _ if !self.attachment.changes.is_empty() => self.attachment.apply(),
            Some((words, patch)) => {
                let patched = self.batch.patch_pool(&self.id, &self.pool.state.etag, &patch);
                patched.with_context(|| {
                    format!("it has not got {words}; `pool delete` and `pool create` make it anew")
                })
            }
            None => Ok(()),
        };
        match outcome {
            Err(error)
                if matches!(error.downcast_ref().and_then(azbatch_azure::Error::status), Some(409 | 412)) =>
            {
                Ok(())
            }
            outcome => outcome.with_context(|| format!("cannot change pool {}", self.id)),
        }
    }
}
