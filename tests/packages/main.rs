//! The packages that `make test-packages` has built, on clean machines.

mod cargo_install;
mod contents;
mod life_cycle;
mod static_programs;

use std::path::{Path, PathBuf};
use std::{env, fs};

use testbed::{Host, Network, Slurm};

const PROGRAMS: [&str; 7] = [
    "/usr/bin/slurm-azbatch",
    "/usr/libexec/slurm-azbatch/gen-conf",
    "/usr/libexec/slurm-azbatch/node-agent",
    "/usr/libexec/slurm-azbatch/resume",
    "/usr/libexec/slurm-azbatch/resume-fail",
    "/usr/libexec/slurm-azbatch/prolog",
    "/usr/libexec/slurm-azbatch/suspend",
];

const ONE_POOL: &str = "
    [pools.a]
    max_nodes = 2
    vm_size = 'Standard_F8s_v2'
    [partitions.p]
    pools = ['a']
    default = true";

/// The file of a package. `release` is `current`, or `next` for the same programs under a higher version.
fn package(release: &str, name: &str, extension: &str) -> PathBuf {
    let folder = env::var_os("PACKAGES").expect("run this test with `make test-packages`");
    let mut files =
        fs::read_dir(Path::new(&folder).join(release)).unwrap().map(|entry| entry.unwrap().path());
    let is_wanted = |file: &str| file.starts_with(name) && file.ends_with(extension);
    files.find(|path| is_wanted(&path.file_name().unwrap().to_string_lossy())).expect("the package was built")
}

/// Copies a package to where every host sees it, and returns its path there.
fn share(network: &Network, package: &Path) -> String {
    let name = package.file_name().unwrap().to_string_lossy();
    fs::copy(package, network.shared_dir().join(&*name)).unwrap();
    format!("/shared/{name}")
}

/// A machine on its own, with the current packages of one format in `/shared`.
struct Machine {
    host: Host,
    controller_package: String,
    node_package: String,
    _network: Network,
}

impl Machine {
    fn boot(image: Slurm, extension: &str) -> Machine {
        let network = Network::new(None);
        let [controller_package, node_package] = ["slurm-azbatch", "azbatch-node"]
            .map(|name| share(&network, &package("current", name, extension)));
        let host = network.boot(image, "head", [10, 0, 0, 4]);
        Machine { host, controller_package, node_package, _network: network }
    }

    fn with_deb(image: Slurm) -> Machine {
        let machine = Machine::boot(image, ".deb");
        machine.host.run(&["dpkg", "--install", &machine.controller_package]);
        machine
    }
}
