//! What gen-conf and `init` learn from the simulated Azure.

use batch_sim::{Account, PoolSpec, Server, Switches, Timing, VmSize, World};
use serde_json::json;

use crate::support::{Folder, assert_holds};

struct Azure {
    server: Server,
    url: String,
    resource_id: String,
    folder: Folder,
}

impl Azure {
    fn with(sizes: Vec<VmSize>, pools: Vec<PoolSpec>) -> Azure {
        let mut world = World::new(1, Switches::default(), Timing::instant());
        let account = Account::new("acct");
        let resource_id = account.resource_id();
        let account = world.add_account(account);
        world.sizes.retain(|known| sizes.iter().all(|size| size.name != known.name));
        world.sizes.extend(sizes);
        pools.into_iter().for_each(|pool| _ = world.add_pool(account, pool));
        let server = Server::start(world);
        server.services().page_size = 3;
        Azure { url: server.endpoint(account).unwrap(), server, resource_id, folder: Folder::new() }
    }

    fn configure(&self, with_resource_id: bool, pools: &str) {
        let Azure { url, resource_id, .. } = self;
        let resource_id =
            if with_resource_id { format!("resource_id = '{resource_id}'") } else { String::new() };
        let head = "cluster = 'demo'\nstate_dir = '.'\nslurm.controllers = ['head']";
        let account = format!("endpoint = '{url}'\nmetadata_url = '{url}'\narm_url = '{url}'\n{resource_id}");
        self.folder.write("azbatch.toml", format!("{head}\n[batch.main]\n{account}\n{pools}"));
    }

    fn init(&self, more: &[&str]) -> crate::support::Ran {
        let metadata = format!("metadata_url={}", self.url);
        let arguments = ["init", "--endpoint", &self.url, "--set", &metadata, "--controller", "head"];
        self.folder.admin(&[&arguments, more].concat())
    }
}

fn without_hyperthreads(id: &str) -> PoolSpec {
    let mut pool = PoolSpec::new(id, "Standard_F32s_v2");
    let machine = json!({
        "imageReference": {"publisher": "canonical", "offer": "ubuntu-24_04-lts", "sku": "server"},
        "nodeAgentSKUId": "batch.node.ubuntu 24.04",
        "hardwareProfile": {"vmSizeProperties": {"vCPUsPerCore": 1}},
    });
    pool.other.insert("virtualMachineConfiguration".into(), machine);
    pool
}

#[test]
fn a_pool_without_vm_size_gets_its_size_its_hardware_profile_and_its_coupling_from_batch() {
    let coupled = PoolSpec { inter_node_communication: true, ..PoolSpec::new("b", "Standard_F8s_v2") };
    let azure = Azure::with(vec![], vec![without_hyperthreads("a"), coupled]);
    azure.configure(false, "[pools.a]\nmax_nodes = 2\n[pools.b]\nmax_nodes = 2");
    let nodes = [
        "a-[0-1] State=CLOUD CPUs=16 Sockets=1 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=62259 ",
        "b-[0-1] State=CLOUD CPUs=8 Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=15360 ",
        "Features=dedicated,Standard_F8s_v2,standard_f8s_v2\n",
    ];
    assert_holds(&azure.folder.gen_conf(&[]).ok(), &nodes);
    assert_holds(&azure.folder.gen_conf(&["--topology"]).ok(), &["SwitchName=azbatch-b-0 Nodes=b-[0-1]"]);
    assert_holds(&azure.folder.gen_conf(&["--offline"]).failed(2), &["pools.a.vm_size"]);
}

#[test]
fn a_wrong_pool_id_is_a_mistake_and_a_refused_credential_a_failure() {
    let azure = Azure::with(vec![], vec![]);
    azure.configure(false, "[pools.a]\nmax_nodes = 2");
    assert_holds(&azure.folder.gen_conf(&[]).failed(2), &["the account has no pool a"]);
    azure.server.services().has_role = false;
    assert_holds(&azure.folder.gen_conf(&[]).failed(1), &["cannot ask Batch", "vm_size"]);
}

#[test]
fn a_fallback_that_only_batch_shows_to_be_too_small_is_refused() {
    let pools = vec![PoolSpec::new("a", "Standard_F32s_v2"), PoolSpec::new("b", "Standard_F8s_v2")];
    let azure = Azure::with(vec![], pools);
    azure.configure(false, "[pools.a]\nmax_nodes = 2\nfallback = ['b']\n[pools.b]\nmax_nodes = 2");
    assert_holds(&azure.folder.gen_conf(&[]).failed(2), &["pools.a.fallback", "8 vCPUs, not 32"]);
}

#[test]
fn overrides_beat_azures_list_which_beats_the_table_and_is_cached() {
    let sizes =
        vec![VmSize::new("Standard_D8s_v5", "d", 8, 40.0), VmSize::new("Standard_Z6_v9", "z", 6, 21.0)];
    let azure = Azure::with(sizes, vec![]);
    let pool =
        |name, size, more| format!("[pools.{name}]\nmax_nodes = 1\nvm_size = 'standard_{size}'\n{more}\n");
    azure.configure(
        true,
        &[pool("a", "d8s_v5", ""), pool("b", "z6_v9", ""), pool("c", "z6_v9", "cpus = 4")].concat(),
    );
    let first = azure.folder.gen_conf(&[]).ok();
    assert_holds(&first, &["RealMemory=38912", "b-0 State=CLOUD CPUs=6 ", "c-0 State=CLOUD CPUs=4 "]);

    let requests = azure.server.requests().len();
    assert_eq!(azure.folder.gen_conf(&[]).ok(), first);
    assert_eq!(azure.server.requests().len(), requests);
}

