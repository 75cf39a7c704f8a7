//! Finds frames in a stream. It remembers how far it has looked, so a frame that trickles in costs
//! no more than one that comes whole.

use memchr::{memchr, memchr2};
use nom::Parser;
use nom::bytes::complete::{tag, take_till};
use nom::sequence::{separated_pair, terminated};
use warren_core::Limits;

use super::{Frame, Header, Verb, Version};
use crate::refusal::{Refusal, Result};

#[derive(Debug, PartialEq)]
pub enum Decoded {
    Incomplete,
    /// Line ends between frames, or the spare NULs of some clients, and their length.
    Heartbeat(usize),
    /// With its length.
    Frame(usize),
}

#[derive(Debug, Default)]
pub struct Decoder {
    /// Up to here there is no end of what is being looked for.
    scanned: usize,
    line_start: usize,
    head: Option<Head>,
}

#[derive(Clone, Copy, Debug)]
struct Head {
    length: usize,
    content_length: Option<usize>,
}

impl Decoder {
    /// After `Incomplete`, the next input must start with the same bytes. The frame is filled in
    /// where the caller has it, since it is large.
    #[inline]
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        version: Version,
        limits: &Limits,
        frame: &mut Frame<'a>,
    ) -> Result<Decoded> {
        let line_ends = input.iter().take_while(|byte| matches!(byte, b'\r' | b'\n' | 0)).count();
        if line_ends > 0 {
            return Ok(Decoded::Heartbeat(line_ends));
        }
        let (head, is_parsed) = match self.head {
            Some(head) => (head, false),
            None => {
                let length = self.find_head(input, limits.properties_bytes_max as usize)?;
                let Some(length) = length else { return Ok(Decoded::Incomplete) };
                parse_head(&input[..length], version, frame)?;
                let declared = content_length(frame)?;
                declared.map(|size| limits.check_message_size(size)).transpose()?;
                (Head { length, content_length: declared.map(|it| it as usize) }, true)
            }
        };
        let Some(end) = self.find_end(input, head, limits)? else {
            self.head = Some(head);
            return Ok(Decoded::Incomplete);
        };
        *self = Self::default();
        if !is_parsed {
            parse_head(&input[..head.length], version, frame)?;
        }
        frame.body = &input[head.length..end];
        Ok(Decoded::Frame(end + 1))
    }

    /// The length of the head, with the empty line that ends it.
    #[inline]
    fn find_head(&mut self, input: &[u8], bytes_max: usize) -> Result<Option<usize>> {
        let window = &input[..input.len().min(bytes_max)];
        while let Some(found) = memchr2(b'\n', 0, &window[self.scanned..]) {
            let end = self.scanned + found;
            let line = without_return(&window[self.line_start..end]);
            if window[end] == 0 {
                return Err(Refusal::BadFrame("the frame ends before its headers do").into());
            }
            (self.scanned, self.line_start) = (end + 1, end + 1);
            if line.is_empty() {
                return Ok(Some(end + 1));
            }
        }
        self.scanned = window.len();
        if window.len() == bytes_max {
            return Err(Refusal::FrameTooLarge(bytes_max).into());
        }
        Ok(None)
    }

    /// Where the frame's NUL is.
    #[inline]
    fn find_end(&mut self, input: &[u8], head: Head, limits: &Limits) -> Result<Option<usize>> {
        if let Some(size) = head.content_length {
            return match input.get(head.length + size) {
                None => Ok(None),
                Some(0) => Ok(Some(head.length + size)),
                Some(_) => {
                    Err(Refusal::BadFrame("the body is longer than its content-length").into())
                }
            };
        }
        let end = memchr(0, &input[self.scanned..]).map(|found| self.scanned + found);
        self.scanned = end.unwrap_or(input.len());
        limits.check_message_size((self.scanned - head.length) as u64)?;
        Ok(end)
    }
}

#[inline]
fn parse_head<'a>(head: &'a [u8], version: Version, frame: &mut Frame<'a>) -> Result<()> {
    let (command, mut lines) = head.split_at(memchr(b'\n', head).map_or(0, |end| end + 1));
    let command = command.trim_ascii_end();
    let verb = Verb::of(command);
    let version = if verb == Verb::Connect { Version::V1_0 } else { version };
    if !version.has_valid_escapes(lines) {
        let fault = "a header has an escape that this version does not define";
        return Err(Refusal::BadFrame(fault).into());
    }
    (frame.verb, frame.command, frame.version) = (verb, command, version);
    frame.headers.clear();
    while let Ok((rest, header)) = header_line(lines) {
        frame.headers.push(header);
        lines = rest;
    }
    if !matches!(lines, b"\n" | b"\r\n") {
        return Err(Refusal::BadFrame("a header has no colon").into());
    }
    Ok(())
}

#[inline]
fn content_length(frame: &Frame<'_>) -> Result<Option<u64>> {
    // Some clients copy a MESSAGE's content-length into their ACK, which has no body.
    if frame.verb != Verb::Send && frame.command != b"MESSAGE" {
        return Ok(None);
    }
    let invalid = |_| Refusal::BadFrame("the content-length is not a number of bytes").into();
    frame.number("content-length").map_err(invalid)
}

/// Reads the headers that a message was stored with.
pub(crate) fn header_lines(mut lines: &[u8]) -> impl Iterator<Item = Header<'_>> {
    std::iter::from_fn(move || {
        let header;
        (lines, header) = header_line(lines).ok()?;
        Some(header)
    })
}

#[inline(always)]
fn header_line(input: &[u8]) -> nom::IResult<&[u8], Header<'_>, ()> {
    let name = take_till(|byte| byte == b':' || byte == b'\n');
    let value = terminated(take_till(|byte| byte == b'\n'), tag("\n"));
    separated_pair(name, tag(":"), value)
        .map(|(name, value)| Header { name, value: without_return(value) })
        .parse(input)
}

#[inline]
fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}
