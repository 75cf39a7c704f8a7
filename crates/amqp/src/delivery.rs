//! A message's header and body frames, within a consumer's frame size.

use std::borrow::Cow;

use bytes::BytesMut;
use warren_core::{Message, RETAINED_ARGUMENT, Separator, Stamp, Table, Value};

use crate::codec::field::SHORT_STRING_BYTES_MAX;
use crate::codec::frame::{CONTENT_HEADER_OVERHEAD, FRAME_OVERHEAD, Frame};
use crate::codec::properties::BasicProperties;
use crate::codec::table::{FieldTable, write_entry};
use crate::mapping::AMQP;

/// Holds the whole of a routing key that had to be cut.
const FULL_KEY_HEADER: &str = "x-full-routing-key";
/// Counts the headers that did not fit the consumer's frame size.
const OMITTED_HEADER: &str = "x-omitted-headers";

/// What the broker says of one delivery, in its headers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remarks {
    pub(crate) stamp: Option<Stamp>,
    pub(crate) is_retained: bool,
}

/// Writes a message's header and body, cut to the frame size.
#[inline(always)]
pub(crate) fn write_content(
    channel: u16,
    message: &Message,
    remarks: Remarks,
    frame_max: usize,
    wire: &mut BytesMut,
) {
    let properties = &properties_within(message, remarks, frame_max - CONTENT_HEADER_OVERHEAD);
    Frame::Header { body_bytes: message.body.len() as u64, properties }.write(channel, wire);
    for part in message.body.chunks(frame_max - FRAME_OVERHEAD) {
        Frame::Body(part).write(channel, wire);
    }
}

/// A message's properties in at most `bytes_max`. They cannot be split over frames, and a frame
/// that is too large costs a client its connection, so the largest headers are left out.
#[inline(always)]
pub(crate) fn properties_within(
    message: &Message,
    remarks: Remarks,
    bytes_max: usize,
) -> Cow<'_, [u8]> {
    let bytes = message.properties_in(&AMQP);
    let has_remarks = remarks.stamp.is_some() || remarks.is_retained;
    let fits = bytes.len() <= bytes_max && message.subject.text.len() <= SHORT_STRING_BYTES_MAX;
    if fits && !has_remarks {
        bytes.into()
    } else {
        adapt(bytes, message, remarks, bytes_max).into()
    }
}

fn adapt(bytes: &[u8], message: &Message, remarks: Remarks, bytes_max: usize) -> Vec<u8> {
    let mut bytes = Cow::Borrowed(bytes);
    if let Some((name, number)) = remarks.stamp.map(Stamp::header) {
        bytes = with_header(&bytes, name, &Value::Integer(number.cast_signed())).into();
    }
    if message.subject.text.len() > SHORT_STRING_BYTES_MAX {
        let key = message.subject.written_with(Separator::Dot);
        bytes = with_header(&bytes, FULL_KEY_HEADER, &Value::from(&*key)).into();
    }
    if remarks.is_retained {
        bytes = with_header(&bytes, RETAINED_ARGUMENT, &Value::Bool(true)).into();
    }
    if bytes.len() <= bytes_max { bytes.into() } else { shed_headers(&bytes, bytes_max) }
}

fn with_header(bytes: &[u8], name: &str, value: &Value) -> Vec<u8> {
    let basic = BasicProperties::decode(bytes).unwrap_or_default();
    basic.encode_with(&Table::from_iter([(name, value.clone())]))
}

#[cold]
fn shed_headers(bytes: &[u8], bytes_max: usize) -> Vec<u8> {
    const ROOM_FOR_NOTE: usize = OMITTED_HEADER.len() + 10;
    let properties = BasicProperties::decode(bytes).unwrap_or_default();
    let mut entries: Vec<_> =
        properties.headers.unwrap_or_default().entries().enumerate().collect();
    entries.sort_by_key(|(_, entry)| entry.len());
    let (mut size, mut omitted) = (bytes.len() + ROOM_FOR_NOTE, 0);
    while let Some((_, entry)) = entries.pop_if(|_| size > bytes_max) {
        size -= entry.len();
        omitted += 1;
    }
    entries.sort_by_key(|&(place, _)| place);
    let mut headers: Vec<u8> = entries.iter().flat_map(|(_, entry)| *entry).copied().collect();
    write_entry(OMITTED_HEADER, &Value::Integer(omitted), &mut headers);
    BasicProperties { headers: Some(FieldTable(&headers)), ..properties }.encode()
}
