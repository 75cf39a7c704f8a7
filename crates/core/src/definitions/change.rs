//! The changes that declare things.
//!
//! A [`Change`] is a plain value that carries every generated name and id, so that applying the
//! same changes in the same order always gives the same definitions.

use serde::{Deserialize, Serialize};

use super::{
    Binding, BindingOptions, Definition, ExchangeSpec, Parameter, QueueId, QueueSpec, VhostSettings,
};
use crate::{
    Author, DEFAULT_VHOST, Name, Permission, Policy, PolicyKind, Secret, SessionSpec,
    TopicPermission, User,
};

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
