//! Arguments that operators give to queues and exchanges by their names.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, parse_interval};
use super::exchange::ALTERNATE;
use super::queue::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, KIND, is_for};
use super::{QueueKind, QueueRules};
use crate::{Author, Error, Matcher, Name, TOPIC_EXCHANGE, Table, Value};

/// Each stands for the queue argument that has `x-` before it. With `true` it is a limit, of which
/// the lowest holds, and an operator policy may set it.
const QUEUE_KEYS: [(&str, bool); 15] = [
    ("message-ttl", true),
    ("expires", true),
    ("max-length", true),
    ("max-length-bytes", true),
    ("delivery-limit", true),
    ("max-age", true),
    ("consumer-timeout", true),
    ("overflow", false),
    ("dead-letter-exchange", false),
    ("dead-letter-routing-key", false),
    ("dead-letter-strategy", false),
    ("stream-max-segment-size-bytes", false),
    ("delayed-retry-type", false),
    ("delayed-retry-min", false),
    ("delayed-retry-max", false),
];

const UPSTREAM: &str = "federation-upstream";
const UPSTREAM_SET: &str = "federation-upstream-set";
/// They have an effect only in an ordinary policy.
const FEDERATION_KEYS: [&str; 3] = [UPSTREAM, UPSTREAM_SET, "federation-upstream-pattern"];

/// RabbitMQ 4 takes these. They are kept and shown, and have no effect.
const IDLE_KEYS: [&str; 8] = [
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-leader-locator",
    "queue-master-locator",
    "queue-mode",
    "queue-version",
    "stream-filter-size-bytes",
    "target-group-size",
];

/// Of each kind, the matching policy with the highest priority applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PolicyKind {
    Ordinary,
    /// Sets limits that neither arguments nor an ordinary policy can raise.
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub kind: PolicyKind,
    pub name: Name,
    pub pattern: Matcher,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: Table,
    /// Only of one that federates, and was not imported. The core sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
}

/// Where a policy has its exchanges and queues get messages from.
#[derive(Clone, Debug)]
pub enum Upstreams {
    One(Name),
    Set(Name),
    Matching(Matcher),
}

/// The policies that apply to a queue.
#[derive(Debug, Default, PartialEq)]
pub struct AppliedPolicies {
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    /// Of both together.
    pub definition: Table,
}

impl Policy {
    pub fn is_known_key(key: &str) -> bool {
        key == ALTERNATE || is_aside(key) || QUEUE_KEYS.iter().any(|it| it.0 == key)
    }

    pub(crate) fn federates(&self) -> bool {
        FEDERATION_KEYS.iter().any(|key| self.definition.get(key).is_some())
    }

    /// It is no part of the check, since a policy of format 3 may have anything under these keys.
    pub fn upstreams(&self) -> Result<Option<Upstreams>, Error> {
        let invalid = |problem: String| Error::InvalidDefinition(problem.into());
        let mut given =
            FEDERATION_KEYS.into_iter().filter(|key| self.definition.get(key).is_some());
        let Some(key) = given.next() else { return Ok(None) };
        if let Some(other) = given.next() {
            return Err(invalid(format!("'{key}' cannot be given together with '{other}'")));
        }
        let text = Arguments(&self.definition).text(key).map_err(|it| invalid(it.in_policy()))?;
        let text = text.unwrap_or_default();
        Ok(Some(match key {
            UPSTREAM => Upstreams::One(text),
            UPSTREAM_SET => Upstreams::Set(text),
            _ => Upstreams::Matching(
                Matcher::new(&text).map_err(|it| invalid(format!("'{key}': {it}")))?,
            ),
        }))
    }

    /// The exchanges to which it sends messages, each with the key that it gives them.
    pub(crate) fn outlets(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let text = |key: &str| self.definition.get(key.trim_start_matches("x-"))?.as_str();
        // A key alone is for whatever exchange a queue names.
        let exchange =
            text(DEAD_LETTER_EXCHANGE).or(text(DEAD_LETTER_KEY).and(Some(TOPIC_EXCHANGE)));
        let dead_letters = exchange.map(|exchange| (exchange, text(DEAD_LETTER_KEY)));
        dead_letters.into_iter().chain(text(ALTERNATE).map(|exchange| (exchange, None)))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let invalid = |problem: String| Error::InvalidDefinition(problem.into());
        if self.definition.is_empty() {
            return Err(invalid("a policy's definition must not be empty".into()));
        }
        for (key, _) in self.definition.iter() {
            let is_limit = is_limit(key) || key == "overflow" || is_aside(key);
            if !Self::is_known_key(key) || (self.kind == PolicyKind::Operator && !is_limit) {
                return Err(invalid(format!("'{key}' is not a recognised policy setting")));
            }
        }
        let of_queue = |kind| {
            // Its queues may have these two among their own arguments.
            let mut own = Table::from_iter([(DEAD_LETTER_EXCHANGE, "")]);
            own.push("x-delayed-retry-min", Value::Integer(1));
            let arguments = as_arguments(&self.definition, kind).chain(own.iter().cloned());
            let mut arguments: Table = arguments.filter(|it| is_for(&it.0, kind)).collect();
            arguments.push(KIND, kind.name());
            QueueRules::parse(&arguments).map(drop)
        };
        let checked = of_queue(QueueKind::Classic).and_then(|()| of_queue(QueueKind::Stream));
        let checked = checked.and_then(|()| Arguments(&self.definition).text(ALTERNATE));
        checked.map(drop).map_err(|it| invalid(it.in_policy()))
    }

