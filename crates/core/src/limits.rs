//! How large things may be. `docs/limits.md` lists these with the limits of the adapters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Command, Error, Hashing, Message, Pattern};

/// The longest subject or pattern that any protocol can express.
const SUBJECT_BYTES_MAX: usize = 65_535;
/// A consumer's label is repeated in each of its deliveries.
const LABEL_BYTES_MAX: usize = 1024;
/// What every protocol can express.
pub const NAME_BYTES_MAX: usize = 255;

/// The limits that can be set. They hold for what clients ask for, and not for what is stored, so
/// a lower one loses nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// The size of a message's body.
    pub message_bytes_max: usize,
    /// The size of a message's properties and headers, as they were sent.
    pub properties_bytes_max: u32,
    /// For a protocol that cuts messages into frames.
    pub frame_bytes_max: u32,
    /// How deep headers and arguments may nest, the outermost table included.
    pub depth_max: u8,
    /// Of a subject or a pattern.
    pub words_max: u16,
    /// The consumers of one client, and the filters of one session.
    pub subscriptions_max: u32,
    /// Of one client.
    pub lanes_max: u16,
    /// Of the whole broker, or of one node.
    pub connections_max: u32,
    /// How many may be open on one lane.
    pub transactions_max: u32,
    /// What all the open transactions of one client may hold.
    pub transaction_bytes_max: usize,
    /// What all retained messages may take; without it, a quarter of `memory_bytes_max`.
    pub retained_bytes_max: Option<usize>,
    /// What messages may take in memory before publishers are held.
    pub memory_bytes_max: usize,
    /// How long a delivery may go unsettled, unless its consumer or queue says otherwise.
    pub consumer_timeout_ms: Option<u64>,
    /// For new passwords.
    pub hashing: Hashing,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes_max: 16 << 20,
            properties_bytes_max: 256 << 10,
            frame_bytes_max: 128 << 10,
            depth_max: 100,
            words_max: 1024,
            subscriptions_max: 2_000_000,
            lanes_max: 2047,
            connections_max: u32::MAX,
            transactions_max: 1024,
            transaction_bytes_max: 1 << 30,
            retained_bytes_max: None,
            memory_bytes_max: 4 << 30,
            consumer_timeout_ms: Some(30 * 60 * 1000),
            hashing: Hashing::default(),
        }
    }
}

impl Limits {
    /// The highest `depth_max`. With what wraps it, it is within the 128 levels that serde_json reads.
    pub const DEPTH_CEILING: u8 = 120;
    /// The highest `frame_bytes_max`.
    pub const FRAME_CEILING: u32 = 16 << 20;
    /// The highest `words_max`. A match costs up to the subject's words times the pattern's.
    pub const WORDS_CEILING: u16 = 4096;

    /// Adapters call this as soon as a size is declared, without waiting for the bytes.
    #[inline]
    pub fn check_message_size(&self, size: u64) -> Result<(), Error> {
        let max = self.message_bytes_max;
        if size > max as u64 { Err(Error::MessageTooLarge { size, max }) } else { Ok(()) }
    }

    #[inline]
    pub fn check_properties_size(&self, size: usize) -> Result<(), Error> {
        let max = self.properties_bytes_max as usize;
        if size > max { Err(Error::PropertiesTooLarge { size, max }) } else { Ok(()) }
    }

    /// Adapters call this for headers, which the core gets still encoded.
    pub fn check_depth(&self, depth: usize) -> Result<(), Error> {
        let max = self.depth_max.into();
        if depth > max { Err(Error::TooDeep { depth, max }) } else { Ok(()) }
    }

    /// The most that a packet needs besides a body: a subject, properties, and some small fields.
    pub fn envelope_bytes_max(&self) -> usize {
        SUBJECT_BYTES_MAX + 1 + self.properties_bytes_max as usize + 1024
    }

    #[inline]
    pub(crate) fn check_message(&self, message: &Message) -> Result<(), Error> {
        self.check_key(&message.subject.text)?;
        message.copies().try_for_each(|copy| self.check_key(copy))?;
        self.check_properties_size(message.properties.size())?;
        self.check_message_size(message.body.len() as u64)
    }

    /// For all but a publish, and the parts of a command that each have an answer.
    pub(crate) fn check_command(&self, command: &Command) -> Result<(), Error> {
        let arguments = match command {
            Command::DeclareExchange(spec) => &spec.arguments,
            Command::DeclareQueue(declare) => &declare.arguments,
            Command::Consume(consume) => &consume.arguments,
            Command::Bind(bind) => {
                self.check_pattern(&bind.binding.pattern)?;
                &bind.binding.arguments
            }
            Command::InspectSubscription(binding) => {
                self.check_pattern(&binding.pattern)?;
                &binding.arguments
            }
            _ => return Ok(()),
        };
        self.check_depth(arguments.depth())
    }

    #[inline]
    pub(crate) fn check_key(&self, key: &str) -> Result<(), Error> {
        check_words(KEY, key, self.words_max)
    }

    pub(crate) fn check_pattern(&self, pattern: &Pattern) -> Result<(), Error> {
        check_words(PATTERN, &pattern.text, self.words_max)
    }
}

const KEY: &str = "a routing key or topic";
const PATTERN: &str = "a binding key or filter";

/// Against what no setting allows, so that the result is the same on every node and at every start.
#[inline]
pub(crate) fn check_key(key: &str) -> Result<(), Error> {
    check_words(KEY, key, Limits::WORDS_CEILING)
}

/// See [`check_key`].
pub(crate) fn check_pattern(pattern: &Pattern) -> Result<(), Error> {
    check_words(PATTERN, &pattern.text, Limits::WORDS_CEILING)
}

pub(crate) fn check_label(label: &str) -> Result<(), Error> {
    check("a subscription's id", label.len(), LABEL_BYTES_MAX, "bytes")
}

/// Of what an operator defines.
pub(crate) fn check_name(what: &'static str, name: &str) -> Result<(), Error> {
    match name.is_empty() {
        true => Err(Error::InvalidDefinition(format!("{what} must not be empty").into())),
        false => check(what, name.len(), NAME_BYTES_MAX, "bytes"),
    }
}

#[inline]
fn check_words(what: &'static str, text: &str, words_max: u16) -> Result<(), Error> {
    if text.len() < words_max.into() {
        return Ok(());
    }
    check(what, text.len(), SUBJECT_BYTES_MAX, "bytes")?;
    check(what, text.split(['.', '/']).count(), words_max.into(), "words")
}

fn check(what: &'static str, count: usize, max: usize, unit: &'static str) -> Result<(), Error> {
    if count > max { Err(Error::TooLong { what, count, max, unit }) } else { Ok(()) }
}

/// Adds one, and returns the new count, unless that would be past `max`.
pub(crate) fn count_up(counter: &AtomicU64, max: Option<u64>) -> Option<u64> {
    let next = |count: u64| Some(count + 1).filter(|&next| max.is_none_or(|max| next <= max));
    counter.fetch_update(Relaxed, Relaxed, next).ok().map(|count| count + 1)
}
