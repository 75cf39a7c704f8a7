use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, COUNT_MAX, InvalidArgument, TIME_MS_MAX};
use super::deduplication::SWITCH;
use super::{AppliedPolicies, Deduplication, first_difference};
use crate::{Message, Name, Table, UnixMillis};

pub const KIND: &str = "x-queue-type";
const MESSAGE_TTL: &str = "x-message-ttl";
const EXPIRES: &str = "x-expires";
const MAX_LENGTH: &str = "x-max-length";
const MAX_BYTES: &str = "x-max-length-bytes";
const OVERFLOW: &str = "x-overflow";
pub(super) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub(super) const DEAD_LETTER_KEY: &str = "x-dead-letter-routing-key";
const DEAD_LETTER_STRATEGY: &str = "x-dead-letter-strategy";
const MAX_PRIORITY: &str = "x-max-priority";
const SINGLE_ACTIVE: &str = "x-single-active-consumer";
pub(super) const CONSUMER_TIMEOUT: &str = "x-consumer-timeout";
const DELIVERY_LIMIT: &str = "x-delivery-limit";
const RETRY_TYPE: &str = "x-delayed-retry-type";
const RETRY_MIN: &str = "x-delayed-retry-min";
const RETRY_MAX: &str = "x-delayed-retry-max";
const MAX_AGE: &str = "x-max-age";
const SEGMENT_BYTES: &str = "x-stream-max-segment-size-bytes";

const NOT_FOR_STREAMS: [&str; 13] = [
    MESSAGE_TTL,
    EXPIRES,
    MAX_LENGTH,
    OVERFLOW,
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_KEY,
    DEAD_LETTER_STRATEGY,
    MAX_PRIORITY,
    SINGLE_ACTIVE,
    DELIVERY_LIMIT,
    RETRY_TYPE,
    RETRY_MIN,
    RETRY_MAX,
];
const ONLY_FOR_STREAMS: [&str; 2] = [MAX_AGE, SEGMENT_BYTES];

/// RabbitMQ's default.
const QUORUM_DELIVERY_LIMIT: u64 = 20;
/// A quorum queue has two levels, and priorities above this one are the higher.
const QUORUM_NORMAL_PRIORITY_MAX: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueKind {
    #[default]
    Classic,
    Quorum,
    Stream,
    /// An exchange's own, which no client can name.
    Annex,
}

impl QueueKind {
    const NAMED: [(&str, Self); 3] =
        [("classic", Self::Classic), ("quorum", Self::Quorum), ("stream", Self::Stream)];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMED.into_iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED.into_iter().find(|it| it.1 == self).map_or("annex", |it| it.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Refuse,
    RefuseAndDeadLetter,
}

/// Which of the messages that come back must rest before they are delivered again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Retry {
    #[default]
    Disabled,
    All,
    Failed,
    Returned,
}

#[derive(Debug, Default)]
pub(crate) struct QueueRules {
    pub(crate) kind: QueueKind,
    pub(crate) message_ttl_ms: Option<u64>,
    /// How long the queue may go unused.
    pub(crate) expires_ms: Option<u64>,
    pub(crate) max_length: Option<u64>,
    /// Of bodies.
    pub(crate) max_bytes: Option<u64>,
    pub(crate) overflow: Overflow,
    pub(crate) dead_letter_exchange: Option<Name>,
    pub(crate) dead_letter_key: Option<Name>,
    /// Whether a dead letter that has nowhere to go waits until it has.
    pub(crate) keeps_unroutable_dead_letters: bool,
    pub(super) max_priority: u8,
    pub(crate) has_single_active_consumer: bool,
    pub(crate) consumer_timeout_ms: Option<u64>,
    /// How often a message may come back.
    pub(crate) delivery_limit: Option<u64>,
    pub(super) retry: Retry,
    pub(super) retry_min_ms: u64,
    pub(super) retry_max_ms: u64,
    pub(crate) max_age_ms: Option<u64>,
    pub(crate) segment_bytes: Option<u64>,
    pub(crate) deduplication: Option<Deduplication>,
    pub(crate) policies: Option<Box<AppliedPolicies>>,
    pub(crate) is_federated: bool,
}

