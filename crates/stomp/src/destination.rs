//! RabbitMQ's destinations, and the exchanges and keys that they stand for.

use std::borrow::Cow;

use warren_core::{DEFAULT_EXCHANGE, Message, Name, Separator, TOPIC_EXCHANGE};

use crate::refusal::{Result, refusal};

pub(crate) const TEMP_QUEUE: &str = "/temp-queue/";
pub(crate) const REPLY_QUEUE: &str = "/reply-queue/";

#[derive(Debug, PartialEq)]
pub(crate) enum Destination {
    /// A durable queue, which is declared on first use.
    Queue(Name),
    /// A queue that something else has declared.
    ExistingQueue(Name),
    Topic(Name),
    Exchange {
        exchange: Name,
        key: Name,
    },
}

impl Destination {
    #[inline]
    pub(crate) fn parse(text: &str) -> Result<Self> {
        // A reply address is given out by the broker, with its queue's name as it is.
        if let Some(queue) = text.strip_prefix(REPLY_QUEUE) {
            return Ok(Self::ExistingQueue(queue.into()));
        }
        let mut parts = text.split('/');
        let parts: [_; 5] = std::array::from_fn(|_| parts.next());
        let is_named = |name: &str| !name.is_empty();
        Ok(match parts {
            [Some(""), Some("queue"), Some(queue), None, _] | [Some(queue), None, ..]
                if is_named(queue) =>
            {
                Self::Queue(unescape(queue))
            }
            [Some(""), Some("amq"), Some("queue"), Some(queue), None] if is_named(queue) => {
                Self::ExistingQueue(unescape(queue))
            }
            [Some(""), Some("topic"), Some(key), None, _] if is_named(key) => {
                Self::Topic(unescape(key))
            }
            [Some(""), Some("exchange"), Some(exchange), key, None] if is_named(exchange) => {
                Self::Exchange { exchange: unescape(exchange), key: unescape(key.unwrap_or("")) }
            }
            _ => {
                let detail = format!(
                    "'{text}' is not a valid destination. It must be /queue/NAME, /topic/KEY, \
                     /exchange/NAME/KEY or /amq/queue/NAME, with %2F for a slash in a name"
                );
                return Err(refusal("Unknown destination", detail));
            }
        })
    }

    /// The exchange and the key to publish with.
    #[inline]
    pub(crate) fn into_address(self) -> (Name, Name) {
        match self {
            Self::Queue(queue) | Self::ExistingQueue(queue) => (DEFAULT_EXCHANGE.into(), queue),
            Self::Topic(key) => (TOPIC_EXCHANGE.into(), key),
            Self::Exchange { exchange, key } => (exchange, key),
        }
    }
}

/// Where a message was published to, as the parts of a destination.
#[inline]
pub(crate) fn of_message(message: &Message) -> [Cow<'_, str>; 4] {
    let key = escape(message.subject.written_with(Separator::Dot));
    let (prefix, exchange, slash) = match &*message.exchange {
        DEFAULT_EXCHANGE => ("/queue/", "", ""),
        TOPIC_EXCHANGE => ("/topic/", "", ""),
        exchange => ("/exchange/", exchange, if key.is_empty() { "" } else { "/" }),
    };
    [prefix.into(), escape(exchange.into()), slash.into(), key]
}

#[inline]
fn escape(name: Cow<'_, str>) -> Cow<'_, str> {
    if name.contains('/') { name.replace('/', "%2F").into() } else { name }
}

#[inline]
fn unescape(name: &str) -> Name {
    if name.contains('%') { name.replace("%2F", "/").into() } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_name_an_exchange_and_a_key() {
        let cases = [
            ("/queue/jobs", "", "jobs"),
            ("jobs", "", "jobs"),
            ("/amq/queue/a%2Fb", "", "a/b"),
            ("/reply-queue/a/b", "", "a/b"),
            ("/topic/a.*", "amq.topic", "a.*"),
            ("/exchange/logs", "logs", ""),
            ("/exchange/a%2Fb/c.d", "a/b", "c.d"),
        ];
        for (text, exchange, key) in cases {
            let address = Destination::parse(text).unwrap().into_address();
            assert_eq!(address, (exchange.into(), key.into()), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in
            ["", "/", "/queue/", "/queue/a/b", "/topic", "/exchange//k", "/temp-queue/a", "a/b"]
        {
            assert_eq!(
                Destination::parse(text).unwrap_err().summary,
                "Unknown destination",
                "{text}"
            );
        }
    }
}
