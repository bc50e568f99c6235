//! gen-conf against Azure's real lists of VM sizes, and `import shipyard` against Shipyard's own files.

#[path = "config/support.rs"]
mod support;

use std::collections::BTreeMap;
use std::path::PathBuf;

use azbatch_core::images;
use azbatch_core::shapes::{Series, VmSize};
use batch_sim::{Account, Response, Server, Switches, Timing, World};
use serde_json::{Value, json};
use support::{Folder, assert_holds};

const HEAD: &str = "cluster = 'demo'\nstate_dir = '.'\nslurm.controllers = ['head']\n";

fn data(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("DATA").expect("DATA names the folder of reference data")).join(name)
}

fn rows(file: &str) -> Vec<Value> {
    let list: Value = serde_json::from_slice(&std::fs::read(data(file)).unwrap()).unwrap();
    list.get("value").unwrap_or(&list).as_array().unwrap().clone()
}

/// A size as one of the lists has it.
struct Listed {
    name: String,
    vcpus: f64,
    threads: Option<f64>,
    gib: f64,
    gpus: f64,
}

fn compute_list(file: &str) -> Vec<Listed> {
    let machines = rows(file).into_iter().filter(|row| row["resourceType"] == "virtualMachines");
    let listed = machines.map(|row| {
        let capabilities = row["capabilities"].as_array().unwrap();
        let number =
            |name| capabilities.iter().find(|it| it["name"] == name)?["value"].as_str()?.parse().ok();
        Listed {
            name: row["name"].as_str().unwrap().to_owned(),
            vcpus: number("vCPUsAvailable").or(number("vCPUs")).unwrap(),
            threads: number("vCPUsPerCore"),
            gib: number("MemoryGB").unwrap(),
            gpus: number("GPUs").unwrap_or(0.0),
        }
    });
    listed.collect()
}

fn batch_list() -> Vec<Listed> {
    let dedicated =
        rows("azure/skus/batch-vm-sizes-tes.json").into_iter().filter(|row| row["LowPriority"] == false);
    let listed = dedicated.map(|row| Listed {
        name: row["VmSize"].as_str().unwrap().to_owned(),
        vcpus: row["VCpusAvailable"].as_f64().unwrap(),
        threads: None,
        gib: row["MemoryInGiB"].as_f64().unwrap(),
        gpus: row["GpusAvailable"].as_f64().unwrap_or(0.0),
    });
    listed.collect()
}

