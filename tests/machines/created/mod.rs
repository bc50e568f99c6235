//! The life of a cluster that `cluster create` makes from bare machines.

mod site;

use guests::{Guest, Lab, steps, wait_until};
use testbed::stdout_of;

use self::site::{FOLDER, LOGIN_PUBLIC_IP, Site, messages};
use crate::support::{
    has_run_a_round, job_fields, logs, main_pid, metadata_is_open_to, now, package, wait_for_job,
};

/// As saved on Windows.
const NOTE: &str = "\u{feff}#!/bin/sh\r\necho \"${AZBATCH_ROLE-node}\" >/etc/prepared-as\r\n";

const JOB: &str = "echo $(whoami) $(hostname) $(cat /etc/prepared-as) >/shared/result
                   until [ -e /shared/finish ]; do sleep 5; done";

#[test]
fn a_file_server_two_controllers_and_a_login_node() {
    let logs = logs("created");
    let mut site = Site::new(Lab::new(&logs));
    steps!(
        &logs,
        &mut site,
        [
            a_missing_script_is_refused_before_anything_is_made,
            the_file_server_is_made_alone_through_a_jump_host,
            a_failed_run_is_resumed,
            the_state_and_the_secrets_are_kept_from_users,
            a_pool_that_is_made_later_runs_a_users_job,
            users_are_admitted_to_login_nodes_and_their_jobs_nodes_only,
            ssh_reaches_every_kind_of_machine,
            a_run_without_changes_restarts_nothing,
            the_job_runs_on_through_a_reboot_of_every_server,
            an_update_keeps_the_node_that_a_job_is_using,
            ada_adds_a_key_of_her_own_and_leaves_a_process,
            an_update_changes_the_package_users_and_partitions,
            a_removed_user_is_locked_out_and_keeps_her_files,
            the_jobs_processor_time_and_memory_are_recorded,
            a_synced_limit_holds,
            the_nightly_dump_is_kept_from_users,
            the_standby_reconciler_takes_over_from_a_dead_primary,
            new_controllers_take_over_the_state_the_munge_key_and_the_nightly_dump,
            destroy_saves_the_database_and_a_user_who_is_listed_again_can_work,
            a_lost_database_pushes_no_dump_out_and_a_failed_restore_is_repeated,
            jobs_from_before_limits_were_enforced_still_run,
            changes_that_would_break_the_cluster_are_refused,
            a_changed_host_key_is_refused,
        ]
    );
}

fn a_missing_script_is_refused_before_anything_is_made(site: &Site) {
    site.configure("ada", "");
    let output = site.admin(&["cluster", "create"]).output().unwrap();
    assert!(output.status.code() == Some(2) && messages(&output).contains("note.sh"), "{output:?}");
    assert!(site.sim.requests().is_empty());
}

/// Azure knows of no login node yet, so that machine can play the site's own.
fn the_file_server_is_made_alone_through_a_jump_host(site: &Site) {
    let bastion = format!(
        "Host bastion
         HostName {LOGIN_PUBLIC_IP}
         User azadmin
         IdentityFile \"{FOLDER}/admin\"
         StrictHostKeyChecking accept-new"
    );
    site.desk.write("/root/.ssh/config", bastion);
    site.configure("ada", "ssh.jump_host = 'bastion'");
    ["note.sh", "login.sh"].into_iter().for_each(|name| site.write(name, NOTE));
    assert!(site.create(&["--only", "file-server"]).contains("lab-fs: ready"));
    let mount = ["ssh", "file-server", "--", "findmnt -no FSTYPE /srv/azbatch"];
    assert_eq!(stdout_of(&mut site.admin(&mount)), "btrfs");
}

fn a_failed_run_is_resumed(site: &Site) {
    site.configure("ada", "");
    site.write("login.sh", "echo 'no licence server'; exit 9");
    let output = site.admin(&["cluster", "create"]).output().unwrap();
    let progress = messages(&output);
    let error = progress.lines().next_back().unwrap();
    assert!(
        ["cannot set up lab-login0", "no licence server"].iter().all(|it| error.contains(it)),
        "{progress}"
    );
    assert_eq!(output.status.code(), Some(1));

    site.write("login.sh", NOTE);
    assert!(site.create(&["--only", "logins"]).contains("lab-login0: ready"));
    for (server, role) in site.servers().into_iter().zip(["login", "controller", "controller", "file-server"])
    {
        assert_eq!(
            server.sh("cat /etc/prepared-as; id -u ada; stat -c %U ~ada"),
            format!("{role}\n2001\nada")
        );
    }
}

