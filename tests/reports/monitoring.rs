//! The metrics on their way through node_exporter and Prometheus to the alerts and the dashboard.

use std::process::{Command, Stdio};

use batch_sim::BootFault;
use serde_json::Value;
use testbed::{Cluster, Slurm, stdout_of, wait_until};

use crate::{RESUME, cluster};

const ALERTS: &str = include_str!("../../etc/prometheus/alerts.yml");
const DASHBOARD: &str = include_str!("../../etc/grafana/dashboard.json");
const FILE: &str = "/shared/azbatch.prom";
const PROMETHEUS: &str = "127.0.0.1:9090";
const EXPORTER: &str = "127.0.0.1:9100";

/// A VM of `a` costs 1 a second.
const CONFIG: &str = "
    [partitions.p]
    pools = ['a']
    default = true
    [partitions.q]
    pools = ['scarce']
    [pools.a]
    max_nodes = 2
    vm_size = 'Standard_F8s_v2'
    priority = 'spot'
    price = 3600
    budget = { per_month = 100000 }
    [pools.scarce]
    max_nodes = 1
    vm_size = 'Standard_F32s_v2'
    price = 1
    [budget]
    per_month = 200000
    [budget.accounts.physics]
    per_month = 50000
    total = 1
";

/// Replaces the file as cron would, and gives its text.
fn refresh(cluster: &Cluster, options: &[&str]) -> String {
    cluster.run(&[&["slurm-azbatch", "metrics", "--output", FILE], options].concat());
    cluster.head().read(FILE).unwrap()
}

