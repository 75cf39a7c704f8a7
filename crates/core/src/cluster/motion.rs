//! What a node asks the cluster to decide.
//!
//! A motion is stored under the names of its fields and variants.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Home;
use crate::address::Memento;
use crate::session::Share;
use crate::topology::Effect;
use crate::{Change, ClientId, Error, Identity, Message, Name};

/// A vhost, and a name in it.
pub(super) type Key = (Name, Name);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Motion(pub(super) Matter);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Matter {
    /// The id of a new queue is a wish for its home, unless it is 0.
    Change(Change),
    Import(Change),
    /// Evicts whoever has claimed the session last.
    Claim(Key, Presence),
    Release(Key, ClientId),
    /// Removes a queue if it is this client's, which left before it heard of it.
    Disown(Key, ClientId),
    /// A member is the id of a session's queue if that lasts, and otherwise of its client.
    Share {
        vhost: Name,
        member: u64,
        share: Share,
    },
    Unshare {
        member: u64,
        queue: Key,
    },
    Retain {
        vhost: Name,
        message: Arc<Message>,
    },
    /// As on a single broker, it is no part of what is stored.
    Remember(Memento),
}

/// The node that has made a motion.
#[derive(Clone, Copy)]
pub struct Mover<'a> {
    pub home: Home,
    /// The groups that it should lead. Its clients reach their queues without crossing the network.
    pub near: &'a [usize],
}

#[derive(Debug)]
pub struct Decision(pub(crate) Result<Effect, Error>);

/// A client that has a session, or waits for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub(crate) client: ClientId,
    pub(crate) user: Name,
    /// Of a session that ends with its client. Any other's is in its definition.
    pub(crate) will: Option<Box<LastWill>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastWill {
    pub(crate) message: Arc<Message>,
    pub(crate) owner: Arc<Identity>,
    pub(crate) client_id: Option<Name>,
}

impl Motion {
    pub(crate) fn message_bytes(&self) -> usize {
        match &self.0 {
            Matter::Retain { message, .. } => message.footprint(),
            Matter::Claim(_, presence) => {
                presence.will.as_ref().map_or(0, |it| it.message.footprint())
            }
            _ => 0,
        }
    }
}
