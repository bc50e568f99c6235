//! Shipyard's `slurm_options`, as the `[slurm]` and `[partitions.*]` tables.

use toml::Table;

use super::folder::Folder;
use super::pools::Pool;
use super::yaml::Place;
use azbatch_core::config::Writer;
use azbatch_core::config::values::{made_of, parse_time};
use azbatch_core::genconf::{Line, read_lines};
use azbatch_core::model::BadInput;

pub(super) fn write_slurm(folder: &Folder, controllers: &[String], out: &mut Writer) -> Result<(), BadInput> {
    let options = folder.slurm().get("slurm_options");
    out.table(&["slurm"]);
    out.set_some("controllers", Some(controllers.to_vec()));
    out.set_some("suspend_time", time(&options.get("idle_reclaim_time"))?);

    // Shipyard has it for each partition, but Slurm for the whole cluster: any that differs is left behind.
    let mut kinds =
        options.get("elastic_partitions").entries().into_iter().map(|(_, it)| it.get("preempt_type"));
    if let Some(first) = kinds.clone().find_map(|kind| kind.text()) {
        kinds.by_ref().filter(|kind| kind.peek() == Some(first)).for_each(|kind| kind.mark_used());
        out.set("settings", Table::from_iter([("PreemptType".to_owned(), first.into())]));
    }

    let unmanaged = options.get("unmanaged_partitions").items();
    let lines =
        ["nodes", "partition"].map(|key| unmanaged.iter().flat_map(move |it| it.get(key).texts_if(|_| true)));
    let mut distinct = Vec::new();
    for line in lines.into_iter().flatten() {
        if !distinct.contains(&line) {
            distinct.push(line);
        }
    }
    out.set_some("lines", Some(distinct));
    Ok(())
}

pub(super) fn write_partitions(folder: &Folder, pools: &[Pool], out: &mut Writer) -> Result<(), BadInput> {
    for (name, at) in folder.slurm().get("slurm_options.elastic_partitions").entries() {
        made_of(name, "-_.").map_err(|cause| at.mistake(&cause))?;
        let members = pools.iter().filter(|pool| pool.partitions.contains(&name));
        out.table(&["partitions", name]);
        out.set("pools", members.map(|pool| pool.name.as_str()).collect::<Vec<_>>());
        out.set_some("default", at.get("default").flag()?);
        out.set_some("max_time", time(&at.get("max_runtime_limit"))?);
        out.set_some("preempt_mode", at.get("preempt_mode").text());
        let spelt_out = |text| match text {
            "true" => "yes",
            "false" => "no",
            other => other,
        };
        out.set_some("oversubscribe", at.get("over_subscribe").text().map(spelt_out));
        out.set_some("priority_tier", at.get("priority_tier").number()?);
        out.set_some("options", Some(other_options(&at.get("other_options"))));
    }
    Ok(())
}

/// In Slurm's form, which differs from Shipyard's only after the days.
fn time(at: &Place) -> Result<Option<String>, BadInput> {
    at.read(|text| match text.to_ascii_lowercase().as_str() {
        "unlimited" | "infinite" => Ok("infinite".to_owned()),
        _ => parse_time(text)
            .map(|_| if text.contains(':') { text.replace('.', "-") } else { text.to_owned() }),
    })
}

/// One string or a list of them, each of one or more `Key=value` as in slurm.conf.
fn other_options(at: &Place) -> Table {
    let lines = |text: &str| read_lines(text, "").into_iter().map(Line::into_pairs);
    let texts = at.texts_if(|text| text.contains('=') && lines(text).all(|pairs| !pairs.is_empty()));
    texts.into_iter().flat_map(lines).flatten().map(|(key, value)| (key, value.into())).collect()
}
