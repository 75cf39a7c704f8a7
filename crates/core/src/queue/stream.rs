//! A queue that retention trims instead of acks, and that each reader goes through on its own.
//!
//! Its messages are only in the log. So a reader sees none before it is safe, and no crash can give
//! an offset that somebody has seen to another message.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use roaring::RoaringTreemap;
use slab::Slab;

use super::browse::Pager;
use super::entry::messages_in;
use super::{Consumer, Context, Credit, Entry, Lent, Place, Purpose, Slot, Wanted};
use crate::rules::{QueueRules, StreamStart};
use crate::storage::{Chunk, Kept, Loaded, Note, Particulars, Sequence, from_rank};
use crate::{Message, UnixMillis};

/// A chunk ends at this many bytes or messages, or at this part of a retention limit.
const CHUNK_BYTES_MAX: u64 = 1 << 20;
const CHUNK_MESSAGES_MAX: u64 = 16 << 10;
const CHUNKS_PER_LIMIT: u64 = 16;
/// What one load brings a reader: its share of what the stream may keep in memory, within these.
const LOAD_BYTES_MIN: usize = 16 << 10;
const LOAD_BYTES_MAX: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Stream {
    sequences: RoaringTreemap,
    first_offset: u64,
    next_offset: u64,
    body_bytes: u64,
    /// The oldest first.
    chunks: VecDeque<Chunk>,
    /// The messages after those: how many, and when the first arrived.
    open: Chunk,
    open_count: u64,
    open_since: UnixMillis,
    readers: Slab<Reader>,
    /// Those that have used up what they loaded, so that no change has to look at the others.
    hungry: BTreeSet<Slot>,
    /// Those of them that have read all there is.
    caught_up: BTreeSet<Slot>,
    last_load: u64,
    /// The footprint of what the readers have loaded.
    head_bytes: usize,
}

#[derive(Debug)]
struct Reader {
    consumer: Consumer,
    /// The first offset that it has not loaded.
    next: u64,
    /// Until it has met a message that arrived at this time or later, it skips the others.
    start_time: UnixMillis,
    loaded: VecDeque<Entry>,
    /// The number of the load that it waits for.
    load: Option<u64>,
}

impl Stream {
    pub(super) fn recover(&mut self, kept: Kept, now: UnixMillis) {
        let Particulars { chunks, first_offset, .. } = *kept.particulars.unwrap_or_default();
        kept.sequences.add_to(&mut self.sequences);
        (self.first_offset, self.next_offset) = (first_offset, first_offset + kept.sequences.len());
        let in_chunks = chunks.back().map_or(0, |chunk| self.sequences.rank(chunk.last));
        let chunk_bytes: u64 = chunks.iter().map(|chunk| chunk.body_bytes).sum();
        let last = self.sequences.max().unwrap_or(0);
        self.open =
            Chunk { last, body_bytes: kept.body_bytes.saturating_sub(chunk_bytes), newest: now };
        (self.open_count, self.open_since) = (self.len() - in_chunks, now);
        (self.chunks, self.body_bytes) = (chunks, chunk_bytes + self.open.body_bytes);
    }

    pub(super) fn len(&self) -> u64 {
        self.next_offset - self.first_offset
    }

    pub(super) fn reader_count(&self) -> usize {
        self.readers.len()
    }

    pub(super) fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    pub(super) fn readers(&self) -> impl Iterator<Item = &Consumer> {
        self.readers.iter().map(|(_, reader)| &reader.consumer)
    }

    pub(super) fn head_bytes(&self) -> usize {
        self.head_bytes
    }

    pub(super) fn page(&self, pager: &mut Pager) {
        let stub = |(sequence, position)| Lent {
            message: None,
            place: Place { stored: Some(sequence), position, ..Place::default() },
        };
        let from = |rank| from_rank(&self.sequences, rank).zip(self.first_offset + rank..);
        pager.turn(self.len(), |rank| from(rank).map(stub));
    }

    /// Messages must come in the order of their sequence numbers.
    pub(super) fn append(&mut self, message: &Message, sequence: Sequence, cx: &Context<'_>) {
        self.retain(cx);
        if self.open_count == 0 {
            self.open_since = cx.now();
        }
        let body_bytes = message.body.len() as u64;
        self.sequences.insert(sequence);
        self.next_offset += 1;
        self.hungry.append(&mut self.caught_up);
        self.body_bytes += body_bytes;
        self.open_count += 1;
        self.open = Chunk {
            last: sequence,
            body_bytes: self.open.body_bytes + body_bytes,
            newest: self.open.newest.max(message.arrived),
        };
        self.retain(cx);
    }

    /// Ends the open chunk if it is full or old, and drops the chunks that are past a limit.
    pub(super) fn retain(&mut self, cx: &Context<'_>) {
        let (rules, now) = (cx.rules(), cx.now());
        let limits = [rules.max_bytes.map(|max| max / CHUNKS_PER_LIMIT), rules.segment_bytes];
        let bytes_max = limits.into_iter().flatten().fold(CHUNK_BYTES_MAX, u64::min);
        let is_full = self.open.body_bytes >= bytes_max || self.open_count >= CHUNK_MESSAGES_MAX;
        if self.open_count > 0 && (is_full || self.end_of_open_chunk(rules) <= now) {
            cx.note(Note::Chunked(self.open));
            self.chunks.push_back(self.open);
            (self.open.body_bytes, self.open_count) = (0, 0);
            self.sequences.optimize();
        }
        while let Some(&chunk) = self.chunks.front() {
            // However large the newest message is, the limit on size leaves it to be read.
            let is_too_much =
                rules.is_exceeded_by(0, self.body_bytes) && chunk.last < self.open.last;
            if !is_too_much && self.end_of_oldest_chunk(rules) > now {
                break;
            }
            self.chunks.pop_front();
            self.first_offset += self.sequences.remove_range(..=chunk.last);
            self.body_bytes -= chunk.body_bytes;
            cx.note(Note::Trimmed { chunk, first_offset: self.first_offset });
        }
    }

