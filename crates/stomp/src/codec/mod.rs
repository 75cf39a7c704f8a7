//! Frames to values and back. Parsing borrows from the input.

mod decoder;
mod escape;
mod verb;

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytes::BufMut;
use smallvec::SmallVec;
use warren_core::Error;

pub(crate) use self::decoder::header_lines;
pub use self::decoder::{Decoded, Decoder};
pub use self::escape::Version;
pub(crate) use self::verb::Verb;
use crate::refusal::{Refusal, Result};

/// The line end is optional, but RabbitMQ sends it, and some C and PHP clients insist on it.
const FRAME_END: &[u8] = b"\0\n";

const ID_BYTES_MAX: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub(crate) verb: Verb,
    /// The verb as it was written.
    pub command: &'a [u8],
    pub(crate) headers: SmallVec<[Header<'a>; 8]>,
    pub body: &'a [u8],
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
        out.put_slice(self.name);
        out.put_slice(b":");
        out.put_slice(self.value);
        out.put_slice(b"\n");
    }
}

impl Default for Frame<'_> {
    #[inline]
    fn default() -> Self {
        let (verb, version) = (Verb::Unknown, Version::V1_0);
        Self { verb, command: &[], headers: SmallVec::new(), body: &[], version }
    }
}

impl<'a> Frame<'a> {
    /// Copies the headers that `is_wanted` picks, as a careful client would have written them: only
    /// the first of a name, and with no bare colon in a value.
    #[inline]
    pub(crate) fn copy_headers(&self, is_wanted: impl Fn(&[u8]) -> bool, out: &mut impl BufMut) {
        let mut seen = None;
        for (index, header) in self.headers.iter().enumerate().filter(|it| is_wanted(it.1.name)) {
            let is_repeat = match self.headers.spilled() {
                true => !seen.get_or_insert_with(foldhash::HashSet::default).insert(header.name),
                false => self.headers[..index].iter().any(|it| it.name == header.name),
            };
            if is_repeat {
                continue;
            }
            if self.version == Version::V1_0 || !header.value.contains(&b':') {
                header.write(out);
            } else {
                let parts: Vec<_> = header.value.split(|&byte| byte == b':').collect();
                Header { value: &parts.join(&b"\\c"[..]), ..*header }.write(out);
            }
        }
    }

    /// The examples of STOMP 1.0 have a space after the colon, and so do some of its clients. A
    /// message's headers lose theirs only if its `destination` shows such a client.
    #[inline]
    pub(crate) fn drop_padding(&mut self) {
        let is_padded = |it: &Header<'_>| it.name == b"destination" && it.value.starts_with(b" ");
        if self.verb != Verb::Send || self.headers.iter().any(is_padded) {
            self.headers.iter_mut().for_each(|it| it.value = it.value.trim_ascii_start());
        }
    }

    /// The first header of a name, still escaped.
    #[inline(always)]
    pub fn raw(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|it| it.name == name.as_bytes()).map(|it| it.value)
    }

    #[inline(always)]
    pub(crate) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    /// The first header of a name, which must be text.
    #[inline(always)]
    pub(crate) fn get(&self, name: &str) -> Result<Option<Cow<'a, str>>> {
        self.raw(name).map(|value| self.text(name, value)).transpose()
    }

    /// The same for a header that the session keeps.
    #[inline(always)]
    pub(crate) fn id(&self, name: &'static str) -> Result<Option<Cow<'a, str>>> {
        match self.raw(name).map(<[u8]>::len) {
            Some(count) if count > ID_BYTES_MAX => {
                Err(Error::TooLong { what: name, count, max: ID_BYTES_MAX, unit: "bytes" }.into())
            }
            Some(_) => self.get(name),
            None => Ok(None),
        }
    }

    fn text(&self, name: &str, value: &'a [u8]) -> Result<Cow<'a, str>> {
        let text = match self.version.unescape(value) {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        text.ok_or_else(|| Refusal::UnusableHeader(format!("'{name}' is not UTF-8")).into())
    }

    #[inline]
    pub(crate) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.get(name)? else { return Ok(None) };
        text.trim_ascii().parse().map(Some).map_err(|_| Refusal::invalid_value(name, &text))
    }

    /// As on RabbitMQ, a value that is neither true nor false counts as none.
    #[inline(always)]
    pub(crate) fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.get(name)?.and_then(|text| read_flag(&text)))
    }
}

/// Case is ignored, since `True` is what Python clients make of a boolean.
pub(crate) fn read_flag(text: &str) -> Option<bool> {
    let is_true = text.eq_ignore_ascii_case("true");
    (is_true || text.eq_ignore_ascii_case("false")).then_some(is_true)
}

/// Writes one header, so that nothing in it can end its line or its frame.
#[inline]
pub fn write_header(version: Version, name: &str, value: &str, out: &mut impl BufMut) {
    version.escape_name(name, out);
    out.put_slice(b":");
    version.escape_value(value.as_bytes(), out);
    out.put_slice(b"\n");
}

/// Ends the headers, and writes the rest of the frame.
#[inline]
pub fn write_body(body: &[u8], out: &mut impl BufMut) {
    if !body.is_empty() {
        out.put_slice(b"content-length:");
        out.put_slice(itoa::Buffer::new().format(body.len()).as_bytes());
        out.put_slice(b"\n");
    }
    out.put_slice(b"\n");
    out.put_slice(body);
    out.put_slice(FRAME_END);
}
