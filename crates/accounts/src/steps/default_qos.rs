//! Slurm rolls back any command that leaves an association without access to its default QOS, and both
//! the default and the list are inherited. So a parent and a child may each have to change before the
//! other. This plays the steps on a model, clears the defaults that would be in the way, and sets
//! them again at the end.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::step::Step;
use crate::model::{
    Action, Change, Cluster, Difference, Error, Field, Level, Name, ROOT, Settings, State, Target, Value,
    breadth_first,
};
use crate::read::fresh_cluster;

pub(super) fn keep_valid<'a>(current: &State, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
    let clusters = clusters_at_risk(steps.iter().map(Step::change));
    let fresh = fresh_cluster();
    clusters.iter().fold(steps, |steps, name| replay(name, current.cluster(name).unwrap_or(&fresh), steps))
}

/// Refuses changes after which an association can no longer use its default QOS, as they would fail halfway.
pub(crate) fn check_default_qos(current: &State, changes: &[Change]) -> Result<(), Error> {
    let fresh = fresh_cluster();
    for name in clusters_at_risk(changes.iter()) {
        let mut ids = Ids::default();
        let mut model = Model::of(&name, current.cluster(&name).unwrap_or(&fresh), &mut ids);
        let existing = ids.targets.len();
        let mut excused: HashSet<Id> = model.stranded_below(TOP).map(|(id, _)| id).collect();
        for change in changes {
            if change.target.cluster() == Some(&name) && change.target.level() != Level::User {
                let id = ids.of(&change.target);
                model.put(id, model.node_after(id, change, &mut ids));
                // Slurm then checks the association and its users, even those that had no access before.
                if change.difference(Field::Qos).or(change.difference(Field::DefaultQos)).is_some() {
                    let users =
                        model.children(id).filter(|&it| ids.targets[it].level() == Level::Association);
                    users.chain([id]).for_each(|checked| _ = excused.remove(&checked));
                }
            }
        }
        let mut stranded = model.stranded_below(TOP);
        if let Some((id, holder)) = stranded.find(|(id, _)| *id < existing && !excused.contains(id)) {
            let qos = model.node(holder).default.map(|qos| qos.to_string()).unwrap_or_default();
            return Err(Error::new(format!(
                "{} would have no access to its default QOS {qos}; add that to its QOS, or give it another DefaultQOS",
                ids.targets[id]
            )));
        }
    }
    Ok(())
}

fn clusters_at_risk<'a>(changes: impl Iterator<Item = &'a Change>) -> BTreeSet<Name> {
    let matters = |change: &&Change| {
        let fields = [Field::Qos, Field::DefaultQos, Field::Parent];
        (change.action == Action::Modify || change.target.level() == Level::Cluster)
            && fields.iter().any(|&field| change.difference(field).is_some())
    };
    changes.filter(matters).filter_map(|change| change.target.cluster.clone()).collect()
}

fn replay<'a>(name: &Name, cluster: &Cluster, steps: Vec<Step<'a>>) -> Vec<Step<'a>> {
    let is_modelled = |Change { target, action, .. }: &Change| {
        let creates_cluster = target.level() == Level::Cluster && *action == Action::Add;
        target.cluster() == Some(name) && target.level() != Level::User && !creates_cluster
    };
    let users = cluster.users().flat_map(|user| user.associations().map(|held| &held.settings));
    let mut held =
        users.chain(cluster.accounts.values().map(|account| &account.settings)).chain([&cluster.settings]);
    if held.all(|settings| settings.get(Field::DefaultQos).is_none())
        && steps.iter().all(|step| step.change.difference(Field::DefaultQos).is_none())
    {
        return steps;
    }

    let mut ids = Ids::default();
    let start = Model::of(name, cluster, &mut ids);
    let mut end = start.clone();
    for change in steps.iter().map(Step::change).filter(|change| is_modelled(change)) {
        let id = ids.of(&change.target);
        end.put(id, end.node_after(id, change, &mut ids));
    }
    // Where a state is at fault by itself, no order helps, and Slurm has the last word.
    let excused = start.stranded_below(TOP).chain(end.stranded_below(TOP)).map(|(id, _)| id).collect();
    let mut player = Player { model: start, ids, excused, steps: Vec::with_capacity(steps.len()) };
    for step in steps {
        if is_modelled(&step.change) {
            player.play(step);
        } else {
            player.steps.push(step);
        }
    }
    // From the bottom up, so that each default reaches only those who inherit it in the end.
    for id in end.subtree(TOP).into_iter().rev() {
        player.emit_default(id, player.model.node(id).default, end.node(id).default);
    }
    player.steps
}

