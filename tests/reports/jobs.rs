use serde_json::json;
use testbed::Slurm;

use crate::{assert_in_order, cluster, json, row, text};

const GPUS: &str = "
    [partitions.p]
    pools = ['gpu']
    default = true
    [pools.gpu]
    max_nodes = 6
    vm_size = 'Standard_NC96ads_A100_v4'
";

fn requests_are_maps(slurm: Slurm) {
    let cluster = cluster(slurm, GPUS).hollow_vms().start();
    assert_eq!(json(&cluster, &["jobs"]), json!([]));
    let options =
        ["--nodes=6-24", "--ntasks=24", "--cpus-per-task=1", "--gpus-per-task=1", "--mem-per-cpu=8g"];
    let started = cluster.sbatch(&options, "true");
    let held = cluster.sbatch(&[&options[..], &["--hold"]].concat(), "true");
    let plain = cluster.sbatch(&["--hold", "--job-name=two\nlines"], "true");
    let spread =
        ["--hold", "--gpus=2", "--gpus-per-node=2", "--gpus-per-socket=2", "--sockets-per-node=1", "-c3"];
    let spread = cluster.sbatch(&spread, "true");
    cluster.wait_for_job(started, "CONFIGURING");

    let jobs = json(&cluster, &["jobs"]);
    let [started, held, plain, spread] = [started, held, plain, spread].map(|id| row(&jobs, "job_id", id));
    for job in [&started, &held] {
        assert_eq!(job["tres_per_task"], json!({"cpu": 1, "gres/gpu": 1}));
        let requested = &job["tres_requested"];
        assert_eq!([&requested["cpu"], &requested["mem"], &requested["node"]], [24, 196_608, 6], "{job:#}");
    }
    assert_eq!((&started["pools"], &started["tres_allocated"]["node"]), (&json!(["gpu"]), &json!(6)));
    assert_eq!((&held["pools"], &held["tres_allocated"]), (&json!([]), &json!({})));
    assert_eq!(spread["tres_per_task"], json!({"cpu": 3}));
    for scope in ["tres_per_node", "tres_per_job", "tres_per_socket"] {
        assert_eq!((&spread[scope], &plain[scope]), (&json!({"gres/gpu": 2}), &json!({})), "{scope}");
    }
    assert_eq!(plain["tres_per_task"], json!({}));

    let table = text(&cluster, &["jobs"]);
    assert_in_order(
        &table,
        &["CONFIGURING", "gpu", "mem=192G", "cpu=1,gres/gpu=1", "gpu-[0-5]", "(JobHeldUser)"],
    );
    assert_eq!(table.lines().count(), 5, "{table}");
    cluster.run(&["scancel", &plain["job_id"].to_string()]);
    assert_eq!(json(&cluster, &["jobs"]).as_array().unwrap().len(), 3);
    assert_eq!(row(&json(&cluster, &["jobs", "--all"]), "state", "CANCELLED")["tres_allocated"], json!({}));
}

#[test]
fn requests_are_maps_on_the_installed_slurm() {
    requests_are_maps(Slurm::Installed);
}

#[test]
fn requests_are_maps_on_the_main_slurm() {
    requests_are_maps(Slurm::main());
}
