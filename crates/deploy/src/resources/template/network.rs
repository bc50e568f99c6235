//! The network: a subnet for each role, who may connect to it, and the way out.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::resources::blueprint::Blueprint;
use crate::resources::resource::{Id, Kind, Resource, link};
use azbatch_core::config::deploy::{Origin, Role, without_overlaps};
use azbatch_core::model::BadInput;

/// Comes before Azure's own rule that lets in every peered network and every VPN.
const DENY_PRIORITY: usize = 4000;

/// The config loads without this, so that a cluster can always be reached and destroyed.
pub fn require_ssh_origins(blueprint: &Blueprint) -> Result<(), BadInput> {
    let deploy = blueprint.deploy;
    match Role::ALL.into_iter().find(|&role| deploy.is_public(role) && deploy.ssh_from(role).is_none()) {
        None => Ok(()),
        Some(role) => Err(blueprint.mistake(
            &["ssh", "allow_from"],
            format!(
                "say who may reach port 22 at the public address of deploy.{}; \
                 list your own ranges, like [\"192.0.2.0/24\"], or [\"*\"] for everyone",
                role.table()
            ),
        )),
    }
}

pub(super) fn resources(blueprint: &Blueprint) -> Vec<Resource> {
    let settings = &blueprint.deploy.network;
    let (address, gateway) = (blueprint.own(Kind::PublicAddress, "out"), blueprint.own(Kind::Gateway, "out"));
    let way_out =
        json!({ "sku": { "name": "Standard" }, "properties": { "publicIpAddresses": [link(&address)] } });
    let mut resources = vec![
        public_address(blueprint, address.clone(), None),
        blueprint.tagged(gateway.clone(), None, way_out).after([address]).summary("outbound access"),
    ];
    resources.extend(settings.subnets().map(|(role, _)| security_group(blueprint, role)));

    let space = json!({ "properties": { "addressSpace": { "addressPrefixes": [settings.address_space.to_string()] } } });
    resources.push(blueprint.tagged(blueprint.network(), None, space).summary(settings.address_space));
    // Azure changes one subnet of a network at a time.
    let mut earlier = vec![blueprint.network()];
    for (role, subnet) in settings.subnets() {
        let (id, guard) = (blueprint.subnet(role), blueprint.security_group(role));
        let body = json!({ "properties": {
            "addressPrefix": subnet.range.to_string(),
            "defaultOutboundAccess": false,
            "natGateway": link(&gateway),
            "networkSecurityGroup": link(&guard),
        }});
        let resource = Resource::new(id.clone(), body).summary(subnet.range);
        resources.push(resource.after([gateway.clone(), guard]).after(earlier.clone()));
        earlier.push(id);
    }
    resources
}

pub(super) fn public_address(blueprint: &Blueprint, id: Id, server: Option<Role>) -> Resource {
    let body =
        json!({ "sku": { "name": "Standard" }, "properties": { "publicIPAllocationMethod": "Static" } });
    blueprint.tagged(id, server, body)
}

struct Rule {
    name: String,
    protocol: &'static str,
    ports: String,
    from: Vec<String>,
}

impl Rule {
    fn new(name: &str, protocol: &'static str, ports: &str, from: &[impl Copy + Into<Origin>]) -> Rule {
        let ranges = from.iter().map(|&origin| match origin.into() {
            Origin::Anywhere => None,
            Origin::Range(range) => Some(range),
        });
        let from = match ranges.collect::<Option<Vec<_>>>() {
            Some(ranges) => without_overlaps(&ranges).iter().map(Ipv4Net::to_string).collect(),
            None => vec!["*".into()],
        };
        Rule { name: name.into(), protocol, ports: ports.into(), from }
    }

    fn json(&self, access: &str, priority: usize) -> Value {
        let mut properties = json!({
            "priority": priority,
            "direction": "Inbound",
            "access": access,
            "protocol": self.protocol,
            "sourcePortRange": "*",
            "destinationAddressPrefix": "*",
            "destinationPortRange": self.ports,
        });
        // The list takes only addresses.
        if self.from == ["*"] {
            properties["sourceAddressPrefix"] = "*".into();
        } else {
            properties["sourceAddressPrefixes"] = self.from.clone().into();
        }
        json!({ "name": self.name, "properties": properties })
    }
}

fn security_group(blueprint: &Blueprint, role: Option<Role>) -> Resource {
    let openings = role.map(|role| openings(blueprint, role)).unwrap_or_default();
    let summary: Vec<_> = openings
        .iter()
        .map(|rule| format!("{} from {} to port {}", rule.name, rule.from.join(" "), rule.ports))
        .collect();

    // srun and MPI listen on ports of their own choosing, so all are open within the cluster.
    let inside = Rule::new("cluster", "*", "*", &blueprint.deploy.subnets());
    let allowed = [&inside].into_iter().chain(&openings).enumerate();
    let mut rules: Vec<_> = allowed.map(|(index, rule)| rule.json("Allow", 100 + 10 * index)).collect();
    rules.push(Rule::new("everything-else", "*", "*", &[Origin::Anywhere]).json("Deny", DENY_PRIORITY));
    let body = json!({ "properties": { "securityRules": rules } });
    blueprint.tagged(blueprint.security_group(role), None, body).summary(summary.join("; "))
}

/// What may come in from outside the cluster.
fn openings(blueprint: &Blueprint, role: Role) -> Vec<Rule> {
    let (deploy, servers) = (blueprint.deploy, blueprint.deploy.servers(role));
    let mut rules = vec![Rule::new("ssh", "Tcp", "22", &deploy.ssh_from(role).unwrap_or_default())];
    if role == Role::FileServer {
        rules.push(Rule::new("nfs", "Tcp", "2049", &deploy.file_server.clients));
    }
    for (name, rule) in &servers.inbound {
        let ports = match (rule.ports.start(), rule.ports.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        rules.push(Rule::new(&format!("site-{name}"), rule.protocol.0, &ports, &rule.from));
    }
    rules.retain(|rule| !rule.from.is_empty());
    rules
}
