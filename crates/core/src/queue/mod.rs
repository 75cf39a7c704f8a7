//! A queue: a state machine behind its own lock, whose effects run once it is unlocked.

mod backlog;
mod browse;
mod consumers;
mod departures;
mod effects;
mod entry;
mod figures;
mod home;
mod line;
mod memory;
mod operations;
mod prefetch;
mod rotation;
mod stream;
mod work;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

pub(crate) use self::browse::Bookmark;
pub(crate) use self::consumers::{Consumer, Credit, Slot};
pub(crate) use self::effects::Fallout;
use self::effects::{Context, Purpose, Wanted};
pub(crate) use self::entry::{Entry, Fate, Lent, Place};
pub(crate) use self::figures::Stirred;
pub use self::figures::{QueueCounts, QueueFigures};
use self::memory::Memory;
pub(crate) use self::operations::{Admission, Arrival, Fetch};
pub(crate) use self::prefetch::SharedPrefetch;
use self::stream::Stream;
use self::work::Work;
use crate::clock::{Alarm, Clock};
use crate::cluster::Node;
use crate::compact::Seldom;
use crate::links::{Bell, FederatedQueues};
use crate::pressure::{Meter, Pressure};
use crate::rules::{Deduplication, QueueKind, QueueRules, delay_of};
use crate::storage::{Placement, Sequence, Store, Terms};
use crate::undelivered::{self, Case, Casebook};
use crate::{Limits, Marks, Message, Mishap, Name, QueueSpec, Stamp, UnixMillis};

/// What the queues of a vhost draw on.
#[derive(Clone)]
pub(crate) struct Resources {
    pub(crate) limits: Limits,
    pub(crate) vhost: Name,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) pressure: Arc<Pressure>,
    pub(crate) clock: Arc<Clock>,
    pub(crate) stirred: Arc<Stirred>,
    pub(crate) casebook: Arc<Casebook>,
    pub(crate) federated: Arc<FederatedQueues>,
    pub(crate) bell: Arc<Bell>,
    pub(crate) node: Option<Arc<Node>>,
}

impl Resources {
    pub(crate) fn open_casebook(&self) -> undelivered::Opened<'_> {
        self.casebook.open(&self.vhost, self.clock.now())
    }
}

pub(crate) struct Queue {
    pub(crate) spec: QueueSpec,
    /// What its own arguments say. For what a policy can change, see [`Self::rules`].
    pub(crate) declared: Arc<QueueRules>,
    /// Nothing else is locked while this is.
    memory: Option<Box<Mutex<Memory>>>,
    resources: Arc<Resources>,
    /// Most queues never reach the log, which then need not hear of their end.
    is_in_log: AtomicBool,
    /// Of those that lead to it. It changes only under its topology's write lock.
    pub(crate) binding_count: AtomicU32,
    /// Never hold two queues' locks at once.
    locked: Mutex<Locked>,
}

struct Locked {
    /// With its policies.
    rules: Arc<QueueRules>,
    counts: Seldom<QueueCounts>,
    /// Whether it has changed since it was last sampled, here and for the other nodes.
    is_stirred: [bool; 2],
    state: State,
}

struct State {
    kind: Kind,
    meter: Meter,
    alarm: Alarm,
    /// A queue is closed first, and removed from its vhost after that.
    is_closed: bool,
}

enum Kind {
    Work(Work),
    Stream(Box<Stream>),
}

impl State {
    fn new(rules: &QueueRules) -> Self {
        let kind = match rules.kind {
            QueueKind::Stream => Kind::Stream(Box::default()),
            _ => Kind::Work(Work::default()),
        };
        Self { kind, meter: Meter::default(), alarm: Alarm::OFF, is_closed: false }
    }
}

impl Queue {
    pub(crate) fn new(
        spec: QueueSpec,
        [declared, rules]: [Arc<QueueRules>; 2],
        resources: Arc<Resources>,
    ) -> Arc<Self> {
        let state = State::new(&rules);
        let queue = Arc::new(Self {
            memory: rules.deduplication.is_some().then(Box::default),
            is_in_log: spec.outlives_restart().into(),
            binding_count: AtomicU32::default(),
            locked: Mutex::new(Locked {
                rules,
                counts: Seldom::default(),
                is_stirred: [false, resources.node.is_none()],
                state,
            }),
            spec,
            declared,
            resources,
        });
        queue.resources.node.as_ref().inspect(|node| node.enrol(&queue));
        let mut locked = queue.locked.lock();
        locked.is_stirred[0] = queue.resources.stirred.add(&queue, false);
        drop(locked);
        queue.note_use(&mut Fallout::default());
        queue
    }

