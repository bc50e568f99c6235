//! A site adopts Azure and changes it with `apply` alone, while jobs run.

use std::time::Duration;

use batch_sim::Timing;
use testbed::{Cluster, Slurm, wait_for, wait_until};

use crate::rig::{
    SLURM_CONF, apply, assert_holds, become_site, exits, files, finish, has_node, on_both_releases, start,
    submit, unadopted,
};

on_both_releases!(a_site_adopts_azure_and_changes_it_and_no_job_is_harmed);

const SITE: &str = "\
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmctldParameters=enable_configless
TreeWidth=1
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName=own1 NodeAddr=10.0.0.20 CPUs=1 RealMemory=100 Weight=9
PartitionName=own Nodes=own1 Default=YES DefMemPerCPU=50
";

const POOL_B: &str = "[pools.b]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 1\n";
const NIGHT: &str = "[partitions.night]\npools = ['a']\n";

fn pool_a(max_nodes: u32) -> String {
    format!(
        "[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = {max_nodes}\n[partitions.azure]\npools = ['a']\n"
    )
}

fn status(cluster: &Cluster) -> String {
    cluster.sh("slurm-azbatch status 2>&1 || true")
}

fn a_site_adopts_azure_and_changes_it_and_no_job_is_harmed(slurm: Slurm) {
    let cluster = &unadopted(slurm).start();
    become_site(cluster, SITE, &[]);
    let _own1 = cluster.start_node("own1", [10, 0, 0, 20]);
    let at_home = start(cluster, "");

    adopts(cluster);
    // Slurm shows only the partition that this job got, and would kill it for the loss of the other.
    let in_azure = start(cluster, "-p azure,night -w a-0");
    adds_a_pool_to_its_own_partition(cluster);
    grows_and_shrinks(cluster);
    changes_the_start_task(cluster, in_azure);
    changes_the_image(cluster);
    changes_the_size(cluster);
    drops_a_pool_that_an_srun_waits_for(cluster);

    finish(cluster, at_home);
    let next = start(cluster, "");
    assert_eq!(cluster.job(next).get("NodeList"), "own1");
}

fn adopts(cluster: &Cluster) {
    cluster.write_config(&(pool_a(2) + NIGHT));
    a_wrong_address_of_the_controller_is_refused(cluster);
    let before = files(cluster);
    let plan = exits(cluster, 3, "slurm-azbatch apply --dry-run");
    assert_holds(
        &plan,
        &["+NodeName=a-[0-1] ", "+Include azbatch.conf", "change pool a: ", "ResumeProgram, "],
    );
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply"), &["--yes"]);
    let unadopted = ["no VM will run slurmd\n                      fix: slurm-azbatch apply"];
    assert_holds(&exits(cluster, 3, "slurm-azbatch check"), &unadopted);
    assert_eq!(files(cluster), before);

    assert_holds(&apply(cluster), &["Done"]);
    let state = || (files(cluster), cluster.sh("scontrol show config | grep BOOT_TIME"));
    let before = state();
    assert_holds(&apply(cluster), &["Nothing to do"]);
    assert_eq!(state(), before);
}

fn a_wrong_address_of_the_controller_is_refused(cluster: &Cluster) {
    const CONFIG: &str = "/etc/slurm/azbatch.toml";
    let right = cluster.head().read(CONFIG).unwrap();
    let give =
        |address: &str| cluster.head().write(CONFIG, right.replace("(10.0.0.4)", &format!("({address})")));
    let finding = || cluster.sh("slurm-azbatch check | grep 'SlurmctldHost has 10.0.0.4'");
    give("10.0.0.44");
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["head at 10.0.0.44"]);
    assert_holds(&finding(), &["PROBLEM"]);
    // A public address may be translated to the controller's.
    give("192.0.2.4");
    assert_holds(&exits(cluster, 3, "slurm-azbatch apply --dry-run"), &["head at 192.0.2.4"]);
    assert_holds(&finding(), &["warning"]);
    give("10.0.0.4");
}