fn the_state_and_the_secrets_are_kept_from_users(site: &Site) {
    let mount = "mount -t nfs -o vers=4.1,retry=0 10.0.1.4:/srv/azbatch/control /mnt";
    let attempt = site.login.command(mount).output().unwrap();
    assert!(!attempt.status.success() && messages(&attempt).contains("mount.nfs"), "{attempt:?}");

    let key = site.sim.services().secrets["munge-key"].clone();
    assert_eq!(site.login.sh("base64 --wrap 0 /etc/munge/munge.key"), key);
    let password = site.controllers[0].sh("cat /var/spool/azbatch/secrets/database-password");
    let search = format!("grep -rlsF -D skip -e {password} -e {key} /etc /run /var/log /var/spool || true");
    assert_eq!(site.controllers[0].sh_as("ada", &search), "");
    assert_metadata_is_closed(site);
}

fn assert_metadata_is_closed(site: &Site) {
    for (server, open_to_slurm) in [(&site.login, false), (&site.controllers[0], true)] {
        assert_eq!(metadata_is_open_to(server, [0, 64030, 2001]), [true, open_to_slurm, false]);
    }
}

/// The job can run only if the controller gives this later pool the agent's checksum.
fn a_pool_that_is_made_later_runs_a_users_job(site: &Site) {
    stdout_of(&mut site.admin(&["pool", "delete", "small", "--yes"]));
    assert!(site.create(&["--only", "pools"]).contains("lab-ctl0: updating the pools' start task"));
    stdout_of(&mut site.log_in("ada", &format!("sbatch --wrap '{JOB}'")));
    wait_until("the job has written to the share", || {
        site.file_server.ask("test -s /shared/result").is_some()
    });
    assert_eq!(site.file_server.sh("cat /shared/result; stat -c %U /shared/result"), "ada small-0 node\nada");
}

fn users_are_admitted_to_login_nodes_and_their_jobs_nodes_only(site: &Site) {
    stdout_of(&mut site.log_in("ada", &format!("umask 077; echo '{}' >.ssh/id_ed25519", site.read("ada"))));
    let hop = |host: &str| {
        site.log_in("ada", &format!("ssh -oBatchMode=yes -oStrictHostKeyChecking=no {host} hostname"))
    };
    let node = site.sim.world().all_vms()[0].address.to_string();
    assert_eq!(stdout_of(&mut hop(&node)), "small-0");
    for server in ["lab-fs", "lab-ctl0", "lab-ctl1"] {
        let attempt = hop(server).output().unwrap();
        assert!(messages(&attempt).contains("Permission denied"), "{server}: {attempt:?}");
    }
    // sshd would otherwise shut out the login node, through which the administrator comes too.
    site.login.sh_as("ada", "for try in 1 2 3 4 5; do ssh -oBatchMode=yes lab-fs true || true; done");
    stdout_of(&mut site.admin(&["ssh", "file-server", "--", "true"]));
}

fn ssh_reaches_every_kind_of_machine(site: &Site) {
    let ssh = |arguments: &[&str]| stdout_of(site.admin(&["ssh"]).args(arguments));
    assert_eq!(ssh(&["login", "--", "printf", "%s|", "a b", "$HOME"]), "a b|$HOME|");
    assert_eq!(ssh(&["controller", "1", "--", "echo $USER@$(hostname)"]), "azadmin@lab-ctl1");
    assert_eq!(ssh(&["file-server", "lab-fs", "--", "hostname"]), "lab-fs");
    assert_eq!(ssh(&["node", "small-0", "--", "hostname"]), "small-0");
    let status = |arguments: &[&str]| site.admin(&["ssh"]).args(arguments).output().unwrap().status.code();
    assert_eq!(status(&["login", "--", "exit 7"]), Some(7));
    assert_eq!(status(&["node", "small-1"]), Some(2));
}

/// The process of each of the primary's daemons, or 0 for one that does not run.
fn daemons(site: &Site) -> Vec<String> {
    let show = "systemctl show --value --property=MainPID munge mariadb slurmdbd slurmctld slurm-azbatch";
    site.controllers[0].sh(show).split_whitespace().map(str::to_owned).collect()
}

