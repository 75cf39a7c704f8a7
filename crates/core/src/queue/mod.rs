//! A queue: a state machine behind its own lock, whose effects run once it is unlocked.

mod backlog;
mod browse;
mod consumers;
mod departures;
mod entry;
mod figures;
mod home;
mod line;
mod memory;
mod operations;
mod stream;
mod work;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use thin_vec::ThinVec;

pub(crate) use self::browse::Bookmark;
pub(crate) use self::consumers::{Consumer, Credit, SharedPrefetch, Slot};
pub(crate) use self::entry::{Entry, Fate, Lent, Place};
pub(crate) use self::figures::Stirred;
pub use self::figures::{QueueCounts, QueueFigures};
use self::line::Part;
use self::memory::Memory;
pub(crate) use self::operations::{Admission, Arrival, Fetch};
use self::stream::Stream;
use self::work::Work;
use crate::clock::{Alarm, Clock, Sleeper};
use crate::cluster::Node;
use crate::compact::Seldom;
use crate::links::{Bell, FederatedQueues};
use crate::mailbox::Wakeups;
use crate::pressure::{Meter, Pressure};
use crate::rules::{Deduplication, QueueKind, QueueRules, delay_of};
use crate::storage::{Load, Loaded, Note, Placement, Record, Sequence, Store, Terms};
use crate::undelivered::{self, Case, Casebook};
use crate::{Death, Marks, Message, Mishap, Name, QueueSpec, Stamp, UnixMillis};

/// What the queues of a vhost draw on.
#[derive(Clone)]
pub(crate) struct Resources {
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

/// What a state machine sees of the world.
struct Context<'a> {
    queue: &'a Queue,
    rules: &'a QueueRules,
    counts: &'a mut Seldom<QueueCounts>,
    wakeups: &'a mut Wakeups,
    /// Those that have died with nowhere to go.
    dropped: ThinVec<(Death, Option<Arc<Message>>)>,
}

/// Messages that a queue needs from the log.
struct Wanted {
    sequences: Vec<Sequence>,
    bytes_max: usize,
    purpose: Purpose,
}

#[derive(Clone, Copy)]
enum Purpose {
    Line(u8, Part),
    Departures,
    /// With the number of the load, since the slot may be another reader's by its end.
    Reader(Slot, u64),
}

/// What work on queues leaves to be done once no lock is held.
#[derive(Default)]
pub(crate) struct Fallout {
    /// Queues whose departures are the holder's to forward. Dropping this leaves them to the
    /// timekeeper.
    pub(crate) departures: Seldom<VecDeque<Arc<Queue>>>,
    pub(crate) wakeups: Wakeups,
}

impl Drop for Fallout {
    fn drop(&mut self) {
        for queue in self.departures.take().into_iter().flat_map(|it| *it) {
            let sleeper = Sleeper::Departures(Arc::downgrade(&queue));
            queue.clock().set_alarm(Alarm::OFF, UnixMillis(0), sleeper, &mut self.wakeups);
        }
    }
}

impl<'a> Context<'a> {
    #[inline]
    fn rules(&self) -> &'a QueueRules {
        self.rules
    }

    #[inline]
    fn now(&self) -> UnixMillis {
        self.queue.now()
    }

    #[inline]
    fn allowance(&self, has_consumers: bool) -> usize {
        self.queue.resources.pressure.head_allowance(has_consumers)
    }

    /// Under the queue's lock, so that notes reach the log in order.
    fn note(&self, note: Note) {
        self.queue.store().inspect(|it| _ = it.append(&[Record::Noted(self.queue.spec.id, note)]));
    }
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

    /// Every change of state goes through here, so that alarms and loads follow each one.
    #[inline]
    fn change<R>(
        self: &Arc<Self>,
        fallout: &mut Fallout,
        change: impl FnOnce(&mut State, &mut Context<'_>) -> R,
    ) -> R {
        let mut locked = self.locked.lock();
        let Locked { rules, counts, is_stirred, state } = &mut *locked;
        let wakeups = &mut fallout.wakeups;
        let mut cx = Context { queue: self, rules, counts, wakeups, dropped: ThinVec::new() };
        let (result, dropped) = (change(state, &mut cx), cx.dropped);
        let (head_bytes, needs_care) = match &mut state.kind {
            Kind::Work(work) => {
                work.shed_what_is_empty();
                (work.head_bytes(), work.needs_care(rules))
            }
            Kind::Stream(stream) => (stream.head_bytes(), true),
        };
        let growth = state.meter.update(head_bytes);
        if *is_stirred != [true; 2] {
            self.note_stirred(is_stirred);
        }
        if needs_care && !state.is_closed {
            self.follow_up(locked, fallout);
        } else {
            drop(locked);
        }
        if let Some(growth) = growth {
            self.resources.pressure.add_to_heads(growth);
        }
        if !dropped.is_empty() {
            self.note_mishaps(
                dropped.iter().map(|(death, it)| Case::of(Mishap::Died(*death), it.as_deref())),
            );
        }
        result
    }

    /// The queue need not be locked.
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

    fn follow_up(self: &Arc<Self>, mut locked: MutexGuard<'_, Locked>, fallout: &mut Fallout) {
        let Locked { rules, counts, state, .. } = &mut *locked;
        let mut cx = Context {
            queue: self,
            rules,
            counts,
            wakeups: &mut fallout.wakeups,
            dropped: ThinVec::new(),
        };
        let (loads, next_alarm) = match &mut state.kind {
            Kind::Work(work) => {
                if work.claim_departures(rules) {
                    fallout.departures.push_back(Arc::clone(self));
                }
                if rules.is_federated {
                    self.federated().note_changed(self.spec.id, cx.wakeups);
                }
                work.end_waits(&mut cx);
                (work.start_loads(&cx), work.next_alarm(rules))
            }
            Kind::Stream(stream) => (stream.start_loads(&cx), stream.next_alarm(rules)),
        };
        if state.alarm.is_later_than(next_alarm) {
            let (clock, sleeper) = (self.clock(), Sleeper::Queue(Arc::downgrade(self)));
            state.alarm = clock.set_alarm(state.alarm, next_alarm, sleeper, cx.wakeups);
        }
        drop(locked);
        for Wanted { sequences, bytes_max, purpose } in loads {
            let queue = Arc::clone(self);
            let loaded = Box::new(move |loaded| queue.finish_load(purpose, loaded));
            if let Some(store) = self.store() {
                store.load(Load { queue: self.spec.id, sequences, bytes_max, loaded });
            }
        }
    }

    fn finish_load(self: &Arc<Self>, purpose: Purpose, loaded: Vec<Loaded>) {
        let cause = loaded.iter().find_map(|(_, content)| content.as_ref().err().cloned());
        // Only those count that the queue still had: others may rightly be gone from the log.
        let count =
            self.change(&mut Fallout::default(), |state, cx| match (&mut state.kind, purpose) {
                (Kind::Work(work), Purpose::Line(level, part)) => {
                    work.fill_line(level, part, loaded, cx)
                }
                (Kind::Work(work), Purpose::Departures) => work.fill_departures(loaded),
                (Kind::Stream(stream), Purpose::Reader(slot, load)) => {
                    stream.fill(slot, load, loaded, cx)
                }
                _ => unreachable!("a queue keeps its kind"),
            });
        if let Some(cause) = cause.filter(|_| count > 0) {
            let (queue, cause) = (&self.spec.name, &*cause.0);
            tracing::error!(?queue, count, cause, "damaged messages cannot be delivered");
            self.note_losses(Mishap::Damaged, count);
        }
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.spec.fmt(formatter)
    }
}
