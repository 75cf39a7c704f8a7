//! Where the broker's threads leave work for the writer. Whatever gathers during one sync shares
//! the next.

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use warren_core::storage::{Edit, Load, Receipt, Record, Sequence, Store, StoreError, Ticket};

use crate::frame;
use crate::record::{self, Event};
use crate::room::Room;
use crate::wakers::Wakers;

const DRAFT_ROOM_BYTES_MAX: usize = 4 << 20;
/// A batch of this size is written although nobody waits for it.
const BATCH_BYTES_RIPE: usize = 512 << 10;
/// Whoever takes a batch past this waits for it.
const BATCH_BYTES_MAX: usize = 2 << 20;
/// About what an edit of definitions counts as.
const EDIT_BYTES: usize = 512;
/// How long a batch that nobody waits for, such as one of acks, may gather.
const GATHER_TIME_MAX: Duration = Duration::from_millis(25);

#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) edits: Vec<Edit>,
    /// Still without their checksums.
    pub(crate) frames: Vec<u8>,
    /// Where among the frames each message is.
    pub(crate) messages: Vec<(Sequence, Range<u64>)>,
    /// Loads that cannot start until the batch is written.
    loads: Vec<Load>,
    wakers: Wakers,
}

impl Batch {
    fn weight(&self) -> usize {
        self.frames.len() + self.edits.len() * EDIT_BYTES
    }

    fn is_urgent(&self) -> bool {
        !self.wakers.is_empty() || !self.loads.is_empty() || self.weight() >= BATCH_BYTES_RIPE
    }
}

pub(crate) struct Intake {
    state: Mutex<State>,
    has_work: Condvar,
    room: Arc<Room>,
    /// The ticket of the last batch that is safe.
    synced: AtomicU64,
}

struct State {
    open: Batch,
    open_ticket: Ticket,
    last_sequence: Sequence,
    /// Messages up to this one can be read.
    last_written: Sequence,
    /// Those who wait for the batch that the writer has.
    writing: Wakers,
    /// `None` once the store is closed.
    reader: Option<Sender<Load>>,
    is_writer_asleep: bool,
    is_closing: bool,
    /// Why nothing more will become safe.
    end: Option<StoreError>,
}

impl Intake {
    pub(crate) fn new(last_sequence: Sequence, reader: Sender<Load>, room: Arc<Room>) -> Self {
        let state = State {
            open: Batch::default(),
            open_ticket: Ticket(1),
            last_sequence,
            last_written: last_sequence,
            writing: Wakers::default(),
            reader: Some(reader),
            is_writer_asleep: false,
            is_closing: false,
            end: None,
        };
        Self { state: Mutex::new(state), has_work: Condvar::new(), room, synced: AtomicU64::new(0) }
    }

    pub(crate) fn append_event(&self, event: Event<'_>) {
        record::push(&mut self.state.lock().open.frames, false, event);
    }

    /// For the frames of a [`Draft`](crate::Draft), which count only together with the mark.
    pub(crate) fn append_drafts(&self, drafts: &[&[u8]], mark: Vec<u8>) {
        let State { open: Batch { frames, messages, .. }, last_sequence, .. } =
            &mut *self.state.lock();
        for draft in drafts {
            // Under load it would otherwise be copied at each doubling.
            if frames.capacity() - frames.len() < draft.len() {
                frames.reserve((16 * draft.len()).min(DRAFT_ROOM_BYTES_MAX));
            }
            let start = frames.len() as u64;
            frames.extend_from_slice(draft);
            for (within, body) in frame::unstamped(draft) {
                if let Some(Event::Added { sequence, .. }) =
                    record::read_head(body).map(|it| it.0.event)
                {
                    *last_sequence = sequence;
                    messages.push((sequence, start + within.start..start + within.end));
                }
            }
        }
        record::push(frames, false, Event::Marked(mark));
    }

