//! Frames to values and back. Parsing borrows from the input.

mod decoder;
mod escape;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::BufMut;
use smallvec::SmallVec;

pub(crate) use self::decoder::{Decoded, Decoder, header_lines};
pub(crate) use self::escape::Version;
use crate::refusal::{Result, refusal};

/// The frames that a client sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Connect,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Disconnect,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub(crate) verb: Verb,
    pub(crate) headers: SmallVec<[Header<'a>; 8]>,
    pub(crate) body: &'a [u8],
    /// The rules by which its headers are escaped.
    pub(crate) version: Version,
}

/// A header as it is on the wire, escapes and all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Header<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: &'a [u8],
}

impl Header<'_> {
    #[inline]
    pub(crate) fn write(self, out: &mut impl BufMut) {
        [self.name, b":", self.value, b"\n"].into_iter().for_each(|part| out.put_slice(part));
    }
}

impl<'a> Frame<'a> {
    /// Copies the headers that `is_wanted` picks, as a careful client would have written them: only
    /// the first of a name, and with no bare colon in a value.
    pub(crate) fn copy_headers(&self, is_wanted: impl Fn(&[u8]) -> bool, out: &mut impl BufMut) {
        let mut seen = foldhash::HashSet::default();
        for header in self.headers.iter().filter(|it| is_wanted(it.name) && seen.insert(it.name)) {
            if self.version == Version::V1_0 || !header.value.contains(&b':') {
                header.write(out);
            } else {
                let parts: Vec<_> = header.value.split(|&byte| byte == b':').collect();
                Header { value: &parts.join(&b"\\c"[..]), ..*header }.write(out);
            }
        }
    }

    /// The first header of a name, which must be text.
    #[inline]
    pub(crate) fn get(&self, name: &str) -> Result<Option<Cow<'a, str>>> {
        let Some(header) = self.headers.iter().find(|it| it.name == name.as_bytes()) else {
            return Ok(None);
        };
        let text = match self.version.unescape(header.value) {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        text.map(Some).ok_or_else(|| refusal("Invalid header", format!("'{name}' is not UTF-8")))
    }

    #[inline]
    pub(crate) fn require(&self, name: &str) -> Result<Cow<'a, str>> {
        let summary = if name == "destination" { "Missing destination" } else { "Missing header" };
        let missing = || refusal(summary, format!("the frame needs a '{name}' header"));
        self.get(name)?.ok_or_else(missing)
    }

    pub(crate) fn parse<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let invalid = |text| refusal("Invalid header", format!("'{text}' is not a valid '{name}'"));
        self.get(name)?.map(|text| text.parse().map_err(|_| invalid(text))).transpose()
    }

    /// RabbitMQ also takes `True`, which is what Python clients make of a boolean.
    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.get(name)?.map(|text| text.eq_ignore_ascii_case("true")))
    }
}

/// Writes one header, so that nothing in it can end its line or its frame.
#[inline]
pub(crate) fn write_header(version: Version, name: &str, value: &str, out: &mut impl BufMut) {
    version.escape_name(name, out);
    out.put_slice(b":");
    version.escape_value(value, out);
    out.put_slice(b"\n");
}

/// Ends the headers, and writes the rest of the frame.
#[inline]
pub(crate) fn write_body(body: &[u8], out: &mut impl BufMut) {
    let mut digits = itoa::Buffer::new();
    Header { name: b"content-length", value: digits.format(body.len()).as_bytes() }.write(out);
    [b"\n", body, b"\0"].into_iter().for_each(|part| out.put_slice(part));
}
