//! The keys of a record, and the many ways to spell them.

use std::fmt;

use super::error::quoted;

/// How a field's value is written and compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Count,
    Share,
    Minutes,
    Resources,
    Name,
    Names,
    QosList,
    Text,
    Level,
}

/// What a field describes, and so on which lines it may stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Any association: a cluster's root, an account or a user in an account.
    Limit,
    Account,
    /// One association of a user.
    Membership,
    /// The user, on whichever of their lines it stands.
    User,
}

macro_rules! fields {
    ($($variant:ident $name:literal $kind:ident $scope:ident,)*) => {
        /// A key of `sacctmgr`. It is displayed as `sacctmgr dump` spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Field {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        const FIELDS: &[(Field, &str, Kind, Scope)] = &[$((Field::$variant, $name, Kind::$kind, Scope::$scope),)*];
    };
}

fields! {
    Parent "Parent" Name Account,
    Description "Description" Text Account,
    Organization "Organization" Text Account,
    Partition "Partition" Name Membership,
    DefaultAccount "DefaultAccount" Name User,
    WcKeys "WCKeys" Names User,
    DefaultWcKey "DefaultWCKey" Name User,
    AdminLevel "AdminLevel" Level User,
    Coordinator "Coordinator" Names User,
    Comment "Comment" Text Limit,
    DefaultQos "DefaultQOS" Name Limit,
    Fairshare "Fairshare" Share Limit,
    GrpTresMins "GrpTRESMins" Resources Limit,
    GrpTresRunMins "GrpTRESRunMins" Resources Limit,
    GrpTres "GrpTRES" Resources Limit,
    GrpJobs "GrpJobs" Count Limit,
    GrpJobsAccrue "GrpJobsAccrue" Count Limit,
    GrpSubmitJobs "GrpSubmitJobs" Count Limit,
    GrpWall "GrpWall" Minutes Limit,
    MaxTresMinsPerJob "MaxTRESMinsPerJob" Resources Limit,
    MaxTresRunMins "MaxTRESRunMins" Resources Limit,
    MaxTresPerJob "MaxTRESPerJob" Resources Limit,
    MaxTresPerNode "MaxTRESPerNode" Resources Limit,
    MaxJobs "MaxJobs" Count Limit,
    MaxJobsAccrue "MaxJobsAccrue" Count Limit,
    MaxSubmitJobs "MaxSubmitJobs" Count Limit,
    MaxWallDurationPerJob "MaxWallDurationPerJob" Minutes Limit,
    MinPrioThresh "MinPrioThresh" Count Limit,
    Priority "Priority" Count Limit,
    Qos "QOS" QosList Limit,
}

/// A field, and the one resource of it that an old key such as `GrpCPUs` stands for.
pub(crate) type Key = (Field, Option<&'static str>);

const ALIASES: &[(&str, Key)] = &[
    ("Shares", (Field::Fairshare, None)),
    ("QosLevel", (Field::Qos, None)),
    ("MaxTRES", (Field::MaxTresPerJob, None)),
    ("GrpCPUs", (Field::GrpTres, Some("cpu"))),
    ("GrpMemory", (Field::GrpTres, Some("mem"))),
    ("GrpNodes", (Field::GrpTres, Some("node"))),
    ("GrpCPUMins", (Field::GrpTresMins, Some("cpu"))),
    ("GrpCPURunMins", (Field::GrpTresRunMins, Some("cpu"))),
    ("MaxCPUs", (Field::MaxTresPerJob, Some("cpu"))),
    ("MaxCPUsPerJob", (Field::MaxTresPerJob, Some("cpu"))),
    ("MaxNodesPerJob", (Field::MaxTresPerJob, Some("node"))),
    ("MaxCPUMinsPerJob", (Field::MaxTresMinsPerJob, Some("cpu"))),
    ("MaxCPURunMins", (Field::MaxTresRunMins, Some("cpu"))),
    ("MinPrioThreshold", (Field::MinPrioThresh, None)),
];

impl Field {
    /// The key as `sacctmgr dump` spells it.
    pub fn name(self) -> &'static str {
        FIELDS[self as usize].1
    }

    pub(crate) fn kind(self) -> Kind {
        FIELDS[self as usize].2
    }

    pub(crate) fn scope(self) -> Scope {
        FIELDS[self as usize].3
    }

    /// Whether leaving it out of the desired state clears it, or else leaves it as it is.
    pub(crate) fn is_cleared_when_omitted(self) -> bool {
        self == Self::Coordinator || (self.scope() == Scope::Limit && self != Self::Comment)
    }

    /// Reads a key in any case, with or without underscores, whole or cut to a prefix that is clear.
    pub(crate) fn look_up(key: &str) -> Result<Key, String> {
        let spellings =
            || FIELDS.iter().map(|&(field, name, ..)| (name, (field, None))).chain(ALIASES.iter().copied());
        if let Some((_, found)) = spellings().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
            return Ok(found);
        }
        let wanted = key.replace('_', "").to_ascii_lowercase();
        let begins = |name: &str, start: &str| {
            name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
        };
        let mut matches: Vec<_> = spellings().filter(|(name, _)| begins(name, &wanted)).collect();
        matches.sort_by_key(|(name, _)| name.len());
        match matches[..] {
            [(shortest, found), ..] if matches.iter().all(|(name, _)| begins(name, shortest)) => Ok(found),
            [(one, _), (other, _), ..] if !wanted.is_empty() => {
                Err(format!("the key {} could mean {one} or {other}; write it in full", quoted(key)))
            }
            _ => {
                let start: String = wanted.chars().take(40).collect();
                let distance = |name: &&str| strsim::levenshtein(&name.to_ascii_lowercase(), &start);
                let nearest = spellings().map(|(name, _)| name).min_by_key(distance).unwrap_or_default();
                Err(format!("unknown key {}; the nearest is {nearest}", quoted(key)))
            }
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
