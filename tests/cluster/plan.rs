use serde_json::{Value, json};

use crate::site::Site;

/// No subscription, account, key or package. Its only addresses are the simulator's.
fn offline() -> Site {
    let site = Site::new();
    let config = "cluster = 'lab'
        pools.a = { max_nodes = 2, vm_size = 'Standard_F8s_v2' }
        pools.a-spot = { max_nodes = 2, pool_id = 'a', priority = 'spot' }
        partitions.main.pools = ['a', 'a-spot']
        batch.main = { auth = 'azure-cli', az_path = '/bin/false' }
        [deploy]
        resource_group = 'hpc'
        location = 'eastus'
        ssh.allow_from = ['192.0.2.7', '192.0.2.0/24', '192.0.2.0/25']
        file_server.clients = ['198.51.100.7']
        logins.inbound.portal = { ports = 443, from = ['*'] }";
    site.write("azbatch.toml", config);
    site
}

fn resources(site: &Site) -> Vec<Value> {
    let template: Value = serde_json::from_str(&site.succeed("cluster plan --json").stdout).unwrap();
    template["resources"].as_array().unwrap().clone()
}

#[test]
fn the_plan_needs_no_credential_or_key_and_is_the_same_each_time() {
    let site = offline();
    let listing = site.succeed("cluster plan").stdout;
    for line in [
        "Batch pool",
        "Standard_F8s_v2, empty",
        "lab-fs",
        "512 GB, Premium_LRS",
        "ssh from 192.0.2.0/24 to port 22",
        "site-portal from * to port 443",
    ] {
        assert_eq!(listing.matches(line).next(), Some(line), "{listing}");
    }
    assert_eq!(listing.matches("Batch pool").count(), 1, "two tables share one pool");
    assert_eq!(site.succeed("cluster plan --json").stdout, site.succeed("cluster plan --json").stdout);
    assert!(resources(&site).iter().all(|resource| resource.get("resources").is_none()));
}

#[test]
fn from_outside_only_ssh_named_nfs_clients_and_the_sites_own_rules_get_in() {
    let resources = resources(&offline());
    let rules = |name: &str| {
        let is_it =
            |it: &&Value| it["name"] == name && it["type"] == "Microsoft.Network/networkSecurityGroups";
        let rules = resources.iter().find(is_it).unwrap()["properties"]["securityRules"].as_array().unwrap();
        let rules: Vec<_> = rules.iter().map(|rule| &rule["properties"]).collect();
        assert!(rules.is_sorted_by(|a, b| a["priority"].as_u64() < b["priority"].as_u64()));
        let from =
            |rule: &Value| rule.get("sourceAddressPrefixes").unwrap_or(&rule["sourceAddressPrefix"]).clone();
        rules
            .iter()
            .map(|rule| json!([rule["access"], rule["destinationPortRange"], from(rule)]))
            .collect::<Value>()
    };
    let inside = json!(["Allow", "*", ["10.0.1.0/24", "10.0.2.0/24", "10.0.3.0/24", "10.0.128.0/17"]]);
    let (ssh, deny) = (json!(["Allow", "22", ["192.0.2.0/24"]]), json!(["Deny", "*", "*"]));
    assert_eq!(rules("lab-fs"), json!([inside, ssh, ["Allow", "2049", ["198.51.100.7/32"]], deny]));
    assert_eq!(rules("lab-ctl"), json!([inside, ssh, deny]));
    assert_eq!(rules("lab-login"), json!([inside, ssh, ["Allow", "443", "*"], deny]));
    assert_eq!(rules("lab-nodes"), json!([inside, deny]));
}

#[test]
fn no_secret_file_reaches_the_template_and_no_server_takes_a_password() {
    let site = offline();
    site.write("secret", "hunter2");
    let config = std::fs::read_to_string(site.folder.path().join("azbatch.toml")).unwrap();
    let sign_in = "auth = 'client-secret', tenant_id = 't', client_id = 'c', client_secret_file = 'secret'";
    site.write(
        "azbatch.toml",
        &(config.replace("auth = 'azure-cli'", sign_in) + "\nssh.private_key = 'secret'"),
    );
    let resources = resources(&site);
    assert!(!json!(resources).to_string().contains("hunter2"));
    let profiles: Vec<_> = resources.iter().filter_map(|it| it["properties"].get("osProfile")).collect();
    assert_eq!(profiles.len(), 3);
    for profile in &profiles {
        assert_eq!(profile["linuxConfiguration"]["disablePasswordAuthentication"], true);
        assert_eq!(profile["customData"], profiles[0]["customData"]);
    }
}

#[test]
fn a_pool_without_a_size_and_a_config_without_deploy_are_bad_input() {
    let site = Site::new();
    site.configure("[pools.third]\nmax_nodes = 1");
    site.refuse("cluster plan", 2, "pools.third.vm_size: a pool cannot be made without a size");
    site.configure_without_deploy("[slurm]\ncontrollers = ['head']");
    site.refuse("cluster plan", 2, "there is no [deploy] table");
}

#[test]
fn an_rdma_pool_is_coupled_unless_its_table_declines() {
    let site = Site::new();
    site.configure(
        "[pools.mpi]\nmax_nodes = 2\nvm_size = 'Standard_HB120rs_v3'
         [pools.solo]\nmax_nodes = 2\nvm_size = 'Standard_HB120rs_v3'\ninter_node = false",
    );
    let coupled: Vec<_> = resources(&site)
        .into_iter()
        .filter(|it| it["properties"]["interNodeCommunication"] == "Enabled")
        .map(|it| it["name"].to_string())
        .collect();
    assert!(matches!(&coupled[..], [name] if name.contains("/mpi")), "{coupled:?}");
}

#[test]
fn nodes_that_gen_conf_would_refuse_are_refused_before_anything_is_made() {
    let site = Site::new();
    site.configure(
        "[pools.new]\nmax_nodes = 2\nvm_size = 'Standard_D8s_v99'\ncpus = 8\nmemory = '30G'
         [pools.mpi]\nmax_nodes = 101\nvm_size = 'Standard_HB120rs_v3'",
    );
    for command in ["cluster plan", "cluster create --no-set-up", "pool create"] {
        site.refuse(command, 2, "pools.mpi.max_nodes: Batch caps a pool with inter-node communication");
    }
}
