//! A queue: a state machine behind its own lock, with no task, timer or I/O.

mod backlog;
mod consumers;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::backlog::Backlog;
use self::consumers::Consumers;
pub(crate) use self::consumers::{Consumer, SharedPrefetch, Slot};
use crate::mailbox::Wakeups;
use crate::storage::Sequence;
use crate::{Marks, Message, QueueSpec};

#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) spec: QueueSpec,
    state: Mutex<State>,
}

impl Queue {
    pub(crate) fn new(spec: QueueSpec) -> Self {
        Self { spec, state: Mutex::default() }
    }

    /// Never hold two queues' locks at once.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// A message's place in one queue. It leaves the queue with the delivery, and the client that
/// holds it either settles it or gives it back.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) message: Arc<Message>,
    pub(crate) marks: Marks,
    /// Where the log has it, if it is a persistent message in a durable queue.
    pub(crate) stored: Option<Sequence>,
    pub(crate) redelivered: bool,
    position: u64,
}

/// Why a queue refused a consumer or a deletion.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Closed,
    InExclusiveUse,
    InUse,
    NotEmpty,
}

/// Whenever it is unlocked, either the backlog is empty or no consumer can take its first entry.
#[derive(Debug, Default)]
pub(crate) struct State {
    backlog: Backlog,
    consumers: Consumers,
    arrivals: u64,
    /// A queue is closed first, and removed from its vhost after that.
    closed: bool,
}

impl State {
    pub(crate) fn message_count(&self) -> usize {
        self.backlog.len()
    }

    pub(crate) fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Returns false if the queue is closed.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        message: Arc<Message>,
        marks: Marks,
        stored: Option<Sequence>,
        wakeups: &mut Wakeups,
    ) -> bool {
        if self.closed {
            return false;
        }
        self.arrivals += 1;
        let entry = Entry { message, marks, stored, redelivered: false, position: self.arrivals };
        // While there is a backlog no consumer is in the rotation, so this cannot overtake it.
        if let Err(entry) = self.consumers.offer(entry, wakeups) {
            self.backlog.push(entry);
        }
        true
    }

    pub(crate) fn fetch(&mut self) -> Option<Entry> {
        self.backlog.pop()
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
    pub(crate) fn settle(
        &mut self,
        returns: impl Iterator<Item = (Vec<Entry>, Option<(Slot, u32)>)>,
        wakeups: &mut Wakeups,
    ) {
        for (entries, credit) in returns {
            if !self.closed {
                entries.into_iter().for_each(|entry| self.backlog.put_back(entry));
            }
            if let Some((slot, count)) = credit {
                self.consumers.add_credit(slot, count);
            }
        }
        self.dispatch(wakeups);
    }

    /// Returns the backlog, for the caller to drop once the queue is unlocked.
    pub(crate) fn purge(&mut self) -> Backlog {
        std::mem::take(&mut self.backlog)
    }

    /// Cancels the consumers and takes nothing more. Returns the backlog, like [`Self::purge`].
    pub(crate) fn close(
        &mut self,
        if_unused: bool,
        if_empty: bool,
        wakeups: &mut Wakeups,
    ) -> Result<Backlog, Refusal> {
        if if_empty && self.message_count() > 0 {
            return Err(Refusal::NotEmpty);
        }
        if if_unused && self.consumer_count() > 0 {
            return Err(Refusal::InUse);
        }
        self.closed = true;
        self.consumers.cancel_all(wakeups);
        Ok(self.purge())
    }

    fn dispatch(&mut self, wakeups: &mut Wakeups) {
        while self.consumers.any_ready()
            && let Some(entry) = self.backlog.pop()
        {
            if let Err(entry) = self.consumers.offer(entry, wakeups) {
                self.backlog.put_back(entry);
            }
        }
    }
}