fn adds_a_pool_to_its_own_partition(cluster: &Cluster) {
    cluster.write_config(&(pool_a(2) + NIGHT + POOL_B));
    assert_holds(&status(cluster), &["`slurm-azbatch apply` is due", "b-0"]);
    cluster.run(&["sed", "-i", "s/Nodes=own1 /Nodes=own1,azbatch-b /", SLURM_CONF]);
    apply(cluster);
    assert!(!status(cluster).contains("is due"));
    let overflow = start(cluster, "");
    assert_eq!(cluster.job(overflow).get("NodeList"), "b-0");
    finish(cluster, overflow);
}

fn grows_and_shrinks(cluster: &Cluster) {
    cluster.write_config(&(pool_a(5) + NIGHT + POOL_B));
    apply(cluster);
    // Where the site's TreeWidth holds, these VMs must pass messages on to each other.
    let wide =
        cluster.sbatch(&["-p", "azure", "-N3", "-w", "a-[2-4]"], "srun printenv SLURMD_NODENAME | sort");
    cluster.wait_for_job(wide, "COMPLETED");
    assert_eq!(cluster.job_output(wide).trim(), "a-2\na-3\na-4");
    let leaving = start(cluster, "-p night -w a-3");
    let held = submit(cluster, "-p azure -w a-4 --hold");
    let (too_wide, _narrow) =
        (submit(cluster, "-p azure -N3 --hold"), submit(cluster, "-p azure -N2 -c8 --mem=1G --hold"));

    cluster.write_config(&(pool_a(2) + POOL_B));
    cluster.wait_for_node("a-3", "DRAIN");
    assert_holds(&exits(cluster, 0, "gen-conf --include"), &[&format!("job {leaving} is using a-3")]);
    let said = apply(cluster);
    assert_holds(&said, &[&format!("can run the pending job(s) {too_wide};")]);
    let in_the_way =
        [format!("job {leaving} is using a-3 and the partition night"), format!("job {held} is pending")];
    assert_holds(said.split_once("Not finished").unwrap().1, &[&in_the_way[0], &in_the_way[1]]);
    assert_holds(&exits(cluster, 1, "sbatch -p night --wrap true"), &["inactive or drain"]);
    assert!(cluster.node("a-3").is("DRAIN") && cluster.job(held).is("PENDING"));
    cluster.wait_for_pool_size("a", 2);
    exits(cluster, 3, "slurm-azbatch apply --dry-run");

    let mut waiting =
        cluster.command("slurm-azbatch").args(["apply", "--yes", "--wait", "-q"]).spawn().unwrap();
    cluster.run(&["scontrol", "update", &format!("JobId={held}"), "ReqNodeList="]);
    finish(cluster, leaving);
    assert!(wait_for("apply has ended", || waiting.try_wait().unwrap()).success());
    assert!(!["a-2", "a-3", "a-4"].iter().any(|name| has_node(cluster, name)));
    exits(cluster, 1, "scontrol show partition night");
    assert!(cluster.job(held).is("PENDING"));
    cluster.run(&["scancel", "--state=PENDING", "--user=alice"]);
    cluster.wait_for_pool_size("a", 1);
}

const NEW_AGENT: &str = "[agent]\nusers = ['bo:2002:2002:/tmp']\n";

fn changes_the_start_task(cluster: &Cluster, busy: u32) {
    let old_vm = cluster.vm_of("a-0").key;
    cluster.write_config(&(pool_a(2) + POOL_B + NEW_AGENT));
    apply(cluster);
    cluster.wait_for_pool_size("b", 0);
    cluster.wait_for_node("a-0", "DRAIN");
    assert_holds(&status(cluster), &["1 outdated"]);
    assert_holds(&exits(cluster, 0, "timeout 60 slurm-azbatch apply --yes --wait"), &["Nothing to do"]);

    finish(cluster, busy);
    let job = cluster.sbatch(&["-p", "azure", "-w", "a-0"], "id -u bo");
    cluster.wait_for_job(job, "COMPLETED");
    assert_eq!(cluster.job_output(job).trim(), "2002");
    assert_ne!(cluster.vm_of("a-0").key, old_vm);
}

