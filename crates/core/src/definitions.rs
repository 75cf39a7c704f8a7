//! What can be declared, and the changes that declare it.
//!
//! A [`Change`] is a plain value that carries every generated name and id, so that applying the
//! same changes in the same order always gives the same definitions.
//!
//! A [`Definition`] is stored under the names of its fields and variants, and those of the types in
//! it. So none of them can be renamed, and a new field needs a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Author, DEFAULT_VHOST, FormerUser, Identity, Marks, Name, Pattern, Permission, Policy,
    PolicyKind, QueueKind, Secret, SessionSpec, Table, TopicPermission, User,
};

/// Routes to the queue that the subject names.
pub const DEFAULT_EXCHANGE: &str = "";
/// Where protocols that have topics, but no exchanges, meet the others.
pub const TOPIC_EXCHANGE: &str = "amq.topic";
/// The argument with which a new binding asks for the retained messages that it matches.
pub const RETAINED_ARGUMENT: &str = "x-retained";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    AddVhost(Name),
    /// With all that is in it. Its clients are evicted.
    RemoveVhost(Name),
    PutUser(User),
    /// With its permissions. Its clients are evicted.
    RemoveUser(Name),
    SetSecret(Secret),
    PutGlobalParameter(Parameter),
    RemoveGlobalParameter(Name),
    Topology {
        vhost: Name,
        change: TopologyChange,
    },
}

impl Change {
    /// If it changes a policy.
    pub(crate) fn vhost_of_policy(&self) -> Option<&Name> {
        match self {
            Self::Topology { vhost, change: TopologyChange::Rule(rule) } => {
                rule.is_of_policy().then_some(vhost)
            }
            _ => None,
        }
    }
}

/// A value that is kept for tools and links. The core gives it no meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Empty in a global one.
    pub component: Name,
    pub name: Name,
    pub value: serde_json::Value,
    /// `None` in a global one, and in one of format 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VhostSettings {
    pub description: String,
    pub tags: Vec<Name>,
    /// For the durable queues that are declared without a type.
    pub default_queue_kind: Option<QueueKind>,
    pub connections_max: Option<u64>,
    pub queues_max: Option<u64>,
    pub is_protected_from_deletion: bool,
}

/// Something that outlives a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Vhost(Name),
    /// Takes the place of the default vhost, which otherwise needs no definition.
    NoDefaultVhost,
    #[serde(rename = "User")]
    FormerUser(FormerUser),
    #[serde(rename = "Account")]
    User(User),
    Exchange {
        vhost: Name,
        spec: ExchangeSpec,
    },
    Queue {
        vhost: Name,
        spec: QueueSpec,
    },
    Binding {
        vhost: Name,
        binding: Binding,
        options: BindingOptions,
    },
    Session {
        vhost: Name,
        spec: SessionSpec,
    },
    Secret(Secret),
    Settings {
        vhost: Name,
        settings: VhostSettings,
    },
    Permission {
        vhost: Name,
        user: Name,
        permission: Permission,
    },
    TopicPermission {
        vhost: Name,
        user: Name,
        permission: TopicPermission,
    },
    Policy {
        vhost: Name,
        policy: Policy,
    },
    Parameter {
        vhost: Name,
        parameter: Parameter,
    },
    GlobalParameter(Parameter),
}

impl Definition {
    /// The id under which the log may have something for it.
    pub fn queue_id(&self) -> Option<QueueId> {
        match self {
            Self::Queue { spec, .. } => Some(spec.id),
            Self::Exchange { spec, .. } => Some(spec.annex),
            _ => None,
        }
    }
}

impl From<Definition> for Change {
    fn from(definition: Definition) -> Self {
        let (vhost, change) = match definition {
            Definition::Vhost(name) => return Self::AddVhost(name),
            Definition::User(user) => return Self::PutUser(user),
            Definition::NoDefaultVhost => return Self::RemoveVhost(DEFAULT_VHOST.into()),
            Definition::FormerUser(user) => return Self::PutUser(user.into()),
            Definition::GlobalParameter(parameter) => return Self::PutGlobalParameter(parameter),
            Definition::Settings { vhost, settings } => {
                (vhost, RuleChange::PutSettings(settings).into())
            }
            Definition::Permission { vhost, user, permission } => {
                (vhost, RuleChange::Permit { user, permission }.into())
            }
            Definition::TopicPermission { vhost, user, permission } => {
                (vhost, RuleChange::PermitTopics { user, permission }.into())
            }
            Definition::Policy { vhost, policy } => (vhost, RuleChange::PutPolicy(policy).into()),
            Definition::Parameter { vhost, parameter } => {
                (vhost, RuleChange::PutParameter(parameter).into())
            }
            Definition::Secret(secret) => return Self::SetSecret(secret),
            Definition::Session { vhost, spec } => {
                (vhost, TopologyChange::PutSession(Box::new(spec)))
            }
            Definition::Exchange { vhost, spec } => (vhost, TopologyChange::AddExchange(spec)),
            Definition::Queue { vhost, spec } => (vhost, TopologyChange::AddQueue(spec)),
            Definition::Binding { vhost, binding, options } => {
                (vhost, TopologyChange::Bind(binding, options))
            }
        };
        Self::Topology { vhost, change }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TopologyChange {
    AddExchange(ExchangeSpec),
    RemoveExchange(Name),
    AddQueue(QueueSpec),
    RemoveQueue {
        name: Name,
        id: QueueId,
    },
    /// Adds a binding, or replaces the options of one that exists.
    Bind(Binding, BindingOptions),
    Unbind(Binding),
    /// Adds or replaces the session of a queue that lasts. It is removed with the queue.
    PutSession(Box<SessionSpec>),
    Rule(Box<RuleChange>),
}

/// A change of what operators lay down for a vhost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RuleChange {
    PutSettings(VhostSettings),
    Permit {
        user: Name,
        permission: Permission,
    },
    Forbid {
        user: Name,
    },
    PermitTopics {
        user: Name,
        permission: TopicPermission,
    },
    /// Lifts the user's topic permission for one exchange, or for all.
    FreeTopics {
        user: Name,
        exchange: Option<Name>,
    },
    PutPolicy(Policy),
    RemovePolicy {
        kind: PolicyKind,
        name: Name,
    },
    PutParameter(Parameter),
    RemoveParameter {
        component: Name,
        name: Name,
    },
}

impl RuleChange {
    pub fn in_vhost(self, vhost: &str) -> Change {
        Change::Topology { vhost: vhost.into(), change: self.into() }
    }

    pub(crate) fn is_of_policy(&self) -> bool {
        matches!(self, Self::PutPolicy(_) | Self::RemovePolicy { .. })
    }

    /// Has what sets a link going remember who has made it.
    pub(crate) fn sign(&mut self, author: Author) {
        match self {
            Self::PutParameter(parameter) => parameter.author = Some(author),
            Self::PutPolicy(policy) => policy.author = policy.federates().then_some(author),
            _ => {}
        }
    }

    /// Whose rights it changes.
    pub(crate) fn user(&self) -> Option<&Name> {
        match self {
            Self::Permit { user, .. }
            | Self::Forbid { user }
            | Self::PermitTopics { user, .. }
            | Self::FreeTopics { user, .. } => Some(user),
            _ => None,
        }
    }
}

impl From<RuleChange> for TopologyChange {
    fn from(change: RuleChange) -> Self {
        Self::Rule(Box::new(change))
    }
}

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
