//! Keeps what others wrote from giving orders to a terminal.

use std::borrow::Cow;

/// Control characters, and those that break a line or turn its text around.
fn is_hazard(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_hazards(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_hazard) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match is_hazard(character) {
            true => safe.push_str(&escape(character)),
            false => safe.push(character),
        }
    }
    safe.into()
}

pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    replace_hazards(text, |hazard| hazard.escape_default().to_string())
}

pub(crate) fn printable_body(body: &[u8]) -> String {
    let chunks = body.utf8_chunks();
    chunks.map(|it| format!("{}{}", printable(it.valid()), it.invalid().escape_ascii())).collect()
}

/// The same value. Valid JSON has a line break or a tab only between tokens, and any other hazard
/// only in a string.
pub(crate) fn json_line(json: &str) -> Cow<'_, str> {
    replace_hazards(json, |hazard| match hazard {
        '\n' | '\r' | '\t' => " ".into(),
        _ => format!("\\u{:04x}", u32::from(hazard)),
    })
}
