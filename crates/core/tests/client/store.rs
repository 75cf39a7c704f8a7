//! A store that is as slow, and as unreliable, as a test wants.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Wake, Waker};

use warren_core::storage::*;
use warren_core::*;

use crate::support::with_guest;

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
    loads: Vec<Load>,
    /// Each group of records, in short.
    records: Vec<String>,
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

fn in_short(record: &Record<'_>) -> String {
    let list = |set: &NumberSet| Vec::from_iter(set.iter().map(|it| it.to_string())).join(",");
    match record {
        Record::Added(message, placements) => {
            let marks = placements.iter().map(|it| if it.lasts { '+' } else { '~' });
            format!("{}{:.9}", String::from_iter(marks), message.body.escape_ascii().to_string())
        }
        Record::Removed(_, set) => format!("-{}", list(set)),
        Record::Returned(_, set) => format!("returned {}", list(set)),
        Record::Opened(_) => "opened".into(),
        Record::Closed(_) => "closed".into(),
        Record::Dropped(_) => "dropped".into(),
    }
}

impl Store for Gated {
    fn define(&self, edits: Vec<Edit>) -> Receipt {
        let mut state = self.state();
        for edit in edits {
            match edit {
                Edit::Put(definition) => state.definitions.push(definition),
                Edit::Delete(definition) => {
                    let place = state.definitions.iter().position(|it| *it == definition);
                    state.definitions.remove(place.expect("only what was stored is deleted"));
                }
            }
        }
        state.issue(self.inner.define(vec![]))
    }

    fn append(&self, records: &[Record<'_>]) -> Receipt {
        let mut state = self.state();
        state.records.push(Vec::from_iter(records.iter().map(in_short)).join(" "));
        state.issue(self.inner.append(records))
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
