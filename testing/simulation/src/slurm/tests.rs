//! The model against real controllers: the same steps must leave a node in the same state.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use batch_sim::VmKey;
use testbed::{Cluster, Host, Slurm as Release};

use super::{JobSpec, ModelNode, Settings, Slurmctld};
use crate::units::{minutes, seconds};
use azbatch_core::model::{Node, NodeUpdate, Power, Slurm, Time};
use azbatch_slurm::{Client, installed_release};

/// Each is played on a node of its own. The first node has a short ResumeTimeout, and
/// `timeout` powers it up and waits for that.
const STORIES: &[&str] = &[
    "drain timeout force resume",
    "up address down force drain resume",
    "drain force resume",
    "up address register drain reboot force",
    "drain undrain up address register reboot",
    "address submit drain",
    "up address register drain asap reset resume",
    "down undrain resume",
    "force up drain undrain down resume",
    "up address asap register",
    "up address register down undrain force resume",
    "up address down register resume",
    "drain force undrain resume up address register",
    "drain idle drain undrain drain force drain idle resume",
    "down idle drain resume",
];

const PATIENCE: Duration = seconds(120);
const SHORT_TIMEOUT: Duration = seconds(5);

#[test]
fn the_model_agrees_with_the_installed_slurm() {
    compare(Release::Installed);
}

#[test]
fn the_model_agrees_with_the_main_slurm() {
    compare(Release::main());
}

fn compare(release: Release) {
    let last = STORIES.len() - 1;
    let conf = format!(
        "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=6000\nSuspendTimeout=6000\n\
         ResumeTimeout={}\nReturnToService=1\nPrivateData=cloud\n\
         SlurmctldParameters=cloud_reg_addrs,enable_configless,idle_on_node_suspend,power_save_interval=1\n\
         NodeName=n-[0-{last}] State=CLOUD CPUs=1\nPartitionName=short Nodes=n-0\n\
         PartitionName=p Nodes=n-[1-{last}] ResumeTimeout=6000 Default=YES\n",
        SHORT_TIMEOUT.as_secs()
    );
    let cluster = Cluster::plain(release).slurm_conf(&conf).start();
    let year = cluster.head().within(|| installed_release(None)).unwrap().0;
    std::thread::scope(|scope| {
        for (number, story) in STORIES.iter().enumerate() {
            let mut twins = Twins::new(&cluster, number as u8, year > 22);
            scope.spawn(move || story.split(' ').for_each(|step| twins.play(story, step)));
        }
    });
}

/// One real node, and its model.
struct Twins<'a> {
    cluster: &'a Cluster,
    model: Slurmctld,
    name: String,
    address: [u8; 4],
    machine: Option<Host>,
}

impl<'a> Twins<'a> {
    fn new(cluster: &'a Cluster, number: u8, keeps_reasons: bool) -> Twins<'a> {
        let settings = Settings {
            suspend_time: minutes(100),
            resume_timeout: minutes(10),
            suspend_timeout: minutes(100),
            configuring: Duration::ZERO,
            keeps_reasons,
            exempts_drained: false,
        };
        let name = format!("n-{number}");
        let node = ModelNode {
            name: name.clone(),
            shown: Node { cpus: 1, ..Node::default() },
            ..ModelNode::default()
        };
        let model = Slurmctld::new(settings, vec![node], Time(0));
        Twins { cluster, model, name, address: [10, 1, 0, number + 1], machine: None }
    }

    fn play(&mut self, story: &str, step: &str) {
        let pause = if step == "timeout" { self.model.settings.resume_timeout * 2 } else { seconds(5) };
        match step {
            "submit" => {
                self.cluster.sbatch(&["--nodelist", &self.name], "true");
                self.model.submit(JobSpec {
                    nodes: 1,
                    cpus: 1,
                    runtime: pause,
                    requeueable: true,
                    constraint: None,
                });
            }

            "register" | "reboot" => {
                self.machine = None;
                // Slurm tells a new boot by whole seconds since it asked for one, or last heard from the node.
                std::thread::sleep(seconds(3));
                self.machine = Some(self.cluster.start_node(&self.name, self.address));
                self.model.register(0, VmKey(0), self.address.into());
            }
            _ => {
                let (names, update) = ([self.name.clone()], update(step, self.address.into()));
                let real = self.cluster.head().within(|| Client::default().update_nodes(&names, &update));
                let model = self.model.update_nodes(&names, &update);
                assert_eq!(real.is_ok(), model.is_ok(), "`{story}` at {step}: {real:?}");
            }
        }
        let end = self.model.now + pause;
        while let Some(next) = self.model.next_event().filter(|next| *next <= end) {
            self.model.now = next;
            self.model.pass();
        }
        let (expected, began) = (essentials(self.model.nodes[0].view()), Instant::now());
        let real = || {
            essentials(self.cluster.head().within(|| Client::default().nodes()).unwrap()[&self.name].clone())
        };
        let mut shown = real();
        while shown != expected && began.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(300));
            shown = real();
        }
        assert_eq!(shown, expected, "`{story}` after {step}");
    }
}

fn update(step: &str, address: IpAddr) -> NodeUpdate {
    match step {
        "address" => NodeUpdate::SetAddresses(vec![address]),
        "reset" => NodeUpdate::ResetAddress,
        "drain" => NodeUpdate::Drain("drained".to_owned()),
        "undrain" => NodeUpdate::Undrain,
        "idle" => NodeUpdate::Idle,
        "down" => NodeUpdate::Down("downed".to_owned()),
        "resume" => NodeUpdate::Resume,
        "up" | "timeout" => NodeUpdate::PowerUp,
        "asap" => NodeUpdate::PowerDownWhenIdle,
        "force" => NodeUpdate::PowerDownForce,
        _ => panic!("there is no step {step}"),
    }
}

fn essentials(node: Node) -> String {
    let Node { power, activity, drained, power_down_pending, address, reason, .. } = node;
    // On a live node the flag comes and goes with each ping.
    let stranded = power == Power::Off && node.not_responding;
    format!(
        "{power:?} {activity:?} drained={drained} pending={power_down_pending} {stranded} {address:?} {reason:?}"
    )
}
