//! Settings of slurm.conf under which a VM could never join the cluster.

/// Why no VM could join if `key` had `value`, and the fix. The agent runs slurmd as root, over IPv4 and
/// without TLS, and signs in with munge on its usual socket.
pub fn bars_vms(key: &str, value: &str) -> Option<String> {
    let lower = value.to_ascii_lowercase();
    let mut items = lower.split(',').map(str::trim);
    let is_other_socket = |item: &str| {
        let socket = item.strip_prefix("socket=").unwrap_or(item);
        socket.starts_with('/') && socket.trim_start_matches("/var") != "/run/munge/munge.socket.2"
    };
    let (cause, fix) = match key.to_ascii_lowercase().as_str() {
        _ if value.is_empty() => return None,
        "authtype" if !lower.ends_with("munge") => ("VMs sign in with munge only", "use auth/munge"),
        "credtype" if lower.ends_with("slurm") => ("VMs have no slurm.key", "use cred/munge"),
        "authinfo" if items.any(is_other_socket) => {
            ("VMs run munged on its usual socket", "remove the socket")
        }
        "tlstype" if !lower.ends_with("none") => ("VMs have no certificates", "remove it"),
        "slurmduser" if !["root", "0"].contains(&value) => ("VMs run slurmd as root", "remove it"),
        "communicationparameters" if items.any(|item| item == "disableipv4") => {
            ("VMs are reached over IPv4", "remove DisableIPv4")
        }
        _ => return None,
    };
    Some(format!("{cause}, so none could join under {key}={value}; {fix}"))
}
