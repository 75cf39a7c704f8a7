//! What one client has told the store, and what it must therefore wait for.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::QueueId;
use crate::queue::{Lent, Queue};
use crate::storage::{NumberSet, Receipt, Record, Sequence, Store, StoreError, Ticket};

pub(super) struct Journal {
    store: Arc<dyn Store>,
    /// Gathered, so that a batch of acks is one record for each queue.
    removed: Vec<(QueueId, Sequence)>,
    returned: Vec<(QueueId, Sequence)>,
    /// All that the client has told the store.
    latest: Ticket,
    /// The part of it that no acknowledgement may come before.
    promised: Ticket,
    /// What was added to a store that was behind.
    congested: Ticket,
    known_safe: Ticket,
}

impl Journal {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        let [latest, promised, congested, known_safe] = [Ticket::default(); 4];
        Self { store, removed: vec![], returned: vec![], latest, promised, congested, known_safe }
    }

    pub(super) fn latest(&self) -> Ticket {
        self.latest
    }

    #[inline]
    pub(super) fn promised(&self) -> Ticket {
        self.promised
    }

    /// Notes that a message has left a queue for good.
    #[inline]
    pub(super) fn note_removed(&mut self, queue: QueueId, stored: Option<Sequence>) {
        if let Some(sequence) = stored {
            self.removed.push((queue, sequence));
        }
    }

    pub(super) fn note_returned(&mut self, queue: QueueId, stored: Option<Sequence>) {
        self.returned.extend(stored.map(|sequence| (queue, sequence)));
    }

    /// Logs what was noted.
    pub(super) fn flush(&mut self) {
        self.append_with_notes(vec![]);
    }

    /// Logs `records` and what was noted, together or not at all.
    pub(super) fn append_with_notes(&mut self, records: Vec<Record<'_>>) -> Option<Receipt> {
        if records.is_empty() && self.removed.is_empty() && self.returned.is_empty() {
            return None;
        }
        let (removed, returned) = (by_queue(&mut self.removed), by_queue(&mut self.returned));
        let mut records: Vec<Record<'_>> = records;
        records.extend(removed.iter().map(|(queue, set)| Record::Removed(*queue, set)));
        records.extend(returned.iter().map(|(queue, set)| Record::Returned(*queue, set)));
        Some(self.append(&records))
    }

    #[inline]
    pub(super) fn append(&mut self, records: &[Record<'_>]) -> Receipt {
        let receipt = self.store.append(records);
        self.latest = receipt.ticket;
        receipt
    }

    /// Logs an entry's message only so that it can leave memory, if it needs that and there is room.
    pub(super) fn spill(&mut self, queue: &Queue, entry: &mut Lent) -> Option<Receipt> {
        let has_room = |bytes| self.store.poll_room(bytes, Waker::noop()).is_ready();
        let message = entry.message.as_ref();
        let message = message.filter(|it| entry.stored.is_none() && has_room(it.footprint()))?;
        let receipt =
            self.append(&[Record::Added(message, &[queue.placement(&entry.marks, false)])]);
        entry.stored = Some(receipt.first);
        Some(receipt)
    }

    /// Holds back acknowledgements until this is safe.
    #[inline]
    pub(super) fn promise(&mut self, ticket: Ticket) {
        self.promised = self.promised.max(ticket);
        self.latest = self.latest.max(ticket);
    }

    /// Holds back the client's commands, if the store is behind, until it has caught up.
    #[inline]
    pub(super) fn heed_congestion(&mut self, receipt: Receipt) {
        if receipt.is_congested {
            self.congested = self.congested.max(receipt.ticket);
        }
    }

    /// Whether the congestion has ended. A store that has failed holds nobody back.
    #[inline]
    pub(super) fn poll_caught_up(&mut self, waker: &Waker) -> Poll<()> {
        self.poll_safe(self.congested, waker).map(drop)
    }

    #[inline]
    pub(super) fn poll_safe(
        &mut self,
        ticket: Ticket,
        waker: &Waker,
    ) -> Poll<Result<(), StoreError>> {
        if ticket <= self.known_safe {
            return Poll::Ready(Ok(()));
        }
        self.store.poll_synced(ticket, waker).map_ok(|()| self.known_safe = ticket)
    }

    /// To be safe before the first delivery from a queue that outlives a restart.
    pub(super) fn open(&mut self, queue: QueueId) -> Arc<Reading> {
        let ticket = self.append(&[Record::Opened(queue)]).ticket;
        self.promise(ticket);
        Arc::new(Reading { store: Arc::clone(&self.store), queue })
    }
}

fn by_queue(notes: &mut Vec<(QueueId, Sequence)>) -> Vec<(QueueId, NumberSet)> {
    let mut notes = mem::take(notes);
    notes.sort_unstable();
    let of_queues = notes.chunk_by(|a, b| a.0 == b.0);
    of_queues.map(|notes| (notes[0].0, notes.iter().map(|note| note.1).collect())).collect()
}

/// While this lasts, a crash marks a queue's messages as redelivered. That way no delivery has to
/// wait for the disk. It must last until what became of its deliveries is logged.
pub(super) struct Reading {
    store: Arc<dyn Store>,
    queue: QueueId,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.store.append(&[Record::Closed(self.queue)]);
    }
}
