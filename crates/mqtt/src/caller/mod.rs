//! The client's side of a connection, for a bridge to another broker.

mod connect;
mod publish;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use mqttbytes::{PacketType, QoS, v4, v5};
use warren_core::{Answer, Command, Outcome, Replay, Selection, Settle, Subscribe, UnixMillis};
use warren_transport::{Caller, Complaint, Delivered, Dialogue};

pub use self::connect::{Dialect, MqttCall};
use self::publish::Outbox;
use crate::codec::packet::{self, Framing, Packet, Publish, Reason};
use crate::codec::primitive::VARIABLE_INTEGER_MAX;
use crate::codec::properties::Property;
use crate::codec::write::Response;
use crate::codec::{FIRST_FAILURE_CODE, Version, Violation};
use crate::mapping::{assurance_of, publication, qos_of};

/// Those from here on are for requests, of which a connection has far fewer.
const FIRST_REQUEST_ID: u16 = 60_000;
const PACKET_FAULTS: [v5::DisconnectReasonCode; 6] = [
    v5::DisconnectReasonCode::MalformedPacket,
    v5::DisconnectReasonCode::ProtocolError,
    v5::DisconnectReasonCode::NotAuthorized,
    v5::DisconnectReasonCode::TopicNameInvalid,
    v5::DisconnectReasonCode::PacketTooLarge,
    v5::DisconnectReasonCode::PayloadFormatInvalid,
];
const WRITES: &str = "a filter is far shorter than a packet may be";

pub struct MqttCaller {
    dialect: Dialect,
    keep_alive: u16,
    outbox: Outbox,
    /// In the order of their identifiers: the filter of each that subscribes.
    requests: Vec<Option<String>>,
    last_tag: u64,
    /// The tag, identifier and QoS of each delivery that is still to be acknowledged.
    unsettled: VecDeque<(u64, u16, QoS)>,
    pings_unanswered: usize,
    is_leaving: bool,
}

impl MqttCaller {
    fn version(&self) -> Version {
        if self.dialect == Dialect::V5 { Version::V5 } else { Version::V3 }
    }

    fn follow(
        &mut self,
        packet: Packet<'_>,
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) -> Result<(), Complaint> {
        match packet {
            Packet::Publish(publish) => self.deliver(&publish, now, dialogue),
            Packet::PubAck(it) | Packet::PubComp(it) => self.outbox.note_ended(&it, now, dialogue),
            Packet::PubRec(it) => self.outbox.note_received(&it, now, dialogue),
            Packet::PubRel(it) => {
                Response::PubComp(it.id, v5::PubCompReason::Success)
                    .write(Version::V3, &mut dialogue.wire);
            }
            Packet::Disconnect(reason) => {
                let text = format!("disconnected with {}", describe(&reason));
                let is_for_packet = PACKET_FAULTS.iter().any(|&it| reason.code == Some(it as u8));
                return Err(if is_for_packet {
                    Complaint::HungUp(text)
                } else {
                    Complaint::Other(text)
                });
            }
            _ => return Err(Complaint::of("the broker has sent a packet that only a client may")),
        }
        Ok(())
    }

    fn deliver(&mut self, publish: &Publish<'_>, now: UnixMillis, dialogue: &mut Dialogue) {
        let &Publish { duplicate, qos, retain, topic, id, properties, payload } = publish;
        let terms = (assurance_of(qos), retain);
        let message = publication(topic.into(), terms, properties.0, payload.into(), now).message;
        let tag = (qos != QoS::AtMostOnce).then(|| {
            self.last_tag += 1;
            self.unsettled.push_back((self.last_tag, id, qos));
            self.last_tag
        });
        dialogue.deliver(Delivered { tag, redelivered: duplicate, retain, message });
    }

    /// What is given back is sent again when the session is resumed.
    fn settle(&mut self, settle: &Settle, wire: &mut BytesMut) {
        let place_after = |tag: u64| self.unsettled.partition_point(|it| it.0 <= tag);
        let places = match settle.deliveries {
            Selection::One(tag) => place_after(tag - 1)..place_after(tag),
            Selection::UpTo(tag) | Selection::ConsumerUpTo(tag) => 0..place_after(tag),
            Selection::All => 0..self.unsettled.len(),
        };
        let is_for_good = matches!(settle.outcome, Outcome::Accept | Outcome::Reject);
        for (_, id, qos) in self.unsettled.drain(places).filter(|_| is_for_good) {
            // A success is written alike in all versions.
            match qos {
                QoS::ExactlyOnce => Response::PubRec(id, v5::PubRecReason::Success, None),
                _ => Response::PubAck(id, v5::PubAckReason::Success, None),
            }
            .write(Version::V3, wire);
        }
    }

