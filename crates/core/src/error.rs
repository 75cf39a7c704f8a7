use std::fmt;

use serde::{Deserialize, Serialize};

use crate::cluster::{Home, Word, word};
use crate::storage::StoreError;
use crate::{Action, DEFAULT_EXCHANGE, Name};

/// Why the core refused a command.
///
/// Client libraries match on some of these texts, so they read as RabbitMQ's do.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("login refused for user '{0}'")]
    LoginRefused(Name),
    #[error("user '{0}' can only connect via localhost")]
    LocalOnly(Name),
    #[error("user '{0}' cannot log in from a web page whose origin is not in allowed_origins")]
    UnlistedPage(Name),
    #[error("the client has shown no certificate that names a user")]
    NoCertificate,
    #[error("this broker takes no tokens")]
    NoTokens,
    #[error("the token was refused")]
    TokenRefused,
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    VhostRefused { vhost: Name, user: Name },
    #[error("{action} access to {resource} refused for user '{user}'")]
    AccessRefused { action: Action, resource: Resource, user: Name },
    /// An operator lacks a tag.
    #[error("{0}")]
    NotAuthorised(#[serde(deserialize_with = "word")] Word),
    #[error("the session belongs to another user")]
    ForeignSession,
    #[error("{what} limit ({max}) of {holder} is reached")]
    LimitReached {
        #[serde(deserialize_with = "word")]
        what: Word,
        max: u64,
        holder: Resource,
    },
    #[error("{0}")]
    InvalidDefinition(Box<str>),
    #[error("the broker is shutting down, or the user is gone")]
    Evicted,
    #[error("not logged in")]
    NotLoggedIn,
    #[error("no session is open")]
    NoSession,
    #[error("vhost {0} not found")]
    NoSuchVhost(Name),
    #[error("no {0}")]
    NotFound(Resource),
    #[error(
        "cannot obtain exclusive access to locked {0}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original declaration."
    )]
    Locked(Resource),
    #[error("{kind} name '{name}' contains reserved prefix 'amq.*'")]
    ReservedName {
        #[serde(deserialize_with = "word")]
        kind: Word,
        name: Name,
    },
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("deletion of system {0} not allowed")]
    BuiltIn(Resource),
    #[error("cannot publish to internal {0}")]
    InternalExchange(Resource),
    #[error("only the broker publishes under $SYS")]
    ReservedSubject,
    #[error("a delayed topic is $delayed/SECONDS/TOPIC, with up to ten years of seconds")]
    InvalidDelay,
    #[error("{0} in exclusive use")]
    InExclusiveUse(Resource),
    #[error(
        "inequivalent arg '{field}' for {resource}: received {received} but current is {current}"
    )]
    Inequivalent {
        resource: Resource,
        #[serde(deserialize_with = "word")]
        field: Word,
        received: Box<str>,
        current: Box<str>,
    },
    #[error("invalid arg '{name}' for {resource}: {problem}")]
    InvalidArgument {
        resource: Resource,
        #[serde(deserialize_with = "word")]
        name: Word,
        problem: Box<str>,
    },
    #[error("invalid property '{property}' for {resource}")]
    InvalidProperty {
        resource: Resource,
        #[serde(deserialize_with = "word")]
        property: Word,
    },
    #[error("the binding key must be an integer greater than 0, the weight, and not '{0}'")]
    InvalidWeight(Name),
    #[error("{operation} not supported by stream queues {resource}")]
    NotForStreams {
        #[serde(deserialize_with = "word")]
        operation: Word,
        resource: Resource,
    },
    #[error("{0} is full, so nothing was committed")]
    NoRoomForTransaction(Resource),
    #[error("{0} in use")]
    InUse(Resource),
    #[error("{0} is protected from deletion")]
    Protected(Resource),
    #[error("{0} not empty")]
    NotEmpty(Resource),
    #[error("invalid x-match value '{0}'; expected all, any, all-with-x or any-with-x")]
    InvalidMatch(Name),
    #[error("attempt to reuse consumer tag '{0}'")]
    ConsumerExists(Name),
    #[error("unknown delivery tag {0}")]
    UnknownTag(u64),
    #[error("user_id property set to '{claimed}' but authenticated user was '{actual}'")]
    WrongUserId { claimed: Box<str>, actual: Name },
    #[error("message size {size} is larger than configured max size {max}")]
    MessageTooLarge { size: u64, max: usize },
    #[error("properties of {size} bytes are larger than the limit of {max}")]
    PropertiesTooLarge { size: usize, max: usize },
    #[error("{what} of {count} {unit} is longer than the limit of {max}")]
    TooLong {
        #[serde(deserialize_with = "word")]
        what: Word,
        count: usize,
        max: usize,
        #[serde(deserialize_with = "word")]
        unit: Word,
    },
    #[error("open transactions hold more than the limit of {0} bytes")]
    TransactionTooLarge(usize),
    #[error("a client may have no more than {max} {what}")]
    TooMany {
        #[serde(deserialize_with = "word")]
        what: Word,
        max: usize,
    },
    #[error("more than {0} exactly-once messages are unreleased")]
    TooManyUnreleased(usize),
    #[error("the cluster cannot do that now, since too few of its nodes are in reach")]
    Unavailable,
    #[error("this node is drained, or is not in touch with its cluster")]
    NotServing,
    #[error("a delivery of the transaction is back in its queue, whose leader has changed")]
    Redelivered,
    /// An operator must ask the node that has this home.
    #[error("another node of the cluster has that queue, or none does just now")]
    Elsewhere(Home),
    /// No adapter sees this. It ends a command that runs again when the cluster has decided.
    #[error("the change is under way")]
    Underway,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("headers or arguments nest {depth} deep, which is more than the limit of {max}")]
    TooDeep { depth: usize, max: usize },
}

