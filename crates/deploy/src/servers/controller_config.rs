//! The controllers' `azbatch.toml`, derived from the administrator's.
//!
//! `[deploy]` and the administrator's credentials stay behind. What follows from them is written out.

use std::path::Path;

use anyhow::{Context, Result};
use toml::{Table, Value};

use super::layout::{self, CA_FILE, CONFIG_FILE, CONTROL_MOUNT, MUNGE_SECRET};
use super::machines::{Machines, deploy_of, main_account};
use azbatch_core::config::deploy::Role;
use azbatch_core::config::{AgentConfig, Config, Mistake, Source};
use azbatch_core::images;
use azbatch_core::model::Account;

const HEADING: &str = "# Written by `slurm-azbatch cluster create`, which will replace it.
# To change it, edit the config that the cluster was made from, and run that command again.

";

/// The keys of `[batch.*]` that describe the administrator and their computer.
const PERSONAL: [&str; 8] = [
    "tenant_id",
    "key_file",
    "client_secret_file",
    "token_file",
    "az_path",
    "proxy",
    "ca_file",
    "authority_url",
];

pub fn text(config: &Config, machines: &Machines) -> Result<String> {
    let mut file: Table = config.text().parse()?;
    file.remove("deploy");
    set(&mut file, "state_dir", config.state_dir.to_string_lossy().as_ref());
    complete_slurm(table(&mut file, "slurm"), config)?;
    for account in config.accounts.values() {
        complete_account(
            table(table(&mut file, "batch"), &account.name),
            account,
            &machines.controller_client_id,
        );
    }
    // With its image in its table, `apply` changes a pool. One that the site has made keeps its own.
    let is_ours = |source: &Source| !machines.sites_pools.contains(&source.name);
    for source in config.sources().filter(|source| config[source.owner].sources.iter().all(is_ours)) {
        let Some(named) = images::of_pool(config, source).filter(|image| image.is_named) else { continue };
        let pool = table(table(&mut file, "pools"), &source.table);
        set(pool, "image", named.image.in_full());
        named.node_agent.into_iter().for_each(|agent| set(pool, "node_agent", agent));
    }
    complete_agent(table(&mut file, "agent"), config, &machines.vault_url, &machines.node_client_id)?;

    let text = in_the_original_order(file, config)?;
    Config::parse(&text, Path::new(CONFIG_FILE)).context("the controllers could not use their config")?;
    Ok(text)
}

/// What the pools' start task must do to join this cluster.
pub fn agent_config(config: &Config, vault_url: &str, node_client_id: &str) -> Result<AgentConfig> {
    let mut file: Table = config.text().parse()?;
    let agent = table(&mut file, "agent");
    complete_agent(agent, config, vault_url, node_client_id)?;
    Ok(agent.clone().try_into()?)
}

fn complete_slurm(slurm: &mut Table, config: &Config) -> Result<()> {
    let hosts = deploy_of(config)?.hosts(&config.cluster, Role::Controller);
    set(slurm, "controllers", config.slurm.controllers.clone());
    let ours = [
        ("SlurmUser", layout::slurm_user().name),
        ("StateSaveLocation", format!("{CONTROL_MOUNT}/{}", layout::SLURM_STATE)),
        ("AccountingStorageType", "accounting_storage/slurmdbd".to_owned()),
        ("AccountingStorageHost", hosts.first().context("there is no controller")?.name.clone()),
    ];
    for (key, value) in ours {
        refuse_if(config.slurm.settings.get(key).is_some(), config, &["slurm", "settings", key])?;
        set(table(slurm, "settings"), key, value);
    }
    // Slurm's default is to store limits and ignore them.
    if config.slurm.settings.get("AccountingStorageEnforce").is_none() {
        set(table(slurm, "settings"), "AccountingStorageEnforce", "associations,limits,qos");
    }
    Ok(())
}

fn complete_account(batch: &mut Table, account: &Account, client_id: &str) {
    batch.retain(|key, _| !PERSONAL.contains(&key));
    set(batch, "endpoint", &*account.endpoint);
    set(batch, "account_name", &*account.account_name);
    set(batch, "auth", "managed-identity");
    set(batch, "client_id", client_id);
    if let Some(id) = &account.resource_id {
        set(batch, "resource_id", &**id);
    }
    if account.ca_file.is_some() {
        set(batch, "ca_file", CA_FILE);
    }
}

fn complete_agent(agent: &mut Table, config: &Config, vault_url: &str, client_id: &str) -> Result<()> {
    let deploy = deploy_of(config)?;
    let published = |name| layout::for_nodes(deploy, name).to_string_lossy().into_owned();
    let mut ours = vec![
        ("munge_key_secret", format!("{}/secrets/{MUNGE_SECRET}", vault_url.trim_end_matches('/'))),
        ("identity", client_id.to_owned()),
        ("users_file", published(layout::NODE_USERS)),
    ];
    ours.extend(deploy.scripts.node.as_ref().map(|_| ("script", published(layout::NODE_SCRIPT))));
    refuse_if(agent.contains_key("munge_key_file"), config, &["agent", "munge_key_file"])?;
    for (key, value) in ours {
        refuse_if(agent.contains_key(key), config, &["agent", key])?;
        set(agent, key, value);
    }

    if !["binary", "share", "url"].iter().any(|key| agent.contains_key(*key)) {
        set(agent, "share", published(layout::AGENT));
    }
    let account = main_account(config)?;
    let ca_file = account.ca_file.as_ref().map(|_| published(layout::NODE_CA));
    for (key, default) in [("ca_file", ca_file), ("metadata_url", account.metadata_url.clone())] {
        if let Some(default) = default {
            agent.entry(key).or_insert(default.into());
        }
    }
    let users = layout::users(deploy).chain([layout::node_admin(deploy)]).map(String::from);
    set(agent, "users", users.chain(config.agent.options.users.iter().cloned()).collect::<Vec<_>>());
    set(agent, "admins", [std::slice::from_ref(&deploy.ssh.user), &config.agent.options.admins].concat());
    set(agent, "mounts", [&[layout::shared_mount(deploy).into()], &config.agent.options.mounts[..]].concat());
    Ok(())
}

