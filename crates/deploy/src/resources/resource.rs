//! The vocabulary of a deployment: kinds of resource, their ids, and the parts of a cluster.

use std::fmt;

use serde_json::{Value, json};

use azbatch_core::config::Source;
use azbatch_core::config::deploy::Role;

/// What can be made, stopped and removed by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    FileServer,
    Controllers,
    Logins,
    Pools,
}

impl From<Role> for Part {
    fn from(role: Role) -> Part {
        match role {
            Role::FileServer => Part::FileServer,
            Role::Controller => Part::Controllers,
            Role::Login => Part::Logins,
        }
    }
}

/// What a command is about.
#[derive(Clone, Debug)]
pub struct Scope<'a> {
    /// Empty for the whole cluster.
    pub only: Vec<Part>,
    /// One for each Batch pool.
    pub sources: Vec<&'a Source>,
}

impl Scope<'_> {
    pub fn has(&self, part: impl Into<Part>) -> bool {
        self.only.is_empty() || self.only.contains(&part.into())
    }

    pub(super) fn roles(&self) -> impl DoubleEndedIterator<Item = Role> {
        Role::ALL.into_iter().filter(|role| self.has(*role))
    }

    /// Whether Slurm stops working without these parts.
    pub(super) fn holds_slurm(&self) -> bool {
        self.has(Part::Controllers) || self.has(Part::FileServer)
    }

    /// Adds the pools to a scope that has the controllers, since a controller reads them when it is set up.
    pub fn with_prerequisites(mut self) -> Self {
        if self.has(Part::Controllers) && !self.has(Part::Pools) {
            self.only.push(Part::Pools);
        }
        self
    }
}

/// In the order of deletion: nothing depends on a kind that comes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Pool,
    Vm,
    Interface,
    Disk,
    Grant,
    BatchAccount,
    Vault,
    Identity,
    Subnet,
    Network,
    SecurityGroup,
    Gateway,
    PublicAddress,
}

impl Kind {
    fn describe(self) -> (&'static str, &'static str, &'static str) {
        use azbatch_azure::api_versions::{BATCH_MANAGEMENT, DISKS, IDENTITIES, NETWORK, ROLES, VAULTS, VMS};
        match self {
            Kind::Pool => ("Batch pool", "Microsoft.Batch/batchAccounts/pools", BATCH_MANAGEMENT),
            Kind::Vm => ("VM", "Microsoft.Compute/virtualMachines", VMS),
            Kind::Interface => ("network interface", "Microsoft.Network/networkInterfaces", NETWORK),
            Kind::Disk => ("data disk", "Microsoft.Compute/disks", DISKS),
            Kind::Grant => ("role assignment", "Microsoft.Authorization/roleAssignments", ROLES),
            Kind::BatchAccount => ("Batch account", "Microsoft.Batch/batchAccounts", BATCH_MANAGEMENT),
            Kind::Vault => ("Key Vault", "Microsoft.KeyVault/vaults", VAULTS),
            Kind::Identity => ("identity", "Microsoft.ManagedIdentity/userAssignedIdentities", IDENTITIES),
            Kind::Subnet => ("subnet", "Microsoft.Network/virtualNetworks/subnets", NETWORK),
            Kind::Network => ("network", "Microsoft.Network/virtualNetworks", NETWORK),
            Kind::SecurityGroup => ("security group", "Microsoft.Network/networkSecurityGroups", NETWORK),
            Kind::Gateway => ("NAT gateway", "Microsoft.Network/natGateways", NETWORK),
            Kind::PublicAddress => ("public address", "Microsoft.Network/publicIPAddresses", NETWORK),
        }
    }

    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn type_name(self) -> &'static str {
        self.describe().1
    }

    pub fn api_version(self) -> &'static str {
        self.describe().2
    }
}

/// Every part of an id has passed the config's checks or came from Azure, so none holds a quote.
#[derive(Clone, Debug)]
pub(super) struct Id {
    pub group: String,
    pub kind: Kind,
    /// `parent/child` for a subnet or a pool.
    pub name: String,
    /// What a role assignment is on.
    pub scope: Option<Box<Id>>,
}

impl Id {
    pub fn new(group: &str, kind: Kind, name: impl Into<String>) -> Id {
        Id { group: group.to_owned(), kind, name: name.into(), scope: None }
    }

    pub fn child(&self, kind: Kind, name: &str) -> Id {
        Id::new(&self.group, kind, format!("{}/{name}", self.name))
    }

    pub fn is_child_of(&self, parent: &Id) -> bool {
        self.kind.type_name().rsplit_once('/').is_some_and(|(kind, _)| kind == parent.kind.type_name())
            && self
                .name
                .split_once('/')
                .is_some_and(|(name, _)| Id::new(&self.group, parent.kind, name) == *parent)
    }

    pub fn path(&self, subscription: &str) -> String {
        let holder = match &self.scope {
            Some(scope) => scope.path(subscription),
            None => group_path(subscription, &self.group),
        };
        match (self.kind.type_name().rsplit_once('/'), self.name.split_once('/')) {
            (Some((parent_type, child_type)), Some((parent, child))) => {
                format!("{holder}/providers/{parent_type}/{parent}/{child_type}/{child}")
            }
            _ => format!("{holder}/providers/{}/{}", self.kind.type_name(), self.name),
        }
    }

    /// The id in a template.
    pub fn link(&self) -> String {
        format!("[{}]", self.call())
    }

    /// An expression, without its brackets, for a property that Azure gives the resource.
    pub fn property(&self, name: &str) -> String {
        format!("reference({}, '{}').{name}", self.call(), self.kind.api_version())
    }

    fn call(&self) -> String {
        format!(
            "resourceId('{}', '{}', '{}')",
            self.group,
            self.kind.type_name(),
            self.name.replace('/', "', '")
        )
    }
}

/// Azure ignores letter case in names.
impl PartialEq for Id {
    fn eq(&self, other: &Id) -> bool {
        self.kind == other.kind
            && self.name.eq_ignore_ascii_case(&other.name)
            && self.group.eq_ignore_ascii_case(&other.group)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.label(), self.name)?;
        self.scope.iter().try_for_each(|scope| write!(f, " on {}", scope.name))
    }
}

pub(super) fn group_path(subscription: &str, group: &str) -> String {
    format!("/subscriptions/{subscription}/resourceGroups/{group}")
}

/// A resource as we want it.
#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub id: Id,
    /// All but its type, name and dependencies.
    pub body: Value,
    pub depends_on: Vec<Id>,
    /// What a person would want to know about it.
    pub summary: String,
}

impl Resource {
    pub fn new(id: Id, body: Value) -> Resource {
        Resource { id, body, depends_on: Vec::new(), summary: String::new() }
    }

    pub fn after(mut self, ids: impl IntoIterator<Item = Id>) -> Resource {
        self.depends_on.extend(ids);
        self
    }

    pub fn summary(self, summary: impl ToString) -> Resource {
        Resource { summary: summary.to_string(), ..self }
    }
}

/// Text that Resource Manager must not take for an expression.
pub(super) fn verbatim(text: &str) -> Value {
    if text.starts_with('[') && text.ends_with(']') { format!("[{text}") } else { text.to_owned() }.into()
}

pub(super) fn link(id: &Id) -> Value {
    json!({ "id": id.link() })
}

pub(super) fn assigned(identity: &Id) -> Value {
    json!({ "type": "UserAssigned", "userAssignedIdentities": { identity.link(): {} } })
}
