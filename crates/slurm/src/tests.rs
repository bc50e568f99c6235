//! The client against real controllers.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use testbed::{Cluster, Slurm as Release, stdout_of, wait_for, wait_until};

use super::{Client, installed_release};
use azbatch_core::hostlist::expand;
use azbatch_core::model::{Activity, Clock, JobState, JobUpdate, NO_ADDRESS, Node, NodeUpdate, Power, Slurm};
use azbatch_sys::clock::SystemClock;

const CONF: &str = "\
ResumeProgram=/bin/true
SuspendProgram=/bin/true
SuspendTime=6000
ResumeTimeout=6000
SuspendTimeout=6000
PrivateData=cloud
SlurmctldParameters=power_save_interval=1
SelectType=select/cons_tres
MaxNodeCount=2000
GresTypes=gpu
NodeName=a-[0-3] State=CLOUD CPUs=8 RealMemory=1000 Features=x,y Gres=gpu:a100:2
NodeName=b-[0-1199] State=CLOUD CPUs=1
PartitionName=p Nodes=a-[0-3] Default=YES
PartitionName=q Nodes=a-[0-3] Hidden=YES
";

#[test]
fn the_client_reads_and_drives_the_installed_slurm() {
    exercise(Release::Installed);
}

#[test]
fn the_client_reads_and_drives_the_main_slurm() {
    exercise(Release::main());
}

fn exercise(release: Release) {
    let cluster = Cluster::plain(release).slurm_conf(CONF).start();
    let client = Client::default();
    cluster.head().within(|| {
        assert_eq!(client.cluster_name().unwrap(), "demo");
        every_node_is_listed_and_updated(&client);
        free_text_forges_no_node(&client);
        a_job_is_followed_through_a_requeue(&client);
    });
    cluster.stop_slurmctld();
    cluster.sh("sed -i 's/^MessageTimeout=.*/MessageTimeout=1/' /etc/slurm/slurm.conf");
    cluster.head().within(|| {
        assert!(client.nodes().is_err());
        assert!(client.jobs().is_err());

        let version = run(&["sinfo", "--version"]);
        std::fs::write("/etc/slurm/slurm.conf", "").unwrap();
        let installed = installed_release(None).unwrap();
        assert!(version.contains(&format!(" {installed}.")), "{version}");
    });
}

fn run(words: &[&str]) -> String {
    stdout_of(Client::default().command(words[0]).unwrap().args(&words[1..]))
}

fn update(client: &Client, list: &str, update: NodeUpdate) {
    client.update_nodes(&expand(list).unwrap(), &update).unwrap();
}

fn node(client: &Client, name: &str) -> Node {
    client.nodes().unwrap().remove(name).unwrap()
}

fn every_node_is_listed_and_updated(client: &Client) {
    let (features, partitions) = ("x,y".into(), "p,q".into());
    let expected =
        Node { cpus: 8, memory_mib: 1000, gpus: 2, cloud: true, features, partitions, ..Node::default() };
    assert_eq!(node(client, "a-0"), expected);

    run(&["scontrol", "create", "NodeName=d-1", "State=CLOUD", "CPUs=2"]);
    assert!(node(client, "d-1").dynamic_cloud);

    // Out of order, and more than one call takes.
    let names: Vec<_> = expand("b-[600-1199,0-599]").unwrap();
    let addresses: Vec<IpAddr> = (0..1200).map(|index| Ipv4Addr::from(0x7f01_0001 + index).into()).collect();
    client.update_nodes(&names, &NodeUpdate::SetAddresses(addresses.clone())).unwrap();
    let nodes = client.nodes().unwrap();
    assert!(names.iter().zip(addresses).all(|(name, address)| nodes[name].address == Some(address)));
    client.update_nodes(&names, &NodeUpdate::ResetAddress).unwrap();
    assert!(run(&["scontrol", "show", "node", "b-7"]).contains("NodeAddr=b-7 "));
    assert!(client.nodes().unwrap().values().all(|node| node.address.is_none()));

    let error = client.update_nodes(&["nowhere".into()], &NodeUpdate::Undrain).unwrap_err();
    assert!(format!("{error:#}").contains("Invalid node name"), "{error:#}");
}

