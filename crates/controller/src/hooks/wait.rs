//! `--wait`: follows nodes until they are up or their VMs are gone, and says what happens meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use azbatch_core::config::Config;
use azbatch_core::hostlist::compress_sorted;
use azbatch_core::model::event::EventKind;
use azbatch_core::model::ledger::{Hook, Ledger, NodeRecord, PoolRecord, VmRecord};
use azbatch_core::model::{Activity, Clock, Node, NodeUpdate, Power, Slurm, Time, span};
use azbatch_report::narrate::{printable, sentence};
use azbatch_report::timeline::Timeline;
use azbatch_state::history::{Cursor, History};
use azbatch_state::ledger::LedgerFile;
use azbatch_sys::clock::SystemClock;

const POLL: Duration = Duration::from_millis(500);
/// For Slurm to act on a request, or to answer again.
const SLURM_PATIENCE: Duration = Duration::from_secs(120);
/// For a pool's error to clear before a removal counts as failed.
const POOL_PATIENCE: Duration = Duration::from_secs(20);
const RECONCILER_CHECK: Duration = Duration::from_secs(5);

/// Made before anything is changed, so that it misses no event.
pub struct Waiter<'a> {
    config: &'a Config,
    hook: Hook,
    cursor: Cursor,
    timeline: Timeline,
    watches: BTreeMap<String, Watch>,
}

/// What has been seen of one node.
#[derive(Default)]
struct Watch {
    /// When Slurm was asked to change its power state.
    asked: Option<Time>,
    /// Slurm has begun to.
    under_way: bool,
    pool_failing_since: Option<Time>,
    /// The cause that the history gives.
    failure: Option<String>,
    /// The last progress shown.
    shown: String,
}

#[derive(Debug, PartialEq)]
enum Progress {
    Waiting(String),
    /// It has finished powering down, and can now be asked for.
    NeedsPowerUp,
    Done(&'static str),
    Failed(String),
}

/// One node in Slurm and in the ledger.
struct View<'a> {
    node: &'a Node,
    record: Option<&'a NodeRecord>,
    vm: Option<(&'a PoolRecord, &'a VmRecord)>,
}

