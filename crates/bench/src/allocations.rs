//! What a message costs the broker in allocations, from a publisher's bytes to its consumers'.
//! Unlike a time, that is the same on every run.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use clap::{Args, Command, FromArgMatches};
use warren_amqp::AmqpSession;
use warren_core::Broker;
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_transport::Session;
use warren_transport::testing::{Harness, broker};

use crate::Options;
use crate::cast::{Cast, Role};
use crate::client::dialect::{self, Dialect};
use crate::client::{Heard, Part};
use crate::stamp::blank_body;

const MESSAGES: u32 = 400;

struct Peer<S: Session> {
    harness: Harness<S>,
    dialect: Box<dyn Dialect>,
    output: BytesMut,
    messages: u32,
    allocations: u64,
}

impl<S: Session> Peer<S> {
    fn new(broker: &Arc<Broker>, part: &Part) -> Self {
        let mut output = BytesMut::new();
        let (harness, dialect) = (Harness::new(broker), dialect::start(part, &mut output).unwrap());
        let mut peer = Self { harness, dialect, output, messages: 0, allocations: 0 };
        peer.exchange();
        Self { allocations: 0, ..peer }
    }

    /// Until neither end has more to say.
    fn exchange(&mut self) {
        loop {
            let (output, mut input) = (self.output.split(), vec![]);
            self.allocations +=
                allocation_counter::measure(|| input = self.harness.send(&output)).count_total;
            let mut input = &input[..];
            while input.has_remaining() {
                let hear = &mut |it: Heard<'_>| {
                    self.messages += u32::from(matches!(it, Heard::Message(_)))
                };
                input.advance(self.dialect.receive(input, &mut self.output, hear).unwrap());
            }
            if self.output.is_empty() {
                return;
            }
        }
    }
}

/// For each message, rounded up to a half.
fn allocations<P: Session, C: Session>(flags: &str) -> f64 {
    let words = ["bench"].into_iter().chain(flags.split(' '));
    let matches = Options::augment_args(Command::new("bench")).get_matches_from(words);
    let (options, broker) = (&Options::from_arg_matches(&matches).unwrap(), broker());
    let [to, from] = options.addresses().unwrap();
    let cast = Cast { run: "r".into(), to, from };
    let consumer = |number| Peer::<C>::new(&broker, &cast.part(options, Role::Consumer, number));
    let mut consumers = Vec::from_iter((0..options.consumers).map(consumer));
    let mut publisher = Peer::<P>::new(&broker, &cast.part(options, Role::Publisher, 0));
    let (keys, body) = (cast.keys(options, 0), blank_body(options.size()));
    for sequence in 0..MESSAGES {
        publisher.dialect.publish(sequence, keys.of(sequence), &body, &mut publisher.output);
    }
    publisher.exchange();
    for consumer in &mut consumers {
        consumer.exchange();
        assert_eq!(consumer.messages, MESSAGES, "{flags}");
    }
    let all = publisher.allocations + consumers.iter().map(|it| it.allocations).sum::<u64>();
    (2.0 * all as f64 / f64::from(MESSAGES)).ceil() / 2.0
}

/// The message and its body make two. What a batch costs is spread over its messages.
#[test]
fn a_message_takes_few_allocations() {
    let found = [
        allocations::<AmqpSession, AmqpSession>("amqp://h"),
        allocations::<AmqpSession, AmqpSession>("amqp://h --guarantee ack"),
        allocations::<AmqpSession, AmqpSession>("amqp://h --topics 7"),
        allocations::<AmqpSession, AmqpSession>("amqp://h --consumers 5"),
        allocations::<MqttSession, MqttSession>("mqtt://h"),
        allocations::<MqttSession, MqttSession>("mqtt://h --guarantee ack"),
        allocations::<MqttSession, MqttSession>("mqtt://h --consumers 5"),
        allocations::<StompSession, StompSession>("stomp://h"),
    ];
    assert_eq!(found, [2.5; 8]);
}

#[test]
fn headers_take_one_more_however_many_they_are() {
    let found = [
        allocations::<AmqpSession, AmqpSession>("amqp://h --headers 6"),
        allocations::<MqttSession, MqttSession>("mqtt://h --mqtt5 --headers 6"),
    ];
    assert_eq!(found, [3.5; 2]);
}
