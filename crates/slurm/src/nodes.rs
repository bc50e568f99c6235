//! `scontrol show nodes`, read line by line: it is megabytes long on a large cluster.
//!
//! `sinfo` would be easier to read, but it leaves out nodes that are in no partition, and its time
//! grows with the square of the node count.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use crate::jobs::time;
use crate::programs::TIME_LIMIT;
use azbatch_core::model::{Activity, NO_ADDRESS, NextState, Node, Power, Reboot, Time};
use azbatch_core::tres::Tres;
use azbatch_sys::process;

const DENIED: &str = "Access/permission denied";

pub(super) fn list(client: &Client) -> Result<BTreeMap<String, Node>> {
    let Listing { mut nodes, repeated, .. } = read(client, None)?;
    // scontrol prints a node's Comment and Extra as they are, so one that holds line breaks can look
    // like another node's record. The first record of a listing is the only one that is beyond doubt.
    for name in repeated {
        match read(client, Some(&name))?.nodes.remove(&name) {
            Some(node) => nodes.insert(name, node),
            None => nodes.remove(&name),
        };
    }
    Ok(nodes)
}

fn read(client: &Client, only: Option<&str>) -> Result<Listing> {
    let mut scontrol = client.command("scontrol")?;
    scontrol.args(["--all", "show", "nodes"]).args(only);
    let mut listing = Listing::default();
    let mut is_hidden = false;
    let output = process::stream(&mut scontrol, None, TIME_LIMIT, |line| {
        is_hidden |= line.starts_with("slurm_load_node error") && line.contains(DENIED);
        listing.add_line(line)
    })?;
    ensure!(
        !(is_hidden || output.stderr.contains(DENIED)),
        "PrivateData hides the nodes from this user; run this as root or SlurmUser"
    );
    output.success()?;
    listing.finish()
}

#[derive(Default)]
struct Listing {
    /// The first record of each name.
    nodes: BTreeMap<String, Node>,
    repeated: Vec<String>,
    record: Option<Record>,
    /// The last line was the blank one that ends a record.
    at_boundary: bool,
    /// A Reason or Comment has been seen. It may hold line breaks, so a record without a state may be its
    /// text.
    after_free_text: bool,
}

impl Listing {
    fn add_line(&mut self, line: &str) -> Result<()> {
        let may_start = self.at_boundary || self.record.is_none();
        self.at_boundary = line == "\n" || (self.record.is_none() && line == "No nodes in the system\n");
        if let Some(rest) = line.strip_prefix("NodeName=").filter(|_| may_start) {
            self.close_record()?;
            self.record = Some(Record { name: first_word(rest).to_owned(), ..Record::default() });
        } else if let Some(record) = &mut self.record {
            record.add_line(line);
        }
        Ok(())
    }

    fn close_record(&mut self) -> Result<()> {
        let Some(Record { name, node, has_state, in_free_text }) = self.record.take() else { return Ok(()) };
        ensure!(has_state || self.after_free_text, "scontrol showed no state for {name}");
        self.after_free_text |= in_free_text;
        if !has_state {
            return Ok(());
        }
        match self.nodes.entry(name) {
            Entry::Occupied(first) => self.repeated.push(first.key().clone()),
            Entry::Vacant(place) => _ = place.insert(node),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Self> {
        self.at_boundary.then_some(()).context("scontrol's output was cut off")?;
        self.close_record()?;
        Ok(self)
    }
}

#[derive(Default)]
struct Record {
    name: String,
    node: Node,
    has_state: bool,
    /// Reason, Comment and Extra come last. Nothing after the start of one of them is a field.
    in_free_text: bool,
}

impl Record {
    fn add_line(&mut self, line: &str) {
        if let Some(comment) = line.strip_prefix("   Comment=") {
            self.node.comment.get_or_insert_with(|| comment.trim_end().to_owned());
        }
        let Some(fields) = line.strip_prefix("   ").filter(|_| !self.in_free_text) else { return };
        let Some((key, rest)) = fields.split_once('=') else { return };
        let node = &mut self.node;
        match key {
            "CPUAlloc" => {
                node.cpus = rest.split_once("CPUTot=").and_then(|(_, cpus)| number(cpus)).unwrap_or(0);
            }
            "AvailableFeatures" => node.features = value(rest).to_owned(),
            "Gres" if !value(rest).is_empty() => {
                let gpus = value(rest).parse::<Tres>().map_or(0, |gres| gres.total("gres/gpu"));
                node.gpus = u32::try_from(gpus).unwrap_or(0);
            }
            "NodeAddr" => {
                let address = first_word(rest).parse().ok();
                node.has_placeholder_address = address == Some(NO_ADDRESS);
                node.address = address.filter(|_| !node.has_placeholder_address);
            }
            "RealMemory" => node.memory_mib = number(rest).unwrap_or(0),
            "State" => {
                self.has_state = true;
                read_state(first_word(rest), node);
            }
            "NextState" => {
                if let Some(reboot) = &mut node.reboot {
                    reboot.next_state = match first_word(rest) {
                        "RESUME" | "UNDRAIN" => NextState::InService,
                        "DOWN" => NextState::Down,
                        _ => NextState::AsBefore,
                    };
                }
            }
            "BootTime" => {
                node.slurmd_started =
                    rest.split_once("SlurmdStartTime=").and_then(|(_, at)| time(first_word(at)))
            }
            "Partitions" => node.partitions = value(rest).to_owned(),
            "Reason" => {
                self.in_free_text = true;
                let (reason, at) = split_signature(rest.trim_end());
                (node.reason, node.reason_at) = (Some(reason.to_owned()), at);
            }
            "Comment" | "Extra" => self.in_free_text = true,
            _ => {}
        }
    }
}

/// A node's base state and flags, such as `MIXED+CLOUD+POWERING_UP`. sinfo prints them in lower case.
#[derive(Clone, Copy)]
pub struct StateWords<'a>(pub &'a str);

impl StateWords<'_> {
    /// A word may end in a mark, such as the `*` of a node that does not respond.
    pub fn has(self, wanted: &str) -> bool {
        let mut words =
            self.0.split('+').map(|word| word.trim_end_matches(|mark: char| !mark.is_ascii_alphabetic()));
        words.any(|word| word.eq_ignore_ascii_case(wanted))
    }

