use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::address::{QUEUE_PREFIX, TOPIC_PREFIX};
use crate::{Assurance, Name, Properties, Subject, Table, UnixMillis, as_text};

/// One published message. Every queue that it reaches shares it, behind an `Arc`.
#[derive(Debug)]
pub struct Message {
    pub exchange: Name,
    pub subject: Subject,
    pub properties: MessageProperties,
    /// A copy, so that a message that lingers does not pin the buffer it was read into.
    pub body: Box<[u8]>,
    pub arrived: UnixMillis,
    /// This and the next two repeat properties, so that a queue need not decode those.
    pub persistent: bool,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    /// Whether a persistent message may be delivered exactly once, to those who ask for that.
    pub exactly_once: bool,
    /// Asks its exchange to keep it, in place of the last one with its subject.
    pub retain: bool,
    pub annotations: Option<Box<Annotations>>,
}

/// What few messages have. It is stored by the position of its fields, but for the last two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotations {
    /// Further dotted subjects that the message is routed by.
    pub copies: Vec<Name>,
    /// More of those, which no consumer may learn of.
    pub blind_copies: Vec<Name>,
    /// The broker's own, which replace the publisher's of the same name. With these, the message's
    /// `ttl_ms` also replaces that of its properties.
    pub headers: Table,
    /// Stands for the place where the publisher wants its reply.
    #[serde(skip)]
    pub reply_token: Option<Name>,
    /// How long its exchange is to keep it first.
    #[serde(skip)]
    pub delay_ms: Option<u64>,
}

impl Message {
    /// A transient message, with no priority or time to live.
    #[inline]
    pub fn new(
        exchange: Name,
        subject: Subject,
        properties: MessageProperties,
        body: Box<[u8]>,
        arrived: UnixMillis,
    ) -> Self {
        let (persistent, priority, ttl_ms, annotations) = (false, 0, None, None);
        Self {
            exchange,
            subject,
            properties,
            body,
            arrived,
            persistent,
            priority,
            ttl_ms,
            exactly_once: false,
            retain: false,
            annotations,
        }
    }

    /// A copy that arrives anew, for the broker to annotate and publish.
    pub(crate) fn reissue(&self, arrived: UnixMillis) -> Self {
        Self {
            exchange: self.exchange.clone(),
            subject: self.subject.clone(),
            properties: MessageProperties::new(self.properties.encoding, &self.properties.bytes),
            body: self.body.clone(),
            arrived,
            annotations: self.annotations.clone(),
            ..*self
        }
    }

    /// For the broker to change before anybody has seen it.
    pub(crate) fn own(message: &mut Arc<Self>) -> &mut Self {
        if Arc::get_mut(message).is_none() {
            *message = Arc::new(message.reissue(message.arrived));
        }
        let message = Arc::get_mut(message).expect("nobody else has it");
        message.properties.translations.take();
        message
    }

    /// Copies it only if somebody else has the message too.
    pub fn into_body(message: Arc<Self>) -> Box<[u8]> {
        Arc::try_unwrap(message).map_or_else(|shared| shared.body.clone(), |own| own.body)
    }

    /// The most that its publisher asks for.
    #[inline]
    pub fn assurance(&self) -> Assurance {
        Assurance::of(self.persistent, self.exactly_once)
    }

    /// What is left of its own time to live.
    pub fn ttl_left_ms(&self, now: UnixMillis) -> Option<u64> {
        self.ttl_ms.map(|ttl| ttl.saturating_sub(now.0.saturating_sub(self.arrived.0)))
    }

    /// A topic that leads to wherever its publisher wants a reply.
    pub fn reply_topic(&self) -> Option<String> {
        self.reply_token().map(|token| format!("{TOPIC_PREFIX}{token}"))
    }

    pub fn reply_token(&self) -> Option<&Name> {
        self.annotations.as_ref()?.reply_token.as_ref()
    }

    #[inline]
    pub(crate) fn delay_ms(&self) -> Option<u64> {
        self.annotations.as_ref()?.delay_ms
    }

    /// The headers that the broker has set, if any.
    #[inline]
    pub fn added_headers(&self) -> Option<&Table> {
        self.annotations.as_ref().map(|it| &it.headers).filter(|headers| !headers.is_empty())
    }

    /// The subjects that it is routed by besides its own.
    #[inline]
    pub(crate) fn copies(&self) -> impl Iterator<Item = &Name> {
        self.annotations.iter().flat_map(|it| it.copies.iter().chain(&it.blind_copies))
    }

    /// The properties in their neutral form, decoded on first use.
    pub fn neutral_properties(&self) -> &Properties {
        &self.translations().neutral
    }

    /// The properties in an encoding: the bytes that arrived if they can be used as they are, and
    /// otherwise a translation that is made once, however many consumers ask for it.
    #[inline]
    pub fn properties_in(&self, encoding: &'static Encoding) -> &[u8] {
        if self.properties.encoding == encoding && self.added_headers().is_none() {
            return &self.properties.bytes;
        }
        let mut next = &self.translations().first;
        loop {
            let translation = next.get_or_init(|| {
                let bytes = (encoding.encode)(self);
                Box::new(Translation { encoding, bytes, next: OnceLock::new() })
            });
            if translation.encoding == encoding {
                return &translation.bytes;
            }
            next = &translation.next;
        }
    }