struct Player<'a> {
    model: Model,
    ids: Ids,
    excused: HashSet<Id>,
    steps: Vec<Step<'a>>,
}

impl<'a> Player<'a> {
    fn play(&mut self, mut step: Step<'a>) {
        let id = self.ids.of(&step.change.target);
        let before = self.model.node(id).default;
        let wanted = self.model.node_after(id, &step.change, &mut self.ids);
        self.settle(id, wanted);
        let actual = Difference::of(Field::DefaultQos, before.as_ref(), self.model.node(id).default.as_ref());
        let actual =
            Some(actual).filter(|actual| actual.old != actual.new && step.change.action != Action::Delete);
        if actual.as_ref() != step.change.difference(Field::DefaultQos) {
            let differences = &mut step.change.to_mut().differences;
            differences.retain(|difference| difference.field != Field::DefaultQos);
            differences.extend(actual);
            differences.sort_unstable();
        }
        if step.change.action != Action::Modify || !step.change.differences.is_empty() {
            self.emit(id, step);
        }
    }

    /// Puts `wanted` in place, after clearing every default that would then be out of someone's reach.
    fn settle(&mut self, id: Id, mut wanted: Node) {
        loop {
            let before = self.model.put(id, wanted.clone());
            let stranded =
                self.model.stranded_below(id).filter(|(stranded, _)| !self.excused.contains(stranded));
            let holders: BTreeSet<Id> = stranded.map(|(_, holder)| holder).collect();
            if holders.is_empty() {
                return;
            }
            self.model.put(id, before);
            for holder in holders {
                let node = self.model.node(holder);
                if holder == id {
                    wanted.default = None;
                } else if node.default.is_some() {
                    self.settle(holder, Node { default: None, ..node.clone() });
                    self.emit_default(holder, node.default, None);
                }
            }
        }
    }

    fn emit_default(&mut self, id: Id, old: Option<Value>, new: Option<Value>) {
        if old != new {
            let target = self.ids.targets[id].clone();
            self.emit(id, Step::setting(target, Field::DefaultQos, old.as_ref(), new.as_ref()));
        }
    }

    /// Slurm 22.05 lets an account have a new default only if all of its users may use that, even those
    /// with a default of their own. So for that one step, such users inherit everything.
    fn emit(&mut self, id: Id, step: Step<'a>) {
        let new_default = step.change.after(Field::DefaultQos).and_then(Value::text);
        let mut restorations = Vec::new();
        for child in new_default.into_iter().flat_map(|qos| self.model.children_denied(id, qos)) {
            let (target, Node { qos, default, .. }) = (&self.ids.targets[child], self.model.node(child));
            if target.level() == Level::Association && default.is_some() && !self.excused.contains(&child) {
                let own = [(Field::DefaultQos, &default), (Field::Qos, &qos)];
                let change =
                    |differences: [_; 2]| Change::modify(target.clone(), differences.into()).map(Step::owned);
                self.steps
                    .extend(change(own.map(|(field, value)| Difference::of(field, value.as_ref(), None))));
                restorations
                    .extend(change(own.map(|(field, value)| Difference::of(field, None, value.as_ref()))));
            }
        }
        self.steps.push(step);
        self.steps.extend(restorations);
    }
}

type Id = usize;
/// The cluster's root association, which is numbered first.
const TOP: Id = 0;

#[derive(Default)]
struct Ids {
    targets: Vec<Target>,
    numbers: HashMap<Target, Id>,
}

impl Ids {
    fn of(&mut self, target: &Target) -> Id {
        *self.numbers.entry(target.clone()).or_insert_with(|| {
            self.targets.push(target.clone());
            self.targets.len() - 1
        })
    }

    fn of_account(&mut self, name: &str) -> Id {
        if name == ROOT { TOP } else { self.of(&self.targets[TOP].with_account(&name.into())) }
    }
}