#[test]
fn when_azures_list_cannot_be_read_the_table_serves_with_a_warning() {
    let azure = Azure::with(vec![], vec![]);
    azure.server.services().has_role = false;
    azure.configure(true, "[pools.a]\nmax_nodes = 1\nvm_size = 'Standard_F8s_v2'");
    let ran = azure.folder.gen_conf(&[]);
    assert_holds(&ran.stderr, &["so the built-in table is used"]);
    assert_holds(&ran.ok(), &["CPUs=8 "]);
}

#[test]
fn a_gpu_size_that_azure_lists_with_no_gpus_is_a_loud_error_that_an_override_fixes() {
    let azure = Azure::with(vec![VmSize::new("Standard_ND96isr_B200_v6", "nd", 96, 1800.0)], vec![]);
    let pool = "[pools.a]\nmax_nodes = 1\nvm_size = 'Standard_ND96isr_B200_v6'\n";
    azure.configure(true, pool);
    assert_holds(&azure.folder.gen_conf(&[]).failed(2), &["pools.a.gpus", "no GPUs are listed"]);
    azure.configure(true, &format!("{pool}gpus = 8"));
    assert_holds(&azure.folder.gen_conf(&[]).ok(), &["Gres=gpu:b200:8"]);
}

#[test]
fn init_writes_a_config_from_which_gen_conf_runs_offline() {
    let pools = vec![
        PoolSpec::new("my_pool", "Standard_F8s_v2"),
        PoolSpec::new("my-pool", "Standard_F8s_v2"),
        PoolSpec::new("default", "Standard_NC6s_v3"),
        PoolSpec::new("theirs", "Standard_F8s_v2").with_metadata("slurm-azbatch-cluster", "other@head"),
        without_hyperthreads("big"),
    ];
    let azure = Azure::with(vec![], pools);
    azure.init(&["--output", "azbatch.toml", "--max-nodes", "4"]).ok();
    assert_holds(
        &azure.folder.read("azbatch.toml"),
        &["# The pool theirs is left out: it belongs to the cluster other@head"],
    );
    let lines = [
        "NodeName=big-[0-3] State=CLOUD CPUs=16 ",
        "PartitionName=batch Nodes=big-[0-3],my-pool-[0-3],my-pool2-[0-3] Default=YES",
        "PartitionName=gpu Nodes=default2-[0-3] DefMem",
    ];
    assert_holds(&azure.folder.gen_conf(&["--offline"]).ok(), &lines);
}

#[test]
fn init_warns_of_each_size_and_image_that_may_not_work() {
    let pools = [("fine", "D8s_v5"), ("gpu", "NC8as_T4_v3"), ("old", "D4_v3"), ("gone", "NC6s_v3")];
    let azure =
        Azure::with(vec![], pools.map(|(id, size)| PoolSpec::new(id, &format!("Standard_{size}"))).into());
    let ran = azure.init(&[]);
    let concerns = [
        "GPUs of Standard_NC8as_T4_v3; give the pool the image microsoft-dsvm:ubuntu-hpc:2404",
        "Standard_D4_v3 is closed to new subscriptions",
        "needs a generation 1 image",
        "Azure has retired Standard_NC6s_v3",
    ];
    assert_holds(&ran.stderr, &concerns);
    assert!(!ran.stderr.contains("pool fine"), "{}", ran.stderr);
    assert_holds(&ran.ok(), &concerns);
}

#[test]
fn init_takes_the_sites_name_and_user_and_avoids_its_partitions_and_nodes() {
    let azure = Azure::with(vec![], vec![PoolSpec::new("cpu", "Standard_F8s_v2")]);
    let site = "ClusterName=Lab\nSlurmctldHost=head\nNodeName=cpu-[1-2]\nPartitionName=batch Nodes=cpu-[1-2] Default=YES";
    azure.folder.write("slurm.conf", site);
    azure.init(&["--output", "azbatch.toml"]).ok();
    assert_holds(&azure.folder.read("azbatch.toml"), &["cluster = \"Lab\"", "SlurmUser = \"root\""]);
    assert_holds(
        &azure.folder.gen_conf(&["--include"]).ok(),
        &["PartitionName=azure-batch Nodes=cpu2-[0-9] DefMem"],
    );
}

#[test]
fn init_refuses_bad_input_and_never_replaces_a_file() {
    let azure = Azure::with(vec![], vec![PoolSpec::new("workers", "Standard_F8s_v2")]);
    assert_holds(&azure.init(&["--pool", "wrokers"]).failed(2), &["did you mean `workers`?"]);
    assert_holds(&azure.init(&["--auth", "shared-key"]).failed(2), &["needs `key_file`"]);
    azure.folder.write("mine.toml", "mine");
    azure.init(&["--output", "mine.toml"]).failed(2);
    assert_eq!(azure.folder.read("mine.toml"), "mine");
}