/// The NodeName line that gen-conf writes for one size, with no margin; `None` if it does not know the size.
fn node_line(folder: &Folder, account: &str, size: &str) -> Option<BTreeMap<String, String>> {
    let pool = format!("[pools.a]\nmax_nodes = 1\nmemory_margin = 0\nvm_size = '{size}'");
    folder.write("azbatch.toml", format!("{HEAD}slurm.version = '24.11'\n[batch.main]\n{account}\n{pool}"));
    let ran = folder.gen_conf(&[]);
    if ran.stderr.contains("is not a known size") {
        return None;
    }
    let conf = ran.ok();
    let pairs = conf.lines().find(|line| line.starts_with("NodeName=")).unwrap().split(' ');
    Some(
        pairs
            .filter_map(|pair| pair.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    )
}

/// Memory may fall short of the list's by the share `slack`, and never exceed it.
fn assert_agrees(line: &BTreeMap<String, String>, size: &Listed, slack: f64) {
    let number = |key: &str| line[key].parse::<f64>().unwrap();
    let gpus = line.get("Gres").map_or(0.0, |gres| gres.rsplit(':').next().unwrap().parse().unwrap());
    // The lists count NP's FPGAs as GPUs, and leave out NG's GPU.
    let listed_gpus = match &size.name[..11.min(size.name.len())] {
        "Standard_NP" => 0.0,
        "Standard_NG" => 1.0,
        _ => size.gpus,
    };
    assert_eq!((number("CPUs"), gpus), (size.vcpus, listed_gpus), "{}", size.name);
    let whole_cores = size.threads.filter(|threads| size.vcpus % threads == 0.0);
    assert!(whole_cores.is_none_or(|threads| threads == number("ThreadsPerCore")), "{}", size.name);
    let share = number("RealMemory") / (size.gib * 1024.0);
    assert!((0.999 - slack..=1.0).contains(&share), "{} has {share} of its listed memory", size.name);
}

#[test]
fn the_built_in_table_agrees_with_azures_lists() {
    let lists =
        ["azure/skus/compute-skus-eastus-2020.json", "azure/skus/compute-skus-eastus-2023-small.json"];
    let (folder, mut compared) = (Folder::new(), 0);
    // The 2020 list gives DS14 half of its 16 vCPUs, which the later list does not.
    let from_compute = lists.into_iter().flat_map(compute_list).filter(|size| size.name != "Standard_DS14");
    for size in from_compute.chain(batch_list()) {
        if let Some(line) = node_line(&folder, "endpoint = 'http://127.0.0.1:1'", &size.name) {
            assert_agrees(&line, &size, 0.07);
            compared += 1;
        }
    }
    assert!(compared > 550, "only {compared} sizes are in the table");
}

#[test]
fn the_built_in_table_has_every_size_that_batch_offers() {
    let names = batch_list().into_iter().map(|size| size.name);
    assert_eq!(Vec::from_iter(names.filter(|name| VmSize::built_in(name).is_none())), [""; 0]);
}

#[test]
fn generations_families_infiniband_and_disks_agree_with_azures_lists() {
    let plain = |family: &str| family.replace([' ', '_'], "").to_ascii_lowercase();
    let agrees = |name: &str, family: &Value, generations: &str| {
        let series = Series::of(name);
        assert_eq!(plain(&series.family), plain(family.as_str().unwrap()), "{name}");
        let default = if images::for_size(name).to_string().ends_with("gen1") { "V1" } else { "V2" };
        assert!(generations.contains(default), "{name} boots {generations}");
        assert!(series.only_generation.is_none() || generations.matches('V').count() == 1, "{name}");
    };
    let from_batch = rows("azure/skus/batch-vm-sizes-tes.json");
    for row in &from_batch {
        agrees(row["VmSize"].as_str().unwrap(), &row["VmFamily"], &row["HyperVGenerations"].to_string());
    }
    let mut compared = 0;
    for row in rows("azure/skus/compute-skus-eastus-2020.json") {
        let name = row["name"].as_str().unwrap();
        let capabilities = || row["capabilities"].as_array().unwrap().iter();
        let capability = |key| capabilities().find(|it| it["name"] == key)?["value"].as_str();
        if row["resourceType"] != "virtualMachines" || VmSize::built_in(name).is_none() {
            continue;
        }
        // The v4 sizes were new in 2020, and have gained generation 2 since.
        if !name.ends_with("_v4") {
            agrees(name, &row["family"], capability("HyperVGenerations").unwrap());
        }
        let series = Series::of(name);
        for (key, ours) in [("RdmaEnabled", series.rdma), ("PremiumIO", series.takes_premium_disks)] {
            assert!(capability(key).is_none_or(|flag| (flag == "True") == ours), "{key} of {name}");
        }
        compared += 1;
    }
    assert!(compared > 250, "only {compared} sizes are in the table");
}

#[test]
fn the_simulators_sizes_agree_with_batchs_list() {
    let (world, listed) = (World::new(1, Switches::default(), Timing::instant()), batch_list());
    let pairs =
        world.sizes.iter().filter_map(|ours| Some((ours, listed.iter().find(|it| it.name == ours.name)?)));
    assert!(pairs.clone().count() > 25);
    for (ours, size) in pairs {
        let figures = (f64::from(ours.vcpus_available), ours.memory_gb, f64::from(ours.gpus));
        assert_eq!(figures, (size.vcpus, size.gib, size.gpus), "{}", size.name);
    }
}

#[test]
fn every_size_in_a_real_reply_of_the_sku_api_gets_its_shape() {
    let file = "azure/skus/compute-skus-eastus-2020.json";
    let mut world = World::new(1, Switches::default(), Timing::instant());
    let account = Account::new("acct");
    let (resource_id, account) = (account.resource_id(), world.add_account(account));
    let server = Server::start(world);
    let reply = json!({ "value": rows(file) });
    server.mount(move |request| {
        request.path.ends_with("Microsoft.Compute/skus").then(|| Response::json(200, &reply))
    });
    let url = server.endpoint(account).unwrap();
    let keys = format!(
        "endpoint = '{url}'\nmetadata_url = '{url}'\narm_url = '{url}'\nresource_id = '{resource_id}'"
    );

    let folder = Folder::new();
    for size in compute_list(file) {
        assert_agrees(&node_line(&folder, &keys, &size.name).expect(&size.name), &size, 0.0);
    }
}

fn import(folder: &Folder, name: &str) -> support::Ran {
    let ran = folder.admin(&["import", "shipyard", data("shipyard").join(name).to_str().unwrap()]);
    folder.write("azbatch.toml", &ran.stdout);
    ran
}

#[test]
fn the_slurm_and_nfs_recipe_imports_and_gen_conf_runs_offline_on_it() {
    let folder = Folder::new();
    let ran = import(&folder, "slurm-nfs");
    assert_holds(
        &ran.stderr,
        &["slurm.yaml:4: slurm.location", "slurm.storage_account_settings", "18.04-LTS is retired"],
    );
    ran.ok();
    assert_holds(
        &folder.read("azbatch.toml"),
        &["disk_size_gb = 1023", "canonical:ubuntu-24_04-lts:server-gen1"],
    );
    let lines = [
        "ClusterName=myslurmcluster\n",
        "SuspendTime=1800\nSuspendExcNodes=slurmpool-[0-31]:4\n",
        "NodeName=slurmpool-[0-31] State=CLOUD CPUs=2 ",
        " Weight=0 Features=dedicated,Standard_F2,standard_f2\n",
        "PartitionName=mypart1 Nodes=slurmpool-[0-31] Default=YES ",
    ];
    assert_holds(&folder.gen_conf(&["--offline"]).ok(), &lines);
}

#[test]
fn the_templates_import_and_need_only_their_pools_sizes() {
    let folder = Folder::new();
    let ran = import(&folder, "templates");
    for secret in ["aad_user_password", "userpassword", "01234"] {
        assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{secret}");
    }
    folder.write("azbatch.toml", ran.ok().replace("\nmax_nodes", "\nvm_size = 'Standard_D2_v2'\nmax_nodes"));
    let lines = [
        "NodeName=mypool2-[0-127] ",
        "Features=arbitrary_constraint_2,low_priority,",
        "PriorityTier=10 PreemptMode=REQUEUE OverSubscribe=NO",
        "MaxTime=1-12:00:00",
        "\nPartitionName=onprem Nodes=onprem-[0-31] Default=No MaxTime=INFINITE State=UP\n",
    ];
    assert_holds(&folder.gen_conf(&["--offline"]).ok(), &lines);
}

#[test]
fn a_recipe_without_slurm_is_refused() {
    for name in ["gpu", "infiniband"] {
        assert_holds(&import(&Folder::new(), name).failed(2), &["has no slurm.yaml"]);
    }
}
