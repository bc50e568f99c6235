//! Describing a cluster, and starting it.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use batch_sim::{PoolSpec, Switches, Timing};

use super::{BACKUP, Cluster, HEAD, STATE_DIR};
use crate::azure::{self, Azure};
use crate::image::{Binaries, Slurm};
use crate::network::Network;
use crate::{daemons, slurm_conf};

/// Describes a [`Cluster`] before it starts.
#[must_use]
pub struct Builder {
    slurm: Slurm,
    binaries: Option<Binaries>,
    /// The command that installs a package, and the package.
    package: Option<(String, Vec<u8>)>,
    slurm_conf: String,
    files: Vec<(String, String)>,
    accounting: bool,
    backup: bool,
    small_state_dir: bool,
    azure: Option<azure::Options>,
}

impl Cluster {
    /// Slurm and the product on a simulated Azure, set up as an administrator would: `gen-conf`,
    /// then slurmctld, then `pool attach`. Give it pools and partitions with [`Builder::config`].
    pub fn builder(slurm: Slurm, binaries: Binaries) -> Builder {
        Builder { azure: Some(azure::Options::default()), ..Self::plain(slurm).binaries(binaries) }
    }

    /// Like [`builder`](Self::builder), but the controllers get the product by running `install` on
    /// `package`, and VMs do not get it at all.
    pub fn packaged(slurm: Slurm, install: &str, package: &Path) -> Builder {
        let package = Some((install.to_owned(), fs::read(package).expect("the package has been built")));
        Builder { azure: Some(azure::Options::default()), package, ..Self::plain(slurm) }
    }

    /// Slurm alone. Give it nodes and partitions with [`Builder::slurm_conf`].
    pub fn plain(slurm: Slurm) -> Builder {
        Builder {
            slurm,
            binaries: None,
            package: None,
            slurm_conf: slurm_conf::TEST_HOSTS.to_owned(),
            files: Vec::new(),
            accounting: false,
            backup: false,
            small_state_dir: false,
            azure: None,
        }
    }
}

impl Builder {
    /// The text of azbatch.toml, which may leave out `cluster`, `controllers`, `[agent]`, and the keys
    /// of `[batch.*]`. The simulator gets an account for each `[batch.*]` table, and a pool for each
    /// `[pools.*]` table that has a `vm_size`.
    pub fn config(mut self, toml: &str) -> Self {
        toml.clone_into(&mut self.azure().config);
        self
    }

    /// Adds a pool to the simulator's first account, in place of any that the config implies.
    pub fn pool(mut self, spec: PoolSpec) -> Self {
        self.azure().pools.push((String::new(), spec));
        self
    }

    pub fn switches(mut self, switches: Switches) -> Self {
        self.azure().switches = switches;
        self
    }

    /// How long Azure takes over each step. By default, no time.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.azure().timing = timing;
        self
    }

    /// VMs go through their states and get addresses, but run nothing, so no node registers.
    pub fn hollow_vms(mut self) -> Self {
        self.azure().hollow = true;
        self
    }

    /// Adds lines to slurm.conf, each in place of any other setting of its key. The product does
    /// not see them, so on a cluster that has a [`config`](Self::config), set its keys instead.
    pub fn slurm_conf(mut self, lines: &str) -> Self {
        self.slurm_conf = slurm_conf::overlay(&self.slurm_conf, lines);
        self
    }

    /// Puts a file on the controllers before anything starts. One that begins with `#!` is executable.
    pub fn file(mut self, path: &str, text: &str) -> Self {
        self.files.push((path.to_owned(), text.to_owned()));
        self
    }

    /// Installs the product's programs on a [plain](Cluster::plain) cluster.
    pub fn binaries(mut self, binaries: Binaries) -> Self {
        self.binaries = Some(binaries);
        self
    }

    /// Runs MariaDB and slurmdbd too.
    pub fn accounting(mut self) -> Self {
        self.accounting = true;
        self.slurm_conf(slurm_conf::ACCOUNTING)
    }

    /// Adds the controller `backup` at 10.0.0.5, which shares Slurm's state and `state_dir`.
    pub fn backup_controller(mut self) -> Self {
        self.backup = true;
        self.slurm_conf("StateSaveLocation=/shared/slurmctld")
    }

    /// Puts `state_dir` on a file system of 1 MiB, for [`Cluster::fill_state_dir`]. Slurm's state is elsewhere.
    pub fn small_state_dir(mut self) -> Self {
        self.small_state_dir = true;
        self.slurm_conf("StateSaveLocation=/shared/slurmctld")
    }

    /// Returns once slurmctld answers.
    pub fn start(self) -> Cluster {
        let network = Arc::new(Network::new(self.binaries));
        let head = network.boot(self.slurm, "head", HEAD);
        let backup = self.backup.then(|| network.boot(self.slurm, "backup", BACKUP));
        daemons::make_munge_key(&head);
        let config = self.azure.as_ref().map(|options| options.config.clone());
        let azure = self.azure.map(|options| Azure::start(options, &network, self.slurm, &head));
        let (slurm, site_settings) = (self.slurm, self.slurm_conf);
        let mut cluster = Cluster { slurm, site_settings, azure, head, backup, database: None, network };

        let state = if self.small_state_dir { "-t tmpfs -o size=1m state" } else { "--bind /shared/state" };
        for controller in cluster.controllers() {
            daemons::start_munge(controller);
            if let Some((install, package)) = &self.package {
                controller.write("/tmp/package", package);
                controller.sh(&format!("{install} /tmp/package"));
            }
            controller.sh(&format!(
                "mkdir -p /shared/state {STATE_DIR}; mount {state} {STATE_DIR}
                 chown slurm: {STATE_DIR}; chmod 755 {STATE_DIR}"
            ));
            for (path, text) in &self.files {
                controller.write_with_mode(path, text, if text.starts_with("#!") { 0o755 } else { 0o644 });
            }
        }
        cluster.introduce_controllers();
        match &config {
            Some(config) => {
                cluster.write_config(config);
                cluster.generate_slurm_conf();
            }
            None => cluster.install_slurm_conf(&slurm_conf::minimal(&cluster.controller_names())),
        }

        cluster.database =
            self.accounting.then(|| daemons::start_accounting(&cluster.network, &cluster.head));
        cluster.start_slurmctld();
        cluster.backup.iter().for_each(daemons::start_slurmctld);
        if cluster.azure.as_ref().is_some_and(|azure| !azure.hollow) {
            cluster.run(&["slurm-azbatch", "pool", "attach"]);
        }
        cluster
    }

    fn azure(&mut self) -> &mut azure::Options {
        self.azure.as_mut().expect("a plain cluster has no Azure: use Cluster::builder")
    }
}