    /// Returns when the open batch should be written, or after `idle_time` without work.
    /// Returns false if the next batch is the last.
    pub(crate) fn wait_for_work(&self, idle_time: Duration) -> bool {
        let mut state = self.state.lock();
        let can_wait = |state: &mut State| !state.is_closing && !state.open.is_urgent();
        self.has_work.wait_while_for(&mut state, can_wait, GATHER_TIME_MAX);
        if can_wait(&mut state) && state.open.weight() == 0 {
            state.is_writer_asleep = true;
            self.has_work.wait_for(&mut state, idle_time);
            state.is_writer_asleep = false;
        }
        !state.is_closing
    }

    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.state.lock().open.weight()
    }

    /// Swaps the open batch for `empty`.
    pub(crate) fn take_batch(&self, empty: Batch) -> Batch {
        let state = &mut *self.state.lock();
        state.open_ticket.0 += 1;
        mem::swap(&mut state.writing, &mut state.open.wakers);
        mem::replace(&mut state.open, empty)
    }

    /// Says that the batch that was taken last is safe, and empties it.
    pub(crate) fn finish_batch(&self, batch: &mut Batch) {
        let mut state = self.state.lock();
        if state.end.is_none() {
            self.synced.store(state.open_ticket.0 - 1, Ordering::Release);
        }
        state.last_written = batch.messages.last().map_or(state.last_written, |it| it.0);
        batch.loads.drain(..).for_each(|load| state.read(load));
        mem::swap(&mut state.writing, &mut batch.wakers);
        drop(state);
        batch.wakers.wake_all();
        batch.frames.clear();
        batch.messages.clear();
    }

    pub(crate) fn start_closing(&self) {
        self.state.lock().is_closing = true;
        self.has_work.notify_one();
    }

    /// Fails all that is not safe yet, and all that comes later.
    pub(crate) fn end(&self, error: StoreError) {
        let mut state = self.state.lock();
        state.end.get_or_insert(error);
        state.is_closing = true;
        let (mut open, mut writing) = (mem::take(&mut state.open), mem::take(&mut state.writing));
        state.reader = None;
        drop(state);
        self.has_work.notify_one();
        open.wakers.wake_all();
        writing.wake_all();
    }

    fn take_records(&self, records: &[Record<'_>], are_chained: bool) -> Receipt {
        // Before the lock, which a large message holds for long enough for others to slip in.
        let footprint = |record: &Record<'_>| match record {
            Record::Added(message, _) => message.footprint(),
            _ => 0,
        };
        self.room.take(records.iter().map(footprint).sum());
        let mut state = self.state.lock();
        let State { open: Batch { frames, messages, .. }, last_sequence, .. } = &mut *state;
        let first = *last_sequence + 1;
        for (index, record) in records.iter().enumerate() {
            let is_followed = are_chained && index + 1 < records.len();
            let start = frames.len() as u64;
            let added = record::push_record(frames, is_followed, record, last_sequence);
            messages.extend(added.map(|sequence| (sequence, start..frames.len() as u64)));
        }
        self.hand_in(state, first)
    }

    #[inline]
    fn hand_in(&self, state: MutexGuard<'_, State>, first: Sequence) -> Receipt {
        let (ticket, is_congested) = (state.open_ticket, state.open.weight() > BATCH_BYTES_MAX);
        self.unlock(state);
        Receipt { ticket, first, is_congested }
    }

    /// Wakes the writer if it should look at the open batch.
    #[inline]
    fn unlock(&self, mut state: MutexGuard<'_, State>) {
        let should_wake = mem::take(&mut state.is_writer_asleep) || state.open.is_urgent();
        if state.end.is_some() {
            state.open = Batch::default();
        }
        drop(state);
        if should_wake {
            self.has_work.notify_one();
        }
    }
}

impl State {
    fn read(&self, load: Load) {
        if let Some(reader) = &self.reader {
            // The reader ends only after this sender is gone.
            reader.send(load).ok();
        }
    }
}

impl Store for Intake {
    fn define(&self, edits: Vec<Edit>) -> Receipt {
        let mut state = self.state.lock();
        state.open.edits.extend(edits);
        let first = state.last_sequence + 1;
        self.hand_in(state, first)
    }

    fn append(&self, records: &[Record<'_>]) -> Receipt {
        self.take_records(records, true)
    }

    fn append_each(&self, records: &[Record<'_>]) -> Receipt {
        self.take_records(records, false)
    }

    fn poll_synced(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), StoreError>> {
        let is_safe = || ticket.0 <= self.synced.load(Ordering::Acquire);
        if is_safe() {
            return Poll::Ready(Ok(()));
        }
        let mut state = self.state.lock();
        if is_safe() {
            return Poll::Ready(Ok(()));
        }
        if let Some(error) = &state.end {
            return Poll::Ready(Err(error.clone()));
        }
        let is_open = ticket == state.open_ticket;
        let wakers = if is_open { &mut state.open.wakers } else { &mut state.writing };
        wakers.add(waker);
        self.unlock(state);
        Poll::Pending
    }

    fn poll_room(&self, bytes: usize, waker: &Waker) -> Poll<()> {
        self.room.poll(bytes, waker)
    }

    fn load(&self, load: Load) {
        let mut state = self.state.lock();
        if load.sequences.first() <= Some(&state.last_written) {
            state.read(load);
        } else {
            state.open.loads.push(load);
            self.unlock(state);
        }
    }
}
