//! What a client is to do, in terms that fit every protocol.

use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use clap::ValueEnum;
use warren_core::TOPIC_EXCHANGE;

use super::Address;

/// Keys and filters are written with the protocol's own separator.
#[derive(Clone)]
pub struct Part {
    pub address: Address,
    /// MQTT's client id, or AMQP's connection name.
    pub name: String,
    pub guarantee: Guarantee,
    pub is_mqtt5: bool,
    /// How long the broker may take to let the client in.
    pub patience: Duration,
    pub publishing: Option<Publishing>,
    pub subscription: Option<Subscription>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Guarantee {
    /// At most once
    None,
    /// Confirms and acknowledgements
    Ack,
    /// The same, with persistent messages and subscriptions that last
    Durable,
}

/// What all of a client's messages have in common.
#[derive(Clone)]
pub struct Publishing {
    /// For AMQP and STOMP. The others publish to topics.
    pub exchange: &'static str,
    pub headers: Vec<(String, String)>,
    /// For MQTT.
    pub is_retained: bool,
    /// For MQTT: its topic and its body.
    pub will: Option<(String, String)>,
}

#[derive(Clone)]
pub struct Subscription {
    pub queue: String,
    /// With these the queue is made, and removed on leaving. Without them it must exist.
    pub topics: Option<Topics>,
    pub prefetch: NonZeroU16,
    /// For AMQP: the first of every so many deliveries is rejected unheard.
    pub rejects_one_in: Option<NonZeroU64>,
}

#[derive(Clone)]
pub struct Topics {
    pub filter: String,
    /// With the other clients that name the same queue.
    pub is_shared: bool,
    /// For AMQP and STOMP.
    pub queue_type: Option<String>,
}

impl Default for Publishing {
    fn default() -> Self {
        Self { exchange: TOPIC_EXCHANGE, headers: vec![], is_retained: false, will: None }
    }
}

impl Part {
    pub(super) fn is_acknowledged(&self) -> bool {
        self.guarantee != Guarantee::None
    }

    pub(super) fn is_durable(&self) -> bool {
        self.guarantee == Guarantee::Durable
    }

    /// The subscription's queue and topics, if it is to make that queue.
    pub(super) fn own_queue(&self) -> Option<(&str, &Topics)> {
        self.subscription.as_ref().and_then(|it| Some((it.queue.as_str(), it.topics.as_ref()?)))
    }
}
