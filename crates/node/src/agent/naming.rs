//! Whether a name is this VM's, and how slurmd must be started for it. Nothing here does I/O.

use std::net::IpAddr;

use azbatch_core::model::Power;
use azbatch_slurm::StateWords;

/// A node, as one line of `sinfo` shows it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ListedNode {
    pub name: String,
    pub address: Option<IpAddr>,
    pub power: Power,
    pub cloud: bool,
    pub down: bool,
    pub drained: bool,
    /// A power-down has been asked for.
    pub going_down: bool,
    /// Made by `scontrol create`. Its slurmd needs `-Z`.
    pub dynamic: bool,
}

impl ListedNode {
    /// The fields are wide because sinfo silently cuts a value to its width.
    pub const FORMAT: &str = "NodeList:256,NodeAddr:256,StateComplete:256";

    pub fn parse(line: &str) -> Option<ListedNode> {
        let mut fields = line.split_ascii_whitespace();
        let (name, address, state) = (fields.next()?, fields.next()?, fields.next()?);
        let state = StateWords(state);
        Some(ListedNode {
            name: name.to_owned(),
            address: address.parse().ok(),
            power: state.power(),
            cloud: state.has("CLOUD"),
            down: state.has("DOWN"),
            drained: state.has("DRAIN"),
            going_down: state.has("POWER_DOWN"),
            dynamic: state.has("DYNAMIC_NORM"),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Claim {
    /// Slurm waits for this VM, and ignores a registration unless it reports a boot after the request.
    FirstStart,
    /// The node has registered before. Reporting a boot now would set it DOWN and kill its jobs.
    Restart,
}

/// Why a VM with these addresses may run slurmd for `node`, if it may. `held` is the name that it last had.
///
/// An address alone proves nothing: Batch reuses addresses, and a name that is off may still show its
/// last one. Registering would bring that name back to life.
pub(super) fn claim(node: &ListedNode, addresses: &[IpAddr], held: Option<&str>) -> Option<Claim> {
    match node.power {
        _ if node.address.is_none_or(|address| !addresses.contains(&address)) => None,
        Power::PoweringUp if !node.down => Some(Claim::FirstStart),
        Power::On if held == Some(&node.name) => Some(Claim::Restart),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim_of(line: &str, held: Option<&str>) -> Option<Claim> {
        claim(&ListedNode::parse(line).unwrap(), &[IpAddr::from([10, 1, 0, 7])], held)
    }

    #[test]
    fn a_boot_is_reported_only_while_slurm_waits_for_one() {
        assert_eq!(
            claim_of("a-0 10.1.0.7 mixed+cloud+not_responding+powering_up", None),
            Some(Claim::FirstStart)
        );
        assert_eq!(claim_of("a-0 10.1.0.7 mixed+cloud", Some("a-0")), Some(Claim::Restart));
    }

    #[test]
    fn a_name_at_another_address_or_at_none_is_not_ours() {
        assert_eq!(claim_of("a-0 10.1.0.8 idle+cloud+powering_up", None), None);
        assert_eq!(claim_of("a-0 a-0 idle+cloud+powering_up", None), None);
        assert_eq!(claim_of("a-0 10.1.0.8 idle+cloud", Some("a-0")), None);
    }

    #[test]
    fn a_name_that_is_off_or_given_up_is_never_revived() {
        for state in ["idle+cloud+powered_down", "IDLE+CLOUD+POWERING_DOWN", "down+cloud+powering_up"] {
            assert_eq!(claim_of(&format!("a-0 10.1.0.7 {state}"), Some("a-0")), None, "{state}");
        }
    }

    #[test]
    fn a_live_name_left_by_an_earlier_vm_at_this_address_is_not_ours() {
        assert_eq!(claim_of("a-0 10.1.0.7 allocated+cloud", None), None);
        assert_eq!(claim_of("a-0 10.1.0.7 allocated+cloud", Some("a-1")), None);
    }

    #[test]
    fn a_short_line_is_no_node() {
        assert_eq!(ListedNode::parse("a-0 10.1.0.7"), None);
    }
}
