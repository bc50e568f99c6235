//! What real Slurm makes of gen-conf's files.

use std::fs;
use std::path::Path;

use testbed::{Cluster, STATE_DIR, Slurm, binaries};

use crate::support::{Ran, assert_holds};

const LOG: &str = "/var/log/units/slurmctld.service.log";

fn controller(slurm: Slurm) -> Cluster {
    Cluster::plain(slurm).binaries(binaries!()).slurm_conf("NodeName=n State=FUTURE\nPartitionName=p").start()
}

/// Restarts slurmctld from nothing on the files for `config`, and returns the errors in its log.
fn restart_on(cluster: &Cluster, config: &str) -> Vec<String> {
    cluster.stop_slurmctld();
    cluster.head().write("/etc/slurm/azbatch.toml", config);
    cluster.sh(&format!(
        "rm -rf /etc/slurm/*.conf* {STATE_DIR}/*; : >{LOG}; gen-conf --offline --write /etc/slurm"
    ));
    cluster.start_slurmctld();
    // These are about the test host: it has no saved state or PMIx, may be busy, and has its port probed.
    let expected = [
        "state file",
        "may be lost",
        "pmix",
        "latency",
        "timed out",
        "[10.0.0.4:",
        "zero bytes",
        "not responding",
    ];
    let log = cluster.head().read(LOG).unwrap();
    assert_holds(&log, &["slurmctld version"]);
    let errors = log.lines().filter(|line| line.contains("error") || line.contains("fatal"));
    errors
        .filter(|line| !expected.iter().any(|it| line.to_lowercase().contains(it)))
        .map(str::to_owned)
        .collect()
}

fn example(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("etc").join(name)).unwrap()
}

/// The nodes that Slurm would give a job, or its reason for refusing it.
fn placement(cluster: &Cluster, options: &str) -> Result<String, String> {
    let mut sbatch = cluster.head().command_as("alice", "sbatch");
    let answer =
        Ran::of(sbatch.args(["--test-only", "--wrap", "true"]).args(options.split_whitespace())).stderr;
    let nodes = answer.split_once(" on nodes ").and_then(|(_, rest)| rest.split_whitespace().next());
    nodes.map(str::to_owned).ok_or(answer)
}

#[track_caller]
fn assert_placed(cluster: &Cluster, cases: &[(&str, &str)]) {
    for (options, pool) in cases {
        let nodes = placement(cluster, options).unwrap_or_else(|refusal| panic!("{options}: {refusal}"));
        assert!(nodes.starts_with(&format!("{pool}-")) && !nodes.contains(','), "{options} got {nodes}");
    }
}

fn slurmctld_starts_without_an_error_on_each_example(slurm: Slurm) {
    let cluster = controller(slurm);
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/etc/examples")).unwrap();
    let examples = folder.map(|file| format!("examples/{}", file.unwrap().file_name().display()));
    for name in examples.chain(["azbatch.toml".to_owned()]) {
        let mut errors = restart_on(&cluster, &example(&name));
        // Test hosts have no init system, and the newest Slurm looks for its reboot program.
        errors.retain(|error| !error.contains("/sbin/reboot"));
        assert_eq!(errors, Vec::<String>::new(), "{name}");
    }
}

fn requests_reach_the_right_pool(slurm: Slurm) {
    let cluster = controller(slurm);
    restart_on(&cluster, &example("azbatch.toml"));
    let (small, large) = ("x8core16G", "x32core64G");
    assert_placed(&cluster, &[("-c 4", small), ("-c 8", small), ("-c 9", large), ("-c 32", large)]);
    assert_placed(&cluster, &[("--mem=15G", small), ("--mem=40G", large)]);
    assert_placed(&cluster, &[("--constraint=dedicated", large), ("--constraint=Standard_D32lds_v5", large)]);
    assert_placed(&cluster, &[("--constraint=spot", small), ("--constraint=standard_d8lds_v5", small)]);
    assert!(placement(&cluster, "--mem=64G").is_err());

    restart_on(&cluster, &example("examples/gpu.toml"));
    assert_placed(&cluster, &[("-p gpu --gres=gpu:t4:1", "t4"), ("-p gpu --gres=gpu:a100:4", "a100")]);
    assert_placed(
        &cluster,
        &[("-p gpu --gres=gpu:8", "mi300x"), ("-p gpu -n 1 --gpus-per-task=8", "mi300x")],
    );
    assert_placed(&cluster, &[("-p gpu -n 2 --gpus-per-task=a100:2", "a100"), ("-p gpu -C nvlink", "a100")]);
    assert_placed(&cluster, &[("-c 8", "cpu")]);

    restart_on(&cluster, &example("examples/mpi.toml"));
    assert_placed(&cluster, &[("-N 20", "hbv3"), ("-N 2 --ntasks-per-node=176", "hbv4")]);
    assert!(placement(&cluster, "-N 41").is_err(), "a job may not span two RDMA pools");

    let no_partitions = "cluster = 'demo'\nbatch.main.endpoint = 'http://127.0.0.1:9'\n\
        slurm.controllers = ['head(10.0.0.4)']\n\
        pools.a100 = { vm_size = 'Standard_NC24ads_A100_v4', max_nodes = 2 }\n\
        pools.cpu = { vm_size = 'Standard_F32s_v2', max_nodes = 12 }\n";
    restart_on(&cluster, no_partitions);
    assert_placed(&cluster, &[("", "cpu"), ("-c 24", "cpu"), ("-p gpu --gres=gpu:1", "a100")]);
    let accepts =
        |options: &str| cluster.head().succeeds(&["sh", "-c", &format!("sbatch -H {options} --wrap true")]);
    assert!(!accepts("-N13"), "a job that is wider than its partition would pend for ever");
    assert!(accepts("-N12") && accepts("-N12 -p gpu,batch"));

    cluster
        .head()
        .write("/etc/slurm/azbatch.toml", format!("{no_partitions}slurm.settings.AuthType = 'auth/slurm'"));
    let refusal = Ran::of(cluster.command("gen-conf").args(["--offline", "--write", "/etc/slurm"])).failed(2);
    assert_holds(&refusal, &["AuthType=auth/slurm", "use auth/munge"]);
    assert!(!cluster.head().read("/etc/slurm/slurm.conf").unwrap().contains("AuthType"));
}

