//! Changing a message's AMQP properties on its way, so that the rest keep their order and types.

use std::sync::Arc;

use warren_amqp::codec::properties::BasicProperties;
use warren_amqp::republish;
use warren_core::{DEFAULT_EXCHANGE, Message, Name, Publish, Subject, Table, UnixMillis, Value};

/// Where a message goes next.
pub(crate) enum Target {
    /// The link fails rather than lose a message, if the queue is gone.
    Queue(Name),
    Exchange(Name, Subject),
}

impl Target {
    /// With its own properties, or with others.
    pub(crate) fn publish(
        self,
        message: Arc<Message>,
        properties: Option<&[u8]>,
        now: UnixMillis,
    ) -> Publish {
        let (mandatory, address) = match self {
            Self::Queue(name) => (true, (DEFAULT_EXCHANGE.into(), Subject::dotted(name))),
            Self::Exchange(name, subject) => (false, (name, subject)),
        };
        let mut publish = republish(message, address, properties, now);
        // Its further keys have done their work, and would now be taken for other queues.
        if let Some(message) = Arc::get_mut(&mut publish.message).filter(|_| mandatory) {
            message.annotations = None;
        }
        // The link has decided on its `user_id`.
        Publish { mandatory, claimed_user: None, ..publish }
    }
}

pub(crate) fn header(properties: &BasicProperties<'_>, name: &str) -> Option<Value> {
    properties.headers?.get(name)
}

/// A list of tables, as links keep them in a header, with one more in front.
pub(crate) fn prepend(latest: Table, earlier: Option<Value>) -> Value {
    let earlier = if let Some(Value::Array(tables)) = earlier { tables } else { vec![] };
    Value::Array([Value::Table(latest)].into_iter().chain(earlier).collect())
}