fn refuse_if(is_set: bool, config: &Config, key: &[&str]) -> Result<()> {
    match is_set {
        true => Err(config.reject(Mistake::at(key, "with [deploy] this is set for you; remove it")).into()),
        false => Ok(()),
    }
}

/// A `Table` sorts its keys, but the order of pools and partitions is their order in slurm.conf.
fn in_the_original_order(mut file: Table, config: &Config) -> Result<String> {
    let sets = config.node_sets.iter().map(|set| ("pools", &set.name));
    let partitions = config.partitions.iter().map(|partition| ("partitions", &partition.name));
    let mut ordered = String::new();
    for (kind, name) in sets.chain(partitions) {
        let mut alone = Table::new();
        table(&mut alone, kind).extend(table(&mut file, kind).remove_entry(name));
        ordered += &format!("\n{}", toml::to_string(&alone)?);
    }
    file.retain(|key, _| !matches!(key, "pools" | "partitions"));
    Ok(format!("{HEADING}{}{ordered}", toml::to_string(&file)?))
}

fn set(table: &mut Table, key: &str, value: impl Into<Value>) {
    table.insert(key.to_owned(), value.into());
}

fn table<'a>(parent: &'a mut Table, key: &str) -> &'a mut Table {
    if !parent.get(key).is_some_and(Value::is_table) {
        set(parent, key, Table::new());
    }
    parent.get_mut(key).and_then(Value::as_table_mut).expect("it was just made a table")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::servers::example_config;
    use azbatch_core::config::Delivery;
    use azbatch_core::model::Auth;

    fn derive(more: &str) -> Result<Config> {
        let text = text(&example_config(more), &Machines::not_yet_made())?;
        Ok(Config::parse(&text, Path::new(CONFIG_FILE))?)
    }

    #[test]
    fn the_controllers_drive_the_same_pools_as_their_own_identity() {
        let secret = "[batch.main]\nauth = 'client-secret'\ntenant_id = 't'\nclient_id = 'me'\nclient_secret_file = 's'";
        let (ours, theirs) = (example_config(secret), derive(secret).unwrap());
        let keys = |config: &Config| config.sources().map(|source| source.key.clone()).collect::<Vec<_>>();
        assert_eq!(keys(&theirs), keys(&ours));
        assert_eq!((&theirs.cluster, &theirs.slurm.controllers), (&ours.cluster, &ours.slurm.controllers));
        let account = &theirs.accounts["main"];
        assert_eq!((account.auth, &account.client_secret_file), (Auth::ManagedIdentity, &None));
        assert_ne!(account.client_id.as_deref(), Some("me"));
        assert!(theirs.deploy.is_none());
    }

    #[test]
    fn a_named_image_reaches_the_pools_that_we_made_and_no_other() {
        let config = example_config("image = 'almalinux:almalinux-x86_64:9-gen2:9.5.1'");
        let image_given = |sites_pools: Vec<String>| {
            let text = text(&config, &Machines { sites_pools, ..Machines::not_yet_made() }).unwrap();
            let theirs = Config::parse(&text, Path::new(CONFIG_FILE)).unwrap();
            theirs.node_sets[0].sources[0].image.as_ref().map(|image| image.in_full())
        };
        assert_eq!(image_given(Vec::new()).unwrap(), "almalinux:almalinux-x86_64:9-gen2:9.5.1");
        assert_eq!(image_given(vec![config.node_sets[0].name.clone()]), None);
    }

    #[test]
    fn nodes_get_the_share_and_the_users_beside_the_sites_own() {
        let site = "users = [{ name = 'ada', uid = 2001 }]\n[agent]\nmounts = ['nas:/apps /apps nfs']";
        let agent = derive(site).unwrap().agent;
        assert_eq!(
            agent.delivery,
            Delivery::Share { path: "/shared/.azbatch/node-agent".into(), sha256: None }
        );
        assert_eq!(agent.options.users[0], "ada:2001:2001:/shared/home/ada");
        assert!(
            agent.options.mounts[0].starts_with("10.0.1.4:/srv/azbatch/shared /shared nfs "),
            "{agent:?}"
        );
        assert_eq!(agent.options.admins, ["azadmin"]);
        assert_eq!(agent.options.users_file.as_deref(), Some("/shared/.azbatch/users"));
        assert_eq!(agent.options.mounts[1], "nas:/apps /apps nfs");
    }

    #[test]
    fn limits_are_enforced_unless_the_site_says_otherwise() {
        for (site, expected) in
            [("", "associations,limits,qos"), ("[slurm.settings]\naccountingstorageenforce = 'safe'", "safe")]
        {
            assert_eq!(derive(site).unwrap().slurm.settings.get("AccountingStorageEnforce"), Some(expected));
        }
    }

    #[test]
    fn a_setting_that_the_machines_depend_on_is_refused_with_its_line() {
        for site in ["[slurm.settings]\nstatesavelocation = '/tmp'", "[agent]\nmunge_key_file = '/key'"] {
            let error = derive(site).unwrap_err().to_string();
            assert!(error.starts_with("/site/azbatch.toml:") && error.contains("set for you"), "{error}");
        }
    }
}