impl<'a> Waiter<'a> {
    pub fn new(config: &'a Config, hook: Hook, nodes: &BTreeMap<String, Node>) -> Result<Waiter<'a>> {
        let now = SystemClock.now();
        let mut timeline = Timeline::of_nodes(&nodes.keys().cloned().collect::<Vec<_>>());
        let mut watches = BTreeMap::new();
        for (name, node) in nodes {
            if let (Power::PoweringUp, Some(pool)) = (node.power, config.node_set_of(name)) {
                timeline.wait_on(name, &pool.name);
            }
            let deferred = hook == Hook::Resume && node.power == Power::PoweringDown;
            watches.insert(name.clone(), Watch { asked: (!deferred).then_some(now), ..Watch::default() });
        }
        Ok(Waiter { config, hook, cursor: History::new(&config.state_dir).end()?, timeline, watches })
    }

    /// Whether every node got there.
    pub fn wait(mut self, slurm: &impl Slurm) -> Result<bool> {
        let mut all_done = true;
        let (mut answered, mut reconciler_checked) = (SystemClock.now(), SystemClock.now());
        while !self.watches.is_empty() {
            std::thread::sleep(POLL);
            let now = SystemClock.now();
            if now.since(reconciler_checked) > RECONCILER_CHECK {
                crate::detach::ensure_reconciler(self.config)?;
                reconciler_checked = now;
            }
            // The reconciler records a failure before it tells Slurm, so this order finds the cause.
            match slurm.nodes() {
                Ok(nodes) => {
                    answered = now;
                    let ledger = LedgerFile::new(&self.config.state_dir).read()?;
                    self.show_events()?;
                    all_done &= self.assess(slurm, &nodes, &ledger, now)?;
                }
                Err(error) if now.since(answered) > SLURM_PATIENCE => return Err(error),
                Err(error) => log::warn!("{error:#}"),
            }
        }
        Ok(all_done)
    }

    fn show_events(&mut self) -> Result<()> {
        History::new(&self.config.state_dir).read_from(&mut self.cursor, |line| self.timeline.read(line))?;
        for event in self.timeline.take() {
            match &event.kind {
                EventKind::NodesFailed { nodes, reason, .. } if self.hook == Hook::Resume => {
                    for name in nodes {
                        if let Some(watch) = self.watches.get_mut(name).filter(|watch| watch.asked.is_some())
                        {
                            watch.failure = Some(reason.to_string());
                        }
                    }
                }
                EventKind::Called { .. } | EventKind::Registered { .. } => {}
                _ => sentence(&event).lines().for_each(|line| log::info!("{}", printable(line))),
            }
        }
        Ok(())
    }

    /// Shows what has changed, and stops watching the nodes that are done. False if any has failed.
    fn assess(
        &mut self,
        slurm: &impl Slurm,
        nodes: &BTreeMap<String, Node>,
        ledger: &Ledger,
        now: Time,
    ) -> Result<bool> {
        let vms = ledger.pools.values().flat_map(|pool| pool.vms.values().map(move |vm| (pool, vm)));
        let vms: BTreeMap<_, _> =
            vms.filter_map(|(pool, vm)| Some((vm.name.as_ref()?, (pool, vm)))).collect();
        let (mut news, mut failures) = (Groups::new(), Groups::new());
        let mut to_power_up = Vec::new();
        self.watches.retain(|name, watch| {
            let view = nodes.get(name).map(|node| View {
                node,
                record: ledger.nodes.get(name),
                vm: vms.get(name).copied(),
            });
            let progress = match (view, self.hook) {
                (None, _) => Progress::Failed("Slurm no longer knows it".into()),
                (Some(view), Hook::Resume) => watch.going_up(&view, now),
                (Some(view), _) => watch.going_down(&view, now),
            };
            let waits = matches!(progress, Progress::Waiting(_) | Progress::NeedsPowerUp);
            match progress {
                Progress::Waiting(text) if text == watch.shown => {}
                Progress::Waiting(text) => {
                    watch.shown.clone_from(&text);
                    news.entry(text).or_default().insert(name.clone());
                }
                Progress::NeedsPowerUp => to_power_up.push(name.clone()),
                Progress::Done(text) => drop(news.entry(text.into()).or_default().insert(name.clone())),
                Progress::Failed(text) => drop(failures.entry(text).or_default().insert(name.clone())),
            }
            waits
        });
        for (level, groups) in [(log::Level::Info, &news), (log::Level::Error, &failures)] {
            for (text, names) in groups {
                log::log!(level, "{}: {}", compress_sorted(names), printable(text));
            }
        }
        if !to_power_up.is_empty() {
            slurm.update_nodes(&to_power_up, &NodeUpdate::PowerUp)?;
        }
        Ok(failures.is_empty())
    }
}

/// Names, by what there is to say about them.
type Groups = BTreeMap<String, BTreeSet<String>>;

impl Watch {
    fn going_up(&mut self, view: &View, now: Time) -> Progress {
        let Some(asked) = self.asked else {
            if view.node.power == Power::PoweringDown {
                return Progress::Waiting("waiting for its last VM to go".into());
            }
            self.asked = Some(now);
            if view.node.power == Power::Off {
                return Progress::NeedsPowerUp;
            }
            return self.going_up(view, now);
        };
        if let Some(cause) = self.failure.take() {
            return Progress::Failed(cause);
        }
        let down = view.node.activity == Activity::Down || view.node.invalid_registration;
        match view.node.power {
            Power::On if !down => Progress::Done("up"),
            Power::PoweringUp if !down => {
                self.under_way = true;
                let waiting = view.record.and_then(|record| record.waiting.as_ref());
                Progress::Waiting(waiting.map_or("powering up".into(), |what| format!("waiting for {what}")))
            }
            Power::Off if !self.under_way => self.slurm_has_not_acted(asked, now, view.node),
            _ => {
                let recorded = view.record.and_then(|record| Some(record.failure.as_ref()?.to_string()));
                let cause = recorded.or_else(|| view.node.reason.clone());
                Progress::Failed(cause.unwrap_or_else(|| "it was powered down again".into()))
            }
        }
    }