fn changes_the_image(cluster: &Cluster) {
    const IMAGE: &str = "microsoft-dsvm:ubuntu-hpc:2404";
    let with =
        |image: &str| pool_a(2).replace("max_nodes", &format!("{image}\nmax_nodes")) + POOL_B + NEW_AGENT;
    let has_new_image = || {
        let pool = cluster.pool("a");
        format!("{:?}", cluster.sim().world().pool(pool).spec.other).contains("ubuntu-hpc")
    };
    let busy = start(cluster, "-p azure -w a-0");
    cluster.write_config(&with("image = 'canonical:ubuntu-24_04-lts:server-arm64'"));
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["cannot boot on Standard_F8s_v2"]);

    cluster.write_config(&with("image = 'canonical:ubuntu-24_04-lts:sever'"));
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["Batch does not list"]);

    let asks_for_the_image = || {
        cluster.write_config(&with(&format!("image = '{IMAGE}'")));
        assert_holds(
            &apply(cluster),
            &[&format!("gets the image {IMAGE} (now canonical:"), &format!("job {busy} is using a-0")],
        );
        cluster.wait_for_node("a-0", "DRAIN");
    };
    asks_for_the_image();
    cluster.write_config(&with(""));
    assert_holds(&apply(cluster), &["open again", "Done"]);
    wait_until("both nodes are in service", || {
        !["a-0", "a-1"].iter().any(|name| cluster.node(name).is("DRAIN"))
    });

    asks_for_the_image();
    assert_holds(&status(cluster), &["1 outdated", "is due: pool a is to get the image"]);
    let next = submit(cluster, "-p azure");
    assert!(!has_new_image());
    finish(cluster, busy);
    assert_holds(&exits(cluster, 0, "timeout 180 slurm-azbatch apply --yes --wait"), &["Done"]);
    assert!(has_new_image());
    wait_until("the next job has started", || cluster.job_output(next).contains("started"));
    finish(cluster, next);
}

fn changes_the_size(cluster: &Cluster) {
    let busy = start(cluster, "-p azure -w a-0");
    cluster.write_config(&(pool_a(2).replace("F8s", "F16s") + POOL_B + NEW_AGENT));
    assert_holds(
        &apply(cluster),
        &["pool a gets the size Standard_F16s_v2 once", &format!("job {busy} is using a-0")],
    );
    assert_eq!(["a-0", "a-1"].map(|name| cluster.node(name).get("CPUTot").to_owned()), ["8", "16"]);
    let large = submit(cluster, "-p azure -c 16");
    cluster.wait_for_node("a-1", "DRAIN");

    finish(cluster, busy);
    assert_holds(&exits(cluster, 0, "timeout 180 slurm-azbatch apply --yes --wait"), &["Done"]);
    wait_until("the large job has started", || cluster.job_output(large).contains("started"));
    finish(cluster, large);
    wait_until("both nodes are in service", || {
        !["a-0", "a-1"].iter().any(|name| cluster.node(name).is("DRAIN"))
    });
    assert_eq!(cluster.node("a-0").get("CPUTot"), "16");
}

fn drops_a_pool_that_an_srun_waits_for(cluster: &Cluster) {
    const LAST: &str =
        "[pools.g]\nvm_size = 'Standard_NC24rs_v3'\nmax_nodes = 1\n[partitions.g]\npools = ['g']\n";
    let others = pool_a(2).replace("F8s", "F16s") + POOL_B + NEW_AGENT;
    cluster.write_config(&format!("{others}{LAST}"));
    apply(cluster);
    let pool = cluster.pool("g");
    cluster.sim().world().set_timing(pool, Timing { starting: Duration::from_secs(25), ..Timing::instant() });
    let mut srun = cluster.head().command_as("alice", "srun").args(["-pg", "true"]).spawn().unwrap();
    cluster.wait_for_pool_size("g", 1);

    cluster.write_config(&others);
    cluster.reconciler_pids().iter().for_each(|&pid| assert!(cluster.head().signal(pid, "KILL")));
    cluster.start_follower();
    assert!(wait_for("srun has ended", || srun.try_wait().unwrap()).success());
    cluster.wait_for_pool_size("g", 0);
}
