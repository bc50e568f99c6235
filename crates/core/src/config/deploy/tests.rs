use std::path::Path;

use crate::config::Config;
use crate::model::Auth;

const SMALLEST: &str = r#"
cluster = "My_Lab"
[pools.a]
max_nodes = 2
[partitions.p]
pools = ["a"]
[deploy]
subscription = "00000000-0000-0000-0000-000000000001"
resource_group = "hpc"
location = "East US"
"#;

fn read(more: &str) -> Result<Config, String> {
    Config::parse(&format!("{SMALLEST}{more}"), Path::new("/site/azbatch.toml")).map_err(|error| error.0)
}

#[test]
fn controllers_and_the_batch_account_follow_from_deploy() {
    let config = read("controllers.count = 2\nscripts.node = 'node.sh'").unwrap();
    assert_eq!(config.slurm.controllers, ["my-lab-ctl0(10.0.2.4)", "my-lab-ctl1(10.0.2.5)"]);
    let account = &config.accounts["main"];
    // Existing clusters find their account by this name, so it may never change.
    assert_eq!(account.endpoint, "https://azmylab69076653bc.eastus.batch.azure.com");
    assert!(account.resource_id.as_ref().unwrap().contains("/resourceGroups/hpc/providers/Microsoft.Batch/"));
    assert_eq!(account.auth, Auth::AzureCli);
    assert_eq!(config.deploy.unwrap().scripts.node.unwrap(), Path::new("/site/node.sh"));
}

#[test]
fn each_mistake_is_refused_with_its_line_and_cause() {
    for (text, cause) in [
        ("network.logins.range = '10.0.2.128/25'", "overlaps the controllers subnet 10.0.2.0/24"),
        ("network.nodes.range = '10.1.0.0/16'", "outside address_space"),
        ("network.nodes.range = '10.0.9.1/24'", "write \"10.0.9.0/24\""),
        ("network.nodes.range = '10.0.9.0/30'", "too small"),
        ("controllers.count = 4", "count must be 1 to 3"),
        ("file_server.clients = ['*']", "open the share to strangers"),
        ("file_server.clients = ['0.0.0.0/0']", "open the share to strangers"),
        ("file_server.mount_point = '/home/x'", "outside /home"),
        ("file_server.mount_point = '/srv'", "the system's folders"),
        ("file_server.mount_point = '/mnt/'", "the system's folders"),
        ("file_server.mount_point = '/'", "the system's folders"),
        ("ssh.user = 'test'", "this name is reserved"),
        ("file_server.export_options = ['rw) *(rw']", "one option in each string"),
        ("file_server.export_options = ['rw', 'insecure']", "as any other"),
        ("file_server.export_options = ['fsid=0']", "fsid is set for you"),
        ("file_server.disk_sku = 'premium-lr'", "did you mean `Premium_LRS`"),
        ("logins.inbound.all = { ports = '1-9000', from = ['*'] }", "port 111 belongs to NFS or Slurm"),
        ("logins.vmsize = 'x'", "did you mean `vm_size`"),
        ("ssh.public_key = '-----BEGIN OPENSSH PRIVATE KEY-----'", "this is a private key"),
        ("ssh.jump_host = '-oProxyCommand=x'", "user@host"),
        ("users = [{ name = 'al', uid = 1000 }]", "uid and gid must be"),
        ("users = [{ name = 'al', uid = 64030 }]", "uid and gid must be"),
        ("users = [{ name = 'al', uid = 2001, gid = 27 }]", "uid and gid must be"),
        ("users = [{ name = 'al', uid = 2000 }, { name = 'bo', uid = 2000 }]", "another user has this uid"),
        ("pools.b.os_disk_gb = 64", "there is no [pools.b]"),
        ("pools.a.image = 'me:mine:1'", "name Batch's agent"),
        ("slurm = 1", "unknown key"),
    ] {
        let error = read(text).unwrap_err();
        assert!(
            error.starts_with("/site/azbatch.toml:11: deploy.") && error.contains(cause),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_directorys_large_ids_and_the_group_users_are_taken() {
    read("users = [{ name = 'al', uid = 100123, gid = 100 }, { name = 'bo', uid = 1234567890 }]").unwrap();
}

#[test]
fn clients_outside_the_cluster_are_never_root_on_the_share() {
    let share = |clients, option| {
        read(&format!("file_server = {{ clients = [{clients}], export_options = ['{option}'] }}"))
    };
    for option in ["no_root_squash", "anonuid=0", "anonuid=00", "anonuid=4294967296", "anongid=0"] {
        let error = share("'192.0.2.7'", option).unwrap_err();
        assert!(
            error.contains(&format!(":11: deploy.file_server.export_options: with {option}, root")),
            "{error}"
        );
        share("", option).unwrap();
    }
    share("'192.0.2.7'", "anonuid=2001").unwrap();
}

#[test]
fn other_controllers_than_those_deployed_are_refused() {
    let error = read("[slurm]\ncontrollers = ['head']").unwrap_err();
    assert!(error.contains("makes the controllers my-lab-ctl0(10.0.2.4)"), "{error}");
}

#[test]
fn a_quote_in_an_accounts_resource_group_does_not_reach_the_template() {
    let group = "/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/it's";
    let table =
        format!("[batch.main]\nresource_id = \"{group}/providers/Microsoft.Batch/batchAccounts/acct\"");
    assert!(read(&table).unwrap_err().contains("batch.main.resource_id: its resource group"));
}