    fn going_down(&mut self, view: &View, now: Time) -> Progress {
        self.under_way |=
            view.node.power == Power::PoweringDown || view.vm.is_some_and(|vm| vm.1.stage.is_retired());
        let error = view.vm.and_then(|(pool, _)| pool.error.as_ref());
        self.pool_failing_since = error.and(self.pool_failing_since.or(Some(now)));
        if let Some(error) = error {
            return match self.pool_failing_since {
                Some(since) if now.since(since) > POOL_PATIENCE => Progress::Failed(format!(
                    "its VM is still there, and the reconciler keeps trying: {error}"
                )),
                _ => Progress::Waiting(error.to_string()),
            };
        }
        match view.node.power {
            Power::Off if view.vm.is_none() => Progress::Done("off"),
            Power::Off | Power::PoweringDown => Progress::Waiting("waiting for its VM to go".into()),
            _ if self.under_way && !view.vm.is_some_and(|(_, vm)| vm.stage.is_retired()) => {
                Progress::Done("its VM is gone, and Slurm has asked for it again")
            }
            _ if view.node.has_job() => {
                self.asked = Some(now);
                Progress::Waiting("waiting for its jobs to end".into())
            }
            _ => self.slurm_has_not_acted(self.asked.unwrap_or(now), now, view.node),
        }
    }

    fn slurm_has_not_acted(&self, asked: Time, now: Time, node: &Node) -> Progress {
        if now.since(asked) < SLURM_PATIENCE {
            return Progress::Waiting("waiting for Slurm's power saving to act".into());
        }
        let hint = node.reason.as_deref().unwrap_or("slurmctld's log says whether power saving is on");
        Progress::Failed(format!("Slurm has not acted in {}: {hint}", span(SLURM_PATIENCE)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(node: &Node) -> View<'_> {
        View { node, record: None, vm: None }
    }

    fn node(power: Power) -> Node {
        Node { power, ..Node::default() }
    }

    #[test]
    fn a_node_that_is_powering_down_is_asked_for_once_it_is_off() {
        let mut watch = Watch::default();
        let steps = [Power::PoweringDown, Power::Off, Power::Off, Power::PoweringUp, Power::On]
            .map(|power| watch.going_up(&view(&node(power)), Time(0)));
        use Progress::{Done, NeedsPowerUp, Waiting};
        assert!(matches!(steps, [Waiting(_), NeedsPowerUp, Waiting(_), Waiting(_), Done(_)]), "{steps:?}");
    }

    #[test]
    fn the_wait_ends_when_slurm_never_acts() {
        let late = Time(0) + SLURM_PATIENCE;
        let watch = || Watch { asked: Some(Time(0)), ..Watch::default() };
        assert!(matches!(watch().going_up(&view(&node(Power::Off)), late), Progress::Failed(_)));
        assert!(matches!(watch().going_down(&view(&node(Power::On)), late), Progress::Failed(_)));
    }

    #[test]
    fn only_a_lasting_error_of_its_pool_fails_a_suspend() {
        let (node, vm) = (node(Power::PoweringDown), VmRecord::default());
        let failing = PoolRecord {
            error: Some(azbatch_core::model::reasons::Failure::Error {
                message: "AuthenticationFailed".into(),
            }),
            ..PoolRecord::default()
        };
        let mut watch = Watch::default();
        let mut at = |seconds: i64, pool: &PoolRecord| {
            watch.going_down(&View { vm: Some((pool, &vm)), ..view(&node) }, Time(seconds * 1000))
        };
        at(0, &failing);
        at(10, &PoolRecord::default());
        assert!(matches!(at(30, &failing), Progress::Waiting(_)));
        assert!(
            matches!(at(60, &failing), Progress::Failed(cause) if cause.contains("AuthenticationFailed"))
        );
    }
}
