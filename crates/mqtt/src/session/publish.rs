//! Messages from the client, and their acknowledgements.

use mqttbytes::QoS;
use mqttbytes::v5::{DisconnectReasonCode as Code, PubAckReason as Ack, PubRecReason as Rec};
use warren_core::{Answer, Command, Error, ErrorKind, Name, Subject, Verdict};

use super::{Handled, LANE, MqttSession, Output, Purpose, Token};
use crate::codec::packet::{Publish, TOO_LARGE};
use crate::codec::properties::Property;
use crate::codec::write::Response;
use crate::codec::{Version, Violation};
use crate::mapping::{assurance_of, publication};

impl MqttSession {
    #[inline]
    pub(super) fn publish(&mut self, publish: &Publish<'_>, out: &mut Output) -> Handled {
        let number = (publish.qos == QoS::ExactlyOnce).then_some(publish.id);
        let command =
            Command::Publish(warren_core::Publish { number, ..self.publication(publish, out)? });
        let token = Token(Purpose::Published(publish.qos, publish.id));
        out.request(LANE, command, token, publish.qos == QoS::AtMostOnce);
        Ok(())
    }

    #[inline]
    pub(super) fn acknowledge(
        &self,
        qos: QoS,
        id: u16,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        let (acknowledged, received, failure) = match result {
            Ok(Answer::Published(Verdict::Unroutable)) => {
                (Ack::NoMatchingSubscribers, Rec::NoMatchingSubscribers, None)
            }
            Ok(Answer::Published(Verdict::Refused)) => {
                let text = "the broker has no room for the message".into();
                (Ack::ImplementationSpecificError, Rec::ImplementationSpecificError, Some(text))
            }
            Ok(_) => (Ack::Success, Rec::Success, None),
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                (Ack::NotAuthorized, Rec::NotAuthorized, Some(error.to_string()))
            }
            Err(error) => return self.refuse_for(&error, out),
        };
        let reason = failure.as_deref().and_then(|text| self.problem(text, 0));
        match (qos, failure) {
            // It has asked not to be told.
            (QoS::AtMostOnce, _) => {}
            // Version 3 has no way to refuse a message but to leave it unacknowledged.
            (_, Some(text)) if self.version != Version::V5 => out.fail(text),
            (QoS::AtLeastOnce, _) => self.respond(Response::PubAck(id, acknowledged, reason), out),
            (QoS::ExactlyOnce, _) => self.respond(Response::PubRec(id, received, reason), out),
        }
    }

    /// What a PUBLISH or a will asks of the core.
    #[inline(always)]
    pub(super) fn publication(
        &mut self,
        publish: &Publish<'_>,
        out: &Output,
    ) -> Result<warren_core::Publish, Violation> {
        if publish.payload.len() > self.payload_bytes_max {
            return Err(TOO_LARGE);
        }
        let (mut topic, mut is_forwarded_whole) = (Name::from(publish.topic), true);
        for property in publish.properties.iter() {
            if let Property::TopicAlias(alias) = property {
                topic = self.aliases.get_or_insert_default().resolve(alias, topic)?;
            }
            is_forwarded_whole &= !is_for_this_hop(&property);
        }
        if topic.is_empty() && self.is_connected {
            return Err(Violation::protocol("a PUBLISH has neither a topic nor an alias"));
        }
        if !Subject::is_valid_topic(&topic) {
            return Err(Violation(Code::TopicNameInvalid, "a topic is empty, or has a wildcard"));
        }
        let rest = (!is_forwarded_whole).then(|| publish.properties.without(is_for_this_hop));
        let properties = rest.as_deref().unwrap_or(publish.properties.0);
        let terms = (assurance_of(publish.qos), publish.retain);
        Ok(publication(topic, terms, properties, publish.payload.into(), out.now()))
    }
}

fn is_for_this_hop(property: &Property<'_>) -> bool {
    matches!(property, Property::TopicAlias(_) | Property::WillDelay(_))
}
