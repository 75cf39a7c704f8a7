//! What client libraries hide: requests sent without waiting, and the exact frames that come back.

use std::sync::Arc;

use bytes::BytesMut;
use warren_core::{Broker, Table, Value};
use warren_transport::testing::{Harness, broker, broker_that_cannot_store};

use super::*;
use crate::codec::frame::PROTOCOL_HEADER;
use crate::codec::method::MethodId;
use crate::codec::properties::{BasicProperties, PERSISTENT};
use crate::codec::table::{FieldTable, encode_table};

const OPEN: Method<'static> = Method::ChannelOpen { reserved: "" };
const CLOSE: Method<'static> = Method::ChannelClose { code: 200, text: "", cause: MethodId(0, 0) };
const CONFIRM: Method<'static> = Method::ConfirmSelect { no_wait: true };
const GET: Method<'static> = Method::BasicGet { ticket: 0, queue: "q", no_ack: false };
const DECLARE: Method<'static> = Method::QueueDeclare {
    ticket: 0,
    queue: "q",
    passive: false,
    durable: true,
    exclusive: false,
    auto_delete: false,
    no_wait: true,
    arguments: FieldTable(b""),
};

/// Gathers frames, so that they reach the session in one read.
struct Wire {
    session: Harness<AmqpSession>,
    pending: BytesMut,
}

impl Wire {
    /// With channel 1 open and the queue `q` declared.
    fn new(broker: &Arc<Broker>, frame_max: u32) -> Self {
        let mut wire = Self { session: Harness::new(broker), pending: PROTOCOL_HEADER[..].into() };
        let (properties, response) = (FieldTable(b""), LongBytes(b"\0guest\0guest"));
        wire.on(
            0,
            Method::ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "" },
        )
        .on(0, Method::ConnectionTuneOk { channel_max: 0, frame_max, heartbeat: 0 })
        .on(0, Method::ConnectionOpen { vhost: "/", reserved: "", insist: false })
        .on(1, OPEN)
        .on(1, DECLARE);
        assert_eq!(wire.replies().len(), 4);
        wire
    }

    fn frame(&mut self, channel: u16, frame: Frame<'_>) -> &mut Self {
        frame.write(channel, &mut self.pending);
        self
    }

    fn on(&mut self, channel: u16, method: Method<'_>) -> &mut Self {
        self.frame(channel, Frame::Method(method))
    }

    fn announce(
        &mut self,
        channel: u16,
        [exchange, key]: [&str; 2],
        body_bytes: u64,
        headers: &Table,
    ) -> &mut Self {
        let entries = encode_table(headers);
        let headers = (!entries.is_empty()).then_some(FieldTable(&entries));
        let properties =
            BasicProperties { delivery_mode: Some(PERSISTENT), headers, ..Default::default() };
        self.on(
            channel,
            Method::BasicPublish { ticket: 0, exchange, key, mandatory: true, immediate: false },
        )
        .frame(channel, Frame::Header { body_bytes, properties: &properties.encode() })
    }

    fn publish(&mut self, channel: u16, address: [&str; 2]) -> &mut Self {
        self.announce(channel, address, 0, &Table::default())
    }

    fn replies(&mut self) -> Vec<String> {
        let written = self.session.send(&self.pending.split());
        let (mut rest, mut replies) = (&written[..], vec![]);
        while let Some((channel, frame, length)) = Frame::parse(rest, 4096 - 8).unwrap() {
            replies.extend(match frame {
                Frame::Method(
                    Method::ChannelClose { text, .. } | Method::ConnectionClose { text, .. },
                ) => Some(format!("{channel} {text}")),
                Frame::Method(Method::BasicReturn { .. }) => Some(format!("{channel} return")),
                Frame::Method(Method::BasicGetOk { redelivered, .. }) => {
                    Some(format!("{channel} got{}", if redelivered { " again" } else { "" }))
                }
                Frame::Method(method) => Some(format!("{channel} {method:?}")),
                Frame::Header { properties, .. } => {
                    BasicProperties::decode(properties).unwrap().headers.map(|it| format!("{it:?}"))
                }
                Frame::Body(bytes) => Some(bytes.escape_ascii().to_string()),
                Frame::Heartbeat => None,
            });
            rest = &rest[length..];
        }
        replies
    }
}

