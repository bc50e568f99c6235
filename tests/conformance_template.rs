//! `cluster plan --json` against Microsoft's published schemas, its custom data against cloud-init, and
//! what `pool create --subnet` sends against Batch's wire model.

#[expect(dead_code, reason = "tests/cluster uses the rest")]
#[path = "cluster/site.rs"]
mod site;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use base64::Engine;
use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAM: &str = env!("CARGO_BIN_EXE_slurm-azbatch");

const SMALLEST: &str = "
cluster = 'lab'
pools.a = { max_nodes = 2, vm_size = 'Standard_F8s_v2' }
partitions.main.pools = ['a']
deploy = { resource_group = 'hpc', location = 'eastus', ssh.allow_from = ['192.0.2.7'] }
";

const EVERY_OPTION: &str = "
cluster = 'a_rather_long_name_for_a_slurm_cluster'
pools.a = { max_nodes = 2, vm_size = 'Standard_HB120rs_v3', inter_node = true }
pools.b = { max_nodes = 2, vm_size = 'Standard_F8s_v2', priority = 'spot' }
partitions.main.pools = ['a', 'b']
batch.main.resource_id = '/subscriptions/s/resourceGroups/batch/providers/Microsoft.Batch/batchAccounts/acct'
agent = { url = 'https://files.example/agent', sha256 = 'SUM', url_identity = '/subscriptions/s/reader' }
[deploy]
resource_group = 'hpc'
location = 'westeurope'
zone = 2
tags = { 'cost centre' = '[42]' }
users = [{ name = 'ada', uid = 2001 }]
ssh.allow_from = ['192.0.2.0/24', '198.51.100.1']
network = { name = 'campus', resource_group = 'net' }
controllers = { count = 3, public_ip = false, accelerated_networking = true, image = '/subscriptions/s/image' }
logins = { count = 2, inbound.mosh = { ports = '60000-61000', protocol = 'udp', from = ['*'] } }
file_server = { disk_names = ['d0', 'd1', 'd2'], disk_sku = 'premiumv2_lrs', clients = ['203.0.113.0/28'] }
pools.a = { image = 'microsoft-dsvm:ubuntu-hpc:2404', accelerated_networking = true, os_disk_gb = 128 }
pools.b = { image = '/subscriptions/s/image', node_agent = 'batch.node.el 9' }
";

fn data() -> PathBuf {
    std::env::var_os("DATA").expect("DATA is not set; run `make conformance`").into()
}

fn stdout(command: &mut Command) -> String {
    let output = command.current_dir(ROOT).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn templates(config: &str) -> Value {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.replace("SUM", &"ab".repeat(32))).unwrap();
    let printed =
        stdout(Command::new(PROGRAM).args(["cluster", "plan", "--json", "--config"]).arg(file.path()));
    serde_json::Deserializer::from_str(&printed).into_iter::<Value>().map(Result::unwrap).collect()
}

fn problems(templates: &str) -> String {
    let tools = std::env::var("ARM_BIN").expect("ARM_BIN is not set; run `make conformance`");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, templates).unwrap();
    let mut python = Command::new(Path::new(&tools).join("python"));
    python.arg(format!("{ROOT}/tests/arm/validate_template.py")).arg(data().join("azure/arm-schemas"));
    let output = python.stdin(file.reopen().unwrap()).output().unwrap();
    let problems = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert_eq!(output.status.success(), problems.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    problems
}

#[test]
fn every_resource_fits_its_schema_and_every_reference_resolves() {
    let (smallest, fullest) = (templates(SMALLEST), templates(EVERY_OPTION));
    assert_eq!(smallest.as_array().unwrap().len(), 1);
    assert_eq!(problems(&smallest.to_string()), "");
    assert_eq!(problems(&fullest.to_string()), "");
}

#[test]
fn batch_shipyards_own_recipe_imports_as_a_valid_template() {
    let recipe = data().join("shipyard/slurm-nfs");
    let templates =
        templates(&stdout(Command::new(PROGRAM).args(["import", "shipyard"]).arg(recipe))).to_string();
    assert_eq!(problems(&templates), "");
    for kept in ["p30-disk1a", "myvnet/batch-nodes", "/slurmpool"] {
        assert!(templates.contains(kept), "{kept}");
    }
}

