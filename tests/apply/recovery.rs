//! `apply` on a whole slurm.conf, when things go wrong or were done by other means.

use std::time::Duration;

use batch_sim::Timing;
use testbed::{Cluster, Slurm, binaries, wait_until};

use crate::rig::{
    SLURM_CONF, apply, assert_holds, exits, files, finish, has_node, on_both_releases, start, submit,
};

on_both_releases!(a_job_outlives_bad_files_interruptions_and_changes_by_hand);

/// The settings are those of test hosts, so that `apply` writes them too.
fn config(max_nodes: u32, settings: &str) -> String {
    format!(
        "[slurm.settings]\nProctrackType = 'proctrack/linuxproc'\nTaskPlugin = 'task/none'\n\
         JobAcctGatherType = 'jobacct_gather/none'\n{settings}\n\
         [slurm.cgroup]\n[pools.a]\nvm_size = 'Standard_F8s_v2'\nmax_nodes = {max_nodes}\n"
    )
}

fn a_job_outlives_bad_files_interruptions_and_changes_by_hand(slurm: Slurm) {
    let cluster = &Cluster::builder(slurm, binaries!()).config(&config(4, "")).start();
    // A cgroup.conf without our heading is the site's, and so stays fit for test hosts.
    cluster.sh("sed -i '/^#/d' /etc/slurm/cgroup.conf");
    apply(cluster);
    let job = start(cluster, "-w a-3");

    a_key_that_slurm_does_not_know_is_refused_before_any_write(cluster);
    files_that_slurmctld_dies_on_are_taken_back(cluster);
    a_run_that_is_killed_is_finished_by_the_next(cluster);
    a_partition_that_is_down_is_not_opened(cluster);
    a_reservation_keeps_its_node(cluster);
    a_job_goes_on_when_its_node_moves_to_another_partition(cluster, job);
    gen_conf_spares_the_job_too(cluster, job);
    a_stopped_slurmctld_is_started_and_an_emptied_file_is_made_anew(cluster, job);
    if slurm.is_22_05() {
        a_restart_waits_for_an_srun_whose_node_is_booting(cluster);
        a_slurmctld_that_was_started_by_hand_is_restarted(cluster);
    }
    finish(cluster, job);
}

fn a_key_that_slurm_does_not_know_is_refused_before_any_write(cluster: &Cluster) {
    cluster.write_config(&config(4, "MaxJobKount = 5"));
    let before = files(cluster);
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["Slurm would refuse", "MaxJobKount"]);
    assert_eq!(files(cluster), before);

    cluster.write_config(&format!("state_dir = '/tmp'\n{}", config(4, "")));
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --dry-run"), &["StateSaveLocation would move"]);
}

fn files_that_slurmctld_dies_on_are_taken_back(cluster: &Cluster) {
    let before = cluster.head().read(SLURM_CONF);
    cluster.write_config(&config(5, "SchedulerType = 'sched/none_such'"));
    assert_holds(
        &exits(cluster, 1, "slurm-azbatch apply --yes"),
        &["the old files are back, and it runs on them"],
    );
    assert_eq!(cluster.head().read(SLURM_CONF), before);
    assert!(has_node(cluster, "a-3") && !has_node(cluster, "a-4"));
}

fn a_run_that_is_killed_is_finished_by_the_next(cluster: &Cluster) {
    cluster.write_config(&config(6, ""));
    // These stand in the way of the reload, so that the run is always killed between the write and that.
    for program in ["scontrol", "systemctl"] {
        let script = format!(
            "#!/bin/sh\ncase $1 in reconfigure | restart) kill -KILL $PPID; exit 1 ;; esac\n\
             PATH=${{PATH#*:}} exec {program} \"$@\"\n"
        );
        cluster.head().write_with_mode(&format!("/tmp/killers/{program}"), script, 0o755);
    }
    cluster.sh("! PATH=/tmp/killers:$PATH slurm-azbatch apply --yes");
    assert!(cluster.head().read(SLURM_CONF).unwrap().contains("a-[0-5]") && !has_node(cluster, "a-5"));
    cluster.sh("scontrol update PartitionName=batch State=DRAIN");
    assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["the partition batch is DRAIN"]);
    cluster.sh("scontrol update PartitionName=batch State=UP");
    apply(cluster);
    assert!(has_node(cluster, "a-5") && !files(cluster).contains("undo"));
}

fn a_partition_that_is_down_is_not_opened(cluster: &Cluster) {
    let tables = "[partitions.batch]\npools = ['a']\n[partitions.p]\npools = ['a']\n";
    let state = || cluster.run(&["sinfo", "-h", "-p", "p", "-o", "%a"]).trim().to_owned();
    cluster.write_config(&(config(6, "") + tables));
    assert_holds(&apply(cluster), &["such as MaxTime"]);
    cluster.sh("scontrol update PartitionName=p State=DOWN");
    let (job, before) = (submit(cluster, "-p p"), cluster.head().read(SLURM_CONF));
    for (new, fix) in
        [(config(7, "") + tables, "options.State = \"DOWN\""), (config(6, ""), "move or cancel")]
    {
        cluster.write_config(&new);
        assert_holds(&exits(cluster, 2, "slurm-azbatch apply --yes"), &["the partition p is DOWN", fix]);
        assert_eq!((cluster.head().read(SLURM_CONF), state()), (before.clone(), "down".to_owned()));
    }
    assert_holds(&exits(cluster, 0, &format!("slurm-azbatch why {job}")), &["p has left the config"]);

    cluster.write_config(&(config(7, "") + tables + "options.State = 'DOWN'"));
    apply(cluster);
    assert!(state() == "down" && cluster.job(job).is("PENDING"));
    cluster.run(&["scancel", &job.to_string()]);
    cluster.sh("scontrol update PartitionName=p State=UP");
    cluster.write_config(&(config(8, "") + tables + "options.State = 'DOWN'"));
    assert_holds(&exits(cluster, 3, "slurm-azbatch apply --dry-run"), &["p is UP, and will be DOWN again"]);
    cluster.write_config(&(config(7, "") + tables));
    apply(cluster);
    assert_eq!(state(), "up");

    // Under the flag, a release either keeps the state or is refused.
    let flags = "ReconfigFlags = 'KeepPartState'";
    cluster.write_config(&(config(7, flags) + tables));
    apply(cluster);
    cluster.sh("scontrol update PartitionName=p State=DOWN");
    cluster.write_config(&(config(6, flags) + tables));
    let is_refused = cluster.run(&["scontrol", "--version"]).split(' ').nth(1).unwrap() < "24.11";
    exits(cluster, if is_refused { 2 } else { 0 }, "slurm-azbatch apply --yes");
    assert_eq!(state(), "down");
    cluster.write_config(&config(6, ""));
    assert_holds(&apply(cluster), &["Done"]);
}

