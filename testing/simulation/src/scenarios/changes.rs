//! The config or a Batch pool changes under running jobs, before `apply` has finished.

use azbatch_core::model::OLD_SHAPE;

use super::*;
use crate::happening::PoolEdit;

fn set_key(run: &mut Scenario, key: &str, value: impl Into<toml::Value>) {
    let set =
        |tables: &mut toml::Table| tables["pools"]["a"].as_table_mut()?.insert(key.into(), value.into());
    run.0.outside_mut().edit_config(|tables| drop(set(tables)));
}

/// Gives the nodes of `a` these features. The model's own is the pool's name alone.
fn declare(run: &mut Scenario, features: &str) {
    for node in run.0.outside_mut().slurm.nodes.iter_mut().filter(|node| node.name.starts_with("a-")) {
        (node.shown.cloud, node.shown.features) = (true, features.to_owned());
    }
}

#[track_caller]
fn is_drained_soon(run: &mut Scenario, name: &str, words: &str) {
    run.within(minutes(3), |outside| {
        let node = outside.slurm.node(name).unwrap().view();
        node.drained && node.reason.is_some_and(|reason| reason.contains(words))
    });
}

#[track_caller]
fn ends_unharmed_and_its_vm_goes(run: &mut Scenario, job: JobId) {
    run.pass(minutes(20));
    assert_eq!((run.job(job).state, run.job(job).restarts), (JobState::Running, 0));
    let vm = run.outside().slurm.node(&run.job(job).nodes[0]).unwrap().vm.unwrap();
    run.happen(Cancel(job));
    run.within(minutes(3), |outside| outside.vms_of(outside.set("a")).all(|it| it.key != vm));
}

#[test]
fn dropped_nodes_take_no_job_and_a_job_that_waits_for_one_is_still_served() {
    let mut run = Scenario::new(two_pools(""));
    declare(&mut run, "a,spot");
    let job = run.submit(srun(1));
    run.within(minutes(1), |outside| outside.slurm.node("a-0").unwrap().view().power == Power::PoweringUp);
    set_key(&mut run, "first_index", 4);
    set_key(&mut run, "max_nodes", 4);
    run.runs_within(minutes(5), job);
    ["a-0", "a-3"].iter().for_each(|name| is_drained_soon(&mut run, name, "no longer in the config"));
    ends_unharmed_and_its_vm_goes(&mut run, job);

    set_key(&mut run, "first_index", 0);
    set_key(&mut run, "max_nodes", 8);
    declare(&mut run, "a");
    run.finish();
}

#[test]
fn an_srun_that_waits_for_its_vms_gets_them_however_its_table_is_changed() {
    type Tables = toml::Table;
    let changes: [fn(&mut Tables); 4] = [
        |pools| pools["a"]["max_nodes"] = 2.into(),
        |pools| pools["a"]["max_nodes"] = 0.into(),
        |pools| drop(pools["a"].as_table_mut().unwrap().insert("prefix".into(), "c".into())),
        |pools| drop(pools.remove("a")),
    ];
    for change in changes {
        let mut run = Scenario::new(two_pools(""));
        declare(&mut run, "a,spot,standard_f8s_v2");
        let busy = run.start(only_on("a", sbatch(2)));
        let job = run.submit(only_on("a", srun(2)));
        run.within(minutes(1), |outside| outside.slurm.job(job).shown.state == JobState::Configuring);
        let mut before = Tables::new();
        run.0.outside_mut().edit_config(|tables| {
            before = tables.clone();
            change(tables["pools"].as_table_mut().unwrap());
        });
        run.runs_within(minutes(5), job);
        run.happen(Cancel(busy));
        ends_unharmed_and_its_vm_goes(&mut run, job);
        run.pass(minutes(10));
        assert_eq!((run.bought("a"), run.vms("a").len()), (4, 0));

        run.0.outside_mut().edit_config(|tables| *tables = before);
        declare(&mut run, "a");
        run.finish();
    }
}

#[test]
fn a_mistyped_size_changes_nothing() {
    let mut run = Scenario::new(two_pools(""));
    set_key(&mut run, "vm_size", "Standard_F8s_v22");
    let job = run.start(only_on("a", sbatch(1)));
    ends_unharmed_and_its_vm_goes(&mut run, job);
    run.finish();
}

#[test]
fn a_node_with_its_old_shape_stays_drained_until_it_is_declared_anew() {
    let mut run = Scenario::new(two_pools(""));
    let job = run.start(sbatch(1));
    declare(&mut run, OLD_SHAPE);
    is_drained_soon(&mut run, "a-0", "another shape");
    ends_unharmed_and_its_vm_goes(&mut run, job);
    run.pass(minutes(10));
    assert!(run.node("a-0").drained && run.node("a-7").drained);
    declare(&mut run, "a");
    run.finish();
}

#[test]
fn vms_with_an_old_start_task_are_replaced_as_they_come_free_and_only_once() {
    let mut run = Scenario::new(two_pools("warm = 1"));
    let job = run.start(sbatch(1));
    run.pass(minutes(5));
    let bought = run.bought("a");
    run.happen(PoolEdited(a(), PoolEdit::NewStartTask));
    is_drained_soon(&mut run, "a-0", "old start task");
    ends_unharmed_and_its_vm_goes(&mut run, job);
    run.pass(minutes(20));
    assert_eq!((run.bought("a"), run.vms("a").len()), (bought + 1, 1));
    run.finish();
}

#[test]
fn a_pool_of_another_size_than_the_configs_buys_nothing_and_runs_empty() {
    let mut run = Scenario::new(two_pools("warm = 1"));
    let job = run.start(sbatch(1));
    run.pass(minutes(5));
    let bought = run.bought("a");
    set_key(&mut run, "vm_size", "Standard_F16s_v2");
    is_drained_soon(&mut run, "a-0", "not Standard_F16s_v2");
    let next = run.submit(only_on("a", sbatch(1)));
    ends_unharmed_and_its_vm_goes(&mut run, job);
    assert_eq!((run.bought("a"), run.vms("a").len(), run.job(next).state), (bought, 0, JobState::Pending));

    let pool = run.outside().set("a").pool;
    run.0.outside_mut().azure.edit_pool(pool, |spec| spec.vm_size = "Standard_F16s_v2".into());
    run.runs_within(minutes(6), next);
    run.finish();
}
