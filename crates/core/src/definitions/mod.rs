//! What can be declared.
//!
//! A [`Definition`] is stored under the names of its fields and variants, and those of the types in
//! it. So none of them can be renamed, and a new field needs a default.

mod change;
mod spec;

use serde::{Deserialize, Serialize};

pub use self::change::{Change, RuleChange, TopologyChange};
pub use self::spec::{
    Binding, BindingOptions, ClientId, Destination, ExchangeKind, ExchangeSpec, QueueId, QueueSpec,
};
use crate::{
    Author, FormerUser, Name, Permission, Policy, QueueKind, Secret, SessionSpec, TopicPermission,
    User,
};

/// Routes to the queue that the subject names.
pub const DEFAULT_EXCHANGE: &str = "";
/// Where protocols that have topics, but no exchanges, meet the others.
pub const TOPIC_EXCHANGE: &str = "amq.topic";
/// The argument with which a new binding asks for the retained messages that it matches.
pub const RETAINED_ARGUMENT: &str = "x-retained";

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
