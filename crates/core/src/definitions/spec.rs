//! Queues, exchanges and bindings, as they are declared.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{DEFAULT_EXCHANGE, TopologyChange};
use crate::{Identity, Marks, Name, Pattern, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClientId(pub u64);

/// Tells a queue from an earlier one of the same name.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueId(pub u64);

/// What every vhost has without a definition gets its id from the vhost's name.
impl QueueId {
    /// No id that is counted out has this bit.
    const BUILT_IN: u64 = 1 << 63;

    /// For the retained messages of all its exchanges.
    pub fn of_retained(vhost: &str) -> Self {
        let digest = Sha256::digest(vhost);
        let number = digest.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        Self(number & !1 | Self::BUILT_IN)
    }

    /// For the messages that its [`TOPIC_EXCHANGE`] delays.
    pub fn of_delayed(vhost: &str) -> Self {
        Self(Self::of_retained(vhost).0 | 1)
    }

    pub fn is_built_in(self) -> bool {
        self.0 & Self::BUILT_IN != 0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec {
    pub id: QueueId,
    pub name: Name,
    pub durable: bool,
    /// Deleted when its last consumer leaves.
    pub auto_delete: bool,
    /// The only client that may use it, and with which it ends.
    pub owner: Option<ClientId>,
    pub arguments: Table,
    /// Made for sessions to share, and deleted when the last of them has left it.
    #[serde(default)]
    pub is_shared: bool,
    /// Made for a session that ends with its client. Any other is known by its definition.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_brief_session: bool,
    /// Declared as a [`QueueName::Inbox`](crate::QueueName).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_inbox: bool,
}

impl QueueSpec {
    /// A durable one, with nothing special.
    pub fn new(id: QueueId, name: Name) -> Self {
        let (owner, arguments) = (None, Table::default());
        let (auto_delete, is_shared, is_of_brief_session, is_inbox) = Default::default();
        Self {
            id,
            name,
            durable: true,
            auto_delete,
            owner,
            arguments,
            is_shared,
            is_of_brief_session,
            is_inbox,
        }
    }

    /// Of this queue, and not of a later one of its name.
    pub(crate) fn removal(&self) -> TopologyChange {
        TopologyChange::RemoveQueue { name: self.name.clone(), id: self.id }
    }

    #[inline]
    pub(crate) fn outlives_restart(&self) -> bool {
        self.durable && self.owner.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeKind {
    Direct,
    Fanout,
    Topic,
    Headers,
    /// Gives each message to one binding, chosen by a hash. A binding's key is its weight.
    ConsistentHash,
    /// Keeps a message for as long as it asks, and then routes it as another kind would.
    Delayed,
    /// A fanout that drops repeats.
    Deduplication,
    /// A fanout that keeps to [`Hops`](crate::Hops). A federation link declares one in its upstream.
    FederationUpstream,
}

impl ExchangeKind {
    /// All that users declare.
    pub const ALL: [Self; 7] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::Delayed,
        Self::Deduplication,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::FederationUpstream]).find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
            Self::Deduplication => "x-message-deduplication",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: Name,
    pub kind: ExchangeKind,
    pub durable: bool,
    /// Deleted when its last binding is.
    pub auto_delete: bool,
    /// Takes messages only from other exchanges.
    pub internal: bool,
    pub arguments: Table,
    /// For the queue in which it keeps delayed messages and the keys that it has seen. A client's
    /// declaration leaves the choice to the core.
    pub annex: QueueId,
}

impl ExchangeSpec {
    /// A durable one, with nothing special.
    pub fn new(name: &str, kind: ExchangeKind) -> Self {
        let (name, arguments, annex) = (name.into(), Table::default(), QueueId::default());
        Self { name, kind, durable: true, auto_delete: false, internal: false, arguments, annex }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Destination {
    Queue(Name),
    Exchange(Name),
}

/// The identity of a binding. Bindings sort by destination first, which puts those that go when
/// a queue is deleted side by side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    pub destination: Destination,
    pub source: Name,
    pub pattern: Pattern,
    /// Sorted, so that the order in which a client lists them makes no other binding.
    pub(crate) arguments: Table,
}

impl Binding {
    pub fn new(source: &str, destination: Destination, pattern: Pattern) -> Self {
        Self { destination, source: source.into(), pattern, arguments: Table::default() }
    }

    /// The default exchange keeps no binding, but acts as if it had this one for each queue.
    pub fn implied(queue: &Name) -> Self {
        Self::new(
            DEFAULT_EXCHANGE,
            Destination::Queue(queue.clone()),
            Pattern::dotted(queue.clone()),
        )
    }

    pub fn arguments(&self) -> &Table {
        &self.arguments
    }

    pub fn with_arguments(self, arguments: &Table) -> Self {
        Self { arguments: arguments.by_name().into_iter().cloned().collect(), ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BindingOptions {
    /// Skips what is published by the session of the destination queue, or for that queue.
    pub no_local: bool,
    pub marks: Marks,
    /// It carries only the keys that this user may read from its source and write to its
    /// destination. The core sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maker: Option<Arc<Identity>>,
}