    /// About what the message takes in memory, with its place in a queue.
    #[inline]
    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.size()
    }

    /// About what the message takes in a buffer.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        const OVERHEAD: usize = 64;
        let annotations = self.annotations.as_ref().map_or(0, |it| it.size());
        OVERHEAD + self.subject.text.len() + self.properties.size() + self.body.len() + annotations
    }

    fn translations(&self) -> &Translations {
        self.properties.translations.get_or_init(|| {
            let mut neutral = (self.properties.encoding.decode)(&self.properties.bytes, self);
            if let Some(added) = self.added_headers() {
                added.iter().for_each(|(name, value)| neutral.headers.set(name, value.clone()));
                neutral.ttl_ms = self.ttl_ms;
            }
            // Only through the token does a binary correlation id find its way back.
            let is_binary = neutral.correlation().is_some_and(|id| as_text(id).is_none());
            if let Some(token) =
                self.reply_token().filter(|_| neutral.reply_to.is_none() || is_binary)
            {
                neutral.reply_to = Some(format!("{QUEUE_PREFIX}{token}").into());
            }
            Box::new(Translations { neutral, first: OnceLock::new() })
        })
    }
}

impl Annotations {
    fn size(&self) -> usize {
        /// A dead letter's history is spread over seven, and takes about a kibibyte.
        const HEADER_BYTES: usize = 160;
        let copies = self.copies.iter().chain(&self.blind_copies);
        copies.chain(&self.reply_token).map(|it| size_of::<Name>() + it.len()).sum::<usize>()
            + self.headers.iter().len() * HEADER_BYTES
    }
}

/// One way of writing properties as bytes. Each adapter has its own, in a `static`.
pub struct Encoding {
    /// Stored with each message, so it can never change.
    pub name: &'static str,
    /// Reads the bytes that a message arrived with, which its adapter has already checked.
    pub decode: fn(&[u8], &Message) -> Properties,
    /// Writes the neutral properties of a message that arrived in another encoding, or to which the
    /// broker has added headers.
    pub encode: fn(&Message) -> Vec<u8>,
}

impl PartialEq for Encoding {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

/// A message's properties as they arrived, and the other forms that consumers have asked for.
#[derive(Debug)]
pub struct MessageProperties {
    encoding: &'static Encoding,
    bytes: SmallVec<[u8; 16]>,
    translations: OnceLock<Box<Translations>>,
}

impl MessageProperties {
    #[inline]
    pub fn new(encoding: &'static Encoding, bytes: &[u8]) -> Self {
        Self { encoding, bytes: SmallVec::from_slice(bytes), translations: OnceLock::new() }
    }

    /// The publisher's encoding, and the bytes that it sent.
    pub fn as_arrived(&self) -> (&'static Encoding, &[u8]) {
        (self.encoding, &self.bytes)
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }
}

#[derive(Debug)]
struct Translations {
    neutral: Properties,
    first: OnceLock<Box<Translation>>,
}

/// A link in a list that only grows, and so can be read without a lock.
#[derive(Debug)]
struct Translation {
    encoding: &'static Encoding,
    bytes: Vec<u8>,
    next: OnceLock<Box<Translation>>,
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    static CALLS: AtomicUsize = AtomicUsize::new(0);
    static PLAIN: Encoding = Encoding { name: "plain", decode, encode: |_| unreachable!() };
    static UPPER: Encoding = Encoding { name: "upper", decode, encode: |m| kind(m, true) };
    static LOWER: Encoding = Encoding { name: "lower", decode, encode: |m| kind(m, false) };

    fn decode(bytes: &[u8], _: &Message) -> Properties {
        CALLS.fetch_add(1, Relaxed);
        Properties { kind: Some(String::from_utf8_lossy(bytes).into()), ..Properties::default() }
    }

    fn kind(message: &Message, upper: bool) -> Vec<u8> {
        CALLS.fetch_add(1, Relaxed);
        let kind = message.neutral_properties().kind.as_ref().unwrap().as_bytes();
        if upper { kind.to_ascii_uppercase() } else { kind.to_ascii_lowercase() }
    }

    #[test]
    fn each_form_is_made_once_and_only_on_demand() {
        let (subject, properties) =
            (Subject::dotted("key"), MessageProperties::new(&PLAIN, b"Order"));
        let message = Message::new("".into(), subject, properties, [].into(), UnixMillis(0));
        assert_eq!(message.properties_in(&PLAIN), b"Order");
        assert_eq!(CALLS.load(Relaxed), 0);
        for _ in 0..3 {
            assert_eq!(message.properties_in(&UPPER), b"ORDER");
            assert_eq!(message.properties_in(&LOWER), b"order");
        }
        assert_eq!(CALLS.load(Relaxed), 3, "one decoding and two encodings");
    }
}