fn a_run_without_changes_restarts_nothing(site: &Site) {
    let state = || (daemons(site), site.sim.services().secrets.clone());
    let before = state();
    assert!(before.0.iter().all(|pid| pid != "0"), "{before:?}");
    let progress = site.create(&[]);
    assert!(!progress.contains("installing slurm-azbatch") && !progress.contains("formatting"), "{progress}");
    assert_eq!(state(), before);
}

/// They all start at once, so the file server is no sooner than its clients.
fn the_job_runs_on_through_a_reboot_of_every_server(site: &Site) {
    site.servers().into_iter().for_each(Guest::shut_down);
    site.servers().into_iter().for_each(Guest::power_on);
    for server in site.servers() {
        server.wait_until_up();
        let state = "systemctl is-system-running --wait || systemctl --failed --no-legend";
        assert_eq!(server.sh(state), "running");
    }
    let rebooted = now(&site.controllers[0]);
    wait_until("a reconciler has run a round", || has_run_a_round(&site.controllers[0], &rebooted));
    assert!(daemons(site).iter().all(|pid| pid != "0"));
    wait_for_job(&site.login, "1", "RUNNING");
    assert_eq!(job_fields(&site.login, "1", "RestartCnt").unwrap(), "0");
    assert_metadata_is_closed(site);
    users_are_admitted_to_login_nodes_and_their_jobs_nodes_only(site);
}

fn an_update_keeps_the_node_that_a_job_is_using(site: &Site) {
    site.write(
        "azbatch.toml",
        site.read("azbatch.toml").replace("[pools.small]", "[pools.small]\nfirst_index = 1"),
    );
    let progress = site.create(&["--only", "controllers"]);
    assert!(progress.contains("job 1 is using small-0"), "{progress}");
    assert_eq!(site.controllers[0].sh("squeue --noheader --format %T"), "RUNNING");
}

fn ada_adds_a_key_of_her_own_and_leaves_a_process(site: &Site) {
    let key = site.public_key("own");
    let line = format!("echo '{key}' >>.ssh/authorized_keys; sleep 9999 </dev/null >/dev/null 2>&1 &");
    stdout_of(&mut site.log_in("ada", &line));
    site.desk.sh(&format!("cd \"{FOLDER}\"; cp own ada; cp own.pub ada.pub"));
    assert_ne!(stdout_of(&mut site.log_in("ada", "pgrep -x sleep -U ada")), "");
}

fn an_update_changes_the_package_users_and_partitions(site: &Site) {
    site.write("ours.deb", package("next", "slurm-azbatch"));
    site.configure("bo", "[partitions.night]\npools = ['small']");
    site.create(&[]);
    let seen =
        stdout_of(&mut site.log_in("bo", "pwd; sinfo --noheader --format %R; squeue --noheader --format %T"));
    assert_eq!(seen, "/shared/home/bo\nmain\nnight\nRUNNING");
    for server in site.servers() {
        let version = server.sh("dpkg-query --show --showformat '${Version}' slurm-azbatch");
        assert_eq!(version, concat!(env!("CARGO_PKG_VERSION"), ".1"));
    }
}

fn a_removed_user_is_locked_out_and_keeps_her_files(site: &Site) {
    assert!(messages(&site.log_in("ada", "true").output().unwrap()).contains("Permission denied"));
    assert_eq!(site.login.ask("pgrep -a -U ada"), None);
    let submission = site.login.command_as("ada", "sbatch --wrap true").output().unwrap();
    assert!(messages(&submission).contains("AssocGrpSubmitJobsLimit"), "{submission:?}");
    assert_eq!(site.file_server.sh("stat -c %U ~ada/.ssh/id_ed25519"), "ada");

    let node = site.sim.world().all_vms()[0].address;
    let ssh = format!("ssh -oBatchMode=yes -oStrictHostKeyChecking=no -i ~/.ssh/own {node} true");
    site.login.sh_as("ada", &format!("umask 077; echo '{}' >.ssh/own", site.read("own")));
    let attempt = site.login.command_as("ada", &ssh).output().unwrap();
    assert!(messages(&attempt).contains("ada is no longer a user"), "her job still runs there: {attempt:?}");
}

fn record_of(site: &Site, job: &str) -> String {
    let sacct = format!("sacct --jobs {job} --allocations --noheader --parsable2 --format user,state");
    site.login.ask(&sacct).unwrap_or_default()
}

