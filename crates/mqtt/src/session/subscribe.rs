//! SUBSCRIBE and UNSUBSCRIBE. Each filter is one command, and the last answer sends the packet.

use std::mem;

use mqttbytes::QoS;
use mqttbytes::v5::{SubscribeReasonCode, UnsubAckReason};
use warren_core::{
    AckMode, Answer, Binding, BindingOptions, Command, Consume, DeclareQueue, Destination, Error,
    Marks, Name, Pattern, QueueName, TOPIC_EXCHANGE,
};

use super::{Handled, LANE, MqttSession, Output, Purpose, Token};
use crate::codec::Violation;
use crate::codec::packet::Filter;
use crate::codec::properties::{Properties, Property};
use crate::codec::write::Response;

const QUEUE_PREFIX: &str = "mqtt-subscription-";
const SHARED_PREFIX: &str = "$share/";
/// How many QoS 1 messages may await their PUBACK, unless the client asks for fewer. It is far
/// below the number of packet identifiers, so a free one is always near.
const IN_FLIGHT_MAX: u16 = 4096;

/// One filter's part in its packet.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// The packet's identifier, if this filter is its last.
    completes: Option<u16>,
    /// The code for the filter if its command succeeds.
    granted: SubscribeReasonCode,
}

/// The codes so far of the packet that is being answered.
#[derive(Default)]
pub(super) struct Results {
    subscribed: Vec<SubscribeReasonCode>,
    unsubscribed: Vec<UnsubAckReason>,
}

impl MqttSession {
    pub(super) fn subscribe(
        &mut self,
        id: u16,
        properties: Properties<'_>,
        filters: &[Filter<'_>],
        out: &mut Output,
    ) -> Handled {
        let patterns: Option<Vec<_>> = filters.iter().map(|it| Pattern::slashed(it.text)).collect();
        let patterns = patterns.ok_or(Violation::malformed("a topic filter is not valid"))?;
        let identifier = properties.iter().find_map(|property| match property {
            Property::SubscriptionIdentifier(identifier) => Some(identifier),
            _ => None,
        });
        self.open_queue(out);
        for (index, (filter, pattern)) in filters.iter().zip(patterns).enumerate() {
            let is_assured = filter.qos != QoS::AtMostOnce;
            let (command, granted) = if filter.text.starts_with(SHARED_PREFIX) {
                (Command::Barrier, SubscribeReasonCode::SharedSubscriptionsNotSupported)
            } else {
                let marks = Marks::new(is_assured, identifier);
                let options = BindingOptions { no_local: filter.no_local, marks };
                let granted =
                    if is_assured { SubscribeReasonCode::QoS1 } else { SubscribeReasonCode::QoS0 };
                (Command::Bind(self.binding(pattern), options), granted)
            };
            let part = Part { completes: (index + 1 == filters.len()).then_some(id), granted };
            out.ask(LANE, command, Token(Purpose::Subscribed(part)));
        }
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, id: u16, filters: &[&str], out: &mut Output) {
        for (index, filter) in filters.iter().enumerate() {
            let command = match Pattern::slashed(filter) {
                Some(pattern) if self.has_queue => Command::Unbind(self.binding(pattern)),
                _ => Command::Barrier,
            };
            let completes = (index + 1 == filters.len()).then_some(id);
            out.ask(LANE, command, Token(Purpose::Unsubscribed { completes }));
        }
    }

    pub(super) fn note_subscribed(
        &mut self,
        part: Part,
        result: &Result<Answer, Error>,
        out: &mut Output,
    ) {
        let code =
            if result.is_ok() { part.granted } else { SubscribeReasonCode::TopicFilterInvalid };
        self.results.subscribed.push(code);
        if let Some(id) = part.completes {
            let codes = mem::take(&mut self.results.subscribed);
            self.respond(Response::SubAck(id, codes), out);
        }
    }

    pub(super) fn note_unsubscribed(
        &mut self,
        completes: Option<u16>,
        result: &Result<Answer, Error>,
        out: &mut Output,
    ) {
        self.results.unsubscribed.push(match result {
            Ok(Answer::Removed(1..)) => UnsubAckReason::Success,
            Ok(_) => UnsubAckReason::NoSubscriptionExisted,
            Err(_) => UnsubAckReason::UnspecifiedError,
        });
        if let Some(id) = completes {
            let reasons = mem::take(&mut self.results.unsubscribed);
            self.respond(Response::UnsubAck(id, reasons), out);
        }
    }

    /// Not before the first subscription, so that a client that only publishes costs no queue.
    fn open_queue(&mut self, out: &mut Output) {
        if mem::replace(&mut self.has_queue, true) {
            return;
        }
        let declare = DeclareQueue::private(QueueName::Chosen(self.queue_name()));
        out.tell(LANE, Command::DeclareQueue(Box::new(declare)), Token(Purpose::Step));
        let consume = Consume {
            prefetch: self.receive_max.min(IN_FLIGHT_MAX).into(),
            exclusive: true,
            // The protocol sets no deadline for an acknowledgement.
            times_out: false,
            ..Consume::new(self.queue_name(), Name::default(), AckMode::WhereAssured)
        };
        out.tell(LANE, Command::Consume(Box::new(consume)), Token(Purpose::Step));
    }

    fn queue_name(&self) -> Name {
        [QUEUE_PREFIX, &self.client_id].into_iter().collect()
    }

    fn binding(&self, pattern: Pattern) -> Box<Binding> {
        Box::new(Binding::new(TOPIC_EXCHANGE, Destination::Queue(self.queue_name()), pattern))
    }
}
