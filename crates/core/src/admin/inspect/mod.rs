//! Finding out where messages go and have gone, within one vhost.
//!
//! A tag shows an operator names and counts. To see or move a message it needs the permission that
//! a client would.

mod browse;
mod delayed;
mod explain;
mod redrive;
mod retained;
mod sessions;
mod watch;

use std::ops::Range;
use std::sync::Arc;

pub use self::browse::Browsed;
pub use self::delayed::{Delayed, DelayedId};
pub use self::explain::{Crossing, Explanation, NearMiss, Reception, Stop};
pub use self::redrive::{Hindrance, Redrive, Redriven};
pub use self::retained::Branch;
pub use self::sessions::SessionView;
pub use self::watch::Watch;
use super::Operator;
use crate::access::Rights;
use crate::courier::Courier;
use crate::error::Resource;
use crate::queue::Queue;
use crate::topology::{RESERVED_PREFIX, Topology};
use crate::undelivered::Site;
use crate::vhost::Vhost;
use crate::{
    Action, DEFAULT_EXCHANGE, Destination, Error, Message, Name, Sender, Separator, TOPIC_EXCHANGE,
    Tag, Undelivered,
};

/// A page ends with the message that reaches this.
const PAGE_BYTES_MAX: usize = 64 << 20;

/// An operator in a vhost, with the rights that it had when this was made.
#[derive(Clone)]
pub struct Inspector {
    operator: Operator,
    vhost: Arc<Vhost>,
    rights: Rights,
}

impl Operator {
    pub fn inspect(&self, vhost: &str) -> Result<Inspector, Error> {
        self.visible_vhost(vhost).map(|vhost| self.inspector(vhost))
    }

    /// Those whose queue or address it may read.
    pub fn undelivered(&self, vhost: Option<&str>) -> Result<Vec<Undelivered>, Error> {
        let inspectors = self.visible(vhost)?.into_iter().map(|vhost| self.inspector(vhost));
        Ok(inspectors.flat_map(|inspector| inspector.undelivered()).collect())
    }

    /// Those in which it has permissions.
    pub fn own_vhosts(&self) -> Vec<Name> {
        let vhosts = self.broker.vhosts().into_iter();
        vhosts.filter(|it| !self.rights_in(it).are_none()).map(|it| it.name.clone()).collect()
    }

    /// Whether it may see the connection that a message came by.
    pub fn may_know(&self, sender: &Sender) -> bool {
        self.oversees(&sender.user)
    }

    fn inspector(&self, vhost: Arc<Vhost>) -> Inspector {
        Inspector { operator: self.clone(), rights: self.rights_in(&vhost), vhost }
    }
}

impl Inspector {
    pub fn may(&self, action: Action, on: &Destination) -> bool {
        let topology = self.vhost.topology.read();
        match (action, on) {
            (Action::Read, Destination::Queue(name)) => self.check_peek(name, &topology),
            (_, Destination::Queue(name)) => self.check_queue(action, name, &topology),
            (_, Destination::Exchange(name)) => self.check_exchange(action, name),
        }
        .is_ok()
    }

    fn undelivered(&self) -> Vec<Undelivered> {
        let topology = self.vhost.topology.read();
        let mut entries = topology.casebook().entries();
        entries.retain(|entry| {
            let message = entry.example.as_ref().map(|it| &*it.message);
            let may_read = |it: &Message| self.may_read_key(&it.exchange, it, &topology);
            match (&entry.site, message) {
                (Some(site), _) if !site.is_annex => {
                    self.could_peek(site, &topology) && message.is_none_or(may_read)
                }
                (_, Some(message)) => self.may_see(&message.exchange, message, &topology),
                (annex, None) => annex
                    .as_ref()
                    .is_some_and(|it| self.rights.permit_exchange(Action::Read, &it.name)),
            }
        });
        entries
    }

    /// A queue that is gone may have been a session's, which can hold any topic.
    fn could_peek(&self, site: &Site, topology: &Topology) -> bool {
        let is_there = topology.queue(&site.name).is_ok_and(|it| it.spec.id == site.id);
        self.check_queue(Action::Read, &site.name, topology).is_ok()
            && (is_there || !self.rights.limit_keys(Action::Read, TOPIC_EXCHANGE))
            && (!site.is_exclusive || self.is_administrator())
    }

    fn is_administrator(&self) -> bool {
        self.operator.require(Tag::Administrator).is_ok()
    }

    fn user(&self) -> Name {
        self.operator.user().cloned().unwrap_or_default()
    }

    /// Fails unless the queue works on this node.
    fn courier_for(&self, queue: &Queue) -> Result<Courier, Error> {
        self.operator.broker.guest_of(queue.spec.id.home())
    }

    fn check_queue(&self, action: Action, name: &str, topology: &Topology) -> Result<(), Error> {
        self.rights.check_queue(action, name, &self.user(), topology)
    }

    /// Only an administrator may look into a queue that a connection has to itself.
    fn check_peek(&self, name: &str, topology: &Topology) -> Result<(), Error> {
        self.check_queue(Action::Read, name, topology)?;
        match topology.queue(name).is_ok_and(|queue| queue.spec.owner.is_some()) {
            true if !self.is_administrator() => {
                Err(Error::Locked(Resource::queue(name, topology.vhost())))
            }
            _ => Ok(()),
        }
    }

    fn check_exchange(&self, action: Action, name: &str) -> Result<(), Error> {
        self.rights.check_exchange(action, name, &self.user(), &self.vhost.name)
    }

    /// Whether a queue of its own could have been sent this message by this exchange.
    fn may_see(&self, exchange: &str, message: &Message, topology: &Topology) -> bool {
        if exchange == DEFAULT_EXCHANGE {
            let queue = message.subject.written_with(Separator::Dot);
            // Such a name is an exclusive queue's, which a late reply finds gone.
            let was_exclusive =
                queue.starts_with(RESERVED_PREFIX) && topology.queue(&queue).is_err();
            return self.check_peek(&queue, topology).is_ok()
                && (!was_exclusive || self.is_administrator());
        }
        self.rights.permit_exchange(Action::Read, exchange)
            && self.may_read_key(exchange, message, topology)
    }

    fn may_read_key(&self, exchange: &str, message: &Message, topology: &Topology) -> bool {
        !topology.has_topics(exchange)
            || self.rights.forbidden_key(Action::Read, exchange, message).is_none()
    }

    fn may_write_key(&self, exchange: &str, message: &Message, topology: &Topology) -> bool {
        !topology.has_topics(exchange)
            || self.rights.forbidden_key(Action::Write, exchange, message).is_none()
    }
}

/// Those of `items` that are in the range, as far as a page has room for their messages.
fn page_of<T>(
    items: impl Iterator<Item = T>,
    Range { start, end }: Range<u64>,
    footprint: impl Fn(&T) -> usize,
) -> Vec<T> {
    let (items, mut bytes) = (items.skip(start as usize).take((end - start) as usize), 0);
    let fits = |item: &T| {
        let had_room = bytes < PAGE_BYTES_MAX;
        bytes += footprint(item);
        had_room
    };
    items.take_while(fits).collect()
}