impl QueueRules {
    pub(crate) fn read(arguments: &Table) -> Result<Arc<Self>, InvalidArgument> {
        static PLAIN: LazyLock<Arc<QueueRules>> = LazyLock::new(Arc::default);
        if arguments.is_empty() {
            return Ok(Arc::clone(&PLAIN));
        }
        Self::parse(arguments).map(Arc::new)
    }

    pub(super) fn parse(arguments: &Table) -> Result<Self, InvalidArgument> {
        let arguments = Arguments(arguments);
        let kind = read_kind(arguments)?;
        let (retry, retry_min_ms, retry_max_ms) = read_retry(arguments)?;
        let dead_letter_exchange = arguments.text(DEAD_LETTER_EXCHANGE)?;
        if dead_letter_exchange.is_none() {
            arguments.refuse(&[DEAD_LETTER_KEY], "it needs x-dead-letter-exchange")?;
        }
        let overflows = [
            ("drop-head", Overflow::DropHead),
            ("reject-publish", Overflow::Refuse),
            ("reject-publish-dlx", Overflow::RefuseAndDeadLetter),
        ];
        let strategies = [("at-most-once", false), ("at-least-once", true)];
        let insists = arguments.choice(DEAD_LETTER_STRATEGY, &strategies)?;
        // RabbitMQ 4.3 lets a consumer put a message off any number of times.
        let is_limited = kind == QueueKind::Quorum && retry == Retry::Disabled;
        let deduplication = match kind {
            QueueKind::Stream => Deduplication::read(arguments)?.with_cache(),
            _ => Deduplication::read(arguments)?,
        };
        Ok(Self {
            kind,
            message_ttl_ms: arguments.integer(MESSAGE_TTL, 0..=TIME_MS_MAX)?,
            expires_ms: arguments.integer(EXPIRES, 1..=TIME_MS_MAX)?,
            max_length: arguments.integer(MAX_LENGTH, 0..=COUNT_MAX)?,
            max_bytes: arguments.integer(MAX_BYTES, 0..=COUNT_MAX)?,
            overflow: arguments.choice(OVERFLOW, &overflows)?.unwrap_or_default(),
            dead_letter_exchange,
            dead_letter_key: arguments.routing_key(DEAD_LETTER_KEY)?,
            keeps_unroutable_dead_letters: insists.unwrap_or(false),
            max_priority: arguments.integer(MAX_PRIORITY, 0..=255)?.unwrap_or(0) as u8,
            has_single_active_consumer: arguments.flag(SINGLE_ACTIVE)?,
            consumer_timeout_ms: arguments.integer(CONSUMER_TIMEOUT, 0..=COUNT_MAX)?,
            delivery_limit: match arguments.signed(DELIVERY_LIMIT)? {
                // A negative one lifts the default.
                Some(limit) => limit.try_into().ok(),
                None => is_limited.then_some(QUORUM_DELIVERY_LIMIT),
            },
            retry,
            retry_min_ms,
            retry_max_ms,
            max_age_ms: arguments.interval(MAX_AGE)?,
            segment_bytes: arguments.integer(SEGMENT_BYTES, 0..=COUNT_MAX)?,
            deduplication: arguments.flag(SWITCH)?.then_some(deduplication),
            policies: None,
            is_federated: false,
        })
    }

