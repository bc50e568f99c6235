//! Histories for the reports' tests. Times are in minutes.

use azbatch_core::model::event::{Event, EventKind, JobRun, VmRef};
use azbatch_core::model::{JobId, Priority, Time};

pub fn minute(minute: i64) -> Time {
    Time(minute * 60_000)
}

#[derive(Default)]
pub struct Script(Vec<Event>);

/// A VM's id is its pool's name and then the minute of its allocation: `a10`.
pub fn vm(id: &str) -> VmRef {
    let (pool, allocated) = id.split_at(1);
    VmRef { pool: pool.into(), id: id.into(), allocated: Some(minute(allocated.parse().unwrap())) }
}

impl Script {
    pub fn at(&mut self, at: i64, what: EventKind) -> &mut Script {
        self.0.push(Event { at: minute(at), kind: what });
        self
    }

    pub fn requested(&mut self, at: i64, node: &str, job: JobId) -> &mut Script {
        self.at(
            at,
            EventKind::Requested {
                pool: node[..1].into(),
                nodes: vec![node.into()],
                job: Some(job),
                submitted: None,
            },
        )
    }

    pub fn appeared(&mut self, id: &str) -> &mut Script {
        let priority = if id.starts_with('a') { Priority::Spot } else { Priority::Dedicated };
        self.at(
            id[1..].parse().unwrap(),
            EventKind::VmAppeared { vm: vm(id), size: "Standard_F8s_v2".into(), priority, batch_pool: None },
        )
    }

    pub fn ready(&mut self, at: i64, id: &str) -> &mut Script {
        self.at(at, EventKind::VmReady { vm: vm(id) })
    }

    /// Makes it a node with 8 CPUs, 16 GiB and 2 GPUs.
    pub fn serves(&mut self, at: i64, id: &str, node: &str) -> &mut Script {
        self.at(
            at,
            EventKind::Bound {
                vm: vm(id),
                node: node.into(),
                address: None,
                cpus: 8,
                memory_mib: 16384,
                gpus: 2,
            },
        );
        self.at(at, EventKind::Registered { vm: vm(id), node: node.into() })
    }

    pub fn gone(&mut self, at: i64, id: &str) -> &mut Script {
        self.at(at, EventKind::VmGone { vm: vm(id), node: None })
    }

    pub fn ran(&mut self, job: JobId, nodes: &str, minutes: (i64, i64), tres: &str) -> &mut Script {
        self.at(minutes.1, EventKind::JobRan(run(job, nodes, minutes, tres)))
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = self.0.clone();
        events.sort_by_key(|event| event.at);
        events
    }
}

/// Odd jobs are alice's and even ones bob's.
pub fn run(job: JobId, nodes: &str, (started, ended): (i64, i64), tres: &str) -> JobRun {
    JobRun {
        job,
        display_id: None,
        name: format!("job{job}"),
        user: if job % 2 == 1 { "alice" } else { "bob" }.into(),
        account: "physics".into(),
        partition: "p".into(),
        nodes: nodes.into(),
        submitted: None,
        started: minute(started),
        ended: minute(ended),
        tres: tres.into(),
    }
}
