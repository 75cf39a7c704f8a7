//! Messages for the client, and its acknowledgements.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use mqttbytes::QoS;
use warren_core::{Command, Delivery, Outcome, Settle};

use super::{LANE, MqttSession, Output, Purpose, Token};
use crate::codec::Version;
use crate::codec::packet::{Acknowledgement, Publish};
use crate::codec::primitive::FIELD_BYTES_MAX;
use crate::codec::properties::{Properties, Property};
use crate::mapping::{MQTT, topic_of};

/// Reason codes from here up report a failure.
const FIRST_FAILURE_CODE: u8 = 0x80;

impl MqttSession {
    #[inline]
    pub(super) fn deliver(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        let topic = &topic_of(&delivery.message.subject);
        let properties = match self.version {
            Version::V3 => Cow::default(),
            Version::V5 => properties_of(delivery),
        };
        let mut publish = Publish {
            duplicate: false,
            qos: if delivery.needs_ack { QoS::AtLeastOnce } else { QoS::AtMostOnce },
            retain: false,
            topic,
            id: 0,
            properties: Properties(&properties),
            payload: &delivery.message.body,
        };
        if topic.len() > FIELD_BYTES_MAX || publish.length(self.version) > self.packet_bytes_max {
            return self.discard(delivery, out);
        }
        if delivery.needs_ack {
            publish.id = self.take_packet_id(delivery.tag);
        }
        publish.write(self.version, &mut out.wire);
    }

    /// A PUBACK for nothing that is in flight is a repeat, and does no harm.
    #[inline]
    pub(super) fn settle(&mut self, acknowledgement: &Acknowledgement<'_>, out: &mut Output) {
        if let Some(tag) = self.in_flight.remove(&acknowledgement.id) {
            let is_refused = acknowledgement.reason.code.is_some_and(|it| it >= FIRST_FAILURE_CODE);
            let outcome = if is_refused { Outcome::Reject } else { Outcome::Accept };
            out.tell(LANE, Command::Settle(Settle::one(tag, outcome)), Token(Purpose::Step));
        }
    }

    /// A packet that is too large for the client counts as sent [MQTT-3.1.2-25].
    #[cold]
    fn discard(&self, delivery: &Delivery<'_>, out: &mut Output) {
        tracing::debug!(client = ?self.client_id, "dropped a message that is too large for it");
        if delivery.needs_ack {
            let reject = Settle::one(delivery.tag, Outcome::Reject);
            out.tell(LANE, Command::Settle(reject), Token(Purpose::Step));
        }
    }

    #[inline]
    fn take_packet_id(&mut self, tag: u64) -> u16 {
        loop {
            self.last_packet_id = self.last_packet_id.checked_add(1).unwrap_or(1);
            if let Entry::Vacant(free) = self.in_flight.entry(self.last_packet_id) {
                free.insert(tag);
                return self.last_packet_id;
            }
        }
    }
}

fn properties_of<'a>(delivery: &Delivery<'a>) -> Cow<'a, [u8]> {
    let mut properties = Cow::Borrowed(delivery.message.properties_in(&MQTT));
    for &identifier in delivery.marks.identifiers() {
        Property::SubscriptionIdentifier(identifier).write(properties.to_mut());
    }
    properties
}
