//! The commands of a session: a client's queue, subscriptions and will, kept under a name.

use serde::{Deserialize, Serialize};

use crate::{BindingOptions, Name, Pattern, Publish, Replay};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSession {
    /// That of its queue. Only one client in the vhost can have it.
    pub name: Name,
    /// Ends the session of this name, rather than resuming it.
    pub starts_anew: bool,
    /// How long it outlives its client, up to [`FOREVER_MS`](crate::FOREVER_MS). With more than 0,
    /// a new session also outlives a restart.
    pub expiry_ms: u64,
    /// How many deliveries may be unfinished; from 1 to less than there are numbers.
    pub window: u16,
    /// How many exactly-once messages it may have published and not released.
    pub unreleased_max: u16,
    pub will: Option<Will>,
}

/// What is published when the session has been without a client for `delay_ms`, or ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Will {
    pub publish: Publish,
    pub delay_ms: u64,
}

/// Which of the topic exchange's messages a subscription is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub pattern: Pattern,
    /// The queue through which they come, if each is for one of the sessions that name it.
    pub shared_queue: Option<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscribe {
    pub filter: Filter,
    pub options: BindingOptions,
    /// A shared subscription gets none.
    pub retained: Replay,
}

/// A client's step with a number. For all but the last, that is the tag of a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handshake {
    /// Ends an at-least-once delivery.
    Accepted(u16),
    /// Ends a delivery that was not received, as a rejection.
    Refused(u16),
    /// The client has an exactly-once delivery. After the answer it is never sent again.
    Received(u16),
    /// The client has forgotten that number, which is free again.
    Completed(u16),
    /// It will not repeat the message that it published with this number.
    Released(u16),
}
