//! Has this VM's programs ask our name server first.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;

use crate::host::files;

pub(super) const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 68, 16);

const RESOLV_CONF: &str = "/etc/resolv.conf";
/// The servers behind systemd-resolved's own loopback address.
const BEHIND_RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

/// Puts our name server at the top of resolv.conf, and gives the domains that programs add to short names.
///
/// If the file is a link, its target is changed. So it stays its owner's, who may rewrite it at any time.
pub(super) fn put_us_first() -> Result<Vec<String>> {
    let behind = || fs::read_to_string(BEHIND_RESOLVED).unwrap_or_default();
    files::edit(Path::new(RESOLV_CONF), |lines| with_us_first(&lines, behind))?;
    let text = String::from_utf8_lossy(&fs::read(RESOLV_CONF)?).into_owned();
    let domains = text.lines().flat_map(|line| values(line, "search").chain(values(line, "domain")));
    Ok(domains.map(|domain| domain.trim_end_matches('.').to_owned()).collect())
}

fn with_us_first(lines: &[&str], behind_resolved: impl Fn() -> String) -> Vec<String> {
    let ours = format!("nameserver {NAME_SERVER}");
    if lines.first() == Some(&&*ours) {
        return lines.iter().map(|&line| line.to_owned()).collect();
    }
    let theirs = lines.iter().filter(|line| **line != ours);
    let servers: Vec<&str> = theirs.clone().flat_map(|line| values(line, "nameserver")).collect();
    let added = match servers[..] {
        // This is the default, which our line would end.
        [] => Some("nameserver 127.0.0.1".to_owned()),
        // Docker looks behind systemd-resolved only while that is the one server.
        ["127.0.0.53"] => {
            behind_resolved().lines().find(|line| line.starts_with("nameserver")).map(str::to_owned)
        }
        _ => None,
    };
    // With `rotate`, only some questions would come to us first.
    let in_order = |line: &&str| line.replace(if line.starts_with("options") { "rotate" } else { "" }, "");
    [ours.clone()].into_iter().chain(theirs.map(in_order)).chain(added).collect()
}

fn values<'a>(line: &'a str, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let mut words = line.split_whitespace();
    let has_key = words.next() == Some(key);
    words.filter(move |_| has_key)
}

/// Makes look-ups read resolv.conf at all. systemd's `resolve` module would otherwise have the last word.
pub(super) fn use_dns() -> Result<()> {
    files::edit(Path::new("/etc/nsswitch.conf"), |lines| lines.into_iter().map(with_dns).collect()).map(drop)
}

fn with_dns(line: &str) -> String {
    let mut words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let place = words.iter().position(|word| matches!(*word, "dns" | "resolve"));
    if words.first() != Some(&"hosts:") || place.is_some_and(|place| words[place] == "dns") {
        return line.to_owned();
    }
    let place = place.unwrap_or(words.len());
    // /etc/hosts must still come first.
    let files = (!words[..place].contains(&"files")).then_some("files");
    words.splice(place..place, files.into_iter().chain(["dns"]));
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn we_come_first_and_the_sites_servers_are_still_asked() {
        let changed =
            |lines: &[&str]| with_us_first(lines, || "# ours\nnameserver 10.0.0.2\n".into()).join("|");
        let ours = "nameserver 127.0.68.16";
        assert_eq!(
            changed(&["options rotate", "nameserver 10.0.0.3"]),
            format!("{ours}|options |nameserver 10.0.0.3")
        );
        assert_eq!(
            changed(&["nameserver 127.0.0.53"]),
            format!("{ours}|nameserver 127.0.0.53|nameserver 10.0.0.2")
        );
        assert_eq!(changed(&[]), format!("{ours}|nameserver 127.0.0.1"));
        assert_eq!(changed(&[ours, "nameserver 127.0.0.53"]), format!("{ours}|nameserver 127.0.0.53"));
    }

    #[test]
    fn dns_is_asked_after_the_hosts_file_and_before_systemd() {
        for (line, wanted) in [
            ("hosts:  files dns myhostname", "hosts:  files dns myhostname"),
            ("hosts: files", "hosts: files dns"),
            (
                "hosts: resolve [!UNAVAIL=return] files dns",
                "hosts: files dns resolve [!UNAVAIL=return] files dns",
            ),
            ("passwd: files", "passwd: files"),
        ] {
            assert_eq!(with_dns(line), wanted);
        }
    }
}
