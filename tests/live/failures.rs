//! What a first day brings.

use batch_sim::{BootFault, Switches};
use testbed::Slurm;

use crate::{Check, bought, cluster, pool};

#[test]
fn nothing_is_bought_without_consent_or_after_a_mistake() {
    let cluster = cluster(Slurm::main(), &pool("a", "max_nodes = 1\nprice = 0.5")).hollow_vms().start();
    let table: [(&[&str], &[&str]); 5] = [
        (&["--live", "a"], &["at most 1 VM ", "max_nodes is 1", "0.50 USD an hour", "pass --yes"]),
        (&["--live", "b", "--yes"], &["has no pool \"b\"; give --live one of: a"]),
        (&["--live", "a", "--yes", "--user", "nobody-at-all"], &["has no user"]),
        (&["--live", "a", "--yes", "--save", "/absent/x.json"], &["cannot write /absent/x.json"]),
        (&["--yes"], &["--live"]),
    ];
    for (options, phrases) in table {
        let output = cluster.command("slurm-azbatch").arg("check").args(options).output().unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && phrases.iter().all(|it| text.contains(it)), "{text}");
    }
    let declined = cluster.sh("echo n | script -qc 'slurm-azbatch check --live a' /dev/null || true");
    assert!(declined.contains("Run the job? [y/N]") && declined.contains("cancelled"), "{declined}");

    cluster.run(&["scontrol", "update", "NodeName=a-0", "State=DRAIN", "Reason=repairs"]);
    Check::start(&cluster, "a", &[]).finish().assert_problem("queue no_free_node", &["repairs"]);
    let printed = cluster.sh("slurm-azbatch check --live a --json --save /shared/a.json || true");
    assert_eq!(Some(printed + "\n"), cluster.head().read("/shared/a.json"));
    assert_eq!((cluster.run(&["squeue", "-h", "-t", "all"]).as_str(), bought(&cluster, "a")), ("", 0));
}

#[test]
fn a_shortage_or_a_failed_boot_ends_the_check_and_nothing_is_replaced_or_borrowed() {
    let fallback = "fallback = ['lender']";
    let config = [
        pool("quota", &format!("priority = 'spot'\n{fallback}")),
        pool("sold", fallback),
        pool("broken", &format!("overallocate = {{ 2 = 0.5 }}\n{fallback}")),
        pool("lender", ""),
    ];
    let cluster = cluster(Slurm::main(), &config.concat()).hollow_vms().start();
    let (account, sold, broken) = (cluster.account("contoso"), cluster.pool("sold"), cluster.pool("broken"));
    cluster.sim().world().account_mut(account).quota.spot_cores = 0;
    cluster.sim().world().set_capacity(sold, Some(1));
    cluster.sim().world().fail_boots(broken, BootFault::StartTaskFails, 1);

    let checks = ["quota", "sold", "broken"].map(|pool| Check::start(&cluster, pool, &[]));
    let [quota, sold, broken] = checks.map(Check::finish);
    quota.assert_problem("allocation quota", &["quota of spot cores", "fix: ask Azure for more cores"]);
    assert_eq!(quota.answer("failed_resize"), "ends before its time-out AccountLowPriorityCoreQuotaReached");
    sold.assert_problem("allocation capacity", &["no capacity", "another VM size or region"]);
    broken.assert_problem("boot start_task", &["start task failed", BootFault::STDERR.trim()]);
    let counts =
        ["quota", "sold", "broken", "lender"].map(|id| (bought(&cluster, id), cluster.vms(id).len()));
    assert_eq!(counts, [(0, 0), (1, 0), (2, 0), (0, 0)]);

    Check::start(&cluster, "sold", &[]).finish().assert_problem("allocation capacity", &["is cooling down"]);
    assert_eq!((cluster.run(&["squeue", "-h"]).as_str(), bought(&cluster, "sold")), ("", 1));
}

#[test]
fn a_stock_out_that_azure_does_not_report_ends_at_allocation_timeout() {
    let switches = Switches { failure_waits_for_timeout: true, ..Switches::default() };
    let config = pool("a", "allocation_timeout = '10s'");
    let cluster = cluster(Slurm::main(), &config).switches(switches).hollow_vms().start();
    let a = cluster.pool("a");
    cluster.sim().world().set_capacity(a, Some(0));

    let results = Check::start(&cluster, "a", &[]).finish();
    results.assert_problem("allocation capacity", &["raise `allocation_timeout` in pools.a"]);
    assert_eq!(results.answer("failed_resize"), "goes on past allocation_timeout");
    assert_eq!(cluster.sim().world().pool(a).target.dedicated, 0);
}

#[test]
fn a_missing_mount_user_or_gpu_is_named() {
    let agent = "[agent]\nmounts = ['/shared /data none bind']\nscript = '/shared/unmount'\nhealth_interval = 'never'\n";
    let config =
        [agent, &pool("a", "max_nodes = 1"), &pool("g", "vm_size = 'Standard_NC6s_v3'\nmemory = '40G'")];
    let cluster = cluster(Slurm::main(), &config.concat()).start();
    cluster.head().write_with_mode("/shared/unmount", "#!/bin/sh\numount /data\n", 0o755);
    cluster.run(&["useradd", "--uid", "5001", "bob"]);
    cluster.alter_hardware("g", |hardware| hardware.gpus = 0);

    let (a, g) = (Check::start(&cluster, "a", &["--user", "bob"]), Check::start(&cluster, "g", &[]));
    a.finish().assert_problem(
        "mounts wrong_on_node, users wrong_on_node",
        &[
            "one node instead of two",
            "on a-0, /data is not mounted",
            "add \"bob:5001:GID:HOME\" to [agent] `users`",
        ],
    );
    g.finish().assert_problem("registration vm_too_small", &["no GPU at all, so check the image's driver"]);
    assert_eq!(["a", "g"].map(|id| (bought(&cluster, id), cluster.vms(id).len())), [(1, 0), (2, 0)]);
}

#[test]
fn a_rule_that_refuses_the_job_or_keeps_it_pending_is_named() {
    let builder = cluster(Slurm::main(), &pool("a", "")).hollow_vms().accounting();
    let cluster = builder.slurm_conf("AccountingStorageEnforce=associations,limits").start();
    let refusal = |options: &[&str], phrase: &str| {
        let results = Check::start(&cluster, "a", options).finish();
        results.assert_problem("queue refused_by_slurm", &[phrase, "pass a --user or a --partition"]);
        assert_eq!((cluster.run(&["squeue", "-h"]).as_str(), bought(&cluster, "a")), ("", 0));
    };
    refusal(&["--user", "alice"], "Invalid account");
    cluster.sh("sacctmgr -i add account lab; sacctmgr -i add user alice account=lab GrpJobs=0");
    testbed::wait_until("slurmctld knows alice", || {
        cluster.run(&["scontrol", "show", "assoc"]).contains("UserName=alice")
    });
    refusal(&["--user", "alice"], "AssocGrpJobsLimit");
    cluster.run(&["scontrol", "update", "PartitionName=a", "State=DOWN"]);
    refusal(&[], "until its partition is up");
    cluster.run(&["scontrol", "update", "PartitionName=a", "State=UP", "MaxNodes=1"]);
    refusal(&[], "Node count specification invalid");
}