fn a_reservation_keeps_its_node(cluster: &Cluster) {
    let create = "scontrol create reservation Users=root Duration=60";
    cluster.sh(&format!("{create} ReservationName=course StartTime=now+400days Nodes=a-5"));
    cluster.sh(&format!("{create} ReservationName=works StartTime=now+500days Nodes=ALL Flags=MAINT"));
    let held = submit(cluster, "-w a-5 --hold");
    cluster.write_config(&config(4, ""));
    assert_holds(&exits(cluster, 0, &format!("slurm-azbatch why {held}")), &["it asks for a-5"]);
    cluster.run(&["scancel", &held.to_string()]);
    let said = apply(cluster);
    assert_eq!(said.matches("reservation course needs a-5").count(), 1, "{said}");
    assert!(has_node(cluster, "a-5") && !has_node(cluster, "a-4"));
    assert_holds(&cluster.sh("scontrol show reservations"), &["=course", "Nodes=a-5 ", "=works"]);

    cluster.sh("scontrol delete ReservationName=course");
    assert_holds(&apply(cluster), &["Done"]);
    assert!(!has_node(cluster, "a-5"));
    cluster.sh("scontrol delete ReservationName=works");
}

fn a_job_goes_on_when_its_node_moves_to_another_partition(cluster: &Cluster, job: u32) {
    let tables =
        "[pools.off]\nmax_nodes = 0\n[partitions.batch]\npools = ['off']\n[partitions.other]\npools = ['a']";
    let held = submit(cluster, "--hold");
    cluster.write_config(&(config(6, "") + tables));
    assert_holds(&apply(cluster), &["Done"]);
    assert!(cluster.job(job).is("RUNNING") && cluster.job(held).is("PENDING"));

    cluster.write_config(&config(6, ""));
    apply(cluster);
    cluster.write_config(&format!("{}[partitions.batch]\npools = ['a']\nmax_time = '9d'", config(6, "")));
    assert_holds(&exits(cluster, 0, "slurm-azbatch status"), &["is due: /etc/slurm/slurm.conf is not what"]);
}

fn gen_conf_spares_the_job_too(cluster: &Cluster, job: u32) {
    cluster.write_config(&config(2, ""));
    assert_holds(&exits(cluster, 0, "gen-conf --write /etc/slurm"), &[&format!("job {job} is using a-3")]);
    cluster.stop_slurmctld();
    cluster.start_slurmctld();
    assert!(cluster.job(job).is("RUNNING") && !has_node(cluster, "a-2"));

    let warnings = cluster.sh("gen-conf 2>&1 >/etc/slurm/slurm.conf");
    assert_holds(&warnings, &[&format!("job {job} is using a-3"), "would kill"]);
    assert_holds(&apply(cluster), &["without killing a job", &format!("job {job} is using a-3")]);
    assert!(cluster.job(job).is("RUNNING"));
}

fn a_stopped_slurmctld_is_started_and_an_emptied_file_is_made_anew(cluster: &Cluster, job: u32) {
    cluster.write_config(&config(4, ""));
    cluster.head().write(SLURM_CONF, "");
    assert_holds(&apply(cluster), &["Done"]);

    cluster.stop_slurmctld();
    cluster.write_config(&config(2, ""));
    assert_holds(&apply(cluster), &["start slurmctld", &format!("job {job} is using a-3")]);
    assert!(cluster.job(job).is("RUNNING") && !has_node(cluster, "a-2"));
}

fn a_restart_waits_for_an_srun_whose_node_is_booting(cluster: &Cluster) {
    let pool = cluster.pool("a");
    let slow = Timing { starting: Duration::from_secs(3600), ..Timing::instant() };
    cluster.sim().world().set_timing(pool, slow);
    let mut srun = cluster.head().command_as("alice", "srun").args(["-w", "a-0", "true"]).spawn().unwrap();
    cluster.wait_for_node("a-0", "POWERING_UP");
    cluster.write_config(&config(2, "MaxJobCount = 500"));
    assert_holds(&apply(cluster), &["which a restart would end"]);
    assert!(srun.try_wait().unwrap().is_none());
    cluster.run(&["scancel", "--name=true"]);
    wait_until("srun has ended", || srun.try_wait().unwrap().is_some());
}

fn a_slurmctld_that_was_started_by_hand_is_restarted(cluster: &Cluster) {
    cluster.stop_slurmctld();
    cluster.run(&["slurmctld"]);
    wait_until("slurmctld answers", || cluster.head().succeeds(&["squeue"]));
    cluster.write_config(&config(3, ""));
    apply(cluster);
    assert!(has_node(cluster, "a-2") && !cluster.head().succeeds(&["systemctl", "is-active", "slurmctld"]));
}
