//! The part of each client in a run. All publish to topics, where the protocols of a broker meet.

use crate::Options;
use crate::client::{Address, Part, Publishing, Subscription, Topics};

const PREFIX: &str = "warren-bench";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Publisher,
    Consumer,
    /// Ends the MQTT session of the consumer with its number, which only a clean start can do.
    Sweeper,
}

pub(crate) struct Cast {
    /// Tells the run from any other.
    pub(crate) run: String,
    pub(crate) to: Address,
    pub(crate) from: Address,
}

/// Those that a publisher goes through.
pub(crate) struct Keys(Vec<String>);

impl Cast {
    pub(crate) fn part(&self, options: &Options, role: Role, number: u16) -> Part {
        let is_publisher = role == Role::Publisher;
        let (address, side) = if is_publisher { (&self.to, 'p') } else { (&self.from, 'c') };
        Part {
            address: address.clone(),
            // MQTT 3.1.1 promises to take no more than 23 letters and digits.
            name: format!("bench{}{side}{number}", self.run.replace(['-', '_'], "0")),
            guarantee: options.guarantee,
            is_mqtt5: options.mqtt5,
            patience: options.patience,
            publishing: is_publisher
                .then(|| Publishing { headers: options.header_pairs(), ..Publishing::default() }),
            subscription: (role == Role::Consumer).then(|| self.subscription(options, number)),
        }
    }

    pub(crate) fn keys(&self, options: &Options, publisher: u16) -> Keys {
        let (publisher, separator) = (publisher.to_string(), self.to.protocol.separator());
        let key = |it: u16| [PREFIX, &self.run, &publisher, &it.to_string()].join(separator);
        Keys((0..options.topics.get()).map(key).collect())
    }

    fn subscription(&self, options: &Options, number: u16) -> Subscription {
        let topics = Topics {
            filter: [PREFIX, &self.run, "#"].join(self.from.protocol.separator()),
            is_shared: options.shared,
            queue_type: options.queue_type.clone(),
        };
        Subscription {
            queue: format!("{PREFIX}-{}-{}", self.run, if options.shared { 0 } else { number }),
            topics: Some(topics),
            prefetch: options.in_flight,
            rejects_one_in: None,
        }
    }
}

impl Keys {
    pub(crate) fn of(&self, sequence: u32) -> &str {
        &self.0[sequence as usize % self.0.len()]
    }
}
