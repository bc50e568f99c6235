//! `node logs`. Batch has the output of a VM that exists, and `state_dir` that of one that failed.

use anyhow::{Context, Result, bail};

use super::{print, progress};
use azbatch_azure::Batch;
use azbatch_core::config::Config;
use azbatch_core::model::event::{EventKind, VmRef};
use azbatch_core::model::ledger::Ledger;
use azbatch_core::model::{BadInput, Cloud};
use azbatch_report::narrate::{printable, short_id};
use azbatch_report::timeline::Timeline;
use azbatch_report::vms::Row;
use azbatch_state::boot_logs;
use azbatch_state::history::{Bookmark, History};

pub(super) fn show(
    config: &Config,
    ledger: &Ledger,
    rows: &[Row],
    name: &str,
    only_failed: bool,
) -> Result<()> {
    let present =
        rows.iter().filter(|vm| vm.is_called(name) && !only_failed).min_by_key(|vm| vm.stage.is_retired());
    let (vm, digest) = match present {
        Some(vm) => (vm.vm_ref(), None),
        None => last_failed(config, name)?,
    };
    let live = rows.iter().find(|row| row.id == vm.id && row.vm_ref().allocated == vm.allocated);
    let saved = boot_logs::read(&config.state_dir, &vm).context("run it as root or SlurmUser")?;
    let output = match (saved, live.and_then(|row| ledger.pools.get(&row.pool)), digest) {
        (Some(output), ..) => output,
        (None, Some(pool), _) => Batch::new(&pool.account)?.start_task_output(&pool.pool_id, &vm.id)?,
        (None, None, Some(digest)) => {
            progress("Its whole output is no longer kept, only this part of it.");
            digest
        }
        (None, None, None) => bail!("VM {} has gone, and its output could not be saved", short_id(&vm)),
    };
    progress(&format!("The start task of VM {} of {} wrote:", short_id(&vm), vm.pool));
    print(&String::from_iter(output.lines().map(|line| printable(line) + "\n")))
}

/// The last VM that failed for the node, in the pool or under the id, with what the history has of its output.
fn last_failed(config: &Config, name: &str) -> Result<(VmRef, Option<String>)> {
    let is_named = |vm: &VmRef| {
        [&vm.id, short_id(vm), &vm.pool].contains(&name)
            || config.source_named(&vm.pool).is_some_and(|it| it.table == name)
    };
    let mut last: Option<(VmRef, Option<String>)> = None;
    let mut timeline = Timeline::of_nodes(&[name.to_owned()]);
    History::new(&config.state_dir).search(
        &Bookmark::default(),
        &mut timeline,
        Timeline::wants,
        |timeline, line| {
            timeline.read(line);
            let of_node = timeline.take().into_iter().map(|event| (true, event));
            let any = matches!(line.kind, "vm_failed" | "start_task_output").then(|| line.event()).flatten();
            for (is_the_nodes, event) in of_node.chain(any.map(|event| (false, event))) {
                match (event.kind, &mut last) {
                    (EventKind::VmFailed { vm, .. }, _) if is_the_nodes || is_named(&vm) => {
                        last = Some((vm, None))
                    }
                    (EventKind::StartTaskOutput { vm, output }, Some((failed, digest))) if vm == *failed => {
                        *digest = Some(output)
                    }
                    _ => {}
                }
            }
        },
    )?;
    last.ok_or_else(|| {
        BadInput(format!(
            "the history has no failed VM for {name:?}; `slurm-azbatch node list` shows the VMs that exist"
        ))
        .into()
    })
}