    pub(super) fn next_alarm(&self, rules: &QueueRules) -> UnixMillis {
        self.end_of_open_chunk(rules).min(self.end_of_oldest_chunk(rules))
    }

    fn end_of_open_chunk(&self, rules: &QueueRules) -> UnixMillis {
        let age = rules.max_age_ms.filter(|_| self.open_count > 0);
        age.map_or(UnixMillis::NEVER, |age| self.open_since.after(age / CHUNKS_PER_LIMIT))
    }

    fn end_of_oldest_chunk(&self, rules: &QueueRules) -> UnixMillis {
        let oldest = self.chunks.front().zip(rules.max_age_ms);
        oldest.map_or(UnixMillis::NEVER, |(chunk, age)| chunk.newest.after(age))
    }

    pub(super) fn attach(&mut self, consumer: Consumer, start: StreamStart) -> Slot {
        let (next, start_time) = match start {
            StreamStart::Offset(offset) => (offset, UnixMillis(0)),
            StreamStart::Last => (self.next_offset.saturating_sub(1), UnixMillis(0)),
            StreamStart::Next => (self.next_offset, UnixMillis(0)),
            StreamStart::Time(time) if self.open.newest < time => (self.next_offset, UnixMillis(0)),
            StreamStart::Time(time) => {
                let earlier = self.chunks.partition_point(|chunk| chunk.newest < time);
                let last = self.chunks.range(..earlier).next_back().map_or(0, |chunk| chunk.last);
                (self.first_offset + self.sequences.rank(last), time)
            }
        };
        let reader = Reader { consumer, next, start_time, loaded: VecDeque::new(), load: None };
        let slot = self.readers.insert(reader);
        self.hungry.insert(slot);
        slot
    }

    pub(super) fn start_of(&self, slot: Slot) -> Option<u64> {
        self.readers.get(slot).filter(|it| it.start_time == UnixMillis(0)).map(|it| it.next)
    }

    pub(super) fn detach(&mut self, slot: Slot) {
        self.caught_up.remove(&slot);
        let loaded = self.readers.try_remove(slot).into_iter().flat_map(|reader| reader.loaded);
        self.head_bytes -= loaded.map(|entry| entry.message.footprint()).sum::<usize>();
    }

    pub(super) fn resume(&mut self, slot: Slot, cx: &mut Context<'_>) {
        if self.readers.get_mut(slot).is_some_and(|reader| reader.consumer.resume()) {
            self.dispatch(slot, cx);
        }
    }

    pub(super) fn add_credit(&mut self, (slot, count): Credit, cx: &mut Context<'_>) {
        if self.readers.get_mut(slot).is_some_and(|reader| reader.consumer.add_credit(count)) {
            self.dispatch(slot, cx);
        }
    }

    pub(super) fn close(&mut self, cx: &mut Context<'_>) {
        for (_, reader) in mem::take(self).readers {
            reader.consumer.cancel(cx.wakeups);
        }
    }

    /// A reader that retention has overtaken goes on from the first message there is.
    pub(super) fn start_loads(&mut self, cx: &Context<'_>) -> Vec<Wanted> {
        let mut loads = vec![];
        let share = cx.allowance(true) / self.readers.len().max(1);
        let bytes_max = share.clamp(LOAD_BYTES_MIN, LOAD_BYTES_MAX);
        for slot in mem::take(&mut self.hungry) {
            let reader = &mut self.readers[slot];
            let offset = reader.next.max(self.first_offset);
            if offset >= self.next_offset {
                self.caught_up.insert(slot);
                continue;
            }
            let sequences = from_rank(&self.sequences, offset - self.first_offset);
            self.last_load += 1;
            (reader.next, reader.load) = (offset, Some(self.last_load));
            loads.push(Wanted {
                sequences: sequences.take(messages_in(bytes_max)).collect(),
                bytes_max,
                purpose: Purpose::Reader(slot, self.last_load),
            });
        }
        loads
    }

    /// Returns how many of the messages were damaged.
    pub(super) fn fill(
        &mut self,
        slot: Slot,
        load: u64,
        loaded: Vec<Loaded>,
        cx: &mut Context<'_>,
    ) -> usize {
        let Some(reader) = self.readers.get_mut(slot).filter(|it| it.load == Some(load)) else {
            return 0;
        };
        let is_damaged =
            |(sequence, content): &&Loaded| content.is_err() && self.sequences.contains(*sequence);
        let damaged = loaded.iter().filter(is_damaged).count();
        reader.load = None;
        for (_, content) in loaded {
            let position = reader.next;
            reader.next += 1;
            if let Ok((message, marks)) = content
                && message.arrived >= reader.start_time
            {
                reader.start_time = UnixMillis(0);
                self.head_bytes += message.footprint();
                let place = Place { marks, position, ..Place::default() };
                reader.loaded.push_back(Entry { message, place });
            }
        }
        self.dispatch(slot, cx);
        damaged
    }

    fn dispatch(&mut self, slot: Slot, cx: &mut Context<'_>) {
        let Reader { consumer, loaded, load, .. } = &mut self.readers[slot];
        while consumer.is_ready()
            && let Some(entry) = loaded.pop_front()
        {
            let bytes = entry.message.footprint();
            match consumer.offer(entry, || None, cx) {
                Ok(()) => self.head_bytes -= bytes,
                Err(entry) => loaded.push_front(entry),
            }
        }
        if loaded.is_empty() && load.is_none() {
            self.hungry.insert(slot);
        }
    }
}