/// What an adapter needs to choose its own wire code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    Unauthenticated,
    Forbidden,
    NotFound,
    /// It belongs to another client.
    Locked,
    /// It contradicts what exists.
    Conflict,
    Invalid,
    TooLarge,
    /// This kind of queue cannot do that.
    Unsupported,
    /// The broker's fault, not the client's.
    Internal,
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::LoginRefused(_)
            | Self::LocalOnly(_)
            | Self::UnlistedPage(_)
            | Self::NoCertificate
            | Self::NoTokens
            | Self::TokenRefused
            | Self::Evicted
            | Self::NotLoggedIn => ErrorKind::Unauthenticated,
            Self::ReservedName { .. }
            | Self::VhostRefused { .. }
            | Self::AccessRefused { .. }
            | Self::NotAuthorised(_)
            | Self::ForeignSession
            | Self::DefaultExchange
            | Self::BuiltIn(_)
            | Self::ReservedSubject
            | Self::InternalExchange(_)
            | Self::InExclusiveUse(_) => ErrorKind::Forbidden,
            Self::NoSuchVhost(_) | Self::NotFound(_) => ErrorKind::NotFound,
            Self::Locked(_) => ErrorKind::Locked,
            Self::Inequivalent { .. }
            | Self::InUse(_)
            | Self::Protected(_)
            | Self::NotEmpty(_)
            | Self::NoRoomForTransaction(_)
            | Self::Redelivered
            | Self::ConsumerExists(_) => ErrorKind::Conflict,
            Self::InvalidMatch(_)
            | Self::InvalidArgument { .. }
            | Self::InvalidProperty { .. }
            | Self::InvalidWeight(_)
            | Self::InvalidDelay
            | Self::InvalidDefinition(_)
            | Self::NoSession
            | Self::TooLong { .. }
            | Self::TooDeep { .. }
            | Self::UnknownTag(_)
            | Self::WrongUserId { .. } => ErrorKind::Invalid,
            Self::MessageTooLarge { .. }
            | Self::PropertiesTooLarge { .. }
            | Self::TooMany { .. }
            | Self::LimitReached { .. }
            | Self::TooManyUnreleased(_)
            | Self::TransactionTooLarge(_) => ErrorKind::TooLarge,
            Self::NotForStreams { .. } => ErrorKind::Unsupported,
            Self::Unavailable
            | Self::NotServing
            | Self::Elsewhere(_)
            | Self::Underway
            | Self::Store(_) => ErrorKind::Internal,
        }
    }
}

/// A queue, an exchange or the like, as an error names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource(Box<str>);

impl Resource {
    pub(crate) fn queue(name: &str, vhost: &str) -> Self {
        Self(format!("queue '{name}' in vhost '{vhost}'").into())
    }

    pub(crate) fn named(kind: &str, name: &str) -> Self {
        Self(format!("{kind} '{name}'").into())
    }

    pub(crate) fn topic(key: &str, exchange: &str, vhost: &str) -> Self {
        Self(format!("topic '{key}' in {}", Self::exchange(exchange, vhost)).into())
    }

    pub(crate) fn broker() -> Self {
        Self("the broker".into())
    }

    pub(crate) fn retained() -> Self {
        Self("the store of retained messages".into())
    }

    pub(crate) fn exchange(name: &str, vhost: &str) -> Self {
        let name = if name == DEFAULT_EXCHANGE { "amq.default" } else { name };
        Self(format!("exchange '{name}' in vhost '{vhost}'").into())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
