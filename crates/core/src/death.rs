//! What a dead letter says of where it has been, in the headers that RabbitMQ uses.
//!
//! Only the broker's own headers count. A message that a client publishes again starts anew.

use serde::{Deserialize, Serialize};

use crate::{Message, Name, Separator, Subject, Table, UnixMillis, Value};

/// A table for each queue and cause, the latest first.
const HISTORY: &str = "x-death";

/// Why a queue gave a message up. It is stored by the position of its variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Death {
    Rejected,
    Expired,
    Overflowed,
    DeliveryLimit,
}

impl Death {
    fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::Overflowed => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }

    /// The message that goes to `exchange`, under `key` or else its own subjects.
    pub(crate) fn letter(
        self,
        message: &Message,
        queue: &str,
        (exchange, key): (&Name, Option<&Name>),
        now: UnixMillis,
    ) -> Message {
        let mut letter = Message {
            exchange: exchange.clone(),
            ttl_ms: None,
            retain: false,
            ..message.reissue(now)
        };
        let annotations = letter.annotations.get_or_insert_default();
        let mut history = Vec::from_iter(history(message).cloned());
        let orders: &[&str] = if history.is_empty() { &["first", "last"] } else { &["last"] };
        for order in orders {
            let facts =
                [("reason", self.name()), ("queue", queue), ("exchange", &message.exchange)];
            for (fact, value) in facts {
                annotations.headers.set(&format!("x-{order}-death-{fact}"), value);
            }
        }

        let is_repeated = |it: &Table| says(it, "queue", queue) && says(it, "reason", self.name());
        let mut latest = match history.iter().position(is_repeated) {
            Some(place) => history.remove(place),
            None => self.describe(message, queue, now),
        };
        let count = latest.get("count").and_then(Value::as_integer).unwrap_or(0);
        latest.set("count", Value::Integer(count + 1));
        let history = [latest].into_iter().chain(history).map(Value::Table);
        annotations.headers.set(HISTORY, Value::Array(history.collect()));

        if let Some(key) = key {
            (annotations.copies, annotations.blind_copies) = Default::default();
            letter.subject = Subject::dotted(key.clone());
        }
        letter
    }

    fn describe(self, message: &Message, queue: &str, now: UnixMillis) -> Table {
        let key = Value::from(&*message.subject.written_with(Separator::Dot));
        let copies = message.annotations.iter().flat_map(|it| &it.copies).cloned().map(Value::Text);
        let mut facts = Table::from_iter([
            ("reason", self.name().into()),
            ("queue", queue.into()),
            ("time", Value::Timestamp(now.0 / 1000)),
            ("exchange", Value::Text(message.exchange.clone())),
            ("routing-keys", Value::Array([key].into_iter().chain(copies).collect())),
        ]);
        message.ttl_ms.inspect(|ttl| facts.push("original-expiration", &*ttl.to_string()));
        // The routing key cannot tell these dots from the slashes.
        if message.subject.separator == Separator::Slash && message.subject.text.contains('.') {
            facts.push("topic", &*message.subject.text);
        }
        facts
    }
}

/// Whether a dead letter has died in `queue` before, and no consumer has had a hand in it since.
/// It would then go round for ever.
pub(crate) fn would_loop(letter: &Message, queue: &str) -> bool {
    let is_automatic = |death: &&Table| {
        [Death::Expired, Death::Overflowed].iter().any(|it| says(death, "reason", it.name()))
    };
    history(letter).take_while(is_automatic).any(|death| says(death, "queue", queue))
}

/// The queue that it died in last.
pub(crate) fn last_queue(letter: &Message) -> Option<&str> {
    history(letter).next()?.get("queue")?.as_str()
}

/// The message with the address that it had when it last died. It keeps its history.
pub(crate) fn revive(letter: &Message, now: UnixMillis) -> Message {
    let fact = |name| history(letter).next()?.get(name);
    let mut message = letter.reissue(now);
    if let Some(Value::Text(exchange)) = fact("exchange") {
        message.exchange = exchange.clone();
    }
    if let Some(Value::Text(topic)) = fact("topic") {
        message.subject = Subject::slashed(topic.clone());
    } else if let Some(Value::Array(keys)) = fact("routing-keys")
        && let Some(Value::Text(key)) = keys.first()
    {
        message.subject = Subject::dotted(key.clone());
    }
    message
}

pub(crate) fn has_died(message: &Message) -> bool {
    history(message).next().is_some()
}

fn history(message: &Message) -> impl Iterator<Item = &Table> {
    let deaths = match message.added_headers().and_then(|headers| headers.get(HISTORY)) {
        Some(Value::Array(deaths)) => &deaths[..],
        _ => &[],
    };
    deaths
        .iter()
        .filter_map(|death| if let Value::Table(table) = death { Some(table) } else { None })
}

fn says(death: &Table, fact: &str, text: &str) -> bool {
    death.get(fact).and_then(Value::as_str) == Some(text)
}
