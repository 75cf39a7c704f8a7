//! The client's side of a connection, for a link to another broker.
//!
//! Messages have one channel, whose failure is the connection's. Definitions have another, which is
//! opened again when a command fails.

mod commands;
mod handshake;

use std::mem;
use std::time::Duration;

use warren_core::{Answer, Command, Message, MessageProperties, Name, Subject, UnixMillis};
use warren_transport::{Caller, Complaint, Delivered, Dialogue, Receipt, ReceiptOrder};

use crate::codec::frame::{FRAME_MAX, Frame, PROTOCOL_HEADER, write_method};
use crate::codec::method::{Method, MethodId};
use crate::codec::properties::BasicProperties;
use crate::exception::{NOT_FOUND, bad_frame};
use crate::mapping::AMQP;

const CONNECTION: u16 = 0;
const MESSAGES: u16 = 1;
const DEFINITIONS: u16 = 2;
const SUCCESS: u16 = 200;
/// The most that RabbitMQ can be set to take. A lower limit is the destination's to enforce, since
/// refusing a delivery would count against all that are under way.
const BODY_BYTES_MAX: u64 = 512 << 20;

/// Whom to call as.
pub struct AmqpCall {
    /// A user and its password. `None` logs in by the certificate.
    pub login: Option<(String, String)>,
    pub vhost: Name,
    /// For the other broker's list of connections.
    pub name: String,
    /// 0 for none.
    pub heartbeat_seconds: u16,
}

pub struct AmqpCaller {
    call: AmqpCall,
    frame_max: usize,
    broker_name: Option<Name>,
    /// On the channel for definitions.
    unanswered: usize,
    receipts: ReceiptOrder,
    needs_acks: bool,
    arriving: Option<Arriving>,
}

/// As much of a delivery as has come.
struct Arriving {
    tag: u64,
    redelivered: bool,
    address: (Name, Subject),
    header: Option<(MessageProperties, usize)>,
    body: Vec<u8>,
}

impl AmqpCaller {
    pub fn start(call: AmqpCall, dialogue: &mut Dialogue) -> Self {
        dialogue.wire.extend_from_slice(PROTOCOL_HEADER);
        let (broker_name, unanswered, receipts, arriving) = Default::default();
        let frame_max = FRAME_MAX as usize;
        Self { call, frame_max, broker_name, unanswered, receipts, arriving, needs_acks: true }
    }

    fn follow_messages(
        &mut self,
        method: Method<'_>,
        dialogue: &mut Dialogue,
    ) -> Result<(), Complaint> {
        // With `multiple`, 0 stands for all.
        let span = |tag, multiple| match (tag, multiple) {
            (0, true) => (0, u64::MAX),
            (_, true) => (0, tag),
            (_, false) => (tag, tag),
        };
        match method {
            Method::BasicDeliver { tag, redelivered, exchange, key, .. } => {
                // RabbitMQ takes any bytes for a key.
                let address = (exchange.into(), Subject::dotted(String::from_utf8_lossy(key.0)));
                self.arriving =
                    Some(Arriving { tag, redelivered, address, header: None, body: vec![] });
            }
            Method::BasicAck { tag, multiple } => {
                self.receipts.note(span(tag, multiple), &Receipt::Taken, dialogue);
            }
            Method::BasicNack { tag, multiple, .. } => {
                let refused =
                    Receipt::Refused("a queue has refused a message, and may be full".into());
                self.receipts.note(span(tag, multiple), &refused, dialogue);
            }
            // It comes before the confirm, which must not count.
            Method::BasicReturn { key, .. } => {
                return Err(Complaint::of(format!("there is no queue '{key}'")));
            }
            Method::BasicCancel { .. } => {
                return Err(Complaint::of("the broker has ended the consumer"));
            }
            Method::BasicConsumeOk { .. } | Method::BasicCancelOk { .. } => {
                dialogue.answers.push_back(Ok(Answer::Done));
            }
            Method::ChannelClose { code, text, .. } => return Err(complaint(code, text)),
            Method::ConfirmSelectOk {} => self.greet(dialogue),
            Method::ChannelCloseOk {} => {
                let close =
                    Method::ConnectionClose { code: SUCCESS, text: "", cause: MethodId::default() };
                write_method(CONNECTION, &close, &mut dialogue.wire);
            }
            _ => {}
        }
        Ok(())
    }

