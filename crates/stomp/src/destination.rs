//! RabbitMQ's destinations, and the exchanges and keys that they stand for.

use std::borrow::Cow;

use bytes::BufMut;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use warren_core::{DEFAULT_EXCHANGE, Message, Name, Separator, TOPIC_EXCHANGE};

use crate::codec::{Frame, Verb, Version};
use crate::refusal::{Refusal, Result};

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
    pub(crate) fn header<'a>(frame: &Frame<'a>) -> Result<Cow<'a, str>> {
        let missing = || Refusal::MissingDestination(frame.verb.name()).into();
        frame.get("destination")?.ok_or_else(missing)
    }

    #[inline]
    pub(crate) fn parse(text: &str, verb: Verb) -> Result<Self> {
        // A reply address is given out by the broker, with its queue's name as it is.
        if let Some(queue) = text.strip_prefix(REPLY_QUEUE).filter(|it| !it.is_empty()) {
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
            _ => return Err(fault(text, verb).into()),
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

/// Why a text is no destination.
#[cold]
fn fault(text: &str, verb: Verb) -> Refusal {
    const KINDS: [(&str, &str); 5] = [
        ("/queue", "queue"),
        ("/amq/queue", "amqqueue"),
        ("/topic", "topic"),
        ("/exchange", "exchange"),
        ("/temp-queue", "temp_queue"),
    ];
    let malformed = |kind, path: &str| Refusal::MalformedDestination { kind, path: path.into() };
    let of_known_kind = KINDS.into_iter().find_map(|(prefix, kind)| {
        let path = text.strip_prefix(prefix)?;
        (path.is_empty() || path.starts_with('/')).then(|| malformed(kind, path))
    });
    match text.strip_prefix(TEMP_QUEUE) {
        Some(name) if !name.is_empty() && !name.contains('/') => {
            Refusal::OnlyForReplies { destination: text.into(), command: verb.name() }
        }
        _ if text.is_empty() => Refusal::BlankDestination,
        _ if text == REPLY_QUEUE => malformed("reply_queue", "/"),
        _ => of_known_kind.unwrap_or_else(|| Refusal::UnknownDestination(text.into())),
    }
}

/// Writes where a message was published to, as the value of a header.
#[inline]
pub(crate) fn write_origin(message: &Message, version: Version, out: &mut impl BufMut) {
    let key = message.subject.written_with(Separator::Dot);
    match &*message.exchange {
        DEFAULT_EXCHANGE => out.put_slice(b"/queue/"),
        TOPIC_EXCHANGE => out.put_slice(b"/topic/"),
        exchange => {
            out.put_slice(b"/exchange/");
            write_name(exchange, version, out);
            out.put_slice(if key.is_empty() { b"" } else { b"/" });
        }
    }
    write_name(&key, version, out);
}

/// Percent-encodes what RabbitMQ does, which is more than [`unescape`] decodes.
#[inline]
fn write_name(name: &str, version: Version, out: &mut impl BufMut) {
    const ENCODED: &AsciiSet = &CONTROLS.remove(0x7F).add(b'/').add(b'%');
    utf8_percent_encode(name, ENCODED).for_each(|part| version.escape_value(part.as_bytes(), out));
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
            ("/queue/100%25%2f", "", "100%25%2f"),
            ("/topic/a.*", "amq.topic", "a.*"),
            ("/exchange/logs", "logs", ""),
            ("/exchange/a%2Fb/c.d", "a/b", "c.d"),
        ];
        for (text, exchange, key) in cases {
            let address = Destination::parse(text, Verb::Send).unwrap().into_address();
            assert_eq!(address, (exchange.into(), key.into()), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let cases = [
            ("Unknown destination", ["/", "a/b", "/queues/a", "/amq", "/reply-queue"]),
            ("Invalid destination", ["", "/queue/a/b", "/topic", "/exchange//k", "/temp-queue/a"]),
        ];
        for (summary, texts) in cases {
            for text in texts {
                let refusal = Destination::parse(text, Verb::Send).unwrap_err();
                assert_eq!(refusal.summary(), summary, "{text}");
            }
        }
    }
}