fn a_dynamic_node_runs_a_job_on_the_pool_that_its_size_names(slurm: Slurm) {
    let config = "[pools.small]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 2\n\
        [pools.large]\nvm_size = 'Standard_F32s_v2'\nmax_nodes = 2\n\
        [partitions.dyn]\npools = ['small', 'large']\ndynamic = true";
    let cluster = Cluster::builder(slurm, binaries!()).config(config).start();
    cluster.sh(
        "$(sed -n 's/^# *\\(scontrol create .*F32s.*\\)/\\1/p' /etc/slurm/slurm.conf | sed s/NAME/big-1/)",
    );
    cluster.sh(
        "scontrol create NodeName=typo-1 State=CLOUD CPUs=2 RealMemory=4000 Feature=dyn,Standard_F23s_v2",
    );

    let jobs = ["big-1", "typo-1"].map(|node| (node, cluster.sbatch(&["-w", node], "echo $SLURMD_NODENAME")));
    for (node, job) in jobs {
        cluster.wait_for_job(job, "COMPLETED");
        assert_eq!(cluster.job_output(job).trim(), node);
    }
    assert_eq!(cluster.vms("large")[0].address, cluster.vm_of("big-1").address);
    assert_eq!(cluster.vms("small")[0].address, cluster.vm_of("typo-1").address);
    assert_holds(&cluster.log(), &["standard_f23s_v2, which looks like a VM size"]);

    cluster.sh("scontrol update NodeName=big-1,typo-1 State=POWER_DOWN");
    ["small", "large"].into_iter().for_each(|pool| cluster.wait_for_pool_size(pool, 0));
}

fn nodes_with_gpus_or_whole_cores_register_and_run_jobs(slurm: Slurm) {
    let config = "[pools.cores]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 1\nhyperthreads = 'cores'\n\
        [pools.gpu]\nvm_size = 'Standard_NC6s_v3'\nmax_nodes = 1\n[partitions.p]\npools = ['cores', 'gpu']";
    let cluster = Cluster::builder(slurm, binaries!()).config(config).start();
    let on_gpu = cluster.sbatch(&["-n", "1", "--gpus-per-task=1"], "echo $SLURMD_NODENAME $SLURM_JOB_GPUS");
    let on_cores = cluster
        .sbatch(&["-c", "4", "-C", "Standard_F8s_v2"], "srun printenv SLURMD_NODENAME SLURM_MEM_PER_CPU");
    for (job, output) in [(on_gpu, "gpu-0 0"), (on_cores, "cores-0\n3840")] {
        cluster.wait_for_job(job, "COMPLETED");
        assert_eq!(cluster.job_output(job).trim(), output);
    }
}

fn nodes_that_are_never_suspended_still_boot(slurm: Slurm) {
    let config = "[slurm]\nsuspend_time = 'infinite'\n[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = 1";
    let cluster = Cluster::builder(slurm, binaries!()).config(config).hollow_vms().start();
    cluster.sbatch(&[], "true");
    cluster.wait_for_pool_size("a", 1);
}

macro_rules! on_both_releases {
    ($($test:ident),* $(,)?) => {
        mod on_the_installed_slurm {
            $(#[test] fn $test() { super::$test(testbed::Slurm::Installed) })*
        }
        mod on_the_main_slurm {
            $(#[test] fn $test() { super::$test(testbed::Slurm::main()) })*
        }
    };
}

on_both_releases!(
    slurmctld_starts_without_an_error_on_each_example,
    requests_reach_the_right_pool,
    a_dynamic_node_runs_a_job_on_the_pool_that_its_size_names,
    nodes_with_gpus_or_whole_cores_register_and_run_jobs,
    nodes_that_are_never_suspended_still_boot,
);
