//! What one courier has told the store, and what it must therefore wait for.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use thin_vec::ThinVec;

use crate::QueueId;
use crate::queue::{Lent, Place, Queue};
use crate::storage::{Note, NumberSet, Receipt, Record, Sequence, Store, StoreError, Ticket};

pub(crate) struct Journal {
    store: Arc<dyn Store>,
    /// Gathered, so that a batch of acks is one record for each queue.
    jottings: ThinVec<Jotting>,
    /// All that it has told the store.
    latest: Ticket,
    /// The part of it that no acknowledgement may come before.
    promised: Ticket,
    /// What was added to a store that was behind.
    congested: Ticket,
    known_safe: Ticket,
}

/// Something that is still to be logged.
struct Jotting(QueueId, Fact);

enum Fact {
    /// With the bytes of its body, if it lasted.
    Removed(Sequence, u64),
    /// With whether as a failure.
    Returned(Sequence, bool),
    Noted(Note),
}

/// The jottings of one queue.
#[derive(Default)]
struct Summary {
    queue: QueueId,
    removed: NumberSet,
    removed_bytes: u64,
    /// The failures last.
    returned: [NumberSet; 2],
    notes: Vec<Note>,
}

impl Summary {
    fn of(jottings: &[Jotting]) -> Self {
        let mut summary = Self { queue: jottings[0].0, ..Self::default() };
        let mut removed = Vec::with_capacity(jottings.len());
        for Jotting(_, fact) in jottings {
            match *fact {
                Fact::Removed(sequence, bytes) => {
                    removed.push(sequence);
                    summary.removed_bytes += bytes;
                }
                Fact::Returned(sequence, has_failed) => {
                    summary.returned[usize::from(has_failed)].insert(sequence);
                }
                Fact::Noted(note) => summary.notes.push(note),
            }
        }
        summary.removed = removed.into_iter().collect();
        summary
    }

    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let removed = Record::Removed(self.queue, &self.removed, self.removed_bytes);
        let returned = self.returned.iter().zip([false, true]).filter(|(set, _)| !set.is_empty());
        (returned.map(|(set, has_failed)| Record::Returned(self.queue, set, has_failed)))
            .chain(self.notes.iter().map(|&note| Record::Noted(self.queue, note)))
            .chain((!self.removed.is_empty()).then_some(removed))
    }
}

impl Journal {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        let [latest, promised, congested, known_safe] = [Ticket::default(); 4];
        Self { store, jottings: ThinVec::new(), latest, promised, congested, known_safe }
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub(crate) fn latest(&self) -> Ticket {
        self.latest
    }

    #[inline]
    pub(crate) fn promised(&self) -> Ticket {
        self.promised
    }

    /// Notes that a message has left a queue for good.
    #[inline]
    pub(crate) fn note_removed(&mut self, queue: &Queue, place: &Place) {
        if let Some(sequence) = place.stored {
            queue.release_key(sequence);
            self.note_removed_from(queue.spec.id, sequence, place.lasting_bytes());
        }
    }

    #[inline]
    pub(crate) fn note_removed_from(&mut self, id: QueueId, sequence: Sequence, bytes: u64) {
        self.jottings.push(Jotting(id, Fact::Removed(sequence, bytes)));
    }

    pub(crate) fn note_returned(&mut self, queue: &Queue, place: &Place, has_failed: bool) {
        if let Some(sequence) = place.stored.filter(|_| place.lasts) {
            self.jottings.push(Jotting(queue.spec.id, Fact::Returned(sequence, has_failed)));
        }
    }

    pub(crate) fn note(&mut self, queue: &Queue, note: Note) {
        if queue.spec.outlives_restart() {
            self.jottings.push(Jotting(queue.spec.id, Fact::Noted(note)));
        }
    }

    /// Logs what was noted.
    #[inline]
    pub(crate) fn flush(&mut self) {
        if !self.jottings.is_empty() {
            self.append_with_notes(vec![]);
        }
    }

    /// Logs `records` and what was noted, together or not at all.
    pub(crate) fn append_with_notes(&mut self, records: Vec<Record<'_>>) -> Option<Receipt> {
        if records.is_empty() && self.jottings.is_empty() {
            return None;
        }
        let mut jottings = mem::take(&mut self.jottings);
        jottings.sort_by_key(|jotting| jotting.0);
        let summaries = Vec::from_iter(jottings.chunk_by(|a, b| a.0 == b.0).map(Summary::of));
        let mut records: Vec<Record<'_>> = records;
        records.extend(summaries.iter().flat_map(Summary::records));
        Some(self.append(&records))
    }

    #[inline]
    pub(crate) fn append(&mut self, records: &[Record<'_>]) -> Receipt {
        let receipt = self.store.append(records);
        self.latest = receipt.ticket;
        receipt
    }

    pub(crate) fn append_each(&mut self, records: &[Record<'_>]) -> Receipt {
        let receipt = self.store.append_each(records);
        self.latest = receipt.ticket;
        receipt
    }

    /// Logs an entry's message only so that it can leave memory, if it needs that and there is room.
    pub(crate) fn spill(&mut self, queue: &Queue, entry: &mut Lent) -> Option<Receipt> {
        let Lent { message, place } = entry;
        let is_needed = place.stored.is_none();
        let message =
            message.as_ref().filter(|it| is_needed && self.has_room_for(it.footprint()))?;
        let receipt =
            self.append(&[Record::Added(message, &[queue.placement(message, &place.marks)])]);
        place.stored = Some(receipt.first);
        Some(receipt)
    }

    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.store.poll_room(bytes, Waker::noop()).is_ready()
    }

    /// Holds back acknowledgements until this is safe.
    #[inline]
    pub(crate) fn promise(&mut self, ticket: Ticket) {
        self.promised = self.promised.max(ticket);
        self.latest = self.latest.max(ticket);
    }

    /// Holds back further work, if the store is behind, until it has caught up.
    #[inline]
    pub(crate) fn heed_congestion(&mut self, receipt: Receipt) {
        if receipt.is_congested {
            self.congested = self.congested.max(receipt.ticket);
        }
    }

    /// Whether the congestion has ended. A store that has failed holds nobody back.
    #[inline]
    pub(crate) fn poll_caught_up(&mut self, waker: &Waker) -> Poll<()> {
        self.poll_safe(self.congested, waker).map(drop)
    }

    #[inline]
    pub(crate) fn poll_safe(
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
    pub(crate) fn open(&mut self, queue: QueueId) -> Arc<Reading> {
        let ticket = self.append(&[Record::Opened(queue)]).ticket;
        self.promise(ticket);
        Arc::new(Reading { store: Arc::clone(&self.store), queue })
    }
}

/// While this lasts, a crash marks a queue's messages as redelivered. That way no delivery has to
/// wait for the disk. It must last until what became of its deliveries is logged.
pub(crate) struct Reading {
    store: Arc<dyn Store>,
    queue: QueueId,
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.store.append(&[Record::Closed(self.queue)]);
    }
}