#[test]
fn confirms_are_merged_but_never_across_channels_or_ahead_of_a_return() {
    let mut wire = Wire::new(&broker(), 0);
    wire.on(1, CONFIRM).on(2, OPEN).on(2, CONFIRM).replies();
    wire.publish(1, ["", "q"])
        .publish(1, ["", "q"])
        .publish(1, ["", "nowhere"])
        .publish(2, ["", "q"]);
    let expected = [
        "1 BasicAck { tag: 2, multiple: true }",
        "1 return",
        "1 BasicAck { tag: 3, multiple: false }",
        "2 BasicAck { tag: 1, multiple: false }",
    ];
    assert_eq!(wire.replies(), expected);
}

#[test]
fn a_message_that_cannot_be_stored_is_nacked() {
    let mut wire = Wire::new(&broker_that_cannot_store(), 0);
    wire.on(1, CONFIRM).publish(1, ["", "nowhere"]).publish(1, ["", "q"]);
    let expected = [
        "1 return",
        "1 BasicAck { tag: 1, multiple: false }",
        "1 BasicNack { tag: 2, multiple: false, requeue: false }",
    ];
    assert_eq!(wire.replies(), expected);
}

#[test]
fn what_follows_a_channel_error_is_dropped_and_what_came_before_is_not() {
    let mut wire = Wire::new(&broker(), 0);
    wire.on(1, CONFIRM).publish(1, ["", "q"]).publish(1, ["missing", ""]).publish(1, ["", "q"]);
    let error = "1 NOT_FOUND - no exchange 'missing' in vhost '/'";
    assert_eq!(wire.replies(), ["1 BasicAck { tag: 1, multiple: false }", error]);
    wire.publish(1, ["", "q"]).on(1, Method::ChannelCloseOk {}).on(1, OPEN).on(1, GET).on(1, GET);
    assert_eq!(wire.replies()[1..], ["1 got", "1 BasicGetEmpty { reserved: \"\" }"]);
}

#[test]
fn closes_that_cross_are_both_answered_and_the_channel_can_be_used_again() {
    let mut wire = Wire::new(&broker(), 0);
    wire.publish(1, ["", "q"])
        .on(1, GET)
        .on(1, Method::BasicAck { tag: 9, multiple: false })
        .on(1, CLOSE);
    assert_eq!(
        wire.replies(),
        ["1 got", "1 PRECONDITION_FAILED - unknown delivery tag 9", "1 ChannelCloseOk"]
    );
    wire.on(1, Method::ChannelCloseOk {})
        .on(1, OPEN)
        .on(1, GET)
        .on(1, CLOSE)
        .on(1, OPEN)
        .on(1, GET);
    assert_eq!(wire.replies().iter().filter(|reply| *reply == "1 got again").count(), 2);
}

#[test]
fn content_of_two_channels_may_be_interleaved() {
    let (mut wire, none) = (Wire::new(&broker(), 0), Table::default());
    wire.on(2, OPEN).replies();
    wire.announce(1, ["", "q"], 4, &none).frame(1, Frame::Body(b"ab"));
    wire.announce(2, ["", "q"], 1, &none).frame(0, Frame::Heartbeat).frame(2, Frame::Body(b"z"));
    wire.frame(1, Frame::Body(b"cd")).on(1, GET).on(1, GET);
    assert_eq!(wire.replies(), ["1 got", "z", "1 got", "abcd"]);
}

#[test]
fn a_connection_error_comes_after_the_confirms_of_earlier_messages() {
    let mut wire = Wire::new(&broker(), 0);
    wire.on(1, CONFIRM).publish(1, ["", "q"]).frame(1, Frame::Body(b"stray")).publish(1, ["", "q"]);
    let expected = [
        "1 BasicAck { tag: 1, multiple: false }",
        "0 UNEXPECTED_FRAME - content body out of place",
    ];
    assert_eq!(wire.replies(), expected);
    assert!(!wire.session.is_open());
}

#[test]
fn headers_that_do_not_fit_a_consumers_frames_are_left_out_largest_first() {
    let broker = broker();
    let large = Value::Text("x".repeat(5000).into());
    let headers =
        Table::from_iter([("z", Value::Integer(1)), ("large", large), ("a", Value::Integer(2))]);
    Wire::new(&broker, 0).announce(1, ["", "q"], 0, &headers).replies();
    let kept = r#"{"z": Integer(1), "a": Integer(2), "x-omitted-headers": Integer(1)}"#;
    assert_eq!(Wire::new(&broker, 4096).on(1, GET).replies(), ["1 got", kept]);
}
