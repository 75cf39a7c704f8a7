//! What a broker adds to be a node of a cluster. It owns no socket, and knows nothing of Raft.
//!
//! Every node has every definition, and routes for its own clients. But a queue works only at its
//! [`Home`]: on the node that leads its data group, or for a queue that is not durable, on the node
//! that declared it. There a [`Site`] serves it. A message for another home is a post through an
//! [`Office`], and a command for another home is run by the client's agent there. That is so even
//! when both are on one node, so that a change of leader looks the same from everywhere.
//!
//! Definitions change by [`Motion`]s, which every node applies in one order to its register.

mod agenda;
mod agent;
mod board;
mod errand;
mod gate;
mod home;
mod message;
mod motion;
mod office;
mod register;
mod site;
mod snapshot;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

pub use self::agenda::{Agenda, Sitting};
pub use self::board::Figures;
pub(crate) use self::errand::Errand;
pub use self::gate::Gate;
pub use self::home::{GROUPS, Home};
pub use self::motion::{Decision, Motion, Mover};
pub(crate) use self::motion::{LastWill, Matter, Presence};
pub(crate) use self::office::News;
pub use self::office::Office;
pub use self::site::{Inheritance, Site, Watermarks};
pub use self::snapshot::Item;
pub(crate) use self::wire::{
    Chore, Handed, Happening, Mandate, Parcel, Passport, Post, Word, word,
};
pub use self::wire::{Order, Report};
use crate::clock::Clock;
use crate::mailbox::Wakeups;
use crate::queue::Queue;
use crate::storage::Store;
use crate::{Broker, Encoding, Error, Eviction, Limits, Name, QueueId};

/// A transaction travels, and is replicated, in one piece.
const TRANSACTION_BYTES_MAX: usize = 64 << 20;

pub struct Node {
    pub agenda: Agenda,
    pub gate: Gate,
    groups: [Group; GROUPS],
    /// Its own, while it is in the cluster.
    base: RwLock<Option<Arc<Base>>>,
    /// Of all vhosts, with the annexes. Nothing else is locked while this is.
    queues: RwLock<BTreeMap<QueueId, Weak<Queue>>>,
    /// Locked before all else.
    register: Mutex<register::Register>,
    pub(crate) board: board::Board,
}

#[derive(Default)]
struct Group {
    /// Only its site looks at the alarms.
    clock: Clock,
    /// While this node leads it.
    base: RwLock<Option<Arc<Base>>>,
}

/// A home, for as long as it is on this node.
pub(crate) struct Base {
    pub(crate) home: Home,
    pub(crate) store: Arc<dyn Store>,
    /// For those whose answers its site does not hold back.
    pub(crate) store_for_guests: Arc<dyn Store>,
    pub(crate) office: Arc<Office>,
    /// The sessions, by vhost and name, whose clients have left since its site last looked.
    pub(crate) left: Mutex<Vec<(Name, Name)>>,
}

impl Broker {
    /// It serves nobody until it has joined. `store` is for the backlogs of its own queues.
    pub fn for_cluster(
        limits: Limits,
        store: Arc<dyn Store>,
        encodings: &[&'static Encoding],
        now: crate::UnixMillis,
    ) -> Arc<Self> {
        message::learn_encodings(encodings);
        let replicable = TRANSACTION_BYTES_MAX.max(2 * limits.message_bytes_max);
        let transaction_bytes_max = limits.transaction_bytes_max.min(replicable);
        let (agenda, gate, groups, base, queues, register, board) = Default::default();
        let node = Node { agenda, gate, groups, base, queues, register, board };
        Self::starting(Limits { transaction_bytes_max, ..limits }, store, 0, now, Some(node.into()))
    }

    /// Gives the node a home of its own, and returns the site for that.
    pub fn join(self: &Arc<Self>, home: Home) -> Site {
        let base = Base::new(self, home, Arc::clone(self.store()), Arc::clone(self.store()));
        *self.own_node().base.write() = Some(Arc::clone(&base));
        self.own_node().agenda.open();
        Site::new(Arc::clone(self), base)
    }

    /// For a node that has lost the cluster. Its clients are evicted, and all that they wait for fails.
    pub fn withdraw(&self) {
        let node = self.own_node();
        self.set_serving(false);
        node.agenda.close();
        let base = node.base.write().take();
        base.inspect(|base| base.office.close());
    }

    /// One that does not serve evicts its clients, and each that comes.
    pub fn set_serving(&self, is_serving: bool) {
        self.own_node().gate.set_serving(is_serving);
        self.bell().ring();
        let mut wakeups = Wakeups::default();
        for mailbox in self.mailboxes().iter().filter(|_| !is_serving) {
            mailbox.evict(Eviction::Isolated, &mut wakeups);
        }
    }

    pub fn is_short_of_memory(&self) -> bool {
        self.pressure().is_memory_short()
    }

    /// Ends at once for a single broker.
    pub async fn until_serving(&self) {
        if let Some(node) = self.node() {
            node.gate.until_serving().await;
        }
    }

    pub fn is_serving(&self) -> bool {
        self.node().is_none_or(|node| node.gate.is_serving())
    }

    fn own_node(&self) -> &Arc<Node> {
        self.node().expect("only a broker that was made for a cluster is asked this")
    }
}

impl Base {
    fn new(
        broker: &Broker,
        home: Home,
        store: Arc<dyn Store>,
        store_for_guests: Arc<dyn Store>,
    ) -> Arc<Self> {
        let office = Arc::new(Office::new(home, Arc::clone(broker.shared_pressure())));
        Arc::new(Self { home, store, store_for_guests, office, left: Mutex::default() })
    }
}

impl Node {
    pub(crate) fn own_base(&self) -> Option<Arc<Base>> {
        self.base.read().clone()
    }

    /// `None` if that home is not on this node now.
    pub(crate) fn base_of(&self, home: Home) -> Option<Arc<Base>> {
        match home.group() {
            Some(group) => self.groups[group].base.read().clone(),
            None => self.own_base().filter(|base| base.home == home),
        }
    }

    pub(crate) fn require_base(&self, home: Home) -> Result<Arc<Base>, Error> {
        self.base_of(home).ok_or(Error::Elsewhere(home))
    }

    /// The others use the broker's.
    pub(crate) fn clock_of(&self, home: Home) -> Option<&Clock> {
        home.group().map(|group| &self.groups[group].clock)
    }

    pub(crate) fn enrol(&self, queue: &Arc<Queue>) {
        self.queues.write().insert(queue.spec.id, Arc::downgrade(queue));
    }

    pub(crate) fn forget(&self, id: QueueId) {
        self.queues.write().remove(&id);
        self.board.forget(id);
    }

    fn queue(&self, id: QueueId) -> Option<Arc<Queue>> {
        self.queues.read().get(&id)?.upgrade()
    }

    fn queues_of(&self, home: Home) -> Vec<Arc<Queue>> {
        let queues = self.queues.read();
        let built_in = queues.range(QueueId(1 << 63)..).filter(|(id, _)| id.home() == home);
        queues.range(home.queue_ids()).chain(built_in).filter_map(|it| it.1.upgrade()).collect()
    }
}
