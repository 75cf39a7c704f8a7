use std::collections::VecDeque;
use std::num::NonZeroU64;

use bytes::{BufMut, BytesMut};
use roaring::RoaringTreemap;
use warren_amqp::codec::field::LongBytes;
use warren_amqp::codec::frame::{FRAME_OVERHEAD, Frame, PROTOCOL_HEADER, write_method};
use warren_amqp::codec::method::{Method, MethodId};
use warren_amqp::codec::properties::{BasicProperties, PERSISTENT, TRANSIENT};
use warren_amqp::codec::table::{FieldTable, encode_table};
use warren_core::{QUEUE_KIND_ARGUMENT, TOPIC_EXCHANGE, Table, Value};

use super::{Dialect, Heard, Listener, Part, QUEUE_EXPIRY_MS};
use crate::{Error, Result};

const CONNECTION: u16 = 0;
const CHANNEL: u16 = 1;
const FRAME_MIN: usize = 4096;
const FRAME_MAX: usize = 128 << 10;

pub(super) struct Amqp {
    /// The methods of the opening, each of which waits for an answer to the one before.
    script: VecDeque<BytesMut>,
    frame_max: usize,
    exchange: &'static str,
    properties: Vec<u8>,
    own_queue: Option<String>,
    rejects_one_in: Option<NonZeroU64>,
    is_acknowledged: bool,
    unconfirmed: RoaringTreemap,
    /// Of the delivery that is arriving.
    tag: u64,
    missing: usize,
    body: Vec<u8>,
}

impl Amqp {
    pub(super) fn start(part: &Part, out: &mut BytesMut) -> Result<Self> {
        let publishing = part.publishing.clone().unwrap_or_default();
        if part.address.vhost.len() > u8::MAX.into() {
            return Err(Error::of("a vhost's name has at most 255 bytes"));
        }
        out.put_slice(PROTOCOL_HEADER);
        let headers = encode_table(
            &publishing.headers.into_iter().map(|(name, it)| (name, Value::from(&*it))).collect(),
        );
        let properties = BasicProperties {
            headers: (!headers.is_empty()).then_some(FieldTable(&headers)),
            delivery_mode: Some(if part.is_durable() { PERSISTENT } else { TRANSIENT }),
            ..BasicProperties::default()
        };
        Ok(Self {
            script: script(part),
            frame_max: FRAME_MAX,
            exchange: publishing.exchange,
            properties: properties.encode(),
            own_queue: part.own_queue().map(|(queue, _)| queue.into()),
            rejects_one_in: part.subscription.as_ref().and_then(|it| it.rejects_one_in),
            is_acknowledged: part.is_acknowledged(),
            unconfirmed: RoaringTreemap::new(),
            tag: 0,
            missing: 0,
            body: vec![],
        })
    }

    fn follow(
        &mut self,
        method: &Method<'_>,
        out: &mut BytesMut,
        hear: Listener<'_>,
    ) -> Result<()> {
        match *method {
            Method::BasicDeliver { tag, .. } => self.tag = tag,
            Method::BasicAck { tag, multiple } => {
                let first = if multiple { 0 } else { tag };
                hear(Heard::Confirmed(self.unconfirmed.remove_range(first..=tag)));
            }
            Method::BasicNack { .. } => return Err(Error::of("the broker refused a message")),
            Method::ConnectionClose { code, text, .. }
            | Method::ChannelClose { code, text, .. } => {
                return Err(Error::of(format!("{code} {text}")));
            }
            Method::ConnectionCloseOk {} => hear(Heard::Farewell),
            Method::QueueDeleteOk { .. } => close(out),
            Method::BasicCancel { .. } => hear(Heard::Cancelled),
            Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked {} => {}
            _ => {
                if let Method::ConnectionTune { channel_max, frame_max, .. } = *method {
                    let offered = if frame_max == 0 { FRAME_MAX } else { frame_max as usize };
                    self.frame_max = offered.clamp(FRAME_MIN, FRAME_MAX);
                    let (frame_max, heartbeat) = (self.frame_max as u32, 0);
                    write_method(
                        CONNECTION,
                        &Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
                        out,
                    );
                }
                match self.script.pop_front() {
                    Some(next) => out.put_slice(&next),
                    None => hear(Heard::Ready),
                }
            }
        }
        Ok(())
    }
}