    /// Each filter has a packet of its own, which every broker takes.
    fn subscribe(
        &mut self,
        Subscribe { filter, options, retained }: &Subscribe,
        wire: &mut BytesMut,
    ) {
        let (path, qos) = (filter.pattern.text().to_owned(), qos_of(options.marks.assurance()));
        let (pkid, mut packet) = (self.request(Some(path.clone())), BytesMut::new());
        if self.dialect == Dialect::V5 {
            let retain_forward_rule = match retained {
                Replay::Always => v5::RetainForwardRule::OnEverySubscribe,
                Replay::IfNew => v5::RetainForwardRule::OnNewSubscribe,
                Replay::Never => v5::RetainForwardRule::Never,
            };
            let (nolocal, preserve_retain) = (options.no_local, options.marks.shows_retain());
            let filters = vec![v5::SubscribeFilter {
                path: path.clone(),
                qos,
                nolocal,
                preserve_retain,
                retain_forward_rule,
            }];
            v5::Subscribe { pkid, filters, properties: None }.write(&mut packet)
        } else {
            v4::Subscribe { pkid, ..v4::Subscribe::new(&path, qos) }.write(&mut packet)
        }
        .expect(WRITES);
        wire.extend_from_slice(&packet);
    }

    fn unsubscribe(&mut self, filter: &str, wire: &mut BytesMut) {
        let (pkid, mut packet) = (self.request(None), BytesMut::new());
        match self.dialect {
            Dialect::V5 => {
                v5::Unsubscribe { pkid, ..v5::Unsubscribe::new(filter) }.write(&mut packet)
            }
            _ => v4::Unsubscribe { pkid, ..v4::Unsubscribe::new(filter) }.write(&mut packet),
        }
        .expect(WRITES);
        wire.extend_from_slice(&packet);
    }

    fn request(&mut self, filter: Option<String>) -> u16 {
        self.requests.push(filter);
        FIRST_REQUEST_ID + (self.requests.len() - 1) as u16
    }

    fn note_answered(&mut self, (id, code): (u16, u8), dialogue: &mut Dialogue) {
        let place = id.checked_sub(FIRST_REQUEST_ID).map(usize::from);
        let Some(filter) = place.and_then(|it| self.requests.get(it)) else { return };
        dialogue.answers.push_back(match filter.as_ref().filter(|_| code >= FIRST_FAILURE_CODE) {
            Some(it) => Err(Complaint::of(format!(
                "the subscription to '{it}' was refused with {code:#04x}"
            ))),
            None => Ok(Answer::Done),
        });
    }

    fn note_pong(&mut self, dialogue: &mut Dialogue) {
        self.pings_unanswered = self.pings_unanswered.saturating_sub(1);
        if self.is_leaving && self.pings_unanswered == 0 {
            v4::Disconnect.write(&mut dialogue.wire).expect(WRITES);
            dialogue.is_over = true;
        }
    }
}

impl Caller for MqttCaller {
    fn handle_frame(
        &mut self,
        input: &[u8],
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) -> Result<usize, Complaint> {
        let malformed =
            |Violation(_, text)| Complaint::of(format!("the answer is not MQTT: {text}"));
        let is_connected = dialogue.greeting.is_some();
        if !is_connected
            && input.first().is_some_and(|first| first >> 4 != PacketType::ConnAck as u8)
        {
            return Err(malformed(Violation::protocol("it does not start with a CONNACK")));
        }
        let Framing::Whole(kind, length) =
            packet::frame(input, VARIABLE_INTEGER_MAX).map_err(malformed)?
        else {
            return Ok(0);
        };
        let bytes = &input[..length];
        match kind {
            PacketType::ConnAck if !is_connected => self.note_connected(bytes, dialogue)?,
            PacketType::SubAck | PacketType::UnsubAck => {
                self.note_answered(packet::answer(bytes).map_err(malformed)?, dialogue)
            }
            PacketType::PingResp => self.note_pong(dialogue),
            _ => self.follow(
                Packet::parse(kind, bytes, self.version()).map_err(malformed)?,
                now,
                dialogue,
            )?,
        }
        Ok(length)
    }

    fn handle_command(&mut self, command: Command, now: UnixMillis, dialogue: &mut Dialogue) {
        match command {
            Command::Publish(publish) => self.outbox.add(publish.message, now, dialogue),
            Command::Settle(settle) => self.settle(&settle, &mut dialogue.wire),
            Command::Subscribe(all) if all.len() == 1 => {
                self.subscribe(&all[0], &mut dialogue.wire)
            }
            Command::Unsubscribe(all) if all.len() == 1 => {
                self.unsubscribe(all[0].pattern.text(), &mut dialogue.wire)
            }
            _ => dialogue.answers.push_back(Err(Complaint::of("MQTT has no such packet"))),
        }
    }

    fn heartbeat(&self) -> Option<Duration> {
        (self.keep_alive > 0).then(|| Duration::from_secs(self.keep_alive.into()))
    }

    fn write_heartbeat(&mut self, dialogue: &mut Dialogue) {
        self.pings_unanswered += 1;
        v4::PingReq.write(&mut dialogue.wire).expect(WRITES);
    }

    /// A DISCONNECT has no answer, so a ping goes first.
    fn take_leave(&mut self, dialogue: &mut Dialogue) {
        self.is_leaving = true;
        self.write_heartbeat(dialogue);
    }
}

fn describe(Reason { code, properties }: &Reason<'_>) -> String {
    let text = properties.unwrap_or_default().iter().find_map(|property| match property {
        Property::ReasonString(text) => Some(format!(" ({text})")),
        _ => None,
    });
    format!("the code {:#04x}{}", code.unwrap_or(0), text.unwrap_or_default())
}
