//! Messages from the client, and their acknowledgements.

use mqttbytes::QoS;
use mqttbytes::v5::{DisconnectReasonCode as Code, PubAckReason, PubCompReason, PubRecReason};
use warren_core::{
    Answer, Command, Error, Message, MessageProperties, Name, Subject, TOPIC_EXCHANGE, Verdict,
};

use super::{Handled, LANE, MqttSession, Output, Purpose, Token};
use crate::codec::packet::{Publish, TOO_LARGE};
use crate::codec::properties::Property;
use crate::codec::write::Response;
use crate::codec::{Version, Violation};
use crate::mapping::MQTT;

pub(super) const TOPIC_ALIAS_MAX: u16 = 64;

impl MqttSession {
    #[inline]
    pub(super) fn publish(&mut self, publish: &Publish<'_>, out: &mut Output) -> Handled {
        let message = self.message(publish, out)?;
        let is_repeat = publish.qos == QoS::ExactlyOnce && !self.unreleased.insert(publish.id);
        let command = if is_repeat {
            Command::Barrier
        } else {
            Command::Publish(warren_core::Publish::new(message))
        };
        let token = Token(Purpose::Published(publish.qos, publish.id));
        out.request(LANE, command, token, publish.qos == QoS::AtMostOnce);
        Ok(())
    }

    pub(super) fn release(&mut self, id: u16, out: &mut Output) {
        let reason = match self.unreleased.remove(&id) {
            true => PubCompReason::Success,
            false => PubCompReason::PacketIdentifierNotFound,
        };
        out.ask(LANE, Command::Barrier, Token(Purpose::Released(id, reason)));
    }

    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        qos: QoS,
        id: u16,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        let (acknowledged, received) = match result {
            Err(error) => return self.refuse_for(&error, out),
            // Version 3 has no way to refuse a message but to leave it unacknowledged.
            Ok(Answer::Published(Verdict::Refused)) if self.version == Version::V3 => {
                return out.fail("a message was refused");
            }
            Ok(Answer::Published(Verdict::Refused)) => {
                self.unreleased.remove(&id);
                (
                    PubAckReason::ImplementationSpecificError,
                    PubRecReason::ImplementationSpecificError,
                )
            }
            Ok(Answer::Published(Verdict::Unroutable)) => {
                (PubAckReason::NoMatchingSubscribers, PubRecReason::NoMatchingSubscribers)
            }
            Ok(_) => (PubAckReason::Success, PubRecReason::Success),
        };
        match qos {
            QoS::AtMostOnce => {}
            QoS::AtLeastOnce => self.respond(Response::PubAck(id, acknowledged), out),
            QoS::ExactlyOnce => self.respond(Response::PubRec(id, received), out),
        }
    }

    /// The message of a PUBLISH or a will.
    #[inline]
    pub(super) fn message(
        &mut self,
        publish: &Publish<'_>,
        out: &Output,
    ) -> Result<Message, Violation> {
        if publish.payload.len() > self.limits.message_bytes_max {
            return Err(TOO_LARGE);
        }
        if publish.retain && self.version == Version::V5 {
            return Err(Violation(Code::RetainNotSupported, "retained messages are not supported"));
        }
        let (mut topic, mut is_forwarded_whole) = (Name::from(publish.topic), true);
        let mut ttl_ms = None;
        for property in publish.properties.iter() {
            if let Property::MessageExpiry(seconds) = property {
                ttl_ms = Some(u64::from(seconds) * 1000);
            }
            match property {
                Property::TopicAlias(alias) => topic = self.resolve_alias(alias, topic)?,
                Property::WillDelay(_) => {}
                _ => continue,
            }
            is_forwarded_whole = false;
        }
        if !Subject::is_valid_topic(&topic) {
            return Err(Violation(Code::TopicNameInvalid, "a topic is empty, or has a wildcard"));
        }
        let properties = match is_forwarded_whole {
            true => MessageProperties::new(&MQTT, publish.properties.0),
            false => MessageProperties::new(&MQTT, &publish.properties.forwarded()),
        };
        let (exchange, subject) = (Name::const_new(TOPIC_EXCHANGE), Subject::slashed(topic));
        Ok(Message {
            persistent: publish.qos != QoS::AtMostOnce,
            ttl_ms,
            ..Message::new(exchange, subject, properties, publish.payload.into(), out.now())
        })
    }

    /// An alias with a topic is set to that topic, and one without stands for it.
    fn resolve_alias(&mut self, alias: u16, topic: Name) -> Result<Name, Violation> {
        if !(1..=TOPIC_ALIAS_MAX).contains(&alias) {
            return Err(Violation(Code::TopicAliasInvalid, "a topic alias is out of range"));
        }
        if topic.is_empty() {
            let unknown = Violation::protocol("a topic alias has not been set");
            return self.topic_aliases.get(&alias).cloned().ok_or(unknown);
        }
        self.topic_aliases.insert(alias, topic.clone());
        Ok(topic)
    }
}