/// The values that a query gives now.
#[track_caller]
fn query(cluster: &Cluster, expression: &str) -> Vec<f64> {
    let answer = cluster.run(&[
        "promtool",
        "query",
        "instant",
        "--format=json",
        &format!("http://{PROMETHEUS}"),
        expression,
    ]);
    let samples: Vec<Value> = serde_json::from_str(&answer).unwrap();
    samples.iter().map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn the_alerts_fire_when_they_should_and_only_then() {
    let cases = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reports/alerts.yml");
    assert!(stdout_of(Command::new("promtool").args(["test", "rules", cases])).contains("SUCCESS"));
    let (cases, manual) = (include_str!("alerts.yml"), include_str!("../../docs/monitoring.md"));
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("\"{alert}\"")) && manual.contains(&format!("`{alert}`")), "{alert}");
    }
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_from_a_real_prometheus() {
    // Only this image has Prometheus.
    let cluster = cluster(Slurm::Installed, CONFIG).accounting().start();
    cluster.sh("sacctmgr -i add account physics && sacctmgr -i add user alice account=physics");
    cluster.head().write("/tmp/alerts.yml", ALERTS);
    cluster.head().write(
        "/tmp/prometheus.yml",
        format!(
            "global: {{ scrape_interval: 2s, evaluation_interval: 2s }}\nrule_files: [alerts.yml]\n\
             scrape_configs: [{{ job_name: node, static_configs: [{{ targets: ['{EXPORTER}'] }}] }}]\n"
        ),
    );
    let servers = [
        format!(
            "prometheus-node-exporter --web.listen-address={EXPORTER} --collector.disable-defaults \
             --collector.textfile --collector.textfile.directory=/shared"
        ),
        format!(
            "prometheus --web.listen-address={PROMETHEUS} --config.file=/tmp/prometheus.yml \
             --storage.tsdb.path=/tmp/series"
        ),
    ];
    let servers = servers.map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        cluster.command(words[0]).args(&words[1..]).stderr(Stdio::null()).spawn().unwrap()
    });
    let url = format!("http://{PROMETHEUS}");
    wait_until("Prometheus answers", || {
        cluster.head().succeeds(&["promtool", "query", "instant", &url, "1"])
    });
    let shows = |series: &str, value: f64| {
        wait_until(&format!("{series} is {value}"), || {
            refresh(&cluster, &[]);
            query(&cluster, series) == [value]
        });
    };
    // A counter must be seen at 0 for its first step to count as an increase.
    shows("azbatch_pool_vms_bought_total{pool='a'}", 0.0);

    let (a, scarce) = (cluster.pool("a"), cluster.pool("scarce"));
    cluster.sim().world().fail_boots(a, BootFault::StartTaskFails, 1);
    cluster.sim().world().set_capacity(scarce, Some(0));
    cluster.run(&[RESUME, "scarce-0"]);
    let job = cluster.sbatch(&["--account=physics", "--exclusive"], "sleep 3");
    let node = cluster.wait_for_job(job, "COMPLETED").get("NodeList").to_owned();
    shows("azbatch_job_wait_seconds_count{partition='p'}", 1.0);
    let vm = cluster.vm_of(&node).key;
    cluster.sim().world().evict(vm);
    for (series, value) in [
        ("azbatch_pool_evictions_total{pool='a'}", 1.0),
        ("azbatch_pool_vms_bought_total{pool='a'}", 2.0),
        ("azbatch_pool_failed_boots_total{pool='a'}", 1.0),
        ("azbatch_pool_allocation_seconds_count{pool='a'}", 2.0),
        ("azbatch_pool_boot_seconds_count{pool='a'}", 1.0),
        ("azbatch_pool_stock_outs_total{pool='scarce'}", 1.0),
        ("azbatch_pool_nodes_out_of_service{pool='scarce',by='reconciler'}", 1.0),
        ("ALERTS{alertname='AzbatchAccountBudgetSpent',account='physics',period='total'}", 1.0),
        ("sum(resets(azbatch_pool_vms_bought_total[1h]))", 0.0),
    ] {
        shows(series, value);
    }

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let expressions: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert_eq!(expressions.len(), DASHBOARD.matches("\"expr\"").count());
    for expression in expressions {
        let values = query(&cluster, &expression.replace("$cluster", "demo"));
        assert!(values.iter().any(|value| value.is_finite()), "{expression} gave {values:?}");
    }
    let choices = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let (series, label) =
        choices.strip_prefix("label_values(").unwrap().trim_end_matches(')').split_once(", ").unwrap();
    assert_eq!(cluster.run(&["promtool", "query", "labels", "--match", series, &url, label]), "demo");

    let words = ALERTS.split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("azbatch_")) {
        assert!(!query(&cluster, name).is_empty(), "an alert uses {name}");
    }
    cluster.sh(&format!("promtool check metrics <{FILE}"));
    cluster.head().kill();
    servers.into_iter().for_each(|mut server| drop(server.wait()));
}

#[test]
fn what_private_data_hides_about_accounts_is_left_out_unless_it_is_asked_for() {
    let cluster = cluster(Slurm::main(), CONFIG).accounting().hollow_vms().start();
    let assert_hidden = |is_hidden: bool| {
        let text = refresh(&cluster, &[]);
        let flag = format!("azbatch_accounts_hidden{{cluster=\"demo\"}} {}\n", u8::from(is_hidden));
        assert!(text.contains("physics") != is_hidden && text.contains(&flag), "{text}");
        assert!(refresh(&cluster, &["--reveal-accounts"]).contains("physics"));
    };
    assert_hidden(false);

    let restart_slurmdbd_after = |edit: &str| {
        cluster.sh(&format!("sed -i '{edit}' /etc/slurm/slurmdbd.conf && systemctl restart slurmdbd"));
        wait_until("slurmdbd answers", || cluster.head().succeeds(&["sacctmgr", "list", "cluster"]));
    };
    restart_slurmdbd_after("$a PrivateData=usage");
    assert_hidden(true);
    restart_slurmdbd_after("/PrivateData/d");
    assert_hidden(false);

    // Without an answer, it might be private.
    cluster.stop_slurmctld();
    assert_hidden(true);
    cluster.sh("echo PrivateData=usage >>/etc/slurm/slurm.conf");
    cluster.start_slurmctld();
    assert_hidden(true);
}
