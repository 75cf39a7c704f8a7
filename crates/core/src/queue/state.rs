//! What a queue does, as a state machine with no task, timer or I/O.

use std::sync::Arc;

use super::backlog::{Backlog, Wanted};
use super::consumers::Consumers;
use super::{Consumer, Entry, Lent, Slot};
use crate::mailbox::{Letter, Mailbox, Wakeups};
use crate::pressure::{Meter, Pressure};
use crate::storage::{Loaded, Sequence, StoreError, Tail};
use crate::{Marks, Message};

/// How much one load brings, if the head may hold twice that.
const LOAD_BYTES_MAX: usize = 1 << 20;

/// Why a queue refused a consumer or a deletion.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Closed,
    InExclusiveUse,
    InUse,
    NotEmpty,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Arrival {
    Taken,
    /// The queue takes the message only once it is in the log.
    Overflowed,
    Closed,
}

pub(crate) enum Fetch {
    Got(Entry),
    Empty,
    /// The first message is on its way from the log.
    Loading,
}

/// Whenever it is unlocked, no consumer can take the backlog's first entry.
#[derive(Debug)]
pub(crate) struct State {
    backlog: Backlog,
    consumers: Consumers,
    /// Those who were told [`Fetch::Loading`].
    fetchers: Vec<Arc<Mailbox>>,
    pressure: Arc<Pressure>,
    meter: Meter,
    is_loading: bool,
    /// A queue is closed first, and removed from its vhost after that.
    closed: bool,
}

impl State {
    pub(super) fn new(pressure: Arc<Pressure>) -> Self {
        let (backlog, consumers, fetchers, meter) = Default::default();
        Self { backlog, consumers, fetchers, pressure, meter, is_loading: false, closed: false }
    }

    pub(super) fn recover(&mut self, tail: Tail) {
        self.backlog = Backlog::recovered(tail);
    }

    pub(crate) fn message_count(&self) -> usize {
        self.backlog.len()
    }

    pub(crate) fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        message: Arc<Message>,
        marks: Marks,
        stored: Option<Sequence>,
        wakeups: &mut Wakeups,
    ) -> Arrival {
        if self.closed {
            return Arrival::Closed;
        }
        let mut entry = self.backlog.next_entry(message, marks, stored);
        if self.backlog.is_empty() {
            match self.consumers.offer(entry, wakeups) {
                Ok(()) => return Arrival::Taken,
                Err(refused) => entry = refused,
            }
        }
        let allowance = self.allowance();
        if self.backlog.push(entry, allowance) { Arrival::Taken } else { Arrival::Overflowed }
    }

    /// A fetcher that is told to wait gets a `Finished` letter when it may try again.
    pub(crate) fn fetch(&mut self, fetcher: &Arc<Mailbox>) -> Fetch {
        match self.backlog.pop() {
            Some(entry) => Fetch::Got(entry),
            None if self.backlog.is_empty() => Fetch::Empty,
            None => {
                self.fetchers.push(Arc::clone(fetcher));
                Fetch::Loading
            }
        }
    }

    pub(crate) fn attach(
        &mut self,
        consumer: Consumer,
        wakeups: &mut Wakeups,
    ) -> Result<Slot, Refusal> {
        if self.closed {
            return Err(Refusal::Closed);
        }
        let slot = self.consumers.add(consumer).ok_or(Refusal::InExclusiveUse)?;
        self.dispatch(wakeups);
        Ok(slot)
    }

    pub(crate) fn detach(&mut self, slot: Slot) {
        self.consumers.remove(slot);
    }

    pub(crate) fn resume(&mut self, slot: Slot, wakeups: &mut Wakeups) {
        self.consumers.resume(slot);
        self.dispatch(wakeups);
    }

    /// Takes entries back, and returns prefetch credit to consumers that are still attached.
    /// A closed queue takes nothing back, and returns what the log has of it.
    pub(crate) fn settle(
        &mut self,
        returns: impl Iterator<Item = (Vec<Lent>, Option<(Slot, u32)>)>,
        wakeups: &mut Wakeups,
    ) -> Vec<Sequence> {
        let (allowance, mut refused) = (self.allowance(), vec![]);
        for (entries, credit) in returns {
            for mut entry in entries {
                if self.closed {
                    refused.extend(entry.stored);
                    continue;
                }
                if self.backlog.head_bytes() + entry.footprint() > allowance {
                    entry.lighten();
                }
                self.backlog.put_back(entry);
            }
            if let Some((slot, count)) = credit {
                self.consumers.add_credit(slot, count);
            }
        }
        self.dispatch(wakeups);
        refused
    }

    /// Returns the backlog, for the caller to drop once the queue is unlocked.
    pub(crate) fn purge(&mut self) -> Backlog {
        self.backlog.take()
    }

    /// Cancels the consumers and takes nothing more. Returns the backlog, like [`Self::purge`].
    pub(crate) fn close(
        &mut self,
        if_unused: bool,
        if_empty: bool,
        wakeups: &mut Wakeups,
    ) -> Result<Backlog, Refusal> {
        if if_empty && !self.backlog.is_empty() {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && self.consumer_count() > 0 {
            return Err(Refusal::InUse);
        }
        self.closed = true;
        self.consumers.cancel_all(wakeups);
        Ok(self.purge())
    }

    /// What the head has grown by since this last returned something.
    #[inline]
    pub(super) fn take_growth(&mut self) -> Option<isize> {
        self.meter.update(self.backlog.head_bytes())
    }

    /// What to load, and how many bytes of it. The next load starts while the head still has
    /// messages, so that consumers do not wait for it.
    #[inline]
    pub(super) fn start_load(&mut self) -> Option<(Wanted, usize)> {
        if !self.backlog.may_need_loading()
            || self.is_loading
            || (self.consumer_count() == 0 && self.fetchers.is_empty())
        {
            return None;
        }
        let bytes = LOAD_BYTES_MAX.min(self.allowance() / 2);
        let wanted = self.backlog.wanted(bytes)?;
        self.is_loading = true;
        Some((wanted, bytes))
    }

    /// Returns why some of the messages could not be read.
    pub(super) fn finish_load(
        &mut self,
        positions: &[u64],
        loaded: Vec<Loaded>,
        wakeups: &mut Wakeups,
    ) -> Vec<StoreError> {
        self.is_loading = false;
        let damaged = self.backlog.fill(positions, loaded);
        self.fetchers.drain(..).for_each(|fetcher| fetcher.post(Letter::Finished, wakeups));
        self.dispatch(wakeups);
        damaged
    }

    #[inline]
    fn allowance(&self) -> usize {
        self.pressure.head_allowance(self.consumer_count() > 0)
    }

    fn dispatch(&mut self, wakeups: &mut Wakeups) {
        while self.consumers.any_ready()
            && let Some(entry) = self.backlog.pop()
        {
            if let Err(entry) = self.consumers.offer(entry, wakeups) {
                self.backlog.put_back(entry.lend());
            }
        }
    }
}
