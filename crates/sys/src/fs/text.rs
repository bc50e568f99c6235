//! Text as editors save it.

use anyhow::{Result, bail};

/// Decodes UTF-8, or UTF-16 with a byte order mark. The mark is dropped and every line ends in `\n`.
pub fn decode_text(bytes: Vec<u8>) -> Result<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let line_of = |wrong: char| text.split(wrong).next().unwrap_or_default().split('\n').count();
    if malformed {
        let line = line_of(char::REPLACEMENT_CHARACTER);
        bail!("line {line} is not {}; save the file as UTF-8", encoding.name());
    }
    if text.contains('\0') {
        bail!("line {} holds a NUL byte; save the file as UTF-8 text", line_of('\0'));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_line_endings_and_utf16_make_no_difference() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}ä\r\nb\r\n".encode_utf16().flat_map(unit).collect();
        for bytes in
            ["\u{feff}ä\r\nb\r\n".into(), "ä\rb\r".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(decode_text(bytes).unwrap(), "ä\nb\n");
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_line() {
        for bytes in [&b"a\nb\xe4\n"[..], b"a\nb\0\n", b"\xff\xfea\0\n\0b"] {
            assert!(decode_text(bytes.to_vec()).unwrap_err().to_string().starts_with("line 2 "));
        }
    }
}
