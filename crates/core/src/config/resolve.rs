//! Fills in the defaults, and checks what no single value can check for itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::file::{BatchTable, File, SlurmTable, Tables};
use super::mistake::Mistake;
use super::node_set::Budget;
use super::partitions::{self, power_times};
use super::pool_tables;
use super::resolved::{Config, SlurmSettings};
use super::site::SiteLines;
use super::values::{Text, made_of, parse_url};
use crate::model::{Account, Auth, AzureCloud};

pub const DEFAULT_STATE_DIR: &str = "/var/lib/slurm-azbatch";

/// Of pools, and of partitions. Several checks compare each with every other.
const MOST_TABLES: usize = 2000;

pub(super) fn resolve(mut file: File, path: &Path, text: &str) -> Result<Config, Mistake> {
    for (key, tables) in [("pools", file.pools.len()), ("partitions", file.partitions.len())] {
        if tables > MOST_TABLES {
            return Err(Mistake::at(
                &[key],
                format!("there are {tables}, and the limit is {MOST_TABLES}; merge some"),
            ));
        }
    }
    let folder = path.parent().unwrap_or(Path::new("/"));
    let mut warnings = Vec::new();
    let cluster = cluster(&file.cluster.0)?;
    if let Some(deploy) = &mut file.deploy {
        deploy.complete(&cluster, folder)?;
        deploy.fill_controllers(&cluster, &mut file.slurm.controllers)?;
        deploy.fill_accounts(&cluster, &mut file.batch)?;
    }
    let accounts = (file.batch.into_iter())
        .map(|(name, table)| Ok((name.clone(), account(name, table, folder)?)))
        .collect::<Result<BTreeMap<_, _>, Mistake>>()?;
    let slurm = slurm(file.slurm, folder)?;
    let node_sets = pool_tables::resolve(in_file_order(file.pools), &accounts, &mut warnings)?;
    let partitions = partitions::resolve(in_file_order(file.partitions), &node_sets, &slurm.site)?;
    if let Some(deploy) = &file.deploy {
        deploy.check_pools(&node_sets)?;
    }
    Ok(Config {
        path: path.to_owned(),
        text: text.into(),
        cluster,
        state_dir: beside(folder, file.state_dir).unwrap_or_else(|| DEFAULT_STATE_DIR.into()),
        slurm,
        agent: file.agent,
        node_sets,
        partitions,
        accounts,
        budget: Budget {
            per_hour: file.budget.per_hour.map(|cap| cap.0),
            per_month: file.budget.per_month.map(|cap| cap.0),
        },
        account_budgets: super::account_budgets::resolve(file.budget.accounts)?,
        currency: file.budget.currency.map_or_else(|| "USD".to_owned(), |currency| currency.0),
        deploy: file.deploy,
        warnings,
    })
}

fn in_file_order<T>(tables: Tables<T>) -> Vec<(String, T)> {
    let mut tables: Vec<_> = tables.into_iter().collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    tables.into_iter().map(|(name, table)| (name.into_inner(), table)).collect()
}

/// A relative path starts at the config's folder, since a hook's working directory is not ours to choose.
fn beside(folder: &Path, path: Option<Text>) -> Option<PathBuf> {
    path.map(|path| folder.join(path.0))
}

/// Slurm turns ClusterName to lower case.
fn cluster(name: &str) -> Result<String, Mistake> {
    let mistake = |message| Mistake::at(&["cluster"], message);
    if name.len() > 40 {
        return Err(mistake("Slurm's accounting allows 40 characters; shorten the name".to_owned()));
    }
    Ok(made_of(name, "-_").map_err(mistake)?.to_ascii_lowercase())
}

fn slurm(table: SlurmTable, folder: &Path) -> Result<SlurmSettings, Mistake> {
    if table.controllers.is_empty() {
        let fix = "no controller is named; add `controllers = [\"head(10.0.0.4)\"]` under [slurm]";
        return Err(Mistake::at(&["slurm", "controllers"], fix));
    }
    for key in ["NodeName", "NodeSet", "PartitionName", "Include"] {
        if table.settings.get(key).is_some() {
            let message = format!("{key} starts a line of its own; move it to `lines`");
            return Err(Mistake::at(&["slurm", "settings", key], message));
        }
    }
    Ok(SlurmSettings {
        controllers: table.controllers.into_iter().map(|controller| controller.0).collect(),
        bin_dir: beside(folder, table.bin_dir),
        version: table.version.map(|version| version.0),
        completing_timeout: match table.completing_timeout.map(|time| time.0) {
            Some(std::time::Duration::ZERO) => {
                return Err(Mistake::at(
                    &["slurm", "completing_timeout"],
                    "it cannot be zero; give a time such as \"1h\"",
                ));
            }
            time => time.unwrap_or(std::time::Duration::from_secs(3600)),
        },
        times: power_times(&["slurm"], table.suspend_time, table.resume_timeout, table.suspend_timeout)?,
        settings: table.settings,
        cgroup: table.cgroup,
        site: SiteLines::sort(&table.lines).map_err(|message| Mistake::at(&["slurm", "lines"], message))?,
    })
}