    /// `None` for an exchange.
    fn is_for(&self, name: &str, queue: Option<QueueKind>) -> bool {
        let fits = match self.apply_to {
            ApplyTo::All => true,
            ApplyTo::Exchanges => queue.is_none(),
            ApplyTo::Queues => queue.is_some(),
            ApplyTo::ClassicQueues => queue == Some(QueueKind::Classic),
            ApplyTo::QuorumQueues => queue == Some(QueueKind::Quorum),
            ApplyTo::Streams => queue == Some(QueueKind::Stream),
        };
        fits && self.pattern.is_match(name)
    }
}

/// The policies of one vhost.
#[derive(Default)]
pub(crate) struct Policies {
    /// The highest priority first, and then by name.
    all: Vec<Policy>,
    /// For queues without arguments, by the places of their policies. A million sessions share one.
    shared_rules: Mutex<HashMap<[Option<usize>; 2], Arc<QueueRules>>>,
}

impl Policies {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.all.iter()
    }

    pub(crate) fn put(&mut self, policy: Policy) {
        self.remove(policy.kind, &policy.name);
        let is_ahead = |it: &Policy| (policy.priority, &it.name) < (it.priority, &policy.name);
        self.all.insert(self.all.partition_point(is_ahead), policy);
    }

    pub(crate) fn remove(&mut self, kind: PolicyKind, name: &str) -> Option<Policy> {
        self.shared_rules.get_mut().clear();
        self.all.extract_if(.., |policy| policy.kind == kind && policy.name == name).next()
    }

    pub(crate) fn of_exchange(&self, name: &str) -> Option<&Policy> {
        self.iter().find(|policy| policy.kind == PolicyKind::Ordinary && policy.is_for(name, None))
    }

    /// Most vhosts have no such policy, and then no name is matched while the topology is locked.
    pub(crate) fn alternate_of(&self, exchange: &str) -> Option<&str> {
        self.iter().find(|policy| policy.definition.get(ALTERNATE).is_some())?;
        self.of_exchange(exchange)?.definition.get(ALTERNATE)?.as_str()
    }

    /// The rules of a queue that was declared with `arguments`, which came to `declared`.
    pub(crate) fn rules_of(
        &self,
        name: &str,
        arguments: &Table,
        declared: &Arc<QueueRules>,
    ) -> Arc<QueueRules> {
        let places = [PolicyKind::Ordinary, PolicyKind::Operator].map(|kind| {
            self.iter().position(|it| it.kind == kind && it.is_for(name, Some(declared.kind)))
        });
        let read = || apply(places.map(|place| self.all.get(place?)), arguments, declared);
        match places {
            [None, None] => Arc::clone(declared),
            _ if arguments.is_empty() => {
                Arc::clone(self.shared_rules.lock().entry(places).or_insert_with(read))
            }
            _ => read(),
        }
    }
}

fn apply(
    [ordinary, operator]: [Option<&Policy>; 2],
    own: &Table,
    declared: &Arc<QueueRules>,
) -> Arc<QueueRules> {
    let mut definition = operator.map(|it| it.definition.clone()).unwrap_or_default();
    ordinary.iter().for_each(|it| fill(&mut definition, it.definition.iter().cloned()));
    let mut arguments = own.clone();
    fill(&mut arguments, as_arguments(&definition, declared.kind));
    // What only has a meaning beside something that is missing.
    if arguments.get(DEAD_LETTER_EXCHANGE).is_none() {
        arguments.remove(DEAD_LETTER_KEY);
    }
    if arguments.get("x-delayed-retry-min").is_none() {
        arguments.remove("x-delayed-retry-type");
    }
    let [policy, operator_policy] = [ordinary, operator].map(|it| Some(it?.name.clone()));
    let policies = Some(Box::new(AppliedPolicies { policy, operator_policy, definition }));
    let rules = QueueRules::parse(&arguments).expect("each part has been checked");
    Arc::new(QueueRules {
        policies,
        is_federated: ordinary.is_some_and(Policy::federates),
        ..rules
    })
}

/// Adds what `table` lacks, and lowers its limits.
fn fill(table: &mut Table, more: impl Iterator<Item = (Name, Value)>) {
    // A negative number lifts a limit.
    let size = |value: &Value| match value.as_str() {
        Some(text) => parse_interval(text),
        None => value.as_integer().map(|it| it.try_into().unwrap_or(u64::MAX)),
    };
    for (key, value) in more {
        let is_lower = |own| is_limit(key.trim_start_matches("x-")) && size(&value) < size(own);
        if table.get(&key).is_none_or(is_lower) {
            table.set(&key, value);
        }
    }
}

/// Whether a key is known, and stands for no argument.
fn is_aside(key: &str) -> bool {
    IDLE_KEYS.contains(&key) || FEDERATION_KEYS.contains(&key)
}

fn is_limit(key: &str) -> bool {
    QUEUE_KEYS.contains(&(key, true))
}

fn as_arguments(definition: &Table, kind: QueueKind) -> impl Iterator<Item = (Name, Value)> {
    let known = definition.iter().filter(|(key, _)| QUEUE_KEYS.iter().any(|it| it.0 == key));
    let arguments = known.map(|(key, value)| (Name::from(format!("x-{key}")), value.clone()));
    arguments.filter(move |(name, _)| is_for(name, kind))
}
