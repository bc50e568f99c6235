//! Every version of an Azure API that we ask for. Sign-in is left to Microsoft's library.

/// Makes a constant of each version, and the table that docs/azure.md must repeat.
macro_rules! versions {
    ($($constant:ident: $service:literal, $version:literal, $retires:literal;)*) => {
        $(pub const $constant: &str = $version;)*

        #[cfg(test)]
        const TABLE: &[[&str; 3]] = &[$([$service, $version, $retires]),*];
    };
}

// The columns are the constant, the service, the version, and the day on which Azure retires that version.
versions! {
    // The first that shows a pool's hardware profile, which changes the CPU count of its VMs.
    BATCH: "Batch", "2026-10-01", "none known";
    BATCH_MANAGEMENT: "Resource Manager: Batch", "2025-06-01", "none known";
    RESOURCES: "Resource Manager: groups and deployments", "2021-04-01", "none known";
    VMS: "Resource Manager: VMs", "2025-04-01", "none known";
    DISKS: "Resource Manager: disks", "2025-01-02", "none known";
    VM_SIZES: "Resource Manager: VM sizes", "2021-07-01", "none known";
    NETWORK: "Resource Manager: networks", "2025-01-01", "none known";
    IDENTITIES: "Resource Manager: managed identities", "2024-11-30", "none known";
    ROLES: "Resource Manager: role assignments", "2022-04-01", "none known";
    // Every earlier one retires on 2027-02-27.
    VAULTS: "Resource Manager: Key Vault", "2026-02-01", "none known";
    SECRETS: "Key Vault secrets", "7.4", "none known";
    INSTANCE: "instance metadata", "2021-02-01", "none known";
    SCHEDULED_EVENTS: "scheduled events", "2020-07-01", "none known";
    PRICES: "retail prices", "2023-01-01-preview", "none known";
}

#[test]
fn the_manual_lists_every_version() {
    let rows: String = TABLE.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    assert!(include_str!("../../../docs/azure.md").contains(&rows), "docs/azure.md should have:\n{rows}");
}