fn the_jobs_processor_time_and_memory_are_recorded(site: &Site) {
    site.file_server.write("/shared/finish", "");
    wait_until("slurmdbd has recorded the job's end", || record_of(site, "1") == "ada|COMPLETED");
    let used = site.login.sh("sacct --jobs 1.batch --noheader --parsable2 --format totalcpu,maxrss");
    let is_above_zero = |amount: &str| amount.contains(|c| ('1'..='9').contains(&c));
    assert!(
        used.split_once('|').is_some_and(|(time, memory)| is_above_zero(time) && is_above_zero(memory)),
        "{used}"
    );
}

fn a_synced_limit_holds(site: &Site) {
    let accounts = "Cluster - lab\nParent - root\nAccount - users\nAccount - tides\n\
        Parent - users\nUser - ada:GrpJobs=0:GrpSubmitJobs=0\nParent - tides\nUser - bo:MaxTRESPerJob=cpu=2\n";
    site.controllers[0].write("/root/accounts", accounts);
    site.controllers[0].sh("slurm-azbatch accounts sync /root/accounts --apply --yes");
    wait_until("slurmctld has the limit", || {
        site.login.sh("scontrol show assoc_mgr flags=assoc").contains("MaxTRESPJ=cpu=2")
    });
    let job = stdout_of(&mut site.log_in("bo", "sbatch --parsable --ntasks 4 --wrap true"));
    wait_until("the limit holds the job", || {
        site.login.sh("squeue --noheader --format %r") == "AssocMaxCpuPerJobLimit"
    });
    site.login.sh(&format!("scancel {job}"));
}

fn the_nightly_dump_is_kept_from_users(site: &Site) {
    let primary = &site.controllers[0];
    let next =
        primary.sh("systemctl show --value --property=NextElapseUSecRealtime azbatch-accounting.timer");
    assert_ne!(next, "", "the timer runs, though the machine has rebooted");
    // It must not add a dump of its own in a run that goes through the night.
    primary.sh("systemctl stop azbatch-accounting.timer; systemctl start azbatch-accounting.service");
    let modes = site
        .file_server
        .sh("cd /srv/azbatch/control; stat -c '%U %a' accounting accounting/accounting-1.sql");
    assert_eq!(modes, "root 700\nroot 600");
}

fn the_standby_reconciler_takes_over_from_a_dead_primary(site: &Site) {
    // Either may have been the first after the reboot.
    let [primary, backup] = &site.controllers;
    backup.sh("systemctl stop slurm-azbatch");
    let alone = now(primary);
    wait_until("the primary's reconciler is in charge", || has_run_a_round(primary, &alone));
    backup.sh("systemctl start slurm-azbatch");
    let standby = main_pid(backup, "slurm-azbatch");
    // The one VM has the start task from before `bo`, so it goes now that it is free.
    wait_until("the pool is empty", || site.sim.world().all_vms().iter().all(|vm| vm.gone.is_some()));

    primary.power_off();
    wait_until("the backup's slurmctld has taken over", || site.login.ask("sinfo").is_some());
    let job = stdout_of(&mut site.log_in("bo", "sbatch --parsable --wrap true"));
    wait_for_job(&site.login, &job, "COMPLETED");
    assert_eq!(site.sim.world().all_vms().len(), 2);
    let log = backup.sh(&format!("journalctl --output=cat _PID={standby}"));
    assert!(log.contains("resize to 1 dedicated"), "{log}");
}

fn new_controllers_take_over_the_state_the_munge_key_and_the_nightly_dump(site: &mut Site) {
    let secrets = site.sim.services().secrets.clone();
    let destroy = ["cluster", "destroy", "--only", "controllers", "--force", "--yes"];
    let unsaved = site.admin(&destroy).output().unwrap();
    assert!(unsaved.status.code() == Some(1) && messages(&unsaved).contains("--no-save"), "{unsaved:?}");
    stdout_of(site.admin(&destroy).arg("--no-save"));
    site.replace_controllers();
    site.create(&["--only", "controllers"]);
    assert_eq!(site.sim.services().secrets, secrets);
    assert_eq!(record_of(site, "1"), "ada|COMPLETED");
    let users = site
        .login
        .sh("sacctmgr -nP list assoc account=users,tides format=user,account,maxtres | grep -v '^|' | sort");
    assert_eq!(users, "ada|users|\nbo|tides|cpu=2", "what `accounts sync` took away is not given again");

    let job = stdout_of(&mut site.log_in("bo", "sbatch --parsable --wrap true"));
    assert_ne!(job, "1", "the numbering goes on");
    wait_until("the database has the new job", || record_of(site, &job) == "bo|COMPLETED");
}

