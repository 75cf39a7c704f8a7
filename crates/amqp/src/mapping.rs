//! Between AMQP's properties and the neutral ones, and what is done where a message does not fit.

use std::borrow::Cow;

use bytes::BytesMut;
use warren_core::{
    CORRELATION_HEADER, DEFAULT_EXCHANGE, Encoding, Message, Name, Properties, RETAINED_ARGUMENT,
    Separator, Stamp, TIME_MS_MAX, Table, Value, text_or_base64,
};

use crate::codec::field::{SHORT_STRING_BYTES_MAX, ShortBytes};
use crate::codec::frame::{CONTENT_HEADER_OVERHEAD, FRAME_OVERHEAD, Frame};
use crate::codec::properties::{BasicProperties, PERSISTENT, TRANSIENT};
use crate::codec::table::{FieldTable, encode_table, write_entry};

pub(crate) static AMQP: Encoding = Encoding { name: "amqp-0-9-1", decode, encode };

/// Holds the whole of a routing key that had to be cut.
const FULL_KEY_HEADER: &str = "x-full-routing-key";
/// Asks for a message to be retained.
pub(crate) const RETAIN_HEADER: &str = "x-retain";
/// Counts the headers that did not fit the consumer's frame size.
const OMITTED_HEADER: &str = "x-omitted-headers";

/// What the broker says of one delivery, in its headers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remarks {
    pub(crate) stamp: Option<Stamp>,
    pub(crate) is_retained: bool,
}

pub(crate) fn parse_expiration(expiration: ShortBytes<'_>) -> Option<u64> {
    str::from_utf8(expiration.0).ok()?.parse().ok()
}

fn decode(bytes: &[u8], message: &Message) -> Properties {
    let basic = BasicProperties::decode(bytes).unwrap_or_default();
    let text = |bytes: Option<ShortBytes<'_>>| bytes.map(|it| Name::from(text_or_base64(it.0)));
    let mut properties = Properties {
        content_type: text(basic.content_type),
        content_encoding: text(basic.content_encoding),
        headers: basic.headers.unwrap_or_default().decode(),
        persistent: basic.delivery_mode.map(|mode| mode == PERSISTENT),
        priority: basic.priority,
        correlation_id: None,
        reply_to: text(basic.reply_to),
        ttl_ms: basic.expiration.and_then(parse_expiration),
        message_id: text(basic.message_id),
        timestamp: basic.timestamp,
        implied_timestamp: None,
        kind: text(basic.kind),
        user_id: text(basic.user_id),
        app_id: text(basic.app_id),
    };
    basic.correlation_id.inspect(|id| properties.set_correlation(id.0));
    text(basic.cluster_id).into_iter().for_each(|id| properties.headers.push("cluster_id", &*id));
    if message.retain {
        properties.headers.remove(RETAIN_HEADER);
    }
    properties
}

fn encode(message: &Message) -> Vec<u8> {
    match (message.properties.as_arrived(), message.added_headers()) {
        ((encoding, bytes), Some(added)) if *encoding == AMQP => amend(bytes, added, message),
        _ => translate(message),
    }
}

/// Changes only what the broker has, so that the rest keeps its order, types and widths.
fn amend(bytes: &[u8], added: &Table, message: &Message) -> Vec<u8> {
    let basic = BasicProperties::decode(bytes).unwrap_or_default();
    let is_replaced = |name: &[u8]| added.iter().any(|(added, _)| added.as_bytes() == name);
    let mut headers = basic.headers.unwrap_or_default().without(is_replaced);
    headers.extend(encode_table(added));
    let expiration = basic.expiration.filter(|_| message.ttl_ms.is_some());
    BasicProperties { headers: Some(FieldTable(&headers)), expiration, ..basic }.encode()
}

fn translate(message: &Message) -> Vec<u8> {
    /// Text that is too long for its property travels as a header.
    fn short<'a>(
        text: &'a Option<Name>,
        header: &str,
        headers: &mut Vec<u8>,
    ) -> Option<ShortBytes<'a>> {
        let text = text.as_deref()?;
        if text.len() > SHORT_STRING_BYTES_MAX {
            write_entry(header, &text.into(), headers);
            return None;
        }
        Some(ShortBytes(text.as_bytes()))
    }

    let properties = message.neutral_properties();
    let mut headers = encode_table(&properties.headers);
    let expiration = properties.ttl_ms.map(|ttl| ttl.min(TIME_MS_MAX).to_string());
    BasicProperties {
        content_type: short(&properties.content_type, "x-content-type", &mut headers),
        content_encoding: short(&properties.content_encoding, "x-content-encoding", &mut headers),
        delivery_mode: properties.persistent.map(|it| if it { PERSISTENT } else { TRANSIENT }),
        priority: properties.priority,
        correlation_id: short(&properties.correlation_id, CORRELATION_HEADER, &mut headers)
            .or(binary_correlation(message)),
        reply_to: short(&properties.reply_to, "x-reply-to", &mut headers),
        expiration: expiration.as_ref().map(|text| ShortBytes(text.as_bytes())),
        message_id: short(&properties.message_id, "x-message-id", &mut headers),
        timestamp: properties.timestamp.or(properties.implied_timestamp),
        kind: short(&properties.kind, "x-type", &mut headers),
        user_id: short(&properties.user_id, "x-user-id", &mut headers),
        app_id: short(&properties.app_id, "x-app-id", &mut headers),
        cluster_id: None,
        headers: (!headers.is_empty()).then_some(FieldTable(&headers)),
    }
    .encode()
}

/// That of a reply, which its requester looks for where it put it.
fn binary_correlation(message: &Message) -> Option<ShortBytes<'_>> {
    let id = message.added_headers().and(message.neutral_properties().correlation())?;
    (message.exchange == DEFAULT_EXCHANGE && id.len() <= SHORT_STRING_BYTES_MAX)
        .then_some(ShortBytes(id))
}

/// What the broker says of itself at the start of a connection, at either end.
pub(crate) fn own_properties(capabilities: &[&str], mut more: Table) -> Vec<u8> {
    let capabilities = capabilities.iter().map(|&name| (name, Value::Bool(true))).collect();
    more.push("capabilities", Value::Table(capabilities));
    more.push("platform", "Rust");
    more.push("product", "Warren");
    more.push("version", env!("CARGO_PKG_VERSION"));
    encode_table(&more)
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
    let mut headers = basic.headers.unwrap_or_default().without(|it| it == name.as_bytes());
    write_entry(name, value, &mut headers);
    BasicProperties { headers: Some(FieldTable(&headers)), ..basic }.encode()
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
