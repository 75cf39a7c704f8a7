//! A store that is as slow, and as unreliable, as a test wants.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::task::{Poll, Wake, Waker};

use warren_core::storage::*;
use warren_core::*;

use crate::support::{HEADERS, with_guest};

#[derive(Default)]
pub(crate) struct Gated {
    pub(crate) inner: Volatile,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) is_congested: bool,
    pub(crate) holds_loads: bool,
    /// The messages with these numbers cannot be read.
    pub(crate) damaged: Vec<Sequence>,
    pub(crate) definitions: Vec<Definition>,
    pub(crate) loads: Vec<Load>,
    /// Each group of records, in short.
    records: Vec<String>,
    /// Each group of records, whole.
    log: Vec<Vec<Logged>>,
    is_full: bool,
    /// Whether what comes now stays unsynced.
    is_held: bool,
    last: Ticket,
    safe: Ticket,
    failure: Option<StoreError>,
    wakers: Vec<Waker>,
}

impl State {
    fn issue(&mut self, receipt: Receipt) -> Receipt {
        self.last = receipt.ticket;
        if !self.is_held {
            self.safe = self.last;
        }
        Receipt { is_congested: self.is_congested, ..receipt }
    }
}

/// A record that a restart needs.
#[derive(Clone)]
enum Logged {
    Added(Arc<Message>, Vec<Placement>),
    Removed(QueueId, NumberSet, u64),
    Returned(QueueId, NumberSet, bool),
    Noted(QueueId, Note),
}

impl Logged {
    fn of(record: &Record<'_>) -> Option<Self> {
        Some(match *record {
            Record::Added(message, placements) => Self::Added(message.clone(), placements.into()),
            Record::Removed(queue, set, bytes) => Self::Removed(queue, set.clone(), bytes),
            Record::Returned(queue, set, failed) => Self::Returned(queue, set.clone(), failed),
            Record::Noted(queue, note) => Self::Noted(queue, note),
            Record::Opened(_) | Record::Closed(_) | Record::Dropped(_) => return None,
        })
    }

    fn replay(&self, store: &Volatile, recovered: &mut Recovered) {
        let queues = &mut recovered.queues;
        match self {
            Self::Added(message, placements) => {
                let sequence = store.append(&[Record::Added(message, placements)]).first;
                for placement in placements.iter().filter(|it| it.lasts) {
                    let kept = queues.entry(placement.queue).or_default();
                    kept.add(sequence, message.body.len() as u32);
                    kept.set_terms(sequence, message.body.len() as u32, placement.terms);
                }
            }
            Self::Removed(queue, set, bytes) => {
                let kept = queues.entry(*queue).or_default();
                set.iter().for_each(|sequence| _ = kept.remove(sequence));
                kept.subtract(*bytes);
            }
            Self::Returned(queue, set, failed) => {
                queues.entry(*queue).or_default().count_returns(set, *failed);
            }
            Self::Noted(queue, note) => queues.entry(*queue).or_default().note(*note),
        }
    }
}

fn identity(definition: &Definition) -> String {
    match definition {
        Definition::Session { vhost, spec } => format!("session {:?}", (vhost, &spec.name)),
        Definition::Binding { vhost, binding, .. } => format!("{:?}", (vhost, binding)),
        Definition::Vhost(name) => format!("vhost {name}"),
        Definition::NoDefaultVhost => format!("vhost {DEFAULT_VHOST}"),
        Definition::User(user) => format!("user {}", user.name),
        Definition::Permission { vhost, user, .. } => format!("permission {:?}", (vhost, user)),
        Definition::TopicPermission { vhost, user, permission } => {
            format!("topics {:?}", (vhost, user, &permission.exchange))
        }
        other => format!("{other:?}"),
    }
}

fn in_short(record: &Record<'_>) -> String {
    let list = |set: &NumberSet| Vec::from_iter(set.iter().map(|it| it.to_string())).join(",");
    match record {
        Record::Added(message, placements) => {
            let marks = placements.iter().map(|it| if it.lasts { '+' } else { '~' });
            format!("{}{:.9}", String::from_iter(marks), message.body.escape_ascii().to_string())
        }
        Record::Removed(_, set, _) => format!("-{}", list(set)),
        Record::Returned(_, set, _) => format!("returned {}", list(set)),
        Record::Opened(_) => "opened".into(),
        Record::Closed(_) => "closed".into(),
        Record::Dropped(_) => "dropped".into(),
        Record::Noted(..) => "noted".into(),
    }
}