    /// POWERING_DOWN comes first, so that no VM is bought or named for a node that is on its way out.
    pub fn power(self) -> Power {
        match () {
            () if self.has("POWERING_DOWN") => Power::PoweringDown,
            () if self.has("POWERING_UP") => Power::PoweringUp,
            () if self.has("POWERED_DOWN") => Power::Off,
            () => Power::On,
        }
    }
}

/// Flags that we do not know are ignored.
fn read_state(state: &str, node: &mut Node) {
    let has = |word| StateWords(state).has(word);
    node.activity = match () {
        () if has("IDLE") => Activity::Idle,
        () if has("ALLOCATED") || has("MIXED") => Activity::Busy,
        () if has("DOWN") => Activity::Down,
        () => Activity::Other,
    };
    node.power = StateWords(state).power();
    node.power_down_pending = has("POWER_DOWN");
    let issued = has("REBOOT_ISSUED");
    node.reboot = (issued || has("REBOOT_REQUESTED")).then(|| Reboot { issued, ..Reboot::default() });
    node.drained = has("DRAIN") || has("FAIL");
    node.not_responding = has("NOT_RESPONDING");
    node.completing = has("COMPLETING");
    node.invalid_registration = has("INVALID_REG");
    node.cloud = has("CLOUD");
    node.dynamic = has("DYNAMIC_NORM") || has("DYNAMIC_FUTURE");
    node.dynamic_cloud = has("CLOUD") && has("DYNAMIC_NORM");
}

/// Takes off the `[user@time]` that Slurm adds to the first line of a reason, and gives that time.
fn split_signature(reason: &str) -> (&str, Option<Time>) {
    let signed = reason
        .rsplit_once(" [")
        .and_then(|(text, signature)| Some((text, time(signature.strip_suffix(']')?.rsplit_once('@')?.1)?)));
    signed.map_or((reason, None), |(text, at)| (text, Some(at)))
}

fn first_word(text: &str) -> &str {
    text.split_ascii_whitespace().next().unwrap_or_default()
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    first_word(text).parse().ok()
}

fn value(text: &str) -> &str {
    Some(text.trim_end()).filter(|&text| text != "(null)").unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<BTreeMap<String, Node>> {
        let mut listing = Listing::default();
        text.split_inclusive('\n').try_for_each(|line| listing.add_line(line))?;
        Ok(listing.finish()?.nodes)
    }

    #[test]
    fn output_that_stops_inside_a_record_is_an_error() {
        let whole = "NodeName=a-0 Arch=x86_64\n   State=IDLE+CLOUD Weight=1\n   Partitions=p \n\n";
        assert_eq!(parse(whole).unwrap()["a-0"].partitions, "p");
        for length in 0..whole.len() {
            assert!(parse(&whole[..length]).is_err(), "{:?}", &whole[..length]);
        }
        assert!(parse("No nodes in the system\n").unwrap().is_empty());
    }

    #[test]
    fn unknown_flags_are_passed_over_and_an_unknown_state_counts_as_busy() {
        for (state, power, has_job) in [
            ("IDLE+CLOUD+POWERED_DOWN+SOMETHING_NEW", Power::Off, false),
            ("MIXED+CLOUD+POWERED_DOWN+POWERING_UP", Power::PoweringUp, true),
            ("DOWN*+CLOUD+POWERING_DOWN", Power::PoweringDown, false),
            ("idle+cloud+powering_up+powering_down", Power::PoweringDown, false),
            ("IDLE+COMPLETING+POWER_DOWN", Power::On, true),
            ("SOMETHING_NEW+CLOUD", Power::On, true),
        ] {
            let mut node = Node::default();
            read_state(state, &mut node);
            assert_eq!((node.power, node.has_job()), (power, has_job), "{state}");
        }
    }
}