    pub(crate) fn vhost(&self) -> &Name {
        &self.resources.vhost
    }

    #[inline]
    pub(crate) fn now(&self) -> UnixMillis {
        self.resources.clock.now()
    }

    #[inline]
    pub(crate) fn is_stream(&self) -> bool {
        self.declared.kind == QueueKind::Stream
    }

    #[inline]
    pub(crate) fn stamp(&self, place: &Place) -> Option<Stamp> {
        match place.returns.all {
            _ if self.is_stream() => Some(Stamp::StreamOffset(place.position)),
            0 => None,
            count => self.rules().counts_deliveries().then_some(Stamp::DeliveryCount(count)),
        }
    }

    pub(crate) fn federated(&self) -> &FederatedQueues {
        &self.resources.federated
    }

    pub(crate) fn set_federated(self: &Arc<Self>, is_federated: bool) {
        if self.federated().set(self, is_federated) {
            self.resources.bell.ring();
        }
    }

    /// How many more messages its own consumers could take at once.
    pub(crate) fn room(&self) -> u32 {
        match &self.locked.lock().state.kind {
            Kind::Work(work) if work.backlog.ready().count == 0 => work.consumers.room(),
            _ => 0,
        }
    }

    pub(crate) fn is_annex(&self) -> bool {
        self.declared.kind == QueueKind::Annex
    }

    /// It takes the queue's lock.
    pub(crate) fn rules(&self) -> Arc<QueueRules> {
        Arc::clone(&self.locked.lock().rules)
    }

    /// Whether the message is still here after a restart. A key must not outlive its message.
    #[inline]
    pub(crate) fn keeps(&self, message: &Message) -> bool {
        let keeps_all = || {
            // In a cluster, any other would be lost whenever its group had a new leader.
            self.declared.kind != QueueKind::Classic
                || self.memory.is_some()
                || self.resources.node.is_some()
        };
        self.spec.outlives_restart() && (message.persistent || keeps_all())
    }

    /// Whether messages must reach it one at a time, in the order in which they are logged.
    #[inline]
    pub(crate) fn needs_order(&self) -> bool {
        self.memory.is_some() || matches!(self.declared.kind, QueueKind::Stream | QueueKind::Annex)
    }

    pub(crate) fn deduplication(&self) -> Option<(&Deduplication, &Mutex<Memory>)> {
        self.declared.deduplication.as_ref().zip(self.memory.as_deref())
    }

    /// What to tell the log of a message that goes to this queue.
    #[inline]
    pub(crate) fn placement(&self, message: &Message, marks: &Marks) -> Placement {
        if !self.is_in_log() {
            self.is_in_log.store(true, Relaxed);
        }
        let holds_keys = self.declared.deduplication.as_ref().filter(|it| it.cache_size.is_none());
        let terms = Terms {
            level: self.declared.level_of(message),
            may_expire: message.ttl_ms.is_some(),
            due: self.is_annex().then(|| message.arrived.after(delay_of(message).unwrap_or(0))),
            key: holds_keys.and_then(|deduplication| deduplication.key_of(message)),
        };
        Placement { queue: self.spec.id, marks: marks.clone(), lasts: self.keeps(message), terms }
    }

    /// Forgets the key of a message that has left for good, unless a cache remembers it.
    #[inline]
    pub(crate) fn release_key(&self, sequence: Sequence) {
        if let Some((deduplication, memory)) = self.deduplication()
            && deduplication.cache_size.is_none()
        {
            memory.lock().release(sequence);
        }
    }

    pub(crate) fn is_in_log(&self) -> bool {
        self.is_in_log.load(Relaxed)
    }

    /// The queue must not be locked.
    pub(crate) fn note_mishaps<'a>(&'a self, cases: impl IntoIterator<Item = Case<'a>>) {
        let mut casebook = self.resources.open_casebook();
        cases.into_iter().for_each(|case| casebook.note(Case { queue: Some(self), ..case }));
    }

    /// For messages that are lost together, unseen.
    fn note_losses(&self, mishap: Mishap, count: usize) {
        if count > 0 {
            self.note_mishaps([Case { count: count as u64, ..Case::of(mishap, None) }]);
        }
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.spec.fmt(formatter)
    }
}
