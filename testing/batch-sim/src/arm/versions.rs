//! The API versions that Resource Manager has retired, or has said that it will.

/// Each provider, with its oldest version that stays. Key Vault's earlier ones end on 2027-02-27.
const OLDEST: [(&str, &str); 1] = [("microsoft.keyvault", "2026-02-01")];

/// Why `version` is refused for a resource's id, or for a path to its kind.
pub(super) fn check(id: &str, version: &str) -> Result<(), String> {
    let id = id.to_ascii_lowercase();
    let provider = id.rsplit_once("/providers/").and_then(|(_, rest)| rest.split('/').next());
    match OLDEST.iter().find(|(name, oldest)| provider == Some(name) && version < *oldest) {
        Some((name, _)) => {
            Err(format!("No registered resource provider found for {name} and API version '{version}'."))
        }
        None => Ok(()),
    }
}