impl Store for Gated {
    fn define(&self, edits: Vec<Edit>) -> Receipt {
        let mut state = self.state();
        for edit in edits {
            let (Edit::Put(definition) | Edit::Delete(definition)) = &edit;
            let wanted = identity(definition);
            let is_of_vhost =
                |it: &_| matches!(it, Definition::Vhost(_) | Definition::NoDefaultVhost);
            let is_alike = |it: &Definition| {
                mem::discriminant(it) == mem::discriminant(definition) || is_of_vhost(it)
            };
            let place =
                state.definitions.iter().position(|it| is_alike(it) && identity(it) == wanted);
            match (edit, place) {
                (Edit::Put(definition), Some(place)) => state.definitions[place] = definition,
                (Edit::Put(definition), None) => state.definitions.push(definition),
                (Edit::Delete(_), place) => {
                    state.definitions.remove(place.expect("only what was stored is deleted"));
                }
            }
        }
        state.issue(self.inner.define(vec![]))
    }

    fn append(&self, records: &[Record<'_>]) -> Receipt {
        let mut state = self.state();
        state.records.push(Vec::from_iter(records.iter().map(in_short)).join(" "));
        state.log.push(records.iter().filter_map(Logged::of).collect());
        state.issue(self.inner.append(records))
    }

    fn append_each(&self, records: &[Record<'_>]) -> Receipt {
        let receipts = Vec::from_iter(records.chunks(1).map(|record| self.append(record)));
        Receipt { first: receipts[0].first, ..receipts[receipts.len() - 1] }
    }

    fn poll_synced(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        let mut state = self.state();
        if ticket <= state.safe {
            return Poll::Ready(Ok(()));
        }
        state.wakers.push(waker.clone());
        state.failure.clone().map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)))
    }

    fn poll_room(&self, _: usize, waker: &Waker) -> Poll<()> {
        let mut state = self.state();
        state.wakers.push(waker.clone());
        if state.is_full { Poll::Pending } else { Poll::Ready(()) }
    }

    fn load(&self, load: Load) {
        let mut state = self.state();
        state.loads.push(load);
        if !state.holds_loads {
            drop(state);
            self.finish_loads();
        }
    }
}

impl Gated {
    pub(crate) fn with_broker(limits: Limits) -> (Arc<Self>, Arc<Broker>) {
        let store = Arc::new(Self::default());
        (store.clone(), with_guest(Broker::new(limits, store)))
    }

    pub(crate) fn log_len(&self) -> usize {
        self.state().log.len()
    }

    /// What a restart finds if only the first groups of records reached the disk.
    pub(crate) fn restart(
        &self,
        groups: usize,
        limits: Limits,
        now: UnixMillis,
    ) -> (Arc<Self>, Arc<Broker>) {
        let (old, store) = (self.state(), Arc::new(Self::default()));
        let definitions = old.definitions.clone();
        let last_queue_id =
            definitions.iter().filter_map(|it| it.queue_id()).max().unwrap_or_default().0;
        let mut recovered = Recovered { definitions, last_queue_id, ..Recovered::default() };
        old.log[..groups].iter().flatten().for_each(|it| it.replay(&store.inner, &mut recovered));
        recovered.encodings = vec![&HEADERS];
        let queue = QueueId::of_retained(DEFAULT_VHOST);
        let sequences =
            recovered.queues.remove(&queue).unwrap_or_default().sequences.iter().collect();
        let (sender, receiver) = mpsc::channel();
        let loaded = Box::new(move |loaded| sender.send(loaded).unwrap());
        store.inner.load(Load { queue, sequences, bytes_max: usize::MAX, loaded });
        recovered.retained.insert(queue, receiver.recv().unwrap());
        store.state().definitions = old.definitions.clone();
        store.state().log = old.log[..groups].into();
        (store.clone(), Broker::recover(limits, store, recovered, now).unwrap())
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        let mut state = self.state();
        state.is_full = is_full;
        state.wakers.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn hold_syncs(&self) {
        self.state().is_held = true;
    }

    pub(crate) fn sync(&self, result: Result<(), StoreError>) {
        let mut state = self.state();
        match result {
            Ok(()) => (state.safe, state.is_held) = (state.last, false),
            Err(failure) => state.failure = Some(failure),
        }
        state.wakers.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn finish_loads(&self) {
        let loads = mem::take(&mut self.state().loads);
        for load in loads {
            let (damaged, loaded) = (self.state().damaged.clone(), load.loaded);
            let spoil = move |(sequence, content): Loaded| match damaged.contains(&sequence) {
                true => (sequence, Err(failure())),
                false => (sequence, content),
            };
            let loaded = Box::new(|all: Vec<_>| loaded(all.into_iter().map(spoil).collect()));
            self.inner.load(Load { loaded, ..load });
        }
    }

    pub(crate) fn records(&self) -> Vec<String> {
        mem::take(&mut self.state().records)
    }
}

#[derive(Default)]
pub(crate) struct Flag(AtomicBool);

impl Flag {
    pub(crate) fn take(&self) -> bool {
        self.0.swap(false, Relaxed)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(crate) fn failure() -> StoreError {
    StoreError("the disk is on fire".into())
}
