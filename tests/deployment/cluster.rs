//! The life of one cluster. Making it is most of the cost, so it is one test in stages.

use testbed::{stdout_of, wait_until};

use crate::metadata::is_open_to;
use crate::site::{FOLDER, LOGIN_PUBLIC_IP, Site, make_key, messages};

/// As saved on Windows.
const NOTE: &str = "\u{feff}#!/bin/sh\r\necho \"${AZBATCH_ROLE-node}\" >/etc/prepared-as\r\n";

const JOB: &str = "echo $(whoami) $(hostname) $(cat /etc/prepared-as) >/shared/result
                   until [ -e /shared/finish ]; do sleep 0.2; done";

const DAEMONS: &str = "^(/usr/.?bin/)?(munged|mariadbd|slurmdbd|slurmctld|slurm-azbatch reconcile)";

#[test]
fn a_created_cluster_runs_a_users_job_through_updates_a_failover_and_new_controllers() {
    let mut site = Site::new();
    let ada = format!("{{ name = 'ada', uid = 2001, ssh_keys = ['{}'] }}", make_key(&site.desk, "ada"));
    site.configure(&format!("users = [{ada}]"));

    a_missing_script_is_refused_before_anything_is_made(&site);
    the_file_server_is_made_alone_through_a_jump_host(&site);
    site.configure(&format!("users = [{ada}]"));
    a_failed_run_is_resumed(&site);
    the_state_and_the_secrets_are_kept_from_users(&site);

    users_are_admitted_to_login_nodes_only(&site);

    // The job can run only if the controller gives this later pool the agent's checksum.
    stdout_of(&mut site.admin(&["pool", "delete", "small", "--yes"]));
    assert!(site.create(&["--only", "pools"]).contains("lab-ctl0: updating the pools' start task"));

    stdout_of(&mut site.log_in("ada", &format!("sbatch --wrap '{JOB}'")));
    wait_until("the job has written to the share", || {
        site.file_server.read("/shared/result").is_some_and(|it| !it.is_empty())
    });
    assert_eq!(site.file_server.sh("cat /shared/result; stat -c %U /shared/result"), "ada small-0 node\nada");

    ssh_reaches_every_kind_of_machine(&site);
    a_run_without_changes_restarts_nothing(&site);
    an_update_keeps_the_node_that_a_job_is_using(&site);
    ada_adds_a_key_of_her_own_and_leaves_a_process(&site);
    an_update_changes_users_and_partitions(&site);
    a_removed_user_is_locked_out_and_keeps_her_files(&site);

    site.file_server.write("/shared/finish", "");
    let record =
        || site.login.sh("sacct --allusers --allocations --noheader --parsable2 --format user,state");
    wait_until("slurmdbd has recorded the job's end", || record() == "ada|COMPLETED");

    a_synced_limit_holds(&site);
    the_nightly_dump_is_kept_from_users(&site);
    site.controllers[0].kill();
    wait_until("the backup has taken over", || site.login.succeeds(&["sinfo"]));
    new_controllers_take_over_the_state_the_munge_key_and_the_nightly_dump(&mut site);
    destroy_saves_the_database_and_a_user_who_is_listed_again_can_work(&mut site, &ada);
    a_lost_database_pushes_no_dump_out_and_a_failed_restore_is_repeated(&site);
    jobs_from_before_limits_were_enforced_still_run(&site);
    changes_that_would_break_the_cluster_are_refused(&site);
    a_changed_host_key_is_refused(&site);
}

fn a_missing_script_is_refused_before_anything_is_made(site: &Site) {
    let output = site.admin(&["cluster", "create"]).output().unwrap();
    assert!(output.status.code() == Some(2) && messages(&output).contains("note.sh"), "{output:?}");
    assert!(site.sim.requests().is_empty());
}

/// Azure knows of no login node yet, so that host can play the site's own.
fn the_file_server_is_made_alone_through_a_jump_host(site: &Site) {
    let bastion = format!(
        "Host bastion
         HostName {LOGIN_PUBLIC_IP}
         User azadmin
         IdentityFile \"{FOLDER}/admin\"
         StrictHostKeyChecking accept-new"
    );
    site.desk.write("/root/.ssh/config", bastion);
    site.configure("ssh.jump_host = 'bastion'");
    ["note.sh", "login.sh"].into_iter().for_each(|name| site.write(name, NOTE));
    assert!(site.create(&["--only", "file-server"]).contains("lab-fs: ready"));
    let mount = ["ssh", "file-server", "--", "findmnt -no FSTYPE /srv/azbatch"];
    assert_eq!(stdout_of(&mut site.admin(&mount)), "btrfs");
}

fn a_failed_run_is_resumed(site: &Site) {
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
    let servers =
        [(&site.file_server, "file-server"), (&site.controllers[1], "controller"), (&site.login, "login")];
    for (server, role) in servers {
        assert_eq!(
            server.sh("cat /etc/prepared-as; id -u ada; stat -c %U ~ada"),
            format!("{role}\n2001\nada")
        );
    }
}

