//! Text as editors save it.

use anyhow::{Result, anyhow, bail};

/// Decodes UTF-8, or UTF-16 with a byte order mark. The mark is dropped and every line ends in `\n`.
pub fn decode_text(bytes: Vec<u8>) -> Result<String> {
    let mut text = match bytes.as_slice() {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let line = last_line_number(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
            anyhow!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if let Some(offset) = text.find('\0') {
        let line = last_line_number(&text.as_bytes()[..offset]);
        bail!("line {line} holds a NUL byte; save the file as UTF-8 text");
    }
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(text)
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let (pairs, odd_byte) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
        Ok(text) if odd_byte.is_empty() => Ok(text),
        _ => bail!("it is broken UTF-16; save the file as UTF-8"),
    }
}

fn last_line_number(bytes: &[u8]) -> usize {
    bytes.split(|&byte| byte == b'\n').count()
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
        for bytes in [b"a\nb\xe4\n", b"a\nb\0\n"] {
            assert!(decode_text(bytes.to_vec()).unwrap_err().to_string().starts_with("line 2 "));
        }
    }
}