#[test]
fn the_check_notices_typos_wrong_values_and_loose_references() {
    let spoiled = (templates(SMALLEST).to_string())
        .replace("diskSizeGB", "diskSizeGb")
        .replace("enableRbacAuthorization", "enableRbac")
        .replace("NoPublicIPAddresses", "None")
        .replace("\"name\":\"lab-out\"", "\"name\":\"renamed\"");
    let problems = problems(&spoiled);
    for problem in ["diskSizeGb", "enableRbac is unknown", "provision", "not in the template"] {
        assert!(problems.contains(problem), "{problem}: {problems}");
    }
}

#[test]
fn cloud_init_accepts_the_custom_data_and_would_refuse_a_wrong_value() {
    let check = |custom_data: &str| -> Output {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, custom_data).unwrap();
        let mut cloud_init = Command::new(format!("{ROOT}/scripts/cloud-init"));
        cloud_init.args(["schema", "--config-file"]).arg(file.path()).current_dir(ROOT).output().unwrap()
    };
    let templates = templates(SMALLEST);
    let mut resources = templates[0]["resources"].as_array().unwrap().iter();
    let encoded = resources.find_map(|it| it["properties"]["osProfile"]["customData"].as_str()).unwrap();
    let custom_data =
        String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).unwrap()).unwrap();

    let output = check(&custom_data);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(!check(&custom_data.replace("disable_root: true", "disable_root: [true]")).status.success());
}

/// The place of each part of `value` that Batch's type `kind` does not take, or needs and lacks.
fn misfits(model: &Value, kind: &str, value: &Value, place: &str) -> Vec<String> {
    if let (Some(item), Some(items)) = (kind.strip_prefix("list["), value.as_array()) {
        return items.iter().flat_map(|it| misfits(model, item.trim_end_matches(']'), it, place)).collect();
    }
    if let (Some(fields), Some(given)) = (model["models"][kind].as_object(), value.as_object()) {
        let missing =
            fields.iter().filter(|(name, field)| field["required"] == true && !given.contains_key(*name));
        let wrong = given.iter().flat_map(|(name, value)| {
            let field = fields.get(name).filter(|field| field["readOnly"] == false);
            let kind = field.and_then(|field| field["type"].as_str()).unwrap_or_default();
            misfits(model, kind, value, &format!("{place}.{name}"))
        });
        return missing.map(|(name, _)| format!("{place}.{name}")).chain(wrong).collect();
    }
    let fits = match kind {
        "str" => value.is_string(),
        "int" => value.is_i64(),
        "bool" => value.is_boolean(),
        _ => model["enums"][kind].as_array().is_some_and(|choices| choices.contains(value)),
    };
    Vec::from_iter((!fits).then(|| place.to_owned()))
}

#[test]
fn the_pools_that_are_made_without_deploy_fit_batchs_wire_model() {
    let site = site::Site::new();
    let agent = format!("[slurm]\ncontrollers = ['head']\n[agent]\nsha256 = '{}'", "ab".repeat(32));
    site.configure_without_deploy(&format!("{agent}\nshare = '/nas/agent'\nmounts = ['nas:/x /nas nfs']"));
    site.succeed("pool create big --subnet /the/subnet");
    site.configure_without_deploy(&format!(
        "{agent}\nurl = 'https://files.example/agent'\nurl_identity = '/subscriptions/s/reader'"
    ));
    site.succeed("pool create small --subnet /the/subnet --image /subscriptions/s/image --node-agent any");

    let requests = site.sim.requests();
    let sent: Vec<_> = requests.iter().map(|it| &it.request).filter(|it| it.method == "POST").collect();
    assert_eq!(sent.len(), 2);
    for request in sent {
        let file = format!("azure/openapi/wire-model-{}.json", request.parameter("api-version").unwrap());
        let model: Value = serde_json::from_slice(&fs::read(data().join(file)).unwrap()).unwrap();
        let route = &model["routes"]["create_pool"];
        assert!(route["method"] == request.method && route["path"] == request.path);

        let check = |body: &str| {
            misfits(&model, "BatchPoolCreateOptions", &serde_json::from_str(body).unwrap(), "pool")
        };
        let body = request.json().to_string();
        assert_eq!(check(&body), [""; 0]);
        let spoiled = body.replace("\"vmSize\"", "\"size\"").replace("\"admin\"", "\"Admin\"");
        let expected = ["pool.vmSize", "pool.size", "pool.startTask.userIdentity.autoUser.elevationLevel"];
        assert_eq!(check(&spoiled), expected);
    }
}