fn the_state_and_the_secrets_are_kept_from_users(site: &Site) {
    let exports = site.file_server.sh("exportfs -s");
    let clients =
        exports.lines().filter_map(|line| line.strip_prefix("/srv/azbatch/control")?.split('(').next());
    assert!(clients.map(str::trim).eq(["10.0.2.4", "10.0.2.5"]), "{exports}");

    let key = site.sim.services().secrets["munge-key"].clone();
    assert_eq!(site.login.sh("base64 --wrap 0 /etc/munge/munge.key"), key);
    let password = site.controllers[0].sh("cat /var/spool/azbatch/secrets/database-password");
    let search = [
        "grep",
        "-rlsF",
        "-D",
        "skip",
        "-e",
        &password,
        "-e",
        &key,
        "/etc",
        "/run",
        "/var/log",
        "/var/spool",
    ];
    let found = site.controllers[0].command_as("ada", search[0]).args(&search[1..]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");

    for (host, open_to_slurm) in [(&site.login, false), (&site.controllers[0], true)] {
        assert_eq!([0, 64030, 2001].map(|uid| is_open_to(host, uid)), [true, open_to_slurm, false]);
    }
}

fn users_are_admitted_to_login_nodes_only(site: &Site) {
    let key = site.desk.read(&format!("{FOLDER}/ada")).unwrap();
    stdout_of(&mut site.log_in("ada", &format!("umask 077; echo '{key}' >.ssh/id_ed25519")));
    let hop = |host| {
        site.log_in("ada", &format!("ssh -oBatchMode=yes -oStrictHostKeyChecking=no {host} true"))
            .output()
            .unwrap()
    };
    assert!(hop("lab-login0").status.success());
    for server in ["lab-fs", "lab-ctl0", "lab-ctl1"] {
        assert!(messages(&hop(server)).contains("Permission denied"), "{server}");
    }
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

fn a_run_without_changes_restarts_nothing(site: &Site) {
    let state = || (site.controllers[0].pids(DAEMONS), site.sim.services().secrets.clone());
    let before = state();
    assert!(before.0.len() >= 5, "{before:?}");
    let progress = site.create(&[]);
    assert!(!progress.contains("installing slurm-azbatch") && !progress.contains("formatting"), "{progress}");
    assert_eq!(state(), before);
}

fn an_update_keeps_the_node_that_a_job_is_using(site: &Site) {
    let config = site.desk.read(&format!("{FOLDER}/azbatch.toml")).unwrap();
    site.write("azbatch.toml", &config.replace("[pools.small]", "[pools.small]\nfirst_index = 1"));
    let progress = site.create(&["--only", "controllers"]);
    assert!(progress.contains("job 1 is using small-0"), "{progress}");
    assert_eq!(site.controllers[0].sh("squeue --noheader --format %T"), "RUNNING");
}

fn ada_adds_a_key_of_her_own_and_leaves_a_process(site: &Site) {
    let line = format!(
        "echo '{}' >>.ssh/authorized_keys; sleep 9999 </dev/null >/dev/null 2>&1 &",
        make_key(&site.desk, "own")
    );
    stdout_of(&mut site.log_in("ada", &line));
    site.desk.sh(&format!("cd \"{FOLDER}\"; mv own ada; mv own.pub ada.pub"));
    assert_ne!(stdout_of(&mut site.log_in("ada", "pgrep -x sleep -U ada")), "");
}

fn an_update_changes_users_and_partitions(site: &Site) {
    let key = make_key(&site.desk, "bo");
    site.configure(&format!(
        "users = [{{ name = 'bo', uid = 2002, ssh_keys = ['{key}'] }}]\n[partitions.night]\npools = ['small']"
    ));
    site.create(&[]);
    let seen =
        stdout_of(&mut site.log_in("bo", "pwd; sinfo --noheader --format %R; squeue --noheader --format %T"));
    assert_eq!(seen, "/shared/home/bo\nmain\nnight\nRUNNING");
}

fn a_removed_user_is_locked_out_and_keeps_her_files(site: &Site) {
    assert!(messages(&site.log_in("ada", "true").output().unwrap()).contains("Permission denied"));
    assert!(!site.login.succeeds(&["pgrep", "-x", "sleep", "-U", "ada", "--runstates", "S"]));
    let submission = site.login.command_as("ada", "sbatch").args(["--wrap", "true"]).output().unwrap();
    assert!(messages(&submission).contains("AssocGrpSubmitJobsLimit"), "{submission:?}");
    assert_eq!(site.file_server.sh("stat -c %U ~ada/.ssh/id_ed25519"), "ada");
}

fn a_synced_limit_holds(site: &Site) {
    let accounts = "Cluster - lab\nParent - root\nAccount - users\nAccount - tides\n\
        Parent - users\nUser - ada:GrpJobs=0:GrpSubmitJobs=0\nParent - tides\nUser - bo:MaxTRESPerJob=cpu=2\n";
    site.controllers[0].write("/root/accounts", accounts);
    site.controllers[0].sh("slurm-azbatch accounts sync /root/accounts --apply --yes");
    wait_until("slurmctld has the limit", || {
        site.login.sh("scontrol show assoc_mgr flags=assoc").contains("MaxTRESPJ=cpu=2")
    });
    let job = stdout_of(&mut site.log_in("bo", "sbatch --parsable --ntasks 8 --wrap true"));
    wait_until("the limit holds the job", || {
        site.login.sh("squeue --noheader --format %r") == "AssocMaxCpuPerJobLimit"
    });
    site.login.run(&["scancel", &job]);
}

fn the_nightly_dump_is_kept_from_users(site: &Site) {
    let primary = &site.controllers[0];
    primary.sh("systemctl is-enabled azbatch-accounting.timer && systemctl start azbatch-accounting.service");
    let modes = site.file_server.sh("cd /srv/azbatch/control; stat -c '%n %U %a' accounting accounting/*");
    assert_eq!(modes, "accounting root 700\naccounting/accounting-1.sql root 600");
}

fn new_controllers_take_over_the_state_the_munge_key_and_the_nightly_dump(site: &mut Site) {
    let secrets = site.sim.services().secrets.clone();
    stdout_of(&mut site.admin(&[
        "cluster",
        "destroy",
        "--only",
        "controllers",
        "--force",
        "--no-save",
        "--yes",
    ]));
    site.replace_controllers();
    site.create(&["--only", "controllers"]);
    assert_eq!(site.sim.services().secrets, secrets);
    assert_eq!(record_of(site, "1"), "ada|COMPLETED");
    let users = site
        .login
        .sh("sacctmgr -nP list assoc account=users,tides format=user,account,maxtres | grep -v '^|' | sort");
    assert_eq!(users, "ada|users|\nbo|tides|cpu=2", "what `accounts sync` took away is not given again");

    let job = stdout_of(&mut site.log_in("bo", "sbatch --parsable --wrap true"));
    // The primary may have been killed before it had saved any job but the first.
    assert_ne!(job, "1", "the numbering goes on");
    wait_until("the database has the new job", || record_of(site, &job) == "bo|COMPLETED");
}

fn record_of(site: &Site, job: &str) -> String {
    site.login.sh(&format!("sacct --jobs {job} --allocations --noheader --parsable2 --format user,state"))
}

fn destroy_saves_the_database_and_a_user_who_is_listed_again_can_work(site: &mut Site, ada: &str) {
    site.controllers[0].sh("sacctmgr -i add qos late");
    stdout_of(&mut site.admin(&["cluster", "destroy", "--only", "controllers", "--force", "--yes"]));
    site.replace_controllers();
    site.configure(&format!("users = [{ada}]"));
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
    wait_until("slurmdbd has begun anew", || primary.succeeds(&["sacctmgr", "list", "qos"]));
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
    let (primary, config) =
        (&site.controllers[0], site.desk.read(&format!("{FOLDER}/azbatch.toml")).unwrap());
    primary.sh("scancel --user ada");
    wait_until("ada has no association", || primary.succeeds(&["sacctmgr", "-i", "delete", "user", "ada"]));
    site.write(
        "azbatch.toml",
        &config.replace("[slurm.settings]", "[slurm.settings]\nAccountingStorageEnforce = ''"),
    );
    assert!(!site.create(&["--only", "controllers"]).contains("restoring"));
    primary.sh("mariadb -e 'DROP TABLE slurm_acct_db.azbatch_users'");
    stdout_of(&mut site.log_in("ada", "sbatch --hold --wrap true; sbatch --hold --array 1-2 --wrap true"));
    assert_eq!(primary.sh("squeue --user ada --noheader --format %a"), "(null)\n(null)");

    site.write("azbatch.toml", &config);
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
    site.configure("file_server.mount_point = '/data'");
    refuse(1, "its shared folder is /shared and cannot move");

    site.configure("");
    site.desk.sh(&format!("cd \"{FOLDER}\"; mv ours.deb right.deb; cp node.deb ours.deb"));
    refuse(2, "is azbatch-node ");
    assert!(site.controllers[0].succeeds(&["slurm-azbatch", "--version"]));
    site.desk.sh(&format!("cd \"{FOLDER}\"; mv right.deb ours.deb"));
}

fn a_changed_host_key_is_refused(site: &Site) {
    site.login.sh("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh.service");
    let output = site.admin(&["cluster", "create", "--only", "logins"]).output().unwrap();
    assert!(!output.status.success() && messages(&output).contains("host key has changed"), "{output:?}");
}