    /// The first argument that means something else in `other`.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        macro_rules! compare {
            ($($name:ident: $field:ident),*) => { [$(($name, self.$field == other.$field)),*] };
        }
        first_difference(compare![
            KIND: kind,
            EXPIRES: expires_ms,
            MESSAGE_TTL: message_ttl_ms,
            DEAD_LETTER_EXCHANGE: dead_letter_exchange,
            DEAD_LETTER_KEY: dead_letter_key,
            DEAD_LETTER_STRATEGY: keeps_unroutable_dead_letters,
            MAX_LENGTH: max_length,
            MAX_BYTES: max_bytes,
            MAX_PRIORITY: max_priority,
            OVERFLOW: overflow,
            SINGLE_ACTIVE: has_single_active_consumer,
            RETRY_TYPE: retry,
            RETRY_MIN: retry_min_ms,
            RETRY_MAX: retry_max_ms,
            DELIVERY_LIMIT: delivery_limit,
            MAX_AGE: max_age_ms,
            SEGMENT_BYTES: segment_bytes
        ])
        .or_else(|| Deduplication::difference(&self.deduplication, &other.deduplication))
    }

    /// Whether the queue's departures go anywhere.
    pub(crate) fn forwards(&self) -> bool {
        self.dead_letter_exchange.is_some() || self.kind == QueueKind::Annex
    }

    /// Messages of a higher level are delivered first.
    #[inline]
    pub(crate) fn level_of(&self, message: &Message) -> u8 {
        match (self.kind, self.max_priority) {
            (QueueKind::Quorum, 0) => (message.priority > QUORUM_NORMAL_PRIORITY_MAX).into(),
            (_, max) => message.priority.min(max),
        }
    }

    /// From when on the message is expired.
    #[inline]
    pub(crate) fn expiry_of(&self, message: &Message) -> UnixMillis {
        message.arrived.deadline(self.message_ttl_ms.into_iter().chain(message.ttl_ms).min())
    }

    #[inline]
    pub(crate) fn is_exceeded_by(&self, length: u64, body_bytes: u64) -> bool {
        self.max_length.is_some_and(|max| length > max)
            || self.max_bytes.is_some_and(|max| body_bytes > max)
    }

    /// Whether a consumer is told how often a message has come back.
    pub(crate) fn counts_deliveries(&self) -> bool {
        self.kind == QueueKind::Quorum
            || self.delivery_limit.is_some()
            || self.retry != Retry::Disabled
    }

    /// How long a message that has just come back must rest, if at all. `failures` counts this one.
    pub(crate) fn rest_ms(&self, has_failed: bool, failures: u16) -> Option<u64> {
        let rests = match self.retry {
            Retry::Disabled => false,
            Retry::All => true,
            Retry::Failed => has_failed,
            Retry::Returned => !has_failed,
        };
        rests.then(|| (self.retry_min_ms * u64::from(failures.max(1))).min(self.retry_max_ms))
    }
}

/// The exchange and the key that a declaration asks for.
pub(crate) fn dead_letter_address(arguments: &Table) -> Option<(&str, Option<&str>)> {
    let text = |name| arguments.get(name)?.as_str();
    Some((text(DEAD_LETTER_EXCHANGE)?, text(DEAD_LETTER_KEY)))
}

pub(super) fn is_for(argument: &str, kind: QueueKind) -> bool {
    let others: &[_] = if kind == QueueKind::Stream { &NOT_FOR_STREAMS } else { &ONLY_FOR_STREAMS };
    !others.contains(&argument)
}

/// Also refuses the arguments that are not for that kind.
fn read_kind(arguments: Arguments<'_>) -> Result<QueueKind, InvalidArgument> {
    let kind = arguments.choice(KIND, &QueueKind::NAMED)?.unwrap_or_default();
    match kind {
        QueueKind::Stream => arguments.refuse(&NOT_FOR_STREAMS, "it is not for streams")?,
        _ => arguments.refuse(&ONLY_FOR_STREAMS, "it is only for streams")?,
    }
    Ok(kind)
}

/// With the shortest and the longest rest.
fn read_retry(arguments: Arguments<'_>) -> Result<(Retry, u64, u64), InvalidArgument> {
    let retries = [
        ("disabled", Retry::Disabled),
        ("all", Retry::All),
        ("failed", Retry::Failed),
        ("returned", Retry::Returned),
    ];
    let retry = arguments.choice(RETRY_TYPE, &retries)?.unwrap_or_default();
    let min = arguments.integer(RETRY_MIN, 1..=TIME_MS_MAX)?;
    let max = arguments.integer(RETRY_MAX, 1..=TIME_MS_MAX)?;
    match (retry, min) {
        (Retry::Disabled, _) => Ok((retry, 0, 0)),
        (_, Some(min)) => Ok((retry, min, max.unwrap_or(min))),
        (_, None) => Err(InvalidArgument::new(RETRY_TYPE, "it needs x-delayed-retry-min")),
    }
}
