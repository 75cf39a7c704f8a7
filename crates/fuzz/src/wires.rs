//! The little that a fuzzer must know of each protocol.

use warren_amqp::AmqpSession;
use warren_amqp::codec::field::LongBytes;
use warren_amqp::codec::frame::{self as amqp, PROTOCOL_HEADER, write_method};
use warren_amqp::codec::method::Method;
use warren_amqp::codec::properties::BasicProperties;
use warren_amqp::codec::table::FieldTable;
use warren_core::{Limits, TOPIC_EXCHANGE};
use warren_mqtt::MqttSession;
use warren_mqtt::codec::packet::{self as mqtt, Framing};
use warren_stomp::StompSession;
use warren_stomp::codec as stomp;
use warren_transport::Session;
use warren_ws_json::JsonSession;

pub(crate) trait Wire: Session {
    /// A login, and a subscription to every topic.
    fn subscription() -> Vec<u8>;

    /// Of what the broker has written. Panics unless they are all whole and well formed.
    fn count_frames(written: &[u8]) -> usize;

    fn reads(input: &[u8]) -> impl Iterator<Item = &[u8]> {
        crate::pieces(input)
    }
}

/// `length` gives that of the first frame.
fn count(mut written: &[u8], mut length: impl FnMut(&[u8]) -> Option<usize>) -> usize {
    let mut frames = 0;
    while !written.is_empty() {
        let malformed = || panic!("the broker has written {}", written.escape_ascii());
        written = &written[length(written).unwrap_or_else(malformed)..];
        frames += 1;
    }
    frames
}

impl Wire for AmqpSession {
    fn subscription() -> Vec<u8> {
        let (arguments, response) = (FieldTable::default(), LongBytes(b"\0guest\0guest"));
        let (ticket, queue, no) = (0, "", false);
        let mut wire = PROTOCOL_HEADER[..].into();
        let methods = [
            (
                0,
                Method::ConnectionStartOk {
                    properties: arguments,
                    mechanism: "PLAIN",
                    response,
                    locale: "",
                },
            ),
            (0, Method::ConnectionTuneOk { channel_max: 0, frame_max: 4096, heartbeat: 0 }),
            (0, Method::ConnectionOpen { vhost: "/", reserved: "", insist: false }),
            (1, Method::ChannelOpen { reserved: "" }),
            (
                1,
                Method::QueueDeclare {
                    ticket,
                    queue,
                    passive: no,
                    durable: no,
                    exclusive: true,
                    auto_delete: no,
                    no_wait: no,
                    arguments,
                },
            ),
            (
                1,
                Method::QueueBind {
                    ticket,
                    queue,
                    exchange: TOPIC_EXCHANGE,
                    key: "#",
                    no_wait: no,
                    arguments,
                },
            ),
            (
                1,
                Method::BasicConsume {
                    ticket,
                    queue,
                    consumer: "",
                    no_local: no,
                    no_ack: true,
                    exclusive: no,
                    no_wait: no,
                    arguments,
                },
            ),
        ];
        methods.iter().for_each(|(channel, method)| write_method(*channel, method, &mut wire));
        wire.into()
    }

    fn count_frames(written: &[u8]) -> usize {
        count(written.strip_prefix(PROTOCOL_HEADER).unwrap_or(written), |rest| {
            match amqp::Frame::parse(rest, Limits::default().frame_bytes_max as usize).ok()?? {
                (_, amqp::Frame::Header { properties, .. }, length) => {
                    BasicProperties::decode(properties).map(|_| length)
                }
                (.., length) => Some(length),
            }
        })
    }
}

impl Wire for MqttSession {
    fn subscription() -> Vec<u8> {
        b"\x10\x0d\0\x04MQTT\x05\x02\0\0\0\0\0\x82\x07\0\x01\0\0\x01#\x02".into()
    }

    fn count_frames(written: &[u8]) -> usize {
        count(written, |rest| match mqtt::frame(rest, usize::MAX).ok()? {
            Framing::Whole(_, length) => Some(length),
            _ => None,
        })
    }
}

impl Wire for StompSession {
    fn subscription() -> Vec<u8> {
        b"CONNECT\naccept-version:1.2\n\n\0SUBSCRIBE\nid:1\ndestination:/topic/#\n\n\0".into()
    }

    /// Version 1.0 has no escapes, and so takes those of any.
    fn count_frames(written: &[u8]) -> usize {
        let limits = Limits { properties_bytes_max: u32::MAX, ..Limits::default() };
        count(written, |rest| {
            let (mut decoder, mut frame) = (stomp::Decoder::default(), stomp::Frame::default());
            match decoder.decode(rest, stomp::Version::V1_0, &limits, &mut frame).ok()? {
                stomp::Decoded::Frame(end) => {
                    Some(end + usize::from(rest.get(end) == Some(&b'\n')))
                }
                stomp::Decoded::Heartbeat(_) | stomp::Decoded::Incomplete => None,
            }
        })
    }
}

impl Wire for JsonSession {
    fn subscription() -> Vec<u8> {
        let connect = r#"{"op":"connect","user":"guest","password":"guest"}"#;
        [connect, r##"{"op":"subscribe","id":1,"topic":"#"}"##].join("\n").into()
    }

    fn count_frames(written: &[u8]) -> usize {
        count(written, |rest| {
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
            let first: &serde_json::value::RawValue = values.next()?.ok()?;
            first.get().starts_with(r#"{"op":""#).then(|| values.byte_offset())
        })
    }

    /// A line stands for a WebSocket message.
    fn reads(input: &[u8]) -> impl Iterator<Item = &[u8]> {
        input.split(|&byte| byte == b'\n')
    }
}
