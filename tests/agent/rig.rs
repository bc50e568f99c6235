//! A controller with cloud nodes and no reconciler: each test plays that part by hand.

use std::net::UdpSocket;
use std::process::{Command, Output};

use testbed::{Cluster, Host, MUNGE_KEY, Slurm, binaries, stdout_of, wait_for, wait_until};

use crate::stand_in::StandIn;

pub const AGENT: &str = "/usr/libexec/slurm-azbatch/node-agent";
pub const UNIT: &str = "/etc/systemd/system/azbatch-node.service";
pub const EVENTS: &str = "/metadata/scheduledevents";

const SLURM_CONF: &str = "
    ResumeProgram=/bin/true
    SuspendProgram=/bin/true
    SuspendTime=3600
    SuspendTimeout=3600
    ResumeTimeout=3600
    ResumeRate=0
    SuspendRate=0
    ReturnToService=1
    TreeWidth=65533
    PrivateData=cloud
    MaxNodeCount=300
    GresTypes=gpu
    NodeName=g-0 State=CLOUD CPUs=4 Gres=gpu:2
    SlurmctldParameters=enable_configless,power_save_interval=1
    NodeName=a-[0-1] State=CLOUD CPUs=4
    NodeName=off-[0-199] State=CLOUD CPUs=1
    PartitionName=p Nodes=ALL Default=YES";

pub struct Rig {
    pub vm: Host,
    pub metadata: StandIn,
    _metadata_host: Host,
    pub cluster: Cluster,
}

impl Rig {
    pub fn new(slurm: Slurm) -> Rig {
        Rig::mixed(slurm, slurm)
    }

    /// The VM boots first, as a warm one does, so Slurm ignores its slurmd unless that reports a boot.
    pub fn mixed(controller: Slurm, vm: Slurm) -> Rig {
        let cluster = Cluster::plain(controller)
            .binaries(binaries!())
            .slurm_conf(SLURM_CONF)
            .file("/etc/slurm/gres.conf", "NodeName=g-0 Name=gpu File=/dev/null,/dev/absent\n")
            .start();
        let metadata_host = cluster.network().boot(Slurm::main(), "metadata", [10, 0, 0, 9]);
        let metadata = StandIn::on(&metadata_host, "10.0.0.9");
        metadata.serve(EVENTS, r#"{"DocumentIncarnation": 1, "Events": []}"#);
        let vm = cluster.network().boot(vm, "anonymous", [10, 1, 0, 7]);
        Rig { vm, metadata, _metadata_host: metadata_host, cluster }
    }

    /// `node-agent start`, which still lacks a munge key.
    pub fn keyless_start_task(&self) -> Command {
        self.add_start_words(self.vm.command(AGENT))
    }

    /// The whole start task, run by another program.
    pub fn start_task_under(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = self.vm.command(program);
        command.args(arguments).arg(AGENT);
        let mut command = self.add_start_words(command);
        command.args(["--munge-key-file", MUNGE_KEY]);
        command
    }

    fn add_start_words(&self, mut command: Command) -> Command {
        command.args(["start", "--cluster", "demo", "--controller", "head(10.0.0.4)"]);
        command.args(["--metadata-url", &self.metadata.url()]);
        command
    }

    pub fn start_task(&self, options: &[&str]) -> Command {
        let mut command = self.keyless_start_task();
        command.args(["--munge-key-file", MUNGE_KEY]).args(options);
        command
    }

    /// Runs the start task, and returns once the VM is the node a-0.
    pub fn join(&self, options: &[&str]) {
        stdout_of(&mut self.start_task(options));
        self.bind("a-0", "10.1.0.7");
        self.announce_until_registered("a-0");
    }

    /// Boots another VM, and returns once it is the node `name`.
    pub fn join_another(&self, slurm: Slurm, name: &str, address: [u8; 4]) -> Host {
        let vm = self.cluster.network().boot(slurm, "another", address);
        stdout_of(self.add_start_words(vm.command(AGENT)).args(["--munge-key-file", MUNGE_KEY]));
        self.bind(name, &vm.address().to_string());
        wait_until(&format!("{name} has registered"), || {
            self.announce_to(&vm, name);
            !self.cluster.node(name).is("POWERING_UP")
        });
        vm
    }

    pub fn update(&self, name: &str, changes: &[&str]) {
        self.cluster.run(&[&["scontrol", "update", &format!("NodeName={name}")], changes].concat());
    }

    pub fn bind(&self, name: &str, address: &str) {
        self.update(name, &["State=POWER_UP"]);
        self.cluster.wait_for_node(name, "POWERING_UP");
        self.update(name, &[&format!("NodeAddr={address}")]);
    }

    pub fn announce(&self, name: &str) {
        self.announce_to(&self.vm, name);
    }

    fn announce_to(&self, vm: &Host, name: &str) {
        let socket = self.cluster.head().on_network(|| UdpSocket::bind("10.0.0.4:0").unwrap());
        socket.send_to(format!("azbatch1 {name}\n").as_bytes(), (vm.address(), 6816)).unwrap();
    }

    pub fn announce_until_registered(&self, name: &str) {
        wait_until(&format!("{name} has registered"), || {
            self.announce(name);
            !self.cluster.node(name).is("POWERING_UP")
        });
    }

    /// Submits a job to a-0, and returns once its script has printed `started`.
    pub fn start_job(&self, script: &str) -> u32 {
        let job = self.cluster.sbatch(&["--nodelist=a-0"], script);
        wait_until("the job has started", || self.cluster.job_output(job).contains("started"));
        job
    }

    pub fn slurmd_pids(&self) -> Vec<u32> {
        self.vm.pids("^/usr/sbin/slurmd -D")
    }

    /// Waits for a slurmd other than `earlier`, and returns its id and its command line.
    pub fn next_slurmd(&self, earlier: Option<u32>) -> (u32, String) {
        wait_for("a new slurmd runs", || {
            let pid = self.vm.read("/run/azbatch-node/slurmd.pid")?.parse().ok()?;
            let arguments = self.vm.read(&format!("/proc/{pid}/cmdline")).filter(|_| Some(pid) != earlier)?;
            Some((pid, arguments.replace('\0', " ").trim().to_owned()))
        })
    }

    pub fn service_log(&self) -> String {
        self.vm.read("/var/log/units/azbatch-node.service.log").unwrap_or_default()
    }

    /// Checks that a start task fails with every one of `words`, and leaves nothing that could start slurmd.
    #[track_caller]
    pub fn assert_fails(&self, start_task: &mut Command, words: &[&str]) {
        let Output { status, stderr, .. } = start_task.output().unwrap();
        let stderr = String::from_utf8_lossy(&stderr);
        assert_eq!(status.code(), Some(1), "{stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "expected {words:?} in:\n{stderr}");
        assert_eq!(self.vm.read(UNIT), None);
        assert!(self.vm.pids("^[^ ]*(slurmd|node-agent) ").is_empty());
    }
}
