//! Who may log in to a node, with real sshd and PAM.

use testbed::{Slurm, stdout_of, wait_until};

use crate::rig::Rig;

const USERS: [&str; 4] = ["ada", "bo", "boss", "batch"];

/// Those of [`USERS`] whom sshd admits.
fn admitted(rig: &Rig) -> Vec<&'static str> {
    let ssh = "ssh -i /root/key -o BatchMode=yes -o StrictHostKeyChecking=no";
    USERS
        .into_iter()
        .filter(|user| rig.vm.succeeds(&["sh", "-c", &format!("{ssh} {user}@127.0.0.1 true")]))
        .collect()
}

#[test]
fn a_node_admits_its_administrators_always_and_a_user_only_during_their_job() {
    let rig = Rig::mixed(Slurm::Trixie, Slurm::Bare);
    // `boss` comes with the image, and `batch` is what Batch adds for a remote login as an administrator.
    rig.vm.sh("ssh-keygen -q -t ed25519 -N '' -f /root/key; install -m 644 /root/key.pub /etc/ssh/everyones
         useradd -p '*' boss; useradd -p '*' -G sudo batch
         mkdir -p /run/sshd
         /usr/sbin/sshd -o PerSourcePenalties=no -o AuthorizedKeysFile=/etc/ssh/everyones -E /var/log/sshd.log");
    rig.cluster.run(&["useradd", "--uid", "2001", "ada"]);
    let users =
        ["--user", "ada:2001:2001:/tmp", "--user", "bo:2002:2002:/tmp", "--users-file", "/shared/users"];
    rig.vm.write("/shared/users", "ada\nbo\n");

    // Without `admins`, accounts that we did not add are the site's own business.
    stdout_of(&mut rig.start_task(&users));
    assert_eq!(admitted(&rig), ["boss", "batch"]);
    rig.join(&[&users[..], &["--admin", "bo"]].concat());
    assert_eq!(admitted(&rig), ["bo", "batch"]);

    let sbatch = ["sbatch", "--parsable", "--nodelist=a-0", "--output=/dev/null", "--wrap=sleep 600"];
    let job = rig.cluster.head().run_as("ada", &sbatch);
    rig.cluster.wait_for_job(job.parse().unwrap(), "RUNNING");
    assert_eq!(admitted(&rig), ["ada", "bo", "batch"]);
    rig.vm.write("/shared/users", "bo\n");
    assert_eq!(admitted(&rig), ["bo", "batch"]);
    rig.vm.write("/shared/users", "ada\nbo\n");
    rig.cluster.run(&["scancel", &job]);
    wait_until("ada is refused again", || admitted(&rig) == ["bo", "batch"]);

    rig.cluster.stop_slurmctld();
    rig.vm.run(&["umount", "--lazy", crate::rig::AGENT]);
    assert_eq!(admitted(&rig), ["bo"], "an administrator needs neither Slurm nor the agent");
}
