//! Between AMQP's properties and the neutral ones.

use warren_core::{
    CORRELATION_HEADER, DEFAULT_EXCHANGE, Encoding, Message, Name, Properties, RETAIN_HEADER,
    TIME_MS_MAX, Table, text_or_base64,
};

use crate::codec::field::{SHORT_STRING_BYTES_MAX, ShortBytes};
use crate::codec::properties::{BasicProperties, PERSISTENT, TRANSIENT};
use crate::codec::table::{FieldTable, encode_table, write_entry};

pub(crate) static AMQP: Encoding = Encoding { name: "amqp-0-9-1", decode, encode };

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

/// Changes only what the broker has.
fn amend(bytes: &[u8], added: &Table, message: &Message) -> Vec<u8> {
    let basic = BasicProperties::decode(bytes).unwrap_or_default();
    let expiration = basic.expiration.filter(|_| message.ttl_ms.is_some());
    BasicProperties { expiration, ..basic }.encode_with(added)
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
