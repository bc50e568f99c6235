//! Each VM, with its node and how it fares.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::IpAddr;

use serde::Serialize;

use crate::display::Stamp;
use crate::narrate::short_id;
use crate::table::{self, Column};
use azbatch_core::config::Config;
use azbatch_core::hostlist::natural_order;
use azbatch_core::model::event::VmRef;
use azbatch_core::model::ledger::{Ledger, PoolRecord, VmRecord, VmStage};
use azbatch_core::model::reasons::Failure;
use azbatch_core::model::{Node, PoolKey, Time, span};
use azbatch_core::plan::is_out_of_use;

#[derive(Debug, Serialize)]
pub struct Row {
    pub node: Option<String>,
    pub source: String,
    pub id: String,
    pub address: Option<IpAddr>,
    pub allocated: Option<Stamp>,
    pub state: &'static str,
    /// `ok`, or what is wrong. It is absent for a VM that does not serve a node.
    pub health: Option<String>,
    pub outdated: bool,
    pub kept_until: Option<Stamp>,
    #[serde(skip)]
    pub pool: PoolKey,
    #[serde(skip)]
    pub stage: VmStage,
}

impl Row {
    /// Whether `name` is its node, its address, or its id as far as the tables show that.
    pub fn is_called(&self, name: &str) -> bool {
        self.node.as_deref() == Some(name)
            || self.address.is_some_and(|address| Ok(address) == name.parse())
            || [&self.id, short_id(&self.vm_ref())].contains(&name)
    }

    pub fn has_registered(&self) -> bool {
        self.stage == VmStage::Registered
    }

    pub fn vm_ref(&self) -> VmRef {
        VmRef { pool: self.source.clone(), id: self.id.clone(), allocated: self.allocated.map(|it| it.0) }
    }
}

/// Without Slurm's `nodes`, it goes by what the reconciler last saw.
pub fn rows(config: &Config, ledger: &Ledger, nodes: Option<&BTreeMap<String, Node>>, now: Time) -> Vec<Row> {
    let row = |key: &PoolKey, pool: &PoolRecord, id: &String, vm: &VmRecord| {
        let source = config.source_at(key, vm.priority);
        let name = vm.name.as_ref().filter(|_| vm.stage == VmStage::Registered);
        let (record, shown) = (name.and_then(|it| ledger.nodes.get(it)), name.and_then(|it| nodes?.get(it)));
        let state = match vm.stage {
            _ if vm.kept_until.is_some() => "kept",
            VmStage::Booting | VmStage::Bound => "booting",
            VmStage::Ready => "warm",
            VmStage::Registered if shown.is_some_and(|it| is_out_of_use(it) && it.has_job()) => "draining",
            VmStage::Registered if shown.is_some_and(is_out_of_use) => "drained",
            VmStage::Registered if record.is_some_and(|it| !it.jobs.is_empty()) => "busy",
            VmStage::Registered => "ready",
            VmStage::Failed | VmStage::Leaving => "leaving",
        };
        let health = record.map(|record| match &record.sickness {
            Some(Failure::Drained { fault }) => fault.clone(),
            Some(other) => other.to_string(),
            None if record.stuck_since(config.slurm.completing_timeout, now).is_some() => {
                "stuck COMPLETING".into()
            }
            None if shown.is_some_and(|it| it.not_responding) => "not responding".into(),
            None => "ok".into(),
        });
        let sizes = source.and_then(|it| config.size_of_pool(it)).zip(pool.vm_size.as_ref());
        Row {
            node: vm.name.clone(),
            source: source.map_or(&pool.pool_id, |source| &source.name).clone(),
            id: id.clone(),
            address: vm.address,
            allocated: vm.allocated.map(Stamp),
            state,
            health: health.or((vm.stage == VmStage::Failed).then(|| "failed to boot".into())),
            outdated: source.is_none()
                || pool.has_old_start_task(vm)
                || pool.next_image.is_some()
                || sizes.is_some_and(|(wants, has)| !wants.eq_ignore_ascii_case(has)),
            kept_until: vm.kept_until.map(Stamp),
            pool: key.clone(),
            stage: vm.stage,
        }
    };
    let all =
        ledger.pools.iter().flat_map(|(key, pool)| pool.vms.iter().map(move |(id, vm)| (key, pool, id, vm)));
    let mut rows = Vec::from_iter(all.map(|(key, pool, id, vm)| row(key, pool, id, vm)));
    rows.sort_by(|one, other| match (&one.node, &other.node) {
        (Some(one), Some(other)) => natural_order(one, other),
        (one, other) => one.is_none().cmp(&other.is_none()),
    });
    rows
}

pub fn write_table(out: &mut dyn Write, rows: &[Row], now: Time) -> io::Result<()> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let cells = rows.iter().map(|row| {
        [
            or_dash(row.node.clone()),
            row.source.clone(),
            short_id(&row.vm_ref()).to_owned(),
            or_dash(row.address.map(|address| address.to_string())),
            or_dash(row.allocated.map(|at| span(now.since(at.0)))),
            row.kept_until.map_or(row.state.into(), |until| format!("kept for {}", span(until.0.since(now)))),
            if row.outdated { "yes" } else { "no" }.to_owned(),
            or_dash(row.health.clone()),
        ]
    });
    table::write(
        out,
        &["NODE", "SOURCE", "VM", "ADDRESS", "AGE", "STATE", "OUTDATED", "HEALTH"].map(Column::Text),
        cells,
    )
}
