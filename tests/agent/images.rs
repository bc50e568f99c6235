//! Images that come with something in the way.

use std::fs::File;
use std::process::Child;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use testbed::{Slurm, stdout_of, wait_until};

use crate::rig::Rig;

fn runs_a_job(rig: &Rig) {
    rig.cluster.wait_for_job(rig.cluster.sbatch(&["--nodelist=a-0"], "true"), "COMPLETED");
}

fn start_in_background(rig: &Rig, options: &[&str]) -> Child {
    let log = File::create(rig.vm.log_dir().join("start-task.log")).unwrap();
    rig.start_task(options).stderr(log).spawn().unwrap()
}

fn has_said(rig: &Rig, words: &str) -> bool {
    rig.vm.read("/var/log/start-task.log").is_some_and(|log| log.contains(words))
}

/// Takes the lock that apt and dpkg take, until the file is dropped.
fn lock(rig: &Rig, path: &str) -> File {
    let file = rig.vm.within(|| File::create(path).unwrap());
    let whole = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&whole)).unwrap();
    file
}

/// As on Ubuntu's HPC image, the distribution's Slurm is barred, and a repository has SchedMD's packages.
const AS_HPC_IMAGE: &str = r#"
    printf 'Package: slurm-smd*\nPin: version *\nPin-Priority: 990\n\n' >/etc/apt/preferences.d/slurm
    printf 'Package: slurm*\nPin: origin ""\nPin-Priority: -1\n' >>/etc/apt/preferences.d/slurm
    mkdir /var/local/smd; cd /var/local/smd
    for version in 25.11.1-1 26.05.2-1; do for name in slurm-smd-slurmd slurm-smd-client; do
        mkdir -p tree/DEBIAN
        printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: a\nDescription: b\n' $name $version |
            tee tree/DEBIAN/control >>Packages
        dpkg-deb --build tree $name$version.deb
        printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $name$version.deb $(wc -c <$name$version.deb) \
            $(sha256sum $name$version.deb | cut -c-64) >>Packages
    done; done
    echo 'deb [trusted=yes] file:/var/local/smd ./' >/etc/apt/sources.list.d/slurm.list"#;

#[test]
fn an_image_that_bars_slurm_and_whose_apt_is_busy_gets_the_controllers_slurm_and_runs_a_job() {
    let rig = Rig::mixed(Slurm::Trixie, Slurm::Bare);
    assert!(!rig.vm.succeeds(&["sh", "-c", "command -v slurmd || command -v munged || command -v nft"]));
    rig.vm.sh(AS_HPC_IMAGE);
    rig.vm.sh("apt-cache policy slurmd | grep 'Candidate: (none)'; rm /var/lib/apt/lists/*Packages*");
    let paths = ["/var/lib/apt/lists/lock", "/var/lib/dpkg/lock-frontend", "/var/cache/apt/archives/lock"];
    let locks = paths.map(|path| lock(&rig, path));
    let mut start_task = start_in_background(&rig, &["--slurm-version", "24.11"]);
    for (path, lock) in paths.into_iter().zip(locks) {
        wait_until(&format!("it waits for {path}"), || has_said(&rig, &format!("Could not get lock {path}")));
        drop(lock);
    }
    assert!(start_task.wait().unwrap().success());
    assert!(!has_said(&rig, "trying again"), "a lock is no failure");
    assert_eq!(rig.vm.run(&["id", "-u", "slurm"]), rig.cluster.run(&["id", "-u", "slurm"]));
    rig.bind("a-0", "10.1.0.7");
    rig.announce_until_registered("a-0");
    runs_a_job(&rig);
}

#[test]
fn a_controller_that_is_newer_than_the_distributions_slurm_gets_schedmds_packages_of_its_release() {
    let rig = Rig::mixed(Slurm::Trixie, Slurm::Bare);
    rig.vm.sh(AS_HPC_IMAGE);
    // These packages are empty.
    rig.assert_fails(&mut rig.start_task(&["--slurm-version", "25.11"]), &["there is no slurmd"]);
    assert_eq!(
        rig.vm.sh("dpkg-query -W 'slurm-smd-*'"),
        "slurm-smd-client\t25.11.1-1\nslurm-smd-slurmd\t25.11.1-1"
    );
}

#[test]
fn waagent_has_stopped_watching_the_host_name_before_it_changes() {
    let rig = Rig::new(Slurm::main());
    rig.vm.write(
        "/etc/waagent.conf",
        "Provisioning.MonitorHostName=y\nProvisioning.MonitorHostNamePeriod=60\n",
    );
    // Like waagent, it is a daemon that keeps a worker running, which reads the file as it starts.
    let waagent = r#"#!/bin/sh
        if [ $1 = -daemon ]; then while :; do $0 -run-exthandlers; done; fi
        head -n 1 /etc/waagent.conf >>/run/read
        while sleep 0.2; do :; done"#;
    rig.vm.write_with_mode("/usr/sbin/waagent", waagent, 0o755);
    rig.vm.sh("setsid --fork waagent -daemon >/dev/null 2>&1");
    let read = || rig.vm.sh("cut -d= -f2 /run/read | xargs");
    wait_until("it has started", || read() == "y");
    stdout_of(&mut rig.start_task(&[]));
    wait_until("it has read the file again", || read() == "y n");
    rig.join(&[]);
    assert_eq!(read(), "y n");
    assert!(rig.vm.read("/etc/waagent.conf").unwrap().ends_with("Period=60\n"));
}