fn account(name: String, table: BatchTable, folder: &Path) -> Result<Account, Mistake> {
    let missing = || Mistake::at(&["batch", &name], "`endpoint` is missing; add it");
    let endpoint = table.endpoint.ok_or_else(missing)?.0;
    let (_, host) = parse_url(&endpoint).map_err(|why| Mistake::at(&["batch", &name, "endpoint"], why))?;
    let first_label = host.split('.').next().unwrap_or_default();
    let account = Account {
        account_name: table.account_name.map_or_else(|| first_label.to_owned(), |name| name.0),
        auth: table.auth.map(|auth| auth.0).unwrap_or_default(),
        cloud: table.cloud.map_or_else(|| cloud_of(&host), |cloud| cloud.0),
        resource_id: table.resource_id.map(|id| id.0.trim_end_matches('/').to_owned()),
        tenant_id: table.tenant_id.map(|id| id.0),
        client_id: table.client_id.map(|id| id.0),
        key_file: beside(folder, table.key_file),
        client_secret_file: beside(folder, table.client_secret_file),
        token_file: beside(folder, table.token_file),
        az_path: beside(folder, table.az_path),
        proxy: table.proxy.map(|url| url.0),
        ca_file: beside(folder, table.ca_file),
        authority_url: table.authority_url.map(|url| url.0),
        metadata_url: table.metadata_url.map(|url| url.0),
        arm_url: table.arm_url.map(|url| url.0),
        region: table.region.map(|region| region.0.to_ascii_lowercase()),
        prices_url: table.prices_url.map(|url| url.0),
        endpoint,
        name,
    };
    check_credentials(&account)?;
    if account.resource_id.as_deref().is_some_and(|id| !is_batch_account_id(id)) {
        let message = "not a Batch account's id; write it as \
            \"/subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.Batch/batchAccounts/NAME\"";
        return Err(Mistake::at(&["batch", &account.name, "resource_id"], message));
    }
    Ok(account)
}

fn cloud_of(host: &str) -> AzureCloud {
    let domains = [
        (".usgovcloudapi.net", AzureCloud::UsGovernment),
        (".chinacloudapi.cn", AzureCloud::China),
        (".sovcloud-api.fr", AzureCloud::Bleu),
    ];
    domains.iter().find(|(domain, _)| host.ends_with(domain)).map_or(AzureCloud::Public, |&(_, cloud)| cloud)
}

fn is_batch_account_id(id: &str) -> bool {
    let id = id.to_ascii_lowercase();
    let parts: Vec<&str> = id.split('/').collect();
    !id.contains(['?', '#', '<', ' '])
        && matches!(
            parts[..],
            ["", "subscriptions", _, "resourcegroups", _, "providers", "microsoft.batch", "batchaccounts", _]
        )
}

fn check_credentials(account: &Account) -> Result<(), Mistake> {
    let files = [
        ("key_file", account.key_file.is_some(), Auth::SharedKey, "shared-key"),
        ("client_secret_file", account.client_secret_file.is_some(), Auth::ClientSecret, "client-secret"),
        ("token_file", account.token_file.is_some(), Auth::WorkloadIdentity, "workload-identity"),
    ];
    for (key, given, auth, auth_name) in files {
        let mistake = |key, message| Err(Mistake::at(&["batch", &account.name, key], message));
        if account.auth != auth {
            // Left at the default, the file would be ignored and the metadata service asked in its place.
            if given && account.auth == Auth::default() {
                return mistake(
                    key,
                    format!("it has no use with a managed identity; add `auth = \"{auth_name}\"`"),
                );
            }
            continue;
        }
        let entra = auth != Auth::SharedKey;
        let needs = [
            ("tenant_id", entra && account.tenant_id.is_none()),
            ("client_id", entra && account.client_id.is_none()),
            (key, !given),
        ];
        if let Some((missing, _)) = needs.iter().find(|(_, missing)| *missing) {
            return mistake("auth", format!("{auth_name} needs `{missing}`; add it"));
        }
    }
    Ok(())
}
