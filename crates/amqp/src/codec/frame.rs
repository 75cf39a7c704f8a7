use bytes::{BufMut, BytesMut};
use nom::Parser;

use super::field::Field;
use super::method::{Method, MethodId};

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
pub(crate) const FRAME_MIN: u32 = 4096;
pub(crate) const FRAME_MAX: u32 = 128 * 1024;
/// What a frame takes besides its payload.
pub const FRAME_OVERHEAD: usize = HEAD_BYTES + 1;
/// What a content header's frame takes besides the properties.
pub(crate) const CONTENT_HEADER_OVERHEAD: usize = FRAME_OVERHEAD + 12;

const HEAD_BYTES: usize = 7;
const END: u8 = 0xCE;
const BASIC_CLASS: u16 = 60;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Method(Method<'a>),
    Header { body_bytes: u64, properties: &'a [u8] },
    Body(&'a [u8]),
    Heartbeat,
}

#[derive(Debug, PartialEq)]
pub enum FrameError {
    UnknownType(u8),
    TooLarge(usize),
    BadEnd(u8),
    BadMethod(MethodId),
    BadHeader,
}

impl<'a> Frame<'a> {
    /// The first frame with its channel and length, or `None` if it is not all there. A wrong type
    /// or size is refused from the first seven bytes.
    #[inline]
    pub fn parse(
        input: &'a [u8],
        payload_bytes_max: usize,
    ) -> Result<Option<(u16, Self, usize)>, FrameError> {
        let Ok((rest, (kind, channel, size))) = (u8::parse, u16::parse, u32::parse).parse(input)
        else {
            return Ok(None);
        };
        let size = size as usize;
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(FrameError::UnknownType(kind));
        }
        if size > payload_bytes_max {
            return Err(FrameError::TooLarge(size));
        }
        let payload = match rest.get(size) {
            None => return Ok(None),
            Some(&END) => &rest[..size],
            Some(&other) => return Err(FrameError::BadEnd(other)),
        };
        let frame = match kind {
            METHOD => match Method::parse(payload) {
                Ok(([], method)) => Self::Method(method),
                _ => {
                    let id = MethodId::parse(payload).map_or(MethodId::default(), |(_, id)| id);
                    return Err(FrameError::BadMethod(id));
                }
            },
            HEADER => match (u16::parse, u16::parse, u64::parse).parse(payload) {
                Ok((properties, (BASIC_CLASS, _, body_bytes))) => {
                    Self::Header { body_bytes, properties }
                }
                _ => return Err(FrameError::BadHeader),
            },
            BODY => Self::Body(payload),
            _ => Self::Heartbeat,
        };
        Ok(Some((channel, frame, size + FRAME_OVERHEAD)))
    }

    #[inline(always)]
    pub fn write(&self, channel: u16, out: &mut BytesMut) {
        match self {
            Self::Method(method) => write_method(channel, method, out),
            Self::Header { body_bytes, properties } => framed(HEADER, channel, out, |out| {
                MethodId(BASIC_CLASS, 0).write(out);
                body_bytes.write(out);
                out.put_slice(properties);
            }),
            Self::Body(bytes) => framed(BODY, channel, out, |out| out.put_slice(bytes)),
            Self::Heartbeat => framed(HEARTBEAT, channel, out, |_| {}),
        }
    }
}

#[inline]
pub fn write_method(channel: u16, method: &Method<'_>, out: &mut BytesMut) {
    framed(METHOD, channel, out, |out| method.write(out));
}

#[inline(always)]
fn framed(kind: u8, channel: u16, out: &mut BytesMut, write_payload: impl FnOnce(&mut BytesMut)) {
    let [high, low] = channel.to_be_bytes();
    out.put_slice(&[kind, high, low, 0, 0, 0, 0]);
    let start = out.len();
    write_payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.put_slice(&[END]);
}