fn destroy_saves_the_database_and_a_user_who_is_listed_again_can_work(site: &mut Site) {
    site.controllers[0].sh("sacctmgr -i add qos late");
    stdout_of(&mut site.admin(&["cluster", "destroy", "--only", "controllers", "--force", "--yes"]));
    site.replace_controllers();
    site.configure("ada", "");
    assert!(
        site.create(&[]).contains(
            "restoring the accounting database from /var/spool/azbatch/accounting/accounting-2.sql"
        )
    );
    assert_eq!(site.login.sh("sacctmgr -nP list qos late format=name"), "late");
    stdout_of(&mut site.log_in("ada", "sbatch --hold --wrap true"));
}

fn a_lost_database_pushes_no_dump_out_and_a_failed_restore_is_repeated(site: &Site) {
    let primary = &site.controllers[0];
    let dumps = |line: &str| primary.sh(&format!("cd /var/spool/azbatch/accounting; {line}"));
    primary.sh("systemctl stop slurmctld slurmdbd; mariadb -e 'DROP DATABASE slurm_acct_db'; systemctl start slurmdbd");
    wait_until("slurmdbd has begun anew", || primary.ask("sacctmgr list qos").is_some());
    assert_eq!(
        dumps("systemctl start azbatch-accounting.service; echo *"),
        "accounting-1.sql accounting-2.sql"
    );

    dumps("sed '$i NONSENSE;' accounting-2.sql >accounting-3.sql");
    let output = site.admin(&["cluster", "create", "--only", "controllers"]).output().unwrap();
    assert!(messages(&output).contains("accounting-3.sql; move it away"), "{output:?}");
    dumps("rm accounting-3.sql");
    assert!(site.create(&["--only", "controllers"]).contains("accounting-2.sql"));
    assert_eq!(record_of(site, "1"), "ada|COMPLETED");
}

/// Version 0.1.0 enforced nothing, and gave nobody an association.
fn jobs_from_before_limits_were_enforced_still_run(site: &Site) {
    let primary = &site.controllers[0];
    primary.sh("scancel --user ada");
    wait_until("ada has no association", || primary.ask("sacctmgr -i delete user ada").is_some());
    site.configure("ada", "[slurm.settings]\nAccountingStorageEnforce = ''");
    assert!(!site.create(&["--only", "controllers"]).contains("restoring"));
    primary.sh("mariadb -e 'DROP TABLE slurm_acct_db.azbatch_users'");
    stdout_of(&mut site.log_in("ada", "sbatch --hold --wrap true; sbatch --hold --array 1-2 --wrap true"));
    assert_eq!(primary.sh("squeue --user ada --noheader --format %a"), "(null)\n(null)");

    site.configure("ada", "");
    site.create(&["--only", "controllers"]);
    assert_eq!(primary.sh("squeue --user ada --noheader --format %a"), "users\nusers");
    primary.sh("scontrol release $(squeue --user ada --noheader --format %A)");
    wait_until("the jobs have run", || primary.sh("squeue --user ada --noheader").is_empty());
}

fn changes_that_would_break_the_cluster_are_refused(site: &Site) {
    let refuse = |status, cause| {
        let output = site.admin(&["cluster", "create"]).output().unwrap();
        assert!(output.status.code() == Some(status) && messages(&output).contains(cause), "{output:?}");
    };
    site.configure("ada", "file_server.mount_point = '/data'");
    refuse(1, "its shared folder is /shared and cannot move");

    site.configure("ada", "");
    site.write("ours.deb", package("next", "azbatch-node"));
    refuse(2, "is azbatch-node ");
    site.controllers[0].sh("slurm-azbatch --version");
    site.write("ours.deb", package("next", "slurm-azbatch"));
}

fn a_changed_host_key_is_refused(site: &Site) {
    site.login.sh("rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key; systemctl restart ssh.service");
    let output = site.admin(&["cluster", "create", "--only", "logins"]).output().unwrap();
    assert!(!output.status.success() && messages(&output).contains("host key has changed"), "{output:?}");
}
