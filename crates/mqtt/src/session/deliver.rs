//! Messages for the client, and its acknowledgements. A delivery's tag is its packet identifier.

use std::borrow::Cow;

use warren_core::{Command, Delivery, Handshake, UnixMillis};

use super::{LANE, MqttSession, Output, Purpose, Token};
use crate::codec::packet::{Acknowledgement, Publish};
use crate::codec::primitive::FIELD_BYTES_MAX;
use crate::codec::properties::{Properties, Property};
use crate::codec::{FIRST_FAILURE_CODE, Version};
use crate::mapping::{properties_at, qos_of, topic_of};

/// An alias, and a byte more for each of the two lengths that count it.
const ALIAS_BYTES_MAX: usize = 5;

impl MqttSession {
    #[inline]
    pub(super) fn deliver(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        let Delivery { message, marks, .. } = *delivery;
        let (topic, is_v5) = (&topic_of(&message.subject), self.version == Version::V5);
        let properties = if is_v5 { properties_of(delivery, out.now()) } else { Cow::default() };
        let publish = Publish {
            duplicate: delivery.redelivered,
            qos: qos_of(delivery.assurance()),
            retain: marks.is_retained() || (marks.shows_retain() && message.retain),
            topic,
            id: delivery.tag as u16,
            properties: Properties(&properties),
            payload: &message.body,
        };
        let length = publish.length(self.version);
        if !(1..=FIELD_BYTES_MAX).contains(&topic.len()) || length > self.packet_bytes_max {
            return discard(delivery, out);
        }
        let has_room_for_alias = is_v5 && length + ALIAS_BYTES_MAX <= self.packet_bytes_max;
        match has_room_for_alias.then(|| self.aliases.as_mut()?.assign(topic)).flatten() {
            None => publish.write(self.version, &mut out.wire),
            Some((alias, is_known)) => {
                let mut properties = properties.to_vec();
                Property::TopicAlias(alias).write(&mut properties);
                let (topic, properties) =
                    (if is_known { "" } else { topic }, Properties(&properties));
                Publish { topic, properties, ..publish }.write(self.version, &mut out.wire);
            }
        }
    }

    /// PUBACK.
    #[inline]
    pub(super) fn note_acknowledged(
        &self,
        acknowledgement: &Acknowledgement<'_>,
        out: &mut Output,
    ) {
        let step =
            if has_failed(acknowledgement) { Handshake::Refused } else { Handshake::Accepted };
        tell(step(acknowledgement.id), out);
    }

    /// PUBREC.
    pub(super) fn note_received(&self, acknowledgement: &Acknowledgement<'_>, out: &mut Output) {
        let id = acknowledgement.id;
        if has_failed(acknowledgement) {
            return tell(Handshake::Refused(id), out);
        }
        out.ask(LANE, Command::Handshake(Handshake::Received(id)), Token(Purpose::Received(id)));
    }
}

/// A packet that is too large for the client counts as sent [MQTT-3.1.2-25].
#[cold]
fn discard(delivery: &Delivery<'_>, out: &mut Output) {
    let (message, number) =
        (delivery.message.clone(), delivery.needs_ack.then_some(delivery.tag as u16));
    out.tell(LANE, Command::Discard { message, number }, Token(Purpose::Step));
}

#[inline]
pub(super) fn tell(step: Handshake, out: &mut Output) {
    out.tell(LANE, Command::Handshake(step), Token(Purpose::Step));
}

#[inline]
fn has_failed(acknowledgement: &Acknowledgement<'_>) -> bool {
    acknowledgement.reason.code.is_some_and(|code| code >= FIRST_FAILURE_CODE)
}

fn properties_of<'a>(delivery: &Delivery<'a>, now: UnixMillis) -> Cow<'a, [u8]> {
    let mut properties = properties_at(delivery.message, now);
    for &identifier in delivery.marks.identifiers() {
        Property::SubscriptionIdentifier(identifier).write(properties.to_mut());
    }
    properties
}
