//! Messages for the other broker, within its limits, until it has acknowledged them.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::BytesMut;
use foldhash::HashMap;
use mqttbytes::QoS;
use mqttbytes::v5::{PubAckReason, PubRelReason};
use warren_core::{Message, UnixMillis};
use warren_transport::{Dialogue, Receipt, ReceiptOrder};

use super::{FIRST_REQUEST_ID, describe};
use crate::codec::packet::{Acknowledgement, Publish};
use crate::codec::primitive::{FIELD_BYTES_MAX, VARIABLE_INTEGER_MAX};
use crate::codec::properties::Properties;
use crate::codec::write::Response;
use crate::codec::{FIRST_FAILURE_CODE, Version};
use crate::mapping::{properties_at, qos_of};

/// Few, so that all can be released unasked, and below the 20 that Mosquitto takes without saying.
const EXACTLY_ONCE_IDS: RangeInclusive<u16> = 1..=16;
const OTHER_IDS: RangeInclusive<u16> = *EXACTLY_ONCE_IDS.end() + 1..=FIRST_REQUEST_ID - 1;
const LASTING_FAILURES: [PubAckReason; 3] = [
    PubAckReason::NotAuthorized,
    PubAckReason::TopicNameInvalid,
    PubAckReason::PayloadFormatInvalid,
];

/// The other broker's.
pub(super) struct Limits {
    pub(super) qos: QoS,
    pub(super) may_retain: bool,
    pub(super) in_flight: usize,
    pub(super) packet_bytes: usize,
}

pub(super) struct Outbox {
    version: Version,
    pub(super) limits: Limits,
    publishes_exactly_once: bool,
    receipts: ReceiptOrder,
    /// Each with the number of its receipt.
    waiting: VecDeque<(u64, Arc<Message>)>,
    /// The same numbers, by packet identifier. `None` for one that is only being released.
    in_flight: HashMap<u16, Option<u64>>,
    last_id: u16,
}

impl Outbox {
    pub(super) fn new(version: Version, publishes_exactly_once: bool) -> Self {
        let limits = Limits {
            qos: QoS::ExactlyOnce,
            may_retain: true,
            in_flight: OTHER_IDS.len(),
            packet_bytes: VARIABLE_INTEGER_MAX,
        };
        let (receipts, waiting, in_flight, last_id) = Default::default();
        Self { version, limits, publishes_exactly_once, receipts, waiting, in_flight, last_id }
    }

    /// The session may hold identifiers from an earlier connection, and would take a new message
    /// that had one for a repeat.
    pub(super) fn release_forgotten(&mut self, wire: &mut BytesMut) {
        if self.publishes_exactly_once && self.limits.qos == QoS::ExactlyOnce {
            for id in EXACTLY_ONCE_IDS {
                self.in_flight.insert(id, None);
                release(id, wire);
            }
        }
    }

    pub(super) fn add(&mut self, message: Arc<Message>, now: UnixMillis, dialogue: &mut Dialogue) {
        self.waiting.push_back((self.receipts.expect(), message));
        self.send(now, dialogue);
    }

    /// PUBREC.
    pub(super) fn note_received(
        &mut self,
        ack: &Acknowledgement<'_>,
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) {
        match ack.reason.code {
            Some(FIRST_FAILURE_CODE..) => self.note_ended(ack, now, dialogue),
            _ => release(ack.id, &mut dialogue.wire),
        }
    }

    /// PUBACK or PUBCOMP.
    pub(super) fn note_ended(
        &mut self,
        ack: &Acknowledgement<'_>,
        now: UnixMillis,
        dialogue: &mut Dialogue,
    ) {
        if let Some(Some(number)) = self.in_flight.remove(&ack.id) {
            let why = || format!("a message was refused with {}", describe(&ack.reason)).into();
            let receipt = match ack.reason.code.unwrap_or(0) {
                ..FIRST_FAILURE_CODE => Receipt::Taken,
                code if LASTING_FAILURES.iter().any(|&it| it as u8 == code) => {
                    Receipt::Rejected(why())
                }
                _ => Receipt::Refused(why()),
            };
            self.receipts.note((number, number), &receipt, dialogue);
        }
        self.send(now, dialogue);
    }

    fn send(&mut self, now: UnixMillis, dialogue: &mut Dialogue) {
        while let Some((number, message)) = self.waiting.pop_front() {
            let qos = Some(qos_of(message.assurance()))
                .filter(|&it| it <= self.limits.qos)
                .unwrap_or(self.limits.qos);
            let Some(id) = self.free_id(qos) else {
                return self.waiting.push_front((number, message));
            };
            let properties = if self.version == Version::V5 {
                properties_at(&message, now)
            } else {
                Cow::default()
            };
            let publish = Publish {
                duplicate: false,
                qos,
                retain: message.retain && self.limits.may_retain,
                topic: &message.subject.text,
                id,
                properties: Properties(&properties),
                payload: &message.body,
            };
            let (length, max) = (publish.length(self.version), self.limits.packet_bytes);
            let receipt = if length > max || publish.topic.len() > FIELD_BYTES_MAX {
                Receipt::Rejected(format!("a packet of {length} bytes is past the broker's limit of {max}, or has too long a topic").into())
            } else {
                publish.write(self.version, &mut dialogue.wire);
                if qos != QoS::AtMostOnce {
                    self.in_flight.insert(id, Some(number));
                    continue;
                }
                Receipt::Taken
            };
            self.receipts.note((number, number), &receipt, dialogue);
        }
    }

    /// A broker passes a QoS 2 message on only when it is released, so no other kind is sent behind
    /// one, which it would overtake.
    fn free_id(&mut self, qos: QoS) -> Option<u16> {
        let is_free = |id: &u16| !self.in_flight.contains_key(id);
        match qos {
            _ if self.in_flight.len() >= self.limits.in_flight => None,
            QoS::ExactlyOnce => EXACTLY_ONCE_IDS.into_iter().find(is_free),
            _ if self.publishes_exactly_once
                && !EXACTLY_ONCE_IDS.into_iter().all(|it| is_free(&it)) =>
            {
                None
            }
            QoS::AtMostOnce => Some(0),
            QoS::AtLeastOnce => {
                let later = (self.last_id + 1).max(*OTHER_IDS.start())..=*OTHER_IDS.end();
                self.last_id = later.chain(OTHER_IDS).find(is_free)?;
                Some(self.last_id)
            }
        }
    }
}

/// It is written alike in all versions.
fn release(id: u16, wire: &mut BytesMut) {
    Response::PubRel(id, PubRelReason::Success).write(Version::V3, wire);
}
