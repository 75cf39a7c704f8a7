//! Users who are not stored, and bring their permissions in a token.

use serde::{Deserialize, Serialize};

use crate::{Action, Matcher, Name, UnixMillis};

pub trait TokenVerifier: Send + Sync {
    /// Must not block, and may call `done` on any thread. The reason for a refusal goes to the log,
    /// so it must not quote the token.
    fn verify(
        &self,
        token: &str,
        now: UnixMillis,
        done: Box<dyn FnOnce(Result<Bearer, String>) + Send>,
    );
}

/// What a valid token says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bearer {
    pub user: Name,
    pub tags: Vec<Name>,
    pub scopes: Vec<Scope>,
    /// Its client is evicted then, unless it has renewed the token.
    pub expires: UnixMillis,
}

/// Permits one action. `resource` and `key` may have the variables of a
/// [`TopicPermission`](crate::TopicPermission).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub action: Action,
    pub vhost: Matcher,
    pub resource: Matcher,
    /// Counts only where the resource is a topic exchange.
    pub key: Matcher,
}
