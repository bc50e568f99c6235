//! The datagram that tells a VM its name. It is only a hint: the agent checks it with Slurm.

pub const DEFAULT_PORT: u16 = 6816;

const MAGIC: &str = "azbatch1";

pub fn encode(name: &str) -> String {
    format!("{MAGIC} {name}\n")
}

/// The name in a datagram, if it is one that is safe to pass to `sinfo`.
pub fn decode(datagram: &[u8]) -> Option<&str> {
    let mut words = std::str::from_utf8(datagram).ok()?.split_ascii_whitespace();
    let name = (words.next()? == MAGIC).then(|| words.next())??;
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (plain && !name.starts_with('-')).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_in_our_own_datagram_is_read() {
        assert_eq!(decode(encode("a-1").as_bytes()), Some("a-1"));
        for junk in [&b""[..], b"azbatch1", b"other a-1", b"azbatch1 a-[0-9]", b"azbatch1 -V", b"\xff"] {
            assert_eq!(decode(junk), None);
        }
    }
}