fn free_text_forges_no_node(client: &Client) {
    let mut before = client.nodes().unwrap();
    before.get_mut("a-1").unwrap().comment = Some("x".into());
    let forgery = "x\n   Reason=azbatch: no\n\nNodeName=a-2\n   State=DOWN\n\nNodeName=a-0\n   State=DOWN";
    run(&["scontrol", "update", "NodeName=a-1", &format!("Comment={forgery}")]);
    assert!(client.nodes().unwrap() == before);

    let reason = "\"azbatch\": State=DOWN [root@1] \"ü\"";
    update(client, "a-3", NodeUpdate::Drain(reason.into()));
    let drained = node(client, "a-3");
    assert_eq!(
        (drained.drained, drained.activity, drained.reason),
        (true, Activity::Idle, Some(reason.into()))
    );
    update(client, "a-3", NodeUpdate::Drain("two\nlines".into()));
    assert_eq!(node(client, "a-3").reason.unwrap(), "two lines");
    update(client, "a-3", NodeUpdate::Undrain);
    assert!(!node(client, "a-3").drained);
}

fn a_job_is_followed_through_a_requeue(client: &Client) {
    assert_eq!(client.jobs().unwrap(), []);
    update(client, "a-[0-1]", NodeUpdate::SetAddresses(vec![NO_ADDRESS; 2]));
    let name = "x|~\n99|RUNNING|\n\n";
    let options = ["--parsable", "--job-name", name, "--nodelist=a-[0-1]", "--nodes=2", "--wrap=true"];
    let id: u32 = run(&[&["sbatch"], &options[..]].concat()).parse().unwrap();
    let job_in = |state| {
        wait_for(&format!("the job is {state:?}"), || {
            let [job] = <[_; 1]>::try_from(client.jobs().unwrap()).unwrap();
            (job.state == state).then_some(job)
        })
    };
    let job = job_in(JobState::Configuring);
    assert_eq!((job.id, &*job.name, &*job.user, &*job.partition), (id, name, "root", "p"));
    assert_eq!((job.nodes, job.requeueable, job.ended), (expand("a-[0-1]").unwrap(), true, None));
    assert!(job.submitted <= job.started.unwrap() && job.started.unwrap() <= SystemClock.now());
    assert!(SystemClock.now().since(job.submitted) < Duration::from_secs(900));
    wait_until("the nodes power up", || node(client, "a-0").power == Power::PoweringUp);
    assert_eq!((node(client, "a-0").activity, node(client, "a-0").address), (Activity::Busy, None));

    update(client, "a-[0-1]", NodeUpdate::Down("azbatch: sold out".into()));
    update(client, "a-[0-1]", NodeUpdate::PowerDownForce);
    let job = job_in(JobState::Pending);
    assert_eq!((job.restarts, job.started, job.nodes), (1, None, vec![]));
    wait_until("the nodes power down", || node(client, "a-0").power == Power::PoweringDown);

    // A job that is gone must not keep the rest of a list from being updated.
    for change in [JobUpdate::StartNow, JobUpdate::AdminComment("azbatch: a=b \"c\"".into()), JobUpdate::Hold]
    {
        let error = client.update_jobs(&["999999".into(), id.to_string()], &change).unwrap_err();
        assert!(format!("{error:#}").contains("Invalid job id"), "{error:#}");
    }
    let job = job_in(JobState::Pending);
    assert_eq!((&*job.admin_comment, &*job.reason), ("azbatch: a=b \"c\"", "JobHeldUser"));
    run(&["scancel", &id.to_string()]);
    assert!(job_in(JobState::Ended).ended.is_some());

    update(client, "a-0", NodeUpdate::Resume);
    wait_until("the node is off", || node(client, "a-0").power == Power::Off);
    update(client, "a-0", NodeUpdate::PowerUp);
    wait_until("the node powers up", || node(client, "a-0").power == Power::PoweringUp);
    update(client, "a-0", NodeUpdate::PowerDownWhenIdle);
    let leaving = node(client, "a-0");
    assert!(leaving.power_down_pending || leaving.power == Power::PoweringDown, "{leaving:?}");
}
