//! SUBSCRIBE and UNSUBSCRIBE.

use mqttbytes::QoS;
use mqttbytes::v5::{SubscribeReasonCode as Code, UnsubAckReason};
use warren_core::{BindingOptions, Command, Error, ErrorKind, Marks, Pattern, Replay, Subscribe};

use super::{Handled, LANE, MqttSession, Output, Purpose, Token};
use crate::codec::Violation;
use crate::codec::packet::Filter;
use crate::codec::properties::{Properties, Property};
use crate::codec::write::Response;
use crate::mapping::assurance_of;

const SHARED_PREFIX: &str = "$share/";
/// Followed by the share's name, a slash and the filter.
const SHARED_QUEUE_PREFIX: &str = "mqtt-share-";

/// What a SUBACK needs besides the core's answer.
pub(super) struct Subscribing {
    id: u16,
    asked: Vec<QoS>,
}

impl MqttSession {
    pub(super) fn subscribe(
        &self,
        id: u16,
        properties: Properties<'_>,
        filters: &[Filter<'_>],
        out: &mut Output,
    ) -> Handled {
        let identifier = properties.iter().find_map(|property| match property {
            Property::SubscriptionIdentifier(identifier) => Some(identifier),
            _ => None,
        });
        let subscriptions = filters.iter().map(|filter| self.subscription(filter, identifier));
        let command = Command::Subscribe(subscriptions.collect::<Result<_, _>>()?);
        let subscribing = Subscribing { id, asked: filters.iter().map(|it| it.qos).collect() };
        out.ask(LANE, command, Token(Purpose::Subscribed(Box::new(subscribing))));
        Ok(())
    }

    pub(super) fn unsubscribe(&self, id: u16, filters: &[&str], out: &mut Output) -> Handled {
        let filters = filters.iter().map(|text| parse_filter(text)).collect::<Result<_, _>>()?;
        out.ask(LANE, Command::Unsubscribe(filters), Token(Purpose::Unsubscribed(id)));
        Ok(())
    }

    pub(super) fn note_subscribed(
        &self,
        Subscribing { id, asked }: Subscribing,
        results: &[Result<bool, Error>],
        out: &mut Output,
    ) {
        let code = |(result, qos): (&Result<_, Error>, _)| match (result, qos) {
            (Ok(_), QoS::AtMostOnce) => Code::QoS0,
            (Ok(_), QoS::AtLeastOnce) | (Ok(false), _) => Code::QoS1,
            (Ok(_), QoS::ExactlyOnce) => Code::QoS2,
            (Err(error), _) => match error.kind() {
                ErrorKind::Invalid => Code::TopicFilterInvalid,
                ErrorKind::TooLarge => Code::QuotaExceeded,
                ErrorKind::Forbidden => Code::NotAuthorized,
                _ => Code::ImplementationSpecific,
            },
        };
        let codes = results.iter().zip(asked).map(code).collect();
        let failure = results.iter().find_map(|result| result.as_ref().err());
        let reason = failure.and_then(|error| self.problem(&error.to_string(), results.len()));
        self.respond(Response::SubAck(id, codes, reason), out);
    }

    pub(super) fn note_unsubscribed(
        &self,
        id: u16,
        results: &[Result<bool, Error>],
        out: &mut Output,
    ) {
        let reasons = results.iter().map(|result| match result {
            Ok(true) => UnsubAckReason::Success,
            Ok(false) => UnsubAckReason::NoSubscriptionExisted,
            Err(_) => UnsubAckReason::UnspecifiedError,
        });
        self.respond(Response::UnsubAck(id, reasons.collect()), out);
    }

    fn subscription(
        &self,
        asked: &Filter<'_>,
        identifier: Option<u32>,
    ) -> Result<Subscribe, Violation> {
        let filter = parse_filter(asked.text)?;
        if asked.no_local && filter.shared_queue.is_some() {
            return Err(Violation::protocol("a shared subscription has No Local"));
        }
        let marks = Marks::new(assurance_of(asked.qos), identifier)
            .showing_retain_if(asked.retain_as_published || self.is_bridge);
        let retained = match asked.retain_handling {
            0 => Replay::Always,
            1 => Replay::IfNew,
            _ => Replay::Never,
        };
        let options =
            BindingOptions { no_local: asked.no_local || self.is_bridge, marks, maker: None };
        Ok(Subscribe { filter, options, retained })
    }
}

fn parse_filter(text: &str) -> Result<warren_core::Filter, Violation> {
    let pattern =
        |text| Pattern::slashed(text).ok_or(Violation::malformed("a topic filter is not valid"));
    let Some(shared) = text.strip_prefix(SHARED_PREFIX) else {
        return Ok(warren_core::Filter { pattern: pattern(text)?, shared_queue: None });
    };
    let is_name = |name: &str| !name.is_empty() && !name.contains(['+', '#']);
    let (_, filter) = (shared.split_once('/').filter(|(name, _)| is_name(name)))
        .ok_or(Violation::malformed("a shared subscription is not $share/NAME/FILTER"))?;
    let shared_queue = Some([SHARED_QUEUE_PREFIX, shared].into_iter().collect());
    Ok(warren_core::Filter { pattern: pattern(filter)?, shared_queue })
}
