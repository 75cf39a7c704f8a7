//! Bytes as text.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

#[derive(Debug, thiserror::Error)]
#[error("line {line}: the text is not valid {encoding}")]
pub struct NotText {
    line: usize,
    encoding: &'static str,
}

/// A user's file is UTF-8, unless a byte-order mark says otherwise.
pub fn decode_file(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if !is_malformed {
        return Ok(text);
    }
    let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
    Err(NotText { line: 1 + before.matches('\n').count(), encoding: encoding.name() })
}

/// The bytes as text that every protocol can carry: UTF-8 without a NUL.
#[inline]
pub fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// Control characters, and the code points that Unicode keeps out of interchange.
pub fn is_unprintable(character: char) -> bool {
    let code = u32::from(character);
    character.is_control() || (0xFDD0..=0xFDEF).contains(&code) || code & 0xFFFE == 0xFFFE
}

pub fn text_or_base64(bytes: &[u8]) -> Cow<'_, str> {
    as_text(bytes).map_or_else(|| BASE64_STANDARD.encode(bytes).into(), Cow::Borrowed)
}