/// An association. One that is not there yet, or no longer, has no parent.
#[derive(Clone, Default)]
struct Node {
    parent: Option<Id>,
    qos: Option<Value>,
    default: Option<Value>,
}

#[derive(Clone, Default)]
struct Model {
    nodes: Vec<Node>,
    /// Each parent with each of its children.
    edges: BTreeSet<(Id, Id)>,
}

impl Model {
    fn of(name: &Name, cluster: &Cluster, ids: &mut Ids) -> Self {
        let mut model = Self::default();
        let mut add = |target: &Target, parent: Option<&str>, settings: &Settings| {
            let [qos, default] = [Field::Qos, Field::DefaultQos].map(|field| settings.get(field).cloned());
            model.put(ids.of(target), Node { parent: parent.map(|name| ids.of_account(name)), qos, default });
        };
        let top = Target::of_cluster(name);
        add(&top, None, &cluster.settings);
        for (name, account) in &cluster.accounts {
            add(&top.with_account(name), Some(account.parent()), &account.settings);
        }
        for user in cluster.users() {
            for held in user.associations() {
                add(&top.with_association(&user.name, held), Some(held.account()), &held.settings);
            }
        }
        model
    }

    fn node(&self, id: Id) -> Node {
        self.nodes.get(id).cloned().unwrap_or_default()
    }

    fn node_after(&self, id: Id, change: &Change, ids: &mut Ids) -> Node {
        if change.action == Action::Delete {
            return Node::default();
        }
        let Node { parent, qos, default } = self.node(id);
        let after =
            |field, before| change.difference(field).map_or(before, |difference| difference.new.clone());
        let named = match change.target.level() {
            Level::Association => change.target.account(),
            _ => change.after(Field::Parent).and_then(Value::text),
        };
        let parent = named.map(|name| ids.of_account(name)).or(parent);
        Node { parent, qos: after(Field::Qos, qos), default: after(Field::DefaultQos, default) }
    }

    /// Replaces a node, and gives the one before.
    fn put(&mut self, id: Id, node: Node) -> Node {
        self.nodes.resize(self.nodes.len().max(id + 1), Node::default());
        let before = std::mem::replace(&mut self.nodes[id], node);
        if let Some(parent) = before.parent {
            self.edges.remove(&(parent, id));
        }
        self.edges.extend(self.nodes[id].parent.map(|parent| (parent, id)));
        before
    }

    /// `top` and all below it, each after its parent.
    fn subtree(&self, top: Id) -> Vec<Id> {
        breadth_first(vec![top], |&id| self.children(id))
    }

    fn children(&self, id: Id) -> impl Iterator<Item = Id> {
        self.edges.range((id, 0)..(id + 1, 0)).map(|&(_, child)| child)
    }

    /// The children whose own lists keep a QOS from them.
    fn children_denied(&self, id: Id, qos: &str) -> impl Iterator<Item = Id> {
        self.children(id).filter(move |&child| {
            self.nodes[child].qos.as_ref().and_then(|list| verdict(list, qos)) == Some(false)
        })
    }

    fn upwards(&self, id: Id) -> impl Iterator<Item = (Id, &Node)> {
        std::iter::successors(Some(id), |&id| self.nodes[id].parent).map(|id| (id, &self.nodes[id]))
    }

    /// Each association that may not use its default QOS, with the one from which it has that default.
    fn stranded_below(&self, top: Id) -> impl Iterator<Item = (Id, Id)> {
        self.subtree(top).into_iter().filter_map(|id| {
            let (holder, default) =
                self.upwards(id).find_map(|(id, node)| Some((id, node.default.as_ref()?.text()?)))?;
            let allowed = self.upwards(id).find_map(|(_, node)| verdict(node.qos.as_ref()?, default));
            (allowed != Some(true)).then_some((id, holder))
        })
    }
}

/// Whether a list grants a QOS, or `None` if it leaves that to the parent.
fn verdict(list: &Value, qos: &str) -> Option<bool> {
    if list.is_relative() {
        list.items().find(|item| &item[1..] == qos).map(|item| item.starts_with('+'))
    } else {
        Some(list.has(qos))
    }
}
