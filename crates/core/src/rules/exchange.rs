use super::arguments::{Arguments, COUNT_MAX, InvalidArgument};
use super::deduplication::SWITCH;
use super::{Deduplication, QueueKind, QueueRules, first_difference};
use crate::{ExchangeKind, ExchangeSpec, Hops, Message, Name, TOPIC_EXCHANGE, Value};

pub(crate) const DELAY_HEADER: &str = "x-delay";

pub(crate) const ALTERNATE: &str = "alternate-exchange";
const DELAYED_TYPE: &str = "x-delayed-type";
const HASH_HEADER: &str = "hash-header";
const HASH_PROPERTY: &str = "hash-property";

#[derive(Debug)]
pub(crate) struct ExchangeRules {
    /// How it matches bindings. A delayed exchange borrows this from another kind.
    pub(crate) matching: ExchangeKind,
    pub(crate) delays: bool,
    /// Whether it delays the messages whose subjects ask for that.
    delays_by_subject: bool,
    pub(crate) alternate: Option<Name>,
    pub(crate) hash_source: HashSource,
    pub(crate) hops: Option<Box<Hops>>,
    deduplication: Option<Deduplication>,
}

/// What a consistent-hash exchange looks at.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HashSource {
    Subject,
    Header(Name),
    CorrelationId,
    MessageId,
    Timestamp,
}

impl ExchangeRules {
    pub(crate) fn read(spec: &ExchangeSpec) -> Result<Self, InvalidArgument> {
        let arguments = Arguments(&spec.arguments);
        let delays = spec.kind == ExchangeKind::Delayed;
        let matching = if delays { read_delayed_type(arguments)? } else { spec.kind };
        let deduplication = Deduplication::read(arguments)?.with_cache();
        let deduplicates = arguments.flag(SWITCH)? || matching == ExchangeKind::Deduplication;
        Ok(Self {
            matching,
            delays,
            delays_by_subject: spec.name == TOPIC_EXCHANGE,
            alternate: arguments.text(ALTERNATE)?,
            hash_source: match matching {
                ExchangeKind::ConsistentHash => HashSource::read(arguments)?,
                _ => HashSource::Subject,
            },
            hops: (matching == ExchangeKind::FederationUpstream)
                .then(|| read_hops(arguments))
                .transpose()?,
            deduplication: deduplicates.then_some(deduplication),
        })
    }

    /// The first argument that means something else in `other`.
    pub(crate) fn difference(&self, other: &Self) -> Option<&'static str> {
        let is_header = |rules: &Self| matches!(rules.hash_source, HashSource::Header(_));
        let hash = if is_header(self) || is_header(other) { HASH_HEADER } else { HASH_PROPERTY };
        let hops_max = |rules: &Self| rules.hops.as_ref().map(|it| it.max);
        first_difference([
            (ALTERNATE, self.alternate == other.alternate),
            (DELAYED_TYPE, self.matching == other.matching),
            (hash, self.hash_source == other.hash_source),
            (Hops::ARGUMENTS[0], hops_max(self) == hops_max(other)),
        ])
        .or_else(|| Deduplication::difference(&self.deduplication, &other.deduplication))
    }

    /// For the queue in which it keeps delayed messages and the keys it has seen, if it needs one.
    pub(crate) fn for_annex(&self) -> Option<QueueRules> {
        (self.delays || self.delays_by_subject || self.deduplication.is_some()).then(|| {
            QueueRules {
                kind: QueueKind::Annex,
                deduplication: self.deduplication.clone(),
                ..QueueRules::default()
            }
        })
    }
}

fn read_delayed_type(arguments: Arguments<'_>) -> Result<ExchangeKind, InvalidArgument> {
    let kinds = ExchangeKind::ALL.into_iter().filter(|&kind| kind != ExchangeKind::Delayed);
    let kind = arguments.choice(DELAYED_TYPE, &Vec::from_iter(kinds.map(|it| (it.name(), it))))?;
    kind.ok_or_else(|| InvalidArgument::new(DELAYED_TYPE, "expected an exchange type, got none"))
}

fn read_hops(arguments: Arguments<'_>) -> Result<Box<Hops>, InvalidArgument> {
    let [max, broker, vhost] = Hops::ARGUMENTS;
    let missing = || InvalidArgument::new(max, "expected a number, got none");
    Ok(Box::new(Hops {
        max: arguments.integer(max, 0..=COUNT_MAX)?.ok_or_else(missing)?,
        broker: arguments.text(broker)?.unwrap_or_default(),
        vhost: arguments.text(vhost)?.unwrap_or_default(),
    }))
}

impl HashSource {
    fn read(arguments: Arguments<'_>) -> Result<Self, InvalidArgument> {
        if let Some(header) = arguments.text(HASH_HEADER)? {
            arguments.refuse(&[HASH_PROPERTY], "it cannot be given together with hash-header")?;
            return Ok(Self::Header(header));
        }
        let properties = [
            ("correlation_id", &Self::CorrelationId),
            ("message_id", &Self::MessageId),
            ("timestamp", &Self::Timestamp),
        ];
        Ok(arguments.choice(HASH_PROPERTY, &properties)?.cloned().unwrap_or(Self::Subject))
    }
}

/// In milliseconds, if the message asks for one.
pub(crate) fn delay_of(message: &Message) -> Option<u64> {
    let header = || message.neutral_properties().headers.get(DELAY_HEADER);
    message.delay_ms().or_else(|| header().and_then(Value::as_millis))
}