    fn follow_definitions(&mut self, method: Method<'_>, dialogue: &mut Dialogue) {
        let answer = match method {
            Method::ChannelOpenOk { .. } => return,
            // The broker drops all that was sent behind the command at fault.
            Method::ChannelClose { code, text, .. } => {
                let failures =
                    (0..mem::take(&mut self.unanswered)).map(|_| Err(complaint(code, text)));
                dialogue.answers.extend(failures);
                write_method(DEFINITIONS, &Method::ChannelCloseOk {}, &mut dialogue.wire);
                return write_method(
                    DEFINITIONS,
                    &Method::ChannelOpen { reserved: "" },
                    &mut dialogue.wire,
                );
            }
            _ if self.unanswered == 0 => return,
            Method::QueueDeclareOk { queue, messages, consumers } => Answer::Queue {
                name: queue.into(),
                messages: messages as usize,
                consumers: consumers as usize,
            },
            _ => Answer::Done,
        };
        self.unanswered -= 1;
        dialogue.answers.push_back(Ok(answer));
    }

    fn follow_content(
        &mut self,
        frame: &Frame<'_>,
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) -> Result<(), Complaint> {
        match (frame, &mut self.arriving) {
            (
                &Frame::Header { body_bytes, properties },
                Some(Arriving { header: header @ None, .. }),
            ) => {
                if body_bytes > BODY_BYTES_MAX {
                    return Err(Complaint::of(format!(
                        "a message of {body_bytes} bytes is past the limit of {BODY_BYTES_MAX}"
                    )));
                }
                BasicProperties::decode(properties)
                    .ok_or_else(|| Complaint::of("a message has malformed properties"))?;
                *header = Some((MessageProperties::new(&AMQP, properties), body_bytes as usize));
            }
            (Frame::Body(part), Some(Arriving { header: Some((_, bytes)), body, .. }))
                if body.len() + part.len() <= *bytes =>
            {
                body.extend_from_slice(part)
            }
            (Frame::Body([]), None) => {}
            _ => return Err(Complaint::of("a frame of content is out of place")),
        }
        let is_whole = |it: &mut Arriving| {
            it.header.as_ref().is_some_and(|(_, bytes)| it.body.len() == *bytes)
        };
        if let Some(Arriving {
            tag,
            redelivered,
            address: (exchange, subject),
            header: Some((properties, _)),
            body,
        }) = self.arriving.take_if(is_whole)
        {
            let message = Message::new(exchange, subject, properties, body.into(), now).into();
            let tag = self.needs_acks.then_some(tag);
            dialogue.deliver(Delivered { tag, redelivered, retain: false, message });
        }
        Ok(())
    }
}

impl Caller for AmqpCaller {
    fn handle_frame(
        &mut self,
        input: &[u8],
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) -> Result<usize, Complaint> {
        let parsed = Frame::parse(input, self.frame_max).map_err(|error| {
            Complaint::of(format!(
                "the answer is not AMQP 0-9-1: {}",
                bad_frame(error, self.frame_max).text
            ))
        });
        let Some((channel, frame, length)) = parsed? else { return Ok(0) };
        match (channel, frame) {
            (_, Frame::Heartbeat) => {}
            (CONNECTION, Frame::Method(method)) => self.follow_connection(method, dialogue)?,
            (MESSAGES, Frame::Method(method)) => self.follow_messages(method, dialogue)?,
            (_, Frame::Method(method)) => self.follow_definitions(method, dialogue),
            (_, content) => self.follow_content(&content, now, dialogue)?,
        }
        Ok(length)
    }

    fn handle_command(&mut self, command: Command, _: UnixMillis, dialogue: &mut Dialogue) {
        self.write_command(&command, dialogue);
    }

    fn heartbeat(&self) -> Option<Duration> {
        let seconds = self.call.heartbeat_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }

    fn write_heartbeat(&mut self, dialogue: &mut Dialogue) {
        Frame::Heartbeat.write(CONNECTION, &mut dialogue.wire);
    }

    /// The channel first, since RabbitMQ may close a connection ahead of its channels' last acks.
    fn take_leave(&mut self, dialogue: &mut Dialogue) {
        let close = Method::ChannelClose { code: SUCCESS, text: "", cause: MethodId::default() };
        write_method(MESSAGES, &close, &mut dialogue.wire);
    }
}

fn complaint(code: u16, text: &str) -> Complaint {
    let text = format!("{code} {text}");
    if code == NOT_FOUND.0 { Complaint::NotFound(text) } else { Complaint::Other(text) }
}
