//! Sessions: a queue, a will and unfinished handshakes that can outlive their connection.
//!
//! A session belongs to its client while that is connected, and otherwise sleeps in its vhost's
//! [`Sessions`]. What a client does with one is in `client::session`.

mod recovery;
mod registry;
mod spec;

use std::collections::BTreeSet;
use std::sync::Arc;

use thin_vec::ThinVec;

pub(crate) use self::recovery::recover_session;
pub(crate) use self::registry::{Registrar, Sessions, publish_will};
pub use self::spec::SessionSpec;
pub(crate) use self::spec::Share;
use self::spec::StoredWill;
use crate::compact::Seldom;
use crate::queue::{Place, Queue};
use crate::{Assurance, Identity, Message, Name, UnixMillis};

/// The expiry of a session that has none.
pub const FOREVER_MS: u64 = u64::MAX;

pub(crate) struct Session {
    pub(crate) name: Name,
    pub(crate) owner: Arc<Identity>,
    /// One that ends with its connection has none until it subscribes.
    pub(crate) queue: Option<Arc<Queue>>,
    /// How long it outlives its connection.
    pub(crate) expiry_ms: u64,
    /// `None` while it has a client.
    pub(crate) left: Option<UnixMillis>,
    pub(crate) will: Option<Box<Testament>>,
    pub(crate) shares: ThinVec<Share>,
    /// The numbers of the exactly-once messages that it has published and not released.
    pub(crate) unreleased: Seldom<BTreeSet<u16>>,
    /// The deliveries that its last client left unfinished, in the order in which to take them up.
    pub(crate) parked: ThinVec<Parked>,
}

/// A will that has been accepted.
pub(crate) struct Testament {
    pub(crate) message: Arc<Message>,
    delay_ms: u64,
    /// For the rights of its session's owner, which must still cover it when it is due.
    client_id: Option<Name>,
    /// The log says so, in one record with the will. The definition has it until it next changes.
    pub(crate) is_published: bool,
}

impl Testament {
    pub(crate) fn new(message: Arc<Message>, delay_ms: u64, client_id: Option<Name>) -> Self {
        Self { message, delay_ms, client_id, is_published: false }
    }
}

pub(crate) struct Parked {
    pub(crate) number: u16,
    pub(crate) stage: Stage,
    pub(crate) queue: Arc<Queue>,
    pub(crate) place: Place,
}

/// How far a numbered delivery has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Sent(Assurance),
    /// The client has the message, which has left its queue. The number is still taken.
    Received,
}

impl Session {
    pub(crate) fn new(name: Name, owner: Arc<Identity>) -> Self {
        let (shares, unreleased, parked) = Default::default();
        let (queue, left, will) = (None, None, None);
        Self { name, owner, queue, expiry_ms: 0, left, will, shares, unreleased, parked }
    }

    /// Its queue, if it outlives a restart.
    #[inline]
    pub(crate) fn lasting_queue(&self) -> Option<&Arc<Queue>> {
        self.queue.as_ref().filter(|queue| queue.spec.outlives_restart())
    }

    fn spec(&self) -> Option<SessionSpec> {
        let will = self.will.as_ref();
        let will = will.map(|it| Box::new(StoredWill::new(it)));
        let has_delay = will.as_ref().is_some_and(|will| will.delay_ms > 0);
        Some(SessionSpec {
            name: self.name.clone(),
            queue: self.lasting_queue()?.spec.id,
            user: self.owner.user.clone(),
            scopes: self.owner.scopes.clone(),
            expiry_ms: self.expiry_ms,
            // So that a session without deadlines comes and goes without a write.
            left: self.left.filter(|_| self.expiry_ms != FOREVER_MS || has_delay),
            will,
            shares: self.shares.clone(),
        })
    }

    fn is_over(&self, now: UnixMillis) -> bool {
        self.end() <= now || self.lasting_queue().is_none_or(|queue| queue.is_ending())
    }

    pub(crate) fn end(&self) -> UnixMillis {
        self.since_leaving(self.expiry_ms)
    }

    fn time_of_will(&self) -> UnixMillis {
        let pending = self.will.as_ref().filter(|will| !will.is_published);
        pending.map_or(UnixMillis::NEVER, |will| self.since_leaving(will.delay_ms))
    }

    fn since_leaving(&self, millis: u64) -> UnixMillis {
        match (self.left, millis) {
            (None, _) => UnixMillis::NEVER,
            (Some(_), 0) => UnixMillis(0),
            (Some(left), _) => left.after(millis),
        }
    }
}