impl Dialect for Amqp {
    fn receive(&mut self, input: &[u8], out: &mut BytesMut, hear: Listener<'_>) -> Result<usize> {
        let parsed = Frame::parse(input, self.frame_max);
        let parsed = parsed
            .map_err(|error| Error::of(format!("the answer is not AMQP 0-9-1: {error:?}")))?;
        let Some((_, frame, length)) = parsed else { return Ok(0) };
        match frame {
            Frame::Method(method) => self.follow(&method, out, hear)?,
            Frame::Header { body_bytes, .. } => self.missing = body_bytes as usize,
            Frame::Body(part) if part.len() < self.missing => {
                self.missing -= part.len();
                self.body.extend_from_slice(part);
            }
            Frame::Body(_)
                if self.rejects_one_in.is_some_and(|it| self.tag.wrapping_sub(1) % it == 0) =>
            {
                self.body.clear();
                write_method(CHANNEL, &Method::BasicReject { tag: self.tag, requeue: false }, out);
            }
            Frame::Body(part) => {
                if self.body.is_empty() {
                    hear(Heard::Message(part));
                } else {
                    self.body.extend_from_slice(part);
                    hear(Heard::Message(&self.body));
                    self.body.clear();
                }
                if self.is_acknowledged {
                    write_method(
                        CHANNEL,
                        &Method::BasicAck { tag: self.tag, multiple: false },
                        out,
                    );
                }
            }
            Frame::Heartbeat => {}
        }
        Ok(length)
    }

    fn publish(&mut self, sequence: u32, key: &str, body: &[u8], out: &mut BytesMut) {
        let exchange = self.exchange;
        let publish =
            Method::BasicPublish { ticket: 0, exchange, key, mandatory: false, immediate: false };
        write_method(CHANNEL, &publish, out);
        Frame::Header { body_bytes: body.len() as u64, properties: &self.properties }
            .write(CHANNEL, out);
        body.chunks(self.frame_max - FRAME_OVERHEAD)
            .for_each(|part| Frame::Body(part).write(CHANNEL, out));
        if self.is_acknowledged {
            self.unconfirmed.insert(u64::from(sequence) + 1);
        }
    }

    fn take_leave(&mut self, out: &mut BytesMut) {
        let Some(queue) = &self.own_queue else { return close(out) };
        let [if_unused, if_empty, no_wait] = [false; 3];
        write_method(
            CHANNEL,
            &Method::QueueDelete { ticket: 0, queue, if_unused, if_empty, no_wait },
            out,
        );
    }
}

fn close(out: &mut BytesMut) {
    let close = Method::ConnectionClose { code: 200, text: "", cause: MethodId::default() };
    write_method(CONNECTION, &close, out);
}

fn script(part: &Part) -> VecDeque<BytesMut> {
    let (address, mut script) = (&part.address, VecDeque::new());
    let mut add = |channel, method: Method<'_>| {
        let mut frame = BytesMut::new();
        write_method(channel, &method, &mut frame);
        script.push_back(frame);
    };
    // Or a refused login is only a closed socket, and a deleted queue only silence.
    let capabilities = ["authentication_failure_close", "consumer_cancel_notify"];
    let capabilities = Table::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
    let client = encode_table(&Table::from_iter([
        ("capabilities", Value::Table(capabilities)),
        ("connection_name", part.name.as_str().into()),
    ]));
    let login = format!("\0{}\0{}", address.user, address.password);
    let (properties, response) = (FieldTable(&client), LongBytes(login.as_bytes()));
    add(
        CONNECTION,
        Method::ConnectionStartOk { properties, mechanism: "PLAIN", response, locale: "en_US" },
    );
    add(CONNECTION, Method::ConnectionOpen { vhost: &address.vhost, reserved: "", insist: false });
    add(CHANNEL, Method::ChannelOpen { reserved: "" });
    let [passive, exclusive, auto_delete, no_local, global, no_wait] = [false; 6];
    if part.publishing.is_some() && part.is_acknowledged() {
        add(CHANNEL, Method::ConfirmSelect { no_wait });
    }
    let Some(subscription) = &part.subscription else { return script };

    let (ticket, queue, arguments) = (0, &subscription.queue, FieldTable::default());
    if let Some(topics) = &subscription.topics {
        let mut settings =
            Table::from_iter([("x-expires", Value::Integer(QUEUE_EXPIRY_MS.into()))]);
        topics.queue_type.iter().for_each(|kind| settings.push(QUEUE_KIND_ARGUMENT, kind.as_str()));
        let settings = encode_table(&settings);
        add(
            CHANNEL,
            Method::QueueDeclare {
                ticket,
                queue,
                passive,
                durable: true,
                exclusive,
                auto_delete,
                no_wait,
                arguments: FieldTable(&settings),
            },
        );
        let (exchange, key) = (TOPIC_EXCHANGE, &topics.filter);
        add(CHANNEL, Method::QueueBind { ticket, queue, exchange, key, no_wait, arguments });
    }
    let prefetch_count = subscription.prefetch.get();
    add(CHANNEL, Method::BasicQos { prefetch_size: 0, prefetch_count, global });
    let (consumer, no_ack) = (&part.name, !part.is_acknowledged());
    add(
        CHANNEL,
        Method::BasicConsume {
            ticket,
            queue,
            consumer,
            no_local,
            no_ack,
            exclusive,
            no_wait,
            arguments,
        },
    );
    script
}
