//! The file's keys, exactly as they are written. `resolve` turns them into a [`Config`](super::Config).

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use serde::Deserialize;
use toml::Spanned;

use super::agent::AgentConfig;
use super::deploy::Image;
use super::values::{
    Amount, Limit, Memory, MetadataUrl, ProxyUrl, Ranges, Settings, Text, Time, Url, Word, from_text,
    keyword, made_of,
};
use crate::model::{Auth, AzureCloud, Priority};
use crate::release::Release;
use crate::shapes::{Hyperthreads, Margin};

/// Tables by name. The spans give the file's order.
pub(super) type Tables<T> = BTreeMap<Spanned<String>, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub cluster: Text,
    pub state_dir: Option<Text>,
    #[serde(default)]
    pub slurm: SlurmTable,
    #[serde(default)]
    pub batch: BTreeMap<String, BatchTable>,
    #[serde(default)]
    pub pools: Tables<PoolTable>,
    #[serde(default)]
    pub partitions: Tables<PartitionTable>,
    #[serde(default)]
    pub budget: ClusterBudgetTable,
    #[serde(default)]
    pub agent: AgentConfig,
    pub deploy: Option<super::deploy::Deploy>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct SlurmTable {
    pub controllers: Vec<Controller>,
    pub suspend_time: Option<Limit>,
    pub resume_timeout: Option<Time>,
    pub suspend_timeout: Option<Time>,
    pub completing_timeout: Option<Time>,
    pub version: Option<Version>,
    pub bin_dir: Option<Text>,
    pub settings: Settings,
    pub cgroup: Settings,
    pub lines: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BatchTable {
    /// Only `[deploy]` can stand in for it.
    pub endpoint: Option<Url>,
    pub account_name: Option<Word>,
    pub auth: Option<Keyword<Auth>>,
    pub cloud: Option<Keyword<AzureCloud>>,
    pub resource_id: Option<Text>,
    pub region: Option<Word>,
    pub tenant_id: Option<Word>,
    pub client_id: Option<Word>,
    pub key_file: Option<Text>,
    pub client_secret_file: Option<Text>,
    pub token_file: Option<Text>,
    pub az_path: Option<Text>,
    pub proxy: Option<ProxyUrl>,
    pub ca_file: Option<Text>,
    pub authority_url: Option<Url>,
    pub metadata_url: Option<MetadataUrl>,
    pub arm_url: Option<Url>,
    pub prices_url: Option<Url>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PoolTable {
    pub max_nodes: u32,
    pub batch: Option<Text>,
    pub pool_id: Option<Text>,
    pub priority: Option<Keyword<Priority>>,
    pub sources: Option<Vec<SourceTable>>,
    pub weight: Option<u32>,
    #[serde(default)]
    pub features: Vec<Word>,
    pub prefix: Option<Text>,
    #[serde(default)]
    pub first_index: u32,
    pub inter_node: Option<bool>,

    pub image: Option<Image>,
    pub node_agent: Option<Text>,

    pub vm_size: Option<Word>,
    pub cpus: Option<NonZeroU32>,
    pub threads_per_core: Option<NonZeroU32>,
    pub hyperthreads: Option<Keyword<Hyperthreads>>,
    pub memory: Option<Memory>,
    pub memory_margin: Option<Margin>,
    pub gpus: Option<u16>,
    pub gpu_type: Option<Word>,
    pub gpu_devices: Option<Ranges>,

    #[serde(default)]
    pub fallback: Option<Vec<Text>>,
    #[serde(default)]
    pub keep_up: u32,
    #[serde(default)]
    pub warm: u32,
    #[serde(default)]
    pub overallocate: BTreeMap<String, Amount>,
    pub cooldown: Option<Time>,
    pub allocation_timeout: Option<Time>,
    pub boot_timeout: Option<Time>,
    pub price: Option<Amount>,
    #[serde(default)]
    pub budget: PoolBudgetTable,
}

/// One of a pool's `sources`. What it leaves out comes from the pool's table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SourceTable {
    pub batch: Option<Text>,
    pub pool_id: Option<Text>,
    pub priority: Option<Keyword<Priority>>,
    pub vm_size: Option<Word>,
    pub price: Option<Amount>,
    pub max_vms: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PartitionTable {
    pub pools: Vec<Text>,
    pub nodes: Vec<Ranges>,
    pub default: Option<bool>,
    pub dynamic: bool,
    pub max_time: Option<Limit>,
    pub default_time: Option<Limit>,
    pub preempt_mode: Option<PreemptMode>,
    pub oversubscribe: Option<Oversubscribe>,
    pub priority_tier: Option<u16>,
    pub suspend_time: Option<Limit>,
    pub resume_timeout: Option<Time>,
    pub suspend_timeout: Option<Time>,
    pub options: Settings,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClusterBudgetTable {
    pub accounts: BTreeMap<String, super::account_budgets::Table>,
    pub per_hour: Option<Amount>,
    pub per_month: Option<Amount>,
    pub currency: Option<Currency>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PoolBudgetTable {
    pub per_hour: Option<Amount>,
    pub per_month: Option<Amount>,
}

pub(super) struct Keyword<T>(pub T);

from_text!(Keyword<Priority>, |text| {
    let choices =
        [("dedicated", Priority::Dedicated), ("spot", Priority::Spot), ("low_priority", Priority::Spot)];
    keyword(text, &choices).map(Keyword)
});

from_text!(Keyword<Auth>, |text| {
    let choices = [
        ("managed-identity", Auth::ManagedIdentity),
        ("client-secret", Auth::ClientSecret),
        ("workload-identity", Auth::WorkloadIdentity),
        ("azure-cli", Auth::AzureCli),
        ("shared-key", Auth::SharedKey),
    ];
    keyword(text, &choices).map(Keyword)
});

from_text!(Keyword<AzureCloud>, |text| {
    let choices = [
        ("public", AzureCloud::Public),
        ("us-government", AzureCloud::UsGovernment),
        ("china", AzureCloud::China),
        ("bleu", AzureCloud::Bleu),
    ];
    keyword(text, &choices).map(Keyword)
});

from_text!(Keyword<Hyperthreads>, |text| {
    keyword(text, &[("cpus", Hyperthreads::Cpus), ("cores", Hyperthreads::Cores)]).map(Keyword)
});

/// As slurm.conf spells it.
pub(super) struct PreemptMode(pub &'static str);

from_text!(PreemptMode, |text| {
    let choices =
        [("off", "OFF"), ("no", "OFF"), ("cancel", "CANCEL"), ("requeue", "REQUEUE"), ("suspend", "SUSPEND")];
    keyword(text, &choices).map(PreemptMode)
});

/// As slurm.conf spells it.
pub(super) struct Oversubscribe(pub String);

from_text!(Oversubscribe, |text| {
    let (mode, jobs) = text.split_once(':').map_or((text, None), |(mode, jobs)| (mode, Some(jobs)));
    let mode =
        keyword(mode, &[("no", "NO"), ("exclusive", "EXCLUSIVE"), ("yes", "YES"), ("force", "FORCE")])?;
    match jobs.map(str::parse::<u16>) {
        None => Ok(Oversubscribe(mode.to_owned())),
        Some(Ok(jobs @ 1..)) if ["YES", "FORCE"].contains(&mode) => {
            Ok(Oversubscribe(format!("{mode}:{jobs}")))
        }
        Some(_) => Err("only `yes` and `force` take a number of jobs; write it as \"force:2\"".to_owned()),
    }
});

/// `name` or `name(address)`.
pub(super) struct Controller(pub String);

from_text!(Controller, |text| {
    let (name, address) = text.strip_suffix(')').and_then(|text| text.split_once('(')).unzip();
    let name = made_of(name.unwrap_or(text).trim(), "-_.");
    let address = address.map(|address| made_of(address.trim(), "-_.:")).transpose();
    match (name, address) {
        (Ok(name), Ok(None)) => Ok(Controller(name)),
        (Ok(name), Ok(Some(address))) => Ok(Controller(format!("{name}({address})"))),
        _ => Err(format!("{text:?} is not a controller; write it as \"head\" or \"head(10.0.0.4)\"")),
    }
});

/// A release of Slurm that we support.
pub(super) struct Version(pub Release);

from_text!(Version, |text| match Release::from_number(text) {
    Some(release) if release >= Release::OLDEST => Ok(Version(release)),
    _ => Err(format!("{text:?} is not a Slurm release from 22.05 on; write it as \"24.11\"")),
});

pub(super) struct Currency(pub String);

from_text!(Currency, |text| match text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
    true => Ok(Currency(text.to_ascii_uppercase())),
    false => Err(format!("{text:?} is not a currency; write a three-letter code such as \"EUR\"")),
});
